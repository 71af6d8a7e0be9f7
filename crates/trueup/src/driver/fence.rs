//! Whether this process may start a write.

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::internals::Safeguard;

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
    Stopped,
}

impl Fence {
    pub fn configure(&self, elected: bool) {
        *self.0.lock() = if elected { State::Standby } else { State::Open };
    }

    pub fn extend(&self, deadline: Instant) {
        let mut state = self.0.lock();
        if !matches!(*state, State::Stopped) {
            *state = State::Leading { deadline };
        }
    }

    pub fn stop(&self) {
        *self.0.lock() = State::Stopped;
    }

    pub fn is_open(&self) -> bool {
        match *self.0.lock() {
            State::Open => true,
            State::Leading { deadline } => {
                Instant::now() < deadline || !Safeguard::Deadline.is_on()
            }
            State::Standby | State::Stopped => false,
        }
    }

    pub fn is_standby(&self) -> bool {
        matches!(*self.0.lock(), State::Standby)
    }

    /// Completes when a leader's deadline passes without having been extended.
    pub async fn expired(&self) {
        loop {
            let state = *self.0.lock();
            match state {
                State::Leading { deadline } if Instant::now() < deadline => {
                    sleep_until(deadline).await
                }
                State::Leading { .. } if Safeguard::Deadline.is_on() => return,
                _ => std::future::pending().await,
            }
        }
    }
}
