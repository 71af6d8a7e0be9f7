//! Whether this process may start a write.

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

#[derive(Default)]
pub struct Fence {
    state: Mutex<State>,
    has_lapsed: Notify,
}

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
        *self.state.lock() = if elected { State::Standby } else { State::Open };
    }

    pub fn extend(&self, deadline: Instant) {
        let mut state = self.state.lock();
        if !matches!(*state, State::Stopped { .. }) {
            *state = State::Leading { deadline };
        }
    }

    /// Brings the deadline forward to now.
    pub fn lapse(&self) {
        self.extend(Instant::now());
        self.has_lapsed.notify_waiters();
    }

    /// To be called once the writes of a hold that has lapsed have all ended.
    pub fn stand_by(&self) {
        let mut state = self.state.lock();
        if matches!(*state, State::Leading { .. }) {
            *state = State::Standby;
        }
    }

    /// Closes it for good.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        *state = State::Stopped { deadline: state.deadline() };
    }

    pub fn is_open(&self) -> bool {
        match *self.state.lock() {
            State::Open => true,
            State::Leading { deadline } => Instant::now() < deadline,
            State::Standby | State::Stopped { .. } => false,
        }
    }

    pub fn is_standby(&self) -> bool {
        matches!(*self.state.lock(), State::Standby)
    }

    /// Completes when a leader's deadline passes without having been extended.
    pub async fn expired(&self) {
        loop {
            let has_lapsed = self.has_lapsed.notified();
            let deadline = self.state.lock().deadline();
            match deadline {
                Some(deadline) if Instant::now() < deadline => {
                    _ = timeout_at(deadline, has_lapsed).await
                }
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
