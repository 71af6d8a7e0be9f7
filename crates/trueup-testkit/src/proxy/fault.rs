//! What can happen to a request, and the rules that make it happen.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Match, Request};
use crate::{Result, Revision, wait};

/// What happens to a request.
///
/// A request that has reached the proxy goes on without its client, as one in a real network would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The server handles it, and the connection is cut before the reply.
    LoseReply,
    /// It is answered 504 at once, and reaches the server after this long, or when the rule is removed.
    CommitLate(Duration),
    /// It is answered 504, and never reaches the server.
    TimeOut,
    /// The connection is cut, and it never reaches the server.
    Cut,
    /// It reaches the server after this long.
    DelayRequest(Duration),
    /// The server handles it at once, and the reply takes this long.
    DelayReply(Duration),
    /// It reaches the server when the rule is removed.
    HoldRequest,
    /// The server handles it at once, and the reply comes when the rule is removed.
    HoldReply,
    /// It hangs, and never reaches the server. Removing the rule cuts the connection.
    Block,
    /// It is answered with a `Status` of this code, such as 410 or 500, and never reaches the server.
    Status(u16),
    /// It is answered as priority and fairness would: 429 in plain text, with this `Retry-After`,
    /// rounded up to seconds.
    Throttle(Duration),
    /// A get or list that allows staleness is answered as of this revision, and a watch that may begin
    /// at any revision begins at this one. Others are left alone.
    /// etcd keeps a revision for at least five minutes.
    StaleRead(Revision),
}

/// A fault in force, from [`Proxy::inject`](crate::Proxy::inject). Dropping this leaves it in force.
#[derive(Clone, Debug)]
pub struct Rule(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    requests: Match,
    fault: Fault,
    /// Whether a hit also starts holding the events of the request's resource.
    holds_events: bool,
    hits: watch::Sender<usize>,
    removed: CancellationToken,
}

impl Rule {
    /// How many requests have met the fault. One that a fault lets through to the server before it
    /// strikes counts once the server has answered.
    pub fn hits(&self) -> usize {
        *self.0.hits.borrow()
    }

    /// Waits, for up to a minute, until there have been `n` [`hits`](Self::hits).
    ///
    /// With [`Fault::HoldReply`] on the k-th write, that is the moment to kill a controller which has
    /// made a write and doesn't know it.
    pub async fn until_hits(&self, n: usize) -> Result<()> {
        let what = || format!("{n} hits of {:?} on {:?}", self.0.fault, self.0.requests);
        wait::until(&self.0.hits, what, |&hits| if hits >= n { Ok(()) } else { Err(hits) }).await
    }

    /// Ends the fault, and releases the requests that it holds.
    pub fn remove(&self) {
        self.0.removed.cancel();
    }

    pub(super) fn fault(&self) -> Fault {
        self.0.fault
    }

    pub(super) fn holds_events(&self) -> bool {
        self.0.holds_events
    }

    pub(super) fn hit(&self) {
        self.0.hits.send_modify(|hits| *hits += 1);
    }

    pub(super) async fn removed(&self) {
        self.0.removed.cancelled().await;
    }
}

/// The rules in force, each with how many requests have passed its tests.
#[derive(Debug, Default)]
pub(super) struct Rules(Vec<(Rule, usize)>);

impl Rules {
    pub fn add(&mut self, requests: Match, fault: Fault, holds_events: bool) -> Rule {
        let requests = match fault {
            Fault::StaleRead(revision) => {
                requests.when(move |request| super::stale::allows(request, revision))
            }
            _ => requests,
        };
        let rule = Rule(Arc::new(Inner {
            requests,
            fault,
            holds_events,
            hits: Default::default(),
            removed: Default::default(),
        }));
        self.0.push((rule.clone(), 0));
        rule
    }

    /// Every rule counts the request; the oldest that chooses it applies.
    pub fn choose(&mut self, request: &Request) -> Option<Rule> {
        self.0.retain(|(rule, _)| !rule.0.removed.is_cancelled());
        let mut chosen = None;
        for (rule, passed) in &mut self.0 {
            if rule.0.requests.chooses(request, passed) {
                chosen.get_or_insert_with(|| rule.clone());
            }
        }
        chosen
    }
}
