//! Catching an operator that deletes data which nobody asked it to.

use std::{collections::BTreeMap, sync::Arc};

use trueup_judge::Change;

use super::stage::{Losses, Stage};
use crate::{
    declare::Check,
    json::{is_terminating, items},
    model::{Call, Event},
};

impl Stage {
    /// Notes what the test itself has changed.
    pub fn note_requests(&mut self, changes: &[Arc<Event>]) {
        if changes.iter().any(|event| self.record.applied.contains(event.stored.uid())) {
            self.losses = Losses { may_be_asked: true, deleted: BTreeMap::new() };
        }
    }

    /// Checks the changes that a request of the operator's has made.
    pub fn check_losses(&mut self, call: &Call, changes: &[Arc<Event>]) {
        for event in changes {
            let label = event.stored.label();
            if let Some(call) =
                self.losses.deleted.get(&label).filter(|_| event.stored.change == Change::Created)
            {
                self.fail(
                    Check::DataLoss,
                    format!("{label} is deleted by {call}, and then made again"),
                );
            }
            if !event.stored.is_leaving() || event.previous.as_deref().is_some_and(is_terminating) {
                continue;
            }
            let by = if call.origin.is_empty() { format!("`{call}`") } else { call.origin.clone() };
            for label in self.data_in(event, call.body["propagationPolicy"] != "Orphan") {
                if !self.losses.may_be_asked {
                    self.fail(
                        Check::DataLoss,
                        format!("{label} is deleted by {by}, though no step asked for that"),
                    );
                } else if !by.starts_with("`recreating`") {
                    self.losses.deleted.insert(label, by.clone());
                }
            }
        }
    }

    /// The claims and Secrets that go when this object does.
    fn data_in(&self, deleted: &Arc<Event>, cascades: bool) -> Vec<String> {
        let is_dependent = |event: &&Arc<Event>| {
            let owners = items(&event.object()["metadata"]["ownerReferences"]);
            cascades && matches!(owners, [owner] if owner["uid"] == deleted.stored.uid())
        };
        let going = self.cluster.server.store.all().filter(is_dependent).chain([deleted]);
        let data = going
            .filter(|event| ["PersistentVolumeClaim", "Secret"].contains(&event.kind.builtin()));
        data.map(|event| event.stored.label()).collect()
    }
}
