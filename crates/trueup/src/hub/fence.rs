//! Whether this process may start a write.

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

#[derive(Default)]
pub struct Fence(Mutex<State>);

#[derive(Clone, Copy, Default)]
enum State {
    /// There is no election.
    #[default]
    Open,
    Standby,
    Leading {
        deadline: Instant,
    },
    /// A request that is still waiting for a connection stays bound by the last deadline.
    Stopped {
        deadline: Option<Instant>,
    },
}

impl Fence {
    pub fn configure(&self, elected: bool) {
        *self.0.lock() = if elected { State::Standby } else { State::Open };
    }

    pub fn extend(&self, deadline: Instant) {
        let mut state = self.0.lock();
        if !matches!(*state, State::Stopped { .. }) {
            *state = State::Leading { deadline };
        }
    }

    pub fn stop(&self) {
        let mut state = self.0.lock();
        *state = State::Stopped { deadline: state.deadline() };
    }

    pub fn is_open(&self) -> bool {
        match *self.0.lock() {
            State::Open => true,
            State::Leading { deadline } => Instant::now() < deadline,
            State::Standby | State::Stopped { .. } => false,
        }
    }

    pub fn is_standby(&self) -> bool {
        matches!(*self.0.lock(), State::Standby)
    }

    /// Completes when a leader's deadline passes without having been extended.
    pub async fn expired(&self) {
        loop {
            let deadline = self.0.lock().deadline();
            match deadline {
                Some(deadline) if Instant::now() < deadline => sleep_until(deadline).await,
                Some(_) => return,
                None => std::future::pending().await,
            }
        }
    }
}

impl State {
    fn deadline(self) -> Option<Instant> {
        match self {
            Self::Leading { deadline } => Some(deadline),
            Self::Stopped { deadline } => deadline,
            Self::Open | Self::Standby => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_stop_does_not_lift_the_deadline() {
        let fence = Fence::default();
        fence.extend(Instant::now() - Duration::from_millis(1));
        fence.stop();
        assert_eq!(fence.expired().now_or_never(), Some(()));
    }
}
