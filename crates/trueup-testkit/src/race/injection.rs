//! A fault, and where in a run it strikes.

use std::fmt;

use serde::{Deserialize, Serialize};

use trueup_judge::Fault as FaultKind;

use crate::{Error, Request, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Injection {
    pub fault: FaultKind,
    #[serde(flatten)]
    pub target: Target,
}

/// Steps count from 1, and the operator's start is step 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Target {
    Writes(Writes),
    Rewind(Rewind),
    /// This step and the next land together.
    Gap {
        missed: usize,
    },
    /// The run ends with the fault, once the work of this step is done.
    End {
        last: usize,
    },
}

/// The first write of one sort in each step, or `only` one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Writes {
    pub resource: String,
    /// Such as `create` or `patch status`. With none, any write to the resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<Place>,
}

/// Tells a write from others of its sort by what it does, since runs differ in how many do nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    pub step: usize,
    /// The field that it changes. With none, it creates or deletes.
    pub field: Option<String>,
    /// Among the step's writes that do so, from 1.
    pub nth: usize,
}

/// Once the work of step `after` is done, the server answers from the time of step `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Rewind {
    pub after: usize,
    pub to: usize,
    /// Whether from when that step's work was done, rather than from when it had just landed.
    pub at_rest: bool,
    /// Whether for every resource, rather than for those of the steps. Each has a cache of its own.
    pub everything: bool,
}

impl Injection {
    /// Refuses what no search of so many `steps` could have saved.
    pub fn check(&self, steps: usize) -> Result<()> {
        let fits = match (&self.target, self.fault) {
            (Target::Rewind(Rewind { after, to, at_rest, .. }), FaultKind::StaleServer) => {
                (1..=steps).contains(after) && to <= after && !(*at_rest && to == after)
            }
            (Target::Gap { missed }, FaultKind::MissedState) => (1..steps).contains(missed),
            (Target::End { last }, fault) => {
                fault.upheaval().is_some() && (1..=steps).contains(last)
            }
            (Target::Writes(writes), fault) => {
                fault.strikes_a_write()
                    && writes
                        .only
                        .as_ref()
                        .is_none_or(|place| fault == FaultKind::Restart && place.step <= steps)
            }
            _ => false,
        };
        fits.then_some(())
            .ok_or_else(|| Error::input("the schedule's aim", "doesn't fit its fault and steps"))
    }
}

impl Writes {
    /// Those of the same sort as `write`.
    pub fn like(write: &Request) -> Self {
        Self {
            resource: write.resource.clone(),
            write: Some(sort_of(write)),
            name: None,
            only: None,
        }
    }

    /// Whether it is of this sort, wherever it stands in its step.
    pub fn covers(&self, request: &Request) -> bool {
        request.verb.is_write()
            && request.resource == self.resource
            && request.query("dryRun").is_none()
            && self.write.as_ref().is_none_or(|write| *write == sort_of(request))
            && self.name.as_ref().is_none_or(|name| *name == request.name)
    }

    /// Reads `[VERB] RESOURCE[/SUBRESOURCE] [NAME]`, which is how `Display` writes it.
    pub fn parse(text: &str) -> Result<Self> {
        let words = Vec::from_iter(text.split_whitespace());
        let (verb, rest) = match words[..] {
            [verb @ ("create" | "update" | "patch" | "delete"), ref rest @ ..] => {
                (Some(verb), rest)
            }
            _ => (None, &words[..]),
        };
        let (target, name) = match *rest {
            [target] => (target, None),
            [target, name] => (target, Some(name.into())),
            _ => ("", None),
        };
        let (resource, subresource) = target.split_once('/').unwrap_or((target, ""));
        if resource.is_empty() || verb.is_none() && !subresource.is_empty() {
            let reason =
                "is no write: say `pods`, `update podsets/status` or `create secrets db-ca`";
            return Err(Error::input(format_args!("{text:?}"), reason));
        }
        let write = verb.map(|verb| format!("{verb} {subresource}").trim_end().into());
        Ok(Self { resource: resource.into(), write, name, only: None })
    }
}

impl fmt::Display for Injection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fault = self.fault;
        match self.target {
            Target::Writes(ref writes) => write!(f, "{fault} on {writes}"),
            Target::Gap { missed } => write!(f, "{fault} of step {missed}"),
            Target::End { last } => write!(f, "{fault} after step {last}"),
            Target::Rewind(Rewind { after, to, at_rest, everything }) => {
                let what = if everything { "everything" } else { "the steps' objects" };
                let end = if at_rest { "end" } else { "start" };
                write!(f, "{fault} after step {after}, with {what} from the {end} of step {to}")
            }
        }
    }
}

impl fmt::Display for Writes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, write, name, only } = self;
        match write.as_deref().map(|write| write.split_once(' ').ok_or(write)) {
            None => f.write_str(resource)?,
            Some(Err(verb)) => write!(f, "{verb} {resource}")?,
            Some(Ok((verb, subresource))) => write!(f, "{verb} {resource}/{subresource}")?,
        }
        name.iter().try_for_each(|name| write!(f, " {name}"))?;
        match only {
            None => Ok(()),
            Some(Place { step, field: None, nth }) => write!(f, ", number {nth} of step {step}"),
            Some(Place { step, field: Some(field), nth }) => {
                write!(f, ", change {nth} to {field} in step {step}")
            }
        }
    }
}

pub(super) fn sort_of(write: &Request) -> String {
    format!("{} {}", write.verb, write.subresource).trim_end().into()
}
