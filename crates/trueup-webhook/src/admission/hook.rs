//! One admission webhook: a handler, and which requests reach it.

use std::{fmt, sync::Arc, time::Duration};

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;
use trueup::Selector;

use super::{
    review::Operation,
    verdict::Verdict,
    wire::{Asked, Outcome, Subject},
};
use crate::stores::Stores;

/// A handler with options, to give to [`validate`](crate::Webhooks::validate) or
/// [`mutate`](crate::Webhooks::mutate) in its place.
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use trueup_webhook::{Hook, Webhooks};
/// # fn add_sidecar(_: &mut Pod) {}
/// Webhooks::new().mutate(Hook::new(add_sidecar).matching("mesh=on".parse()?).ignoring_failure());
/// # Ok::<(), trueup::SelectorError>(())
/// ```
#[must_use]
pub struct Hook<F> {
    pub(super) handler: F,
    pub(super) options: Options,
}

#[derive(Clone, Debug)]
pub struct Options {
    operations: Option<Vec<Operation>>,
    pub objects: Selector,
    pub namespaces: Selector,
    pub ignores_failure: bool,
    pub timeout: Duration,
}

/// The two parts of admission.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// The first.
    Mutating,
    /// The second, after the server's own validation.
    Validating,
}

/// A hook, whatever its types.
pub struct Admitter {
    pub(crate) phase: Phase,
    pub(crate) resource: ApiResource,
    pub(crate) options: Options,
    /// The operations that the handler's argument can stand for.
    pub(super) handles: &'static [Operation],
    pub(super) handler: Box<Handler>,
}

/// Its error is a failure.
type Handler = dyn Fn(&Asked<'_>, &Arc<Stores>) -> Result<Outcome, Verdict> + Send + Sync;

impl<F> Hook<F> {
    /// The handler, with the default options.
    pub fn new(handler: F) -> Self {
        Self { handler, options: Options::default() }
    }

    /// Calls it for these operations only. By default it gets all that its argument can stand for,
    /// but a mutation of pods gets only creates: most of a pod can't be changed later.
    pub fn on(mut self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.options.operations = Some(operations.into_iter().collect());
        self
    }

    /// Calls it only for objects that have these labels, before or after the write.
    pub fn matching(mut self, selector: Selector) -> Self {
        self.options.objects = selector;
        self
    }

    /// Calls it only in the namespaces that have these labels.
    pub fn in_namespaces_matching(mut self, selector: Selector) -> Self {
        self.options.namespaces = selector;
        self
    }

    /// Lets a request go on unchanged if no replica answers, or if the handler fails. By default it is
    /// refused.
    pub fn ignoring_failure(mut self) -> Self {
        self.options.ignores_failure = true;
        self
    }

    /// Sets how long the API server waits, in whole seconds from 1 to 30. It is 10 by default, and the
    /// handler gets nine tenths of it.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout;
        self
    }
}

impl<F> fmt::Debug for Hook<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Hook").field(&self.options).finish()
    }
}

impl Default for Options {
    fn default() -> Self {
        let (objects, namespaces) = Default::default();
        Self {
            operations: None,
            objects,
            namespaces,
            ignores_failure: false,
            timeout: Duration::from_secs(10),
        }
    }
}

impl Admitter {
    pub(crate) fn verb(&self) -> &'static str {
        match self.phase {
            Phase::Mutating => "mutate",
            Phase::Validating => "validate",
        }
    }

    pub(crate) fn operations(&self) -> &[Operation] {
        let is_of_pods = self.resource.group.is_empty() && self.resource.kind == "Pod";
        match &self.options.operations {
            Some(chosen) => chosen,
            None if is_of_pods && self.phase == Phase::Mutating => &[Operation::Create],
            None => self.handles,
        }
    }

    /// Whether the cluster's own parts may need this kind in order to start.
    pub(crate) fn is_built_in(&self) -> bool {
        !self.resource.group.contains('.') || self.resource.group.ends_with(".k8s.io")
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let (timeout, operations) = (self.options.timeout, self.operations());
        let why = if !(1..=30).contains(&timeout.as_secs()) || timeout.subsec_nanos() > 0 {
            "its timeout must be whole seconds, from 1 to 30".into()
        } else if operations.is_empty() || operations.iter().any(|one| !self.handles.contains(one))
        {
            format!("its argument suits {:?}, and not {operations:?}", self.handles)
        } else {
            return Ok(());
        };
        Err(format!("the hook to {} {}: {why}", self.verb(), self.resource.kind))
    }

    /// Runs the handler.
    pub(crate) fn judge(&self, asked: &Asked<'_>, stores: &Arc<Stores>) -> Outcome {
        let (GroupVersionKind { group, version, kind }, ours) = (&asked.kind, &self.resource);
        let why = if [group, version, kind] != [&ours.group, &ours.version, &ours.kind] {
            format!(
                "this webhook takes {} in {}, and not {kind} in {}",
                ours.kind,
                ours.api_version,
                asked.kind.api_version()
            )
        } else if !self.handles.contains(&asked.operation) {
            format!("this webhook takes {:?}, and not {:?}", self.handles, asked.operation)
        } else if asked.is_migration() {
            return super::allow().into();
        } else {
            // An object that can't be read must still be able to go.
            let excused = |failure| if asked.only_lets_go() { super::allow() } else { failure };
            return (self.handler)(asked, stores).unwrap_or_else(|failure| excused(failure).into());
        };
        Verdict::failure(400, why).into()
    }

    /// An `AdmissionReview`'s response.
    pub(crate) fn response(&self, subject: &Subject, mut outcome: Outcome) -> Value {
        if let Some((_, why)) = &outcome.verdict.failure {
            let (kind, name) = (&self.resource.kind, &subject.name);
            tracing::warn!(kind, name, why, "cannot {} an object", self.verb());
        }
        // The API server applies its failure policy only to calls that get no answer.
        if let Some((_, why)) = outcome.verdict.failure.take_if(|_| self.options.ignores_failure) {
            outcome = outcome.verdict.warn(format!("a webhook was skipped: {why}")).into();
        }
        outcome.response(subject, &self.resource.group, &self.resource.kind)
    }
}

impl fmt::Debug for Admitter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.verb(), self.resource.api_version, self.resource.kind)
    }
}
