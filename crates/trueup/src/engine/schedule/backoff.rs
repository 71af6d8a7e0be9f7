use std::time::Duration;

use fastrand::Rng;

/// The pause after `failures` failures in a row: `first`, doubling up to `longest`, and then up to
/// a quarter more, so that those who failed together don't retry together.
pub fn backoff(failures: u32, first: Duration, longest: Duration, random: &mut Rng) -> Duration {
    let pause = first.saturating_mul(1 << failures.saturating_sub(1).min(31)).min(longest);
    pause.saturating_add((pause / 4).mul_f64(random.f64()))
}
