use std::time::Duration;

/// What a successful pass asks for next.
///
/// Whatever it asks, a change to anything that the pass read wakes the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Action {
    pub(crate) after: Option<Duration>,
    /// The pass has failed for good. The pause stands in for a backoff, so the key's own writes don't
    /// cut it short.
    pub(crate) firm: bool,
}

impl Action {
    /// What follows an error that no retry mends: a wait for a change, or a second look in case a
    /// policy has changed.
    pub(crate) const FAILED: Self = Self { after: Some(Duration::from_secs(60)), firm: true };

    /// Rest until something that the pass read changes.
    pub fn await_change() -> Self {
        Self { after: None, firm: false }
    }

    /// Run again after `delay` at the latest. The next pass cancels the timer, whatever causes it.
    pub fn requeue(delay: Duration) -> Self {
        Self { after: Some(delay), firm: false }
    }

    /// Run again at once.
    ///
    /// A key's own [`set_status`](crate::AnyContext::set_status) doesn't wake it, so this is how a
    /// reconciler that keeps its phase in the status moves on to the next one.
    pub fn again() -> Self {
        Self::requeue(Duration::ZERO)
    }

    pub(crate) fn describe(self) -> String {
        match self.after {
            Some(delay) if self.firm => format!("failed; requeue after {delay:?}"),
            None => "await change".into(),
            Some(Duration::ZERO) => "again".into(),
            Some(delay) => format!("requeue after {delay:?}"),
        }
    }
}
