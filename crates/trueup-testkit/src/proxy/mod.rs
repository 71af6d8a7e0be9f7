//! A proxy that injects faults between a controller and the API server.

mod fault;
mod matcher;
mod reply;
mod request;
mod serve;
mod stale;
mod stream;
mod tap;
mod upstream;
mod wire;

use std::{io, net::Ipv4Addr, path::Path, sync::Arc, time::Duration};

use kube::{Client, Config};
use tokio::net::TcpListener;

pub(crate) use self::tap::Delivery;
pub use self::{
    fault::{Fault, Rule},
    matcher::Match,
    request::{Request, Verb},
};
use self::{serve::Server, stream::Interruption, upstream::Upstream};
use crate::{Access, Result, error::During, lock, wait};

/// Stands between a controller and the API server, logs every request, and injects faults. From
/// [`ControlPlane::proxy`](crate::ControlPlane::proxy).
///
/// It serves TLS on loopback, in HTTP/1.1 and HTTP/2, and passes each caller's own token on. It runs on
/// the runtime that started it, so a test must not block that runtime while a client needs the proxy.
/// Dropping it cuts every connection.
///
/// Watch faults take a resource's plural name, such as `pods`, and work in JSON and in protobuf.
#[derive(Debug)]
pub struct Proxy {
    server: Arc<Server>,
    admin: Access,
}

impl Proxy {
    /// The administrator's credentials, with the proxy's address.
    pub fn access(&self) -> &Access {
        &self.admin
    }

    /// A new client for the administrator, through the proxy.
    pub fn client(&self) -> Client {
        self.admin.client()
    }

    /// The administrator's configuration, through the proxy.
    pub fn config(&self) -> Config {
        self.admin.config()
    }

    /// The administrator's kubeconfig file, through the proxy.
    pub fn kubeconfig(&self) -> &Path {
        self.admin.kubeconfig()
    }

    /// Another user's access, through the proxy.
    pub fn route(&self, user: &Access) -> Result<Access> {
        user.at(self.admin.address)
    }

    /// Gives `fault` to the `requests` that arrive from now on, until the rule is
    /// [removed](Rule::remove). Where several rules choose a request, the oldest applies.
    pub fn inject(&self, requests: Match, fault: Fault) -> Rule {
        lock(&self.server.rules).add(requests, fault, false)
    }

    /// Delivers each event `delay` after the server sent it, on open watches too, in order. Zero ends
    /// the lag.
    pub fn delay_events(&self, resource: &str, delay: Duration) {
        self.server.flow(resource).send_modify(|flow| flow.delay = delay);
    }

    /// Keeps events back, on open and new watches, until [`release_events`](Self::release_events).
    pub fn hold_events(&self, resource: &str) {
        self.server.flow(resource).send_modify(|flow| flow.held = true);
    }

    /// Delivers the events that were held, and lets new ones flow.
    pub fn release_events(&self, resource: &str) {
        self.server.flow(resource).send_modify(|flow| flow.held = false);
    }

    /// Makes the open watches deliver nothing more and never end, as on a dead connection. New ones work.
    pub fn silence_watches(&self, resource: &str) {
        self.interrupt(resource, Interruption::Silence);
    }

    /// Ends the open watches cleanly. Events still delayed or held are dropped.
    pub fn end_watches(&self, resource: &str) {
        self.interrupt(resource, Interruption::End);
    }

    /// Cuts the open watches off. Events still delayed or held are dropped.
    pub fn cut_watches(&self, resource: &str) {
        self.interrupt(resource, Interruption::Cut);
    }

    /// Ends the open watches with an `ERROR` event of code 410, after which a client must list again.
    /// Events still delayed or held are dropped.
    pub fn expire_watches(&self, resource: &str) {
        self.interrupt(resource, Interruption::Expire);
    }

    /// The `requests` that have arrived, in order.
    pub fn requests(&self, requests: Match) -> Vec<Request> {
        requests.select(&self.server.log.borrow()).cloned().collect()
    }

    /// How many of these `requests` have arrived.
    pub fn count(&self, requests: Match) -> usize {
        requests.select(&self.server.log.borrow()).count()
    }

    /// Waits, for up to a minute, until the server has answered `n` of these `requests`, counting from
    /// the proxy's start. To stop a client at that point, see [`Rule::until_hits`].
    pub async fn until_forwarded(&self, requests: Match, n: usize) -> Result<()> {
        let check = |log: &Vec<Request>| {
            let forwarded =
                requests.select(log).filter(|request| request.server_status.is_some()).count();
            if forwarded >= n { Ok(()) } else { Err(forwarded) }
        };
        wait::until(&self.server.log, || format!("{n} of {requests:?}"), check).await
    }

    pub(crate) async fn start(server: &Access) -> Result<Self> {
        let listen = async {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            let tls = server.credentials.server_tls().map_err(io::Error::other)?;
            let upstream = Upstream::new(
                server.address,
                server.credentials.client_tls().map_err(io::Error::other)?,
            );
            io::Result::Ok((listener.local_addr()?, listener, tls, upstream))
        };
        let (address, listener, tls, upstream) = listen.await.during("start the fault proxy")?;
        Ok(Self {
            admin: server.at(address)?,
            server: Server::start(listener, Arc::new(tls).into(), upstream),
        })
    }

    /// As [`inject`](Self::inject), and holds the resource's events from just before the fault strikes.
    pub(crate) fn inject_and_hold(&self, requests: Match, fault: Fault) -> Rule {
        lock(&self.server.rules).add(requests, fault, true)
    }

    /// Lets one held event through each watch.
    pub(crate) fn drip_event(&self, resource: &str) {
        self.server.flow(resource).send_modify(|flow| flow.drips += 1);
    }

    /// Keeps the [`deliveries`](Self::deliveries) of watches that are opened from now on.
    pub(crate) fn record_deliveries(&self) {
        self.server.deliveries.get_or_init(Default::default);
    }

    pub(crate) fn deliveries(&self) -> Vec<Delivery> {
        self.server.deliveries.get().map(|deliveries| lock(deliveries).clone()).unwrap_or_default()
    }

    pub(crate) fn requests_from(&self, index: usize) -> Vec<Request> {
        self.server.log.borrow()[index..].to_vec()
    }

    fn interrupt(&self, resource: &str, interruption: Interruption) {
        self.server.flow(resource).send_modify(|flow| flow.interruptions.push(interruption));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.stop.cancel();
    }
}
