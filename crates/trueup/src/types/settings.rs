use std::{net::SocketAddr, time::Duration};

use super::{buckets::ShardBy, names::is_subdomain, selector::Selector};

/// How a [`Manager`](crate::Manager) runs. Start from the default, and set the fields you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The namespaces to watch, for sources that name none. Empty, the default, is all of them.
    pub namespaces: Vec<String>,
    /// Watches the namespaces with these labels instead, as they come and go.
    pub namespace_selector: Option<Selector>,
    /// With this, member clusters follow the kubeconfigs in Secrets.
    pub cluster_secrets: Option<ClusterSecrets>,
    /// With this, the process watches and writes only while it holds a Lease.
    pub leader_election: Option<LeaderElection>,
    /// With this, all replicas work at once, each on a share of the roots. They agree on the shares
    /// through the Lease of `leader_election`, or without that, through one named after the program.
    pub shard_by: Option<ShardBy>,
    /// Where to serve `/metrics`, and `/why` for loopback peers. By default, nowhere.
    pub metrics_address: Option<SocketAddr>,
    /// Where to serve `/healthz` and `/readyz`. By default, nowhere.
    pub health_address: Option<SocketAddr>,
    /// How many passes each controller runs at once. 16 by default. It sends as many writes at
    /// once, or 16 if that is more, not counting those that have been unanswered for 250 ms.
    pub concurrency: usize,
    /// A pass that takes longer is cancelled and retried. Five minutes by default.
    pub pass_timeout: Duration,
    /// A write that has no reply after this long is in doubt. 30 seconds by default.
    pub write_timeout: Duration,
    /// How long one watch request lasts, and so how soon a silently dead one is replaced.
    /// One minute by default.
    pub watch_timeout: Duration,
    /// Asks for each list as a stream of events, in place of pages. A server that can't send one
    /// is asked for pages after all. Off by default.
    pub streaming_lists: bool,
    /// The pause between a failing key's retries doubles up to this. Two minutes by default.
    pub max_backoff: Duration,
    /// How long a stop waits for running passes before it cancels them. 20 seconds by default.
    pub shutdown_timeout: Duration,
}

/// The Lease that replicas compete for. Its fields and default timings are client-go's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeaderElection {
    /// The Lease's name.
    pub name: String,
    /// The Lease's namespace. By default, the client's.
    pub namespace: Option<String>,
    /// How long a standby waits for a renewal before it takes over. 15 seconds by default.
    pub lease_duration: Duration,
    /// How long after sending its last successful renewal the leader may start writes.
    /// 10 seconds by default.
    pub renew_deadline: Duration,
    /// How often the leader renews and a standby looks. 2 seconds by default.
    pub retry_period: Duration,
    /// A standby keeps its stores full and looks ten times as often, so that it takes over sooner.
    /// It then needs as much memory as the leader. Off by default.
    pub warm_standby: bool,
}

/// The Secrets that hold member clusters' kubeconfigs, as Cluster API stores them: one named
/// `NAME-kubeconfig`, with the key `value`, is the member `NAMESPACE/NAME`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterSecrets {
    /// Their labels. Cluster API's match `cluster.x-k8s.io/cluster-name`.
    pub selector: Selector,
    /// Where they are. Whoever can write one there is sent all that the operator sends to members.
    /// With none, they are in the operator's own namespace. The name `*` stands for all namespaces.
    pub namespaces: Vec<String>,
    /// Lets a kubeconfig name programs to run and files to read. Whoever can write such a Secret
    /// can then act as the operator's own process, so it is off by default.
    pub trusted: bool,
}

impl ClusterSecrets {
    /// The Secrets that match `selector`, in the operator's own namespace. They are not trusted.
    pub fn new(selector: Selector) -> Self {
        Self { selector, namespaces: Vec::new(), trusted: false }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespaces: Vec::new(),
            namespace_selector: None,
            cluster_secrets: None,
            leader_election: None,
            shard_by: None,
            metrics_address: None,
            health_address: None,
            concurrency: 16,
            pass_timeout: Duration::from_secs(300),
            write_timeout: Duration::from_secs(30),
            watch_timeout: Duration::from_secs(60),
            streaming_lists: false,
            max_backoff: Duration::from_secs(120),
            shutdown_timeout: Duration::from_secs(20),
        }
    }
}

impl LeaderElection {
    /// An election on the Lease `name`, with the default timings.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            namespace: None,
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
            warm_standby: false,
        }
    }

    fn check(&self) -> Result<(), String> {
        if !is_subdomain(&self.name) {
            return Err(format!("{:?} is not a valid Lease name", self.name));
        }
        self.namespace.as_deref().map_or(Ok(()), check_namespace)?;
        let ordered =
            [Duration::ZERO, self.retry_period, self.renew_deadline, self.lease_duration, DAY];
        let rule =
            "leader election needs 0 < retry period < renew deadline < lease duration < 1 day";
        ordered.is_sorted_by(|a, b| a < b).then_some(()).ok_or_else(|| rule.to_owned())
    }
}

const DAY: Duration = Duration::from_secs(24 * 3600);

impl Settings {
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.concurrency == 0 {
            return Err("the concurrency must be at least 1".into());
        }
        if self.pass_timeout.is_zero() || self.write_timeout.is_zero() || self.max_backoff.is_zero()
        {
            return Err(
                "the pass timeout, write timeout and longest backoff must be above zero".into()
            );
        }
        if !(Duration::from_secs(1)..=DAY).contains(&self.watch_timeout) {
            return Err("the watch timeout must be between 1 second and 1 day".into());
        }
        if self.namespace_selector.is_some() && !self.namespaces.is_empty() {
            return Err("namespaces are either named or selected by label, not both".into());
        }
        if self.shard_by.is_some() && self.has_warm_standby() {
            return Err("shards have no standby: choose either shards or a warm standby".into());
        }
        self.namespaces.iter().try_for_each(|namespace| check_namespace(namespace))?;
        self.leader_election.as_ref().map_or(Ok(()), LeaderElection::check)
    }

    pub(crate) fn has_warm_standby(&self) -> bool {
        self.leader_election.as_ref().is_some_and(|election| election.warm_standby)
    }
}

pub(crate) fn check_namespace(namespace: &str) -> Result<(), String> {
    let valid = is_subdomain(namespace) && namespace.len() <= 63 && !namespace.contains('.');
    valid.then_some(()).ok_or_else(|| format!("{namespace:?} is not a valid namespace name"))
}
