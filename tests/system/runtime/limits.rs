//! One controller's own limits, and waking it from outside. The queue's own tests have the timing.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ServiceAccount;
use trueup::{Action, Controller, Error};
use trueup_tests::{Operator, Rig};

use super::{Cx, Findings, root, roots};

const HOUR: Duration = Duration::from_secs(3600);

fn hanging(name: &str) -> Controller {
    let hang = |_: Arc<ServiceAccount>, _: Cx| std::future::pending::<Result<Action, Error>>();
    Controller::with_roots(roots(), hang).name(name)
}

#[tokio::test]
async fn each_controller_has_its_own_limits() {
    let rig = Rig::new().await;
    for name in ["a", "b", "c", "d"] {
        rig.create(root(name)).await;
    }
    let (rationed, free) = (Findings::default(), Findings::default());
    let controllers = [
        hanging("narrow").concurrency(1),
        hanging("wide"),
        hanging("hasty").timeout(Duration::from_millis(1)).backoff(HOUR, HOUR),
        rationed.controller(|_| Ok(String::new())).name("rationed").rate_limit(3, HOUR),
        free.controller(|cx| Ok(cx.key().name().into())).name("free"),
    ];
    let trigger = controllers[4].trigger();
    let operator = rig.run_with(controllers, |_| {}).await;
    let of =
        |metric: &str, name: &str| format!("controller_runtime_{metric}{{controller=\"{name}\"");
    operator.until_metric(&of("reconcile_total", "free"), |passes| passes == 4.0).await;
    operator.until_metric(&of("reconcile_total", "hasty"), |passes| passes >= 4.0).await;
    trigger.wake_all();
    operator.until_metric(&of("reconcile_total", "free"), |passes| passes == 8.0).await;
    let mut woken = free.all().split_off(4);
    woken.sort();
    assert_eq!(woken, ["a", "b", "c", "d"]);

    let report = operator.why("hasty", "a").await.unwrap();
    assert_eq!(
        Vec::from_iter(report.passes.iter().map(|pass| &*pass.result)),
        ["timed out after 1ms"]
    );
    assert_eq!(rationed.all().len(), 3);
    for (name, workers) in [("narrow", 1.0), ("wide", 4.0), ("rationed", 0.0)] {
        assert_eq!(operator.metric(&of("active_workers", name)).await, workers, "{name}");
    }
}

#[tokio::test]
async fn a_limit_that_would_stop_all_work_is_refused_at_start() {
    let rig = Rig::new().await;
    for (controller, expected) in [
        (hanging("a").concurrency(0), "concurrency"),
        (hanging("a").timeout(Duration::ZERO), "timeout"),
        (hanging("a").backoff(HOUR * 2, HOUR), "backoff"),
        (hanging("a").rate_limit(0, HOUR), "rate limit"),
    ] {
        let mut operator = Operator::start(rig.proxy.config(), rig.settings(), [controller]);
        let error = operator.ended().await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_quiet_namespace_is_served_while_anothers_passes_hold_every_worker() {
    let (busy, quiet) = (Rig::new().await, Rig::new().await);
    for n in 0..40 {
        busy.create(root(&format!("busy-{n}"))).await;
    }
    let reconcile = async |_: Arc<ServiceAccount>, cx: Cx| match cx.key().name() {
        "quiet" => Ok::<_, Error>(Action::await_change()),
        _ => std::future::pending().await,
    };
    let namespaces = vec![busy.namespace.clone(), quiet.namespace.clone()];
    let controller = Controller::with_roots(roots(), reconcile);
    let operator = busy.run_with([controller], |settings| settings.namespaces = namespaces).await;
    operator.until_metric("controller_runtime_active_workers", |workers| workers == 16.0).await;
    quiet.create(root("quiet")).await;
    operator.until_metric("controller_runtime_reconcile_total", |passes| passes == 1.0).await;
    assert_eq!(operator.metric("controller_runtime_active_workers").await, 16.0);
}
