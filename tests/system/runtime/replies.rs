//! Replies that are easy to misread.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use k8s_openapi::api::{
    authentication::v1::TokenReview, authorization::v1::SubjectAccessReview, core::v1::ConfigMap,
};
use kube::Api;
use serde_json::{from_value, json};
use trueup::{Error, LeaderElection, Manager};
use trueup_controllers::pod_set::{PodSet, controller};
use trueup_testkit::{Fault, Match, Request};
use trueup_tests::{Operator, Rig, relay};

use super::Puppet;
use crate::pod_set;

#[tokio::test]
async fn an_object_that_is_too_large_is_refused_once_in_the_servers_words() {
    let rig = Rig::new().await;
    let mut puppet = Puppet::start(&rig, |controller| controller).await;
    let pass = puppet.pass().await;
    // For etcd, for the server's connection to it, and for the server.
    let limits =
        [(1_700, "request is too large"), (2_500, "larger than max"), (3_500, "limit is 3145728")];
    for (sent, (kilobytes, words)) in limits.into_iter().enumerate() {
        let container = json!({"name": "main", "args": ["x".repeat(kilobytes * 1000)]});
        let spec = json!({"template": {"spec": {"containers": [container]}}});
        let set = from_value(json!({"metadata": {"name": "big"}, "spec": spec})).unwrap();
        let error = pass.cx.create_owned::<PodSet>(set).await.map(drop).unwrap_err();
        assert!(matches!(error, Error::Refused(_)) && !error.is_transient(), "{error:?}");
        assert!(error.to_string().contains(words), "{error}");
        assert_eq!(rig.proxy.count(Match::create("podsets")), sent + 1);
    }
}

#[tokio::test]
async fn a_list_that_is_slightly_behind_is_asked_for_again_and_rebuilds_nothing() {
    let rig = Rig::new().await;
    let past = rig.api("Pod").list(&Default::default()).await.unwrap().metadata;
    let (past, lagging) = (past.resource_version.unwrap(), Arc::new(AtomicU32::new(0)));
    let lists = lagging.clone();
    let config = relay(rig.proxy.client(), move |request| {
        let uri = request.uri.to_string();
        let take = || lists.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |n| n.checked_sub(1));
        if uri.contains("/pods?limit=") && take().is_ok() {
            let exact = format!("{uri}&resourceVersionMatch=Exact&resourceVersion={past}");
            request.uri = exact.parse().unwrap();
        }
        None
    });
    let operator = Operator::start(config.await, rig.settings(), [controller()]);
    rig.create(pod_set("web", 2)).await;
    rig.until_status("PodSet", "web", json!({"replicas": 2})).await;
    operator.until_rest().await;

    lagging.store(2, Ordering::SeqCst);
    rig.proxy.expire_watches("pods");
    rig.until_watching("pods", 2).await;
    operator.until_rest().await;
    let lists = ["pods", "podsets"]
        .map(|resource| rig.proxy.count(Match::list(resource).when(|it| !crate::is_search(it))));
    assert_eq!((lists, operator.passes().await), ([1 + 3, 1], 1));
}

#[tokio::test]
async fn a_failure_on_a_later_page_costs_only_that_page() {
    let rig = Rig::new().await;
    let create = async |n| drop(rig.create(crate::filler(&format!("filler-{n}"))).await);
    stream::iter(0..501).for_each_concurrent(8, create).await;
    let faults = [Fault::TimeOut, Fault::Cut, Fault::Throttle(Duration::from_secs(1))];
    for (n, fault) in faults.into_iter().enumerate() {
        rig.proxy.inject(Match::list("pods").continued().nth(n + 1), fault);
    }
    let operator = rig.run(controller()).await;
    let pages = [Match::list("pods"), Match::list("pods").continued()];
    assert_eq!(pages.map(|pages| rig.proxy.count(pages)), [1 + 4, 4]);
    assert_eq!(operator.metric(r#"trueup_store_objects{group="""#).await, 501.0);
    operator.stop().await;

    // The same for a 504 that says when to ask again.
    let (proxy, asked) = (rig.plane.proxy().await.unwrap(), Arc::new(Mutex::new(Vec::new())));
    let times = asked.clone();
    let config = relay(proxy.client(), move |request| {
        let mut times = times.lock().unwrap();
        request.uri.query().filter(|query| query.contains("continue="))?;
        times.push(Instant::now());
        let details = json!({"retryAfterSeconds": 1});
        (times.len() == 1).then(|| json!({"code": 504, "message": "later", "details": details}))
    });
    Operator::start(config.await, rig.settings(), [controller()]).until_ready().await;
    let asked = asked.lock().unwrap();
    assert_eq!((proxy.count(Match::list("pods")), asked.len()), (2, 2));
    assert!(asked[1] - asked[0] >= Duration::from_secs(1));
}

#[tokio::test]
async fn quiet_watches_that_end_on_time_cost_no_list_and_do_not_keep_in_step() {
    let rig = Rig::new().await;
    let timeout = Duration::from_secs(2);
    let _quick = rig.run_with([controller()], |settings| settings.watch_timeout = timeout).await;
    rig.until_watching("pods", 4).await;
    assert_eq!(rig.proxy.count(Match::list("pods")), 1);

    let rig = Rig::new().await;
    let timeout = Duration::from_secs(24 * 3600);
    let _slow = rig.run_with([controller()], |settings| settings.watch_timeout = timeout).await;
    for watches in 1..=3 {
        rig.until_watching("pods", watches).await;
        rig.proxy.end_watches("pods");
    }
    let seconds = |watch: &Request| watch.query("timeoutSeconds").unwrap().parse::<u64>().unwrap();
    let seconds = Vec::from_iter(rig.proxy.requests(Match::watch("pods")).iter().map(seconds));
    assert!(seconds.iter().all(|seconds| *seconds <= timeout.as_secs()), "{seconds:?}");
    assert!(seconds.iter().any(|other| *other != seconds[0]), "{seconds:?}");
}

#[tokio::test]
async fn a_server_that_outgrows_the_protobuf_table_sends_json_only_to_a_view_that_could_see_more() {
    #[derive(serde::Deserialize, serde::Serialize, PartialEq)]
    struct AnySpec {
        spec: serde_json::Value,
    }

    impl trueup::View for AnySpec {
        type Of = k8s_openapi::api::core::v1::Service;
    }

    let (rig, minor) = (Rig::new().await, Arc::new(Mutex::new("31")));
    let version = minor.clone();
    let config = relay(rig.proxy.client(), move |request| {
        (request.uri == "/version").then(|| json!({"minor": *version.lock().unwrap()}))
    });
    let controller = controller().reads(trueup::Source::<AnySpec>::all());
    let operator = Operator::start(config.await, rig.settings(), [controller]);
    let resources = ["pods", "services"];
    for resource in resources {
        rig.until_watching(resource, 1).await;
    }
    *minor.lock().unwrap() = "99";
    resources.iter().for_each(|resource| rig.proxy.cut_watches(resource));
    let is_metered = |metrics: &String| {
        let mut stores = metrics.lines().filter(|line| line.starts_with("trueup_store_protobuf"));
        stores.any(|line| line.contains(r#""services""#) && line.ends_with(" 0"))
    };
    trueup_testkit::eventually(|| operator.scrape(), is_metered).await.unwrap();

    let describe = |request: &Request| {
        let accept = request.headers["accept"].to_str().unwrap();
        let format = if accept.contains("protobuf") { "protobuf" } else { "JSON" };
        let verb = request
            .query("sendInitialEvents")
            .map_or(request.verb.to_string(), |_| "stream".into());
        format!(
            "{verb} in {format}{}",
            if accept.contains("drop=metadata.managedFields") { ", trimmed" } else { "" }
        )
    };
    let asked = |resource| {
        Vec::from_iter(rig.proxy.requests(Match::any().resource(resource)).iter().map(describe))
    };
    let services =
        trueup_testkit::eventually(|| async { asked("services") }, |asked| asked.len() > 2);
    assert_eq!(
        services.await.unwrap()[..3],
        ["list in protobuf, trimmed", "watch in protobuf", "stream in JSON, trimmed"]
    );
    rig.until_watching("pods", 2).await;
    assert_eq!(asked("pods"), ["list in protobuf, trimmed", "watch in protobuf"].repeat(2));
}

#[tokio::test]
async fn a_standby_may_ask_for_reviews_though_it_may_not_write() {
    let rig = Rig::new().await;
    let mut settings = rig.settings();
    settings.leader_election = Some(LeaderElection::new("leader"));
    let client = Manager::new(rig.proxy.config()).unwrap().settings(settings).client();
    let params = Default::default();

    let token = from_value(json!({"spec": {"token": rig.plane.access().token()}})).unwrap();
    let token = Api::<TokenReview>::all(client.clone()).create(&params, &token).await.unwrap();
    assert_eq!(token.status.unwrap().authenticated, Some(true));
    let spec = json!({"user": "nobody", "resourceAttributes": {"verb": "get", "resource": "pods"}});
    let (reviews, review) =
        (Api::<SubjectAccessReview>::all(client.clone()), json!({"spec": spec}));
    let review = reviews.create(&params, &from_value(review).unwrap()).await.unwrap();
    assert!(!review.status.unwrap().allowed);

    let map = from_value(json!({"metadata": {"name": "a"}})).unwrap();
    let created = Api::<ConfigMap>::namespaced(client, &rig.namespace).create(&params, &map).await;
    assert!(matches!(created.map_err(Error::from), Err(Error::NotLeading)));
}

#[tokio::test]
async fn a_lost_reply_to_an_event_that_cannot_be_read_silences_no_later_one() {
    let rig = Rig::new().await;
    rig.proxy.inject(Match::create("events").first(1), Fault::LoseReply);
    rig.proxy.inject(Match::get("events"), Fault::Status(403));
    let mut puppet = Puppet::start(&rig, |controller| controller).await;
    let pass = puppet.pass().await;
    pass.cx.event("First", "its reply is lost").await;
    pass.cx.event("Second", "in the same pass").await;
    drop(pass);
    rig.poke("ServiceAccount", "root").await;
    puppet.pass().await.cx.event("Third", "in the next").await;

    let mut reasons =
        Vec::from_iter(rig.list("Event").await.iter().map(|event| event["reason"].clone()));
    reasons.sort_by_key(ToString::to_string);
    assert_eq!(reasons, ["First", "Second", "Third"]);
}

#[tokio::test]
async fn a_name_in_doubt_of_an_unwatched_kind_stands_in_only_for_the_same_create() {
    let rig = Rig::new().await;
    let mut puppet = Puppet::start(&rig, |controller| controller).await;
    let create = async |cx: &super::Cx, value: &str| {
        let map = json!({"metadata": {"generateName": "map-"}, "data": {"key": value}});
        let map = cx.create_owned::<ConfigMap>(from_value(map).unwrap()).await;
        map.map(|map| map.data.unwrap()["key"].clone())
    };
    let faults =
        [(Match::create("configmaps"), Fault::LoseReply), (Match::get("configmaps"), Fault::Cut)];
    let rules = faults.map(|(requests, fault)| rig.proxy.inject(requests, fault));
    assert!(matches!(create(&puppet.pass().await.cx, "old").await, Err(Error::InDoubt { .. })));
    rules.iter().for_each(|rule| rule.remove());

    rig.poke("ServiceAccount", "root").await;
    let pass = puppet.pass().await;
    for value in ["new", "old"] {
        assert_eq!(create(&pass.cx, value).await.unwrap(), value);
    }
    assert_eq!(rig.names("ConfigMap").await.len(), 2);
}
