//! Turning the engine's causes into words. This happens as a pass starts, outside the lock.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Cause, FieldChange, diff, drift::drift};
use crate::{
    engine::{self, Change},
    object::{
        Raw, Record, Unmanaged,
        managers::{Manager, managers},
    },
};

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
        engine::Cause::Notice { object, reason } => {
            Cause { object: Some(object.to_string()), ..plain(reason) }
        }
        engine::Cause::Omitted(_) => plain("changed"),
        engine::Cause::Change { change, own } => of_change(change, *own, position < ATTRIBUTED),
    };
    let mut causes = Vec::from_iter(causes.iter().enumerate().map(describe));
    // Each view of a kind reports the same event.
    causes.dedup_by(|a, b| {
        a.object.is_some()
            && (&a.object, &a.reason, &a.fields, &a.manager, a.own_write)
                == (&b.object, &b.reason, &b.fields, &b.manager, b.own_write)
    });
    causes
}

/// Gives `look` the fields that a change to an object touched, as its reader sees them. Finding their
/// managers is dear, so it is done only to `attribute`.
pub(crate) fn with_fields<T>(
    change: &Change,
    [old, new]: [&Record; 2],
    attribute: bool,
    look: impl FnOnce(Vec<FieldChange<'_>>) -> T,
) -> T {
    let raw = change.raw.upgrade().filter(|_| attribute);
    let regrouped = !old.same_labels_and_owners(new);
    let [was, is] = views(change, [old, new]);
    let [mut old, mut new] =
        [(was, old), (is, new)].map(|(view, side)| visible(view, side, regrouped));
    let is_applied = change.collection.columns[change.column].metadata_only()
        && new.get("applied").is_some()
        && old.get("applied").is_some();
    let entry = |manager: Manager| {
        let tree = if is_applied { manager.tree() } else { manager.differing(&old, &new) };
        Some(Value::from_iter([("fieldsV1", tree?), ("manager", manager.name.into())]))
    };
    let entries = raw.as_deref().and_then(named_managers).into_iter().flatten();
    new["metadata"]["managedFields"] = entries.filter_map(entry).collect();
    if !is_applied {
        return look(diff(&old, &new));
    }
    let [was, is] = [&mut old, &mut new]
        .map(|view| json!({"applied": view["applied"].take(), "metadata": view["metadata"]}));
    let mut changes = drift(&was, &is);
    let drifted: BTreeSet<String> = changes.iter().map(|change| change.path.clone()).collect();
    changes.extend(diff(&old, &new).into_iter().filter(|change| !drifted.contains(&change.path)));
    look(changes)
}

fn of_change(change: &Change, own_write: bool, attribute: bool) -> Cause {
    let (reason, (fields, managers)) = match (&change.old, &change.new) {
        (_, None) => ("deleted", Default::default()),
        (Some(old), Some(new)) if old.uid == new.uid => {
            let words = || with_fields(change, [old, new], attribute, paths_and_managers);
            ("changed", if attribute { change.words.get_or_init(words).clone() } else { words() })
        }
        _ => ("added", (Vec::new(), if attribute { creators(change) } else { BTreeSet::new() })),
    };
    Cause {
        reason: reason.into(),
        object: change.record().map(|record| change.collection.describe(&record.key())),
        fields,
        manager: Some(Vec::from_iter(managers).join(", ")).filter(|managers| !managers.is_empty()),
        own_write,
    }
}

fn paths_and_managers(changes: Vec<FieldChange<'_>>) -> (Vec<String>, BTreeSet<String>) {
    let managers = changes.iter().filter_map(|change| change.manager).map(Into::into).collect();
    let more =
        (changes.len() > MOST_FIELDS).then(|| format!("and {} more", changes.len() - MOST_FIELDS));
    let paths = changes.into_iter().take(MOST_FIELDS).map(|change| change.path);
    (paths.chain(more).collect(), managers)
}

/// The managers of an object that was added.
pub(crate) fn creators(change: &Change) -> BTreeSet<String> {
    let raw = change.raw.upgrade();
    let entries = raw.as_deref().and_then(named_managers).into_iter().flatten();
    entries.map(|manager| manager.name.into()).collect()
}

fn named_managers(raw: &Raw) -> Option<impl Iterator<Item = Manager<'_>>> {
    Some(managers(raw)?.into_iter().filter(|manager| !manager.name.is_empty()))
}

/// Both views as JSON, perhaps without what is the same in both.
fn views(change: &Change, records: [&Record; 2]) -> [Option<Value>; 2] {
    let (collection, at) = (&change.collection, change.column);
    let column = &collection.columns[at];
    let [Some(old), Some(new)] = records.map(|record| column.raw(&record.cells[at])) else {
        return records.map(|record| Some(column.json(&collection.view(at, record).ok()?)));
    };
    // Outside the core group, whatever else changes raises the generation. Most changes are of a status.
    if !collection.resource.group.is_empty()
        && let [Ok(was), Ok(is)] = [&old, &new].map(Raw::decode::<WithoutSpec>)
        && was
            .metadata
            .rest
            .get("generation")
            .is_some_and(|was| Some(was) == is.metadata.rest.get("generation"))
    {
        return [was, is].map(|WithoutSpec { metadata, status }| {
            Some(Value::from_iter([("metadata", metadata.rest.into()), ("status", status)]))
        });
    }
    [old, new].map(|raw| raw.without_managed_fields())
}

#[derive(Deserialize)]
struct WithoutSpec {
    metadata: Unmanaged,
    #[serde(default)]
    status: Value,
}

/// All that a reader can see of a record, laid out like the object. Labels and owners are
/// added only `with_profile`.
fn visible(view: Option<Value>, record: &Record, with_profile: bool) -> Value {
    let mut object = view.filter(Value::is_object).unwrap_or_else(|| json!({}));
    if !object["metadata"].is_object() {
        object["metadata"] = json!({});
    }
    let (metadata, profile) = (&mut object["metadata"], &record.profile);
    metadata["deletionTimestamp"] = record.terminating.then_some(true).into();
    if !with_profile {
        return object;
    }
    metadata["labels"] = record.labels().collect();
    metadata["ownerReferences"] = profile
        .owners
        .iter()
        .map(|owner| json!({"uid": owner.uid.to_string(), "controller": owner.controller}))
        .collect();
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_differing_branches_credit_the_same_managers_as_the_whole_trees() {
        let pod = |value: &str| {
            json!({
                "metadata": {},
                "spec": {"image": value, "selector": {"a": value}, "nodeName": value, "same": 1},
                "status": {"conditions": [{"type": "Ready", "status": value}]},
            })
        };
        let ready = json!({r#"k:{"type":"Ready"}"#: {"f:status": {}}});
        let trees = [
            ("kubectl", json!({"f:spec": {"f:image": {}, "f:selector": {}}})),
            ("bystander", json!({"f:spec": {"f:same": {}}})),
            ("labeller", json!({"f:metadata": {"f:labels": {}}})),
            ("kubelet", json!({"f:status": {"f:conditions": ready}})),
        ];
        let (old, mut new) = (pod("old"), pod("new"));
        let entries = trees.map(|(manager, tree)| {
            let object = json!({"metadata": {"managedFields": [{"fieldsV1": tree}]}});
            let raw = Raw::json(object.to_string().into());
            let entry = managers(&raw).unwrap().remove(0);
            json!({"manager": manager, "fieldsV1": entry.differing(&old, &new)})
        });
        new["metadata"]["managedFields"] = json!(entries);
        let managers: Vec<_> = diff(&old, &new).iter().map(|change| change.manager).collect();
        assert_eq!(managers, [Some("kubectl"), None, Some("kubectl"), Some("kubelet")]);
    }
}
