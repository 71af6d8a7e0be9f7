//! Noticing that a key and someone else keep undoing each other's writes.
//!
//! A round is a change by someone else that wakes the key, and that the pass then writes over.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    Key,
    engine::{Change, Memory},
    object::Record,
    why::{self, FieldChange},
};

/// How many rounds over one thing are repairs, and not yet a fight.
const FREE_ROUNDS: u32 = 4;
/// The rest after each further round doubles from the first to the second.
const RESTS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(4)];
/// A fight is over when it has had no round for this long.
const TRUCE: Duration = Duration::from_secs(120);
const MOST_STAKES: usize = 256;

/// One key's recent rounds.
#[derive(Default)]
pub struct Fights(BTreeMap<(Subject, Stake), Rounds>);

/// An object's kind, key and cluster, in words.
type Subject = String;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Stake {
    /// The other deletes the object, and the key makes it.
    Presence,
    /// The other makes it, and the key deletes it.
    Absence,
    Field(String),
}

struct Rounds {
    count: u32,
    last: Instant,
    opponent: Option<String>,
}

/// A fight that a pass has just had another round of.
pub struct Fight {
    subject: Subject,
    stake: Stake,
    opponent: Option<String>,
    pub rest: Duration,
}

impl Fights {
    /// Compares the changes that woke a key with those that its pass made, each with whether the
    /// pass made all of it. Returns the longest of the fights that they carry on.
    pub fn after_pass(
        memory: &Memory,
        theirs: &[Arc<Change>],
        ours: &[(Arc<Change>, bool)],
        now: Instant,
    ) -> Option<Fight> {
        let mut rounds = BTreeMap::new();
        for their in theirs {
            for (our, is_pure) in ours.iter().filter(|(our, _)| is_same_view(their, our)) {
                for (stake, opponent) in contested(their, our, *is_pure) {
                    let known: &mut Option<String> =
                        rounds.entry((subject(our), stake)).or_default();
                    *known = opponent.or(known.take());
                }
            }
        }
        memory.peek(|Self(fights)| {
            fights.retain(|_, rounds| now - rounds.last < TRUCE);
            // When this object is gone, that will be the key's doing.
            for (our, _) in ours.iter().filter(|(our, _)| !is_live(our.new.as_deref())) {
                fights.remove(&(subject(our), Stake::Presence));
            }
        });
        let fights = rounds.into_iter().filter_map(|(about, opponent)| {
            memory.with(|fights: &mut Self| fights.add(about, opponent, now))
        });
        fights.max_by_key(|fight| (fight.rest, fight.opponent.is_some()))
    }

    fn add(
        &mut self,
        about: (Subject, Stake),
        opponent: Option<String>,
        now: Instant,
    ) -> Option<Fight> {
        if self.0.len() >= MOST_STAKES && !self.0.contains_key(&about) {
            return None;
        }
        let first = Rounds { count: 0, last: now, opponent: None };
        let rounds = self.0.entry(about.clone()).or_insert(first);
        (rounds.count, rounds.last) = (rounds.count.saturating_add(1), now);
        rounds.opponent = opponent.or(rounds.opponent.take());
        let doublings = rounds.count.checked_sub(FREE_ROUNDS + 1)?.min(16);
        let ((subject, stake), rest) = (about, (RESTS[0] * (1 << doublings)).min(RESTS[1]));
        Some(Fight { subject, stake, opponent: rounds.opponent.clone(), rest })
    }
}

/// What `our` change took back from `their` change, with their field manager.
fn contested(their: &Change, our: &Change, is_pure: bool) -> Vec<(Stake, Option<String>)> {
    let lives = |change: &Change| [&change.old, &change.new].map(|side| is_live(side.as_deref()));
    match (lives(their), lives(our), &their.old, &their.new, &our.old, &our.new) {
        ([_, false], [false, true], ..) => vec![(Stake::Presence, None)],
        ([false, true], [true, false], ..) => {
            vec![(Stake::Absence, why::creators(their).pop_first())]
        }
        (.., Some(before), Some(theirs), Some(found), Some(ours)) if before.uid == ours.uid => {
            why::with_fields(their, [before, theirs], true, |theirs| {
                why::with_fields(our, [found, ours], false, |ours| overlap(&theirs, &ours, is_pure))
            })
        }
        _ => Vec::new(),
    }
}

fn overlap(
    theirs: &[FieldChange],
    ours: &[FieldChange],
    is_pure: bool,
) -> Vec<(Stake, Option<String>)> {
    let ours: HashMap<_, _> = ours.iter().map(|our| (&our.path, our.new)).collect();
    // A reply can bring in others' changes, so there only a value that is back counts.
    let is_undone = |their: &&FieldChange| {
        their.path != "metadata.generation"
            && ours.get(&their.path).is_some_and(|new| is_pure || *new == their.old)
    };
    let stake =
        |their: &FieldChange| (Stake::Field(their.path.clone()), their.manager.map(Into::into));
    theirs.iter().filter(is_undone).map(stake).collect()
}

fn is_same_view(a: &Change, b: &Change) -> bool {
    Arc::ptr_eq(&a.collection, &b.collection)
        && a.column == b.column
        && a.record().zip(b.record()).is_some_and(|(a, b)| a.order(b).is_eq())
}

fn is_live(record: Option<&Record>) -> bool {
    record.is_some_and(|record| !record.terminating)
}

pub(super) fn subject(change: &Change) -> Subject {
    let key = change.record().map_or_else(|| Key::cluster_scoped(""), |record| record.key());
    change.collection.describe(&key)
}

impl fmt::Display for Fight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = &self.subject;
        // The server records no manager for a removal.
        let opponent = self.opponent.as_deref().unwrap_or("another client");
        match &self.stake {
            Stake::Presence => write!(f, "{opponent} keeps deleting {subject}"),
            Stake::Absence => write!(f, "{opponent} keeps creating {subject}"),
            Stake::Field(path) => write!(f, "{opponent} keeps changing {path} of {subject}"),
        }?;
        f.write_str(", and this controller keeps undoing that, so its passes are being slowed down")
    }
}
