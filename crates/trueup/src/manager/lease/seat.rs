//! This process's requests on the Lease.
//!
//! They go straight to the transport, which opens a connection for each request that has none free.
//! No number of writes can therefore hold up a renewal.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Resource, api::Patch, core::Request};
use tokio::time::{Instant, timeout};

use crate::{
    LeaderElection,
    cluster::{Trouble, transport::Transport},
    engine::Election,
    hub::{Hub, Term},
    names,
    pass::Built,
    sync::Registry,
};

pub struct Seat {
    pub hub: Arc<Hub>,
    pub term: Arc<Term>,
    pub settings: LeaderElection,
    pub host: String,
    /// Tells this run of the process from all others.
    pub id: String,
    transport: Transport,
    leases: Request,
}

impl Seat {
    pub fn new(registry: &Registry, transport: Transport, settings: LeaderElection) -> Self {
        let namespace = settings.namespace.as_deref().unwrap_or(transport.default_namespace());
        Self {
            leases: Request::new(Lease::url_path(&(), Some(namespace))),
            hub: registry.hub.clone(),
            term: registry.term.clone(),
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            id: names::hash(registry.hub.random(|random| random.u128(..)).to_be_bytes()),
            transport,
            settings,
        }
    }

    pub fn election(&self) -> Election {
        Election::new(format!("{}_{}", self.host, self.id), self.settings.lease_duration)
    }

    /// A renewal that was sent at this time has succeeded.
    pub fn renewed(&self, sent: Instant) {
        self.term.fence.extend(sent + self.settings.renew_deadline);
        *self.term.obstacle.lock() = None;
    }

    /// Bounds a round of requests: one that hangs must leave time for another before the deadline.
    pub async fn attempt<T>(
        &self,
        round: impl Future<Output = Result<T, Trouble>>,
    ) -> Result<T, String> {
        let limit = self.settings.renew_deadline / 2;
        let result = match timeout(limit, round).await {
            Ok(result) => result.map_err(|trouble| trouble.to_string()),
            Err(_) => Err(format!("no reply within {limit:?}")),
        };
        let result = result.map_err(|error| format!("Lease {}: {error}", self.settings.name));
        result.inspect_err(|error| tracing::warn!(error, "cannot claim the lease: retrying"))
    }

    pub async fn read(&self) -> Result<Option<Lease>, Trouble> {
        match self.send(self.leases.get(&self.settings.name, &Default::default())).await {
            Err(trouble) if trouble.code() == Some(StatusCode::NOT_FOUND.as_u16()) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Replaces the Lease if it is still as it was read, or creates it if there was none.
    pub async fn write(&self, mut lease: Lease, spec: LeaseSpec) -> Result<Lease, Trouble> {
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

    pub async fn patch(&self, patch: json_patch::Patch) -> Result<Lease, Trouble> {
        let patch = Patch::Json::<()>(patch);
        self.send(self.leases.patch(&self.settings.name, &Default::default(), &patch)).await
    }

    async fn send(&self, request: Built) -> Result<Lease, Trouble> {
        let request = request.map_err(Trouble::garbled)?.map(Bytes::from);
        let reply = self.transport.fetch(&request, self.settings.renew_deadline, None).await?;
        if !reply.status().is_success() {
            return Err(Trouble::answered(&reply));
        }
        serde_json::from_slice(reply.body()).map_err(Trouble::garbled)
    }
}
