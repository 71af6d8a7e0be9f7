//! Kubernetes Events about the root.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Client, Resource, api::ObjectMeta, core::Request};
use serde::de::IgnoredAny;

use super::{AnyContext, Declaration, Pass, send};
use crate::{Key, cluster::Advisory, hub::Hub, names, object::Uid};

/// The API server's limit on an Event's note.
const LONGEST_NOTE: usize = 1024;

impl AnyContext {
    /// Records a Normal Event on the root. `reason` is one word in upper camel case. A
    /// cluster-scoped root's Events go to the namespace `default`.
    ///
    /// Events are best effort: a failure is only logged. Within ten minutes a repeat is dropped,
    /// and so is a root's sixth Event for one reason.
    pub async fn event(&self, reason: &str, message: &str) {
        self.pass.event("Normal", reason, message).await;
    }

    /// Records a Warning on the root, as [`event`](Self::event) does.
    pub async fn warning(&self, reason: &str, message: &str) {
        self.pass.event("Warning", reason, message).await;
    }
}

impl Pass {
    pub(crate) async fn event(&self, type_: &str, reason: &str, message: &str) {
        let Self { declaration, key, root, .. } = self;
        Regarding { hub: self.hub(), declaration, key, uid: &root.uid }
            .record(|| self.client().clone(), type_, reason, message)
            .await;
    }
}

/// The root that an Event is about.
pub(super) struct Regarding<'a> {
    pub hub: &'a Hub,
    pub declaration: &'a Declaration,
    pub key: &'a Key,
    pub uid: &'a Uid,
}

impl Regarding<'_> {
    pub async fn record(
        &self,
        client: impl FnOnce() -> Client,
        type_: &str,
        reason: &str,
        message: &str,
    ) {
        let Self { hub, declaration, key, uid } = self;
        let note = &message[..message.floor_char_boundary(LONGEST_NOTE)];
        if !hub.events.admit(uid, reason, note) {
            return;
        }
        let resource = &declaration.roots().resource;
        let prefix = format!("{}-", names::child_name(key.name(), ""));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some(prefix), ..ObjectMeta::default() },
            event_time: Some(MicroTime(hub.now())),
            type_: Some(type_.into()),
            action: Some("Reconcile".into()),
            reason: Some(reason.into()),
            note: Some(note.into()),
            reporting_controller: Some(names::label_value(&declaration.name)),
            reporting_instance: Some(gethostname::gethostname().to_string_lossy().into_owned()),
            regarding: Some(ObjectReference {
                api_version: Some(resource.api_version.clone()),
                kind: Some(resource.kind.clone()),
                namespace: key.namespace().map(Into::into),
                name: Some(key.name().into()),
                uid: Some(uid.to_string()),
                ..ObjectReference::default()
            }),
            ..Event::default()
        };
        let events = Request::new(Event::url_path(&(), key.namespace().or(Some("default"))));
        let request =
            events.create(&Default::default(), serde_json::json!(event).to_string().into());
        if let Err(error) = send::<IgnoredAny>(&client(), request.map(Advisory::mark)).await {
            tracing::warn!(reason, %error, "cannot record an Event");
        }
    }
}
