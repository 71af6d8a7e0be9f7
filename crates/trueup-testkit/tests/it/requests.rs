use std::{
    process::Command,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt,
    api::{GetParams, ListParams, WatchEvent, WatchParams},
};
use serde_json::json;
use trueup_testkit::{Fault, Match, Process, Verb};

use crate::support::{Test, code, create, object};

fn creates() -> Match {
    Match::create("configmaps")
}

#[tokio::test]
async fn each_fault_gives_the_client_and_the_server_what_it_says() {
    let test = Test::new().await;
    let maps = test.proxied();
    for (name, fault, answer, stored) in [
        ("lost", Fault::LoseReply, None, true),
        ("cut", Fault::Cut, None, false),
        ("dropped", Fault::TimeOut, Some(504), false),
        ("broken", Fault::Status(500), Some(500), false),
        ("throttled", Fault::Throttle(Duration::from_secs(1)), Some(429), false),
    ] {
        let rule = test.proxy.inject(creates().name(name), fault);
        let outcome = create(&maps, name).await;
        assert!(outcome.is_err());
        assert_eq!(
            (code(&outcome), test.has_map(name).await, rule.hits()),
            (answer, stored, 1),
            "{fault:?}"
        );
        let logged = &test.proxy.requests(creates().name(name))[0];
        assert_eq!(
            (logged.fault, logged.status, logged.server_status),
            (Some(fault), answer, stored.then_some(201))
        );
    }
}

#[tokio::test]
async fn throttling_is_plain_text_with_retry_after() {
    let test = Test::new().await;
    test.proxy.inject(Match::any().path("/version"), Fault::Throttle(Duration::from_millis(1500)));
    let reply = test
        .proxy
        .client()
        .send(http::Request::get("/version").body(vec![].into()).unwrap())
        .await
        .unwrap();
    assert_eq!(reply.headers()["retry-after"], "2");
    assert_eq!(reply.headers()["content-type"], "text/plain; charset=utf-8");
}

#[tokio::test]
async fn a_late_commit_lands_after_its_504() {
    let test = Test::new().await;
    let rule = test.proxy.inject(creates(), Fault::CommitLate(Duration::MAX));
    assert_eq!(code(&create(&test.proxied(), "a").await), Some(504));
    assert!(!test.has_map("a").await);
    rule.remove();
    test.proxy.until_forwarded(creates(), 1).await.unwrap();
    assert!(test.has_map("a").await);
}

#[tokio::test]
async fn held_requests_and_replies_go_on_when_their_rule_is_removed() {
    let test = Test::new().await;
    for (name, fault, stored_while_held, succeeds) in [
        ("request", Fault::HoldRequest, false, true),
        ("reply", Fault::HoldReply, true, true),
        ("blocked", Fault::Block, false, false),
    ] {
        let rule = test.proxy.inject(creates(), fault);
        let maps = test.proxied();
        let mut call = tokio::spawn(async move { create(&maps, name).await });
        rule.until_hits(1).await.unwrap();
        assert_eq!(test.has_map(name).await, stored_while_held, "{fault:?}");
        assert!((&mut call).now_or_never().is_none());
        rule.remove();
        assert_eq!(
            (call.await.unwrap().is_ok(), test.has_map(name).await),
            (succeeds, succeeds),
            "{fault:?}"
        );
    }
}

#[tokio::test]
async fn a_delayed_request_lands_although_its_client_has_left() {
    let test = Test::new().await;
    let (maps, delay, start) = (test.proxied(), Duration::from_millis(200), Instant::now());
    let rule = test.proxy.inject(creates(), Fault::DelayRequest(delay));
    let call = tokio::spawn(async move { create(&maps, "a").await });
    rule.until_hits(1).await.unwrap();
    call.abort();
    test.proxy.until_forwarded(creates(), 1).await.unwrap();
    assert!(start.elapsed() >= delay && test.has_map("a").await);
}

#[tokio::test]
async fn a_rule_takes_the_turns_that_it_names() {
    let test = Test::new().await;
    let maps = test.proxied();
    test.proxy.inject(creates().first(1), Fault::Status(500));
    test.proxy.inject(creates().nth(2), Fault::Status(503));
    test.proxy.inject(creates().every(3), Fault::TimeOut);
    let mut codes = Vec::new();
    for name in ["a", "b", "c", "d", "e", "f"] {
        codes.push(code(&create(&maps, name).await).unwrap_or(201));
    }
    assert_eq!(codes, [500, 503, 504, 201, 201, 504]);

    test.proxy.inject(Match::list("configmaps").continued(), Fault::Status(410));
    let token =
        maps.list(&ListParams::default().limit(1)).await.unwrap().metadata.continue_.unwrap();
    assert_eq!(code(&maps.list(&ListParams::default().continue_token(&token)).await), Some(410));
}

#[tokio::test]
async fn only_reads_that_allow_staleness_are_answered_from_the_past() {
    let test = Test::new().await;
    let maps = test.proxied();
    let old = test.add_map("old").await;
    test.proxy.inject(Match::any(), Fault::StaleRead(test.plane.revision().await.unwrap()));
    test.add_map("new").await;
    test.add_map("newer").await;
    maps.delete("old", &Default::default()).await.unwrap();

    assert_eq!(
        maps.list(&ListParams::default().match_any()).await.unwrap().items,
        std::slice::from_ref(&old)
    );
    assert_eq!(maps.get_with("old", &GetParams::any()).await.unwrap(), old);
    assert_eq!(code(&maps.get_with("new", &GetParams::any()).await), Some(404));
    assert_eq!(maps.list(&ListParams::default()).await.unwrap().items.len(), 2);

    let events = async |params| {
        let events =
            maps.watch(&params, "0").await.unwrap().take(3).map(|event| match event.unwrap() {
                WatchEvent::Added(map) => map.name_any(),
                WatchEvent::Bookmark(mark) => format!("{:?}", mark.metadata.annotations),
                other => panic!("{other:?}"),
            });
        events.collect::<Vec<_>>().await
    };
    assert_eq!(events(WatchParams::default().disable_bookmarks()).await, ["old", "new", "newer"]);
    assert_eq!(
        events(WatchParams::streaming_lists()).await,
        ["old", r#"{"k8s.io/initial-events-end": "true"}"#, "new"]
    );
}

#[tokio::test]
async fn kubectl_works_through_the_proxy_in_http2_with_protobuf_and_gzip() {
    let test = Test::new().await;
    let large =
        object(json!({"metadata": {"name": "large"}, "data": {"text": "x".repeat(300_000)}}));
    test.direct::<ConfigMap>().create(&Default::default(), &large).await.unwrap();
    let cache = tempfile::tempdir().unwrap();
    let kubectl = async |args: &str| {
        let mut command = Command::new(test.plane.kubectl());
        command
            .arg("--kubeconfig")
            .arg(test.proxy.kubeconfig())
            .arg("--cache-dir")
            .arg(cache.path());
        let mut process =
            Process::spawn(command.args(["-n", &test.namespace]).args(args.split(' '))).unwrap();
        assert!(process.wait().await.unwrap().success(), "{}", process.output());
        process.output()
    };

    kubectl("create configmap small").await;
    assert_eq!(kubectl("get configmap large -o jsonpath={.data.text}").await.len(), 300_000);

    let seen = test.proxy.requests(Match::any().resource("configmaps").namespace(&test.namespace));
    assert_eq!(Vec::from_iter(seen.iter().map(|request| request.verb)), [Verb::Create, Verb::Get]);
    // The oldest kubectl sends JSON.
    assert_eq!(seen[0].body.starts_with(b"k8s\0"), test.minor().await >= 32);
    assert_eq!(seen[1].headers["accept-encoding"], "gzip");
    assert!(!seen[1].headers.contains_key("host"), "HTTP/2 has no Host header");
}
