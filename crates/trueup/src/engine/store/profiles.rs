//! Each distinct profile once, with the entries that have it.
//!
//! Labels and owners are indexed by profile rather than by object, so the thousand pods of one
//! template cost the index no more than one. A label's values are indexed only once a read has
//! named its key, so a value that is an object's own costs no more than its text.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use slab::Slab;
use smol_str::SmolStr;

use super::postings::{Postings, Scoped, Term};
use crate::object::{Profile, Record};

/// How many families are looked at, to estimate the cost of a term.
const SAMPLED: usize = 16;

#[derive(Default)]
pub struct Profiles {
    ids: HashMap<Arc<Profile>, u32>,
    families: Slab<Family>,
    by_term: Postings<Scoped>,
    /// Entries, by the values that they keep themselves.
    by_own_label: Postings<Scoped>,
    /// The keys that a read has named, for as long as some object has them.
    named: HashSet<SmolStr>,
}

struct Family {
    profile: Arc<Profile>,
    members: Vec<u32>,
}

/// Where an entry stands in its family.
#[derive(Clone, Copy)]
pub struct Seat {
    family: u32,
    position: u32,
}

impl Profiles {
    /// Seats `entry`, and swaps the record's profile for the shared copy.
    pub fn join(&mut self, entry: u32, record: &mut Record) -> Seat {
        let profile = &record.profile;
        let id = self.ids.get(profile).copied().unwrap_or_else(|| {
            let family = Family { profile: profile.clone(), members: Vec::new() };
            let id = self.families.insert(family) as u32;
            self.ids.insert(profile.clone(), id);
            terms(profile, &self.named).for_each(|term| self.by_term.insert(term, id));
            id
        });
        own_terms(record, |key| self.named.contains(key))
            .for_each(|term| self.by_own_label.insert(term, entry));
        let family = &mut self.families[id as usize];
        record.profile = family.profile.clone();
        family.members.push(entry);
        Seat { family: id, position: family.members.len() as u32 - 1 }
    }

    /// Frees a record's seat, and returns the entry that moves into it, if any.
    pub fn leave(&mut self, seat: Seat, record: &Record) -> Option<u32> {
        let members = &mut self.families[seat.family as usize].members;
        let entry = members.swap_remove(seat.position as usize);
        let moved = members.get(seat.position as usize).copied();
        own_terms(record, |key| self.named.contains(key))
            .for_each(|term| self.by_own_label.remove(term, entry));
        if members.is_empty() {
            let Family { profile, .. } = self.families.remove(seat.family as usize);
            self.ids.remove(&profile);
            terms(&profile, &self.named).for_each(|term| self.by_term.remove(term, seat.family));
            for (key, _) in profile.labels.iter() {
                if self.by_term.count(&anywhere(key)) == 0 {
                    self.named.remove(key);
                }
            }
        }
        moved
    }

    /// Indexes the values of a label, unless they are already.
    pub fn name<'a>(&mut self, key: &str, record: impl Fn(u32) -> Option<&'a Arc<Record>>) {
        if self.named.contains(key) || self.by_term.count(&anywhere(key)) == 0 {
            return;
        }
        self.named.insert(key.into());
        for id in Vec::from_iter(self.by_term.get(&anywhere(key))) {
            let Family { profile, members } = &self.families[id as usize];
            for label in profile.labels.iter().filter(|(other, _)| *other == key) {
                named_terms(profile, label).for_each(|term| self.by_term.insert(term, id));
            }
            for &entry in members.iter().take_while(|_| !profile.labels.is_complete()) {
                let terms =
                    record(entry).into_iter().flat_map(|it| own_terms(it, |own| own == key));
                terms.for_each(|term| self.by_own_label.insert(term, entry));
            }
        }
    }

    /// The entries under any of `terms` that `is_wanted`, each once. That must go by labels, owners
    /// and namespace alone, since it is asked once for entries that agree in those.
    pub fn under(&self, terms: &[Scoped], is_wanted: impl Fn(u32) -> bool) -> Vec<u32> {
        let mut ids: Vec<u32> = terms.iter().flat_map(|term| self.by_term.get(term)).collect();
        ids.sort_unstable();
        ids.dedup();
        let own = terms.iter().flat_map(|term| self.by_own_label.get(term));
        let mut entries = Vec::from_iter(own.filter(|&entry| is_wanted(entry)));
        let may_repeat = !entries.is_empty();
        for Family { profile, members } in ids.into_iter().map(|id| &self.families[id as usize]) {
            match profile.labels.is_complete() {
                true if is_wanted(members[0]) => entries.extend(members),
                true => {}
                false => entries.extend(members.iter().filter(|&&entry| is_wanted(entry))),
            }
        }
        if may_repeat {
            entries.sort_unstable();
            entries.dedup();
        }
        entries
    }

    /// About how many times [`under`](Self::under) would ask, for this term.
    pub fn cost(&self, term: &Scoped) -> usize {
        let sample = self.by_term.get(term).take(SAMPLED).map(|id| &self.families[id as usize]);
        let varied = sample.filter(|family| !family.profile.labels.is_complete());
        let further: usize = varied.map(|family| family.members.len() - 1).sum();
        self.by_term.count(term) + further + self.by_own_label.count(term)
    }

    /// Some entry with the same namespace and controller, or like it, with none.
    pub fn sibling(&self, profile: &Profile) -> Option<u32> {
        let id = self.by_term.get(&kinship(profile)).next()?;
        self.families[id as usize].members.last().copied()
    }

    /// How many there are of profiles, of terms for own values, and of named keys.
    #[cfg(test)]
    pub fn size(&self) -> [usize; 3] {
        [self.families.len(), self.by_own_label.len(), self.named.len()]
    }
}

fn anywhere(key: &str) -> Scoped {
    Term::HasLabel(key).within(None)
}

fn kinship(profile: &Profile) -> Scoped {
    profile
        .controller()
        .map_or(Term::Uncontrolled, Term::Controller)
        .within(Some(&profile.namespace))
}

fn terms(profile: &Profile, named: &HashSet<SmolStr>) -> impl Iterator<Item = Scoped> {
    let labels = profile.labels.iter().filter(|(key, _)| named.contains(*key));
    let controller = profile.controller().map(|uid| Term::Controller(uid).within(None));
    Term::Anything
        .scopes(&profile.namespace)
        .into_iter()
        .chain([kinship(profile)])
        .chain(controller)
        .chain(profile.root.iter().flat_map(|root| Term::Root(root).scopes(&profile.namespace)))
        .chain(profile.labels.iter().map(|(key, _)| anywhere(key)))
        .chain(labels.flat_map(|label| named_terms(profile, label)))
}

/// The terms that a label has only once its key is named.
fn named_terms(
    profile: &Profile,
    (key, value): (&str, Option<&str>),
) -> impl Iterator<Item = Scoped> + use<> {
    let shared = value.map(|value| Term::Label(key, value).scopes(&profile.namespace));
    shared.into_iter().flatten().chain([Term::HasLabel(key).within(Some(&profile.namespace))])
}

fn own_terms(record: &Record, is_named: impl Fn(&str) -> bool) -> impl Iterator<Item = Scoped> {
    let labels = record.own_labels().filter(move |(key, _)| is_named(key));
    labels.flat_map(|(key, value)| Term::Label(key, value).scopes(record.namespace()))
}
