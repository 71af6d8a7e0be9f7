//! Winning, renewing and handing over the Lease.
//!
//! Its requests go straight to the transport, which opens a connection for each request that has
//! none free. No number of writes can therefore hold up a renewal.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Resource, core::Request};
use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    LeaderElection,
    cluster::{Trouble, transport::Transport},
    engine::{Election, Move},
    hub::{Hub, Term},
    names,
    sync::Registry,
};

pub struct Candidate {
    hub: Arc<Hub>,
    term: Arc<Term>,
    transport: Transport,
    settings: LeaderElection,
    leases: Request,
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

impl Candidate {
    pub fn new(registry: &Registry, transport: Transport, settings: LeaderElection) -> Self {
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        let identity = format!(
            "{host}_{}",
            names::hash(registry.hub.random(|random| random.u128(..)).to_be_bytes())
        );
        let namespace = settings.namespace.as_deref().unwrap_or(transport.default_namespace());
        let leases = Request::new(Lease::url_path(&(), Some(namespace)));
        Self {
            election: Election::new(identity, settings.lease_duration),
            hub: registry.hub.clone(),
            term: registry.term.clone(),
            transport,
            settings,
            leases,
            held: None,
        }
    }

    /// Waits as a standby, and returns once this process leads.
    pub async fn acquire(&mut self) {
        tracing::info!(lease = self.settings.name, "waiting for the lease");
        loop {
            let next = Instant::now() + self.settings.retry_period;
            let round = self.round().await;
            *self.term.obstacle.lock() = round.as_ref().err().cloned();
            match round {
                Ok(Round::Won(sent)) => {
                    self.term.fence.extend(sent + self.settings.renew_deadline);
                    tracing::info!(lease = self.settings.name, "won the lease");
                    return;
                }
                Ok(Round::Taken { until, .. }) => sleep_until(next.min(until)).await,
                Err(_) => sleep_until(next).await,
            }
        }
    }

    /// Renews until the lease is lost, and says how it was.
    pub async fn hold(&mut self) -> String {
        let term = self.term.clone();
        let mut last_error = "the process was suspended".to_owned();
        let renew = async {
            let mut next = Instant::now();
            loop {
                next = Instant::now().max(next + self.settings.retry_period);
                sleep_until(next).await;
                match self.round().await {
                    Ok(Round::Won(sent)) => {
                        self.term.fence.extend(sent + self.settings.renew_deadline)
                    }
                    Ok(Round::Taken { holder, .. }) => return format!("{holder:?} holds it"),
                    Err(error) => last_error = error,
                }
            }
        };
        let lost = tokio::select! {
            biased;
            () = term.fence.expired() => None,
            reason = renew => Some(reason),
        };
        term.fence.stop();
        lost.unwrap_or_else(|| {
            format!("no renewal succeeded within {:?}: {last_error}", self.settings.renew_deadline)
        })
    }

    /// Lets a standby take over at once.
    pub async fn release(&mut self) {
        let release = async {
            let lease = self.read().await?.unwrap_or_default();
            let Some(spec) = lease.spec.as_ref().and_then(|spec| self.election.resign(spec)) else {
                return Ok(());
            };
            self.write(lease, spec).await.map(drop)
        };
        match timeout(self.settings.retry_period * 2, release).await {
            Ok(Ok(())) => tracing::info!(lease = self.settings.name, "released the lease"),
            Ok(Err(error)) => tracing::warn!(%error, "cannot release the lease"),
            Err(_) => tracing::warn!("cannot release the lease: the server doesn't answer"),
        }
    }

    async fn round(&mut self) -> Result<Round, String> {
        // A request that hangs must leave time for another before the deadline.
        let limit = self.settings.renew_deadline / 2;
        let claim = async {
            match self.claim().await {
                // Someone else wrote the Lease, so look at what they wrote.
                Err(trouble) if matches!(trouble.code(), Some(404 | 409)) => self.claim().await,
                result => result,
            }
        };
        let result = match timeout(limit, claim).await {
            Ok(result) => result.map_err(|trouble| trouble.to_string()),
            Err(_) => Err(format!("no reply within {limit:?}")),
        };
        let result = result.map_err(|error| format!("Lease {}: {error}", self.settings.name));
        result.inspect_err(|error| tracing::warn!(error, "cannot claim the lease: retrying"))
    }

    async fn claim(&mut self) -> Result<Round, Trouble> {
        let lease = match self.held.take() {
            Some(held) => Some(held),
            None => self.read().await?,
        };
        let (spec, now) =
            (lease.as_ref().map(|lease| lease.spec.clone().unwrap_or_default()), Instant::now());
        match self.election.decide(spec.as_ref(), now, self.hub.now()) {
            Move::Wait(until) => Ok(Round::Taken {
                holder: spec.and_then(|spec| spec.holder_identity).unwrap_or_default(),
                until,
            }),
            Move::Claim(spec) => {
                self.held = Some(self.write(lease.unwrap_or_default(), spec).await?);
                Ok(Round::Won(now))
            }
        }
    }

    async fn read(&self) -> Result<Option<Lease>, Trouble> {
        match self.send(self.leases.get(&self.settings.name, &Default::default())).await {
            Err(trouble) if trouble.code() == Some(StatusCode::NOT_FOUND.as_u16()) => Ok(None),
            result => result.map(Some),
        }
    }

    async fn write(&self, mut lease: Lease, spec: LeaseSpec) -> Result<Lease, Trouble> {
        lease.metadata.name = Some(self.settings.name.clone());
        lease.spec = Some(spec);
        let body = serde_json::to_vec(&lease).map_err(Trouble::garbled)?;
        match lease.metadata.resource_version {
            Some(_) => {
                self.send(self.leases.replace(&self.settings.name, &Default::default(), body)).await
            }
            None => self.send(self.leases.create(&Default::default(), body)).await,
        }
    }

    async fn send(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Lease, Trouble> {
        let request = request.map_err(Trouble::garbled)?.map(Bytes::from);
        let reply = self.transport.fetch(&request, self.settings.renew_deadline, None).await?;
        if !reply.status().is_success() {
            return Err(Trouble::answered(&reply));
        }
        serde_json::from_slice(reply.body()).map_err(Trouble::garbled)
    }
}
