//! Who may lead, by the rules that client-go follows.
//!
//! Times written in a Lease are never compared with this process's clock. A lease has run out
//! when it has stayed unchanged for its duration, as measured here.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime};
use tokio::time::Instant;

pub struct Election {
    identity: String,
    duration: Duration,
    /// The lease as last seen, and since when it has looked like that.
    seen: Option<(LeaseSpec, Instant)>,
}

#[derive(Debug, PartialEq)]
pub enum Move {
    /// Write this, on condition that the lease is still as it was seen.
    Claim(LeaseSpec),
    /// Another process leads, until then at least.
    Wait(Instant),
}

impl Election {
    pub fn new(identity: String, duration: Duration) -> Self {
        Self { identity, duration, seen: None }
    }

    /// Decides from the lease's current state. A deleted lease is judged by its last one, since
    /// its holder doesn't know yet.
    pub fn decide(&mut self, lease: Option<&LeaseSpec>, now: Instant, wall: Timestamp) -> Move {
        if let Some(lease) = lease
            && self.seen.as_ref().is_none_or(|(seen, _)| seen != lease)
        {
            self.seen = Some((lease.clone(), now));
        }
        let (mut lease, since) = self.seen.clone().unwrap_or((LeaseSpec::default(), now));
        let holder = lease.holder_identity.as_deref().unwrap_or_default();
        if holder != self.identity {
            let seconds = u64::try_from(lease.lease_duration_seconds.unwrap_or(0)).unwrap_or(0);
            let expiry = since + Duration::from_secs(seconds);
            if !holder.is_empty() && now < expiry {
                return Move::Wait(expiry);
            }
            lease.holder_identity = Some(self.identity.clone());
            lease.acquire_time = Some(MicroTime(wall));
            lease.lease_transitions =
                Some(lease.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        lease.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);
        lease.renew_time = Some(MicroTime(wall));
        Move::Claim(lease)
    }

    /// What to write in order to hand the lease over at once, if it is this process's.
    pub fn resign(&self, lease: &LeaseSpec) -> Option<LeaseSpec> {
        let vacant = || LeaseSpec {
            holder_identity: None,
            lease_duration_seconds: Some(1),
            ..lease.clone()
        };
        (lease.holder_identity.as_ref() == Some(&self.identity)).then(vacant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(15);

    fn claim(election: &mut Election, lease: Option<&LeaseSpec>, now: Instant) -> LeaseSpec {
        match election.decide(lease, now, Timestamp::UNIX_EPOCH) {
            Move::Claim(lease) => lease,
            Move::Wait(_) => panic!("the lease should be free"),
        }
    }

    #[test]
    fn a_standby_waits_a_whole_lease_by_its_own_clock_even_if_the_lease_is_deleted() {
        let now = Instant::now();
        let held = claim(&mut Election::new("a".into(), LEASE), None, now);
        let mut standby = Election::new("b".into(), LEASE);
        assert_eq!(standby.decide(Some(&held), now, Timestamp::MAX), Move::Wait(now + LEASE));
        assert_eq!(standby.decide(None, now + LEASE / 2, Timestamp::MAX), Move::Wait(now + LEASE));
        let taken = claim(&mut standby, Some(&held), now + LEASE);
        assert_eq!(
            (taken.holder_identity.as_deref(), taken.lease_transitions),
            (Some("b"), Some(1))
        );
    }

    #[test]
    fn only_the_holder_can_resign_and_its_lease_is_free_at_once() {
        let now = Instant::now();
        let (mut a, mut b) = (Election::new("a".into(), LEASE), Election::new("b".into(), LEASE));
        let held = claim(&mut a, None, now);
        assert_eq!(b.resign(&held), None);
        claim(&mut b, a.resign(&held).as_ref(), now);
    }
}
