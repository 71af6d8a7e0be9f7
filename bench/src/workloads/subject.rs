//! The notes that the `subject` program prints, and figures made of many times.

use std::time::Duration;

use anyhow::{Result, ensure};
use nix::time::{ClockId, clock_gettime};

use crate::running::Running;

pub struct Note {
    /// On the clock of [`now`].
    pub at: f64,
    pub numbers: Vec<usize>,
}

/// Seconds on a clock that all processes share.
pub fn now() -> Result<f64> {
    Ok(Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).as_secs_f64())
}

/// The notes so far that begin with `word`, in order.
pub fn notes(running: &Running, word: &str) -> Vec<Note> {
    let parse = |line: &str| {
        // The last line may be half written.
        let mut fields = line.strip_suffix('\n')?.split(' ');
        fields.next().filter(|first| *first == word)?;
        let at = fields.next()?.parse().ok()?;
        Some(Note { at, numbers: fields.map(|field| field.parse().ok()).collect::<Option<_>>()? })
    };
    running.process.output().split_inclusive('\n').filter_map(parse).collect()
}

/// Waits until there are `count` notes that begin with `word`, and returns them.
pub async fn until_notes(running: &mut Running, word: &str, count: usize) -> Result<Vec<Note>> {
    let noted = running.until(async |running| Ok(notes(running, word).len() >= count)).await?;
    ensure!(noted, "no note {count} of {word:?} within the caps:\n{}", running.process.output());
    Ok(notes(running, word))
}

/// The least of `values` that `percent` in a hundred of them don't exceed.
pub fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100) - 1]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_one_of_the_values() {
        let values = Vec::from_iter((1..=200).rev().map(f64::from));
        assert_eq!([50, 99, 100].map(|percent| percentile(&values, percent)), [100., 198., 200.]);
        assert_eq!(percentile(&[7.0], 50), 7.0);
    }
}
