//! Each distinct profile once, with the entries that have it.
//!
//! Labels and owners are indexed by profile rather than by object, so the thousand pods of one
//! template cost the index no more than one.

use std::sync::Arc;

use hashbrown::HashMap;
use slab::Slab;

use crate::{
    engine::postings::{Postings, Scoped},
    object::Profile,
};

#[derive(Default)]
pub struct Profiles {
    ids: HashMap<Arc<Profile>, u32>,
    families: Slab<Family>,
    by_term: Postings<Scoped>,
}

pub struct Family {
    pub profile: Arc<Profile>,
    pub members: Vec<u32>,
}

/// Where an entry stands in its family.
#[derive(Clone, Copy)]
pub struct Seat {
    family: u32,
    position: u32,
}

impl Profiles {
    /// Seats `entry`, and swaps `profile` for the shared copy.
    pub fn join(&mut self, entry: u32, profile: &mut Arc<Profile>) -> Seat {
        let id = match self.ids.get(profile) {
            Some(&id) => id,
            None => {
                let id =
                    self.families.insert(Family { profile: profile.clone(), members: Vec::new() })
                        as u32;
                self.ids.insert(profile.clone(), id);
                terms(profile).for_each(|term| self.by_term.insert(term, id));
                id
            }
        };
        let family = &mut self.families[id as usize];
        *profile = family.profile.clone();
        family.members.push(entry);
        Seat { family: id, position: family.members.len() as u32 - 1 }
    }

    /// Frees a seat, and returns the entry that moves into it, if any.
    pub fn leave(&mut self, seat: Seat) -> Option<u32> {
        let members = &mut self.families[seat.family as usize].members;
        members.swap_remove(seat.position as usize);
        let moved = members.get(seat.position as usize).copied();
        if members.is_empty() {
            let Family { profile, .. } = self.families.remove(seat.family as usize);
            self.ids.remove(&profile);
            terms(&profile).for_each(|term| self.by_term.remove(term, seat.family));
        }
        moved
    }

    /// The families under any of `terms`, each once.
    pub fn under(&self, terms: &[Scoped]) -> impl Iterator<Item = &Family> + use<'_> {
        let mut ids: Vec<u32> = terms.iter().flat_map(|term| self.by_term.get(term)).collect();
        ids.sort_unstable();
        ids.dedup();
        ids.into_iter().map(|id| &self.families[id as usize])
    }

    pub fn count_under(&self, term: &Scoped) -> usize {
        self.by_term.count(term)
    }
}

fn terms(profile: &Profile) -> impl Iterator<Item = Scoped> {
    profile.terms().flat_map(|term| [term.within(None), term.within(Some(&profile.namespace))])
}
