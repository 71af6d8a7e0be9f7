//! The Lease as shards hold it together. This is a stored format.
//!
//! Its holder is a constant that names the format and the scheme. To a single leader, or a shard of
//! any other sort, that is one rival which keeps renewing, so no two sorts ever work at once. The
//! table and each replica's heartbeat are annotations. They are written by JSON patches, so a
//! heartbeat conflicts with nothing, and a change to the table only with another.

use std::collections::BTreeMap;

use jiff::Timestamp;
use json_patch::{
    AddOperation, Patch, PatchOperation, RemoveOperation, TestOperation, jsonptr::PointerBuf,
};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::{Value, json};

use crate::{
    ShardBy,
    engine::{FORMAT, Table},
};

const TABLE: &str = "trueup.dev/shards";
const HEARTBEAT: &str = "trueup.dev/heartbeat-";

/// A Lease that shards of this process's sort hold.
pub struct Shared {
    pub table: Table,
    holder: String,
    annotations: BTreeMap<String, String>,
}

/// One renewal. No replica sends the same count twice.
pub struct Heartbeat<'a> {
    pub id: &'a str,
    pub count: u64,
    pub time: Timestamp,
}

pub fn holder(by: ShardBy) -> String {
    format!("shards-v{FORMAT}-by-{by}")
}

/// Leaves in the Lease nothing of earlier shards, and puts this table there.
pub fn reset(lease: &mut Lease, table: &Table) {
    let annotations = lease.metadata.annotations.get_or_insert_default();
    annotations.retain(|name, _| !is_ours(name));
    annotations.insert(TABLE.into(), text(table));
    let heartbeats = table.replicas.iter().map(|replica| format!("{HEARTBEAT}{}", replica.id));
    annotations.extend(heartbeats.map(|name| (name, "0".into())));
}

impl Shared {
    pub fn of(lease: &Lease, by: ShardBy) -> Option<Self> {
        let holder =
            lease.spec.as_ref()?.holder_identity.clone().filter(|own| *own == holder(by))?;
        let annotations = lease.metadata.annotations.clone()?;
        Some(Self { table: Table::parse(annotations.get(TABLE)?)?, holder, annotations })
    }

    pub fn heartbeat_of(&self, id: &str) -> Option<String> {
        self.annotations.get(&format!("{HEARTBEAT}{id}")).cloned()
    }

    /// Swaps the table for `next`, if neither it nor the heartbeat of another that `next` lacks has
    /// changed. With no replica left, the Lease is free.
    pub fn swap(&self, next: &Table, beat: &Heartbeat) -> Patch {
        let mut steps = vec![test(annotation(TABLE), json!(self.annotations.get(TABLE)))];
        for dead in &self.table.replicas {
            if dead.id != beat.id && next.position(&dead.id).is_none() {
                let heartbeat = annotation(&format!("{HEARTBEAT}{}", dead.id));
                steps.push(test(heartbeat, json!(self.heartbeat_of(&dead.id))));
            }
        }
        steps.push(test(spec("holderIdentity"), json!(self.holder)));
        let is_stray = |name: &&String| {
            name.strip_prefix(HEARTBEAT).is_some_and(|id| next.position(id).is_none())
        };
        steps.extend(self.annotations.keys().filter(is_stray).map(|name| remove(annotation(name))));
        // Whoever waits for the Lease must outwait every replica.
        let seconds = next.replicas.iter().map(|replica| replica.seconds).max();
        steps.push(add(spec("leaseDurationSeconds"), json!(seconds.unwrap_or(1))));
        match seconds {
            Some(_) => steps.push(add(annotation(TABLE), json!(text(next)))),
            None => steps.extend([remove(annotation(TABLE)), remove(spec("holderIdentity"))]),
        }
        if next.position(beat.id).is_some() {
            steps.extend(beat.steps());
        }
        Patch(steps)
    }
}

impl Heartbeat<'_> {
    pub fn patch(&self, by: ShardBy) -> Patch {
        let is_held = test(spec("holderIdentity"), json!(holder(by)));
        Patch([is_held].into_iter().chain(self.steps()).collect())
    }

    fn steps(&self) -> [PatchOperation; 2] {
        [
            add(annotation(&format!("{HEARTBEAT}{}", self.id)), json!(self.count.to_string())),
            add(spec("renewTime"), json!(MicroTime(self.time))),
        ]
    }
}

fn is_ours(annotation: &str) -> bool {
    annotation == TABLE || annotation.starts_with(HEARTBEAT)
}

fn text(table: &Table) -> String {
    json!(table).to_string()
}

fn annotation(name: &str) -> PointerBuf {
    PointerBuf::from_tokens(["metadata", "annotations", name])
}

fn spec(field: &str) -> PointerBuf {
    PointerBuf::from_tokens(["spec", field])
}

fn test(path: PointerBuf, value: Value) -> PatchOperation {
    PatchOperation::Test(TestOperation { path, value })
}

fn add(path: PointerBuf, value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation { path, value })
}

fn remove(path: PointerBuf) -> PatchOperation {
    PatchOperation::Remove(RemoveOperation { path })
}
