use std::{
    pin::Pin,
    time::{Duration, Instant},
};

use futures::{FutureExt, Stream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::WatchEvent};
use trueup_testkit::{Ledger, Match, Process};

use crate::support::Test;

const MAPS: &str = "configmaps";

type Events = Pin<Box<dyn Stream<Item = kube::Result<WatchEvent<ConfigMap>>>>>;

async fn watch(test: &Test) -> Events {
    let version = test
        .direct::<ConfigMap>()
        .list(&Default::default())
        .await
        .unwrap()
        .metadata
        .resource_version;
    test.proxied().watch(&Default::default(), &version.unwrap()).await.unwrap().boxed_local()
}

async fn next(events: &mut Events) -> String {
    loop {
        return match events.next().await {
            Some(Ok(WatchEvent::Bookmark(_))) => continue,
            Some(Ok(WatchEvent::Added(map))) => map.name_any(),
            Some(Ok(WatchEvent::Error(status))) => status.code.to_string(),
            Some(Ok(other)) => format!("{other:?}"),
            Some(Err(error)) => error.to_string(),
            None => "end".into(),
        };
    }
}

#[tokio::test]
async fn a_delay_reaches_open_watches_and_keeps_the_order() {
    let test = Test::new().await;
    let mut events = watch(&test).await;
    let (delay, start) = (Duration::from_millis(300), Instant::now());
    test.proxy.delay_events(MAPS, delay);
    test.add_map("a").await;
    test.add_map("b").await;
    assert_eq!(next(&mut events).await, "a");
    assert!(start.elapsed() >= delay);
    assert_eq!(next(&mut events).await, "b");
}

#[tokio::test]
async fn held_events_arrive_on_release() {
    let test = Test::new().await;
    let ledger = Ledger::start(test.direct::<ConfigMap>()).await.unwrap();
    test.proxy.hold_events(MAPS);
    let mut events = watch(&test).await;
    test.add_map("a").await;
    ledger.sync().await.unwrap();
    assert_eq!(next(&mut events).now_or_never(), None);
    test.proxy.release_events(MAPS);
    assert_eq!(next(&mut events).await, "a");
}

#[tokio::test]
async fn a_silenced_watch_stays_open_and_empty_while_a_new_one_works() {
    let test = Test::new().await;
    let mut old = watch(&test).await;
    test.proxy.silence_watches(MAPS);
    let mut new = watch(&test).await;
    test.add_map("a").await;
    assert_eq!(next(&mut new).await, "a");
    assert_eq!(next(&mut old).now_or_never(), None);
    test.proxy.end_watches(MAPS);
    assert_eq!(next(&mut old).await, "end");
}

#[tokio::test]
async fn a_watch_is_cut_or_expired_on_request() {
    let test = Test::new().await;
    // kube's own decoder passes a truncated body off as a clean end.
    let request = http::Request::get(format!(
        "{}?watch=true&resourceVersion=0",
        test.proxied().resource_url()
    ));
    let reply = test.proxy.client().send(request.body(vec![].into()).unwrap()).await.unwrap();
    test.proxy.cut_watches(MAPS);
    reply.into_body().collect_bytes().await.unwrap_err();

    let mut events = watch(&test).await;
    test.proxy.expire_watches(MAPS);
    assert_eq!([next(&mut events).await, next(&mut events).await], ["410", "end"]);
}

#[tokio::test]
async fn client_go_reads_an_expiry_in_protobuf() {
    let test = Test::new().await;
    let mut command = test
        .plane
        .controller_manager(test.proxy.kubeconfig(), &["serviceaccount-controller"])
        .unwrap();
    let manager = Process::spawn(command.arg("-v=4")).unwrap();
    let watches = || {
        Match::watch("serviceaccounts").when(|request| request.query("sendInitialEvents").is_none())
    };
    test.proxy.until_forwarded(watches(), 1).await.unwrap();
    assert!(
        test.proxy.requests(watches())[0].headers["accept"].to_str().unwrap().contains("protobuf")
    );

    test.proxy.expire_watches("serviceaccounts");
    test.proxy.until_forwarded(Match::list("serviceaccounts"), 2).await.unwrap();
    assert!(manager.output().contains("injected by the fault proxy"));
}
