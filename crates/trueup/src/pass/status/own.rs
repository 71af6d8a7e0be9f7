//! One controller's share of a status that others may write too.
//!
//! The server records which manager last changed each field, and each condition if the schema keys
//! them by type. Where that doesn't tell, the controller goes by what it has set before.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::snapshot::{LONGEST_MESSAGE, Snapshot, condition, is_attested, remove_nulls};
use crate::{object::managed, pass::Pass};

pub const RECONCILED: &str = "Reconciled";
/// The API server's limit on a field manager's name.
const LONGEST_MANAGER: usize = 128;
/// Ends the manager's name when the conditions that it writes include others'. A list that isn't
/// keyed belongs whole to its last writer, so only the name can say that to the next process.
const AMONG_OTHERS: &str = "+others";
/// Ends the name under which parts are merged in, so that a conclusion takes them for another's.
pub const MERGED: &str = "+merged";
const MOST_WORDS: usize = 256;

/// A reason and a message.
pub type Failure = (&'static str, String);

/// The status fields and condition types that a controller has set in this process, on any root.
#[derive(Default)]
pub struct StatusWords(Mutex<[BTreeSet<String>; 2]>);

/// What a pass has to say in the root's status.
pub struct OwnStatus<'a> {
    pub pass: &'a Pass,
    pub generation: Option<i64>,
    pub failure: Option<Failure>,
    /// The controller's fields and other conditions. With none, those that it set before stay.
    pub parts: Option<(Map<String, Value>, Vec<Value>)>,
    /// It says how the pass went, in `Reconciled` and `observedGeneration`.
    pub concludes: bool,
}

/// A whole status, and the field manager to write it as.
pub struct Amended {
    pub status: Value,
    pub manager: String,
}

/// The trees of a controller's own managers, and of everyone else's.
struct Owners<'a>([Vec<&'a Value>; 2]);

impl StatusWords {
    /// Whether the controller has ever concluded a pass.
    pub fn any(&self) -> bool {
        self.0.lock()[1].contains(RECONCILED)
    }

    pub fn learn(&self, fields: &Map<String, Value>, conditions: &[Value], concludes: bool) {
        let types = conditions.iter().filter_map(|condition| condition["type"].as_str());
        let types = concludes.then_some(RECONCILED).into_iter().chain(types);
        let words =
            fields.keys().map(|field| (0, field.as_str())).chain(types.map(|type_| (1, type_)));
        let mut known = self.0.lock();
        for (sort, word) in words {
            if known[sort].len() < MOST_WORDS && !known[sort].contains(word) {
                known[sort].insert(word.into());
            }
        }
    }

    fn has_any_condition(&self) -> bool {
        self.0.lock()[1].iter().any(|type_| type_ != RECONCILED)
    }

    fn has_field(&self, name: &str) -> bool {
        self.0.lock()[0].contains(name)
    }

    fn has_condition(&self, type_: &Value) -> bool {
        type_.as_str().is_some_and(|type_| self.0.lock()[1].contains(type_))
    }
}

/// A controller's identity, which is also the field manager of its status writes.
pub fn identity(program: &str, controller: &str) -> String {
    let name = format!("{program}/{controller}");
    name[..name.floor_char_boundary(LONGEST_MANAGER - AMONG_OTHERS.len())].into()
}

impl Pass {
    /// Whether this is the controller's identity, or the one that its executable's name once gave it.
    pub fn answers_to(&self, name: &str) -> bool {
        name == self.declaration.identity
            || name.split_once('/') == Some((&self.hub().program, &self.declaration.name))
    }

    fn writes_as(&self, manager: &str) -> bool {
        self.answers_to(manager.strip_suffix(AMONG_OTHERS).unwrap_or(manager))
    }
}

impl OwnStatus<'_> {
    /// The root's status with this share in it, and without what the controller no longer sets.
    pub fn onto(&self, root: &Snapshot) -> Amended {
        let (identity, owners) = (self.pass.declaration.identity.clone(), self.owners(root));
        let mut status = root.status.as_object().cloned().unwrap_or_default();
        let reconciled = self.reconciled(root, &identity);
        let mut wanted = Vec::from_iter(self.parts.iter().flat_map(|(_, conditions)| conditions));
        wanted.retain(|condition| !is_attested(condition));
        let has_own = wanted.iter().any(|condition| condition["type"] == RECONCILED);
        // A failure that the runtime reported for a controller that doesn't conclude is over.
        if self.concludes || (!has_own && self.has_failed(root)) {
            wanted.retain(|condition| condition["type"] != RECONCILED);
            wanted.push(&reconciled);
        }

        let (mut conditions, mut has_others) = (Vec::new(), false);
        for (stored, is_ours) in root.conditions().iter().zip(self.own_conditions(root, &owners)) {
            match wanted.iter().position(|condition| condition["type"] == stored["type"]) {
                Some(position) => conditions.push(wanted.remove(position).clone()),
                None if is_attested(stored) => conditions.push(stored.clone()),
                None if is_ours && self.parts.is_some() && stored["type"] != RECONCILED => {}
                None => {
                    has_others |= !is_ours;
                    conditions.push(stored.clone());
                }
            }
        }
        conditions.extend(wanted.into_iter().cloned());

        if let Some((fields, _)) = &self.parts {
            let words = &self.pass.declaration.status_words;
            status = merge(status, fields, &owners, &|name| words.has_field(name));
        }
        if self.concludes {
            status.entry("observedGeneration").or_insert(json!(self.generation));
        }
        if !conditions.is_empty() || root.status["conditions"] == json!([]) {
            status.insert("conditions".into(), conditions.into());
        } else {
            status.remove("conditions");
        }
        let mut status = status.into();
        remove_nulls(&mut status);
        Amended { status, manager: identity + if has_others { AMONG_OTHERS } else { "" } }
    }

    /// Whether the status is this controller's to report in: it or another like it has written
    /// there, or nobody has.
    pub fn is_at_home(&self, root: &Snapshot) -> bool {
        let Owners([ours, others]) = self.owners(root);
        !ours.is_empty()
            || others.is_empty()
            || root.owners.iter().any(|(name, _)| is_controller(name))
    }

    /// Whether the root has a `Reconciled` that such controllers share.
    pub fn is_concluded(&self, root: &Snapshot) -> bool {
        root.condition(RECONCILED).is_some()
            && root.owners.iter().any(|(name, _)| is_controller(name))
    }

    /// The types of the True conditions that this controller has set. In a list that doesn't say
    /// whose each is, a process that has yet to set any takes `Ready` and `Available` for its own.
    pub fn vouched_for<'a>(&self, root: &'a Snapshot) -> Vec<&'a Value> {
        let owners = self.owners(root);
        let Owners([ours, others]) = owners.of_field("conditions");
        let is_unknown = ours.iter().chain(&others).any(|list| managed::is_leaf(list))
            && !self.pass.declaration.status_words.has_any_condition()
            && root.owners.iter().any(|(name, _)| is_controller(name));
        let is_vouched = |(condition, is_ours): &(&Value, bool)| {
            let type_ = &condition["type"];
            (*is_ours || (is_unknown && (type_ == "Ready" || type_ == "Available")))
                && condition["status"] == "True"
                && type_ != RECONCILED
                && !is_attested(condition)
        };
        let conditions = root.conditions().iter().zip(self.own_conditions(root, &owners));
        conditions.filter(is_vouched).map(|(condition, _)| &condition["type"]).collect()
    }

    /// The root's status with those made Unknown.
    pub fn withdrawn_from(&self, root: &Snapshot) -> Amended {
        let mut status = root.status.clone();
        if let Some(conditions) = status.get_mut("conditions") {
            *conditions = self.withdrawn(root, conditions.take());
        }
        Amended { status, ..self.onto(root) }
    }

    pub fn withdrawn(&self, root: &Snapshot, mut conditions: Value) -> Value {
        let (types, now) = (self.vouched_for(root), self.pass.hub().now());
        for stored in conditions
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter(|it| types.contains(&&it["type"]))
        {
            let (type_, why) = (
                stored["type"].as_str().unwrap_or_default(),
                "the controller's passes keep failing",
            );
            *stored =
                json!(condition(None, now, self.generation, type_, None, "ReconcileFailing", why));
        }
        conditions
    }

    /// Whether the root carries a failure that this controller reported.
    pub fn has_failed(&self, root: &Snapshot) -> bool {
        root.condition(RECONCILED).is_some_and(|condition| condition["status"] == "False")
            && root.owners.iter().any(|(manager, owned)| {
                self.is_us(manager) && managed::field(owned, "conditions").is_some()
            })
    }

    /// All controllers of a root share this condition, and it holds only if it does for each. So
    /// where there are several, one that fails signs its message, and the others leave that be.
    fn reconciled(&self, root: &Snapshot, identity: &str) -> Value {
        const SIGNED: &str = " (reported by ";
        let (stored, signature) = (root.condition(RECONCILED), format!("{SIGNED}{identity})"));
        if let Some(stored) = stored
            && stored["status"] == "False"
            && stored["observedGeneration"] == json!(self.generation)
            && let Some((_, signer)) =
                stored["message"].as_str().and_then(|text| text.rsplit_once(SIGNED))
            && !self.pass.answers_to(signer.strip_suffix(')').unwrap_or(signer))
        {
            return stored.clone();
        }
        let is_rival =
            |(manager, _): &(String, Value)| is_controller(manager) && !self.is_us(manager);
        let is_shared = self.pass.declaration.has_rival() || root.owners.iter().any(is_rival);
        let (reason, message) =
            self.failure.as_ref().map_or(("Succeeded", ""), |(reason, text)| (*reason, text));
        let signature = if is_shared && self.failure.is_some() { signature } else { String::new() };
        let message = &message[..message.floor_char_boundary(LONGEST_MESSAGE - signature.len())];
        let holds = Some(self.failure.is_none());
        json!(condition(
            Some(root),
            self.pass.hub().now(),
            self.generation,
            RECONCILED,
            holds,
            reason,
            &format!("{message}{signature}")
        ))
    }

    /// With the parts that it has merged in.
    fn is_us(&self, manager: &str) -> bool {
        self.pass.writes_as(manager.trim_end_matches(MERGED))
    }

    fn own_conditions(&self, root: &Snapshot, owners: &Owners) -> Vec<bool> {
        let (stored, Owners(lists)) = (root.conditions(), owners.of_field("conditions"));
        let [ours, others] = lists.each_ref().map(|lists| {
            let mut owned = vec![false; stored.len()];
            for list in lists {
                let items = managed::items(Some(list), stored);
                owned.iter_mut().zip(items).for_each(|(owned, item)| *owned |= item.is_some());
            }
            owned
        });
        let has_carried_others = root.owners.iter().any(|(manager, owned)| {
            manager.ends_with(AMONG_OTHERS) && managed::field(owned, "conditions").is_some()
        });
        let wrote_all = lists[0].iter().any(|list| managed::is_leaf(list)) && !has_carried_others;
        let is_ours = |position: usize| match ours[position] == others[position] {
            true => {
                wrote_all
                    || self.pass.declaration.status_words.has_condition(&stored[position]["type"])
            }
            false => ours[position],
        };
        (0..stored.len()).map(is_ours).collect()
    }

    fn owners<'a>(&self, root: &'a Snapshot) -> Owners<'a> {
        let mut owners = Owners(Default::default());
        for (manager, owned) in &root.owners {
            // A write that names no manager, such as `patch_status`, has the program's name.
            let is_ours = self.pass.writes_as(manager)
                || (*manager == self.pass.hub().program && !self.pass.declaration.has_rival());
            owners.0[usize::from(!is_ours)].push(owned);
        }
        owners
    }
}

/// Whether a field manager is the [`identity`] of a controller, of this program or another.
fn is_controller(manager: &str) -> bool {
    manager.contains('/')
}

impl Owners<'_> {
    fn of_field(&self, name: &str) -> Self {
        let descend =
            |trees: &Vec<_>| trees.iter().filter_map(|&tree| managed::field(tree, name)).collect();
        Self(self.0.each_ref().map(descend))
    }
}

/// `wanted`, and of `stored` what is others'. `was_ours` decides for a field that has no owner.
fn merge(
    stored: Map<String, Value>,
    wanted: &Map<String, Value>,
    owners: &Owners,
    was_ours: &dyn Fn(&str) -> bool,
) -> Map<String, Value> {
    let mut merged = wanted.clone();
    for (name, stored) in stored {
        let owners = owners.of_field(&name);
        let Owners([ours, others]) = &owners;
        let is_split = others.iter().any(|tree| !managed::is_leaf(tree));
        let kept = match (stored, wanted.get(&name)) {
            (Value::Object(stored), Some(Value::Object(wanted))) if is_split => {
                merge(stored, wanted, &owners, &|_| true).into()
            }
            (stored, None) if !others.is_empty() || (ours.is_empty() && !was_ours(&name)) => stored,
            _ => continue,
        };
        merged.insert(name, kept);
    }
    merged
}
