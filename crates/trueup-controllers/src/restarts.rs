//! Spacing out the replacements of a named pod that keeps failing.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};

const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(5);
/// A replacement that has lasted this long shows that the manifest works.
const FORGOTTEN: SignedDuration = SignedDuration::from_mins(10);

/// How often each pod has lately been replaced, and when last. A new process starts afresh.
#[derive(Default)]
pub struct Restarts(Mutex<HashMap<String, (u32, Timestamp)>>);

impl Restarts {
    /// Counts a replacement of `pod`, or says how much longer it must wait.
    pub fn admit(&self, pod: String, now: Timestamp) -> Result<(), Duration> {
        let mut pods = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        pods.retain(|_, (_, last)| now.duration_since(*last) < FORGOTTEN);
        let (count, last) = pods.entry(pod).or_insert((0, now));
        let pause = SignedDuration::from_secs((1 << (*count).min(16)) - 1).min(LONGEST_PAUSE);
        let left = pause - now.duration_since(*last);
        if left.is_positive() {
            return Err(left.unsigned_abs());
        }
        (*count, *last) = (*count + 1, now);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_replacement_is_at_once_and_the_pauses_then_double() {
        let restarts = Restarts::default();
        let waits = [0, 0, 1, 1, 4, 4, 700].map(|second| {
            let admitted = restarts.admit("web".into(), Timestamp::from_second(second).unwrap());
            admitted.err().map_or(0, |wait| wait.as_secs())
        });
        assert_eq!(waits, [0, 1, 0, 3, 0, 7, 0]);
    }
}
