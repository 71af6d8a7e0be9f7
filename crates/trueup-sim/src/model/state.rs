//! All that the server holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::handlers::Handlers;
use super::{
    call::Call,
    decode::decode,
    kinds::{Kind, Kinds},
    refusal::{Refusal, Result},
    store::Store,
};

/// 2025-01-01, when every run begins.
const EPOCH: Timestamp = Timestamp::constant(1_735_689_600, 0);

/// A model of the API server.
#[derive(Clone)]
pub struct Server {
    /// The objects, and their history.
    pub store: Store,
    /// The wall clock.
    pub clock: Clock,
    pub(crate) kinds: Kinds,
    /// For generated names.
    pub(crate) random: fastrand::Rng,
    /// The uid for the next object, if a test has chosen one.
    pub(crate) chosen_uid: Option<String>,
    /// How many cluster IPs and node ports have been given out.
    pub(crate) allocated: [u32; 2],
    /// The uids of objects that were created without a default which every read fills in. The first
    /// update of one stores that, even if it changes nothing else.
    pub(crate) undefaulted: BTreeSet<String>,
    /// For the stand-ins: the pod templates that each workload has had, in order.
    pub(crate) templates: BTreeMap<String, Vec<Value>>,
}

/// A wall clock that follows Tokio's.
#[derive(Clone, Copy)]
pub struct Clock {
    began: Instant,
    origin: Timestamp,
}

/// A status code and a body, which is a string if it is plain text.
pub type Reply = (u16, Arc<Value>);

impl Clock {
    pub(crate) fn start(late_by: Duration) -> Self {
        Self { began: Instant::now(), origin: EPOCH + late_by }
    }

    /// The time of day.
    pub fn now(self) -> Timestamp {
        self.origin + self.began.elapsed()
    }

    /// The time in so many seconds, as objects have it.
    pub(crate) fn stamp(self, seconds: i64) -> Value {
        let time = self.now().saturating_add(jiff::SignedDuration::from_secs(seconds));
        time.map(|time| time.strftime("%FT%TZ").to_string()).ok().into()
    }
}

impl Server {
    /// The object that a call names, in the call's version.
    pub(super) fn named(&self, kind: &Kind, call: &Call) -> Result<Arc<Value>> {
        let found = self.store.get(&kind.resource, &call.namespace, &call.name);
        let found = found.ok_or_else(|| Refusal::not_found(&kind.resource, &call.name))?;
        Ok(in_version(kind, &found.stored.object))
    }
}

/// With no webhook, a CRD's versions differ only in what they prune and default.
pub fn into_version(kind: &Kind, mut object: Value) -> Value {
    if object["apiVersion"] != kind.api_version.as_str() {
        match &kind.converter {
            Some(webhooks) => object = converted(&**webhooks, object, &kind.api_version),
            None => object["apiVersion"] = kind.api_version.as_str().into(),
        }
        // Only its metadata could fail to decode, and that has decoded before.
        _ = decode(kind, &mut object, false);
    }
    object
}

/// Each write has shown that its object converts.
pub fn converted(webhooks: &dyn Handlers, object: Value, api_version: &str) -> Value {
    webhooks.convert(object, api_version).unwrap_or_else(|why| panic!("{why}"))
}

pub fn in_version(kind: &Kind, object: &Arc<Value>) -> Arc<Value> {
    match object["apiVersion"] == kind.api_version.as_str() {
        true => object.clone(),
        false => into_version(kind, Value::clone(object)).into(),
    }
}
