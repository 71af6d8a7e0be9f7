//! The unit in which objects are counted and compared.

use std::{collections::HashSet, fmt};

use crate::Stored;

/// The objects of one kind and one owner, named so that runs can be compared.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Group {
    resource: String,
    namespace: String,
    owner: Option<String>,
}

impl Group {
    pub fn of(stored: &Stored, applied: &HashSet<String>) -> Self {
        let owners =
            || stored.object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        let owner = owners().find(|owner| owner["controller"] == true).or(owners().next());
        // An owner that the operator made may have a generated name.
        let owner = owner.map(|owner| {
            let [kind, name, uid] =
                ["kind", "name", "uid"].map(|field| owner[field].as_str().unwrap_or_default());
            if applied.contains(uid) { format!("{kind} {name}") } else { format!("any {kind}") }
        });
        Self { resource: stored.resource.to_string(), namespace: stored.namespace().into(), owner }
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
