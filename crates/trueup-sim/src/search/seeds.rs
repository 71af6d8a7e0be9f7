//! Running the seeds, on every core.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use super::{
    failure::Failure,
    shrink::{Case, shrink},
    verdict::{Baseline, secrets},
};
use crate::{
    declare::{Check, Fault, Test},
    run::{Broken, Plan, Prepared, Record, apart, run},
};

/// One seed in so many is run twice, to see whether it goes the same way.
const TWICE: u64 = 32;

/// What a search that found nothing has tried.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// How many seeds were run.
    pub seeds: u64,
    /// How often each fault struck, in all of them.
    pub faults: BTreeMap<Fault, u64>,
}

/// What one thread has found. Of each sort it keeps the lowest seed's, so that the outcome doesn't
/// depend on the number of threads.
#[derive(Default)]
struct Findings {
    summary: Summary,
    failed: Option<Case>,
    unsteady: Option<Case>,
}

pub fn search(test: Test) -> Result<Summary, Failure> {
    let (seeds, is_replay) = chosen_seeds(test.seeds).map_err(Failure::of_setup)?;
    let name = thread::current()
        .name()
        .filter(|name| *name != "main")
        .map(|name| format!(" -- --exact {name}"));
    let work = || {
        let prepared = Prepared::new(test).map_err(Failure::of_setup)?;
        find(&prepared, seeds, is_replay).map_err(|failure| match failure.seed() {
            Some(seed) => failure.with_note(format!(
                "Replay: TRUEUP_SEED={seed} cargo test{}",
                name.unwrap_or_default()
            )),
            None => failure,
        })
    };
    thread::scope(|scope| apart(scope, work)())
}

fn find(prepared: &Prepared, seeds: Range<u64>, is_replay: bool) -> Result<Summary, Failure> {
    let tell =
        |seed, case: &Case| Failure::new(seed, case, &secrets(prepared, &case.record), is_replay);
    let quiet = run(prepared, Plan::quiet());
    if let Some(broken) = quiet.broken.clone() {
        return Err(tell(None, &Case { plan: Plan::quiet(), record: quiet, broken }));
    }
    let baseline = Baseline::new(prepared, &quiet);
    if prepared.test.checks(Check::Rewrites) {
        let plan = Plan::second_look(prepared.test.steps.len());
        let record = run(prepared, plan.clone());
        if let Some(broken) = record.broken.clone().filter(|broken| broken.check == Check::Rewrites)
        {
            return Err(tell(None, &shrink(&baseline, Case { plan, record, broken })));
        }
    }
    let (next, end) = (AtomicU64::new(seeds.start), AtomicU64::new(seeds.end));
    let findings = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads =
            Vec::from_iter((0..cores).map(|_| apart(scope, || try_seeds(&baseline, &next, &end))));
        threads.into_iter().map(|join| join()).fold(Findings::default(), Findings::merge)
    });
    if let Some(case) = findings.failed {
        let (seed, doubt) = (case.plan.seed, divergence(prepared, &case.plan, &case.record));
        let case = shrink(&baseline, case);
        let (failure, secrets) = (tell(Some(seed), &case), secrets(prepared, &case.record));
        let note = |doubt: Case| {
            format!(
                "The operator isn't deterministic, so a replay may go otherwise: {}",
                secrets.hide(&doubt.broken.what.join("; "))
            )
        };
        return Err(doubt.map(note).into_iter().fold(failure, Failure::with_note));
    }
    let unsteady = divergence(prepared, &Plan::quiet(), &quiet).map(|case| (None, case));
    match unsteady.or(findings.unsteady.map(|case| (Some(case.plan.seed), case))) {
        Some((seed, case)) if prepared.test.checks(Check::Determinism) => Err(tell(seed, &case)),
        _ => Ok(findings.summary),
    }
}

/// Takes seeds from `next` until `end`, which a failure brings forward.
fn try_seeds(baseline: &Baseline<'_>, next: &AtomicU64, end: &AtomicU64) -> Findings {
    let (prepared, mut findings) = (baseline.prepared, Findings::default());
    let claim = || {
        next.try_update(Relaxed, Relaxed, |seed| (seed < end.load(Relaxed)).then(|| seed + 1)).ok()
    };
    while let Some(seed) = claim() {
        let plan = Plan::random(seed, &prepared.test.faults);
        let record = run(prepared, plan.clone());
        if let Some(broken) = baseline.judge(&record) {
            end.fetch_min(seed, Relaxed);
            findings.failed = Some(Case { plan, record, broken });
            break;
        }
        findings.summary.seeds += 1;
        record
            .struck
            .iter()
            .for_each(|strike| *findings.summary.faults.entry(strike.fault).or_default() += 1);
        let is_due = seed.is_multiple_of(TWICE) || seed + 1 == end.load(Relaxed);
        if is_due && findings.unsteady.is_none() && prepared.test.checks(Check::Determinism) {
            findings.unsteady = divergence(prepared, &plan, &record);
        }
    }
    findings
}

/// Runs a plan again, and says where it first goes otherwise than in `first`.
fn divergence(prepared: &Prepared, plan: &Plan, first: &Record) -> Option<Case> {
    let record = run(prepared, plan.clone());
    let moments = first.trace.iter().zip(&record.trace).take_while(|(a, b)| a == b).count();
    let [one, other] = [first, &record].map(|record| record.trace.get(moments));
    let step = one.or(other)?.step;
    let what = [("in one run", one), ("in another", other)].map(|(run, moment)| match moment {
        Some(moment) => format!("{run}, at {:.3} s, {}", moment.seconds, moment.text),
        None => format!("{run}, nothing more happens"),
    });
    let broken = Broken {
        check: Check::Determinism,
        step,
        what: what.into(),
        difference: None,
        moments,
        culprit: None,
    };
    Some(Case { plan: plan.clone(), record, broken })
}

impl Findings {
    fn merge(mut self, other: Self) -> Self {
        self.summary.seeds += other.summary.seeds;
        other
            .summary
            .faults
            .into_iter()
            .for_each(|(fault, count)| *self.summary.faults.entry(fault).or_default() += count);
        let lowest = |a: Option<Case>, b| a.into_iter().chain(b).min_by_key(|case| case.plan.seed);
        Self {
            summary: self.summary,
            failed: lowest(self.failed, other.failed),
            unsteady: lowest(self.unsteady, other.unsteady),
        }
    }
}

/// The seeds that the environment or else the test asks for, and whether that is a replay of one.
fn chosen_seeds(usual: u64) -> Result<(Range<u64>, bool), String> {
    let setting = |name| match std::env::var(name).unwrap_or_default().trim() {
        "" => Ok(None),
        text => text
            .replace(['_', ','], "")
            .parse::<u64>()
            .map(Some)
            .map_err(|_| format!("{name} must be a whole number, not {text:?}")),
    };
    let replayed = setting("TRUEUP_SEED")?;
    let first = replayed.or(setting("TRUEUP_FIRST_SEED")?).unwrap_or(0);
    let count = if replayed.is_some() { 1 } else { setting("TRUEUP_SEEDS")?.unwrap_or(usual) };
    Ok((first..first.checked_add(count).ok_or("the last seed is too large")?, replayed.is_some()))
}
