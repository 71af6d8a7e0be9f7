//! What the harness is told.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

pub fn note(word: &str, numbers: &[usize]) {
    let now = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).expect("the clock exists"));
    let numbers = String::from_iter(numbers.iter().map(|number| format!(" {number}")));
    println!("{word} {}{numbers}", now.as_secs_f64());
}
