//! The whole runtime and the real PodSet logic, against a model of the API server.
//!
//! Each seed runs on one thread with a virtual clock, so it replays exactly.
//! `TRUEUP_SEEDS=1000000` runs that many, and `TRUEUP_SEED=7` runs one and prints its trace.

mod checks;
mod conformance;
mod link;
mod model;
mod scenario;
mod world;

use std::sync::atomic::{AtomicU64, Ordering};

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

/// Runs seeds on all cores until one breaks a promise in a way that `counts`.
fn search(
    seeds: u64,
    off: Option<Safeguard>,
    counts: impl Fn(&str) -> bool + Sync,
) -> Option<(u64, Outcome)> {
    let next = AtomicU64::new(0);
    let work = || {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|seed| *seed < seeds);
        let mut outcomes = claimed.map(|seed| (seed, simulate(seed, off, false)));
        let found = outcomes.find(|(_, outcome)| outcome.violation.as_deref().is_some_and(&counts));
        next.fetch_max(seeds, Ordering::Relaxed);
        found
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(
            (0..std::thread::available_parallelism().map_or(1, usize::from))
                .map(|_| scope.spawn(work)),
        );
        threads
            .into_iter()
            .filter_map(|thread| thread.join().unwrap())
            .min_by_key(|(seed, _)| *seed)
    })
}

#[test]
fn every_seed_keeps_every_promise() {
    let seed = match setting("TRUEUP_SEED") {
        Some(seed) => seed,
        None => match search(setting("TRUEUP_SEEDS").unwrap_or(DEFAULT_SEEDS), None, |_| true) {
            Some((seed, _)) => seed,
            None => return,
        },
    };
    let Outcome { violation, trace } = simulate(seed, None, true);
    println!("{}", trace.join("\n"));
    assert_eq!(violation, None, "replay it with TRUEUP_SEED={seed}");
    assert!(setting("TRUEUP_SEED").is_some(), "seed {seed} failed once and then passed");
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
        let found =
            search(DEFAULT_SEEDS, Some(safeguard), |violation| violation.starts_with(promise));
        let (seed, outcome) = found.unwrap_or_else(|| panic!("no seed misses {safeguard:?}"));
        println!("without {safeguard:?}, seed {seed}: {}", outcome.violation.unwrap());
    }
}
