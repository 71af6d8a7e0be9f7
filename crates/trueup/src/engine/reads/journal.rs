//! What a running pass has read and written, and which changes since then must wake its key.
//!
//! An event can arrive before the reply to the write that caused it, so nothing is decided until
//! all of the pass's writes have returned.

use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::{
    engine::{Change, ReadId},
    object::{Uid, Version},
};

/// How many changes are noted, beyond a few for each object that the pass has written.
const NOTED: usize = 1024;
const NOTED_PER_WRITE: usize = 8;

#[derive(Default)]
pub struct Journal {
    /// How many changes there was no room for. The key can't have made them all, so they wake it.
    pub omitted: usize,
    /// For each question, how many changes had been noted when it was last read.
    reads: HashMap<ReadId, usize>,
    changes: Vec<Noted>,
    receipts: HashMap<Uid, SmallVec<[Receipt; 1]>>,
}

/// What one of the pass's writes did to an object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Receipt {
    Created,
    /// The object is gone.
    Deleted,
    /// A delete left the object terminating. Its removal will be someone else's doing.
    Terminated {
        version: Version,
    },
    /// `guard` is the version that the write required the object to have.
    Updated {
        version: Version,
        guard: Option<Version>,
    },
    /// The root's status was set, and the reply differed in nothing else.
    Status {
        version: Version,
    },
    /// The root's status was set, and the reply brought someone else's edit with it.
    Overtaken {
        version: Version,
    },
}

struct Noted {
    /// `None` is the root, which the pass got as its argument and can't read again.
    read: Option<ReadId>,
    /// Whether this pass had read the question by then, rather than only an earlier one.
    after_reading: bool,
    change: Arc<Change>,
}

/// From the least to the most binding.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// The key's write, though its reply may have brought in the changes of others.
    Mixed,
    /// The key's write and nothing else.
    Pure,
    Status,
    /// Others' work, though it first showed in the reply to the key's write.
    Disowned,
}

impl Journal {
    pub fn read(&mut self, read: ReadId) {
        self.reads.insert(read, self.changes.len());
    }

    pub fn has_read(&self, read: &ReadId) -> bool {
        self.reads.contains_key(read)
    }

    pub fn changed(&mut self, read: Option<ReadId>, change: Arc<Change>) {
        if self.changes.len() >= NOTED + NOTED_PER_WRITE * self.receipts.len() {
            return self.omitted += 1;
        }
        let after_reading = read.is_none_or(|read| self.has_read(&read));
        self.changes.push(Noted { read, after_reading, change });
    }

    pub fn wrote(&mut self, uid: Uid, receipt: Receipt) {
        self.receipts.entry(uid).or_default().push(receipt);
    }

    /// The changes that call for another pass, each with whether the key itself made it.
    pub fn unanswered(&self, failed: bool) -> impl Iterator<Item = (Arc<Change>, bool)> {
        self.changes.iter().enumerate().filter_map(move |(position, noted)| {
            let last_read = noted.read.and_then(|read| self.reads.get(&read));
            // An earlier pass's question stands only if this pass fails without asking it again.
            if !noted.after_reading && (last_read.is_some() || !failed) {
                return None;
            }
            match self.claim(&noted.change) {
                Some(Claim::Status) => None,
                Some(Claim::Disowned) => Some((noted.change.clone(), false)),
                Some(Claim::Pure) if last_read.is_some_and(|&seen| seen > position) => None,
                claim => Some((noted.change.clone(), claim.is_some())),
            }
        })
    }

    /// The changes that the key made, each with whether it made all of it.
    pub fn own(&self) -> impl Iterator<Item = (Arc<Change>, bool)> {
        self.changes.iter().filter_map(|Noted { change, .. }| match self.claim(change)? {
            Claim::Disowned => None,
            claim => Some((change.clone(), claim != Claim::Mixed)),
        })
    }

    fn claim(&self, change: &Change) -> Option<Claim> {
        let (old, new) = (change.old.as_deref(), change.new.as_deref());
        let replaced = old.zip(new).is_some_and(|(old, new)| old.uid != new.uid);
        let claim = |receipt: &Receipt| match *receipt {
            Receipt::Created if replaced => Some(Claim::Mixed),
            Receipt::Created => old.is_none().then_some(Claim::Pure),
            Receipt::Deleted => new.is_none_or(|new| new.terminating).then_some(Claim::Pure),
            Receipt::Terminated { version } => (version == change.version).then_some(Claim::Pure),
            Receipt::Updated { version, .. }
            | Receipt::Status { version }
            | Receipt::Overtaken { version }
                if version != change.version =>
            {
                None
            }
            Receipt::Updated { guard: Some(guard), .. } if guard <= change.since => {
                Some(Claim::Pure)
            }
            Receipt::Updated { .. } => Some(Claim::Mixed),
            Receipt::Status { .. } => Some(Claim::Status),
            Receipt::Overtaken { .. } => Some(Claim::Disowned),
        };
        self.receipts.get(change.uid()?)?.iter().filter_map(claim).max()
    }
}
