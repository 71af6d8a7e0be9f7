//! Command-line flags for an operator's binary. Needs the `args` feature.
//!
//! ```no_run
//! # async fn example(controller: trueup::Controller) -> Result<(), trueup::ManagerError> {
//! use clap::Parser;
//!
//! #[derive(Parser)]
//! struct Cli {
//!     #[command(flatten)]
//!     manager: trueup::args::ManagerArgs,
//!     #[command(flatten)]
//!     log: trueup::args::LogArgs,
//! }
//!
//! let cli = Cli::parse();
//! cli.log.init();
//! cli.manager.manager("my-operator").await?.controller(controller).run().await
//! # }
//! ```

use std::{
    io::IsTerminal,
    net::{Ipv6Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use kube::{Client, Config};
use tracing_subscriber::EnvFilter;

use crate::{
    ClusterSecrets, Installation, LeaderElection, Manager, ManagerError, Selector, Settings,
    ShardBy, cluster::connect,
};

/// Which cluster to use, chosen as kubectl does.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ClusterArgs {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, then the in-cluster account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

/// A manager's cluster and [`Settings`].
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ManagerArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Watch only this namespace; repeat for several [default: all]
    #[arg(short, long = "namespace", value_name = "NAME", value_delimiter = ',')]
    namespaces: Vec<String>,
    /// Watch only the namespaces with these labels, as they come and go
    #[arg(long, value_name = "SELECTOR", conflicts_with = "namespaces")]
    namespace_selector: Option<Selector>,
    /// Take member clusters from the NAME-kubeconfig Secrets with these labels
    #[arg(long, value_name = "SELECTOR")]
    cluster_secrets: Option<Selector>,
    /// Take those Secrets from this namespace; repeat for several, or say `*` [default: the operator's own]
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "cluster_secrets")]
    cluster_secrets_namespace: Vec<String>,
    /// Let those kubeconfigs run programs and read files as this process
    #[arg(long, requires = "cluster_secrets")]
    trust_cluster_secrets: bool,
    /// Where to serve /metrics and /why: `host:port`, `:port` for all addresses, or `0` for off
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = address)]
    metrics_bind_address: Address,
    /// Where to serve /healthz and /readyz, in the same forms
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8081", value_parser = address)]
    health_probe_bind_address: Address,
    /// Watch and write only while holding a Lease
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    leader_elect: Option<bool>,
    /// Elect a leader, and keep a standby's stores full so that it takes over sooner
    #[arg(long, conflicts_with = "shard_by")]
    warm_standby: bool,
    /// Have all replicas work at once, each on a share that they agree on through the Lease
    #[arg(long, value_name = "UNIT")]
    shard_by: Option<ShardBy>,
    /// The Lease's namespace [default: the client's]
    #[arg(long, value_name = "NAME")]
    leader_election_namespace: Option<String>,
    /// The Lease's name [default: the program's]
    #[arg(long, value_name = "NAME")]
    leader_election_id: Option<String>,
    /// How long a standby waits for a renewal before it takes over [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    leader_elect_lease_duration: Option<Duration>,
    /// How long after its last renewal the leader may start writes [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    leader_elect_renew_deadline: Option<Duration>,
    /// How often the leader renews and a standby looks [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    leader_elect_retry_period: Option<Duration>,
    /// How many passes each controller runs at once [default: 16]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,
    /// Cancel and retry a pass that takes longer [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pass_timeout: Option<Duration>,
    /// A write with no reply after this long is in doubt [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    write_timeout: Option<Duration>,
    /// How long one watch request lasts [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    watch_timeout: Option<Duration>,
    /// Ask for each list as a stream of events, also of a server before 1.38
    #[arg(long)]
    streaming_lists: bool,
    /// The pause between a failing key's retries doubles up to this [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    max_backoff: Option<Duration>,
    /// How long a stop waits for running passes [default: 20s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    shutdown_timeout: Option<Duration>,
}

/// The choices of whoever prints an [`Installation`].
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct InstallArgs {
    /// The image to run [default: the operator's name, with the tag `latest`]
    #[arg(long)]
    image: Option<String>,
    /// Watch only this namespace, under a Role; repeat for several [default: all, under a ClusterRole]
    #[arg(short, long = "namespace", value_name = "NAME", value_delimiter = ',')]
    namespaces: Vec<String>,
    /// Watch only the namespaces with these labels, under a ClusterRole
    #[arg(long, value_name = "SELECTOR", conflicts_with = "namespaces")]
    namespace_selector: Option<Selector>,
    /// A namespace that exists, for the Deployment [default: a new one, the operator's name with `-system`]
    #[arg(long, value_name = "NAME")]
    install_namespace: Option<String>,
    /// Have all replicas work at once, each on a share [default: one leader]
    #[arg(long, value_name = "UNIT")]
    shard_by: Option<ShardBy>,
}

/// How to log to standard error. `RUST_LOG` sets the levels.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct LogArgs {
    /// The form of log lines; RUST_LOG sets their levels
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    log_format: String,
}

impl ClusterArgs {
    /// Loads the chosen cluster's configuration. A kubeconfig that was asked for must be usable:
    /// there is no falling back to another cluster.
    pub async fn config(&self) -> Result<Config, ManagerError> {
        let asked = self.kubeconfig.is_some()
            || self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        let config = match asked {
            true => connect::kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref()),
            false => connect::infer(),
        };
        config.map_err(ManagerError::Config)
    }

    /// A client for the chosen cluster, for a program without a [`Manager`]. Unlike kube's own, it
    /// renews every kind of credential, and never sends a request twice.
    pub async fn client(&self) -> Result<Client, ManagerError> {
        connect::client(self.config().await?).map_err(ManagerError::Config)
    }
}

impl ManagerArgs {
    /// A manager for the chosen cluster, with these settings. `name` is the [program's](Manager::name),
    /// and by default the Lease's.
    pub async fn manager(&self, name: &str) -> Result<Manager, ManagerError> {
        if self.leader_elect == Some(false) && self.implies_election() {
            let rule = "--shard-by and --warm-standby need the Lease, which --leader-elect=false turns off";
            return Err(ManagerError::Settings(rule.into()));
        }
        Ok(Manager::connect(self.cluster.config().await?)?.name(name).settings(self.settings(name)))
    }

    fn implies_election(&self) -> bool {
        self.shard_by.is_some() || self.warm_standby
    }

    fn settings(&self, lease: &str) -> Settings {
        let (default, election) = (
            Settings::default(),
            LeaderElection::new(self.leader_election_id.as_deref().unwrap_or(lease)),
        );
        let election = LeaderElection {
            namespace: self.leader_election_namespace.clone(),
            lease_duration: self.leader_elect_lease_duration.unwrap_or(election.lease_duration),
            renew_deadline: self.leader_elect_renew_deadline.unwrap_or(election.renew_deadline),
            retry_period: self.leader_elect_retry_period.unwrap_or(election.retry_period),
            warm_standby: self.warm_standby,
            ..election
        };
        Settings {
            namespaces: self.namespaces.clone(),
            namespace_selector: self.namespace_selector.clone(),
            cluster_secrets: (self.cluster_secrets.clone()).map(|selector| ClusterSecrets {
                selector,
                namespaces: self.cluster_secrets_namespace.clone(),
                trusted: self.trust_cluster_secrets,
            }),
            leader_election: self
                .leader_elect
                .unwrap_or(self.implies_election())
                .then_some(election),
            shard_by: self.shard_by,
            metrics_address: self.metrics_bind_address.0,
            health_address: self.health_probe_bind_address.0,
            concurrency: self.concurrency.unwrap_or(default.concurrency),
            pass_timeout: self.pass_timeout.unwrap_or(default.pass_timeout),
            write_timeout: self.write_timeout.unwrap_or(default.write_timeout),
            watch_timeout: self.watch_timeout.unwrap_or(default.watch_timeout),
            streaming_lists: self.streaming_lists,
            max_backoff: self.max_backoff.unwrap_or(default.max_backoff),
            shutdown_timeout: self.shutdown_timeout.unwrap_or(default.shutdown_timeout),
        }
    }
}

impl InstallArgs {
    /// An installation of the operator `name`, with these choices.
    pub fn installation(self, name: &str) -> Installation {
        let mut installation = Installation::new(name);
        installation.image = self.image.unwrap_or(installation.image);
        installation.is_namespace_given = self.install_namespace.is_some();
        installation.namespace = self.install_namespace.unwrap_or(installation.namespace);
        installation.namespaces = self.namespaces;
        installation.namespace_selector = self.namespace_selector;
        installation.shard_by = self.shard_by;
        installation
    }
}

impl LogArgs {
    /// Installs a global `tracing` subscriber, unless there is one already.
    pub fn init(&self) {
        let filter = EnvFilter::builder()
            .with_default_directive(tracing::Level::INFO.into())
            .from_env_lossy();
        let colour = std::io::stderr().is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let builder = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr)
            .with_ansi(colour);
        _ = if self.log_format == "json" {
            builder.json().try_init()
        } else {
            builder.with_target(false).try_init()
        };
    }
}

#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
pub struct Address(pub Option<SocketAddr>);

#[doc(hidden)]
pub fn address(text: &str) -> Result<Address, String> {
    let invalid =
        |error: &dyn std::fmt::Display| format!("expected host:port, :port or 0 ({error})");
    let address = match text.strip_prefix(':') {
        _ if text == "0" => return Ok(Address(None)),
        Some(port) => {
            (Ipv6Addr::UNSPECIFIED, port.parse::<u16>().map_err(|error| invalid(&error))?).into()
        }
        None => {
            let addresses = text.to_socket_addrs().map_err(|error| invalid(&error))?;
            addresses
                .min_by_key(SocketAddr::is_ipv6)
                .ok_or_else(|| invalid(&"the host has no address"))?
        }
    };
    Ok(Address(Some(address)))
}

/// Parses a duration as these flags do, for a `value_parser` of your own.
pub fn duration(text: &str) -> Result<Duration, String> {
    let duration =
        text.parse::<jiff::SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    duration.ok_or_else(|| "expected a duration with a unit, such as 500ms, 15s or 2m".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_take_controller_runtimes_forms() {
        assert_eq!(address("0"), Ok(Address(None)));
        assert_eq!(address(":8080"), Ok(Address("[::]:8080".parse().ok())));
        assert_eq!(address("localhost:80"), Ok(Address("127.0.0.1:80".parse().ok())));
        assert!(["8080", ":http", ":70000", ""].into_iter().all(|text| address(text).is_err()));
    }
}
