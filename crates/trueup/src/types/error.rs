use std::{any::Any, error::Error as StdError};

use kube::core::Status;

use super::text::describe;
use crate::{Key, SelectorError};

pub(crate) type BoxError = Box<dyn StdError + Send + Sync>;

/// The reason of [`Error::Rebuilding`], which is a wait and no failure to report.
pub(crate) const LISTING: &str = "Listing";
/// The reason of [`Error::Terminating`], which ends a pass and is no failure either.
pub(crate) const TERMINATING: &str = "Terminating";
/// The reason of an effect whose outcome only a person can find out.
pub(crate) const UNSETTLED: &str = "EffectUnsettled";
const BLOCKED: &str = "ChildBlocked";

/// Why a read or a write in a pass failed.
///
/// A reconciler can return any of these as it is. The key is retried when something that it read
/// changes, and otherwise with backoff, or after a minute if the error isn't [transient](Self::is_transient).
/// A `kube::Error` from [`Context::client`](crate::AnyContext::client)
/// converts into the matching variant.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The controller never declared this source. Retrying can't help.
    #[error("no source of {view} is declared{}", declaration(.view, .cluster.as_deref()))]
    #[non_exhaustive]
    UndeclaredSource {
        /// The view's type.
        view: String,
        /// The cluster that was read, if it isn't the root's. Home is the empty name.
        cluster: Option<String>,
    },
    /// The controller declared several sources of this view. Retrying can't help.
    #[error("several sources of {view} are declared: choose one with `Context::read_from`")]
    #[non_exhaustive]
    AmbiguousSource {
        /// The view's type.
        view: String,
    },
    /// The source doesn't cover this namespace. If a label can make it do so, that wakes the key.
    #[error("the source of {kind} doesn't watch namespace {namespace:?}")]
    #[non_exhaustive]
    UnwatchedNamespace {
        /// The source's kind.
        kind: String,
        /// The namespace that was asked for.
        namespace: String,
    },
    /// A namespaced object was named without a namespace, and the root has none to lend.
    #[error("{kind} is namespaced, and no namespace was given")]
    #[non_exhaustive]
    NoNamespace {
        /// The object's kind.
        kind: String,
    },
    /// The operator is sharded, and the answer may be partly with other replicas. Retrying can't help.
    #[error("a shard has only part of {kind}: a pass can read only {limit}")]
    #[non_exhaustive]
    Sharded {
        /// The source's kind.
        kind: String,
        /// What can be read, and what would lift that limit.
        limit: String,
    },
    /// The source is being listed: it has just joined, or the server's history was rewound. The
    /// end of that wakes the key, so this is never put in a root's status.
    #[error("the source of {kind} is being listed")]
    #[non_exhaustive]
    Rebuilding {
        /// The source's kind.
        kind: String,
        #[doc(hidden)]
        source: BoxError,
    },
    /// A source or a member cluster can't be used now: its kind isn't served, its watch is refused,
    /// or the cluster is down or gone. Its return wakes the key.
    #[error("{what} is unavailable: {reason}")]
    #[non_exhaustive]
    Unavailable {
        /// The source or the cluster.
        what: String,
        /// What is wrong with it.
        reason: String,
    },
    /// An object in the answer doesn't fit the view, or made a tally's or an index's function
    /// panic. Its repair wakes the key.
    #[error("cannot read {kind} {object}: {reason}")]
    #[non_exhaustive]
    Unreadable {
        /// The object's kind.
        kind: String,
        /// The object's namespace and name.
        object: Key,
        /// What was wrong with it.
        reason: String,
    },
    /// The context was used after its pass ended.
    #[error("the pass has ended, so its context can no longer be used")]
    PassEnded,
    /// The root is being deleted, so what was asked for isn't made. Returned from a pass, this ends
    /// it quietly, with no retry.
    #[error("the root is being deleted")]
    Terminating,
    /// The write was not sent, because this process doesn't lead or is stopping.
    #[error("this process may not write: it doesn't hold the lease, or is stopping")]
    NotLeading,
    /// The server refused the request, and nothing was written.
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    /// The write may or may not have taken effect. Run the pass again rather than the request.
    #[error("the outcome of {write} is unknown: {reason}")]
    #[non_exhaustive]
    InDoubt {
        /// The verb and the object.
        write: String,
        /// What happened in place of a reply.
        reason: String,
    },
    /// A child can't be kept as asked. Retrying helps only once someone removes the obstacle.
    #[error("{kind} {name:?} {reason}")]
    #[non_exhaustive]
    Child {
        /// The child's kind.
        kind: String,
        /// The child's name.
        name: String,
        /// What stands in the way.
        reason: String,
        #[doc(hidden)]
        source: BoxError,
    },
    /// A pass applied one set twice, so each call would delete the other's children. Retrying can't help.
    #[error("a set of {kind} is applied twice in one pass: give each call its own `set`")]
    #[non_exhaustive]
    AppliedTwice {
        /// The children's kind.
        kind: String,
    },
    /// The reconciler's own failure, from [`Error::transient`] or [`Error::permanent`].
    #[error("{}", describe(&**.source))]
    #[non_exhaustive]
    Custom {
        /// The reason of its condition and its Event.
        reason: &'static str,
        /// Whether a retry can help.
        transient: bool,
        /// What went wrong.
        source: BoxError,
    },
    /// A label selector is malformed.
    #[error(transparent)]
    Selector(#[from] SelectorError),
    /// A value could not be turned into JSON, or a reply into its type.
    #[error("cannot convert JSON: {0}")]
    Json(#[from] serde_json::Error),
    /// The request could not be made.
    #[error("the request failed: {}", describe(.0))]
    Request(#[source] Box<kube::Error>),
}

/// An error's source that says how to treat it. `anyhow` and `#[error(transparent)]` hide the error that
/// they wrap, and show only its source.
#[derive(Debug, thiserror::Error)]
#[error("{source}")]
struct Class {
    reason: &'static str,
    transient: bool,
    source: BoxError,
}

impl Class {
    fn of(reason: &'static str, transient: bool, error: impl Into<BoxError>) -> BoxError {
        Box::new(Self { reason, transient, source: error.into() })
    }
}

impl Error {
    /// A failure of the reconciler's own that a retry may mend, such as an outside API's, for
    /// [`Context::conclude`](crate::AnyContext::conclude). `reason` is one word in upper camel case,
    /// and `error` is any error or a message.
    pub fn transient(reason: &'static str, error: impl Into<BoxError>) -> Self {
        Self::Custom { reason, transient: true, source: Class::of(reason, true, error) }
    }

    /// As [`transient`](Self::transient), for a failure that lasts until something that the pass
    /// read has changed, such as a missing ConfigMap.
    pub fn permanent(reason: &'static str, error: impl Into<BoxError>) -> Self {
        Self::Custom { reason, transient: false, source: Class::of(reason, false, error) }
    }

    /// The HTTP status with which the server refused the request, if it did.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    /// Whether the same attempt could succeed later with no change to anything that the pass read.
    ///
    /// If not, a reconciler can report the error as a condition and await a change.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(status) => !matches!(status.code, 400 | 413 | 422),
            Self::Custom { transient, .. } => *transient,
            Self::Rebuilding { .. }
            | Self::Unavailable { .. }
            | Self::NotLeading
            | Self::InDoubt { .. }
            | Self::Request(_) => true,
            _ => false,
        }
    }

    /// The first of `errors` that is [transient](Self::is_transient), or else the first. Returning
    /// that one gets a pass retried if a retry could mend any of them.
    pub fn most_retryable(errors: impl IntoIterator<Item = Self>) -> Option<Self> {
        errors.into_iter().min_by_key(|error| !error.is_transient())
    }

    /// The reason of the condition and the Event that report it.
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::Custom { reason, .. } => reason,
            Self::Refused(_) => "Refused",
            Self::InDoubt { .. } => "InDoubt",
            Self::Child { .. } => BLOCKED,
            Self::Unreadable { .. } => "Unreadable",
            Self::Unavailable { .. } => "Unavailable",
            Self::Rebuilding { .. } => LISTING,
            Self::Terminating => TERMINATING,
            Self::Selector(_) | Self::Json(_) => "InvalidSpec",
            _ => "Failed",
        }
    }

    pub(crate) fn child(kind: &str, name: &str, reason: &str) -> Self {
        let source = Class::of(BLOCKED, false, reason);
        Self::Child { kind: kind.into(), name: name.into(), reason: reason.into(), source }
    }

    pub(crate) fn rebuilding(kind: &str) -> Self {
        Self::Rebuilding { kind: kind.into(), source: Class::of(LISTING, true, "being listed") }
    }

    /// The reason of the error of ours that a reconciler's own error is or wraps, and whether it is transient.
    pub(crate) fn class_of(error: &(dyn StdError + 'static)) -> Option<(&'static str, bool)> {
        let class = |error: &(dyn StdError + 'static)| {
            let plain = error.downcast_ref().map(|it: &Self| (it.reason(), it.is_transient()));
            // With no field, this one has no place for a class.
            let is_terminating = || error.to_string() == Self::Terminating.to_string();
            plain
                .or_else(|| error.downcast_ref().map(|it: &Class| (it.reason, it.transient)))
                .or_else(|| is_terminating().then_some((TERMINATING, false)))
        };
        std::iter::successors(Some(error), |&error| error.source()).find_map(class)
    }

    pub(crate) fn cluster_unavailable(name: &str, reason: &str) -> Self {
        Self::Unavailable { what: format!("cluster {name}"), reason: reason.into() }
    }

    pub(crate) fn no_member(name: &str) -> Self {
        Self::cluster_unavailable(name, "it is not a member")
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            kube::Error::Service(error) => match error.downcast::<Self>() {
                Ok(ours) => *ours,
                Err(other) => Self::Request(Box::new(kube::Error::Service(other))),
            },
            other => Self::Request(Box::new(other)),
        }
    }
}

/// Says which call declares a source of `view`.
fn declaration(view: &str, cluster: Option<&str>) -> String {
    let (place, method) = match cluster {
        None => ("", ""),
        Some("") => (" at home", ".in_home()"),
        Some(_) => (" in member clusters", ".in_members()"),
    };
    let call = match view.strip_prefix("owned ") {
        Some(view) => format!(".owns(Source::<{view}>::children(){method})"),
        None => format!(".reads(Source::<{view}>::all(){method})"),
    };
    format!("{place}: add `{call}` to the controller")
}

pub(crate) fn describe_panic(payload: &(dyn Any + Send)) -> String {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
    format!("panicked: {}", message.unwrap_or("no message"))
}
