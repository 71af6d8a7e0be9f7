//! A run as one list of moments.

use serde::Serialize;
use trueup_judge::qualified;

use crate::{
    Change, Verb,
    race::{judge::describe_call, recording::Recording},
};

/// Races show early, and an operator in a loop can fill any page.
const MOMENTS: usize = 2000;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Moment {
    pub seconds: f64,
    pub lane: Lane,
    pub text: String,
    /// For an event that the proxy kept back: from when. `seconds` is when that ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withheld_since: Option<f64>,
    /// Whether a fault touched it.
    pub faulted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Lane {
    Operator,
    Watch,
    Server,
    /// What the engine did.
    Race,
}

/// The first moments of `recording`, and how many more there were.
pub(super) fn timeline(recording: &Recording) -> (Vec<Moment>, usize) {
    let moment = |at, lane, text| Moment {
        seconds: recording.seconds(at),
        lane,
        text,
        withheld_since: None,
        faulted: false,
    };
    let mut moments: Vec<_> =
        recording.marks.iter().map(|(at, text)| moment(*at, Lane::Race, text.clone())).collect();

    for call in
        recording.calls.iter().filter(|call| !call.resource.is_empty() || call.verb != Verb::Get)
    {
        moments.push(Moment {
            faulted: call.fault.is_some(),
            ..moment(call.at, Lane::Operator, describe_call(call))
        });
    }
    for event in recording.deliveries.iter().filter(|event| !event.object.name.is_empty()) {
        let text = format!(
            "{} {}/{}",
            event.event,
            event.resource,
            qualified(&event.object.namespace, &event.object.name)
        );
        moments.push(match event.delivered.map(|at| (at, at - event.arrived)) {
            Some((at, wait)) if wait.as_millis() < 20 => moment(at, Lane::Watch, text),
            Some((at, wait)) => Moment {
                withheld_since: Some(recording.seconds(event.arrived)),
                faulted: true,
                ..moment(at, Lane::Watch, format!("{text}, {:.2} s late", wait.as_secs_f64()))
            },
            None => Moment {
                faulted: true,
                ..moment(event.arrived, Lane::Watch, format!("{text}, never delivered"))
            },
        });
    }
    for stored in &recording.changes {
        let what = match stored.change {
            Change::Existed => continue,
            Change::Created => "created",
            Change::Deleted => "gone",
            Change::Modified if stored.object.metadata.deletion_timestamp.is_some() => {
                "terminating"
            }
            Change::Modified => "changed",
        };
        moments.push(moment(
            stored.at,
            Lane::Server,
            format!("{} {what}", stored.judged().label()),
        ));
    }

    moments.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let more = moments.len().saturating_sub(MOMENTS);
    moments.truncate(MOMENTS);
    (moments, more)
}
