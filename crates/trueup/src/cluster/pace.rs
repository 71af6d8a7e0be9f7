//! Spacing out requests of which there may be thousands at once.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

pub struct Pace {
    gap: Duration,
    /// The time of the last turn that was given out.
    last: Mutex<Option<Instant>>,
}

impl Pace {
    pub fn per_second(turns: u32) -> Self {
        Self { gap: Duration::from_secs(1) / turns, last: Mutex::default() }
    }

    pub async fn wait(&self) {
        let now = Instant::now();
        let turn = {
            let mut last = self.last.lock();
            let turn = last.map_or(now, |last| now.max(last + self.gap));
            *last.insert(turn)
        };
        if turn > now {
            sleep_until(turn).await;
        }
    }
}
