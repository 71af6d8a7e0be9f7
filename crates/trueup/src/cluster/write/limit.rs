//! Keeping a controller's writes to a few connections.
//!
//! Each write on the wire takes a connection, and a new one costs both ends a TLS handshake. Without
//! turns, handshakes are a tenth of the work of a burst.

use std::{pin::pin, time::Duration};

use tokio::{sync::Semaphore, time::timeout};

/// A write that takes longer gives up its turn, so that a slow webhook holds up no other key for long.
const LONGEST_TURN: Duration = Duration::from_millis(250);

pub struct WriteLimit(Semaphore);

impl WriteLimit {
    pub fn new(at_once: usize) -> Self {
        Self(Semaphore::new(at_once.min(Semaphore::MAX_PERMITS)))
    }

    pub async fn take<T>(&self, write: impl Future<Output = T>) -> T {
        let (turn, mut write) = (self.0.acquire().await, pin!(write));
        if let Ok(result) = timeout(LONGEST_TURN, &mut write).await {
            return result;
        }
        drop(turn);
        write.await
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::pending};

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_write_waits_its_turn_but_not_for_one_that_is_stuck() {
        let (turns, sent) = (WriteLimit::new(1), Cell::new(false));
        let mut stuck = pin!(turns.take(pending::<()>()));
        let mut next = pin!(turns.take(async { sent.set(true) }));
        assert_eq!([stuck.as_mut().now_or_never(), next.as_mut().now_or_never()], [None, None]);
        assert!(!sent.get());
        tokio::select! {
            () = stuck => unreachable!(),
            () = next => assert!(sent.get()),
        }
    }
}
