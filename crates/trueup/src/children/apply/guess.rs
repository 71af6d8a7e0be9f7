//! Working out the last manifest of a child that carries only its hash.
//!
//! Each difference between the new manifest and the live object may or may not be an edit. The
//! likeliest combinations are tried, and the hash says when one is right.

use serde_json::{Map, Value};

use super::manifest;
use crate::object::managed::{self, ListKey};

/// The search ends after about this many bytes of candidates, or this many candidates.
const MOST_BYTES: usize = 1 << 20;
const MOST_TRIES: usize = 256;

struct Guess<'a> {
    /// The differences for which this guess takes the less likely side.
    against: &'a [usize],
    differences: usize,
    /// The server's record of owners was wiped.
    is_blind: bool,
}

pub fn last_manifest(
    wanted: &Value,
    live: &Value,
    ours: Option<&Value>,
    hash: &str,
) -> Option<Value> {
    let attempt = |against: &[usize]| {
        let mut guess = Guess { against, differences: 0, is_blind: ours.is_none() };
        (guess.undo(Some(wanted), Some(live), ours).unwrap_or_default(), guess.differences)
    };
    let (likeliest, differences) = attempt(&[]);
    // Few are unlikely, or else someone has changed many fields and few are likely.
    let all = || 0..differences;
    let singles = all().map(|one| vec![one]);
    let pairs = all().flat_map(|one| (0..one).map(move |other| vec![other, one]));
    let and_rest = |few: Vec<usize>| [all().filter(|one| !few.contains(one)).collect(), few];
    let choices = [Vec::new()].into_iter().chain(singles).chain(pairs).flat_map(and_rest);
    let tries = (MOST_BYTES / likeliest.to_string().len()).min(MOST_TRIES);
    let others = choices.take(tries).map(|against| attempt(&against).0);
    let is_right = |mut old: Value| (manifest::hash(&mut old) == hash).then_some(old);
    [likeliest].into_iter().chain(others).find_map(is_right)
}

impl Guess<'_> {
    /// The value that the last manifest had here.
    fn undo(
        &mut self,
        wanted: Option<&Value>,
        live: Option<&Value>,
        ours: Option<&Value>,
    ) -> Option<Value> {
        let is_ours = ours.is_some() || self.is_blind;
        let is_whole = ours.is_some_and(managed::is_leaf);
        match (wanted, live) {
            (None, Some(live)) if is_ours => self.was_edited(true).then(|| owned_part(live, ours)),
            (Some(Value::Null) | None, _) => wanted.cloned(),
            (Some(Value::Object(wanted)), Some(Value::Object(live))) if !is_whole => {
                let names =
                    wanted.keys().chain(live.keys().filter(|name| !wanted.contains_key(*name)));
                let undo = |name: &String| {
                    let ours = ours.and_then(|ours| managed::field(ours, name));
                    Some((name.clone(), self.undo(wanted.get(name), live.get(name), ours)?))
                };
                let old: Map<_, _> = names.filter_map(undo).collect();
                (!old.is_empty() || wanted.is_empty()).then(|| old.into())
            }
            (Some(Value::Array(wanted)), Some(Value::Array(live)))
                if let Some(key) = ListKey::of(ours) =>
            {
                let items = live.iter().zip(key.pair(live, wanted)).zip(managed::items(ours, live));
                let undo = |((live, position), ours): ((&Value, Option<usize>), _)| {
                    self.undo(position.map(|position| &wanted[position]), Some(live), ours)
                };
                Some(items.filter_map(undo).collect())
            }
            (Some(wanted), live) if is_ours => {
                let was_edited = Some(wanted) != live && self.was_edited(false);
                if was_edited { live.cloned() } else { Some(wanted.clone()) }
            }
            // It is new in the manifest, or else someone has changed it.
            (Some(wanted), _) => (!self.was_edited(true)).then(|| wanted.clone()),
        }
    }

    fn was_edited(&mut self, is_likely: bool) -> bool {
        self.differences += 1;
        is_likely != self.against.binary_search(&(self.differences - 1)).is_ok()
    }
}

fn owned_part(live: &Value, ours: Option<&Value>) -> Value {
    let Some(ours) = ours.filter(|ours| !managed::is_leaf(ours)) else { return live.clone() };
    match live {
        Value::Object(fields) => {
            let owned = |(name, value): (&String, _)| {
                Some((name.clone(), owned_part(value, Some(managed::field(ours, name)?))))
            };
            fields.iter().filter_map(owned).collect()
        }
        Value::Array(items) => {
            let items = items.iter().zip(managed::items(Some(ours), items));
            items.filter_map(|(item, ours)| Some(owned_part(item, Some(ours?)))).collect()
        }
        _ => live.clone(),
    }
}
