//! Turning the engine's causes into words. This happens as a pass starts, outside the lock.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Cause, diff};
use crate::engine::{self, Change, Record};

/// Parsing managed fields is the dear part, so it is done for a pass's first few causes only.
const ATTRIBUTED: usize = 8;
const MOST_FIELDS: usize = 12;

pub(crate) fn describe(causes: &[engine::Cause]) -> Vec<Cause> {
    let plain = |reason: &str| Cause {
        reason: reason.into(),
        object: None,
        fields: Vec::new(),
        manager: None,
        own_write: false,
    };
    let describe = |(position, cause): (usize, &engine::Cause)| match cause {
        engine::Cause::Startup => plain("start-up"),
        engine::Cause::Retry => plain("retry"),
        engine::Cause::Requeue => plain("requeue"),
        engine::Cause::Trigger => plain("trigger"),
        engine::Cause::Doubt => plain("doubt"),
        engine::Cause::Change { change, own } => of_change(change, *own, position < ATTRIBUTED),
    };
    causes.iter().enumerate().map(describe).collect()
}

fn of_change(change: &Change, own_write: bool, attribute: bool) -> Cause {
    let entries = || attribute.then(|| managed_fields(change)).flatten().unwrap_or_default();
    let (reason, fields, managers): (_, _, BTreeSet<String>) = match (&change.old, &change.new) {
        (_, None) => ("deleted", Vec::new(), BTreeSet::new()),
        (Some(old), Some(new)) if old.uid == new.uid => {
            let (old, mut new) = (visible(change, old), visible(change, new));
            new["metadata"]["managedFields"] = entries().into();
            let changes = diff(&old, &new);
            let managers =
                changes.iter().filter_map(|change| change.manager).map(Into::into).collect();
            let more = (changes.len() > MOST_FIELDS)
                .then(|| format!("and {} more", changes.len() - MOST_FIELDS));
            (
                "changed",
                changes
                    .into_iter()
                    .take(MOST_FIELDS)
                    .map(|change| change.path)
                    .chain(more)
                    .collect(),
                managers,
            )
        }
        _ => (
            "added",
            Vec::new(),
            entries()
                .iter()
                .filter_map(|entry| entry["manager"].as_str())
                .map(Into::into)
                .collect(),
        ),
    };
    Cause {
        reason: reason.into(),
        object: change
            .record()
            .map(|record| format!("{} {}", change.spec.resource.kind, record.key())),
        fields,
        manager: Some(Vec::from_iter(managers).join(", ")).filter(|managers| !managers.is_empty()),
        own_write,
    }
}

/// All that a reader can see of a record, laid out like the object.
fn visible(change: &Change, record: &Record) -> Value {
    let view = change
        .spec
        .view(change.column, record)
        .map(|view| change.spec.columns[change.column].json(&view));
    let mut object = view.ok().filter(Value::is_object).unwrap_or_else(|| json!({}));
    if !object["metadata"].is_object() {
        object["metadata"] = json!({});
    }
    let (metadata, profile) = (&mut object["metadata"], &record.profile);
    metadata["labels"] =
        profile.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    metadata["ownerReferences"] = profile
        .owners
        .iter()
        .map(|owner| json!({"uid": owner.uid.to_string(), "controller": owner.controller}))
        .collect();
    metadata["deletionTimestamp"] = record.terminating.then_some(true).into();
    object
}

fn managed_fields(change: &Change) -> Option<Vec<Value>> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }

    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        managed_fields: Option<Vec<Value>>,
    }

    change.raw.upgrade()?.decode::<Object>().ok()?.metadata.managed_fields
}
