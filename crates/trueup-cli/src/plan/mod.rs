//! `trueup plan`: what would this operator do to my cluster?

mod harm;
mod report;
mod sandbox;
mod source;

use std::{ffi::OsString, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Result;
use trueup::args::{ClusterArgs, duration};
use trueup_testkit::race::{Manifests, Operator, Rehearsal};

use self::{
    report::{Report, Verdict},
    source::Source,
};
use crate::terminal::{self, DIM};

/// The arguments of `trueup plan`.
#[derive(Debug, clap::Args)]
#[command(after_help = "Exit status: 0 for no change, 1 for changes, 2 if there is no verdict, \
    3 for changes that delete, replace or restart something.\n\n\
    Examples:\n  trueup plan -n prod -- ./operator-v2\n  trueup plan -n prod -f edit.yaml -- ./operator")]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Copy this namespace; repeat for several [default: the context's, or all that --from holds]
    #[arg(short, long = "namespace", value_name = "NAME", value_delimiter = ',')]
    namespaces: Vec<String>,
    /// Copy every namespace
    #[arg(short = 'A', long, conflicts_with = "namespaces")]
    all_namespaces: bool,
    /// Copy from a file or a folder that `kubectl get -o yaml` wrote, not from a cluster. Repeatable
    #[arg(long, value_name = "FILE", conflicts_with_all = ["kubeconfig", "context"])]
    from: Vec<PathBuf>,
    /// Apply these edits or CRDs to the copy first: a file or a folder. Repeatable
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Show changes of status too
    #[arg(long)]
    status: bool,
    /// Show the operator's Events too
    #[arg(long)]
    events: bool,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    /// How long the operator must do nothing new to count as at rest
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    quiet_period: Duration,
    /// How long it may take to connect, and to come to rest
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    timeout: Duration,
    /// Let the operator reach the network. Whatever it does there is real
    #[arg(long)]
    allow_network: bool,

    /// The operator. It gets KUBECONFIG, and {kubeconfig} in an argument becomes that path
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Failures are printed here, since their exit status must differ from a plan's.
pub async fn run(args: Args) -> ExitCode {
    ExitCode::from(plan(&args).await.unwrap_or_else(|error| {
        terminal::report(&error);
        Verdict::Unknown as u8
    }))
}

/// The source is read outside the sandbox. This command then runs again inside, and is handed the copy.
async fn plan(args: &Args) -> Result<u8> {
    if let Some((source, outside)) = sandbox::enter()? {
        return rehearse(args, source, || outside.attempts()).await;
    }
    args.files.iter().try_for_each(|file| Manifests::read(file).map(drop))?;
    let is_sandboxed = !args.allow_network && sandbox::is_available()?;
    let source = match &args.from[..] {
        [] => Source::of_cluster(&args.cluster, &args.namespaces, args.all_namespaces).await?,
        files => Source::of_files(files, &args.namespaces)?,
    };
    Rehearsal::prepare().await?;
    match is_sandboxed {
        true => sandbox::run_again(&source),
        false => rehearse(args, source, || None).await,
    }
}

async fn rehearse(
    args: &Args,
    mut source: Source,
    attempts: impl Fn() -> Option<String>,
) -> Result<u8> {
    let mut rehearsal =
        Rehearsal::new(Operator::command(&args.command), std::mem::take(&mut source.objects));
    for file in &args.files {
        rehearsal = rehearsal.edit(Manifests::read(file)?, &source.default_namespace);
    }
    let mut rehearsed = rehearsal.patience(args.quiet_period, args.timeout).run(progress).await?;
    rehearsed.notes.extend(attempts());
    let report = Report::new(&rehearsed, &source, args.status, args.events);
    let text =
        if args.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() };
    // A reader that has left, such as `head`, doesn't change the exit status.
    _ = terminal::print(&text);
    Ok(report.verdict as u8)
}

fn progress(stage: &str) {
    anstream::eprintln!("{DIM}{}{DIM:#}", trueup::text::printable(stage));
}
