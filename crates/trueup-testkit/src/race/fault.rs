//! The faults, and the writes that they are aimed at.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::error::Error;
use crate::{Match, Request};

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

    pub(super) fn affects_watches(self) -> bool {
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
pub(super) struct Injection {
    pub fault: FaultKind,
    pub resource: String,
    /// Such as `create` or `patch status`. With none, any write to the resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write: Option<String>,
}

impl Injection {
    pub fn new(fault: FaultKind, write: &Request) -> Self {
        let sort = (!fault.affects_watches()).then(|| sort_of(write));
        Self { fault, resource: write.resource.clone(), write: sort }
    }

    pub fn covers(&self, request: &Request) -> bool {
        request.verb.is_write()
            && request.resource == self.resource
            && request.query("dryRun").is_none()
            && self.write.as_ref().is_none_or(|write| *write == sort_of(request))
    }

    pub fn first_write(&self) -> Match {
        let injection = self.clone();
        Match::any().when(move |request| injection.covers(request)).first(1)
    }
}

impl fmt::Display for Injection {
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
