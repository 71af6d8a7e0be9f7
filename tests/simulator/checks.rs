//! What a test is told when it, or its operator, can't be simulated faithfully.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{Api, api::LogParams};
use serde_json::json;
use trueup::{Controller, Error, Source};
use trueup_sim::{Check, Fault, Outside, Sim, act, apply, delete};

use crate::database::{Cloud, Cx, Database, config_map, done, fails, orders, sim, unanswered};

fn idle() -> Sim {
    sim(|controller| controller, async |_, _, _| done()).seeds(1)
}

fn owning(controller: Controller) -> Controller {
    controller.owns(Source::<ConfigMap>::all()).owns(Source::<Secret>::all())
}

/// It makes one more instance in every pass.
fn wasteful() -> Sim {
    let reconcile = |_, _, cloud: Outside<Cloud>| async move {
        cloud
            .call("create an instance", |cloud| cloud.0.push("orders".into()))
            .await
            .map_err(unanswered)?;
        done()
    };
    sim(|controller| controller, reconcile)
        .step(apply(orders(1)))
        .always("one instance", |world| world.outside::<Cloud>().0.len() <= 1)
}

#[test]
fn a_request_that_is_not_modelled_is_named() {
    let logs = act("read a log", |client| async {
        Api::<Pod>::default_namespaced(client).logs("web", &LogParams::default()).await
    });
    fails(idle().step(logs), Check::Modelled, &["`get pods/web/log`", "the subresource log"]);

    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"configmaps": 1}}});
    let reconcile =
        |_, cx: Cx, _| async move { cx.child::<ConfigMap>(config_map("a", 1)).await.and(done()) };
    fails(
        sim(owning, reconcile).given(quota).step(apply(orders(1))),
        Check::Modelled,
        &["configmaps/a", "a ResourceQuota"],
    );
}

#[test]
fn a_mistake_in_the_test_names_its_cause() {
    let with = |changes| {
        let mut object = json!(orders(1));
        json_patch::merge(&mut object, &changes);
        apply(object)
    };
    for (step, says) in [
        (with(json!({"kind": "Dtabase"})), "give its CRD to `Sim::crd`"),
        (with(json!({"metadata": {"name": null}})), "has no name"),
        (with(json!({"metadata": {"namespace": "shop"}})), "namespaces \"shop\" not found"),
        (with(json!({"spec": {"size": 256}})), "spec.size: Invalid value: maximum is 255"),
        (with(json!({"spec": {"sise": 1}})), ".spec.sise: field not declared"),
        (apply("words"), "isn't served"),
        (delete(orders(1)), "\"orders\" not found"),
        (act("give up", async |_| Err::<(), _>("no luck")), "\"give up\" fails: no luck"),
        (
            act("trip", |_| -> std::future::Ready<Result<(), Error>> { panic!("too soon") }),
            "too soon",
        ),
        (act("hang", |_| std::future::pending::<Result<(), Error>>()), "never ends"),
    ] {
        fails(idle().step(step), Check::Setup, &[says]);
    }
    let twice = || Controller::new(async |_, _: trueup::Context<ConfigMap>| done());
    fails(Sim::new(twice).controller(twice), Check::Setup, &["two controllers are named"]);
}

#[test]
fn an_operator_that_gets_nowhere_does_not_pass() {
    let without_crd = Sim::new(|| Controller::new(async |_, _: Cx| done()));
    fails(
        without_crd,
        Check::Refusals,
        &["`list databases` is refused again and again: no CRD serves it"],
    );
}

#[test]
fn a_refusal_that_lasts_fails_though_a_later_step_ends_it() {
    let reconcile = |_, cx: Cx, _| async move {
        let patch = kube::api::Patch::Merge(json!({"data": {"a": "b"}}));
        cx.api::<ConfigMap>().patch("absent", &Default::default(), &patch).await?;
        done()
    };
    let test = || sim(owning, reconcile).step(apply(orders(1))).step(delete(orders(1))).seeds(1);
    fails(test(), Check::Refusals, &["in step 1", "`patch configmaps/absent` is refused"]);
    test().skip(Check::Refusals).run();
}

#[test]
fn what_rightly_depends_on_versions_or_on_a_hurried_step_is_no_alarm() {
    let reconcile = |root: Arc<Database>, cx: Cx, _| async move {
        cx.child::<Secret>(json!({"metadata": {"name": "first"}})).await?;
        let kept = config_map("kept", root.metadata.resource_version.as_ref().unwrap());
        if cx.get::<ConfigMap>("kept")?.is_none() {
            cx.api::<ConfigMap>()
                .create(&Default::default(), &serde_json::from_value(kept)?)
                .await?;
        }
        done()
    };
    let summary = sim(owning, reconcile)
        .faults([Fault::Hurry, Fault::Nudge])
        .step(apply(orders(1)))
        .step(delete(orders(1)))
        .eventually("one outlives it", |world| world.get::<ConfigMap>("kept").is_some())
        .try_run();
    assert!(summary.unwrap().faults[&Fault::Hurry] > 0);
}

#[test]
fn a_failure_is_the_same_every_time() {
    let failure =
        fails(wasteful(), Check::Always, &["the operator calls outside: create an instance"]);
    assert_eq!(failure.to_string(), wasteful().try_run().unwrap_err().to_string());
    let replay = format!(
        "TRUEUP_SEED={} cargo test -- --exact checks::a_failure_is_the_same",
        failure.seed().unwrap()
    );
    assert!(failure.to_string().contains(&replay));
}

/// The test runs itself again, with the seed in its environment.
#[test]
fn the_replay_line_tells_the_whole_run() {
    let failure = wasteful().faults([Fault::Restart]).try_run().unwrap_err();
    if std::env::var_os("TRUEUP_SEED").is_some() {
        return println!("{failure}");
    }
    let again = |seed: &str| {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "checks::the_replay_line_tells_the_whole_run", "--nocapture"]);
        String::from_utf8(command.env("TRUEUP_SEED", seed).output().unwrap().stdout).unwrap()
    };
    let (short, whole) = (failure.to_string(), again(&format!(" {}\n", failure.seed().unwrap())));
    assert!(whole.contains(short.lines().next().unwrap()), "{whole}");
    assert!(whole.contains("reads: list databases") && !short.contains("reads:"), "{whole}");
    assert!(again("seven").contains("TRUEUP_SEED must be a whole number"));
}

#[test]
fn an_operator_that_is_not_deterministic_is_told_so() {
    let reconcile = |_, cx: Cx, _| async move {
        let name = cx.owned::<ConfigMap>()?.first().map(|child| child.name().to_owned());
        let name = name.unwrap_or_else(|| format!("orders-{:x}", getrandom::u64().unwrap()));
        cx.child::<ConfigMap>(config_map(&name, 1)).await.and(done())
    };
    let test = || sim(owning, reconcile).step(apply(orders(1))).faults([Fault::Lag]).seeds(5);
    fails(test(), Check::Determinism, &["in one run, at", "apply configmaps/orders-"]);
    test().skip(Check::Determinism).run();
}

#[test]
fn blocking_work_runs_only_when_every_task_is_waiting() {
    let racing = async |_| {
        for _ in 0..20 {
            let work = tokio::task::spawn_blocking(|| ());
            // This gives a thread that runs freely the time to finish.
            std::thread::sleep(std::time::Duration::from_millis(1));
            assert!(!work.is_finished());
            work.await.unwrap();
        }
        std::future::pending::<()>().await
    };
    Sim::kube(racing).seeds(1).run();

    let failing = async |_| {
        _ = tokio::task::spawn_blocking(|| panic!("far away")).await;
        std::future::pending::<()>().await
    };
    fails(Sim::kube(failing), Check::Panics, &["far away"]);
}

#[test]
fn a_story_shows_no_secret_and_steers_no_terminal() {
    const PASSWORD: &str = "correct horse";
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"password": PASSWORD}});
    let reconcile = async |_: Arc<Database>, _, _| {
        panic!("\x1b]0;title\x07 cannot log in with {PASSWORD} or {:?}", PASSWORD.as_bytes())
    };
    let failure = fails(
        sim(owning, reconcile).given(secret).step(apply(orders(1))),
        Check::Panics,
        &["log in with (hidden) or (hidden)"],
    );
    assert!(!failure.to_string().contains(['\x1b', '\x07']));
}

#[tokio::test]
async fn it_runs_inside_a_runtime_and_a_check_that_panics_fails() {
    let test = idle()
        .step(apply(orders(1)))
        .eventually("a pod runs", |world| world.live::<Pod>()[0].status.is_some());
    fails(test, Check::Eventually, &["\"a pod runs\" doesn't hold: a panic at", "The quiet run"]);
}
