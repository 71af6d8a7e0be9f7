//! What a live child should become: a three-way merge of its last manifest, its new one, and itself.

use serde_json::{Map, Value};

use super::{
    applied_fields::{self, AppliedFields, ITEM_KEYS},
    kinds::{self, Kind},
};
use crate::object::managed::{self, ListKey};

/// What to do about fields that others have changed.
#[derive(Clone, Copy, PartialEq)]
pub enum Drift<'a> {
    SetBack,
    /// Also remove what they put in those fields' place, which the server won't have beside ours.
    /// That is what is known to exclude ours, and these of the [suspects](Merge::suspects).
    SetBackAndClear(&'a [String]),
    Leave,
}

pub struct Merge<'a> {
    pub kind: Kind,
    pub applied: &'a AppliedFields,
    pub drift: Drift<'a>,
    /// Our fields have owners that a server-side apply would take for someone else.
    pub is_tangled: bool,
    /// A field must go that a server-side apply would leave.
    pub needs_patch: bool,
    /// The paths of others' fields that stand beside a missing one of ours.
    pub suspects: Vec<String>,
}

#[derive(Default)]
pub struct Merged {
    /// The whole value to be stored.
    pub target: Option<Value>,
    /// The part of it that is ours, as a server-side apply must name it.
    pub applied: Option<Value>,
}

/// A place in the object, and who owns what there.
pub struct Place<'a> {
    path: String,
    is_item: bool,
    /// The manifest says here just what the last one did.
    is_unedited: bool,
    ours: Option<&'a Value>,
    others: Vec<&'a Value>,
}

impl<'a> Merge<'a> {
    pub fn new(kind: Kind, applied: &'a AppliedFields, drift: Drift<'a>, is_tangled: bool) -> Self {
        Self { kind, applied, drift, is_tangled, needs_patch: false, suspects: Vec::new() }
    }

    pub fn value(&mut self, mut at: Place, wanted: &Value, live: Option<&Value>) -> Merged {
        at.is_unedited = at.is_unedited || self.applied.has_same(&at.path, wanted);
        // Someone else has gone further than the edit, which is no reason for a replacement.
        at.is_unedited |= !at.others.is_empty() && self.kind.is_outgrown(&at.path, wanted, live);
        let is_one_way = self.kind.is_one_way(&at.path);
        let is_in_parts = !at.is_whole() && (live.is_some() || (is_one_way && !at.is_unedited));
        match (wanted, live) {
            (Value::Object(wanted), Some(Value::Object(live))) if is_in_parts => {
                return self.map(&at, wanted, live);
            }
            (Value::Array(wanted), Some(Value::Array(_)) | None)
                if is_in_parts && let Some(key) = at.list_key(wanted) =>
            {
                return self.list(
                    &at,
                    &key,
                    wanted,
                    live.and_then(Value::as_array).map_or(&[], |live| live),
                );
            }
            _ => {}
        }
        // Where we own a value that isn't the manifest's, the server or admission made it so.
        let name = at.path.rsplit('/').next().unwrap_or_default();
        let is_ours = managed::covers_field(name, at.ours, wanted);
        let stays = is_one_way || self.drift == Drift::Leave || is_ours;
        let applied = match live {
            _ if !(at.is_unedited && stays) => {
                return Merged { target: Some(wanted.clone()), applied: Some(wanted.clone()) };
            }
            Some(live) => Some(live.clone()),
            None if is_one_way => None,
            None if at.is_item
                || !(wanted.is_string() || wanted.is_number() || wanted.is_boolean()) =>
            {
                Some(wanted.clone())
            }
            // A null keeps the field ours, and absent.
            None => Some(Value::Null),
        };
        Merged { target: live.cloned(), applied }
    }

    fn map(
        &mut self,
        at: &Place,
        wanted: &Map<String, Value>,
        live: &Map<String, Value>,
    ) -> Merged {
        let (mut target, mut applied) = (Map::new(), Map::new());
        for (name, wanted) in wanted.iter().filter(|(_, wanted)| !wanted.is_null()) {
            let merged = self.value(at.field(name), wanted, live.get(name));
            target.extend(merged.target.map(|value| (name.clone(), value)));
            applied.extend(merged.applied.map(|value| (name.clone(), value)));
        }
        // A plain create owns the server's defaults too, so the last manifest is the better witness.
        let is_on_record =
            live.keys().any(|name| self.applied.has(&applied_fields::field_path(&at.path, name)));
        let lacks_ours =
            target.keys().any(|name| !live.contains_key(name)) && !at.path.starts_with("/metadata");
        let switches_type = self.clears()
            && target.get("type").is_some_and(|type_| Some(type_) != live.get("type"));
        for (name, live) in
            live.iter().filter(|(name, _)| wanted.get(*name).is_none_or(Value::is_null))
        {
            let field = at.field(name);
            let was_ours =
                if is_on_record { self.applied.has(&field.path) } else { field.ours.is_some() };
            let is_of_old_type = || {
                let owns = |tree: &Value, name| managed::field(tree, name).is_some();
                at.others.iter().all(|tree| !owns(tree, name) || owns(tree, "type"))
            };
            let rest = match was_ours && !at.is_unedited {
                _ if switches_type && is_of_old_type() => None,
                _ if let Drift::SetBackAndClear(paths) = self.drift
                    && (kinds::is_excluded(&at.path, wanted, name)
                        || paths.contains(&field.path)) =>
                {
                    None
                }
                true => self.remove(&field, live),
                false => {
                    self.suspects
                        .extend((lacks_ours && !field.others.is_empty()).then_some(field.path));
                    Some(live.clone())
                }
            };
            target.extend(rest.map(|rest| (name.clone(), rest)));
        }
        self.needs_patch |= kinds::follow_account(wanted, live, &mut target);
        Merged { target: Some(target.into()), applied: Some(applied.into()) }
    }

    fn list(&mut self, at: &Place, key: &ListKey, wanted: &[Value], live: &[Value]) -> Merged {
        let (pairs, places) = (key.pair(wanted, live), at.items(live));
        let mut places = Vec::from_iter(places.into_iter().map(Some));
        let (mut ours, mut missing) = (Vec::new(), Vec::new());
        for ((item, pair), unpaired) in wanted.iter().zip(pairs).zip(at.items(wanted)) {
            let paired = pair.and_then(|position| places[position].take());
            let mut place = match paired {
                Some(paired) => Place { path: unpaired.path, ..paired },
                None => unpaired,
            };
            // The digest may have paired this item with another, unless the two are the same.
            if !key.is_within(&ITEM_KEYS) && !self.applied.has_same(&place.path, item) {
                place.path.push('?');
            }
            missing.extend(pair.is_none().then_some(&item["name"]));
            ours.push((pair, self.value(place, item, pair.map(|position| &live[position]))));
        }
        if at.is_unedited && missing.is_empty() {
            ours.sort_by_key(|(pair, _)| *pair);
        }
        let applied =
            Vec::from_iter(ours.iter_mut().filter_map(|(_, merged)| merged.applied.take()));

        // Ours fill the positions that they had, in their new order. The rest stay between them.
        let missing = std::collections::HashSet::<_>::from_iter(missing);
        let (mut ours, mut target) = (ours.into_iter(), Vec::new());
        for (item, place) in live.iter().zip(places) {
            let Some(place) = place else {
                for (pair, merged) in ours.by_ref() {
                    target.extend(merged.target);
                    if pair.is_some() {
                        break;
                    }
                }
                continue;
            };
            let is_in_the_way = missing.contains(&item["name"]) || missing.contains(&Value::Null);
            if !at.is_unedited && (place.ours.is_some() || self.applied.has(&place.path)) {
                self.needs_patch |= self.is_tangled || place.ours.is_none();
                // Others may own a field of the item without having asked for the item.
                let is_theirs = place
                    .others
                    .iter()
                    .any(|tree| managed::is_leaf(tree) || tree.get(".").is_some());
                target.extend(is_theirs.then(|| item.clone()));
            } else if !(self.clears() && is_in_the_way && item.is_object() && !at.is_metadata()) {
                target.push(item.clone());
            }
        }
        target.extend(ours.filter_map(|(_, merged)| merged.target));
        let unless_empty = |items: Vec<Value>| (!items.is_empty()).then(|| items.into());
        Merged { target: unless_empty(target), applied: unless_empty(applied) }
    }

    fn clears(&self) -> bool {
        matches!(self.drift, Drift::SetBackAndClear(_))
    }

    /// What is left of a value that the manifest no longer sets.
    fn remove(&mut self, at: &Place, live: &Value) -> Option<Value> {
        let is_shared = !at.others.is_empty() || at.is_metadata();
        match live {
            Value::Object(live) if is_shared && !at.is_whole() => {
                self.map(at, &Map::new(), live).target
            }
            Value::Array(live) if is_shared && let Some(key) = at.list_key(live) => {
                self.list(at, &key, &[], live).target
            }
            _ if is_shared => Some(live.clone()),
            _ => {
                self.needs_patch |= self.is_tangled || at.ours.is_none();
                None
            }
        }
    }
}

impl<'a> Place<'a> {
    pub fn root(is_unedited: bool, ours: Option<&'a Value>, others: Vec<&'a Value>) -> Self {
        Self { path: String::new(), is_item: false, is_unedited, ours, others }
    }

    fn field(&self, name: &str) -> Self {
        Self {
            path: applied_fields::field_path(&self.path, name),
            is_item: false,
            is_unedited: self.is_unedited,
            ours: self.ours.and_then(|tree| managed::field(tree, name)),
            others: self.others.iter().filter_map(|tree| managed::field(tree, name)).collect(),
        }
    }

    fn items(&self, items: &[Value]) -> Vec<Self> {
        let others =
            Vec::from_iter(self.others.iter().map(|tree| managed::items(Some(tree), items)));
        let places = applied_fields::item_paths(&self.path, items)
            .into_iter()
            .zip(managed::items(self.ours, items));
        let place = |(position, (path, ours))| Self {
            path,
            is_item: true,
            is_unedited: self.is_unedited,
            ours,
            others: others.iter().filter_map(|items: &Vec<_>| items[position]).collect(),
        };
        places.enumerate().map(place).collect()
    }

    fn trees(&self) -> impl Iterator<Item = &'a Value> {
        self.ours.into_iter().chain(self.others.iter().copied())
    }

    /// Whether the value has owners, and has them only as a whole.
    fn is_whole(&self) -> bool {
        self.trees().next().is_some() && self.trees().all(managed::is_leaf)
    }

    /// Whether this is one of the collections in `metadata`, which everyone shares.
    fn is_metadata(&self) -> bool {
        self.path.strip_prefix("/metadata/").is_some_and(|rest| !rest.contains('/'))
    }

    /// What pairs the items of a list, unless it is only ever set as a whole.
    fn list_key(&self, items: &[Value]) -> Option<ListKey> {
        if self.trees().next().is_some() {
            return ListKey::of(self.trees());
        }
        // With no owners to go by, take the first field that every item has.
        let is_everywhere = |field: &&str| items.iter().all(|item| !item[*field].is_null());
        let field = ["uid", "mountPath", "name"].into_iter().find(is_everywhere);
        let key = field
            .map(|field| ListKey::new(&[field]))
            .or(self.is_metadata().then(|| ListKey::new(&[])));
        key.filter(|_| !items.is_empty())
    }
}

/// The JSON merge patch that turns `from` into `to`.
pub fn difference(from: &Value, to: &Value) -> Value {
    let (Some(from), Some(to)) = (from.as_object(), to.as_object()) else { return to.clone() };
    let removed =
        from.keys().filter(|name| !to.contains_key(*name)).map(|name| (name, Value::Null));
    let changed = to.iter().filter(|(name, value)| from.get(*name) != Some(value));
    let changed =
        changed.map(|(name, to)| (name, difference(from.get(name).unwrap_or(&Value::Null), to)));
    removed.chain(changed).collect()
}
