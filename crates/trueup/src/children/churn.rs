//! Holding back replacements while replicas keep dying young.
//!
//! The dead replicas themselves are the record of failures, so a restart forgets nothing.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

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
