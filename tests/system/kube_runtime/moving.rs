//! The example of moving, with each step taking over from the one before.

use futures::FutureExt;
use kube::CustomResourceExt;
use serde_json::{Value, json};
use trueup::Manager;
use trueup_testkit::{Match, eventually};
use trueup_tests::{Rig, root};

#[expect(dead_code, reason = "the test is the program's main")]
#[path = "../../../examples/moving/main.rs"]
mod example;

#[tokio::test]
async fn each_step_takes_over_without_a_restart_and_follows_drift_secrets_and_edits() {
    let rig = Rig::bare().await;
    rig.install(json!(example::app::Greeter::crd())).await;
    rig.create(json!({"kind": "Secret", "metadata": {"name": "words"}})).await;
    rig.create(root("Greeter", "hello", json!({"secret": "words", "args": ["hi"]}))).await;
    let until = async |holds: &dyn Fn(&Value) -> bool| {
        let look = async || rig.list("Deployment").await.pop().unwrap_or_default();
        eventually(look, |deployment| holds(deployment)).await.unwrap()
    };
    let args = |deployment: &Value| {
        deployment["spec"]["template"]["spec"]["containers"][0]["args"].clone()
    };

    for step in 0..=4 {
        let (proxy, before) =
            (rig.plane.proxy().await.unwrap(), rig.list("Deployment").await.pop());
        let settings = rig.settings();
        let manager = Manager::new(proxy.config()).unwrap().settings(settings);
        let operator = tokio::spawn(match step {
            0 => example::step0::run(proxy.client()).map(Ok).boxed(),
            1 => example::step1::run(manager).boxed(),
            2 => example::step2::run(manager).boxed(),
            3 => example::step3::run(manager).boxed(),
            _ => example::step4::run(manager).boxed(),
        });
        // Each but the last writes at its start: an apply, or the marks of a child.
        let first = if step < 4 { Match::patch("deployments") } else { Match::watch("secrets") };
        proxy.until_forwarded(first, 1).await.unwrap();
        let is_applied =
            |it: &Value| it["metadata"]["annotations"]["trueup.dev/applied"].is_string();
        let now = until(&|it| !args(it).is_null() && (step < 3 || is_applied(it))).await;
        if let Some(before) = before {
            // A Deployment's generation counts its annotations too, among which are a child's marks.
            let generation = if step == 3 { "/kind" } else { "/metadata/generation" };
            let identity = |it: &Value| {
                ["/metadata/uid", "/spec", generation].map(|field| it.pointer(field).cloned())
            };
            assert_eq!(identity(&now), identity(&before), "step {step}");
        }

        rig.patch("Greeter", "hello", json!({"spec": {"args": null}})).await;
        until(&|it| args(it).is_null()).await;
        rig.patch("Greeter", "hello", json!({"spec": {"args": ["hi"]}})).await;
        until(&|it| !args(it).is_null()).await;
        rig.scale("Deployment", "hello", 5).await;
        until(&|it| it["spec"]["replicas"] == 1).await;
        let secret =
            rig.patch("Secret", "words", json!({"stringData": {"step": step.to_string()}})).await;
        let version = &secret["metadata"]["resourceVersion"];
        until(&|it| {
            it["spec"]["template"]["metadata"]["annotations"]["secret-version"] == *version
        })
        .await;
        operator.abort();
    }
}
