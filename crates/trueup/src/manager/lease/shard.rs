//! Joining the shards that hold the Lease, keeping a share of the buckets, and leaving.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    sync::Arc,
};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use tokio::time::{Instant, sleep_until};

use super::{
    Link, Role,
    seat::Seat,
    shared::{self, Heartbeat, Shared},
};
use crate::{
    ShardBy,
    cluster::Trouble,
    engine::{Assignment, Election, Move, Orders, Table},
};

/// How a JSON patch whose test fails is answered.
const TEST_FAILED: u16 = 422;

pub struct Shard {
    seat: Arc<Seat>,
    by: ShardBy,
    /// For a Lease that no shards of this sort hold.
    election: Election,
    assignment: Assignment,
    heartbeats: u64,
    /// The holder that this process has last said it waits for.
    rival: Option<String>,
    was_deleted: bool,
}

impl Role for Shard {
    async fn acquire(&mut self) {
        let seat = self.seat.clone();
        loop {
            let next = Instant::now() + seat.settings.retry_period;
            let round = seat.attempt(self.join()).await;
            *seat.term.obstacle.lock() = round.as_ref().err().cloned();
            match round {
                Ok(Break(())) => return tracing::info!(by = %self.by, "joined the shards"),
                Ok(Continue(until)) => sleep_until(next.min(until)).await,
                Err(_) => sleep_until(next).await,
            }
        }
    }

    /// The first claim comes a period after the join. Replicas that start together have all joined
    /// by then, so none loads every object only to give most away.
    async fn hold(&mut self, mut link: Link) -> String {
        let seat = self.seat.clone();
        let mut next = Instant::now() + seat.settings.retry_period;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(next) => next = Instant::now().max(next + seat.settings.retry_period),
                Some(freed) = link.freed.recv() => self.assignment.free(freed),
            }
            match seat.attempt(self.renew(&link)).await {
                Ok(Break(reason)) => return reason,
                Ok(Continue(())) => {}
                Err(error) => *seat.term.obstacle.lock() = Some(error),
            }
        }
    }

    /// With the Lease went the record of who holds what. One with no table makes every replica stop,
    /// and makes whoever joins next wait until they all must have.
    async fn mourn(&mut self) {
        let claim = self.seat.election().decide(None, Instant::now(), self.seat.hub.now());
        if let (true, Move::Claim(spec)) = (self.was_deleted, claim) {
            _ = self.seat.write(Lease::default(), self.as_shards(spec)).await;
        }
    }

    async fn release(&mut self) -> Result<(), Trouble> {
        loop {
            let lease = self.seat.read().await?.unwrap_or_default();
            let Some(shared) = Shared::of(&lease, self.by) else { return Ok(()) };
            let Some(next) = self.assignment.leave(&shared.table) else { return Ok(()) };
            if self.swap(&shared, &next).await?.is_some() {
                return Ok(());
            }
        }
    }
}

impl Shard {
    pub fn new(seat: Arc<Seat>, by: ShardBy) -> Self {
        let assignment =
            Assignment::new(seat.id.clone(), seat.host.clone(), seat.settings.lease_duration);
        Self {
            election: seat.election(),
            seat,
            by,
            assignment,
            heartbeats: 0,
            rival: None,
            was_deleted: false,
        }
    }

    /// Ends once the table has this replica, or says when to try again at the latest.
    async fn join(&mut self) -> Result<ControlFlow<(), Instant>, Trouble> {
        let lease = self.seat.read().await?;
        let (spec, now) =
            (lease.as_ref().map(|lease| lease.spec.clone().unwrap_or_default()), Instant::now());
        let vacancy = self.election.decide(spec.as_ref(), now, self.seat.hub.now());
        let mut lease = lease.unwrap_or_default();
        let has_joined = match (self.look_at(&lease), vacancy) {
            (Some(shared), _) => {
                // Even if an earlier attempt has landed, only a write that is answered is a renewal.
                let next = self.assignment.plan(&shared.table, false, now);
                self.swap(&shared, next.as_ref().unwrap_or(&shared.table)).await?.is_some()
            }
            (None, Move::Claim(spec)) => {
                let alone = self.assignment.plan(&Table::default(), false, now).unwrap_or_default();
                shared::reset(&mut lease, &alone);
                match self.seat.write(lease, self.as_shards(spec)).await {
                    Err(trouble) if trouble.code() == Some(409) => false,
                    written => written.map(|_| true)?,
                }
            }
            (None, Move::Wait(until)) => {
                let rival = spec.and_then(|spec| spec.holder_identity);
                if std::mem::replace(&mut self.rival, rival) != self.rival {
                    let (holder, by) = (self.rival.as_deref(), self.by);
                    tracing::warn!(holder, "waiting: the lease's holder isn't sharded by {by}");
                }
                return Ok(Continue(until));
            }
        };
        if !has_joined {
            return Ok(Continue(now + self.seat.settings.retry_period / 10));
        }
        self.seat.renewed(now);
        Ok(Break(()))
    }

    /// Sends a heartbeat, and then any change that the table needs. Ends if the replica has no place.
    async fn renew(&mut self, link: &Link) -> Result<ControlFlow<String>, Trouble> {
        let (mut sent, by) = (Instant::now(), self.by);
        let patch = self.heartbeat().patch(by);
        let mut lease = match self.seat.patch(patch).await {
            Err(trouble) if trouble.code() == Some(404) => {
                self.was_deleted = true;
                return Ok(Break("it was deleted".into()));
            }
            Err(trouble) if trouble.code() == Some(TEST_FAILED) => {
                let lease = self.seat.read().await?.unwrap_or_default();
                return Shared::of(&lease, by).map_or(Ok(Break(taken(&lease))), |_| Err(trouble));
            }
            lease => lease?,
        };
        loop {
            let Some(shared) = self.look_at(&lease) else { return Ok(Break(taken(&lease))) };
            let Some(orders) = self.assignment.follow(&shared.table) else {
                return Ok(Break("the other replicas took this one for dead".into()));
            };
            self.seat.renewed(sent);
            if orders != Orders::default() {
                _ = link.orders.send(orders);
            }
            sent = Instant::now();
            let Some(next) = self.assignment.plan(&shared.table, true, sent) else {
                return Ok(Continue(()));
            };
            match self.swap(&shared, &next).await? {
                Some(swapped) => lease = swapped,
                None => return Ok(Continue(())),
            }
        }
    }

    /// `None` if another replica's change came first.
    async fn swap(&mut self, shared: &Shared, next: &Table) -> Result<Option<Lease>, Trouble> {
        let patch = shared.swap(next, &self.heartbeat());
        match self.seat.patch(patch).await {
            Err(trouble) if trouble.code() == Some(TEST_FAILED) => Ok(None),
            swapped => swapped.map(Some),
        }
    }

    fn look_at(&mut self, lease: &Lease) -> Option<Shared> {
        let shared = Shared::of(lease, self.by)?;
        self.assignment.listen(&shared.table, |id| shared.heartbeat_of(id), Instant::now());
        self.seat.term.table.lock().clone_from(&shared.table);
        Some(shared)
    }

    fn heartbeat(&mut self) -> Heartbeat<'_> {
        self.heartbeats += 1;
        Heartbeat { id: &self.seat.id, count: self.heartbeats, time: self.seat.hub.now() }
    }

    fn as_shards(&self, claim: LeaseSpec) -> LeaseSpec {
        LeaseSpec { holder_identity: Some(shared::holder(self.by)), ..claim }
    }
}

fn taken(lease: &Lease) -> String {
    let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref());
    format!("{:?} holds it, with no table that this replica is in", holder.unwrap_or_default())
}
