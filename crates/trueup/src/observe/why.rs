//! Answering a query of `/why`.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use http::StatusCode;
use smol_str::SmolStr;
use tokio::time::timeout;

use crate::{
    Key,
    children::Leftovers,
    controller::Controllers,
    engine::Replica,
    hub::Hub,
    pass::Declaration,
    sync::Registry,
    why::{Report, history::Root},
};

const DISCOVERY: Duration = Duration::from_secs(2);

pub async fn reports(
    controllers: &Controllers,
    query: &str,
) -> Result<Vec<Report>, (StatusCode, String)> {
    let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
    let (Some(kind), Some(name)) = (query.get("kind"), query.get("name")) else {
        return Err((StatusCode::BAD_REQUEST, "the query needs a kind and a name".into()));
    };
    if controllers.registry.term.fence.is_standby() {
        return Err((
            StatusCode::SERVICE_UNAVAILABLE,
            "this process is a standby: ask the leader".into(),
        ));
    }
    let (hub, running) = (&controllers.registry.hub, controllers.running());
    let mut named =
        Vec::from_iter(running.iter().filter(|declaration| answers_to(declaration, kind)));
    for declaration in running.iter().take(if named.is_empty() { running.len() } else { 0 }) {
        let is_nickname = timeout(DISCOVERY, is_nickname(&controllers.registry, declaration, kind));
        named.extend(is_nickname.await.unwrap_or_default().then_some(declaration));
    }
    if named.is_empty() {
        let kinds =
            Vec::from_iter(running.iter().map(|declaration| &*declaration.roots().resource.kind));
        let message =
            format!("no controller here reconciles {kind:?}; the kinds are {}", kinds.join(", "));
        return Err((StatusCode::NOT_FOUND, message));
    }
    let namespace = query.get("namespace").map(|namespace| &**namespace);
    let is_namespaced = named.iter().any(|declaration| declaration.roots().namespaced);
    let root = if is_namespaced { namespace } else { Some("") };
    let root = root.map(|namespace| Key::namespaced(namespace, name));
    root.as_ref().map_or(Ok(()), |root| check_holder(&controllers.registry, root))?;
    let wanted = |(cluster, key): (&SmolStr, &Key)| {
        let is_wanted = key.name() == name
            && key.namespace().zip(query.get("namespace")).is_none_or(|(own, asked)| own == asked)
            && query.get("cluster").is_none_or(|asked| asked == cluster.as_str());
        is_wanted.then(|| (cluster.clone(), key.clone()))
    };
    let reports = named.into_iter().flat_map(|declaration| {
        let history = declaration.history.lock();
        let mut roots: BTreeSet<Root> =
            history.keys().filter_map(|(cluster, key)| wanted((cluster, key))).collect();
        drop(history);
        hub.with(|engine| {
            // A shard's history outlasts its hold of a root.
            roots.retain(|(_, key)| engine.held.admits(key).is_some());
            roots.extend(engine.keys_of(declaration.id).filter_map(wanted));
        });
        roots.into_iter().map(|root| report(hub, declaration, &root))
    });
    let reports = Vec::from_iter(reports);
    if reports.is_empty() && root.is_none() && hub.settings().shard_by.is_some() {
        let message = "this shard has no such root: give its namespace, to learn which replica has";
        return Err((StatusCode::NOT_FOUND, message.into()));
    }
    Ok(reports)
}

/// Says which replica to ask, if the root is another shard's.
fn check_holder(registry: &Registry, root: &Key) -> Result<(), (StatusCode, String)> {
    let is_elsewhere = registry.hub.with(|engine| engine.held.admits(root).is_none());
    let Some(by) = registry.hub.settings().shard_by.filter(|_| is_elsewhere) else { return Ok(()) };
    Err(match registry.term.table.lock().holder(by.bucket_of(root)) {
        Some(Replica { host, .. }) => (
            StatusCode::MISDIRECTED_REQUEST,
            format!("{root} is with the replica {host}: ask that one"),
        ),
        None => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("{root} is between two replicas: ask again"))
        }
    })
}

fn report(hub: &Hub, declaration: &Declaration, of: &Root) -> Report {
    let (cluster, key) = of;
    let root = format!("{} {key}", declaration.roots().resource.kind);
    let (mut depends_on, mut absorbed_events, mut leftovers) = (BTreeSet::new(), 0, Vec::new());
    if let Some(dependencies) = hub.with(|engine| engine.dependencies(declaration.id, cluster, key))
    {
        absorbed_events = dependencies.absorbed;
        depends_on.insert(format!("{root}: itself"));
        depends_on.extend(dependencies.reads);
        leftovers.extend(dependencies.memory.iter().flat_map(|memory| Leftovers::of(memory)));
    }
    Report {
        controller: declaration.name.clone(),
        root,
        cluster: (!cluster.is_empty()).then(|| cluster.to_string()),
        passes: declaration.history.lock().passes_of(of),
        depends_on: depends_on.into_iter().collect(),
        absorbed_events,
        leftovers,
    }
}

/// Whether a server has `kind` as a short or singular name of the controller's roots.
async fn is_nickname(registry: &Registry, declaration: &Declaration, kind: &str) -> bool {
    let resource = &declaration.roots().resource;
    let bare = kind.strip_suffix(&format!(".{}", resource.group)).unwrap_or(kind);
    for cluster in registry.clusters() {
        let listed = match (&cluster.transport.client, &*resource.group) {
            (client, "") => client.list_core_api_resources(&resource.api_version).await,
            (client, _) => client.list_api_group_resources(&resource.api_version).await,
        };
        let mut resources = listed.into_iter().flat_map(|list| list.resources);
        if let Some(found) = resources.find(|found| found.name == resource.plural) {
            let mut names = found.short_names.iter().flatten().chain([&found.singular_name]);
            return names.any(|name| name.eq_ignore_ascii_case(bare));
        }
    }
    false
}

/// Whether `kind` is the controller's name, or its root's kind or plural, with or without group.
fn answers_to(declaration: &Declaration, kind: &str) -> bool {
    let resource = &declaration.roots().resource;
    let bare = kind.strip_suffix(&format!(".{}", resource.group)).unwrap_or(kind);
    [&declaration.name, &resource.kind, &resource.plural]
        .iter()
        .any(|name| name.eq_ignore_ascii_case(bare))
}
