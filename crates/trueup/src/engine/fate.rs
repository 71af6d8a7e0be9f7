//! What is happening to a root, and so what becomes of its children and effects.

use kube::api::ObjectMeta;

use crate::object::marks::annotation;

/// With the controller's name, the finalizer of a root that has far or once-only children.
pub const CHILDREN_FINALIZER: &str = "children.trueup.dev/";
/// With the effect's name, a root's finalizer, and the annotation and condition with the record.
pub const EFFECT_FINALIZER: &str = "once.trueup.dev/";
/// With a hash of a child's id, a root's annotation and finalizer while that child is replaced.
pub const REPLACING: &str = "replacing.trueup.dev/";
/// The annotation that pauses a root, unless it says `false`.
pub const PAUSED: &str = "trueup.dev/paused";
/// `clusterctl move` writes this on an object that it has copied, just before it deletes that.
const MOVED: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It is reconciled, and takes back what bears its name.
    Live,
    /// Nothing is done, whether or not it is being deleted.
    Paused,
    /// Its copy goes on. Nothing is done but to take the runtime's finalizers off.
    Moved,
    /// It is being deleted. Everything stays, and the runtime's finalizers come off.
    Orphaning,
    /// It is being deleted, and other finalizers have yet to end. Everything outlasts those.
    Finalizing,
    /// Only the runtime holds it. Its far children are deleted, and then its effects cleaned up.
    Ending,
}

impl Fate {
    /// `is_paused` is what the controller's own rule says.
    pub fn of(root: &ObjectMeta, is_paused: bool) -> Self {
        let finalizers = root.finalizers.as_deref().unwrap_or_default();
        let is_annotated = annotation(root, PAUSED)
            .is_some_and(|value| !value.trim().eq_ignore_ascii_case("false"));
        match () {
            () if annotation(root, MOVED).is_some() => Self::Moved,
            () if is_paused || is_annotated => Self::Paused,
            () if root.deletion_timestamp.is_none() => Self::Live,
            () if finalizers.iter().any(|name| name == "orphan") => Self::Orphaning,
            () if Self::is_held_by_runtime_alone(root) => Self::Ending,
            () => Self::Finalizing,
        }
    }

    /// Whether the root would be gone but for the runtime, so that its reconciler isn't called.
    pub fn is_held_by_runtime_alone(root: &ObjectMeta) -> bool {
        let finalizers = root.finalizers.as_deref().unwrap_or_default();
        !finalizers.is_empty() && finalizers.iter().all(|name| is_runtimes(name))
    }
}

pub fn is_runtimes(finalizer: &str) -> bool {
    [CHILDREN_FINALIZER, EFFECT_FINALIZER, REPLACING]
        .iter()
        .any(|prefix| finalizer.starts_with(prefix))
}
