//! Where a built-in kind doesn't simply store what it is given.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::refusal::quantity;
use crate::object::managed;

const CONTAINERS: [&str; 2] = ["containers", "initContainers"];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Job,
    Pod,
    Secret,
    Service,
    VolumeClaim,
    Other,
}

impl Kind {
    pub fn of(group: &str, kind: &str) -> Self {
        match (group, kind) {
            ("batch", "Job") => Self::Job,
            ("", "Pod") => Self::Pod,
            ("", "Secret") => Self::Secret,
            ("", "Service") => Self::Service,
            ("", "PersistentVolumeClaim") => Self::VolumeClaim,
            _ => Self::Other,
        }
    }

    /// Moves a Secret's `stringData` into `data`, since only that is stored and has owners.
    /// The server's complaint about a value that isn't a string would quote it.
    pub fn normalize(self, fields: &mut Value) -> Result<(), String> {
        let Some(fields) = fields.as_object_mut().filter(|_| self == Self::Secret) else {
            return Ok(());
        };
        for field in ["data", "stringData"] {
            let given = fields.get(field).unwrap_or(&Value::Null);
            let is_text = |value: &Value| value.is_string() || value.is_null();
            if !given.is_null() && !given.as_object().is_some_and(|map| map.values().all(is_text)) {
                return Err(format!("needs a map of strings as its {field}"));
            }
        }
        if let Some(Value::Object(texts)) = fields.remove("stringData") {
            for (key, text) in texts {
                let encoded = BASE64_STANDARD.encode(text.as_str().unwrap_or_default());
                fields.entry("data").or_insert(Value::Null)[key] = encoded.into();
            }
        }
        Ok(())
    }

    /// `fields`, with a Secret's keys and none of its values.
    pub fn without_secrets(self, fields: &Value) -> Cow<'_, Value> {
        let mut fields = Cow::Borrowed(fields);
        if self == Self::Secret
            && let Some(Value::Object(data)) = fields.to_mut().get_mut("data")
        {
            data.values_mut().for_each(|value| *value = true.into());
        }
        fields
    }

    /// A pod's lists of containers with the CPU and memory of `target`, unless `live` has those.
    /// It takes them out of `target`, since they have a subresource to themselves.
    pub fn take_resize(self, live: &Value, target: &mut Value) -> Option<Value> {
        let amounts = |resources: &Value| {
            let amount = |side: &str, name: &str| size(&resources[side][name]);
            ["requests", "limits"].map(|side| ["cpu", "memory"].map(|name| amount(side, name)))
        };
        let mut spec = json!({});
        for list in CONTAINERS.into_iter().filter(|_| self == Self::Pod) {
            let wanted = target["spec"].get_mut(list).and_then(Value::as_array_mut);
            let pairs = wanted
                .into_iter()
                .flatten()
                .zip(live["spec"][list].as_array().into_iter().flatten());
            for (position, (wanted, found)) in pairs.enumerate() {
                if wanted["name"] == found["name"]
                    && amounts(&wanted["resources"]) != amounts(&found["resources"])
                {
                    if spec[list].is_null() {
                        spec[list] = live["spec"][list].clone();
                    }
                    spec[list][position]["resources"] =
                        std::mem::replace(&mut wanted["resources"], found["resources"].clone());
                }
            }
        }
        (spec != json!({})).then(|| json!({"spec": spec}))
    }

    /// Whether a change here can't be taken back, so that it isn't drift: a lifted scheduling gate,
    /// a resized container, a grown volume.
    pub fn is_one_way(self, path: &str) -> bool {
        match (self, Vec::from_iter(path.split('/').skip(1)).as_slice()) {
            (Self::Pod, ["spec", list, _, "image"]) => !CONTAINERS.contains(list),
            (Self::Pod, ["spec", ..]) | (Self::VolumeClaim, ["spec", "resources", ..]) => true,
            _ => false,
        }
    }

    /// Whether `live` is a volume's size, and more than `wanted` asks for.
    pub fn is_outgrown(self, path: &str, wanted: &Value, live: Option<&Value>) -> bool {
        self == Self::VolumeClaim
            && path == "/spec/resources/requests/storage"
            && size(wanted).zip(live.and_then(size)).is_some_and(|(wanted, live)| wanted < live)
    }

    /// `fields`, without those that are [one-way](Self::is_one_way).
    pub fn repairable(self, fields: &Value) -> Cow<'_, Value> {
        let spec = match self {
            Self::Pod => {
                let image = |container: &Value| json!({"name": container["name"], "image": container["image"]});
                let images = |list| {
                    Some((
                        list,
                        Value::from_iter(fields["spec"][list].as_array()?.iter().map(image)),
                    ))
                };
                CONTAINERS.into_iter().filter_map(images).collect()
            }
            Self::VolumeClaim => {
                let mut spec = fields["spec"].clone();
                remove(&mut spec, "resources");
                spec
            }
            _ => return Cow::Borrowed(fields),
        };
        Cow::Owned(json!({"metadata": fields["metadata"], "spec": spec}))
    }

    /// Finishes the removals in `target` that the server would undo. `Err` is a field that can't
    /// be removed in place.
    pub fn finish_removals(
        self,
        wanted: &Value,
        live: &Value,
        ours: Option<&Value>,
        target: &mut Value,
    ) -> Result<bool, &'static str> {
        let is_removed =
            |field: &str| !live["spec"][field].is_null() && target["spec"][field].is_null();
        match self {
            Self::Service => {
                let is_headless =
                    |spec: &Value| spec["clusterIP"] == "None" || spec["clusterIPs"][0] == "None";
                let wants_address =
                    !is_headless(&wanted["spec"]) && wanted["spec"]["type"] != "ExternalName";
                let gives_up = |field| {
                    is_removed(field)
                        || (wanted["spec"][field] == "" && target["spec"][field] == "")
                };
                if is_headless(&live["spec"])
                    && wants_address
                    && (gives_up("clusterIP") || gives_up("clusterIPs"))
                {
                    return Err("spec.clusterIP");
                }
                let narrows = is_removed("ipFamilyPolicy")
                    && !is_headless(&live["spec"])
                    && target["spec"].is_object();
                if narrows {
                    target["spec"]["ipFamilyPolicy"] = "SingleStack".into();
                }
                Ok(narrows)
            }
            Self::Secret => {
                // Where `stringData` was applied as it was, nobody owns those keys of `data`.
                let texts = ours.and_then(|ours| managed::field(ours, "stringData"));
                let is_dropped = |key: &str| {
                    texts.is_some_and(|texts| managed::field(texts, key).is_some())
                        && wanted["data"][key].is_null()
                };
                let Some(Value::Object(data)) = target.get_mut("data") else { return Ok(false) };
                let before = data.len();
                data.retain(|key, _| !is_dropped(key));
                Ok(data.len() < before)
            }
            _ => Ok(false),
        }
    }

    /// Takes out of `successor` what only one object can have at a time, if `live` has it now.
    pub fn spare(self, successor: &mut Value, live: &Value) {
        let Some(spec) = successor.get_mut("spec").filter(|_| self == Self::Service) else {
            return;
        };
        if !asks_for_new_address(spec, live)
            && spec["clusterIP"] != "None"
            && spec["clusterIPs"][0] != "None"
        {
            remove(spec, "clusterIP");
            remove(spec, "clusterIPs");
        }
        remove(spec, "healthCheckNodePort");
        let held = Vec::from_iter(
            live["spec"]["ports"].as_array().into_iter().flatten().map(|port| &port["nodePort"]),
        );
        for port in spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten() {
            if held.contains(&&port["nodePort"]) {
                remove(port, "nodePort");
            }
        }
    }

    /// Takes out of a copy of a live object what a new one can't start with.
    pub fn renew(self, copy: &mut Value, ours: Option<&Value>) {
        if self == Self::Job && copy["spec"]["manualSelector"] != true {
            // The server makes these from the Job's uid and name.
            remove(&mut copy["spec"], "selector");
            for labels in ["/metadata/labels", "/spec/template/metadata/labels"] {
                if let Some(Value::Object(labels)) = copy.pointer_mut(labels) {
                    labels.retain(|name, _| {
                        let name = name.trim_start_matches("batch.kubernetes.io/");
                        !["controller-uid", "job-name"].contains(&name)
                    });
                }
            }
        }
        let Some(spec) = copy.get_mut("spec").filter(|_| self == Self::Pod) else { return };
        remove(spec, "ephemeralContainers");
        if !managed::covers(ours, &json!({"spec": {"nodeName": ""}})) {
            remove(spec, "nodeName");
        }
    }
}

/// Whether a Service's spec names a cluster IP that `live` doesn't have.
pub fn asks_for_new_address(spec: &Value, live: &Value) -> bool {
    let held = live["spec"]["clusterIPs"].as_array().map_or(&[][..], |held| held);
    let asked = spec["clusterIPs"].as_array().into_iter().flatten().chain(spec.get("clusterIP"));
    asked.filter(|ip| ip.is_string() && *ip != "" && *ip != "None").any(|ip| !held.contains(ip))
}

/// A pod's account has two names, each of which the server fills in from the other. So a change to
/// one must take the other away. Returns whether it did.
pub fn follow_account(
    wanted: &Map<String, Value>,
    live: &Map<String, Value>,
    target: &mut Map<String, Value>,
) -> bool {
    const NAMES: [&str; 2] = ["serviceAccountName", "serviceAccount"];
    let has_changed = |name: &&str| target.get(*name) != live.get(*name);
    if !live.contains_key("containers") || !NAMES.iter().any(has_changed) {
        return false;
    }
    let is_unset = |name: &&str| wanted.get(*name).is_none_or(Value::is_null);
    let is_default =
        NAMES.iter().all(is_unset) && live.get(NAMES[0]).is_some_and(|name| name == "default");
    for name in NAMES.into_iter().filter(is_unset) {
        _ = if is_default {
            target.insert(name.into(), "default".into())
        } else {
            target.remove(name)
        };
    }
    true
}

/// Whether a pod's template can't have the field `name` at `path` beside those that are `wanted`.
pub fn is_excluded(path: &str, wanted: &Map<String, Value>, name: &str) -> bool {
    const CHOICES: [&[&str]; 2] =
        [&["exec", "grpc", "httpGet", "sleep", "tcpSocket"], &["value", "valueFrom"]];
    let is_one_source = path.ends_with("/valueFrom") || path.rsplit('/').nth(1) == Some("volumes");
    let is_rival = |field: &str| {
        (is_one_source && field != "name")
            || CHOICES.iter().any(|choice| choice.contains(&field) && choice.contains(&name))
    };
    wanted.iter().any(|(field, value)| !value.is_null() && is_rival(field))
}

/// Whether a kind's own controller has answered the last edit, so that the status is about that.
pub fn has_caught_up(live: &Value) -> bool {
    let seen = live["status"]["observedGeneration"].as_i64();
    seen.is_none_or(|seen| Some(seen) >= live["metadata"]["generation"].as_i64())
}

/// Whether a pod's status shows the images of its spec. A runtime may add a registry to their names.
pub fn runs_its_images(live: &Value) -> bool {
    let list = |side: &str, name: &str| live[side][name].as_array().into_iter().flatten();
    list("status", "containerStatuses").all(|running| {
        let wanted = list("spec", "containers").find(|wanted| wanted["name"] == running["name"]);
        let image = wanted.and_then(|wanted| wanted["image"].as_str()).unwrap_or_default();
        let image = image.rsplit('@').next().unwrap_or_default();
        let mut shown =
            ["image", "imageID"].into_iter().filter_map(|field| running[field].as_str());
        shown.any(|shown| shown.ends_with(image) || shown.ends_with(&format!("{image}:latest")))
    })
}

/// A quantity, in thousandths, so that two ways of writing it are equal.
fn size(size: &Value) -> Option<i128> {
    size.as_f64().or_else(|| quantity(size.as_str()?)).map(|size| (size * 1e3).round() as i128)
}

fn remove(object: &mut Value, field: &str) {
    if let Some(object) = object.as_object_mut() {
        object.remove(field);
    }
}
