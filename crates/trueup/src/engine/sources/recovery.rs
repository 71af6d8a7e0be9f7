//! What a watch does next, after whatever ended its last step.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use crate::engine::backoff;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// A watch that lasts this long was healthy, so what ends it starts a new run of failures.
pub const HEALTHY: Duration = Duration::from_secs(1);
/// How long past its timeout a watch may stay open before it is taken for dead.
pub const WATCH_MARGIN: Duration = Duration::from_secs(3);
/// How long watches may end on time and in silence before the server's history is checked anyway.
const LONGEST_TRUST: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Recovery {
    next: Next,
    /// How many steps there have been since the last healthy watch.
    failures: u32,
    /// When the server's history was last checked.
    checked: Option<Instant>,
    /// What ended the last step, unless a watch has been accepted since.
    last: Option<Setback>,
    is_watch_refused: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Next {
    /// List, and then watch.
    #[default]
    List,
    /// List one object, and then watch. The server may have been replaced, by one with an older
    /// history. A watch would not say so: it would wait in silence for the version that it was given.
    Probe,
    Watch,
    /// Open a watch only to see whether that is allowed again. A list would be stale at once.
    TryWatch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setback {
    /// The store's version is of no more use to the server.
    Expired,
    /// An event may have been lost.
    Garbled,
    Absent,
    Refused,
    /// Anything else, which time may mend.
    Passing,
}

impl Recovery {
    pub fn begin(&mut self) -> Next {
        self.failures = self.failures.saturating_add(1);
        if self.is_watch_refused { Next::TryWatch } else { self.next }
    }

    pub fn must_list(&mut self) {
        self.next = Next::List;
    }

    /// Whatever kept failing may have been mended, so the pauses start again from the shortest.
    pub fn hope(&mut self) {
        self.failures = 0;
    }

    /// A list or a probe has succeeded.
    pub fn checked(&mut self, now: Instant) {
        (self.next, self.checked) = (Next::Watch, Some(now));
    }

    pub fn watch_accepted(&mut self) {
        (self.last, self.is_watch_refused) = (None, false);
    }

    /// An accepted watch has ended, well or badly.
    pub fn watch_ended(&mut self, began: Instant, timeout: Duration, now: Instant) {
        if now - began >= HEALTHY {
            self.failures = 1;
        }
        let on_time = (timeout..timeout + WATCH_MARGIN).contains(&(now - began));
        if !on_time || self.checked.is_none_or(|checked| now - checked > LONGEST_TRUST) {
            self.next = Next::Probe;
        }
    }

    /// Returns whether this is to be believed. One refusal can be a token that has just expired, and
    /// one 404 a server that has yet to hear of a CRD, so it takes two in a row.
    pub fn set_back(&mut self, setback: Setback) -> bool {
        let is_lasting = self.last.replace(setback) == Some(setback);
        let was_watching = self.is_watch_refused || self.next == Next::Watch;
        match setback {
            Setback::Absent => self.is_watch_refused = false,
            Setback::Refused if is_lasting => self.is_watch_refused = was_watching,
            _ => {}
        }
        self.next = match setback {
            Setback::Expired | Setback::Garbled => Next::List,
            Setback::Absent | Setback::Refused if is_lasting => Next::List,
            _ if self.next == Next::List => Next::List,
            _ => Next::Probe,
        };
        is_lasting
    }

    /// How long to wait before the next step.
    pub fn pause(&self, random: &mut Rng) -> Option<Duration> {
        (self.failures > 1).then(|| backoff(self.failures - 1, FIRST_RETRY, LONGEST_RETRY, random))
    }
}

#[cfg(test)]
mod tests {
    use super::{Next::*, Setback::*, *};

    const MINUTE: Duration = Duration::from_secs(60);

    /// Has listed, and is about to watch.
    fn listed() -> (Recovery, Instant) {
        let (mut recovery, now) = (Recovery::default(), Instant::now());
        assert_eq!(recovery.begin(), List);
        recovery.checked(now);
        (recovery, now)
    }

    #[test]
    fn only_a_watch_that_ends_on_time_is_resumed_without_a_probe_and_not_for_ever() {
        for (began, lasted, next) in
            [(0, 60, Watch), (0, 5, Probe), (0, 63, Probe), (600, 60, Probe)]
        {
            let (mut recovery, now) = listed();
            let began = now + Duration::from_secs(began);
            recovery.watch_ended(began, MINUTE, began + Duration::from_secs(lasted));
            assert_eq!(recovery.pause(&mut Rng::with_seed(0)), None);
            assert_eq!(recovery.begin(), next, "after {lasted} s");
        }
    }

    #[test]
    fn a_list_follows_only_what_may_have_lost_events() {
        for (setback, next) in
            [(Expired, List), (Garbled, List), (Passing, Probe), (Refused, Probe), (Absent, Probe)]
        {
            let (mut recovery, _) = listed();
            assert!(!recovery.set_back(setback));
            assert_eq!(recovery.begin(), next, "{setback:?}");
        }
    }

    #[test]
    fn a_refused_watch_must_be_accepted_before_the_store_is_listed_again() {
        let (mut recovery, now) = listed();
        assert!(!recovery.set_back(Refused));
        assert_eq!(recovery.begin(), Probe);
        recovery.checked(now);
        assert!(recovery.set_back(Refused));
        for setback in [Refused, Passing, Refused] {
            assert_eq!(recovery.begin(), TryWatch);
            recovery.set_back(setback);
        }
        recovery.watch_accepted();
        assert_eq!(recovery.begin(), List);
    }

    #[test]
    fn pauses_double_to_a_limit_until_there_is_hope() {
        let (mut recovery, mut random) = (Recovery::default(), Rng::with_seed(0));
        let pauses = [(); 20].map(|()| {
            assert_eq!(recovery.begin(), List);
            recovery.set_back(Absent);
            recovery.pause(&mut random)
        });
        assert!(pauses[0].is_none() && pauses[..8].is_sorted());
        assert!((LONGEST_RETRY..=LONGEST_RETRY * 5 / 4).contains(&pauses[19].unwrap()));
        recovery.hope();
        recovery.begin();
        assert_eq!(recovery.pause(&mut random), None);
    }
}
