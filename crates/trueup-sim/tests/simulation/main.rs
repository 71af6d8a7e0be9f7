//! The whole runtime and the real PodSet logic, against a model of the API server.
//!
//! Each seed runs on one thread with a virtual clock, so it replays exactly.
//! `TRUEUP_SEEDS=1000000` runs that many, from `TRUEUP_FIRST_SEED` or 0. `TRUEUP_SEED=7` runs one
//! and prints its trace.

mod checks;
mod conformance;
mod link;
mod model;
mod scenario;
mod world;

use std::{collections::BTreeMap, ops::Range, sync::Mutex};

use trueup::internals::Safeguard;

use crate::scenario::{Outcome, simulate};

const DEFAULT_SEEDS: u64 = 2000;

/// A quarter of a seed's time goes to the allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name)
        .ok()
        .map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Runs seeds on all cores, until `most` of them have broken a promise in a way that `counts`.
fn search(
    seeds: Range<u64>,
    off: Option<Safeguard>,
    most: usize,
    counts: impl Fn(&str) -> bool + Sync,
) -> BTreeMap<u64, String> {
    let (seeds, found) = (Mutex::new(seeds), Mutex::new(BTreeMap::new()));
    let claim = || seeds.lock().unwrap().next().filter(|_| found.lock().unwrap().len() < most);
    let work = || {
        for seed in std::iter::from_fn(claim) {
            let violation = simulate(seed, off, false).violation.filter(|text| counts(text));
            found.lock().unwrap().extend(violation.map(|violation| (seed, violation)));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    found.into_inner().unwrap()
}

#[test]
fn every_seed_keeps_every_promise() {
    if let Some(seed) = setting("TRUEUP_SEED") {
        let Outcome { violation, trace } = simulate(seed, None, true);
        println!("{}", trace.join("\n"));
        return assert_eq!(violation, None);
    }
    let first = setting("TRUEUP_FIRST_SEED").unwrap_or(0);
    let seeds = first..first + setting("TRUEUP_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let broken = search(seeds, None, 10, |_| true);
    assert!(broken.is_empty(), "replay one of these with TRUEUP_SEED: {broken:#?}");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        assert_eq!(
            simulate(seed, None, true).trace,
            simulate(seed, None, true).trace,
            "seed {seed}"
        );
    }
}

#[test]
fn without_any_one_safeguard_some_seed_breaks_its_promise() {
    for (safeguard, promise) in [
        (Safeguard::RecordReplies, "own writes"),
        (Safeguard::RefuseOlder, "no going back"),
        (Safeguard::HideDeleted, "no going back"),
        (Safeguard::Doubts, "no write to spare"),
        (Safeguard::ReuseNames, "no write to spare"),
        (Safeguard::SlotNames, "no write to spare"),
        (Safeguard::AwaitWrites, "one at a time"),
        (Safeguard::WakeRunning, "convergence"),
        (Safeguard::Absorb, "exact wake-ups"),
        (Safeguard::Deadline, "handover"),
    ] {
        let found = search(0..DEFAULT_SEEDS, Some(safeguard), 1, |text| text.starts_with(promise));
        assert!(!found.is_empty(), "no seed misses {safeguard:?}");
        println!("without {safeguard:?}: {found:?}");
    }
}
