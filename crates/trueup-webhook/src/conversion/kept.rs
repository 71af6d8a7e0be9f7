//! Keeping what one version of an object can't say of another, in an annotation.
//!
//! A conversion is made there and back. Where that differs from the start, the annotation has both
//! sides. On the way back, a value that still comes out the same gets its first form again.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::admission::patch;

/// It is stored in clusters, as a map from a version to its [`Loss`].
pub const KEPT: &str = "trueup.dev/kept";
/// How many conversions may be spent on finding the parts of an annotation that fit.
const TRIALS: usize = 128;
const IDENTITY: [&str; 3] = ["apiVersion", "kind", "metadata"];

pub type Losses = BTreeMap<String, Loss>;

#[derive(Default, Deserialize, Serialize)]
pub struct Loss {
    /// The fields as they were, and as a conversion there and back gives them.
    was: Map<String, Value>,
    seen: Map<String, Value>,
}

impl Loss {
    /// `typed` is `given` as its type has it: with defaults, and without unknown fields.
    pub fn of(given: &Value, typed: &Value, back: &Value) -> Option<Self> {
        Self::within(given, typed, back, &IDENTITY)
    }

    fn within(given: &Value, typed: &Value, back: &Value, skipped: &[&str]) -> Option<Self> {
        let (mut loss, sides) =
            (Self::default(), [given, back].into_iter().filter_map(Value::as_object));
        for key in sides.flat_map(Map::keys).filter(|key| !skipped.contains(&key.as_str())) {
            let [given, typed, back] = [given, typed, back].map(|side| &side[key]);
            let (was, seen) = match (given, back) {
                _ if loss.was.contains_key(key)
                    || given == back
                    || (typed == back && has_fields(back, given)) =>
                {
                    continue;
                }
                (Value::Object(_), Value::Object(_)) => match Self::within(given, typed, back, &[])
                {
                    Some(Self { was, seen }) => (was.into(), seen.into()),
                    None => continue,
                },
                // A default stands for what wasn't given.
                (Value::Null, _) => (typed.clone(), back.clone()),
                _ => (given.clone(), back.clone()),
            };
            loss.was.insert(key.clone(), was);
            loss.seen.insert(key.clone(), seen);
        }
        (!loss.was.is_empty()).then_some(loss)
    }

    /// Puts back what was lost, wherever nobody has written something else since and the result `fits`.
    pub fn restore(mut self, object: &mut Value, mut fits: impl FnMut(&Value) -> bool) {
        self.was.retain(|key, _| !IDENTITY.contains(&key.as_str()));
        let (seen, mut parts) = (self.seen.into(), VecDeque::from([self.was.into()]));
        for _ in 0..TRIALS {
            let Some(part) = parts.pop_front() else { break };
            let mut trial = object.clone();
            restore(&part, &seen, &mut trial);
            match fits(&trial) {
                true => *object = trial,
                false => parts.extend(halves(&part, &seen)),
            }
        }
    }
}

/// Two trees that have the fields of `was` between them, or none if it has only one.
fn halves(was: &Value, seen: &Value) -> Vec<Value> {
    let fields = Vec::from_iter(was.as_object().into_iter().flatten());
    match fields[..] {
        _ if !seen.is_object() => Vec::new(),
        [] => Vec::new(),
        [(key, was)] => {
            halves(was, &seen[key]).into_iter().map(|half| json!({key: half})).collect()
        }
        _ => fields
            .chunks(fields.len().div_ceil(2))
            .map(|half| half.iter().map(|&(key, was)| (key, was.clone())).collect())
            .collect(),
    }
}

fn restore(was: &Value, seen: &Value, now: &mut Value) {
    match (was, seen, &mut *now) {
        (Value::Object(was), Value::Object(_), Value::Object(now)) => {
            for (key, was) in was {
                let field = now.entry(key).or_insert(Value::Null);
                restore(was, &seen[key], field);
                if field.is_null() {
                    now.remove(key);
                }
            }
        }
        (_, _, now) if now == seen => now.clone_from(was),
        // The items keep their lost fields through the edit.
        (Value::Array(items), Value::Array(before), Value::Array(_))
            if items.len() == before.len() =>
        {
            let (edit, mut edited) =
                (json_patch::Patch::deserialize(json!(patch(was, seen, now))), was.clone());
            if edit.is_ok_and(|edit| json_patch::patch(&mut edited, &edit).is_ok()) {
                *now = edited;
            }
        }
        (Value::Array(items), Value::Array(before), Value::Array(now))
            if items.starts_with(before) =>
        {
            now.extend_from_slice(&items[before.len()..]);
        }
        _ => {}
    }
}

/// Whether `whole` has a place for each field that `part` sets.
fn has_fields(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(key, part)| has_fields(&whole[key], part)),
        Value::Array(items) => {
            items.iter().enumerate().all(|(at, part)| has_fields(&whole[at], part))
        }
        _ => !whole.is_null(),
    }
}
