//! What both scenarios have: a server with PodSets, other people's writes to it, and a log.

use std::{sync::LazyLock, time::Duration};

use kube::CustomResourceExt;
use serde_json::{Value, json};
use tokio::time::Instant;
use trueup_controllers::pod_set::PodSet;
use trueup_sim::internals::{Call, Cluster, Server};

/// The first broken promise of a run, and if it is traced, all that happened.
pub struct Log {
    pub violation: Option<String>,
    pub trace: Option<Vec<String>>,
    began: Instant,
}

impl Log {
    pub fn new(traced: bool) -> Self {
        Self { violation: None, trace: traced.then(Vec::new), began: Instant::now() }
    }

    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>9.3} {}", self.began.elapsed().as_secs_f64(), line()));
        }
    }

    pub fn violate(&mut self, violation: String) {
        self.note(|| format!("VIOLATION {violation}"));
        self.violation.get_or_insert(violation);
    }
}

pub fn cluster() -> Cluster {
    static SERVER: LazyLock<Server> =
        LazyLock::new(|| Server::new(&[json!(PodSet::crd())]).unwrap());
    Cluster::new(SERVER.fork(0, Duration::ZERO))
}

/// Someone else's write. `resource` may name a subresource too.
pub fn write(cluster: &mut Cluster, verb: &str, resource: &str, object: &Value, body: Value) {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let call =
        Call { subresource: subresource.into(), body, ..Call::about(verb, resource, object) };
    cluster.server.insist(&call).unwrap();
    cluster.publish();
}
