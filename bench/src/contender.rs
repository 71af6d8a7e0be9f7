//! The programs that compete, and how each is started.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// How many reconciles a peer runs at once.
const WORKERS: &str = "16";

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    Trueup,
    /// trueup on Tokio's default runtime and the system's allocator.
    TrueupDefaults,
    /// trueup asking for lists as streams.
    TrueupStreaming,
    /// trueup keeping whole pods, as the quickstart does.
    TrueupWhole,
    /// trueup keeping whole pods, compressed.
    TrueupPacked,
    /// trueup listing whole pods, and looking inside each.
    TrueupWalking,
    /// controller-runtime.
    Go,
    /// controller-runtime with server-side apply, in place of CreateOrUpdate.
    GoApplying,
    /// controller-runtime with field indexes.
    GoIndexed,
    /// controller-runtime with field indexes and its read-your-writes client.
    GoConsistent,
    /// controller-runtime with field indexes, caching pods without spec, annotations and most of status.
    GoTrimmed,
    /// controller-runtime getting each Secret from the server.
    GoLive,
    KubeRs,
    /// The kube-rs peer's reconcilers on trueup-kube.
    Moved,
    /// kube-rs applying every child in every reconcile.
    KubeRsApplying,
    /// kube-rs with a hand-written type for pods.
    KubeRsSlim,
    /// kube-controller-manager.
    ReplicaSet,
    /// A client that reads the pods and their events, and looks at none.
    Floor,
}

use Contender::*;

impl Contender {
    pub fn title(self) -> &'static str {
        match self {
            Trueup => "trueup",
            TrueupDefaults => "trueup, default runtime and allocator",
            TrueupStreaming => "trueup, streaming lists",
            TrueupWhole => "trueup, whole pods",
            TrueupPacked => "trueup, whole pods packed",
            TrueupWalking => "trueup, walking whole pods",
            Go => "controller-runtime",
            GoApplying => "controller-runtime, always applying",
            KubeRsApplying => "kube-rs, always applying",
            GoIndexed => "controller-runtime, index",
            GoConsistent => "controller-runtime, index, read-your-writes",
            GoTrimmed => "controller-runtime, index, trimmed pods",
            GoLive => "controller-runtime, live GETs",
            Moved => "the kube-rs code on trueup-kube",
            KubeRs => "kube-rs",
            KubeRsSlim => "kube-rs, slim type",
            ReplicaSet => "ReplicaSet controller",
            Floor => "the floor: reading and skipping",
        }
    }

    pub fn is_peer(self) -> bool {
        !self.is_ours() && !matches!(self, Floor | Moved)
    }

    pub fn is_ours(self) -> bool {
        matches!(
            self,
            Trueup | TrueupDefaults | TrueupStreaming | TrueupWhole | TrueupPacked | TrueupWalking
        )
    }

    /// Runs `controller`, which is `podset`, `podhealthyset` or `website`, or for controller-runtime `admission`.
    pub fn command(self, controller: &str, kubeconfig: &Path) -> Result<Command> {
        let (program, flags): (_, &[_]) = match self {
            Trueup if controller == "website" => (
                "ordinary-operator",
                &["--metrics-bind-address=0", "--health-probe-bind-address=0"],
            ),
            Trueup => return trueup(controller, kubeconfig, "0", "0"),
            TrueupStreaming => {
                let mut command = trueup(controller, kubeconfig, "0", "0")?;
                command.arg("--streaming-lists");
                return Ok(command);
            }
            TrueupWhole => ("quickstart", &["whole"]),
            TrueupPacked => ("quickstart", &["packed"]),
            TrueupDefaults => ("quickstart", &["view"]),
            TrueupWalking => ("quickstart", &["walk"]),
            GoApplying => ("controller-runtime-peer", &["--apply"]),
            KubeRsApplying => ("kube-rs-peer", &["--apply"]),
            Floor => ("floor", &[]),
            Go => ("controller-runtime-peer", &[]),
            GoIndexed => ("controller-runtime-peer", &["--index"]),
            GoConsistent => ("controller-runtime-peer", &["--index", "--read-your-writes"]),
            GoTrimmed => ("controller-runtime-peer", &["--index", "--trim"]),
            GoLive => ("controller-runtime-peer", &["--live"]),
            Moved => ("kube-rs-moved", &[]),
            KubeRs => ("kube-rs-peer", &[]),
            KubeRsSlim => ("kube-rs-peer", &["--slim"]),
            ReplicaSet => anyhow::bail!("kube-controller-manager comes with a control plane"),
        };
        let mut command = built(program, kubeconfig)?;
        if self.is_peer() || self == Moved {
            command.args(["--controller", controller, "--workers", WORKERS]);
        }
        command.args(flags);
        Ok(command)
    }

    /// Like [`command`](Self::command) for `podset`, but for the ReplicaSet controller too.
    pub fn replicas_command(
        self,
        plane: &trueup_testkit::ControlPlane,
        kubeconfig: &Path,
    ) -> Result<Command> {
        if self != ReplicaSet {
            return self.command("podset", kubeconfig);
        }
        let mut command = plane.controller_manager(kubeconfig, &["replicaset-controller"])?;
        command.args(["--kube-api-qps=100000", "--kube-api-burst=100000"]);
        command.args(["--concurrent-replicaset-syncs", WORKERS]);
        Ok(command)
    }
}

/// trueup with its metrics and its probes on these addresses. `0` turns one off.
pub fn trueup(controller: &str, kubeconfig: &Path, metrics: &str, probes: &str) -> Result<Command> {
    let mut command = built("trueup", kubeconfig)?;
    command.args(["run", "--controllers", controller]);
    command.args(["--metrics-bind-address", metrics, "--health-probe-bind-address", probes]);
    Ok(command)
}

/// The program in `bin/subject`, doing this `work`.
pub fn subject(kubeconfig: &Path, work: &str) -> Result<Command> {
    let mut command = built("subject", kubeconfig)?;
    command.arg(kubeconfig).arg(work);
    Ok(command)
}

/// `bench/run` builds every program into the folder that this one is in.
fn built(program: &str, kubeconfig: &Path) -> Result<Command> {
    let path = std::env::current_exe().context("find the contenders")?.with_file_name(program);
    ensure!(
        path.exists(),
        "{} is missing: use bench/run, or leave it out with --only",
        path.display()
    );
    let mut command = Command::new(path);
    command.env("KUBECONFIG", kubeconfig);
    Ok(command)
}
