//! The unit in which objects are counted and compared.

use std::fmt;

use kube::ResourceExt;

use crate::race::{recording::Recording, stored::StoredChange};

/// The objects of one kind and one owner, named so that runs can be compared.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(in crate::race) struct Group {
    resource: String,
    namespace: String,
    owner: Option<String>,
}

impl Group {
    pub fn of(stored: &StoredChange, recording: &Recording) -> Self {
        let owners = stored.object.owner_references();
        let owner = owners.iter().find(|owner| owner.controller == Some(true)).or(owners.first());
        // An owner that the operator made may have a generated name.
        let owner = owner.map(|owner| match recording.applied.contains(&owner.uid) {
            true => format!("{} {}", owner.kind, owner.name),
            false => format!("any {}", owner.kind),
        });
        Self {
            resource: stored.resource.plural.clone(),
            namespace: stored.object.namespace().unwrap_or_default(),
            owner,
        }
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource)?;
        if let Some(owner) = &self.owner {
            write!(f, " of {owner}")?;
        }
        match &*self.namespace {
            "" | "default" => Ok(()),
            namespace => write!(f, " in {namespace}"),
        }
    }
}
