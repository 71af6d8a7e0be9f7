//! Telling how a difference came about.

use std::{collections::HashSet, time::Instant};

use kube::ResourceExt;
use trueup_judge::{Difference, Group, Measure, qualified};

use crate::{
    Change, Fault, Request, Verb,
    feed::uid,
    proxy::Delivery,
    race::{recording::Recording, stored::StoredChange},
};

/// A few moments of `phase`, in order, that explain `difference`.
pub(in crate::race) fn tell(
    recording: &Recording,
    phase: usize,
    difference: &Difference,
) -> Vec<(Instant, String)> {
    let time = &recording.phases[phase].time;
    let faulted =
        recording.calls.iter().find(|call| call.fault.is_some() && time.contains(&call.at));
    let told = match difference {
        Difference::Surplus { group, measure, expected, .. } if *measure != Measure::Peak => {
            one_too_many(
                recording,
                phase,
                faulted,
                &counted_writes(recording, phase, group, *measure),
                *expected,
            )
        }
        _ => None,
    };
    let mut story = told.unwrap_or_else(|| {
        let since = faulted.map_or(time.start, |call| call.at);
        let marks =
            recording.marks.iter().filter(|(at, _)| (since..time.end).contains(at)).cloned();
        let last = recording
            .calls
            .iter()
            .rfind(|call| call.verb.is_write() && call.at > since && call.at < time.end);
        let last = last
            .map(|call| (call.at, format!("the operator's last write: {}", describe_call(call))));
        faulted.map(|call| write_line(call, "")).into_iter().chain(marks).chain(last).collect()
    });
    story.sort_by_key(|(at, _)| *at);
    story
}

/// Such as `create pods/web-x7k2p: stored, but the reply is lost`.
pub(in crate::race) fn describe_call(call: &Request) -> String {
    let parts = [
        &*call.resource,
        &qualified(if call.name.is_empty() { "" } else { &call.namespace }, &call.name),
        &call.subresource,
    ];
    let target = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
    let stored = matches!(call.server_status, Some(200..300));
    let fate = match (call.fault, call.status) {
        (Some(Fault::LoseReply), _) if stored => ": stored, but the reply is lost".into(),
        (Some(Fault::CommitLate(_)), _) if stored => ": answered 504, but stored later".into(),
        (Some(Fault::HoldReply), None) if stored => {
            ": stored, but the operator dies before the reply".into()
        }
        (_, Some(200..300)) => String::new(),
        (_, Some(status)) => format!(": answered {status}"),
        (_, None) => ": no reply".into(),
    };
    format!("{} {target}{fate}", call.verb)
}

/// A create or a deletion, and the operator's request for it.
struct CountedWrite<'a> {
    stored: &'a StoredChange,
    call: Option<&'a Request>,
}

impl CountedWrite<'_> {
    fn at(&self) -> Instant {
        self.call.map_or(self.stored.at, |call| call.at)
    }
}

/// The creates or the deletions in `group`, in the order in which they were asked for.
fn counted_writes<'a>(
    recording: &'a Recording,
    phase: usize,
    group: &Group,
    measure: Measure,
) -> Vec<CountedWrite<'a>> {
    let creates = measure == Measure::Created;
    let mut seen = HashSet::new();
    let counted = |stored: &&StoredChange| {
        let counts =
            if creates { stored.change == Change::Created } else { stored.judged().is_leaving() };
        counts
            && Group::of(stored.judged(), &recording.applied) == *group
            && seen.insert(uid(&*stored.object))
    };
    let counted_write = |stored: &'a StoredChange| {
        let asks = |call: &&Request| {
            let right =
                if creates { call.server_status == Some(201) } else { call.verb == Verb::Delete };
            right && call.at <= stored.at && call.subresource.is_empty() && is_about(call, stored)
        };
        CountedWrite { stored, call: recording.writes().filter(asks).last() }
    };
    let mut counted_writes: Vec<_> =
        recording.changes_through(phase).filter(counted).map(counted_write).collect();
    counted_writes.sort_by_key(CountedWrite::at);
    counted_writes
}

fn one_too_many(
    recording: &Recording,
    phase: usize,
    faulted: Option<&Request>,
    counted_writes: &[CountedWrite<'_>],
    expected: usize,
) -> Option<Vec<(Instant, String)>> {
    let (surplus, start) = (counted_writes.get(expected)?, recording.phases[phase].time.start);
    let second = surplus.at();
    let unseen = |call| Some((call, withheld(recording, call, second)?));
    let earlier = counted_writes[..expected]
        .iter()
        .filter_map(|counted_write| counted_write.call)
        .filter(|call| call.at >= start);
    // A write whose outcome the operator never learned is the cause; lag only makes some write unseen.
    let doubted = faulted.filter(|call| !matches!(call.status, Some(200..300)));
    let first = doubted.or(faulted
        .into_iter()
        .chain(earlier.clone())
        .find_map(unseen)
        .map(|(call, _)| call));
    let first = first.or(faulted).or(earlier.clone().next_back());

    let mut story = Vec::from_iter(first.map(|call| write_line(call, "")));
    if let Some(event) = first.and_then(|call| withheld(recording, call, second)) {
        let name = qualified(&event.object.namespace, &event.object.name);
        let until = event
            .delivered
            .map_or("for good".into(), |at| format!("until {:.3} s", recording.seconds(at)));
        story.push((
            event.arrived,
            format!("the {} event for {name} is withheld {until}", event.event),
        ));
    }
    let between = first.map_or(start, |call| call.at)..second;
    story.extend(recording.marks.iter().rfind(|(at, _)| between.contains(at)).cloned());
    story.extend(
        surplus.call.map(|call| write_line(call, if first.is_some() { " again" } else { "" })),
    );

    let name = surplus.stored.judged().label();
    story.push(match surplus.stored.change {
        Change::Created => (surplus.stored.at, format!("{name} is one too many")),
        _ => (surplus.stored.at, format!("{name} is one deletion too many")),
    });
    Some(story)
}

fn write_line(call: &Request, again: &str) -> (Instant, String) {
    (call.at, format!("the operator writes{again}: {}", describe_call(call)))
}

/// The event of `call`, if the proxy had it and the operator didn't at the moment `when`.
fn withheld<'a>(recording: &'a Recording, call: &Request, when: Instant) -> Option<&'a Delivery> {
    let event = recording.deliveries.iter().find(|event| {
        let Delivery { resource, object, arrived, .. } = event;
        *resource == call.resource
            && object.name == call.name
            && object.namespace == call.namespace
            && *arrived >= call.at
    })?;
    (event.arrived < when && event.delivered.is_none_or(|at| at > when)).then_some(event)
}

fn is_about(call: &Request, stored: &StoredChange) -> bool {
    call.resource == stored.resource.plural
        && stored.object.metadata.name.as_ref() == Some(&call.name)
        && call.namespace == stored.object.namespace().unwrap_or_default()
}
