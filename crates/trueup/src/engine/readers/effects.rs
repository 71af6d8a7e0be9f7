//! What several deltas, which readers see as one step, do to the answers.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{Readers, Tally};
use crate::engine::reads::cause::KEPT;

/// It grows with the questions alone: a relist can bring every object to bear on every question.
#[derive(Default)]
pub struct Effects(BTreeMap<u32, Effect>);

struct Effect {
    before: Tally,
    /// The positions of the first few deltas that changed the answer, and the number of the rest.
    deltas: SmallVec<[usize; 2]>,
    omitted: usize,
}

/// Deltas by position, each with a question whose answer it changed.
type Changes = Vec<(usize, u32)>;

impl Effects {
    pub(super) fn note(&mut self, question: u32, before: Tally, delta: usize) {
        let first = Effect { before, deltas: SmallVec::new(), omitted: 0 };
        let effect = self.0.entry(question).or_insert(first);
        if effect.deltas.len() < KEPT { effect.deltas.push(delta) } else { effect.omitted += 1 }
    }

    /// The changes in order, and by question how many were left out. A tally that ends where it
    /// began has none.
    pub fn net(self, readers: &Readers) -> (Changes, Vec<(u32, usize)>) {
        let (mut changes, mut omitted) = (Vec::new(), Vec::new());
        for (question, effect) in self.0 {
            if !readers.get(question).is_back_at(effect.before) {
                changes.extend(effect.deltas.into_iter().map(|delta| (delta, question)));
                omitted.extend((effect.omitted > 0).then_some((question, effect.omitted)));
            }
        }
        changes.sort_unstable();
        (changes, omitted)
    }
}
