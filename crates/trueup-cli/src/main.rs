//! The `trueup` command.

#[cfg(feature = "local")]
mod cluster;
#[cfg(feature = "local")]
mod demo;
mod finalizers;
mod kinds;
mod manifests;
#[cfg(feature = "local")]
mod new;
#[cfg(feature = "local")]
mod plan;
#[cfg(feature = "local")]
mod race;
mod run;
mod settle;
mod terminal;
mod trace;
mod why;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use tokio::runtime::Builder;

const EXAMPLES: &[&str] = &[
    "Examples:",
    #[cfg(feature = "local")]
    "trueup demo                                  see what a lagging cache does to a controller",
    #[cfg(feature = "local")]
    "trueup new shop --kind Website               start an operator of your own",
    "trueup crds | kubectl apply -f -             install the CRDs",
    "trueup run --controllers podset              run a controller against the current cluster",
    "trueup why podset/web                        ask it why it reconciled",
    "trueup trace pod -l app=web                  see who changes which fields",
    #[cfg(feature = "local")]
    "trueup race --step web.yaml -- ./operator    find stale-cache races in any operator",
    #[cfg(feature = "local")]
    "trueup plan -n prod -- ./operator            see what an operator would do to a cluster",
];

/// Kubernetes controllers that never act on a stale cache, and tools for those that do.
#[derive(Parser)]
#[command(name = "trueup", version, after_help = EXAMPLES.join("\n  "))]
struct Cli {
    #[command(subcommand)]
    command: AnyCommand,
}

#[derive(Subcommand)]
enum AnyCommand {
    #[command(flatten)]
    Listed(Command),
    /// The demo's reconciler on kube-runtime, for the tests of `race` to convict. It makes
    /// duplicates on purpose, so it is never completed, and never looks for a cluster by itself.
    #[cfg(feature = "local")]
    #[command(hide = true)]
    KubeRsPodset { kubeconfig: std::path::PathBuf },
}

#[derive(Subcommand)]
enum Command {
    /// Run one reconciler with and without trueup under faults, on a local control plane
    #[cfg(feature = "local")]
    Demo,
    /// Write a project for a new operator, with tests and manifests
    #[cfg(feature = "local")]
    New(new::Args),
    /// Keep a local control plane up, with the CRDs installed, until Ctrl-C
    #[cfg(feature = "local")]
    Cluster(cluster::Args),
    /// Print the CRDs as YAML
    Crds,
    /// Print the CRDs, least-privilege RBAC and a Deployment as YAML
    Manifests(manifests::Args),
    /// Run controllers
    Run(Box<run::Args>),
    /// Ask a running operator why it reconciled an object, and what each pass did
    Why(why::Args),
    /// Follow objects, and print who changes which fields
    Trace(trace::Args),
    /// List what trueup's finalizers hold and why, and take them off on request
    Finalizers(finalizers::Args),
    /// Say what became of an effect that an operator can't tell about
    Settle(settle::Args),
    /// Say that what a restored or moved root has inherited is now its own
    Claim(settle::Root),
    /// Find stale-cache races in any operator, on a local control plane
    #[cfg(feature = "local")]
    Race(Box<race::Args>),
    /// Show what any operator would do to a cluster, by running it on a copy
    #[cfg(feature = "local")]
    Plan(Box<plan::Args>),
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

/// With glibc's, a fifth of a pass goes to allocating, and a large store takes a tenth more memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let command = Cli::parse().command;
    // The controllers outrun an API server on one core, and a second thread costs them 40% more CPU.
    let mut builder = match command {
        AnyCommand::Listed(Command::Run(_)) => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime = builder.enable_all().build().context("cannot start the runtime");
    match runtime.and_then(|runtime| runtime.block_on(dispatch(command))) {
        Ok(code) => code,
        Err(error) if terminal::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::report(&error);
            ExitCode::FAILURE
        }
    }
}

async fn dispatch(command: AnyCommand) -> Result<ExitCode> {
    match command {
        AnyCommand::Listed(command) => dispatch_listed(command).await,
        #[cfg(feature = "local")]
        AnyCommand::KubeRsPodset { kubeconfig } => {
            // kube's error would quote the file.
            let kubeconfig =
                kube::config::Kubeconfig::read_from(kubeconfig).ok().context("bad kubeconfig")?;
            demo::on_kube_runtime(kubeconfig.try_into()?, None).await;
            Ok(ExitCode::SUCCESS)
        }
    }
}

async fn dispatch_listed(command: Command) -> Result<ExitCode> {
    match command {
        #[cfg(feature = "local")]
        Command::Demo => demo::run().await?,
        #[cfg(feature = "local")]
        Command::Cluster(args) => cluster::run(args).await?,
        #[cfg(feature = "local")]
        Command::New(args) => new::run(args)?,
        Command::Crds => terminal::print(&manifests::yaml(trueup_controllers::crds())?)?,
        Command::Manifests(args) => manifests::run(args)?,
        Command::Run(args) => run::run(*args).await?,
        Command::Why(args) => why::run(args).await?,
        Command::Trace(args) => trace::run(args).await?,
        Command::Finalizers(args) => finalizers::run(args).await?,
        Command::Settle(args) => settle::settle(args).await?,
        Command::Claim(root) => settle::claim(root).await?,
        #[cfg(feature = "local")]
        Command::Race(args) => return Ok(race::run(*args).await),
        #[cfg(feature = "local")]
        Command::Plan(args) => return Ok(plan::run(*args).await),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            let bare = clap::Command::new("trueup").version(env!("CARGO_PKG_VERSION"));
            clap_complete::generate(
                shell,
                &mut Command::augment_subcommands(bare),
                "trueup",
                &mut script,
            );
            terminal::print(&String::from_utf8_lossy(&script))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
