//! The cluster's state at rest, and how it differs from a quiet run's.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::{
    Difference, Group, HIDDEN, Scrubber, Secrets, Stored, difference::COUNT,
    secrets::is_confidential,
};

/// For each applied object, and each group of made ones: what its fields hold.
pub type State = BTreeMap<String, Subject>;

#[derive(Debug, Default)]
pub struct Subject {
    objects: usize,
    /// The values at each path, in all of the objects, sorted.
    fields: BTreeMap<String, Vec<String>>,
    /// The paths that hold a Secret's value, or a copy of one. They are compared, and never shown.
    hidden: BTreeSet<String>,
}

/// `applied` has the uids of the objects that the test itself made.
pub fn state<'a>(
    objects: impl IntoIterator<Item = &'a Stored>,
    applied: &HashSet<String>,
    scrubber: &Scrubber,
    secrets: &Secrets,
) -> State {
    let scrubbed = Vec::from_iter(secrets.iter().map(|secret| scrubber.scrub(secret)));
    // A value that is all scrubbed away shows nothing, and would match every name and time.
    let scrubbed = scrubbed.iter().map(String::as_str).filter(|secret| *secret != "*");
    let secrets = BTreeSet::from_iter(secrets.iter().chain(scrubbed));
    let mut state = State::new();
    for stored in objects {
        let subject = state.entry(subject_of(stored, applied)).or_default();
        subject.objects += 1;
        for (path, value) in scrubber.fields(&stored.object) {
            if stored.is_secret() && is_confidential(&path)
                || secrets.iter().any(|secret| value.contains(secret))
            {
                subject.hidden.insert(path.clone());
            }
            subject.fields.entry(path).or_default().push(value);
        }
    }
    state
        .values_mut()
        .flat_map(|subject| subject.fields.values_mut())
        .for_each(|values| values.sort());
    state
}

/// The name under which an object is in a [`State`].
pub fn subject_of(stored: &Stored, applied: &HashSet<String>) -> String {
    if applied.contains(stored.uid()) {
        stored.label()
    } else {
        Group::of(stored, applied).to_string()
    }
}

/// What differs from the first baseline. A field on which the baselines disagree may have any value,
/// but must have one if they all do.
pub fn end_state(found: &State, baselines: &[&State]) -> Vec<Difference> {
    let nothing = Subject::default();
    let mut differences = Vec::new();
    for name in BTreeSet::from_iter(found.keys().chain(baselines[0].keys())) {
        let found = found.get(name).unwrap_or(&nothing);
        let baselines: Vec<_> =
            baselines.iter().map(|state| state.get(name).unwrap_or(&nothing)).collect();
        let mut differ = |what: &str, found, expected| {
            differences.push(Difference::EndState {
                subject: name.clone(),
                what: what.into(),
                found,
                expected,
            });
        };
        let counts = || baselines.iter().map(|baseline| baseline.objects);
        if counts().all(|count| count < found.objects)
            || counts().all(|count| count > found.objects)
        {
            differ(COUNT, found.objects.to_string(), baselines[0].objects.to_string());
            continue;
        }
        for path in BTreeSet::from_iter(found.fields.keys().chain(baselines[0].fields.keys())) {
            let hidden = found.hidden.contains(path) || baselines[0].hidden.contains(path);
            let (found, expected) = (found.fields.get(path), baselines[0].fields.get(path));
            let others = || baselines.iter().map(|baseline| baseline.fields.get(path));
            let is_set =
                |values: Option<&Vec<String>>| values.is_some_and(|values| values != &[""]);
            if found != expected
                && (others().all(|other| other == expected)
                    || !is_set(found) && others().all(is_set))
            {
                differ(path.trim_start_matches('.'), show(found, hidden), show(expected, hidden));
            }
        }
    }
    differences
}

fn show(values: Option<&Vec<String>>, hidden: bool) -> String {
    let text = match values {
        None => "unset".into(),
        Some(_) if hidden => HIDDEN.into(),
        Some(values) => values.join(", "),
    };
    text.char_indices()
        .nth(120)
        .map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}
