//! The faults, and the writes that they are aimed at.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Error, run::Tape};
use crate::{Match, Request, Verb};

/// A kind of trouble that every operator meets sooner or later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FaultKind {
    /// A resource's events are held once the operator writes to it. Its roots are nudged with an
    /// annotation, and the first events are then let through one by one.
    Lag,
    /// A write is stored, its reply is lost, and its event is late.
    LostReply,
    /// A write is answered 504, and is stored after the operator has gone quiet.
    LateCommit,
    /// A resource's watches expire just after a write to it, whose event is never sent.
    Relist,
    /// The operator is killed after a write is stored and before it hears so, and is started again.
    Restart,
}

impl FaultKind {
    /// Every fault.
    pub const ALL: &[Self] =
        &[Self::Lag, Self::LostReply, Self::LateCommit, Self::Relist, Self::Restart];

    fn name(self) -> &'static str {
        match self {
            Self::Lag => "lag",
            Self::LostReply => "lost-reply",
            Self::LateCommit => "late-commit",
            Self::Relist => "relist",
            Self::Restart => "restart",
        }
    }

    fn strikes_watches(self) -> bool {
        matches!(self, Self::Lag | Self::Relist)
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for FaultKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|fault| fault.name() == name.trim()).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|fault| fault.name()).collect();
            Error::input(name, format_args!("no such fault; choose among {}", names.join(", ")))
        })
    }
}

/// A fault, for the first write of one sort in each step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Aim {
    pub fault: FaultKind,
    pub resource: String,
    /// Such as `create` or `patch status`. With none, any write to the resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write: Option<String>,
}

impl Aim {
    /// One for each fault and each sort of write in `reference`. The faults take turns, and creates and
    /// deletes go first, so that a short budget is spent where races are likeliest.
    pub fn all(faults: &[FaultKind], reference: &Tape) -> Vec<Self> {
        let mut writes: Vec<_> = reference.writes().collect();
        writes.sort_by_key(|write| (write.server_status != Some(201), write.verb != Verb::Delete));
        let mut aims = Vec::<(usize, Self)>::new();
        for write in writes {
            for &fault in faults {
                let sort = (!fault.strikes_watches()).then(|| sort_of(write));
                let aim = Self { fault, resource: write.resource.clone(), write: sort };
                let possible = !fault.strikes_watches() || reference.watches(&write.resource);
                if possible && aims.iter().all(|(_, other)| *other != aim) {
                    aims.push((aims.iter().filter(|(_, other)| other.fault == fault).count(), aim));
                }
            }
        }
        aims.sort_by_key(|(turn, aim)| (*turn, aim.fault));
        aims.into_iter().map(|(_, aim)| aim).collect()
    }

    pub fn covers(&self, request: &Request) -> bool {
        request.verb.is_write()
            && request.resource == self.resource
            && request.query("dryRun").is_none()
            && self.write.as_ref().is_none_or(|write| *write == sort_of(request))
    }

    pub fn first_write(&self) -> Match {
        let aim = self.clone();
        Match::any().when(move |request| aim.covers(request)).first(1)
    }
}

impl fmt::Display for Aim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fault, resource, write } = self;
        match write.as_deref().map(|write| write.split_once(' ').ok_or(write)) {
            None => write!(f, "{fault} on {resource}"),
            Some(Err(verb)) => write!(f, "{fault} on {verb} {resource}"),
            Some(Ok((verb, subresource))) => {
                write!(f, "{fault} on {verb} {resource}/{subresource}")
            }
        }
    }
}

fn sort_of(write: &Request) -> String {
    format!("{} {}", write.verb, write.subresource).trim_end().into()
}
