//! What is a finding and what isn't, and how a search says what it couldn't do.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    time::Duration,
};

use k8s_openapi::api::core::v1::Service;
use kube::{
    Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use trueup_testkit::race::{Error, FaultKind, Operator};

use super::{cows, ensure, maps, over_a_herd, reconciler, verdicts};
use crate::support::{Herd, object};

const RESTART: Option<FaultKind> = Some(FaultKind::Restart);

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

fn random() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    format!("00000000-0000-4000-8000-{:012}", COUNT.fetch_add(1, Ordering::Relaxed))
}

async fn set(client: &Client, name: &str, annotations: Value) -> kube::Result<()> {
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "annotations": annotations}});
    maps(client).patch(name, &PatchParams::apply("test"), &Patch::Apply(map)).await.map(drop)
}

/// Takes the second of each pair for granted once the first exists.
async fn two_flaws(client: Client, _: Herd) -> kube::Result<()> {
    _ = maps(&client).create(&Default::default(), &object(named("settings"))).await;
    if ensure(&client, named("authority")).await? {
        ensure(&client, named("certificate")).await?;
    }
    if ensure(&client, named("login")).await? {
        set(&client, "login", json!({"token": random()})).await?;
    }
    Ok(())
}

#[tokio::test]
async fn each_distinct_write_gets_a_crash_and_each_cause_is_told() {
    let search = |aim| over_a_herd(reconciler(two_flaws), &[FaultKind::Restart]).aim(aim).run();
    let (all, one, none) =
        tokio::join!(search("configmaps"), search("create configmaps login"), search("pods"));
    let (undone, unset) = (
        "configmaps: the count ends as 3, not 4",
        "configmaps: metadata.annotations.token ends as unset, not *",
    );
    let (all, one) = (all.unwrap(), one.unwrap());
    assert_eq!(verdicts(&all), [(RESTART, undone), (RESTART, unset)], "{all}");
    assert!(
        all.to_string().contains("Race under restart on create configmaps, number 2 of step 1"),
        "{all}"
    );
    assert_eq!(verdicts(&one), [(RESTART, unset)], "{one}");
    assert_eq!(
        none.unwrap_err().to_string(),
        "pods: the operator made no such write; it made create configmaps, patch configmaps"
    );
}

#[tokio::test]
async fn a_password_made_twice_and_work_that_leaves_no_trace_are_findings_unless_ignored() {
    let forgetful = || {
        reconciler(async |client, _| {
            if maps(&client).get_opt("ready").await?.is_none() {
                set(&client, "login", json!({"password": random()})).await?;
            }
            ensure(&client, named("ready")).await.map(drop)
        })
    };
    let skips_a_job = reconciler(async |client, _| {
        if ensure(&client, named("version")).await? {
            ensure(&client, named("migration")).await?;
        }
        _ = maps(&client).delete("migration", &Default::default()).await;
        Ok(())
    });
    let search = |operator, aim| over_a_herd(operator, &[FaultKind::Restart]).aim(aim);
    let (rewritten, ignored, undone) = tokio::try_join!(
        search(forgetful(), "patch configmaps").run(),
        search(forgetful(), "patch configmaps")
            .ignore("configmaps/login:metadata.annotations.password")
            .run(),
        search(skips_a_job, "create configmaps version").run(),
    )
    .unwrap();
    let password = "configmaps: metadata.annotations.password is replaced by a new random value";
    assert_eq!(verdicts(&rewritten), [(RESTART, password)], "{rewritten}");
    assert!(ignored.to_string().ends_with("No race found in 2 runs.\n"), "{ignored}");
    assert_eq!(verdicts(&undone), [(RESTART, "configmaps: 1 created, not 2")], "{undone}");
}

#[tokio::test]
async fn a_pause_in_mid_work_and_an_election_in_a_config_map_are_no_race() {
    let sleeper = reconciler(async |client, _| {
        ensure(&client, named("first")).await?;
        if maps(&client).get_opt("second").await?.is_none() {
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
        ensure(&client, named("second")).await.map(drop)
    });
    static IS_COLD: AtomicBool = AtomicBool::new(true);
    let slow_at_first = reconciler(async |client, _| {
        if ensure(&client, named("first")).await? {
            let seconds = if IS_COLD.swap(false, Ordering::Relaxed) { 3600 } else { 2 };
            tokio::time::sleep(Duration::from_secs(seconds)).await;
        }
        ensure(&client, named("second")).await.map(drop)
    });
    let elected = Operator::task(async |access| {
        let (client, me) = (access.client(), random());
        let leader =
            || json!({"control-plane.alpha.kubernetes.io/leader": format!("{me} at {}", random())});
        // A lock that was left behind would keep it waiting for ever.
        while maps(&client).get_opt("lock").await?.is_some() {}
        let herds = kube::Api::<Herd>::default_namespaced(client.clone());
        while set(&client, "lock", leader()).await.is_ok() {
            if !herds.list(&ListParams::default()).await?.items.is_empty() {
                ensure(&client, named("work")).await?;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        kube::Result::<()>::Ok(())
    });
    let search = |operator| over_a_herd(operator, &[FaultKind::Restart]).run();
    let (slept, cut_off, elected) =
        tokio::try_join!(search(sleeper), search(slow_at_first), search(elected)).unwrap();
    let text = cut_off.to_string();
    assert!(
        text.contains("started over") && text.ends_with("No race found in 3 runs.\n"),
        "{text}"
    );
    let text = slept.to_string();
    assert!(
        text.contains("the operator paused for 3.") && text.ends_with("No race found in 3 runs.\n"),
        "{text}"
    );
    assert!(elected.to_string().ends_with("No race found in 2 runs.\n"), "{elected}");
    assert!(!elected.to_json().contains("configmaps/lock"));
}

#[tokio::test]
async fn a_condition_that_one_run_never_had_is_no_race_unless_it_is_true() {
    let search = async |status: &'static str| {
        let operator = reconciler(move |client, _| async move {
            let services = kube::Api::<Service>::default_namespaced(client);
            if services.get_opt("web").await?.is_none() {
                let service =
                    json!({"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}});
                services.create(&Default::default(), &object(service)).await?;
                let condition = json!({
                    "type": "Progressing", "status": status, "reason": "Done", "message": "",
                    "lastTransitionTime": "2020-01-01T00:00:00Z",
                });
                let patch = Patch::Merge(json!({"status": {"conditions": [condition]}}));
                services.patch_status("web", &Default::default(), &patch).await?;
            }
            Ok(())
        });
        over_a_herd(operator, &[FaultKind::Restart]).aim("create services").run().await.unwrap()
    };
    let (passing, lasting) = tokio::join!(search("False"), search("True"));
    assert!(passing.is_clear(), "{passing}");
    assert!(
        lasting.to_string().contains("[Progressing].status ends as unset, not True"),
        "{lasting}"
    );
}

#[tokio::test]
async fn the_story_blames_the_duplicate_and_not_the_last_to_be_made() {
    let operator = reconciler(async |client, _| {
        let member = |role: &str| object(json!({"metadata": {"generateName": format!("{role}-")}}));
        let have = maps(&client).list(&Default::default()).await?;
        if have.iter().all(|map| !map.name_any().starts_with("head-")) {
            for role in ["head", "worker", "worker"] {
                while maps(&client).create(&Default::default(), &member(role)).await.is_err() {}
            }
        }
        Ok(())
    });
    let report = over_a_herd(operator, &[FaultKind::LostReply]).run().await.unwrap().to_string();
    let blame = report.lines().find(|line| line.ends_with("is one too many"));
    assert!(blame.is_some_and(|line| line.contains("ConfigMap head-")), "{report}");
}

#[tokio::test]
async fn a_search_that_shows_less_than_was_asked_says_so() {
    static STARTS: AtomicUsize = AtomicUsize::new(0);
    // The second of its writes comes in the reference run alone.
    let fickle = reconciler(async |client, _| {
        if ensure(&client, named("always")).await? && STARTS.fetch_add(1, Ordering::Relaxed) == 0 {
            set(&client, "always", json!({})).await?;
        }
        Ok(())
    });
    let steady = || reconciler(async |client, _| ensure(&client, named("always")).await.map(drop));
    let missing = trueup_testkit::Manifests::of(
        "other",
        [Herd::new("goats", crate::support::HerdSpec { size: 1 })],
    );
    let (partial, idle, mistaken) = tokio::join!(
        over_a_herd(fickle, &[FaultKind::Restart]).run(),
        over_a_herd(steady(), &[FaultKind::StaleServer, FaultKind::Lag]).run(),
        over_a_herd(steady(), trueup_testkit::race::Race::FAULTS)
            .delete(missing.unwrap())
            .step(cows(1))
            .run(),
    );
    let partial = partial.unwrap();
    assert!(partial.is_clear() && !partial.is_complete());
    assert!(
        partial.to_string().ends_with("No race found in 2 runs; incomplete, with 1 skipped.\n"),
        "{partial}"
    );
    assert!(
        matches!(&idle, Err(Error::NoFault { reason, .. }) if reason.contains("made again")),
        "{idle:?}"
    );
    assert!(mistaken.unwrap_err().to_string().ends_with("\"goats\" not found"));
}
