//! One controller's own limits, which come before the manager's settings.

use std::time::Duration;

use super::Controller;
use crate::{Settings, engine::Pacing};

#[derive(Debug, Default)]
pub struct Limits {
    concurrency: Option<usize>,
    timeout: Option<Duration>,
    backoff: Option<(Duration, Duration)>,
    min_interval: Duration,
    rate: Option<(usize, Duration)>,
    pub is_guest: bool,
}

impl Controller {
    /// Runs up to this many passes at once, in place of [`Settings::concurrency`].
    pub fn concurrency(mut self, passes: usize) -> Self {
        self.limits.concurrency = Some(passes);
        self
    }

    /// Cancels and retries a pass that takes longer, in place of [`Settings::pass_timeout`].
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.limits.timeout = Some(timeout);
        self
    }

    /// Retries a failing key after about `first`, and doubles the pause up to `longest`. By default
    /// these are 5 ms and [`Settings::max_backoff`].
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.limits.backoff = Some((first, longest));
        self
    }

    /// Starts a key's passes at least this far apart, so that a storm of changes becomes a few
    /// passes. A change after a quiet spell is still handled at once.
    pub fn min_interval(mut self, interval: Duration) -> Self {
        self.limits.min_interval = interval;
        self
    }

    /// Starts at most this many passes in any `period`, over all keys, for a reconciler that calls
    /// an outside service. A key that waits for its turn holds no worker.
    pub fn rate_limit(mut self, passes: usize, period: Duration) -> Self {
        self.limits.rate = Some((passes, period));
        self
    }
}

impl Limits {
    pub fn pacing(&self, settings: &Settings) -> Pacing {
        let default = (Pacing::default().first_backoff, settings.max_backoff);
        let (first_backoff, max_backoff) = self.backoff.unwrap_or(default);
        let concurrency = self.concurrency.unwrap_or(settings.concurrency);
        // A limit that someone has chosen is kept exactly.
        let is_default =
            self.concurrency.is_none() && concurrency == Settings::default().concurrency;
        Pacing {
            concurrency,
            spare: if is_default { concurrency / 4 } else { 0 },
            first_backoff,
            max_backoff,
            min_interval: self.min_interval,
            rate: self.rate,
            is_guest: self.is_guest,
        }
    }

    pub fn timeout(&self, settings: &Settings) -> Duration {
        self.timeout.unwrap_or(settings.pass_timeout)
    }

    pub fn check(&self) -> Result<(), String> {
        let rule = match *self {
            Self { concurrency: Some(0), .. } => "the concurrency must be at least 1",
            Self { timeout: Some(Duration::ZERO), .. } => "the timeout must be above zero",
            Self { backoff: Some((first, longest)), .. } if first.is_zero() || first > longest => {
                "the first backoff must be above zero, and no more than the longest"
            }
            Self { rate: Some((0, _) | (_, Duration::ZERO)), .. } => {
                "a rate limit needs at least 1 pass, and a period above zero"
            }
            _ => return Ok(()),
        };
        Err(rule.into())
    }
}
