//! Lists that are asked for as streams. Only a server on a recent etcd can send one.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{WatchEvent, WatchParams};
use serde_json::json;
use trueup::{Controller, Selector, Source};
use trueup_testkit::{Fault, Match};
use trueup_tests::{Rig, pod};

use super::{Findings, names, root};

fn streams() -> Match {
    Match::watch("pods").when(|watch| watch.query("sendInitialEvents").is_some())
}

fn pages() -> Match {
    Match::list("pods").when(|list| list.query("limit").as_deref() != Some("1"))
}

async fn can_stream(rig: &Rig) -> bool {
    let pods = rig.api("Pod");
    let mut events = pods.watch(&WatchParams::streaming_lists(), "").await.map(StreamExt::boxed);
    let Ok(events) = &mut events else { return false };
    matches!(events.next().await, Some(Ok(WatchEvent::Added(_))))
}

/// Over two pods.
async fn lister(rig: &Rig, findings: &Findings) -> Controller {
    for object in [root("root"), pod("a", json!({})), pod("b", json!({}))] {
        rig.create(object).await;
    }
    let list = |cx: &super::Cx| Ok(names(cx.read::<Pod>().list(Selector::default())?));
    findings.controller(list).reads(Source::<Pod>::all())
}

#[tokio::test]
async fn lists_are_streamed_if_the_server_can_and_otherwise_paged_after_one_try() {
    let (rig, findings) = (Rig::new().await, Findings::default());
    let controller = lister(&rig, &findings).await;
    let _operator = rig.run_with([controller], |settings| settings.streaming_lists = true).await;
    findings.until(r#"["a", "b"]"#).await;
    rig.create(pod("c", json!({}))).await;
    findings.until(r#"["a", "b", "c"]"#).await;

    rig.proxy.silence_watches("pods");
    rig.delete("Pod", "a").await;
    rig.create(pod("d", json!({}))).await;
    rig.proxy.expire_watches("pods");
    findings.until(r#"["b", "c", "d"]"#).await;

    assert_eq!(findings.all().len(), 3, "no pass sees part of a list");
    let expected = if can_stream(&rig).await { (2, 0) } else { (1, 2) };
    assert_eq!((rig.proxy.count(streams()), rig.proxy.count(pages())), expected);
}

#[tokio::test]
async fn a_stream_that_is_refused_cut_or_never_ended_gives_way_to_pages() {
    for fault in [Some(Fault::Status(422)), Some(Fault::Cut), Some(Fault::Block), None] {
        let (rig, findings) = (Rig::new().await, Findings::default());
        let controller = lister(&rig, &findings).await;
        match fault {
            Some(fault) => drop(rig.proxy.inject(streams(), fault)),
            None => rig.proxy.hold_events("pods"),
        }
        let adjust = |settings: &mut trueup::Settings| {
            (settings.streaming_lists, settings.watch_timeout) = (true, Duration::from_secs(1));
        };
        let _operator = rig.run_with([controller], adjust).await;
        findings.until("").await;
        assert_eq!(findings.all(), [r#"["a", "b"]"#]);
        assert_eq!((rig.proxy.count(streams()), rig.proxy.count(pages())), (1, 1));
    }
}
