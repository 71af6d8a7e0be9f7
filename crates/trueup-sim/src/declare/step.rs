//! What a test does to the cluster.

use std::fmt;

use kube::Client;
use serde::Serialize;
use serde_json::Value;
use trueup_judge::{Upheaval, qualified};

use super::declaration::{Program, program};
use crate::json::{name, namespace, text};

/// Something that a test does, made by [`apply`], [`delete`], [`upheave`] or [`act`].
#[must_use]
pub struct Step(pub(crate) Vec<Deed>);

pub enum Deed {
    Apply(Value),
    Delete(Value),
    Upheave(Upheaval, Value),
    Act(String, Program),
}

/// Applies an object, server-side and with force, and then its status if it has one.
///
/// It is anything that serializes as an object, such as a typed resource or `json!`. If it needs a
/// namespace and names none, it goes to `default`. A new object keeps the uid that it is given, and
/// the rest of what the server sets in metadata is ignored.
pub fn apply(object: impl Serialize) -> Step {
    Step(vec![Deed::Apply(serde_json::json!(object))])
}

/// Deletes the object of this kind and name. Its dependents go in the background.
pub fn delete(object: impl Serialize) -> Step {
    Step(vec![Deed::Delete(serde_json::json!(object))])
}

/// Restores, moves, replaces or orphans the root of this kind and name.
///
/// [`Check::Survival`](crate::Check::Survival) then requires that the operator has come through. For
/// a restore or a move, the operator is down while the objects arrive.
pub fn upheave(upheaval: Upheaval, root: impl Serialize) -> Step {
    Step(vec![Deed::Upheave(upheaval, serde_json::json!(root))])
}

/// Does anything else, with a client that suffers no faults. An error fails the test.
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// let step = trueup_sim::act("delete every pod", |client| async {
///     let pods = kube::Api::<Pod>::default_namespaced(client);
///     pods.delete_collection(&Default::default(), &Default::default()).await
/// });
/// ```
pub fn act<F, Fut, T, E>(what: &str, deed: F) -> Step
where
    F: Fn(Client) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<T, E>> + Send + 'static,
    E: fmt::Display,
{
    Step(vec![Deed::Act(what.into(), program(deed))])
}

impl Step {
    /// Does both, with no rest between them.
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Whether it can come at any moment. A closure may count on what the last step has led to.
    pub(crate) fn can_hurry(&self) -> bool {
        !self.0.iter().any(|deed| matches!(deed, Deed::Act(..) | Deed::Upheave(..)))
    }
}

impl Deed {
    pub fn object(&self) -> Option<&Value> {
        match self {
            Self::Apply(object) | Self::Delete(object) => Some(object),
            Self::Upheave(..) | Self::Act(..) => None,
        }
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(Deed::to_string)).finish()
    }
}

impl fmt::Display for Deed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, object) = match self {
            Self::Apply(object) => ("apply".into(), object),
            Self::Delete(object) => ("delete".into(), object),
            Self::Upheave(upheaval, object) => (upheaval.to_string(), object),
            Self::Act(what, _) => return f.write_str(what),
        };
        write!(f, "{verb} {} {}", text(&object["kind"]), qualified(namespace(object), name(object)))
    }
}
