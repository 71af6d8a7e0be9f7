//! Reading kube-runtime's `Action`, which shows its delay only in its `Debug` form.

use std::time::Duration;

use super::Action;

/// # Panics
///
/// If that form has changed, rather than lose a requeue.
pub fn delay_of(action: &Action) -> Option<Duration> {
    if *action == Action::await_change() {
        return None;
    }
    let delay = parse(&format!("{action:?}")).filter(|delay| Action::requeue(*delay) == *action);
    Some(delay.expect("this version of kube-runtime is newer than trueup-kube"))
}

fn parse(debug: &str) -> Option<Duration> {
    let (_, text) = debug.split_once("Some(")?;
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let places = [("s", 9), ("ms", 6), ("µs", 3), ("ns", 0)]
        .into_iter()
        .find(|(name, _)| unit.starts_with(name))?
        .1;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    Some(Duration::from_nanos_u128(format!("{whole}{fraction:0<places$}").parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_delay_is_read_exactly() {
        assert_eq!(delay_of(&Action::await_change()), None);
        let delays = [0, 7, 1_500, 20_000_001, 300_000_000_000].map(Duration::from_nanos);
        for delay in delays.into_iter().chain([Duration::MAX]) {
            assert_eq!(delay_of(&Action::requeue(delay)), Some(delay));
        }
    }
}
