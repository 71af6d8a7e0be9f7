//! Kubernetes Events about the root.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Client, Resource, api::ObjectMeta, core::Request};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::send;
use crate::{
    Context, Key, View,
    driver::{Advisory, Declaration, Pass, Shared},
    internals, names,
    object::Uid,
};

/// The API server's limit on an Event's note.
const LONGEST_NOTE: usize = 1024;
const QUIET_PERIOD: Duration = Duration::from_secs(600);
/// How many Events one root may have for one reason within the quiet period.
const BURST: usize = 5;
const REMEMBERED: usize = 4096;

/// The Events that this process has sent lately, so that a retrying key doesn't flood the server.
#[derive(Default)]
pub(crate) struct RecentEvents(Mutex<VecDeque<Sent>>);

struct Sent {
    at: Instant,
    root: Uid,
    reason: String,
    note_hash: String,
}

impl<K: View<Of = K> + Resource> Context<K> {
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
    pub(crate) async fn event(self: &Arc<Self>, type_: &str, reason: &str, message: &str) {
        let Self { shared, declaration, key, root, .. } = &**self;
        Regarding { shared, declaration, key, uid: &root.uid }
            .record(|| self.client(), type_, reason, message)
            .await;
    }
}

/// The root that an Event is about.
pub(super) struct Regarding<'a> {
    pub shared: &'a Shared,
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
        let Self { shared, declaration, key, uid } = self;
        let note = &message[..message.floor_char_boundary(LONGEST_NOTE)];
        if !shared.events.admit(uid, reason, note) {
            return;
        }
        let resource = &declaration.roots.source.resource;
        let prefix = format!("{}-", names::child_name(key.name(), ""));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some(prefix), ..ObjectMeta::default() },
            event_time: Some(MicroTime(internals::now())),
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

impl RecentEvents {
    fn admit(&self, root: &Uid, reason: &str, note: &str) -> bool {
        let (mut recent, note_hash) = (self.0.lock(), names::hash(note));
        while recent.len() >= REMEMBERED
            || recent.front().is_some_and(|sent| sent.at.elapsed() > QUIET_PERIOD)
        {
            recent.pop_front();
        }
        let alike: Vec<&Sent> =
            recent.iter().filter(|sent| sent.root == *root && sent.reason == reason).collect();
        let admitted = alike.len() < BURST && alike.iter().all(|sent| sent.note_hash != note_hash);
        if admitted {
            recent.push_back(Sent {
                at: Instant::now(),
                root: root.clone(),
                reason: reason.into(),
                note_hash,
            });
        }
        admitted
    }
}
