//! A harness for the tests of `Context::apply`.

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use trueup::{Controller, Error, names};
use trueup_controllers::pod_set::PodSet;
use trueup_testkit::Match;
use trueup_tests::{Rig, pod};

use super::{Cx, Pass, Puppet};
use crate::{CHILD_OF, writes};

/// One long pass, in which the test applies whatever it likes.
pub struct ApplyHarness {
    pub rig: Rig,
    pub(super) pass: Pass,
    _puppet: Puppet,
}

impl ApplyHarness {
    pub async fn new() -> Self {
        Self::on(Rig::new().await).await
    }

    pub async fn on(rig: Rig) -> Self {
        let declare = |controller: Controller| {
            let controller = controller.applies::<StatefulSet>().applies::<PodSet>();
            let controller =
                controller.applies::<PersistentVolumeClaim>().applies::<PodDisruptionBudget>();
            let controller = controller.applies::<Pod>().applies::<Service>().applies::<Secret>();
            // Only a Job with no labels is given its pods', which a replacement must renew.
            controller
                .applies::<ConfigMap>()
                .applies::<Deployment>()
                .applies_to(trueup::Source::<Job>::all())
        };
        let mut puppet = Puppet::start(&rig, declare).await;
        Self { pass: puppet.pass().await, rig, _puppet: puppet }
    }

    /// Applies a manifest named `x`, and returns the object.
    pub async fn apply(&self, manifest: &Value) -> Result<Value, Error> {
        let (cx, kind) = (&self.pass.cx, manifest["kind"].as_str().unwrap());
        async fn keep<V: 'static>(cx: &Cx, manifest: &Value) -> Result<(), Error> {
            cx.apply::<V>([manifest]).retained(false).recreating().await.map(drop)
        }
        cx.forget_names();
        match kind {
            "Pod" => keep::<Pod>(cx, manifest).await,
            "Service" => keep::<Service>(cx, manifest).await,
            "Secret" => keep::<Secret>(cx, manifest).await,
            "Deployment" => keep::<Deployment>(cx, manifest).await,
            "StatefulSet" => keep::<StatefulSet>(cx, manifest).await,
            "Job" => keep::<Job>(cx, manifest).await,
            "PodSet" => keep::<PodSet>(cx, manifest).await,
            "PodDisruptionBudget" => keep::<PodDisruptionBudget>(cx, manifest).await,
            "PersistentVolumeClaim" => keep::<PersistentVolumeClaim>(cx, manifest).await,
            _ => keep::<ConfigMap>(cx, manifest).await,
        }?;
        Ok(self.rig.get(kind, "x").await)
    }

    /// Patches `x` as someone else, and has the store see that.
    pub async fn meddle(&self, kind: &str, patch: Value) -> Value {
        let object = self.rig.patch(kind, "x", patch).await;
        self.catch_up(kind).await;
        object
    }

    /// A write that changes nothing still brings the store level.
    pub async fn catch_up(&self, kind: &str) {
        let path = format!("{}/x", self.rig.api(kind).resource_url());
        let request =
            http::Request::patch(path).header("content-type", "application/merge-patch+json");
        self.pass.cx.client().request::<Value>(request.body(b"{}".into()).unwrap()).await.unwrap();
    }

    /// Makes the child as the first release did, and has it taken over, which changes only its marks.
    pub async fn apply_as_released(&self, manifest: &Value) -> Value {
        let (mut body, kind) = (manifest.clone(), manifest["kind"].as_str().unwrap());
        body.as_object_mut().unwrap().retain(|field, _| field != "kind" && field != "apiVersion");
        body["metadata"].as_object_mut().unwrap().remove("name");
        body["metadata"]["ownerReferences"] = json!([self.pass.cx.owner_reference()]);
        body.sort_all_objects();
        body["metadata"]["annotations"]["trueup.dev/applied"] =
            names::hash(body.to_string()).into();
        (body["apiVersion"], body["kind"]) = ("v1".into(), kind.into());
        body["metadata"]["name"] = "x".into();
        let params = PatchParams::apply("trueup-apply").force();
        let object = self.rig.api(kind).patch("x", &params, &Patch::Apply(body)).await.unwrap();
        // A new pass would begin with this, and there is only the one.
        self.meddle(kind, json!({"metadata": {"labels": {CHILD_OF: "serviceaccount"}}})).await;
        let (object, taken) = (json!(object), self.edit(manifest).await);
        assert_eq!([&taken["spec"], &taken["data"]], [&object["spec"], &object["data"]]);
        object
    }

    /// Checks that the manifest is met: applying it again writes nothing.
    pub async fn assert_at_rest(&self, manifest: &Value) {
        let before = writes(&self.rig);
        self.apply(manifest).await.unwrap();
        assert_eq!(writes(&self.rig), before);
    }

    /// Applies a manifest that must be met in place, and returns the object.
    pub async fn edit(&self, manifest: &Value) -> Value {
        let deletes = self.deletes();
        let object = self.apply(manifest).await.unwrap();
        assert_eq!(self.deletes(), deletes, "{manifest}");
        self.assert_at_rest(manifest).await;
        object
    }

    /// Patches a subresource of `x` as someone else, and has the store see that.
    pub async fn meddle_through(
        &self,
        kind: &str,
        subresource: &str,
        patch: Patch<Value>,
    ) -> Value {
        let params = PatchParams { field_manager: Some("tester".into()), ..Default::default() };
        let request = kube::core::Request::new(self.rig.api(kind).resource_url());
        let request = request.patch_subresource(subresource, "x", &params, &patch).unwrap();
        self.rig.client.request::<Value>(request).await.unwrap();
        self.catch_up(kind).await;
        self.rig.get(kind, "x").await
    }

    pub fn deletes(&self) -> usize {
        self.rig.proxy.count(Match::any().verb(trueup_testkit::Verb::Delete).name("x"))
    }
}

pub fn object(kind: &str, mut fields: Value) -> Value {
    (fields["kind"], fields["metadata"]["name"]) = (kind.into(), "x".into());
    fields
}

pub fn a_pod() -> Value {
    pod("x", json!({"app": "x"}))
}

pub fn container(pod: &mut Value) -> &mut Value {
    &mut pod["spec"]["containers"][0]
}
