//! `trueup race`: find stale-cache races in any operator.

mod steps;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use trueup::args::duration;
use trueup_testkit::race::{FaultKind, Manifests, Operator, Race, Report, Schedule};

use self::steps::{Step, Steps};
use crate::terminal;

/// The arguments of `trueup race`.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exit status: 0 if no race was found, 1 if one was, 2 if there is no verdict, \
    3 if --strict is given and runs were skipped.\n\n\
    Example:\n  trueup race --setup crds.yaml --step create.yaml --step scale-down.yaml -- ./my-operator --its-flags"
)]
pub struct Args {
    /// Manifests to apply before the operator starts: a file or a folder. Repeatable
    #[arg(long, value_name = "FILE")]
    setup: Vec<PathBuf>,
    #[command(flatten)]
    steps: Steps,
    /// Which of lag, lost-reply, late-commit, relist, restart, stale-server and missed-state to try
    /// [default: all of those]. Only on request: restore, move, replace, orphan
    #[arg(long, value_name = "FAULT,...", value_delimiter = ',', value_parser = fault)]
    faults: Vec<FaultKind>,
    /// Strike only this write, such as pods, "update podsets/status" or "create secrets db-ca"
    #[arg(long, value_name = "WRITE")]
    aim: Option<String>,
    /// Repeat the run that a finding saved, with its manifests and settings
    #[arg(long, value_name = "FILE", conflicts_with_all = ["setup", "step", "delete", "faults", "aim"])]
    replay: Option<PathBuf>,

    /// Stop after this long, and skip the runs that are left
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    budget: Duration,
    /// Exit with 3, not 0, if runs were skipped
    #[arg(long)]
    strict: bool,
    /// How long the operator must do nothing new to count as quiet [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    quiet_period: Option<Duration>,
    /// How long the operator may take to connect, and to go quiet after a step [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Leave pods unscheduled, instead of making them ready on fake nodes
    #[arg(long)]
    no_nodes: bool,
    /// Run Kubernetes' Deployment and ReplicaSet controllers, even if the reference run needs neither
    #[arg(long)]
    workload_controllers: bool,
    /// Run these controllers of kube-controller-manager, such as statefulset, job, ttl or daemonset
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    kube_controllers: Vec<String>,
    /// Neither fault nor compare these, such as secrets, secrets/db or secrets/db:data.password
    #[arg(long, value_name = "RESOURCE[/NAME][:FIELD],...", value_delimiter = ',')]
    ignore: Vec<String>,

    /// Write an HTML page with a timeline of each run
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write the result as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the result as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Where each finding saves its schedule
    #[arg(long, value_name = "FOLDER", default_value = "trueup-race")]
    schedules: PathBuf,

    /// The operator. It gets KUBECONFIG, and {kubeconfig} in an argument becomes that path. Likewise
    /// {webhook-certs} becomes a folder with tls.crt and tls.key, and {webhook-port} a free port
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Runs the search. Failures are printed here, since their exit status must differ from a finding's.
pub async fn run(args: Args) -> ExitCode {
    match search(&args).await {
        Ok(report) if !report.is_clear() => ExitCode::from(1),
        Ok(report) if args.strict && !report.is_complete() => ExitCode::from(3),
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::report(&error);
            ExitCode::from(2)
        }
    }
}

async fn search(args: &Args) -> Result<Report> {
    let race = args.race()?;
    let outputs = [
        (&args.report, Report::to_html as fn(&_) -> _),
        (&args.json, Report::to_json),
        (&args.junit, Report::to_junit),
    ];
    let outputs: Vec<_> =
        outputs.into_iter().filter_map(|(path, render)| Some((path.as_deref()?, render))).collect();
    // Now, so that a mistyped path doesn't cost a whole search.
    outputs.iter().try_for_each(|(path, _)| make_room(path))?;

    let report = race.run().await?;
    let text = report.to_string();
    let (body, verdict) = text.trim_end().rsplit_once('\n').unwrap_or_default();
    // A reader that has left, such as `head`, changes neither the files nor the exit status.
    let _ = writeln!(io::stdout(), "{body}");
    if args.replay.is_none() {
        save_schedules(&report, &args.schedules);
    }
    let _ = writeln!(io::stdout(), "{verdict}");
    for (path, render) in outputs {
        save(path, &render(&report), 0o666)?;
    }
    Ok(report)
}

/// As `lag.json`, `lag-2.json` and so on. The verdict stands in a folder that can't be written.
fn save_schedules(report: &Report, folder: &Path) {
    let mut counts = BTreeMap::new();
    for finding in report.findings() {
        let name = finding.fault().map_or("no-fault".into(), |fault| fault.to_string());
        let path = folder.join(
            match *counts.entry(finding.fault()).and_modify(|count| *count += 1).or_insert(1) {
                1 => format!("{name}.json"),
                count => format!("{name}-{count}.json"),
            },
        );
        // A schedule holds the steps' Secrets.
        match save(&path, &finding.schedule().to_json(), 0o600) {
            Ok(()) => {
                _ = writeln!(io::stdout(), "To repeat: trueup race --replay {path:?} -- COMMAND")
            }
            Err(error) => terminal::report(&error),
        }
    }
}

impl Args {
    fn race(&self) -> Result<Race> {
        let operator = Operator::command(&self.command);
        let mut race = match &self.replay {
            Some(schedule) => Race::replay(operator, Schedule::read(schedule)?),
            None => Race::new(operator),
        };
        for path in &self.setup {
            race = race.setup(Manifests::read(path)?);
        }
        for step in &self.steps.0 {
            race = match step {
                Step::Apply(path) => race.step(Manifests::read(path)?),
                Step::Delete(path) => race.delete(Manifests::read(path)?),
            };
        }
        if let Some(write) = &self.aim {
            race = race.aim(write);
        }
        if !self.faults.is_empty() {
            race = race.faults(self.faults.iter().copied());
        }
        if let Some(quiet) = self.quiet_period {
            race = race.quiet_period(quiet);
        }
        if let Some(timeout) = self.timeout {
            race = race.timeout(timeout);
        }
        if self.no_nodes {
            race = race.without_nodes();
        }
        if self.workload_controllers {
            race = race.workload_controllers();
        }
        race = race.controllers(&self.kube_controllers);
        Ok(self.ignore.iter().fold(race, Race::ignore).budget(self.budget).progress_bar())
    }
}

fn make_room(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "couldn't write {path:?}: it is a folder");
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .with_context(|| format!("couldn't make the folder of {path:?}"))
}

/// A new file gets the permissions `mode`, less the umask.
fn save(path: &Path, content: &str, mode: u32) -> Result<()> {
    make_room(path)?;
    let file = fs::File::options().write(true).create(true).truncate(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(content.as_bytes()))
        .with_context(|| format!("couldn't write {path:?}"))
}

fn fault(name: &str) -> Result<FaultKind, String> {
    let all = || Race::FAULTS.iter().chain(FaultKind::UPHEAVALS);
    all().copied().find(|fault| fault.to_string() == name.trim()).ok_or_else(|| {
        let names = Vec::from_iter(all().map(ToString::to_string));
        format!("no such fault; choose among {}", names.join(", "))
    })
}
