//! Changes to an applied child, which its reader sees only as changes of who owns what.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{FieldChange, diff::join};
use crate::object::managed::APPLY_MANAGER;

/// Stands for a field's value while it is the one that was applied.
static AS_APPLIED: Value = Value::Bool(true);

/// A manager, and what it owns at the current path.
type Owner<'a> = (&'a str, &'a Value);

/// The fields that `apply` lost or regained between two views of a child's marks.
/// Managers come from the new one's `metadata.managedFields`.
pub(super) fn drift<'a>(old: &'a Value, new: &'a Value) -> Vec<FieldChange<'a>> {
    let entries = new["metadata"]["managedFields"].as_array().into_iter().flatten();
    let owner = |entry: &'a Value| Some((entry["manager"].as_str()?, entry.get("fieldsV1")?));
    let owners: Vec<_> = entries.filter_map(owner).collect();
    let [old, new] = [old, new].map(|view| &view["applied"]);
    let mut changes = Vec::new();
    walk("", [&old["fields"], &new["fields"]], &owners, &mut changes);
    if old["hash"] != new["hash"] {
        let (path, [old, new]) =
            ("its applied manifest".into(), [old, new].map(|view| view.get("hash")));
        changes.push(FieldChange { path, old, new, manager: None });
    }
    changes
}

fn walk<'a>(
    path: &str,
    sides: [&'a Value; 2],
    owners: &[Owner<'a>],
    changes: &mut Vec<FieldChange<'a>>,
) {
    let steps: BTreeSet<&String> =
        sides.into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
    for step in steps.into_iter().filter(|step| *step != ".") {
        let [old, new] = sides.map(|side| &side[step]);
        if old == new {
            continue;
        }
        let follow = |&(manager, owned): &Owner<'a>| Some((manager, owned.get(step)?));
        let (path, below) = (extend(path, step), Vec::from_iter(owners.iter().filter_map(follow)));
        let (is_item, before) = (!step.starts_with("f:"), changes.len());
        if !(is_item && (old.is_null() || new.is_null())) {
            walk(&path, [old, new], &below, changes);
        }
        if changes.len() == before {
            // An item whose key was changed is another item now, and its owner is among the list's.
            let suspects = if is_item && below.is_empty() { owners } else { &below };
            let mut others =
                suspects.iter().map(|owner| owner.0).filter(|name| *name != APPLY_MANAGER);
            let manager = others.next().filter(|first| others.all(|other| other == *first));
            let [old, new] = [old, new].map(|side| (!side.is_null()).then_some(&AS_APPLIED));
            changes.push(FieldChange {
                path,
                old,
                new,
                manager: manager.filter(|_| new.is_none()),
            });
        }
    }
}

fn extend(path: &str, step: &str) -> String {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    match step.split_once(':') {
        Some(("f", name)) => join(path, name),
        Some(("k", key)) => {
            let key: Map<String, Value> = serde_json::from_str(key).unwrap_or_default();
            let fields = key.iter().map(|(field, value)| format!("{field}={}", plain(value)));
            format!("{path}[{}]", Vec::from_iter(fields).join(","))
        }
        _ => path.to_owned(),
    }
}
