//! Telling how a difference came about.

use std::{
    collections::{HashMap, HashSet},
    time::Instant,
};

use kube::ResourceExt;
use serde_json::json;
use trueup_judge::{Difference, Group, Measure, qualified, subject_of};

use trueup_judge::Fault as FaultKind;

use crate::{
    Change, Fault, Request,
    feed::uid,
    proxy::Delivery,
    race::{
        recording::{Phase, Recording},
        stored::StoredChange,
    },
};

const LIKENESSES: usize = 4;

/// A few moments of `phase`, in order, that explain how `recording` differs from `reference`.
pub(in crate::race) fn tell(
    recording: &Recording,
    reference: Option<&Recording>,
    phase: usize,
    difference: &Difference,
) -> Vec<(Instant, String)> {
    let time = &recording.phases[phase].time;
    // A fault may have struck in an earlier step, and show only now.
    let strikes = || recording.strikes.iter().copied();
    let struck = strikes().find(|at| time.contains(at)).or(strikes().rfind(|at| *at < time.start));
    let is_faulted = |call: &&Request| call.fault.is_some() && call.verb.is_write();
    let faulted =
        struck.and_then(|at| recording.calls.iter().filter(is_faulted).rfind(|call| call.at <= at));
    let since = faulted.map(|call| call.at).or(struck).unwrap_or(time.start);
    let marks =
        |until| recording.marks.iter().filter(move |(at, _)| (since..until).contains(at)).cloned();

    let mut story = Vec::new();
    if let Difference::Surplus { group, measure, expected, .. } = difference
        && let writes = counted_writes(recording, phase, group, *measure)
        && let wanted = reference.map(|reference| counted_writes(reference, phase, group, *measure))
        && let Some(index) = first_too_many(&writes, wanted.as_deref(), *expected)
    {
        if recording.fault.is_none_or(FaultKind::strikes_a_write) {
            story = what_led_to(recording, phase, faulted, &writes[..index], &writes[index]);
        } else {
            story.extend(
                marks(writes[index].at())
                    .chain(writes[index].call.map(|call| write_line(call, ""))),
            );
        }
        let (stored, name) = (writes[index].stored, writes[index].stored.judged().label());
        let what = if stored.change == Change::Created { "one" } else { "one deletion" };
        story.push((stored.at, format!("{name} is {what} too many")));
    } else {
        story.extend(faulted.map(|call| write_line(call, "")).into_iter().chain(marks(time.end)));
        story.push(last_word(recording, phase, difference, since));
    }
    story.sort_by_key(|(at, _)| *at);
    story
}

/// The operator's last write to what differs, or the lack of one.
fn last_word(
    recording: &Recording,
    phase: usize,
    difference: &Difference,
    since: Instant,
) -> (Instant, String) {
    let Phase { time, versions, .. } = &recording.phases[phase];
    let subject = difference.subject();
    let mut writes = recording.authored(&(0..versions.end));
    writes.retain(|(call, _, stored)| {
        call.at > since
            && (matches!(difference, Difference::NeverQuiet)
                || subject_of(stored.judged(), &recording.applied) == subject)
    });
    match writes.last() {
        Some((call, ..)) => {
            (call.at, format!("the operator's last write there: {}", describe_call(call)))
        }
        None => (time.end, format!("the operator has changed nothing more in {subject}")),
    }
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
    /// What it may have in common with one in another run, from the most to the least.
    looks: [String; LIKENESSES],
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
    let authored = recording.authored(&(0..recording.phases[phase].versions.end));
    let calls = HashMap::<_, _>::from_iter(
        authored.into_iter().map(|(call, _, stored)| (stored.version(), call)),
    );
    let (scrubber, mut seen) = (recording.scrubber(), HashSet::new());
    let counted = |stored: &&StoredChange| {
        let counts = match measure {
            Measure::Deleted => stored.judged().is_leaving(),
            Measure::Created | Measure::Peak => stored.change == Change::Created,
        };
        counts
            && Group::of(stored.judged(), &recording.applied) == *group
            && seen.insert(uid(&*stored.object))
    };
    let counted_write = |stored: &'a StoredChange| {
        let start = stored.object.metadata.generate_name.clone().unwrap_or_default();
        let labels = scrubber.fields(&json!({"metadata": {"labels": stored.object.labels()}}));
        let looks =
            [stored.judged().name().into(), format!("{start}{labels:?}"), start, String::new()];
        CountedWrite { stored, call: calls.get(&stored.version()).copied(), looks }
    };
    let mut counted_writes =
        Vec::from_iter(recording.changes_through(phase).filter(counted).map(counted_write));
    counted_writes.sort_by_key(CountedWrite::at);
    counted_writes
}

/// The first of `writes` that has no counterpart among the `wanted`, by the finest likeness that both
/// runs share. So a second head is blamed, and not the last of the workers that came after it.
fn first_too_many(
    writes: &[CountedWrite<'_>],
    wanted: Option<&[CountedWrite<'_>]>,
    expected: usize,
) -> Option<usize> {
    let by_likeness = |likeness: usize| {
        let mut room = HashMap::<_, isize>::new();
        wanted?.iter().for_each(|write| *room.entry(&write.looks[likeness]).or_default() += 1);
        writes.iter().all(|write| room.contains_key(&write.looks[likeness])).then_some(())?;
        writes.iter().position(|write| {
            let left = room.entry(&write.looks[likeness]).or_default();
            *left -= 1;
            *left < 0
        })
    };
    (0..LIKENESSES).find_map(by_likeness).or((expected < writes.len()).then_some(expected))
}

/// The write that the operator lost track of, and how it came to make the `surplus` one.
fn what_led_to(
    recording: &Recording,
    phase: usize,
    faulted: Option<&Request>,
    earlier: &[CountedWrite<'_>],
    surplus: &CountedWrite<'_>,
) -> Vec<(Instant, String)> {
    let (second, start) = (surplus.at(), recording.phases[phase].time.start);
    let is_unseen = |call: &&Request| withheld(recording, call, second).is_some();
    let mut earlier = earlier.iter().filter_map(|write| write.call).filter(|call| call.at >= start);
    // A write whose outcome the operator never learned is the cause; lag only makes some write unseen.
    let doubted = faulted.filter(|call| !matches!(call.status, Some(200..300)));
    let unseen = faulted.into_iter().chain(earlier.clone()).find(is_unseen);
    let first = doubted.or(unseen).or(faulted).or(earlier.next_back());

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
    story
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
