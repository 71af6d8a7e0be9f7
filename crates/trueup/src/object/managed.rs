//! Walking a `fieldsV1` tree, in which the server records the fields that one manager owns.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::LazyLock,
};

use hashbrown::HashMap;
use serde_json::{Map, Value, json};
use smallvec::SmallVec;

/// The field manager of `apply`. It is stored in clusters.
pub(crate) const APPLY_MANAGER: &str = "trueup-apply";

/// The fields by which a list's items are told apart. With none, by their whole value.
pub(crate) struct ListKey(Vec<String>);

/// The part of `owned` that is about a struct's field or a map's key.
pub(crate) fn field<'a>(owned: &'a Value, name: &str) -> Option<&'a Value> {
    owned.get(format!("f:{name}"))
}

/// For each item of a list, the part of `owned` that is about it. Repeated items share theirs.
pub(crate) fn items<'a>(owned: Option<&'a Value>, items: &[Value]) -> Vec<Option<&'a Value>> {
    let (named, trees): (Vec<Value>, Vec<&Value>) = owned.into_iter().flat_map(steps).unzip();
    let Some(key) = ListKey::of_items(&named) else { return vec![None; items.len()] };
    let mut firsts = HashMap::new();
    let share = |(item, paired): (_, Option<usize>)| {
        let first = *firsts.entry(key.identity(item)).or_insert(paired);
        Some(trees[paired.or(first)?])
    };
    items.iter().zip(key.pair(items, &named)).map(share).collect()
}

/// Whether the tree ends here: the value is owned as a whole.
pub(crate) fn is_leaf(owned: &Value) -> bool {
    owned.as_object().is_some_and(Map::is_empty)
}

/// Whether `owned` includes every field that `wanted` sets.
pub(crate) fn covers(owned: Option<&Value>, wanted: &Value) -> bool {
    owned.is_some_and(is_leaf)
        || match wanted {
            Value::Null => true,
            Value::Object(fields) => fields.iter().all(|(name, value)| {
                covers_field(name, owned.and_then(|owned| field(owned, name)), value)
            }),
            Value::Array(list) => {
                items(owned, list).into_iter().zip(list).all(|(owned, item)| covers(owned, item))
            }
            _ => owned.is_some(),
        }
}

/// [`covers`], for the value of the field `name`. An empty struct sets nothing, unless it is a
/// volume's source.
pub(crate) fn covers_field(name: &str, owned: Option<&Value>, wanted: &Value) -> bool {
    covers(owned, wanted) && (owned.is_some() || name != "emptyDir" || wanted.is_null())
}

/// What `owned` covers of a value. A list's items keep their keys.
pub(crate) fn part(value: &Value, owned: &Value) -> Value {
    match value {
        _ if is_leaf(owned) => value.clone(),
        Value::Object(fields) => {
            let part = |(name, value): (&String, _)| {
                Some((name.clone(), part(value, field(owned, name)?)))
            };
            fields.iter().filter_map(part).collect()
        }
        Value::Array(list) => {
            let key = ListKey::of([owned]).map(|key| key.0).unwrap_or_default();
            let keyed = |(item, owned): (&Value, Option<&Value>)| {
                let mut part = part(item, owned?);
                for name in key.iter().filter(|name| item.get(name).is_some()) {
                    part[name] = item[name].clone();
                }
                Some(part)
            };
            list.iter().zip(items(Some(owned), list)).filter_map(keyed).collect()
        }
        _ => value.clone(),
    }
}

/// All that any of the trees has.
pub(crate) fn union<'a>(trees: impl IntoIterator<Item = &'a Value>) -> Option<Value> {
    fn add(sum: &mut Value, tree: &Value) {
        for (step, tree) in tree.as_object().into_iter().flatten() {
            if let Some(sum) = sum.as_object_mut() {
                add(sum.entry(step).or_insert_with(|| json!({})), tree);
            }
        }
    }

    let mut trees = trees.into_iter();
    let mut sum = trees.next()?.clone();
    trees.for_each(|tree| add(&mut sum, tree));
    Some(sum)
}

/// The items that a tree names, each as its key or its value, with what is owned of it.
fn steps(owned: &Value) -> impl Iterator<Item = (Value, &Value)> {
    owned.as_object().into_iter().flatten().filter_map(|(step, owned)| {
        let named = step.strip_prefix("k:").or(step.strip_prefix("v:"))?;
        Some((serde_json::from_str(named).ok()?, owned))
    })
}

impl ListKey {
    /// The key of the list that these trees are about, unless none of them names an item.
    pub fn of<'a>(trees: impl IntoIterator<Item = &'a Value>) -> Option<Self> {
        Self::of_items(&Vec::from_iter(trees.into_iter().flat_map(steps).map(|(named, _)| named)))
    }

    fn of_items(named: &[Value]) -> Option<Self> {
        let fields =
            BTreeSet::from_iter(named.iter().filter_map(Value::as_object).flat_map(Map::keys));
        named.first().map(|_| Self(fields.into_iter().cloned().collect()))
    }

    pub fn new(fields: &[&str]) -> Self {
        Self(fields.iter().map(ToString::to_string).collect())
    }

    pub fn is_within(&self, fields: &[&str]) -> bool {
        self.0.iter().all(|field| fields.contains(&field.as_str()))
    }

    /// For each of `items`, its position in `others`. No position is given twice.
    ///
    /// An item that leaves a key field to a default takes what those that set it have left over.
    pub fn pair(&self, items: &[Value], others: &[Value]) -> Vec<Option<usize>> {
        let mut by_given = BTreeMap::<_, Vec<usize>>::new();
        for (position, item) in items.iter().enumerate() {
            let given = self.0.iter().filter(|field| key_field(item, field).is_some());
            let given = SmallVec::<[&String; 2]>::from_iter(given);
            by_given.entry((self.0.len() - given.len(), given)).or_default().push(position);
        }
        let (mut pairs, mut taken) = (vec![None; items.len()], vec![false; others.len()]);
        for ((_, given), positions) in by_given {
            let (given, mut free) =
                (Self(given.into_iter().cloned().collect()), HashMap::<_, VecDeque<usize>>::new());
            for other in (0..others.len()).filter(|&other| !taken[other]) {
                free.entry(given.identity(&others[other])).or_default().push_back(other);
            }
            for position in positions {
                let twins = free.get_mut(&given.identity(&items[position]));
                pairs[position] = twins.and_then(VecDeque::pop_front);
                pairs[position].inspect(|&other| taken[other] = true);
            }
        }
        pairs
    }

    fn identity<'a>(&self, item: &'a Value) -> SmallVec<[Option<&'a Value>; 2]> {
        match self.0.is_empty() {
            true => SmallVec::from_iter([Some(item)]),
            false => self.0.iter().map(|field| key_field(item, field)).collect(),
        }
    }
}

/// A port's protocol is the one key field of the built-in kinds that has a default.
fn key_field<'a>(item: &'a Value, field: &str) -> Option<&'a Value> {
    static TCP: LazyLock<Value> = LazyLock::new(|| "TCP".into());
    let given = item.get(field).filter(|value| !value.is_null() && **value != "");
    given.or_else(|| (field == "protocol").then(|| &*TCP))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_that_leaves_a_key_to_its_default_is_not_taken_for_its_twin() {
        for (field, default, other) in [("protocol", "TCP", "UDP"), ("zone", "b", "a")] {
            let step = |value: &str| format!("k:{}", json!({"port": 53, field: value}));
            let wanted = json!([{"port": 53, "name": "x"}, {"port": 53, field: other}]);
            let explicit = json!({"f:port": {}, format!("f:{field}"): {}});
            let mut owned = json!({step(other): explicit});
            assert!(!covers(Some(&owned), &wanted), "{field}");
            owned[step(default)] = json!({"f:port": {}, "f:name": {}});
            assert!(covers(Some(&owned), &wanted), "{field}");
        }
    }

    #[test]
    fn repeated_items_are_owned_together() {
        let owned = json!({r#"k:{"name":"A"}"#: {}});
        assert!(covers(Some(&owned), &json!([{"name": "A", "value": "1"}, {"name": "A"}])));
        assert!(!covers(Some(&owned), &json!([{"name": "A"}, {"name": "B"}])));
    }
}
