//! As much of the API server as the PodSet controller and leader election can tell from the real one.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use http::{Method, Request};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

/// The most objects in a page, so that even small lists have several.
const PAGE: usize = 2;

pub struct Server {
    pub clock: Clock,
    pub version: u64,
    /// A watch from before this version has expired.
    pub compacted: u64,
    /// By resource and name. There is one namespace.
    objects: BTreeMap<(String, String), Value>,
    pub log: Vec<Event>,
    /// The rest of each paged list.
    continuations: Vec<(u64, Vec<Value>)>,
}

/// A wall clock that starts at the Unix epoch, and follows Tokio's.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

pub struct Event {
    pub resource: String,
    pub name: String,
    pub version: u64,
    pub deleted: bool,
    /// As a watch sends it.
    pub line: Bytes,
}

/// A request, taken apart.
#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub resource: String,
    pub name: String,
    pub query: HashMap<String, String>,
    pub body: Value,
}

pub type Answer = (u16, Value);

impl Clock {
    pub fn now(self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.0.elapsed()
    }
}

impl Call {
    pub fn parse(request: &Request<Bytes>) -> Self {
        let path = request.uri().path();
        let mut segments = path.split('/').skip_while(|segment| *segment != "namespaces").skip(2);
        let [resource, name] = [(); 2].map(|()| segments.next().unwrap_or_default().to_owned());
        let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect();
        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let name = body["metadata"]["name"].as_str().map_or(name, Into::into);
        Self { method: request.method().clone(), resource, name, query, body }
    }

    /// The version that a watch starts from.
    pub fn watch_from(&self) -> Option<u64> {
        self.query.contains_key("watch").then(|| self.query["resourceVersion"].parse().unwrap())
    }
}

impl Server {
    pub fn new() -> Self {
        Self {
            clock: Clock(Instant::now()),
            version: 95,
            compacted: 95,
            objects: BTreeMap::new(),
            log: Vec::new(),
            continuations: Vec::new(),
        }
    }

    pub fn handle(&mut self, call: &Call) -> Answer {
        let Call { resource, name, body, .. } = call;
        match (&call.method, self.get(resource, name).cloned()) {
            // This is /version. A server that is too new for protobuf is asked for JSON.
            _ if resource.is_empty() => (200, json!({"major": "1", "minor": "999"})),
            (&Method::GET, _) if name.is_empty() => self.list(call),
            (&Method::POST, Some(_)) => refusal(409, "AlreadyExists"),
            (&Method::POST, None) => (201, self.create(resource, body.clone())),
            (_, None) => refusal(404, "NotFound"),
            (&Method::GET, Some(object)) => (200, object),
            (&Method::PUT, Some(object))
                if body["metadata"]["resourceVersion"] != object["metadata"]["resourceVersion"] =>
            {
                refusal(409, "Conflict")
            }
            (&Method::PUT, Some(_)) => {
                (200, self.edit(resource, name, |object| object["spec"] = body["spec"].clone()))
            }
            (&Method::PATCH, Some(object)) => {
                let mut patched = object.clone();
                let patch: json_patch::Patch = serde_json::from_value(body.clone()).unwrap();
                // The real server finds a missing field equal to null.
                patched.as_object_mut().unwrap().entry("status").or_insert(Value::Null);
                match json_patch::patch(&mut patched, &patch) {
                    Ok(()) => (200, self.edit(resource, name, |object| *object = patched)),
                    Err(_) => refusal(422, "Invalid"),
                }
            }
            (_, Some(object))
                if body["preconditions"]
                    .get("uid")
                    .is_some_and(|uid| *uid != object["metadata"]["uid"]) =>
            {
                refusal(409, "Conflict")
            }
            (_, Some(_)) => (200, self.delete(resource, name, body["gracePeriodSeconds"] == 0)),
        }
    }

    /// The events that a watch from `version` begins with, and whether it then stays open.
    pub fn replay(&self, resource: &str, version: u64) -> (Vec<(u64, Bytes)>, bool) {
        if version < self.compacted {
            return (vec![(0, line("ERROR", &refusal(410, "Expired").1))], false);
        }
        let missed =
            self.log.iter().filter(|event| event.resource == resource && event.version > version);
        (missed.map(|event| (event.version, event.line.clone())).collect(), true)
    }

    pub fn get(&self, resource: &str, name: &str) -> Option<&Value> {
        self.objects.get(&(resource.to_owned(), name.to_owned()))
    }

    pub fn all<'a>(&'a self, resource: &'a str) -> impl Iterator<Item = &'a Value> {
        self.objects.iter().filter(move |((of, _), _)| of == resource).map(|(_, object)| object)
    }

    pub fn create(&mut self, resource: &str, mut object: Value) -> Value {
        let metadata = &mut object["metadata"];
        metadata["uid"] = format!("00000000-0000-4000-8000-{:012}", self.version).into();
        metadata["namespace"] = "default".into();
        metadata["generation"] = 1.into();
        metadata["creationTimestamp"] = self.timestamp();
        if resource == "pods" {
            object["status"] = json!({"phase": "Pending"});
        }
        self.commit(resource, "ADDED", object)
    }

    /// An edit that changes nothing makes no version and no event.
    pub fn edit(&mut self, resource: &str, name: &str, change: impl FnOnce(&mut Value)) -> Value {
        let old = self.get(resource, name).unwrap();
        let mut new = old.clone();
        change(&mut new);
        if new == *old {
            return new;
        }
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] =
                (old["metadata"]["generation"].as_u64().unwrap() + 1).into();
        }
        self.commit(resource, "MODIFIED", new)
    }

    pub fn delete(&mut self, resource: &str, name: &str, force: bool) -> Value {
        let now = self.timestamp();
        if resource != "pods" {
            let object =
                self.commit(resource, "DELETED", self.get(resource, name).unwrap().clone());
            return json!({"kind": "Status", "apiVersion": "v1", "status": "Success", "details": {"uid": object["metadata"]["uid"]}});
        }
        let pod = self.edit(resource, name, |pod| {
            let grace = if force || pod["spec"].get("nodeName").is_none() { 0 } else { 30 };
            let metadata = pod["metadata"].as_object_mut().unwrap();
            metadata.entry("deletionTimestamp").or_insert(now);
            metadata.insert("deletionGracePeriodSeconds".into(), grace.into());
        });
        if pod["metadata"]["deletionGracePeriodSeconds"] == 0 {
            self.commit(resource, "DELETED", pod)
        } else {
            pod
        }
    }

    fn timestamp(&self) -> Value {
        self.clock.now().strftime("%FT%TZ").to_string().into()
    }

    fn list(&mut self, call: &Call) -> Answer {
        let named = call
            .query
            .get("fieldSelector")
            .and_then(|selector| selector.strip_prefix("metadata.name="));
        let (version, mut items) = match call.query.get("continue") {
            Some(token) => self.continuations[token.parse::<usize>().unwrap()].clone(),
            None => {
                let selected = self
                    .all(&call.resource)
                    .filter(|object| named.is_none_or(|name| object["metadata"]["name"] == name));
                (self.version, selected.cloned().collect())
            }
        };
        if version < self.compacted {
            return refusal(410, "Expired");
        }
        let mut metadata = json!({"resourceVersion": version.to_string()});
        if call.query.contains_key("limit") && items.len() > PAGE {
            metadata["continue"] = self.continuations.len().to_string().into();
            self.continuations.push((version, items.split_off(PAGE)));
        }
        (200, json!({"metadata": metadata, "items": items}))
    }

    fn commit(&mut self, resource: &str, change: &str, mut object: Value) -> Value {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let (resource, name) =
            (resource.to_owned(), object["metadata"]["name"].as_str().unwrap().to_owned());
        let deleted = change == "DELETED";
        self.log.push(Event {
            resource: resource.clone(),
            name: name.clone(),
            version: self.version,
            deleted,
            line: line(change, &object),
        });
        match deleted {
            true => self.objects.remove(&(resource, name)),
            false => self.objects.insert((resource, name), object.clone()),
        };
        object
    }
}

pub fn refusal(code: u16, reason: &str) -> Answer {
    (
        code,
        json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": reason, "message": reason, "code": code}),
    )
}

pub fn version_of(object: &Value) -> Option<u64> {
    object["metadata"]["resourceVersion"].as_str()?.parse().ok()
}

fn line(change: &str, object: &Value) -> Bytes {
    let mut line = format!(r#"{{"type":"{change}","object":"#).into_bytes();
    serde_json::to_writer(&mut line, object).unwrap();
    line.extend(b"}\n");
    line.into()
}
