//! Kubernetes Events about the root.

use std::{collections::VecDeque, time::Duration};

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Resource, api::ObjectMeta};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Context, View, engine::Uid, names};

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
        self.record("Normal", reason, message).await;
    }

    /// Records a Warning on the root, as [`event`](Self::event) does.
    pub async fn warning(&self, reason: &str, message: &str) {
        self.record("Warning", reason, message).await;
    }

    async fn record(&self, type_: &str, reason: &str, message: &str) {
        let note = &message[..message.floor_char_boundary(LONGEST_NOTE)];
        if !self.pass.shared.events.admit(&self.pass.root.uid, reason, note) {
            return;
        }
        let (root, controller) = (self.owner_reference(), &self.pass.wiring.name);
        let prefix = format!("{}-", names::child_name(&root.name, ""));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some(prefix), ..ObjectMeta::default() },
            event_time: Some(MicroTime(self.now())),
            type_: Some(type_.into()),
            action: Some("Reconcile".into()),
            reason: Some(reason.into()),
            note: Some(note.into()),
            reporting_controller: Some(names::label_value(controller)),
            reporting_instance: Some(gethostname::gethostname().to_string_lossy().into_owned()),
            regarding: Some(ObjectReference {
                api_version: Some(root.api_version),
                kind: Some(root.kind),
                namespace: self.key().namespace().map(Into::into),
                name: Some(root.name),
                uid: Some(root.uid),
                ..ObjectReference::default()
            }),
            ..Event::default()
        };
        let events = Api::namespaced(self.client(), self.key().namespace().unwrap_or("default"));
        if let Err(error) = events.create(&Default::default(), &event).await {
            tracing::warn!(reason, error = %crate::Error::from(error), "cannot record an Event");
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
