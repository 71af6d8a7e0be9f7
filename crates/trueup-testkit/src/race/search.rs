//! The order of runs, within the budget.

use std::{sync::Arc, time::Duration};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use trueup_judge::plain_line;

use super::{
    error::{Error, Result},
    fault::{FaultKind, Injection},
    judge::{Baseline, judge_alone, judge_pair},
    operator::Operator,
    recording::Recording,
    report::{Finding, Outcome, Report, Run},
    run::{self, Cluster, Purpose},
    schedule::Scenario,
};
use crate::{Verb, assets::Assets};

const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Which faults to try after the reference run.
#[derive(Debug)]
pub(super) enum Plan {
    Search(Vec<FaultKind>),
    Replay(Option<Injection>),
}

pub(super) async fn search(
    operator: Operator,
    scenario: Scenario,
    plan: Plan,
    budget: Duration,
    progress: bool,
) -> Result<Report> {
    scenario.check()?;
    Assets::find().await?;
    let deadline = Instant::now() + budget.min(CENTURY);
    let mut search = Search {
        operator,
        scenario: Arc::new(scenario),
        deadline,
        next_cluster: None,
        bar: bar(progress),
        runs: Vec::new(),
    };

    let reference = search.run(Purpose::Reference, true).await?.ok_or(Error::Budget { budget })?;
    search.record_faultless(Purpose::Reference, &reference, None);
    if let Err(unfit) = search.check_fit(&reference) {
        return if search.has_finding() { Ok(Report::new(search.runs)) } else { Err(unfit) };
    }
    let (injections, faults) = match plan {
        Plan::Search(faults) => (plan_injections(&faults, &reference), faults),
        Plan::Replay(injection) => (Vec::from_iter(injection), Vec::new()),
    };
    search.bar.inc_length(injections.len() as u64);

    let mut baseline = Baseline::new(reference);
    for (index, injection) in injections.iter().enumerate() {
        if let Err(error) =
            search.try_fault(injection, &mut baseline, index + 1 < injections.len()).await
        {
            // What has been found is worth more than the error.
            if !search.has_finding() {
                return Err(error);
            }
            search.skip(injection, error.to_string().lines().next().unwrap_or_default());
        }
        search.bar.inc(1);
    }
    let tried = search
        .runs
        .iter()
        .any(|run| run.fault.is_some() && !matches!(run.outcome, Outcome::Skipped { .. }));
    if !tried && !search.has_finding() && !injections.is_empty() && Instant::now() >= deadline {
        return Err(Error::Budget { budget });
    }
    for fault in faults
        .into_iter()
        .filter(|fault| injections.iter().all(|injection| injection.fault != *fault))
    {
        search.runs.push(Run::skipped(
            fault.to_string(),
            fault,
            "the operator watches nothing that it writes",
        ));
    }
    Ok(Report::new(search.runs))
}

struct Search {
    operator: Operator,
    scenario: Arc<Scenario>,
    deadline: Instant,
    /// A run mostly waits, so the next one's cluster starts meanwhile.
    next_cluster: Option<AbortOnDropHandle<Result<Cluster>>>,
    bar: ProgressBar,
    runs: Vec<Run>,
}

impl Search {
    async fn try_fault(
        &mut self,
        injection: &Injection,
        baseline: &mut Baseline,
        more: bool,
    ) -> Result<()> {
        if self.runs.iter().any(|run| run.fault == Some(injection.fault) && run.finding().is_some())
        {
            self.skip(injection, "this fault has found a race already");
            return Ok(());
        }
        let Some(recording) = self.run(Purpose::Trial(injection, baseline), more).await? else {
            self.skip(injection, "the budget ran out");
            return Ok(());
        };
        // Duplicates that the operator itself removed are proof. For anything else, see whether it
        // differs as much without the fault.
        let proven_in = judge_alone(&recording).map(|(phase, _)| phase);
        let doubtful =
            baseline.judge(&recording).is_some_and(|(phase, _)| proven_in != Some(phase));
        if doubtful && !baseline.is_confirmed() {
            self.bar.inc_length(1);
            if let Some(control) = self.run(Purpose::Control, false).await? {
                baseline.widen(&control);
                self.record_faultless(Purpose::Control, &control, Some(baseline.reference()));
            }
        }
        let outcome = match baseline.judge(&recording) {
            Some((phase, differences)) => {
                Finding::new(&self.scenario, Some(injection), &recording, phase, &differences)
                    .into()
            }
            None if recording.calls.iter().any(|call| call.fault.is_some()) => Outcome::Clear,
            None => Outcome::Skipped { reason: "the write that it was aimed at never came".into() },
        };
        self.runs.push(Run::new(injection.to_string(), Some(injection.fault), &recording, outcome));
        Ok(())
    }

    /// `None` if the budget runs out first.
    async fn run(&mut self, purpose: Purpose<'_>, more: bool) -> Result<Option<Recording>> {
        let deadline = self.deadline;
        if Instant::now() >= deadline {
            return Ok(None);
        }
        self.bar.set_message(plain_line(&purpose.name()));
        let run = async {
            let cluster = self.next_cluster.take().unwrap_or_else(|| self.start_cluster());
            let cluster = cluster
                .await
                .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
            self.next_cluster = more.then(|| self.start_cluster());
            run::run(cluster, &self.scenario, &self.operator, purpose).await
        };
        timeout_at(deadline, run).await.ok().transpose()
    }

    fn start_cluster(&self) -> AbortOnDropHandle<Result<Cluster>> {
        AbortOnDropHandle::new(tokio::spawn(Cluster::start(self.scenario.clone())))
    }

    fn record_faultless(
        &mut self,
        purpose: Purpose<'_>,
        recording: &Recording,
        earlier: Option<&Recording>,
    ) {
        let known = self.runs.iter().any(|run| run.fault.is_none() && run.finding().is_some());
        let racy = judge_alone(recording).map(|verdict| (recording, verdict));
        let outcome = match racy.or_else(|| judge_pair(earlier?, recording)) {
            Some(_) if known => Outcome::Skipped { reason: "as racy as the first".into() },
            Some((racy, (phase, differences))) => {
                Finding::new(&self.scenario, None, racy, phase, &differences).into()
            }
            None => Outcome::Clear,
        };
        self.runs.push(Run::new(purpose.name(), None, recording, outcome));
        self.bar.inc(1);
    }

    /// Whether there is anything to aim at, and anything to compare with.
    fn check_fit(&self, reference: &Recording) -> Result<()> {
        let reason = if let Some(phase) =
            reference.phases.iter().position(|phase| !phase.went_quiet)
        {
            let busy =
                reference.changes_through(phase).last().map(|stored| &stored.resource.plural);
            format!(
                "was still busy {:?} after {}, with no fault; the last change was to {}. \
                 Raise the timeout, or ignore a resource that never rests.",
                self.scenario.timeout,
                self.scenario.phase_name(phase),
                busy.map_or("nothing", String::as_str),
            )
        } else if reference.writes().next().is_none() {
            "made no successful write in any step, so there is nothing to aim a fault at.".into()
        } else {
            return Ok(());
        };
        Err(Error::Operator { reason: plain_line(&reason), output: reference.output.clone() })
    }

    fn skip(&mut self, injection: &Injection, reason: &str) {
        self.runs.push(Run::skipped(injection.to_string(), injection.fault, reason));
    }

    fn has_finding(&self) -> bool {
        self.runs.iter().any(|run| run.finding().is_some())
    }
}

/// One for each fault and each sort of write in `reference`. The faults take turns, and creates and
/// deletes go first, so that a short budget is spent where races are likeliest.
fn plan_injections(faults: &[FaultKind], reference: &Recording) -> Vec<Injection> {
    let mut writes: Vec<_> = reference.writes().collect();
    writes.sort_by_key(|write| (write.server_status != Some(201), write.verb != Verb::Delete));
    let mut injections = Vec::<(usize, Injection)>::new();
    for write in writes {
        for &fault in faults {
            let injection = Injection::new(fault, write);
            let possible = !fault.affects_watches() || reference.watches(&write.resource);
            if possible && injections.iter().all(|(_, other)| *other != injection) {
                injections.push((
                    injections.iter().filter(|(_, other)| other.fault == fault).count(),
                    injection,
                ));
            }
        }
    }
    injections.sort_by_key(|(turn, injection)| (*turn, injection.fault));
    injections.into_iter().map(|(_, injection)| injection).collect()
}

fn bar(shown: bool) -> ProgressBar {
    if !shown {
        return ProgressBar::hidden();
    }
    let style =
        ProgressStyle::with_template("{spinner} {bar:24} {pos}/{len} runs, {elapsed}: {wide_msg}");
    let bar = ProgressBar::new(1)
        .with_style(style.expect("a valid template"))
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}
