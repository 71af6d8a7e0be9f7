//! What each of the operator's writes did, and which of them did something new.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::Range,
    time::{Duration, Instant},
};

use trueup_judge::Scrubber;

use super::{
    injection::{Place, sort_of},
    recording::Recording,
    stored::StoredChange,
};
use crate::{Change, Request};

/// A field that takes more values than this in one step is counting, or is random.
const MOST_VALUES: usize = 4;

/// An object's values, by path.
pub(super) type Fields = BTreeMap<String, Vec<String>>;

/// A write that changed something.
pub(super) struct Effect<'a> {
    pub call: &'a Request,
    pub stored: &'a StoredChange,
    /// Each way to find it in another run, with the value that it gave the field.
    pub places: Vec<(Place, Vec<String>)>,
}

pub(super) fn fields(scrubber: &Scrubber, stored: &StoredChange) -> Fields {
    let mut fields = Fields::new();
    for (path, value) in scrubber.fields(&stored.judged().object) {
        fields.entry(path.trim_start_matches('.').into()).or_default().push(value);
    }
    fields
}

/// The operator's writes in `phase`, in the server's order. One that only moved a clock on has no place.
pub(super) fn effects(recording: &Recording, phase: usize) -> Vec<Effect<'_>> {
    let (scrubber, mut counts) = (recording.scrubber(), HashMap::new());
    let effect = |(call, before, stored): (_, Option<&StoredChange>, _)| {
        let stored: &StoredChange = stored;
        let changed = match before
            .filter(|before| before.judged().is_leaving() == stored.judged().is_leaving())
        {
            Some(before) if stored.change == Change::Modified => {
                let (old, new) = (fields(&scrubber, before), fields(&scrubber, stored));
                let paths = BTreeSet::from_iter(old.keys().chain(new.keys()));
                let differing = paths.into_iter().filter(|path| old.get(*path) != new.get(*path));
                differing
                    .map(|path| (Some(path.clone()), new.get(path).cloned().unwrap_or_default()))
                    .collect()
            }
            _ => vec![(None, Vec::new())],
        };
        let place = |(field, value): (Option<String>, _)| {
            let nth =
                counts.entry((&stored.resource.plural, sort_of(call), field.clone())).or_default();
            *nth += 1;
            (Place { step: phase, field, nth: *nth }, value)
        };
        Effect { call, stored, places: changed.into_iter().map(place).collect() }
    };
    recording.authored(&recording.phases[phase].versions).into_iter().map(effect).collect()
}

/// The writes in `phase` that did something which none before had, each with its surest place. Of
/// those that create or delete replicas, the first and the last count.
pub(super) fn distinct(recording: &Recording, phase: usize) -> Vec<(&Request, Place)> {
    let effects = effects(recording, phase);
    let kind = |effect: &Effect<'_>| {
        (effect.call.resource.clone(), sort_of(effect.call), role(effect.stored))
    };
    let last = HashMap::<_, _>::from_iter(
        effects.iter().enumerate().map(|(index, effect)| (kind(effect), index)),
    );
    let (mut seen, mut distinct) = (HashMap::<_, HashSet<_>>::new(), Vec::new());
    for (index, effect) in effects.iter().enumerate() {
        let is_new = |(place, value): &&(Place, Vec<String>)| {
            let values = seen.entry((kind(effect), place.field.clone())).or_default();
            let is_number = value.iter().any(|value| value.parse::<f64>().is_ok());
            let room = if is_number { 1 } else { MOST_VALUES };
            values.len() < room && values.insert(value.clone())
                || place.field.is_none() && last[&kind(effect)] == index
        };
        let places = Vec::from_iter(effect.places.iter().filter(is_new));
        let surest = places.into_iter().map(|(place, _)| place).min_by_key(|place| place.nth);
        distinct.extend(surest.map(|place| (effect.call, place.clone())));
    }
    distinct
}

/// The longest that nothing happened in `phase` before the operator did something new.
pub(super) fn longest_pause(recording: &Recording, phase: usize) -> Duration {
    let Range { start, .. } = recording.phases[phase].time;
    let changes = recording.changes.iter().map(|stored| stored.at);
    let moments = BTreeSet::<Instant>::from_iter(changes.filter(|at| *at > start).chain([start]));
    let pause =
        |call: &Request| moments.range(..call.at).next_back().map(|before| call.at - *before);
    distinct(recording, phase)
        .into_iter()
        .filter_map(|(call, _)| pause(call))
        .max()
        .unwrap_or_default()
}

/// The part of its name that an object shares with its replicas.
fn role(stored: &StoredChange) -> String {
    let numbered = || stored.judged().name().trim_end_matches(|c: char| c.is_ascii_digit()).into();
    stored.object.metadata.generate_name.clone().unwrap_or_else(numbered)
}
