//! Which runs a search makes, and in what order.

use std::collections::{BTreeSet, HashMap, HashSet};

use trueup_judge::{Census, born_as_garbage, census};

use trueup_judge::Fault as FaultKind;

use super::{
    effects::distinct,
    injection::{Injection, Rewind, Target, Writes},
    recording::Recording,
    scenario::Scenario,
    stored::StoredChange,
};
use crate::{Change, Error, Request, Result, Verb};

pub(super) const USUAL: &[FaultKind] = {
    use FaultKind::*;
    &[Lag, LostReply, LateCommit, Relist, Restart, StaleServer, MissedState]
};

/// Which faults to try after the reference run.
#[derive(Debug)]
pub(super) enum Plan {
    Search(Vec<FaultKind>),
    Replay(Option<Injection>),
}

/// The runs for `faults`. Each sort of write has a queue of them, as has each fault that strikes
/// between steps, and the queues take turns: so a short budget touches everything once.
pub(super) fn injections(
    faults: &[FaultKind],
    aim: Option<&Writes>,
    scenario: &Scenario,
    reference: &Recording,
) -> Result<Vec<Injection>> {
    let writes =
        Vec::from_iter(reference.writes().filter(|write| aim.is_none_or(|aim| aim.covers(write))));
    if let Some(aim) = aim.filter(|_| writes.is_empty()) {
        let sorts =
            BTreeSet::from_iter(reference.writes().map(|write| Writes::like(write).to_string()));
        let reason = format!(
            "the operator made no such write; it made {}",
            Vec::from_iter(sorts).join(", ")
        );
        return Err(Error::input(aim, reason));
    }
    let mut sorts = writes;
    sorts.sort_by_key(|write| rank(write));
    let mut seen = HashSet::new();
    sorts.retain(|write| seen.insert(Writes::like(write).to_string()));

    let later = later_writes(reference, aim);
    let queue = |write: &&Request| {
        let sort = Writes { name: aim.and_then(|aim| aim.name.clone()), ..Writes::like(write) };
        let firsts = likeliest(write).into_iter().filter_map(|fault| {
            // Events are held by resource, so the sort of write matters only to one who asks for it.
            let is_any_sort = matches!(fault, FaultKind::Lag | FaultKind::Relist)
                && aim.is_none_or(|aim| aim.write.is_none());
            let target =
                Writes { write: sort.write.clone().filter(|_| !is_any_sort), ..sort.clone() };
            (!matches!(fault, FaultKind::Lag | FaultKind::Relist)
                || reference.watches(&write.resource))
            .then_some((fault, target))
        });
        let later = later
            .iter()
            .filter(|later| later.covers(write))
            .map(|later| (FaultKind::Restart, later.clone()));
        let mut queue = Vec::from_iter(firsts);
        // Every crash comes before the two faults that find the least.
        let place = queue
            .iter()
            .rposition(|(fault, _)| matches!(fault, FaultKind::Restart | FaultKind::Lag));
        let place = place.map_or(0, |place| place + 1);
        queue.splice(place..place, later);
        Vec::from_iter(
            queue
                .into_iter()
                .map(|(fault, writes)| Injection { fault, target: Target::Writes(writes) }),
        )
    };
    let mut queues = Vec::from_iter(sorts.iter().map(queue));
    if aim.is_none() {
        let rewinds = rewinds(reference).into_iter().map(Target::Rewind);
        let gaps = gaps(scenario, reference).map(|missed| Target::Gap { missed });
        queues.push(
            rewinds.map(|target| Injection { fault: FaultKind::StaleServer, target }).collect(),
        );
        queues
            .push(gaps.map(|target| Injection { fault: FaultKind::MissedState, target }).collect());
        let has_roots =
            |step: &usize| !reference.roots(reference.phases[*step].versions.end).is_empty();
        for &fault in FaultKind::UPHEAVALS {
            let steps = (1..reference.phases.len()).rev().filter(has_roots);
            queues.push(
                steps.map(|last| Injection { fault, target: Target::End { last } }).collect(),
            );
        }
    }
    queues.iter_mut().for_each(|queue| queue.retain(|injection| faults.contains(&injection.fault)));
    Ok(in_turns(queues))
}

/// Why a search may have no run for `fault`.
pub(super) fn lack(fault: FaultKind, is_aimed: bool) -> &'static str {
    match fault {
        _ if is_aimed && !fault.strikes_a_write() => "it strikes no write",
        FaultKind::StaleServer => "nothing is deleted and made again, or scaled down and up",
        FaultKind::MissedState => "no step can land on an object straight after the step before",
        _ if fault.upheaval().is_some() => "no step leaves a custom resource",
        _ => "the operator watches nothing that it writes",
    }
}

fn in_turns(queues: Vec<Vec<Injection>>) -> Vec<Injection> {
    let (mut queues, mut order) =
        (Vec::from_iter(queues.into_iter().map(Vec::into_iter)), Vec::new());
    while !queues.is_empty() {
        queues.retain_mut(|queue| {
            let next = queue.find(|injection| !order.contains(injection));
            next.map(|injection| order.push(injection)).is_some()
        });
    }
    order
}

/// Pods, then status, then other creates and deletes.
fn rank(write: &Request) -> (bool, bool, bool, bool) {
    (
        write.resource != "pods",
        write.subresource != "status",
        !creates(write),
        write.verb != Verb::Delete,
    )
}

fn creates(write: &Request) -> bool {
    write.server_status == Some(201)
}

fn likeliest(write: &Request) -> [FaultKind; 5] {
    use FaultKind::{Lag, LateCommit, LostReply, Relist, Restart};
    match (creates(write), &*write.resource) {
        (true, "pods") => [Lag, LostReply, Restart, LateCommit, Relist],
        (true, _) => [LostReply, Restart, Lag, LateCommit, Relist],
        (false, _) => [Restart, Lag, LostReply, LateCommit, Relist],
    }
}

/// The distinct writes that aren't the first of their sort in their step.
fn later_writes(reference: &Recording, aim: Option<&Writes>) -> Vec<Writes> {
    let is_aimed_at = |write: &Request| aim.is_none_or(|aim| aim.covers(write));
    let mut later = Vec::new();
    for phase in 0..reference.phases.len() {
        for (write, place) in
            distinct(reference, phase).into_iter().filter(|(write, _)| is_aimed_at(write))
        {
            let sort = Writes::like(write);
            let first =
                reference.writes_in(phase).find(|other| sort.covers(other) && is_aimed_at(other));
            if first.is_some_and(|first| !std::ptr::eq(first, write)) {
                later.push(Writes { only: Some(place), ..sort });
            }
        }
    }
    later
}

/// The moments that show something as going or gone, each to be seen again once that is back.
fn rewinds(reference: &Recording) -> Vec<Rewind> {
    let moments = |(gone, after): (usize, usize)| {
        let rewind = |to, at_rest, everything| Rewind { after, to, at_rest, everything };
        match gone {
            _ if gone < after => vec![
                rewind(gone, false, false),
                rewind(gone, true, false),
                rewind(gone, false, true),
            ],
            1 => vec![rewind(gone, false, true)],
            _ => vec![rewind(gone - 1, true, false), rewind(gone, false, true)],
        }
    };
    comebacks(reference).into_iter().flat_map(moments).collect()
}

/// Each step in which an object went or a group shrank, with the step that undid that.
fn comebacks(reference: &Recording) -> BTreeSet<(usize, usize)> {
    let garbage = born_as_garbage(reference.changes.iter().map(StoredChange::judged));
    let (mut names, mut groups, mut comebacks) = (HashMap::new(), HashMap::new(), BTreeSet::new());
    let mut before = Census::new();
    for (step, phase) in reference.phases.iter().enumerate().skip(1) {
        for stored in reference
            .changes_in(phase.versions.clone())
            .filter(|stored| !garbage.contains(stored.judged().uid()))
        {
            if stored.judged().is_leaving() {
                names.entry(stored.judged().label()).or_insert(step);
            } else if stored.change == Change::Created {
                comebacks.extend(names.remove(&stored.judged().label()).map(|gone| (gone, step)));
            }
        }
        let now =
            census(reference.changes_through(step).map(StoredChange::judged), &reference.applied);
        for (group, count) in &now {
            let live = before.get(group).map_or(0, |count| count.live);
            if count.live < live {
                groups.insert(group.clone(), step);
            } else if count.live > live {
                comebacks.extend(groups.remove(group).map(|gone| (gone, step)));
            }
        }
        before = now;
    }
    comebacks
}

/// The steps that the next one overwrites. An object that a finalizer holds can't be made again unseen.
fn gaps(scenario: &Scenario, reference: &Recording) -> impl Iterator<Item = usize> {
    scenario.steps.windows(2).zip(1..).filter_map(|(pair, step): (_, usize)| {
        let keys = HashSet::<_>::from_iter(pair[0].objects.iter().map(|manifest| manifest.key()));
        let is_held = reference.changes_in(reference.phases[step].versions.clone()).any(|stored| {
            stored.change == Change::Modified
                && stored.judged().is_leaving()
                && reference.applied.contains(stored.judged().uid())
        });
        let overlaps = pair[1].objects.iter().any(|manifest| keys.contains(&manifest.key()));
        (overlaps && !(pair[0].delete && is_held)).then_some(step)
    })
}
