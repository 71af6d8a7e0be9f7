//! Stand-ins for Kubernetes' own controllers. Each looks at the server, and takes one step.

mod collector;
mod deployments;
mod hands;
mod jobs;
mod pods;
mod stateful_sets;
mod volumes;

use std::time::Duration;

use self::hands::Hands;
use crate::model::{Server, Unmodelled};

/// A sketch of one of Kubernetes' own controllers. All run unless [`Sim::without`](crate::Sim::without)
/// switches them off. Garbage is always collected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StandIn {
    /// The scheduler and the kubelet. Pods become ready, a Job's succeed, and deleted ones go.
    Pods,
    /// Deployments roll out through ReplicaSets, which make pods.
    Deployments,
    /// StatefulSets make and roll their pods in order, with their claims.
    StatefulSets,
    /// Jobs make pods, finish, and are collected after `ttlSecondsAfterFinished`.
    Jobs,
    /// Claims are bound, and grow when they ask to.
    Volumes,
}

/// Gives each a turn. Returns how soon one wants another, even if nothing changes.
pub fn round(server: &mut Server, off: &[StandIn]) -> Result<Option<Duration>, Unmodelled> {
    let mut hands = Hands::new(server);
    // Pods come first, so that a new one is pending for a round.
    let turns: [(_, fn(&mut Hands<'_>)); 5] = [
        (StandIn::Pods, pods::turn),
        (StandIn::Deployments, deployments::turn),
        (StandIn::StatefulSets, stateful_sets::turn),
        (StandIn::Jobs, jobs::turn),
        (StandIn::Volumes, volumes::turn),
    ];
    for (_, turn) in turns.into_iter().filter(|(stand_in, _)| !off.contains(stand_in)) {
        turn(&mut hands);
    }
    collector::turn(&mut hands);
    hands.finish()
}
