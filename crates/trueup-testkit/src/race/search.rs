//! Making the runs within the budget, and giving each its verdict.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::{Instant, timeout_at};
use trueup_judge::plain_line;

use super::{
    injection::{Injection, Target, Writes},
    judge::{Baseline, judge_alone, judge_pair},
    operator::Operator,
    plan::{self, Plan},
    recording::{Ending, Recording},
    report::{Finding, Outcome, Report, Run},
    run::{Purpose, Runner},
    scenario::Scenario,
};
use crate::{Error, Result, assets::Assets};

const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub(super) async fn search(
    operator: Operator,
    scenario: Scenario,
    plan: Plan,
    aim: Option<Writes>,
    budget: Duration,
    progress: bool,
) -> Result<Report> {
    scenario.check()?;
    if let Plan::Replay(Some(injection)) = &plan {
        injection.check(scenario.steps.len())?;
    }
    Assets::find().await?;
    let mut search = Search {
        runner: Runner::new(operator, scenario.clone())?,
        scenario,
        budget,
        deadline: Instant::now() + budget.min(CENTURY),
        bar: bar(progress),
        runs: Vec::new(),
        lacks: Vec::new(),
    };

    if let Some(report) = search.sweep(&plan, aim.as_ref()).await? {
        return Ok(report);
    }
    (search.runs, search.lacks) = Default::default();
    search.runner.linger_longer();
    Ok(search.sweep(&plan, aim.as_ref()).await?.expect("a search starts over only once"))
}

struct Search {
    runner: Runner,
    /// As the user gave it.
    scenario: Scenario,
    budget: Duration,
    deadline: Instant,
    bar: ProgressBar,
    runs: Vec<Run>,
    /// Why some faults have no run.
    lacks: Vec<String>,
}

impl Search {
    /// Every run of the plan. `None` if the reference turns out to have been cut off.
    async fn sweep(&mut self, plan: &Plan, aim: Option<&Writes>) -> Result<Option<Report>> {
        let reference =
            self.run(Purpose::Reference).await?.ok_or(Error::Budget { budget: self.budget })?;
        self.record_faultless(Purpose::Reference, &reference, None);
        if let Err(unfit) = self.check_fit(&reference) {
            return if self.has_finding() { Ok(Some(self.report(Vec::new()))) } else { Err(unfit) };
        }
        let (injections, faults) = match plan {
            Plan::Search(faults) => {
                (plan::injections(faults, aim, &self.scenario, &reference)?, &faults[..])
            }
            Plan::Replay(injection) => (Vec::from_iter(injection.clone()), &[][..]),
        };
        self.bar.inc_length(injections.len() as u64);

        let (mut baseline, mut failure) = (Baseline::new(reference), None);
        for injection in &injections {
            if let Err(error) = self.try_fault(injection, &mut baseline).await {
                self.skip(injection, error.to_string().lines().next().unwrap_or_default());
                failure.get_or_insert(error);
            }
            if baseline.was_cut_off(self.scenario.quiet) && !self.runner.lingers_longer() {
                return Ok(None);
            }
            self.bar.inc(1);
        }
        for &fault in
            faults.iter().filter(|fault| injections.iter().all(|other| other.fault != **fault))
        {
            let lack = plan::lack(fault, aim.is_some());
            if faults.len() < plan::USUAL.len() {
                self.runs.push(Run::skipped(fault.to_string(), fault, lack));
            } else {
                self.lacks.push(format!("{fault} has nothing to aim at: {lack}"));
            }
        }
        // What has been found is worth more than an error.
        if !self.has_finding() {
            failure.or_else(|| self.lack_of_verdict()).map_or(Ok(()), Err)?;
        }
        let notes = self.adaptations(&baseline).chain(self.lacks.clone()).collect();
        Ok(Some(self.report(notes)))
    }

    fn report(&mut self, notes: Vec<String>) -> Report {
        Report::new(std::mem::take(&mut self.runs), notes)
    }

    async fn try_fault(&mut self, injection: &Injection, baseline: &mut Baseline) -> Result<()> {
        let mut recording = self.run(Purpose::Trial(injection, baseline)).await?;
        // Whether the operator makes some writes, such as a passing status, is down to timing.
        if recording.as_ref().is_some_and(|recording| recording.strikes.is_empty()) {
            recording = self.run(Purpose::Trial(injection, baseline)).await?;
        }
        let Some(recording) = recording else {
            self.skip(injection, "the budget ran out");
            return Ok(());
        };
        let struck = !recording.strikes.is_empty();
        if !struck && matches!(&injection.target, Target::Writes(writes) if writes.only.is_some()) {
            self.lacks.push(format!(
                "{injection} has nothing to aim at: two more runs made no such write"
            ));
            return Ok(());
        }
        if struck && !baseline.is_confirmed() && !baseline.judge(&recording).is_empty() {
            self.bar.inc_length(1);
            if let Some(control) = self.run(Purpose::Control).await? {
                let had_surplus = baseline.has_surplus(&recording);
                baseline.widen(&control);
                self.record_faultless(Purpose::Control, &control, Some(baseline.reference()));
                // The run was cut short for what has turned out to be allowed.
                if had_surplus && !baseline.has_surplus(&recording) {
                    return Box::pin(self.try_fault(injection, baseline)).await;
                }
            }
        }
        let skipped = |reason: &str| Outcome::Skipped { reason: reason.into() };
        let outcome = match &baseline.judge(&recording)[..] {
            _ if !struck => skipped("the write that it was aimed at never came"),
            [] => Outcome::Clear,
            _ if !baseline.is_confirmed() => {
                skipped("the budget ran out before a difference was confirmed")
            }
            differences => {
                let reference = Some(baseline.reference());
                Finding::new(&self.scenario, Some(injection), &recording, reference, differences)
                    .into()
            }
        };
        self.runs.push(Run::new(injection.to_string(), Some(injection.fault), &recording, outcome));
        Ok(())
    }

    /// `None` if the budget runs out first.
    async fn run(&mut self, purpose: Purpose<'_>) -> Result<Option<Recording>> {
        if Instant::now() >= self.deadline {
            return Ok(None);
        }
        self.bar.set_message(plain_line(&purpose.name()));
        timeout_at(self.deadline, self.runner.run(purpose)).await.ok().transpose()
    }

    fn record_faultless(
        &mut self,
        purpose: Purpose<'_>,
        recording: &Recording,
        earlier: Option<&Recording>,
    ) {
        let racy = judge_alone(recording).map(|verdict| (recording, verdict));
        let outcome = match racy.or_else(|| judge_pair(earlier?, recording)) {
            Some((racy, verdict)) => {
                Finding::new(&self.scenario, None, racy, None, &[verdict]).into()
            }
            None => Outcome::Clear,
        };
        self.runs.push(Run::new(purpose.name(), None, recording, outcome));
        self.bar.inc(1);
    }

    /// Whether there is anything to aim at, and anything to compare with.
    fn check_fit(&self, reference: &Recording) -> Result<()> {
        let reason = if let Some(phase) =
            reference.phases.iter().position(|phase| phase.ending == Ending::Busy)
        {
            let busy =
                reference.changes_through(phase).last().map(|stored| stored.judged().label());
            format!(
                "was still busy {:?} after {}, with no fault; the last change was to {}. \
                 Raise the timeout, or ignore what never rests.",
                self.scenario.timeout,
                self.scenario.phase_name(phase),
                busy.as_deref().unwrap_or("nothing"),
            )
        } else if reference.writes().next().is_none() {
            "made no successful write in any step, so there is nothing to aim a fault at.".into()
        } else {
            return Ok(());
        };
        Err(Error::Operator { reason: plain_line(&reason), output: reference.output.clone() })
    }

    /// An error, if faults were asked for and none has a verdict.
    fn lack_of_verdict(&self) -> Option<Error> {
        let trials = Vec::from_iter(self.runs.iter().filter(|run| run.fault.is_some()));
        let reasons = trials.iter().map(|run| run.why_skipped()).collect::<Option<Vec<_>>>()?;
        match reasons.first() {
            Some(_) if Instant::now() >= self.deadline => {
                Some(Error::Budget { budget: self.budget })
            }
            Some(reason) => Some(Error::NoFault { reason: (*reason).into() }),
            None => {
                (!self.lacks.is_empty()).then(|| Error::NoFault { reason: self.lacks.join("; ") })
            }
        }
    }

    /// What the search did for this operator without being asked.
    fn adaptations(&self, baseline: &Baseline) -> impl Iterator<Item = String> {
        let started = self.runner.built_ins().map(|name| {
            format!("Kubernetes' {name} controller runs, since the reference needed it")
        });
        let paused = (0..=self.scenario.steps.len()).filter_map(|phase| {
            let (pause, name) = (baseline.pause(phase), self.scenario.phase_name(phase));
            (pause >= self.scenario.quiet).then(|| {
                format!("the operator paused for {:.1} s in {name}, so the quiet period there is that much longer", pause.as_secs_f64())
            })
        });
        let again = "the first reference run was cut off in mid-work, so the search started over";
        self.runner.lingers_longer().then(|| again.into()).into_iter().chain(started).chain(paused)
    }

    fn skip(&mut self, injection: &Injection, reason: &str) {
        self.runs.push(Run::skipped(injection.to_string(), injection.fault, reason));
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
