//! Comparing a run with the quiet ones.

use std::sync::{Arc, OnceLock};

use trueup_judge::{
    Census, Change, Difference, Group, Measure, NUDGE, Scrubber, Secrets, State, Stored,
    born_as_garbage, census, end_state, state, surplus,
};

use crate::{
    declare::{Check, Fault},
    json::is_terminating,
    model::Event,
    run::{Broken, Plan, Prepared, Record, Rest, run},
};

/// These tell how many templates a workload has had, and one may rightly have been skipped.
const REVISIONS: [&str; 4] =
    [".pod-template-hash", ".controller-revision-hash", ".currentRevision", ".updateRevision"];

/// What the operator does when nothing goes wrong.
pub struct Baseline<'a> {
    pub prepared: &'a Prepared,
    /// Of the quiet run, and of the control, which shows the fields that are random or read from a clock.
    quiet: [Outcomes; 2],
    /// For each step, a quiet run in which it comes together with the one before. That shows the
    /// fields which rightly depend on how far the operator got in between.
    merged: Vec<OnceLock<Outcomes>>,
}

struct Outcomes {
    /// By step. A step that no rest followed has none.
    rests: Vec<Option<(Census, State)>>,
    unmet: Vec<(usize, String)>,
}

impl<'a> Baseline<'a> {
    pub fn new(prepared: &'a Prepared, quiet: &Record) -> Self {
        let merged = prepared.test.steps.iter().map(|_| OnceLock::new()).collect();
        let quiet =
            [quiet, &run(prepared, Plan::control())].map(|record| outcomes(prepared, record));
        Self { prepared, quiet, merged }
    }

    /// The first check that doesn't hold in a run.
    pub fn judge(&self, record: &Record) -> Option<Broken> {
        let (scrubber, secrets) = (scrubber(record), secrets(self.prepared, record));
        let worse = |rest| {
            self.surplus(record, rest).or_else(|| self.end_state(record, rest, &scrubber, &secrets))
        };
        let found = record.rests.iter().find_map(worse);
        // What the test itself said says more than a difference at the same rest.
        match (found, record.broken.as_ref().filter(|broken| !self.is_excused(record, broken))) {
            (Some(found), Some(broken))
                if found.moments < broken.moments || broken.check == Check::Leftovers =>
            {
                Some(found)
            }
            (found, broken) => broken.cloned().or(found),
        }
    }

    /// An `eventually` may count on work that a step which came early has rightly cut short.
    fn is_excused(&self, record: &Record, broken: &Broken) -> bool {
        broken.check == Check::Eventually
            && self
                .merged(record, broken.step)
                .is_some_and(|merged| merged.unmet.contains(&(broken.step, broken.what[0].clone())))
    }

    /// The quiet run that goes with this one, if a step up to `step` came early in it.
    fn merged(&self, record: &Record, step: usize) -> Option<&Outcomes> {
        let early = hurried(record, step)?;
        let merge = || outcomes(self.prepared, &run(self.prepared, Plan::quiet().merging(early)));
        Some(self.merged[early].get_or_init(merge))
    }

    fn surplus(&self, record: &Record, rest: &Rest) -> Option<Broken> {
        // Once a step has come early, the operator has had other work than in the quiet run.
        if !self.prepared.test.checks(Check::Surplus) || hurried(record, rest.step).is_some() {
            return None;
        }
        let baselines = Vec::from_iter(
            self.quiet.iter().filter_map(|run| Some(&run.rests[rest.step].as_ref()?.0)),
        );
        let differences = surplus(&count(record, rest), &baselines);
        let is_inherited = |event: &Arc<Event>| {
            !record.applied.contains(event.stored.uid())
                && event.object().to_string().contains(NUDGE)
        };
        if differences.is_empty() || record.changes.iter().any(is_inherited) {
            return None;
        }
        // A deletion too many leads to a create too many, and the other way round: tell the earlier.
        let culprits = differences
            .iter()
            .filter_map(|difference| Some((culprit(record, rest, difference)?, difference)));
        let (culprit, main) = culprits.min_by_key(|(event, _)| event.version).unzip();
        let main = main.cloned();
        let found = broken(Check::Surplus, rest, differences)?;
        Some(Broken { culprit, difference: main.or(found.difference.clone()), ..found })
    }

    fn end_state(
        &self,
        record: &Record,
        rest: &Rest,
        scrubber: &Scrubber,
        secrets: &Secrets,
    ) -> Option<Broken> {
        let test = &self.prepared.test;
        let merged = self.merged(record, rest.step);
        if !test.checks(Check::EndState)
            || merged.is_some_and(|merged| merged.rests[rest.step].is_none())
        {
            return None;
        }
        let runs = self.quiet.iter().chain(merged);
        let baselines =
            Vec::from_iter(runs.filter_map(|run| Some(&run.rests[rest.step].as_ref()?.1)));
        let mut differences =
            end_state(&state(&rest.objects, &record.applied, scrubber, secrets), &baselines);
        differences.retain(|difference| match difference {
            Difference::EndState { what, .. } => {
                !test.ignored.iter().any(|path| is_within(what, path))
                    && !REVISIONS.iter().any(|field| what.ends_with(field))
            }
            _ => true,
        });
        let found = broken(Check::EndState, rest, differences)?;
        // If the state was right at the first rest, the usual advice about lost work doesn't fit.
        let is_first = record
            .rests
            .iter()
            .all(|other| other.step != rest.step || other.moments >= rest.moments);
        Some(Broken { difference: found.difference.clone().filter(|_| is_first), ..found })
    }
}

pub fn secrets(prepared: &Prepared, record: &Record) -> Secrets {
    let deeds = prepared.test.steps.iter().flat_map(|step| &step.0);
    let sent =
        record.writes.iter().map(|(call, _)| &call.body).filter(|body| body["kind"] == "Secret");
    Secrets::new(
        deeds.filter_map(|deed| deed.object()).chain(sent),
        record.changes.iter().map(|event| &event.stored),
    )
}

fn scrubber(record: &Record) -> Scrubber {
    Scrubber::new(record.changes.iter().map(|event| &event.stored), &record.applied)
}

fn outcomes(prepared: &Prepared, record: &Record) -> Outcomes {
    let (scrubber, secrets) = (scrubber(record), secrets(prepared, record));
    let outcome = |step| {
        let rest = record.rests.iter().find(|rest| rest.step == step)?;
        Some((count(record, rest), state(&rest.objects, &record.applied, &scrubber, &secrets)))
    };
    Outcomes {
        rests: (0..prepared.test.steps.len()).map(outcome).collect(),
        unmet: record.unmet.clone(),
    }
}

/// The step that came early, if it is this one or an earlier one.
fn hurried(record: &Record, step: usize) -> Option<usize> {
    let strike = record.struck.iter().find(|strike| strike.fault == Fault::Hurry)?;
    Some(strike.step + 1).filter(|early| *early <= step)
}

/// The objects at the start of a rest's step, and the changes since.
fn stretch<'a>(
    record: &'a Record,
    rest: &'a Rest,
) -> (&'a [Stored], impl Iterator<Item = &'a Arc<Event>>) {
    let before = record.rests.iter().rfind(|earlier| earlier.step < rest.step);
    let versions = before.map_or(0, |before| before.version + 1)..=rest.version;
    let garbage = born_as_garbage(record.changes.iter().map(|event| &event.stored));
    (
        before.map_or(&[], |before| &before.objects),
        record.changes.iter().filter(move |event| {
            versions.contains(&event.version) && !garbage.contains(event.stored.uid())
        }),
    )
}

fn count(record: &Record, rest: &Rest) -> Census {
    let (before, changes) = stretch(record, rest);
    let before = Vec::from_iter(
        before.iter().map(|stored| Stored { change: Change::Existed, ..stored.clone() }),
    );
    census(before.iter().chain(changes.map(|event| &event.stored)), &record.applied)
}

/// The create or the deletion that was the first too many.
fn culprit(record: &Record, rest: &Rest, difference: &Difference) -> Option<Arc<Event>> {
    let Difference::Surplus { group, measure, expected, .. } = difference else { return None };
    let counts = |event: &&Arc<Event>| match measure {
        Measure::Created => event.stored.change == Change::Created,
        Measure::Deleted => {
            event.stored.is_leaving()
                && event.previous.as_deref().is_some_and(|was| !is_terminating(was))
        }
        Measure::Peak => false,
    };
    let (_, changes) = stretch(record, rest);
    changes
        .filter(counts)
        .filter(|event| Group::of(&event.stored, &record.applied) == *group)
        .nth(*expected)
        .cloned()
}

fn broken(check: Check, rest: &Rest, differences: Vec<Difference>) -> Option<Broken> {
    let what = differences.iter().map(Difference::to_string).collect();
    let difference = Some(differences.into_iter().next()?);
    Some(Broken { check, step: rest.step, what, difference, moments: rest.moments, culprit: None })
}

fn is_within(path: &str, ignored: &str) -> bool {
    path.strip_prefix(ignored).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}
