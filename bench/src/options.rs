//! The command line: which work to run, and at what size.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::contender::Contender;

/// Runs trueup and its peers on the same work, and writes a table, JSON and a plot.
#[derive(Debug, Parser)]
#[command(name = "bench/run")]
pub struct Options {
    /// What to run. The default is everything.
    pub workloads: Vec<Workload>,
    /// Run only the contenders with these names.
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    pub only: Vec<Contender>,
    /// How often each contender does the work. The table shows the median.
    #[arg(long, default_value_t = 3)]
    pub rounds: usize,
    /// Custom resources, for `ordinary`.
    #[arg(long, default_value_t = 3_000, value_parser = within(100, 7_000))]
    pub websites: usize,
    /// How often the status of each one's Deployment changes.
    #[arg(long, default_value_t = 10, value_parser = within(1, 100))]
    pub changes: usize,
    /// Have the replay server send only JSON, as for a custom resource.
    #[arg(long)]
    pub json: bool,
    /// More containers in each pod, for `counting`. With eleven, a pod has about 30 KB.
    #[arg(long, default_value_t = 0, value_parser = within(0, 100))]
    pub sidecars: usize,
    /// Pods on the replay server.
    #[arg(long, default_value_t = 200_000, value_parser = within(1000, 2_000_000))]
    pub pods: usize,
    /// PodHealthySets on the replay server, at most one for every ten pods.
    #[arg(long, default_value_t = 2_000, value_parser = within(10, 200_000))]
    pub selectors: usize,
    /// Pod events, sent at 2,000 a second.
    #[arg(long, default_value_t = 20_000, value_parser = within(100, 10_000_000))]
    pub events: usize,
    /// Pods on the real server, for `cold-start` and `standby`, and for `walking`. Each costs the server about 200 KB.
    #[arg(long, default_value_t = 20_000, value_parser = within(100, 200_000))]
    pub real_pods: usize,
    /// PodSets of ten pods, for `replicas`.
    #[arg(long, default_value_t = 50, value_parser = within(1, 10_000))]
    pub sets: usize,
    /// Secrets of 10 KB, for `secrets`.
    #[arg(long, default_value_t = 20_000, value_parser = within(200, 100_000))]
    pub secrets: usize,
    /// PodSets of one pod, for `roots`, and custom resources, for `tenants`.
    #[arg(long, default_value_t = 10_000, value_parser = within(10, 200_000))]
    pub roots: usize,
    /// Seconds after which a contender is stopped, counted for each step of the work.
    #[arg(long, default_value_t = 120)]
    pub cap: u64,
    /// GiB of resident memory at which a contender is stopped.
    #[arg(long, default_value_t = 10)]
    pub memory_cap: u64,
    /// Where the results go. Those of workloads that aren't run this time are kept.
    #[arg(long, default_value = "target/bench")]
    pub out: PathBuf,
    /// Run nothing, and write the table and the plot from the results in `--out`.
    #[arg(long)]
    pub report: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Keep four children for each of many custom resources: create, edit, status changes, restart (real server).
    Ordinary,
    /// Read 200 Secrets, alone and among many others (real server).
    Secrets,
    /// Read a Secret for each of many roots in many namespaces, and serve a quiet one beside them (real server).
    Tenants,
    /// Look inside thousands of whole pods in every pass (replay server).
    Walking,
    /// Count ready pods under selectors: start, a stream of events, a relist (replay server).
    Counting,
    /// Start over existing pods and count them (real server).
    ColdStart,
    /// Create sets of ten pods and scale them to three, with and without watch lag (real server).
    Replicas,
    /// Count the pods created under lag, lost replies, a crash and a frozen leader (real server).
    Faults,
    /// Ten times the pods, and ten times the selectors (replay server).
    Scaling,
    /// Ten times the roots, then a restart over them (real server).
    Roots,
    /// Mutate pods in an admission webhook (no server).
    Admission,
    /// One, three and five replicas, sharded by root (replay server).
    Shards,
    /// A cold and a warm standby take over (real server).
    Standby,
}

fn within(low: u64, high: u64) -> clap::builder::RangedU64ValueParser<usize> {
    clap::builder::RangedU64ValueParser::new().range(low..=high)
}
