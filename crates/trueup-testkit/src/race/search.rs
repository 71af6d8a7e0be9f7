//! The order of runs, within the budget.

use std::{sync::Arc, time::Duration};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Error, Finding, Operator, Plan, Race, Report, Result,
    aim::Aim,
    judge::{Baseline, judge_alone, judge_pair},
    report::{Outcome, Run},
    run::{self, Purpose, Stage, Tape},
    schedule::Script,
};
use crate::{assets::Assets, text::printable};

const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub(super) async fn search(race: Race) -> Result<Report> {
    let Race { operator, script, plan, budget, progress } = race;
    script.check()?;
    Assets::find().await?;
    let deadline = Instant::now() + budget.min(CENTURY);
    let mut search = Search {
        operator,
        script: Arc::new(script),
        deadline,
        next_stage: None,
        bar: bar(progress),
        runs: Vec::new(),
    };

    let reference = search.run(Purpose::Reference, true).await?.ok_or(Error::Budget { budget })?;
    search.record_faultless(Purpose::Reference, &reference, None);
    if let Err(unfit) = search.check_fit(&reference) {
        return if search.has_finding() { Ok(Report::new(search.runs)) } else { Err(unfit) };
    }
    let (aims, faults) = match plan {
        Plan::Search(faults) => (Aim::all(&faults, &reference), faults),
        Plan::Replay(aim) => (Vec::from_iter(aim), Vec::new()),
    };
    search.bar.inc_length(aims.len() as u64);

    let mut baseline = Baseline::new(reference);
    for (index, aim) in aims.iter().enumerate() {
        if let Err(error) = search.try_fault(aim, &mut baseline, index + 1 < aims.len()).await {
            // What has been found is worth more than the error.
            if !search.has_finding() {
                return Err(error);
            }
            search.skip(aim, error.to_string().lines().next().unwrap_or_default());
        }
        search.bar.inc(1);
    }
    let tried = search
        .runs
        .iter()
        .any(|run| run.fault.is_some() && !matches!(run.outcome, Outcome::Skipped { .. }));
    if !tried && !search.has_finding() && !aims.is_empty() && Instant::now() >= deadline {
        return Err(Error::Budget { budget });
    }
    for fault in faults.into_iter().filter(|fault| aims.iter().all(|aim| aim.fault != *fault)) {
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
    script: Arc<Script>,
    deadline: Instant,
    /// A run mostly waits, so the next one's cluster starts meanwhile.
    next_stage: Option<AbortOnDropHandle<Result<Stage>>>,
    bar: ProgressBar,
    runs: Vec<Run>,
}

impl Search {
    async fn try_fault(&mut self, aim: &Aim, baseline: &mut Baseline, more: bool) -> Result<()> {
        if self.runs.iter().any(|run| run.fault == Some(aim.fault) && run.finding().is_some()) {
            self.skip(aim, "this fault has found a race already");
            return Ok(());
        }
        let Some(tape) = self.run(Purpose::Trial(aim, baseline), more).await? else {
            self.skip(aim, "the budget ran out");
            return Ok(());
        };
        // Duplicates that the operator itself removed are proof. For anything else, see whether it
        // differs as much without the fault.
        let proven_in = judge_alone(&tape).map(|(phase, _)| phase);
        let doubtful = baseline.judge(&tape).is_some_and(|(phase, _)| proven_in != Some(phase));
        if doubtful && !baseline.is_confirmed() {
            self.bar.inc_length(1);
            if let Some(control) = self.run(Purpose::Control, false).await? {
                baseline.widen(&control);
                self.record_faultless(Purpose::Control, &control, Some(baseline.reference()));
            }
        }
        let outcome = match baseline.judge(&tape) {
            Some((phase, differences)) => {
                Finding::new(&self.script, Some(aim), &tape, phase, &differences).into()
            }
            None if tape.calls.iter().any(|call| call.fault.is_some()) => Outcome::Clear,
            None => Outcome::Skipped { reason: "the write that it was aimed at never came".into() },
        };
        self.runs.push(Run::new(aim.to_string(), Some(aim.fault), &tape, outcome));
        Ok(())
    }

    /// `None` if the budget runs out first.
    async fn run(&mut self, purpose: Purpose<'_>, more: bool) -> Result<Option<Tape>> {
        let deadline = self.deadline;
        if Instant::now() >= deadline {
            return Ok(None);
        }
        self.bar.set_message(printable(&purpose.name()));
        let run = async {
            let stage = self.next_stage.take().unwrap_or_else(|| self.start_stage());
            let stage = stage
                .await
                .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
            self.next_stage = more.then(|| self.start_stage());
            run::run(stage, &self.script, &self.operator, purpose).await
        };
        timeout_at(deadline, run).await.ok().transpose()
    }

    fn start_stage(&self) -> AbortOnDropHandle<Result<Stage>> {
        AbortOnDropHandle::new(tokio::spawn(Stage::start(self.script.clone())))
    }

    fn record_faultless(&mut self, purpose: Purpose<'_>, tape: &Tape, earlier: Option<&Tape>) {
        let known = self.runs.iter().any(|run| run.fault.is_none() && run.finding().is_some());
        let racy = judge_alone(tape).map(|verdict| (tape, verdict));
        let outcome = match racy.or_else(|| judge_pair(earlier?, tape)) {
            Some(_) if known => Outcome::Skipped { reason: "as racy as the first".into() },
            Some((racy, (phase, differences))) => {
                Finding::new(&self.script, None, racy, phase, &differences).into()
            }
            None => Outcome::Clear,
        };
        self.runs.push(Run::new(purpose.name(), None, tape, outcome));
        self.bar.inc(1);
    }

    /// Whether there is anything to aim at, and anything to compare with.
    fn check_fit(&self, reference: &Tape) -> Result<()> {
        let reason = if let Some(phase) =
            reference.phases.iter().position(|phase| !phase.went_quiet)
        {
            let busy =
                reference.changes_through(phase).last().map(|stored| &stored.resource.plural);
            format!(
                "was still busy {:?} after {}, with no fault; the last change was to {}. \
                 Raise the timeout, or ignore a resource that never rests.",
                self.script.timeout,
                self.script.phase_name(phase),
                busy.map_or("nothing", String::as_str),
            )
        } else if reference.writes().next().is_none() {
            "made no successful write in any step, so there is nothing to aim a fault at.".into()
        } else {
            return Ok(());
        };
        Err(Error::Operator { reason: printable(&reason), output: reference.output.clone() })
    }

    fn skip(&mut self, aim: &Aim, reason: &str) {
        self.runs.push(Run::skipped(aim.to_string(), aim.fault, reason));
    }

    fn has_finding(&self) -> bool {
        self.runs.iter().any(|run| run.finding().is_some())
    }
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
