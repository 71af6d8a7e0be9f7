//! Which fields differ between two states of an object, and who changed them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::object::managed;

/// The fields that identify a list's items, in order of preference.
const ITEM_KEYS: [&str; 3] = ["uid", "type", "name"];

/// One field that differs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FieldChange<'a> {
    /// A path such as `status.conditions[type=Ready].status`.
    pub path: String,
    /// The value before, unless the field was added.
    pub old: Option<&'a Value>,
    /// The value after, unless the field was removed.
    pub new: Option<&'a Value>,
    /// The one field manager that owns the new value. The server records none for a removal, a
    /// deletion or a binding.
    pub manager: Option<&'a str>,
}

/// The fields that differ between two states of an object, given as JSON. Managers come from the
/// new state's `metadata.managedFields`. That field and `resourceVersion` are left out.
pub fn diff<'a>(old: &'a Value, new: &'a Value) -> Vec<FieldChange<'a>> {
    let entries = new["metadata"]["managedFields"].as_array().into_iter().flatten();
    let owner = |entry: &'a Value| {
        Some(Owner { manager: entry["manager"].as_str()?, owned: Some(entry.get("fieldsV1")?) })
    };
    let mut changes = Vec::new();
    walk(
        String::new(),
        Some(old),
        Some(new),
        &entries.filter_map(owner).collect::<Vec<_>>(),
        &mut changes,
    );
    changes
}

/// A manager that owns something at the current path.
struct Owner<'a> {
    manager: &'a str,
    /// `None` if it owns a value further up as a whole.
    owned: Option<&'a Value>,
}

fn walk<'a>(
    path: String,
    old: Option<&'a Value>,
    new: Option<&'a Value>,
    owners: &[Owner<'a>],
    changes: &mut Vec<FieldChange<'a>>,
) {
    let (old, new) = (old.filter(|value| !value.is_null()), new.filter(|value| !value.is_null()));
    if old == new || matches!(path.as_str(), "metadata.managedFields" | "metadata.resourceVersion")
    {
        return;
    }
    let (sides, before) = (|| old.into_iter().chain(new), changes.len());
    if sides().all(Value::is_object) {
        let names: BTreeSet<&String> =
            sides().filter_map(Value::as_object).flat_map(|side| side.keys()).collect();
        for name in names {
            let [old, new] = [old, new].map(|side| side?.get(name));
            if old != new {
                walk(
                    join(&path, name),
                    old,
                    new,
                    &descend(owners, |_, owned| managed::field(owned, name)),
                    changes,
                );
            }
        }
    } else if let Some(key) =
        ITEM_KEYS.into_iter().find(|key| sides().all(|side| is_keyed_by(side, key)))
    {
        let [old, new] =
            [old, new].map(|side| side.and_then(Value::as_array).map_or(&[][..], |list| list));
        let mut by_id = BTreeMap::<_, [Option<usize>; 2]>::new();
        for (side, items) in [old, new].into_iter().enumerate() {
            for (position, item) in items.iter().enumerate() {
                by_id.entry(item[key].as_str().unwrap_or_default()).or_default()[side] =
                    Some(position);
            }
        }
        let owned: Vec<_> = owners.iter().map(|owner| managed::items(owner.owned, new)).collect();
        for (id, [was_at, is_at]) in by_id {
            let (old, new) = (was_at.map(|at| &old[at]), is_at.map(|at| &new[at]));
            if old != new {
                let owners = descend(owners, |owner, _| owned[owner][is_at?]);
                let path = format!("{path}[{key}={id}]");
                match old.zip(new) {
                    Some(_) => walk(path, old, new, &owners, changes),
                    None => changes.push(FieldChange {
                        path,
                        old,
                        new,
                        manager: new.and(sole_manager(&owners)),
                    }),
                }
            }
        }
    }
    if changes.len() == before && !matches!(path.as_str(), "" | "metadata") {
        changes.push(FieldChange {
            path,
            old,
            new,
            manager: new.and_then(|_| sole_manager(owners)),
        });
    }
}

/// `step` gets an owner's position, and its tree.
fn descend<'a>(
    owners: &[Owner<'a>],
    step: impl Fn(usize, &'a Value) -> Option<&'a Value>,
) -> Vec<Owner<'a>> {
    let follow = |(position, &Owner { manager, owned }): (usize, &Owner<'a>)| match owned
        .filter(|owned| !managed::is_leaf(owned))
    {
        Some(owned) => Some(Owner { manager, owned: Some(step(position, owned)?) }),
        None => Some(Owner { manager, owned: None }),
    };
    owners.iter().enumerate().filter_map(follow).collect()
}

fn sole_manager<'a>(owners: &[Owner<'a>]) -> Option<&'a str> {
    let exact = owners.iter().any(|owner| owner.owned.is_some());
    let mut managers =
        owners.iter().filter(|owner| owner.owned.is_some() == exact).map(|owner| owner.manager);
    managers.next().filter(|first| managers.all(|other| other == *first))
}

fn is_keyed_by(list: &Value, key: &str) -> bool {
    let mut seen = BTreeSet::new();
    list.as_array().is_some_and(|items| {
        items.iter().all(|item| item[key].as_str().is_some_and(|id| seen.insert(id)))
    })
}

pub(super) fn join(path: &str, name: &str) -> String {
    match path {
        _ if !name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) => {
            format!("{path}[{name:?}]")
        }
        "" => name.to_owned(),
        _ => format!("{path}.{name}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_is_credited_only_to_the_manager_that_owns_the_new_value() {
        let old = json!({
            "metadata": {"resourceVersion": "1", "labels": {"a.b/c": "x"}},
            "spec": {"args": ["a"]},
            "status": {"conditions": [{"type": "Ready", "status": "False"}]},
        });
        let ready = json!({r#"k:{"type":"Ready"}"#: {"f:status": {}}});
        let new = json!({
            "metadata": {"resourceVersion": "2", "managedFields": [
                {"manager": "kubectl", "fieldsV1": {"f:spec": {"f:args": {}}}},
                {"manager": "kubelet", "fieldsV1": {"f:status": {"f:conditions": ready}}},
            ]},
            "spec": {"args": ["b"], "nodeName": "n"},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        let changes = diff(&old, &new);
        let credits: Vec<_> =
            changes.iter().map(|change| (change.path.as_str(), change.manager)).collect();
        assert_eq!(
            credits,
            [
                (r#"metadata.labels["a.b/c"]"#, None),
                ("spec.args", Some("kubectl")),
                ("spec.nodeName", None),
                ("status.conditions[type=Ready].status", Some("kubelet")),
            ]
        );
    }
}
