//! Holding back replacements while replicas keep dying young.
//!
//! The dead replicas themselves are the record of failures, so a restart forgets nothing.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::json;

use crate::{AnyContext, Object, names, object::Uid};

/// A replica that reaches this age shows that the template works.
const PROVEN: SignedDuration = SignedDuration::from_secs(10);
/// A dead replica that is older than this says nothing about the template.
const FORGOTTEN: SignedDuration = SignedDuration::from_mins(10);
/// How many dead replicas are kept. It bounds the pause at 3⁵ seconds.
pub const KEPT_DEAD: usize = 5;

#[derive(Debug, PartialEq)]
pub enum Allowance {
    Any,
    /// One replica, to see whether it lives.
    Probe,
    Wait(Duration),
}

/// The replicas that say nothing about the template, because it has changed since they were made.
#[derive(Default)]
pub struct Pardons(HashMap<Uid, Verdict>);

struct Verdict {
    template: String,
    generation: Option<i64>,
    since: Timestamp,
    is_pardoned: bool,
}

impl Pardons {
    /// When the live and the dead replicas were made, leaving out the dead of earlier templates.
    pub fn births<V>(
        cx: &AnyContext,
        template: &impl Serialize,
        live: &[Object<V>],
        dead: &[Object<V>],
    ) -> [Vec<Timestamp>; 2] {
        let lives = live.iter().map(Object::created).collect();
        if dead.is_empty() {
            return [lives, Vec::new()];
        }
        let (template, now) = (names::hash(json!(template).to_string()), cx.now());
        let generation = cx.root.meta().generation;
        cx.pass.memory.with(|Self(verdicts)| {
            // Of those that an earlier process made, only the root says that it has been edited since.
            let is_edited = verdicts.is_empty() && cx.pass.inherited && {
                let seen =
                    cx.root.json().unwrap_or_default()["status"]["observedGeneration"].as_i64();
                seen.is_some() && seen < generation
            };
            let present: HashSet<_> = dead.iter().map(|replica| &replica.record.uid).collect();
            verdicts.retain(|uid, verdict| {
                present.contains(uid) || now.duration_since(verdict.since) < FORGOTTEN
            });
            let mut counts = |replica: &&Object<V>| {
                let first = || Verdict {
                    template: template.clone(),
                    generation,
                    since: now,
                    is_pardoned: is_edited,
                };
                let verdict = verdicts.entry(replica.record.uid.clone()).or_insert_with(first);
                // A template that differs on every pass must not end every pause.
                let is_deliberate =
                    verdict.generation != generation || now.duration_since(verdict.since) >= PROVEN;
                verdict.is_pardoned |= verdict.template != template && is_deliberate;
                !verdict.is_pardoned
            };
            [lives, dead.iter().filter(&mut counts).map(Object::created).collect()]
        })
    }
}

/// How many replicas may be created, given when the live and the dead ones were.
pub fn allowance(live: &[Timestamp], dead: &[Timestamp], now: Timestamp) -> Allowance {
    let age = |created: &Timestamp| now.duration_since(*created);
    let horizon =
        live.iter().map(age).filter(|age| *age >= PROVEN).fold(FORGOTTEN, SignedDuration::min);
    let mut failures: Vec<SignedDuration> =
        dead.iter().map(age).filter(|age| *age < horizon).collect();
    failures.sort_unstable();
    failures.truncate(KEPT_DEAD);
    let [latest_failure, _, ..] = failures[..] else { return Allowance::Any };

    // Replicas that were made together and died together count once.
    failures.dedup();
    let pause = SignedDuration::from_secs(3_i64.pow(failures.len() as u32));
    let youngest = live.iter().map(age).fold(latest_failure, SignedDuration::min);
    if youngest >= pause {
        return Allowance::Probe;
    }
    let until_proven = live.iter().map(age).filter(|age| *age < PROVEN).map(|age| PROVEN - age);
    Allowance::Wait(until_proven.fold(pause - youngest, SignedDuration::min).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(live: &[i64], dead: &[i64], now: i64) -> Allowance {
        let time = |second: &i64| Timestamp::from_second(*second).unwrap();
        let times = |seconds: &[i64]| seconds.iter().map(time).collect::<Vec<_>>();
        allowance(&times(live), &times(dead), time(&now))
    }

    #[test]
    fn one_death_is_replaced_at_once() {
        assert_eq!(check(&[0, 0], &[0], 1), Allowance::Any);
    }

    #[test]
    fn each_failed_probe_triples_the_pause() {
        assert_eq!(check(&[], &[0, 0, 0], 1), Allowance::Wait(Duration::from_secs(2)));
        assert_eq!(check(&[], &[0, 0, 0], 3), Allowance::Probe);
        assert_eq!(check(&[], &[0, 0, 0, 3], 3), Allowance::Wait(Duration::from_secs(9)));
    }

    #[test]
    fn a_probe_that_lives_ends_the_backoff() {
        assert_eq!(check(&[39], &[0, 3, 12], 40), Allowance::Wait(Duration::from_secs(9)));
        assert_eq!(check(&[39], &[0, 3, 12], 49), Allowance::Any);
    }

    #[test]
    fn old_replicas_that_die_together_are_replaced_at_once() {
        assert_eq!(check(&[], &[0, 0, 0], 3600), Allowance::Any);
    }
}
