//! The limits on how many of a controller's passes run, and how often.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

/// A longer wait is as good as never, and could overflow an `Instant`.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

#[derive(Clone, Copy)]
pub struct Pacing {
    pub concurrency: usize,
    /// How many more may run, each for a tenant that would have none.
    pub spare: usize,
    pub first_backoff: Duration,
    pub max_backoff: Duration,
    /// The least time between the starts of a key's passes.
    pub min_interval: Duration,
    /// At most this many passes start in any period of this length.
    pub rate: Option<(usize, Duration)>,
    /// The reconciler was written for another runtime. A change to a root doesn't wake its key.
    pub is_guest: bool,
}

/// The starts that still count against a rate.
pub struct Window {
    rate: Option<(usize, Duration)>,
    /// When each stops counting.
    ends: VecDeque<Instant>,
}

impl Default for Pacing {
    fn default() -> Self {
        let (concurrency, max_backoff, min_interval, rate) = Default::default();
        Self {
            concurrency,
            spare: 0,
            is_guest: false,
            first_backoff: Duration::from_millis(5),
            max_backoff,
            min_interval,
            rate,
        }
    }
}

impl Window {
    pub fn new(rate: Option<(usize, Duration)>) -> Self {
        Self { rate, ends: VecDeque::new() }
    }

    pub fn is_open(&mut self, now: Instant) -> bool {
        self.ends.drain(..self.ends.partition_point(|end| *end <= now));
        self.opening().is_none()
    }

    pub fn admit(&mut self, now: Instant) {
        self.ends.extend(self.rate.map(|(_, period)| after(now, period)));
    }

    /// When it will have room, if it was full when last asked.
    pub fn opening(&self) -> Option<Instant> {
        let (most, _) = self.rate?;
        self.ends.front().copied().filter(|_| self.ends.len() >= most)
    }
}

pub fn after(now: Instant, wait: Duration) -> Instant {
    now + wait.min(LONGEST_WAIT)
}
