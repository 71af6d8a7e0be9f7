//! The faults that strike a write.

use std::{
    collections::HashSet,
    ffi::OsStr,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use trueup_testkit::{
    Access, Ledger,
    race::{FaultKind, Manifests, Operator, Race, Report, Schedule},
};

use super::{QUIET, over_a_herd, verdicts};
use crate::support::{Herd, object, plane, pod};

/// How an operator keeps a ConfigMap for each member of a herd.
#[derive(Clone, Copy, PartialEq)]
enum Habit {
    /// Numbers the members, so that the server refuses a repeat.
    NumbersThem,
    /// The same, but takes an error for a success and never looks again.
    NeverRetries,
    /// Generates names, and trusts its memory of what it has made.
    Remembers,
    /// Generates names, makes one too many, and then tidies up.
    Overshoots,
    /// Generates names, and after an error waits four quiet periods before it counts its cache again.
    BacksOff,
}

async fn herder(access: Access, habit: Habit) -> trueup_testkit::Result<()> {
    let maps = Api::<ConfigMap>::default_namespaced(access.client());
    let cache = Ledger::start(maps.clone()).await?;
    let herds = Ledger::start(Api::<Herd>::default_namespaced(access.client())).await?;
    let herd = herds.until_objects(|herds| !herds.is_empty()).await?.remove(0);
    let size = herd.spec.size as usize;
    let create = async |key: &str, name: String| {
        let member = object(
            json!({"metadata": {key: name, "ownerReferences": [herd.controller_owner_ref(&())]}}),
        );
        maps.create(&Default::default(), &member).await
    };
    match habit {
        Habit::NumbersThem => loop {
            let seen = cache.counts();
            let have: HashSet<_> = cache.objects().iter().map(|map| map.name_any()).collect();
            let mut failed = false;
            for name in (0..size)
                .map(|number| format!("member-{number}"))
                .filter(|name| !have.contains(name))
            {
                failed |= create("name", name)
                    .await
                    .is_err_and(|e| !matches!(e, kube::Error::Api(s) if s.code == 409));
            }
            if !failed {
                cache.until(|counts| *counts != seen).await?;
            }
        },
        Habit::NeverRetries => {
            for number in 0..size {
                if create("name", format!("member-{number}")).await.is_err() {
                    break;
                }
            }
        }
        Habit::BacksOff => {
            let mut made = 0;
            while made < size {
                made += 1;
                if create("generateName", "member-".into()).await.is_err() {
                    tokio::time::sleep(QUIET * 4).await;
                    made = cache.objects().len();
                }
            }
        }
        Habit::Remembers | Habit::Overshoots => {
            for _ in 0..size {
                while create("generateName", "member-".into()).await.is_err() {}
            }
            if habit == Habit::Overshoots {
                let surplus = create("generateName", "member-".into()).await.unwrap();
                maps.delete(&surplus.name_any(), &Default::default()).await.unwrap();
            }
        }
    }
    std::future::pending().await
}

/// An operator that does `work` once there is a herd, and then nothing.
fn once<F>(work: impl Fn(kube::Client) -> F + Send + Sync + 'static) -> Operator
where
    F: Future<Output = ()> + Send + 'static,
{
    Operator::task(move |access| {
        let work = work(access.client());
        async move {
            let herds = Ledger::start(Api::<Herd>::default_namespaced(access.client())).await;
            herds.unwrap().until_objects(|herds| !herds.is_empty()).await.unwrap();
            work.await;
            std::future::pending::<()>().await
        }
    })
}

async fn race(habit: Habit, faults: &[FaultKind]) -> Report {
    over_a_herd(Operator::task(move |access| herder(access, habit)), faults).run().await.unwrap()
}

#[tokio::test]
async fn an_operator_whose_repeats_are_refused_is_cleared_under_every_fault() {
    let report = race(Habit::NumbersThem, Race::FAULTS).await;
    assert!(report.to_string().ends_with("No race found in 7 runs.\n"), "{report}");
    assert!(report.to_json().contains("answered 409"));
}

#[tokio::test]
async fn an_operator_that_trusts_its_memory_is_convicted_by_a_late_commit_and_a_restart() {
    let report = race(Habit::Remembers, &[FaultKind::LateCommit, FaultKind::Restart]).await;
    let surplus = "configmaps of Herd cows: 3 created, not 2";
    assert_eq!(
        verdicts(&report),
        [(Some(FaultKind::LateCommit), surplus), (Some(FaultKind::Restart), surplus)]
    );
    let story = report.to_string();
    assert!(
        story.contains("answered 504, but stored later") && story.contains("dies before the reply"),
        "{story}"
    );
}

#[tokio::test]
async fn what_a_late_commit_brings_back_only_has_to_be_cleared_away() {
    let race = async |deletions: usize| {
        let operator = once(move |client| async move {
            let maps = Api::<ConfigMap>::default_namespaced(client);
            let cache = Ledger::start(maps.clone()).await.unwrap();
            let scratch = object(json!({"metadata": {"name": "scratch"}}));
            while maps.create(&Default::default(), &scratch).await.is_err() {}
            for made in 1..=deletions {
                if cache.until(|counts| counts.created >= made).await.is_ok() {
                    maps.delete("scratch", &Default::default()).await.unwrap();
                }
            }
        });
        over_a_herd(operator, &[FaultKind::LateCommit])
            .aim("create configmaps")
            .run()
            .await
            .unwrap()
    };
    assert_eq!(verdicts(&race(2).await), []);
    let report = race(1).await;
    assert!(report.to_string().contains("the count ends as 1, not 0"), "{report}");
}

#[tokio::test]
async fn a_write_stays_in_doubt_for_as_long_as_the_operator_backs_off() {
    let report = race(Habit::BacksOff, &[FaultKind::LostReply, FaultKind::LateCommit]).await;
    let surplus = "configmaps of Herd cows: 3 created, not 2";
    assert_eq!(
        verdicts(&report),
        [(Some(FaultKind::LostReply), surplus), (Some(FaultKind::LateCommit), surplus)]
    );
}

/// Users have such files, so this one is never regenerated.
#[tokio::test]
async fn a_schedule_of_format_1_opens_whole_and_replays() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/schedules/format-1.json");
    let schedule = Schedule::read(path).unwrap();
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(parse(&schedule.to_json()), parse(&std::fs::read_to_string(path).unwrap()));

    let operator = Operator::task(|access| herder(access, Habit::Remembers));
    let report = Race::replay(operator, schedule).run().await.unwrap();
    assert_eq!(
        verdicts(&report),
        [(Some(FaultKind::Restart), "configmaps of Herd cows: 3 created, not 2")]
    );
}

#[tokio::test]
async fn an_operator_that_gives_up_is_convicted_by_its_end_state() {
    let report = race(Habit::NeverRetries, &[FaultKind::LostReply]).await;
    assert_eq!(
        verdicts(&report),
        [(Some(FaultKind::LostReply), "configmaps of Herd cows: the count ends as 1, not 2")]
    );
}

#[tokio::test]
async fn duplicates_in_the_reference_run_are_reported_as_such_and_names_stay_text() {
    let report = race(Habit::Overshoots, &[]).await;
    assert_eq!(verdicts(&report), [(None, "configmaps of Herd cows: 3 created, not 2")]);
    for page in [report.to_html(), report.to_junit()] {
        assert!(
            page.contains("Already racy with no fault, in step 1 (&lt;b&gt;herd&lt;/b&gt;)"),
            "{page}"
        );
        assert!(!page.contains("<b>herd"));
    }
}

#[tokio::test]
async fn an_operator_whose_faultless_runs_disagree_is_not_cleared_by_the_worse_one() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let operator = once(async |client| {
        let maps = Api::<ConfigMap>::default_namespaced(client);
        for _ in 0..=RUNS.fetch_add(1, Ordering::Relaxed).min(1) {
            let map = object(json!({"metadata": {"generateName": "member-"}}));
            _ = maps.create(&Default::default(), &map).await;
        }
    });
    let report = over_a_herd(operator, &[FaultKind::LostReply]).run().await.unwrap();
    assert_eq!(verdicts(&report), [(None, "configmaps: 2 created, not 1")], "{report}");
}

#[tokio::test]
async fn the_set_ups_namespaces_a_temporary_object_and_ignored_pods_are_no_race() {
    let operator = once(async |client| {
        let named = |name: &str| json!({"metadata": {"name": name}});
        let namespaces = Api::<Namespace>::all(client.clone());
        _ = namespaces.create(&Default::default(), &object(named("tenant"))).await;
        let maps = Api::<ConfigMap>::default_namespaced(client.clone());
        for name in ["db", "db-init"] {
            _ = maps.create(&Default::default(), &object(named(name))).await;
        }
        _ = maps.delete("db-init", &Default::default()).await;
        let pods = Api::<Pod>::default_namespaced(client);
        loop {
            pods.create(&Default::default(), &pod("restless")).await.unwrap();
            pods.delete("restless", &Default::default()).await.unwrap();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    let shop = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: a, namespace: shop}}";
    let race = over_a_herd(operator, &[FaultKind::LostReply]).ignore("pods");
    let report = race.setup(Manifests::parse("shop", shop).unwrap()).run().await.unwrap();
    assert!(report.to_string().ends_with("No race found in 4 runs.\n"), "{report}");
}

#[tokio::test]
async fn ignoring_a_name_that_no_resource_has_is_an_error() {
    let race = over_a_herd(once(async |_| {}), &[]).ignore("deployments.apps").ignore("secret");
    let error = race.run().await.unwrap_err().to_string();
    assert!(error.starts_with("secret: can't be ignored"), "{error}");
}

#[tokio::test]
async fn the_replicaset_controller_survives_lag_but_not_a_lost_reply() {
    let manager = plane()
        .await
        .controller_manager(Path::new("{kubeconfig}"), &["replicaset-controller"])
        .unwrap();
    let command: Vec<&OsStr> =
        [manager.get_program()].into_iter().chain(manager.get_args()).collect();
    let labels = json!({"app": "web"});
    let set = json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web"},
        "spec": {
            "replicas": 3, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod("").spec},
        },
    });
    let race = Race::new(Operator::command(command)).step(Manifests::of("web", [set]).unwrap());
    let report = race.faults([FaultKind::Lag, FaultKind::LostReply]).run().await.unwrap();

    assert_eq!(
        verdicts(&report),
        [(Some(FaultKind::LostReply), "pods of ReplicaSet web: 4 created, not 3")],
        "{report}"
    );
    let text = report.to_string();
    assert!(
        text.contains("clear    lag on pods") && text.contains("clear    lag on replicasets"),
        "{text}"
    );
    // The names come out of protobuf, in the reply and in the watch.
    assert!(
        text.contains("create pods/web-") && text.contains("the ADDED event for web-"),
        "{text}"
    );
}
