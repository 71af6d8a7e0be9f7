//! All metrics, in the OpenMetrics text format. Only a member's series have the label `cluster`.

use std::sync::atomic::{AtomicU64, Ordering};

use prometheus_client::{
    encoding::text,
    metrics::{
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use crate::{
    cluster::Cluster,
    controller::{Controllers, Counters, Labels, labels},
    engine::{Availability, Cache, Engine, Link, Table},
    types::cluster::ClusterId,
};

type Gauges = Family<Labels, Gauge>;

pub fn scrape(controllers: &Controllers, added: &[Registry]) -> String {
    let (mut registry, hub) = (Registry::default(), &controllers.registry.hub);
    of_requests(&mut registry, &controllers.registry.clusters());
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    registry.register(
        "trueup_tasks",
        "Live tasks of the Tokio runtime",
        ConstGauge::new(tasks as i64),
    );
    hub.with(|engine| of_stores(&mut registry, engine));
    controllers.metrics.register(&mut registry, hub, &controllers.running());
    if let Some(election) = &hub.settings().leader_election {
        let (leading, term) = (Gauges::default(), &controllers.registry.term);
        let leads = term.fence.is_open() && *term.leads.borrow();
        leading.get_or_create(&labels([("name", &election.name)])).set(leads.into());
        registry.register("leader_election_master_status", "Whether this process leads", leading);
    }
    if hub.settings().shard_by.is_some() {
        let working = hub.with(|engine| engine.held.working());
        of_shards(&mut registry, working, &controllers.registry.term.table.lock());
    }
    #[cfg(target_os = "linux")]
    if let Err(error) = super::process::register(&mut registry) {
        tracing::debug!(%error, "cannot measure the process");
    }
    let mut scraped = String::new();
    for registry in [&registry].into_iter().chain(added) {
        let whole = scraped.len();
        if text::encode_registry(&mut scraped, registry).is_err() {
            tracing::warn!("a registry's metrics can't be encoded, and are left out");
            scraped.truncate(whole);
        }
    }
    _ = text::encode_eof(&mut scraped);
    scraped
}

fn of_requests(registry: &mut Registry, clusters: &[std::sync::Arc<Cluster>]) {
    let [requests, doubts]: [Counters; 2] = Default::default();
    for Cluster { id, transport, doubts: counts, .. } in clusters.iter().map(|cluster| &**cluster) {
        for ((method, status), count) in &*transport.requests.lock() {
            let code = status.as_ref().map_or("<error>", http::StatusCode::as_str);
            let series =
                labels([("code", code), ("host", &transport.server), ("method", method.as_str())]);
            requests.get_or_create(&in_cluster(id, series)).inc_by(*count);
        }
        for (outcome, count) in ["settled", "unsettled"].into_iter().zip(counts) {
            let series = in_cluster(id, labels([("outcome", outcome)]));
            doubts.get_or_create(&series).inc_by(count.load(Ordering::Relaxed));
        }
    }
    registry.register("rest_client_requests", "Requests to the API server", requests);
    registry.register("trueup_doubts", "Writes that lost a reply", doubts);
}

fn of_shards(registry: &mut Registry, working: usize, table: &Table) {
    let assigned = Gauges::default();
    for replica in &table.replicas {
        let series = labels([("replica", &replica.host)]);
        assigned.get_or_create(&series).inc_by(replica.buckets.len() as i64);
    }
    let working = ConstGauge::new(working as i64);
    registry.register("trueup_shard_buckets", "Buckets that this replica works on", working);
    registry.register(
        "trueup_shard_assigned_buckets",
        "Buckets by holder, as in the Lease",
        assigned,
    );
}

fn of_stores(registry: &mut Registry, engine: &Engine) {
    let [objects, protobuf, unconfirmed, reads, watches, up]: [Gauges; 6] = Default::default();
    let [relists, absorbed]: [Counters; 2] = Default::default();
    let staleness = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    for (id, cache) in engine.caches.iter() {
        let (series, is_watched) = (store_labels(cache), engine.is_watched(id));
        objects.get_or_create(&series).inc_by(cache.store.objects() as i64);
        protobuf.get_or_create(&series).set((cache.is_protobuf == Some(true)).into());
        unconfirmed.get_or_create(&series).inc_by(cache.store.unconfirmed() as i64);
        reads.get_or_create(&series).inc_by(cache.readers.questions() as i64);
        watches
            .get_or_create(&series)
            .inc_by((is_watched && cache.unwatched_since.is_none()).into());
        relists.get_or_create(&series).inc_by(cache.lists.saturating_sub(1));
        absorbed.get_or_create(&series).inc_by(cache.absorbed);
        // A store whose kind isn't served is empty, and rightly so. Nor does a cold standby need its stores.
        let since = cache
            .unwatched_since
            .filter(|_| is_watched && cache.availability != Availability::Absent);
        let longest = staleness.get_or_create(&series);
        longest.set(longest.get().max(since.map_or(0.0, |since| since.elapsed().as_secs_f64())));
    }
    for member in engine.members() {
        up.get_or_create(&in_cluster(&member.id, Labels::new()))
            .set((member.link == Link::Up).into());
    }
    registry.register("trueup_relists", "Lists after a source's first", relists);
    registry.register(
        "trueup_store_protobuf",
        "Whether a store is filled in protobuf, and not JSON",
        protobuf,
    );
    registry.register("trueup_store_watches", "Open watches of a store", watches);
    registry.register("trueup_store_objects", "Objects in a store", objects);
    registry.register(
        "trueup_store_staleness_seconds",
        "How long a store has had no open watch",
        staleness,
    );
    registry.register(
        "trueup_unconfirmed_writes",
        "Writes that the watch has yet to show",
        unconfirmed,
    );
    registry.register("trueup_standing_reads", "Distinct recorded reads and tallies", reads);
    registry.register("trueup_absorbed_events", "Changes that woke no key", absorbed);
    registry.register("trueup_cluster_up", "Whether a member cluster answers", up);
}

/// A kind's stores on demand share one series, or there would be one for each name.
fn store_labels(cache: &Cache) -> Labels {
    let collection = &cache.store.collection;
    let (namespace, selector) = match collection.is_on_demand() {
        true => ("", "on demand".into()),
        false => (collection.namespace.as_deref().unwrap_or_default(), collection.selectors()),
    };
    let series = labels([
        ("group", &collection.resource.group),
        ("version", &collection.resource.version),
        ("resource", &collection.resource.plural),
        ("watched_namespace", namespace),
        ("selector", &selector),
    ]);
    in_cluster(&collection.cluster, series)
}

fn in_cluster(cluster: &ClusterId, mut series: Labels) -> Labels {
    series.extend(cluster.member().into_iter().flat_map(|name| labels([("cluster", name)])));
    series
}
