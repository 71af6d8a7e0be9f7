//! The whole runtime and the real PodSet logic, on the simulator's model and network.
//!
//! Each seed runs on one thread with a virtual clock, so it replays exactly.
//! `TRUEUP_SEEDS=1000000` runs that many, from `TRUEUP_FIRST_SEED` or 0. `TRUEUP_SEED=7` runs one
//! and prints its trace. `TRUEUP_PROMISE=handover` stops at the first seed that breaks that promise.

mod checks;
mod common;
mod on_demand;
mod scenario;
mod shards;
mod weather;
mod world;

use std::{collections::BTreeMap, ops::Range, sync::Mutex};

use crate::scenario::Outcome;

/// Runs a seed, with or without a trace.
type Simulation = fn(u64, bool) -> Outcome;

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
    simulate: Simulation,
    seeds: Range<u64>,
    most: usize,
    counts: impl Fn(&str) -> bool + Sync,
) -> BTreeMap<u64, String> {
    let (seeds, found) = (Mutex::new(seeds), Mutex::new(BTreeMap::new()));
    let claim = || seeds.lock().unwrap().next().filter(|_| found.lock().unwrap().len() < most);
    let work = || {
        for seed in std::iter::from_fn(claim) {
            let violation = simulate(seed, false).violation.filter(|text| counts(text));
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
    check(scenario::simulate, 2000);
}

#[test]
fn every_seed_keeps_shards_apart() {
    check(shards::simulate, 1000);
}

fn check(simulate: Simulation, default_seeds: u64) {
    if let Some(seed) = setting("TRUEUP_SEED") {
        let Outcome { violation, trace } = simulate(seed, true);
        println!("{}", trace.join("\n"));
        return assert_eq!(violation, None);
    }
    let first = setting("TRUEUP_FIRST_SEED").unwrap_or(0);
    let seeds = first..first + setting("TRUEUP_SEEDS").unwrap_or(default_seeds);
    let broken = match std::env::var("TRUEUP_PROMISE") {
        Ok(promise) => search(simulate, seeds, 1, |violation| violation.starts_with(&promise)),
        Err(_) => search(simulate, seeds, 10, |_| true),
    };
    assert!(broken.is_empty(), "replay one of these with TRUEUP_SEED: {broken:#?}");
}

/// A label that is lost again just as it is put back, and one that is lost while a create is in doubt.
#[test]
fn rare_histories_keep_every_promise() {
    for seed in [6746, 36024, 46494, 47907] {
        assert_eq!(scenario::simulate(seed, false).violation, None, "seed {seed}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for simulate in [scenario::simulate, shards::simulate] {
        for seed in 0..20 {
            assert_eq!(simulate(seed, true).trace, simulate(seed, true).trace, "seed {seed}");
        }
    }
}
