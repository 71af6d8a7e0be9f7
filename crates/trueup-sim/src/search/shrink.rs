//! Finding the fewest faults that still break a check.

use super::verdict::Baseline;
use crate::run::{Broken, Plan, Record, Strike, run};

/// The most runs that are spent on one failure.
const MOST_RUNS: usize = 1_000;

/// A run that failed.
pub struct Case {
    pub plan: Plan,
    pub record: Record,
    pub broken: Broken,
}

pub fn shrink(baseline: &Baseline<'_>, mut case: Case) -> Case {
    let (check, mut runs) = (case.broken.check, 0..MOST_RUNS);
    let mut attempt = |plan: Plan| {
        runs.next()?;
        let record = run(baseline.prepared, plan.clone());
        let broken = baseline.judge(&record).filter(|broken| broken.check == check)?;
        Some(Case { plan, record, broken })
    };
    loop {
        let (strikes, timings) = (
            &case.record.struck,
            [false, true].into_iter().filter(|uneven| case.plan.is_uneven >= *uneven),
        );
        let plan = |is_uneven, strikes| case.plan.with(strikes, is_uneven);
        let plans = fewer(strikes).flat_map(|strikes| {
            timings.clone().map(move |is_uneven| plan(is_uneven, strikes.clone()))
        });
        let even = case.plan.is_uneven.then(|| plan(false, strikes.clone()));
        let smaller = plans.chain(even).find_map(&mut attempt);
        match smaller {
            Some(smaller) => case = smaller,
            None => return case,
        }
    }
}

/// Sets of fewer faults, the smallest first.
fn fewer(strikes: &[Strike]) -> impl Iterator<Item = Vec<Strike>> {
    let all = 0..strikes.len();
    let alone = all.clone().map(|kept| vec![kept]);
    let by_step = all.clone().filter(|at| *at == 0 || strikes[at - 1].step != strikes[*at].step);
    let by_step = by_step.map(|first| {
        Vec::from_iter((0..strikes.len()).filter(|at| strikes[*at].step == strikes[first].step))
    });
    let but_one =
        all.clone().rev().map(|gone| Vec::from_iter((0..strikes.len()).filter(|at| *at != gone)));
    let pairs = all.flat_map(|second| (0..second).map(move |first| vec![first, second]));
    let choices =
        std::iter::once(Vec::new()).chain(alone).chain(by_step).chain(but_one).chain(pairs);
    choices.filter(|kept| kept.len() < strikes.len()).flat_map(|kept| {
        let in_place = Vec::from_iter(kept.iter().map(|at| strikes[*at].clone()));
        // Without a fault that made a request be sent again, those after it come a turn earlier.
        let moved = Vec::from_iter(kept.iter().map(|&at| {
            let is_alike = |gone: &usize| {
                (strikes[*gone].step, &strikes[*gone].site) == (strikes[at].step, &strikes[at].site)
            };
            let turns = (0..at).filter(|gone| !kept.contains(gone)).filter(is_alike).count();
            Strike { nth: strikes[at].nth.saturating_sub(turns as u64), ..strikes[at].clone() }
        }));
        let first =
            Vec::from_iter(in_place.iter().map(|strike| Strike { nth: 0, ..strike.clone() }));
        let mut variants = vec![in_place, moved, first];
        variants.dedup();
        variants
    })
}
