//! What is known of an object that is kept as bytes.

use std::any::TypeId;

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::Cell;

#[derive(Default)]
pub struct Notes {
    /// It has been decoded once, and so can be again.
    pub fits: bool,
    was_listed: bool,
    pub(super) view: Option<Cell>,
    /// By the function that gave each. Inline, so that nothing lasting is allocated amid a decoded view.
    results: SmallVec<[(TypeId, Note); 2]>,
}

/// What a tally's or an index's function gave.
#[derive(Clone)]
pub enum Note {
    Weight(i64),
    Keys(Box<[SmolStr]>),
}

/// The result of such a function.
pub trait Notable: Sized {
    fn to_note(&self) -> Note;
    fn from_note(note: &Note) -> Option<Self>;
}

impl Notes {
    pub fn get<T: Notable>(&self, function: TypeId) -> Option<T> {
        T::from_note(&self.results.iter().find(|(id, _)| *id == function)?.1)
    }

    pub fn add(&mut self, function: TypeId, result: &impl Notable) {
        self.results.push((function, result.to_note()));
    }

    /// Returns whether it has been decoded for a list before, as it is now.
    pub(super) fn decoded(&mut self, view: Cell, is_listed: bool) -> bool {
        (self.fits, self.view) = (true, Some(view));
        is_listed && std::mem::replace(&mut self.was_listed, true)
    }
}

impl Notable for i64 {
    fn to_note(&self) -> Note {
        Note::Weight(*self)
    }

    fn from_note(note: &Note) -> Option<Self> {
        if let Note::Weight(weight) = note { Some(*weight) } else { None }
    }
}

impl Notable for Vec<SmolStr> {
    fn to_note(&self) -> Note {
        Note::Keys(self[..].into())
    }

    fn from_note(note: &Note) -> Option<Self> {
        if let Note::Keys(keys) = note { Some(keys.to_vec()) } else { None }
    }
}
