//! What one watch is told.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde_json::{Value, json};
use trueup_judge::Change;

use super::{
    call::Call,
    kinds::Kind,
    list::parse,
    refusal::{Result, failure},
    select::{Selection, metadata_of, wants_metadata},
    state::{Server, in_version},
    store::Event,
};

const LONGEST_WATCH: u64 = 1800;

pub struct Watch {
    pub kind: Arc<Kind>,
    /// The version that it goes on from.
    pub version: u64,
    /// What it begins with, before any change.
    pub opening: Vec<Bytes>,
    /// Nothing follows its opening.
    pub has_ended: bool,
    pub wants_bookmarks: bool,
    pub timeout: Duration,
    selection: Selection,
    is_partial: bool,
}

impl Server {
    pub(super) fn open_watch(&self, kind: &Arc<Kind>, call: &Call) -> Result<Watch> {
        let is_streamed = call.is_set("sendInitialEvents");
        let from = parse(call, "resourceVersion")?.filter(|version| *version > 0 && !is_streamed);
        let seconds = parse(call, "timeoutSeconds")?.filter(|seconds| *seconds > 0);
        let mut watch = Watch {
            kind: kind.clone(),
            version: from.unwrap_or(self.store.version()),
            opening: Vec::new(),
            has_ended: from.is_some_and(|version| version < self.store.compacted),
            wants_bookmarks: call.is_set("allowWatchBookmarks"),
            timeout: Duration::from_secs(seconds.unwrap_or(LONGEST_WATCH).min(u32::MAX.into())),
            selection: Selection::new(kind, call)?,
            is_partial: wants_metadata(call)?,
        };
        if watch.has_ended {
            watch.opening.push(expiry());
        } else if from.is_none() && call.parameter("sendInitialEvents") != "false" {
            let objects = self.store.of(&kind.resource).map(|event| &event.stored.object);
            let objects = objects.filter(|object| watch.selection.covers(object));
            watch.opening = objects.map(|object| watch.line("ADDED", object)).collect();
            watch.opening.extend(is_streamed.then(|| watch.bookmark(watch.version, true)));
        }
        Ok(watch)
    }
}

impl Watch {
    /// Its type and its line, if the watch hears of this change to its resource.
    pub fn tell(&self, event: &Event) -> Option<(&'static str, Bytes)> {
        let was = event.previous.as_ref().filter(|previous| self.selection.covers(previous));
        let is = event.stored.change != Change::Deleted && self.selection.covers(event.object());
        let (type_, is_usual) = match (was, is) {
            (None, false) => return None,
            (None, true) => ("ADDED", event.stored.change == Change::Created),
            (Some(_), true) => ("MODIFIED", true),
            (Some(_), false) if event.stored.change == Change::Deleted => ("DELETED", true),
            // An object that leaves the selection is shown as it last matched.
            (Some(previous), false) => {
                let mut object = Value::clone(previous);
                object["metadata"]["resourceVersion"] = event.version.to_string().into();
                return Some(("DELETED", self.line("DELETED", &object.into())));
            }
        };
        let line = || self.line(type_, &event.stored.object);
        let is_usual = is_usual && !self.is_partial && Arc::ptr_eq(&self.kind, &event.kind);
        Some((type_, if is_usual { event.line.get_or_init(line).clone() } else { line() }))
    }

    pub fn bookmark(&self, version: u64, ends_opening: bool) -> Bytes {
        let Kind { api_version, kind, .. } = &*self.kind;
        let mut metadata = json!({"resourceVersion": version.to_string()});
        if ends_opening {
            metadata["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        }
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        self.line("BOOKMARK", &object.into())
    }

    fn line(&self, type_: &str, object: &Arc<Value>) -> Bytes {
        let object =
            if self.is_partial { metadata_of(object) } else { in_version(&self.kind, object) };
        line(type_, &object)
    }
}

/// The last line of a watch that has fallen too far behind.
pub fn expiry() -> Bytes {
    line("ERROR", &failure(410, "Expired", "too old resource version"))
}

fn line(type_: &str, object: &Value) -> Bytes {
    let mut line = format!(r#"{{"type":"{type_}","object":"#).into_bytes();
    serde_json::to_writer(&mut line, object).expect("JSON can be written to memory");
    line.extend(b"}\n");
    line.into()
}
