//! Why a root was reconciled, and what each pass did.
//!
//! A manager with a [`metrics_address`](crate::Settings::metrics_address) answers
//! `GET /why?kind=KIND&name=NAME&namespace=NAMESPACE` with a JSON list of [`Report`]s, for
//! loopback peers only. Without `namespace`, it reports on that name in every namespace, and
//! without `cluster=MEMBER` in every cluster.
//! Reports name fields, and never hold their values.

mod describe;
mod diff;
mod drift;
pub(crate) mod history;

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use self::describe::{creators, describe, with_fields};
pub use self::diff::{FieldChange, diff};

/// What one controller knows about one root.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// The controller's name.
    pub controller: String,
    /// The root, as `Kind namespace/name`.
    pub root: String,
    /// The member cluster that the root is in, unless it is at home.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// Its latest passes, oldest first.
    pub passes: Vec<Pass>,
    /// The reads whose change would wake it now.
    pub depends_on: Vec<String>,
    /// How many events bore on its reads and changed no answer.
    pub absorbed_events: u64,
    /// The children that its last settled pass didn't name, each with what would remove it.
    #[serde(default)]
    pub leftovers: Vec<String>,
}

/// One run of the reconciler.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Pass {
    /// When it began.
    pub started: Timestamp,
    /// How long it took, its writes included.
    pub duration_seconds: f64,
    /// The causes that were merged into it.
    pub causes: Vec<Cause>,
    /// How many more causes there were than are listed.
    pub omitted_causes: usize,
    /// Its writes, each as the verb, the object and the outcome.
    pub writes: Vec<String>,
    /// How many more writes there were than are listed.
    pub omitted_writes: usize,
    /// What it asked for, or its error.
    pub result: String,
}

/// One reason for a pass.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cause {
    /// `added`, `changed`, `deleted`, `start-up`, `retry`, `requeue`, `trigger` or `doubt`. For a
    /// source, a namespace or a cluster: `joined`, `left`, `became available` or `became unavailable`.
    pub reason: String,
    /// The object that was added, changed or deleted, as `Kind namespace/name`, followed for a
    /// member by `in cluster NAME`.
    pub object: Option<String>,
    /// The paths of the fields that changed, as far as the reader's view shows them.
    pub fields: Vec<String>,
    /// The field manager that made the change, where the server records one.
    pub manager: Option<String>,
    /// Whether the key's own write made the change.
    pub own_write: bool,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(object) = &self.object {
            write!(f, "{object} ")?;
        }
        f.write_str(&self.reason)?;
        match &self.manager {
            _ if self.own_write => f.write_str(" by its own write")?,
            Some(manager) => write!(f, " by {manager}")?,
            None => {}
        }
        if !self.fields.is_empty() {
            write!(f, ": {}", self.fields.join(", "))?;
        }
        Ok(())
    }
}
