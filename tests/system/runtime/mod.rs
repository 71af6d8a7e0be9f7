mod apply;
mod apply_harness;
mod backoff;
mod bounds;
mod children;
mod cloud;
mod cluster_secrets;
mod clusters;
mod created_once;
mod doubts;
mod dynamic;
mod edits;
mod failures;
mod leases;
mod lifetime;
mod limits;
mod marks;
mod merged_status;
mod namespaces;
mod on_demand;
mod once;
mod only_children;
mod optional;
mod outages;
mod own_writes;
mod passes;
mod pod_edits;
mod process;
mod reads;
mod replacement;
mod replies;
mod rivals;
mod service_edits;
mod sets;
mod shards;
mod sources;
mod status;
mod stores;
mod streaming;
mod upheavals;
mod warm_standby;
mod watches;
mod website;
mod whole_objects;
mod workload_edits;

use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, discovery::Scope};
use serde_json::{Value, from_value, json};
use tokio::sync::{mpsc, oneshot};
use trueup::{Action, Context, Controller, Error, Objects, Source};
use trueup_testkit::eventually;
use trueup_tests::{Operator, Rig, pod};

type Cx = Context<ServiceAccount>;

fn generated_pod() -> Pod {
    let mut pod = pod("", json!({}));
    pod["metadata"] = json!({"generateName": "pod-"});
    from_value(pod).unwrap()
}

fn roots() -> Source<ServiceAccount> {
    Source::all().matching("role=root".parse().unwrap())
}

fn root(name: &str) -> Value {
    json!({"kind": "ServiceAccount", "metadata": {"name": name, "labels": {"role": "root"}}})
}

/// A CRD that takes any fields, and a source of its objects.
fn custom(kind: &str) -> (Value, Source<DynamicObject>) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("trueup.dev", "v1alpha1", kind));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.trueup.dev", resource.plural)},
        "spec": {
            "group": "trueup.dev",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": resource.plural},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        },
    });
    (crd, Source::dynamic(resource, Scope::Namespaced))
}

/// What a controller's passes have found, in order.
#[derive(Clone, Default)]
struct Findings(Arc<Mutex<Vec<String>>>);

impl Findings {
    /// A controller of [`roots`] that notes what `look` finds, or its error.
    fn controller(
        &self,
        look: impl Fn(&Cx) -> Result<String, Error> + Send + Sync + 'static,
    ) -> Controller {
        let findings = self.clone();
        Controller::with_roots(roots(), move |_: Arc<ServiceAccount>, cx| {
            findings.note(look(&cx).unwrap_or_else(|error| error.to_string()));
            std::future::ready(Ok::<_, Error>(Action::await_change()))
        })
    }

    fn note(&self, finding: String) {
        self.0.lock().unwrap().push(finding);
    }

    fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    /// Waits until the last pass's finding has `part` in it.
    async fn until(&self, part: &str) {
        let is_last = |all: &Vec<String>| all.last().is_some_and(|last| last.contains(part));
        eventually(|| async { self.all() }, is_last).await.unwrap();
    }
}

fn names<V>(objects: Objects<V>) -> String {
    format!("{:?}", Vec::from_iter(objects.iter().map(|object| object.name())))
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
        let (controller, passes) = Self::controller();
        rig.create(root("root")).await;
        Self { operator: rig.run(declare(controller)).await, passes }
    }

    fn controller() -> (Controller, mpsc::UnboundedReceiver<Pass>) {
        let (sender, passes) = mpsc::unbounded_channel();
        let controller = Controller::with_roots(roots(), move |_: Arc<ServiceAccount>, cx| {
            let (_end, ended) = oneshot::channel();
            _ = sender.send(Pass { cx, _end });
            async move {
                _ = ended.await;
                Ok::<_, Error>(Action::await_change())
            }
        });
        (controller, passes)
    }

    async fn pass(&mut self) -> Pass {
        let pass = tokio::time::timeout(std::time::Duration::from_secs(60), self.passes.recv());
        pass.await.expect("the key should have been woken").unwrap()
    }
}
