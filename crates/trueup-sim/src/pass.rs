//! One pass, as a unit test.

use std::{fmt, sync::Arc, thread};

use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use serde_json::Value;
use trueup::{Action, Key};
use trueup_judge::{HIDDEN, Secrets, plain_line};

use crate::{
    declare::{Check, Test},
    json::{entries, name, namespace, text},
    model::Call,
    run::{Plan, Prepared, Record, apart, on_virtual_clock, run},
    search::secrets,
};

/// What one pass did. Its fields suit `assert_eq!`, and its `Display` and `Serialize` suit snapshots.
///
/// Names, uids and times are the same in every run. A Secret's values are replaced by `(hidden)`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Pass {
    /// Its writes in order, but for Events and the root's status.
    pub writes: Vec<Write>,
    /// Its Events, each as in `Warning ConfigMapMissing: the note`.
    pub events: Vec<String>,
    /// The root's status afterwards. It is null if there is none, or if the root is gone.
    pub status: Value,
    /// What it asked for, with any `wake_after`, or its error.
    #[serde(serialize_with = "as_text")]
    pub action: Result<Action, String>,
}

/// One write. It equals a string that is its [`request`](Self::request).
#[derive(Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Write {
    /// Such as `create pods/web-0`, `apply services/web` or `delete pods/shop/web-1`.
    pub request: String,
    /// The server's answer.
    pub code: u16,
    /// The object, the patch or the options that were sent.
    pub body: Value,
}

/// The request alone, so that a failed comparison shows what was compared.
impl std::fmt::Debug for Write {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.request)
    }
}

/// `root` is among the test's given objects. The error says why there was no pass.
pub fn pass(mut test: Test, root: &Value) -> Result<Pass, String> {
    if test.steps.len() > 1 || test.program.is_some() {
        return Err(
            "a single pass takes a trueup controller and given objects, and no steps".into()
        );
    }
    let outcome = Arc::new(Mutex::new(None));
    let work = || {
        let server = on_virtual_clock(async { test.server() })?;
        let is_namespaced = server.kinds.of(root).is_some_and(|kind| kind.namespaced);
        let home =
            if is_namespaced && namespace(root).is_empty() { "default" } else { namespace(root) };
        let key = Key::namespaced(home, name(root));
        for make in std::mem::take(&mut test.controllers) {
            let (root, key, outcome) = (root.clone(), key.clone(), outcome.clone());
            test.controllers.push(Box::new(move || {
                let outcome = outcome.clone();
                let ended = move |action| *outcome.lock() = Some(action);
                make()?.for_one_pass(
                    text(&root["apiVersion"]),
                    text(&root["kind"]),
                    key.clone(),
                    ended,
                )
            }));
        }
        (test.switched_off, test.actors, test.settings.leader_election) = (None, Vec::new(), None);
        test.skipped.push(Check::Finalizers);
        let prepared = Prepared::new(test)?;
        let record = run(&prepared, Plan::quiet());
        let secrets = secrets(&prepared, &record);
        if let Some(broken) = &record.broken {
            return Err(secrets.hide(&broken.what.join("; ")));
        }
        let action = outcome.lock().take().ok_or("no controller made a pass over this object")?;
        Ok(Pass::new(&record, root, &key, action, &secrets))
    };
    thread::scope(|scope| apart(scope, work)())
}

impl Pass {
    fn new(
        record: &Record,
        root: &Value,
        key: &Key,
        action: Result<Action, String>,
        secrets: &Secrets,
    ) -> Self {
        let objects = record.rests.iter().flat_map(|rest| &rest.objects);
        let mut roots = objects.filter(|stored| stored.object["kind"] == root["kind"]);
        let stored =
            roots.find(|stored| Key::namespaced(stored.namespace(), stored.name()) == *key);
        let is_status = |call: &Call| {
            call.subresource == "status"
                && stored
                    .is_some_and(|root| *root.resource == call.resource && root.name() == call.name)
        };
        let (events, writes): (Vec<_>, Vec<_>) = record
            .writes
            .iter()
            .filter(|(call, _)| !is_status(call))
            .partition(|(call, _)| call.resource == "events");
        let events = events.into_iter().map(|(call, _)| {
            let [type_, reason, note, message] =
                ["type", "reason", "note", "message"].map(|key| text(&call.body[key]));
            secrets.hide(&format!("{type_} {reason}: {note}{message}"))
        });
        let writes = writes.into_iter().map(|(call, code)| Write {
            request: call.to_string(),
            code: *code,
            body: hidden(&call.body, secrets, call.resource == "secrets"),
        });
        Self {
            writes: writes.collect(),
            events: events.collect(),
            status: stored
                .map_or(Value::Null, |stored| hidden(&stored.object["status"], secrets, false)),
            action: action.map_err(|error| secrets.hide(&error)),
        }
    }
}

impl PartialEq<&str> for Write {
    fn eq(&self, request: &&str) -> bool {
        self.request == *request
    }
}

/// YAML.
impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let yaml = serde_saphyr::to_string(self).map_err(|_| fmt::Error)?;
        yaml.lines().try_for_each(|line| writeln!(f, "{}", plain_line(line)))
    }
}

fn as_text<S: Serializer>(
    action: &Result<Action, String>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&match action {
        Ok(action) => action.in_words(),
        Err(error) => format!("error: {error}"),
    })
}

/// `is_secret` says that it is a Secret, or a patch of one.
fn hidden(value: &Value, secrets: &Secrets, is_secret: bool) -> Value {
    let is_secret = is_secret || value["kind"] == "Secret";
    let field = |(key, value): (&String, &Value)| match key.as_str() {
        "data" | "stringData" | "value" if is_secret && value.is_object() => {
            (key.clone(), entries(value).map(|(key, _)| (key, HIDDEN)).collect())
        }
        "value" if is_secret => (key.clone(), HIDDEN.into()),
        _ => (key.clone(), hidden(value, secrets, false)),
    };
    match value {
        Value::Object(fields) => fields.iter().map(field).collect(),
        Value::Array(items) => items.iter().map(|item| hidden(item, secrets, is_secret)).collect(),
        Value::String(text) => secrets.hide(text).into(),
        other => other.clone(),
    }
}
