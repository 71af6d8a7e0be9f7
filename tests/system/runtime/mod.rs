mod apply;
mod apply_harness;
mod backoff;
mod bounds;
mod doubts;
mod edits;
mod failures;
mod leases;
mod lifetime;
mod own_writes;
mod passes;
mod pod_edits;
mod reads;
mod replacement;
mod replies;
mod rivals;
mod service_edits;
mod status;
mod watches;
mod website;
mod workload_edits;

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use serde_json::{from_value, json};
use tokio::sync::{mpsc, oneshot};
use trueup::{Action, Context, Controller, Error, Source};
use trueup_tests::{Operator, Rig, pod};

type Cx = Context<ServiceAccount>;

fn generated_pod() -> Pod {
    let mut pod = pod("", json!({}));
    pod["metadata"] = json!({"generateName": "pod-"});
    from_value(pod).unwrap()
}

/// A controller whose passes last until the test ends them, so that the test is the reconciler.
struct Puppet {
    operator: Operator,
    passes: mpsc::UnboundedReceiver<Pass>,
}

/// Dropping it ends the pass.
struct Pass {
    cx: Cx,
    _end: oneshot::Sender<()>,
}

impl Puppet {
    /// Its one root is the ServiceAccount `root`.
    async fn start(rig: &Rig, declare: impl FnOnce(Controller) -> Controller) -> Self {
        let (sender, passes) = mpsc::unbounded_channel();
        let roots = Source::all().matching("role=root".parse().unwrap());
        let controller = Controller::with_roots(roots, move |_: Arc<ServiceAccount>, cx| {
            let (_end, ended) = oneshot::channel();
            _ = sender.send(Pass { cx, _end });
            async move {
                _ = ended.await;
                Ok::<_, Error>(Action::await_change())
            }
        });
        rig.create(json!({"kind": "ServiceAccount", "metadata": {"name": "root", "labels": {"role": "root"}}})).await;
        Self { operator: rig.run(declare(controller)).await, passes }
    }

    async fn pass(&mut self) -> Pass {
        let pass = tokio::time::timeout(std::time::Duration::from_secs(60), self.passes.recv());
        pass.await.expect("the key should have been woken").unwrap()
    }
}
