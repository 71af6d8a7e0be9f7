//! Winning, renewing and handing over the Lease, as a single leader.

use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::{Instant, sleep_until};

use super::{Link, Role, seat::Seat};
use crate::{
    cluster::Trouble,
    engine::{Election, Move, Orders},
    types::buckets::FIRST,
};

pub struct Candidate {
    seat: Arc<Seat>,
    election: Election,
    /// The Lease as this process last wrote it, unless a later request failed.
    held: Option<Lease>,
}

enum Round {
    /// The claim that was sent at this time succeeded.
    Won(Instant),
    Taken {
        holder: String,
        until: Instant,
    },
}

impl Role for Candidate {
    async fn acquire(&mut self) {
        let settings = &self.seat.settings;
        // A standby that is ready to work is of little use if it hears late that it may.
        let pause = settings.retry_period / if settings.warm_standby { 10 } else { 1 };
        loop {
            let next = Instant::now() + pause;
            let round = self.round().await;
            *self.seat.term.obstacle.lock() = round.as_ref().err().cloned();
            match round {
                Ok(Round::Won(sent)) => {
                    self.seat.renewed(sent);
                    tracing::info!(lease = self.seat.settings.name, "won the lease");
                    return;
                }
                Ok(Round::Taken { until, .. }) => sleep_until(next.min(until)).await,
                Err(_) => sleep_until(next).await,
            }
        }
    }

    async fn hold(&mut self, link: Link) -> String {
        _ = link.orders.send(Orders { take: [FIRST].into(), ..Orders::default() });
        let mut next = Instant::now();
        loop {
            next = Instant::now().max(next + self.seat.settings.retry_period);
            sleep_until(next).await;
            match self.round().await {
                Ok(Round::Won(sent)) => self.seat.renewed(sent),
                Ok(Round::Taken { holder, .. }) => return format!("{holder:?} holds it"),
                Err(error) => *self.seat.term.obstacle.lock() = Some(error),
            }
        }
    }

    async fn release(&mut self) -> Result<(), Trouble> {
        loop {
            let lease = self.seat.read().await?.unwrap_or_default();
            let resigned = lease.spec.as_ref().and_then(|spec| self.election.resign(spec));
            let Some(spec) = resigned else { return Ok(()) };
            match self.seat.write(lease, spec).await {
                // The last renewal may have been on its way still.
                Err(trouble) if trouble.code() == Some(409) => {}
                written => return written.map(drop),
            }
        }
    }
}

impl Candidate {
    pub fn new(seat: Arc<Seat>) -> Self {
        Self { election: seat.election(), seat, held: None }
    }

    async fn round(&mut self) -> Result<Round, String> {
        let seat = self.seat.clone();
        let claim = async {
            match self.claim().await {
                // Someone else wrote the Lease, so look at what they wrote.
                Err(trouble) if matches!(trouble.code(), Some(404 | 409)) => self.claim().await,
                result => result,
            }
        };
        seat.attempt(claim).await
    }

    async fn claim(&mut self) -> Result<Round, Trouble> {
        let lease = match self.held.take() {
            Some(held) => Some(held),
            None => self.seat.read().await?,
        };
        let (spec, now) =
            (lease.as_ref().map(|lease| lease.spec.clone().unwrap_or_default()), Instant::now());
        match self.election.decide(spec.as_ref(), now, self.seat.hub.now()) {
            Move::Wait(until) => Ok(Round::Taken {
                holder: spec.and_then(|spec| spec.holder_identity).unwrap_or_default(),
                until,
            }),
            Move::Claim(spec) => {
                self.held = Some(self.seat.write(lease.unwrap_or_default(), spec).await?);
                Ok(Round::Won(now))
            }
        }
    }
}
