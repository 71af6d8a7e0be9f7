//! Sending requests, and writing down the answers without what must differ between two servers.

use std::collections::BTreeSet;

use futures::{AsyncBufReadExt, StreamExt};
use http::Request;
use kube::Client;
use serde_json::{Value, json};

pub const JSON: &str = "application/json";

pub struct Transcript {
    client: Client,
    /// For the next request.
    pub accept: &'static str,
    seen: Vec<(String, Value)>,
}

impl Transcript {
    pub fn new(client: Client) -> Self {
        Self { client, accept: JSON, seen: Vec::new() }
    }

    pub async fn get(&mut self, path: &str) -> Value {
        self.send("GET", path, JSON, &Value::Null).await
    }

    pub async fn send(&mut self, method: &str, path: &str, media: &str, body: &Value) -> Value {
        let bytes = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(path).header("content-type", media);
        let request = request
            .header("accept", std::mem::replace(&mut self.accept, JSON))
            .header("user-agent", "tester");
        let response = self.client.send(request.body(bytes.into()).unwrap()).await.unwrap();
        let code = response.status().as_u16();
        let reply = response.into_body().collect_bytes().await.unwrap();
        let reply = serde_json::from_slice(&reply)
            .unwrap_or_else(|_| json!({"text": String::from_utf8_lossy(&reply)}));
        self.seen.push((
            format!("{method} {path} {media} {body}"),
            json!({"code": code, "body": reply}),
        ));
        reply
    }

    /// Notes events up to the first for which `is_last` holds, or to the end of the watch.
    pub async fn watch(&mut self, path: &str, is_last: impl Fn(&Value) -> bool) {
        let request = Request::get(path).body(Vec::new()).unwrap();
        let mut lines = std::pin::pin!(self.client.request_stream(request).await.unwrap().lines());
        while let Some(line) = lines.next().await {
            let event: Value = serde_json::from_str(&line.unwrap()).unwrap();
            let ends = is_last(&event);
            self.seen.push((format!("WATCH {path}"), event));
            if ends {
                break;
            }
        }
    }

    /// Says where the two first differ, after the requests that led there.
    pub fn compare(real: &Self, model: &Self) -> Result<(), String> {
        let [reals, models] = [real, model].map(Self::normalised);
        let Some(at) =
            (0..reals.len().max(models.len())).find(|at| reals.get(*at) != models.get(*at))
        else {
            return Ok(());
        };
        let requests = real
            .seen
            .iter()
            .take(at + 1)
            .map(|(request, reply)| format!("{request} => {}\n", reply["code"]));
        let [a, b] = [&reals, &models].map(|side| side.get(at).cloned().unwrap_or_default());
        let [real, model] = [real, model].map(|side| {
            side.seen.get(at).map(|(_, reply)| reply["body"]["message"].clone()).unwrap_or_default()
        });
        let patch = json_patch::diff(&b, &a).to_string();
        Err(format!(
            "{}from the model's to the real one's: {patch}\nmessages: {real} and {model}",
            String::from_iter(requests)
        ))
    }

    fn normalised(&self) -> Vec<Value> {
        let mut replies = Vec::from_iter(self.seen.iter().map(|(_, reply)| reply.clone()));
        let mut versions = BTreeSet::new();
        for reply in &mut replies {
            visit(reply, &mut |key, value| {
                tidy(value);
                versions.extend(
                    value
                        .as_str()
                        .filter(|_| key == "resourceVersion")
                        .and_then(|text| text.parse::<u64>().ok()),
                );
            });
        }
        // Versions keep their order, and random values their identity.
        let mut random = Vec::new();
        for reply in &mut replies {
            visit(reply, &mut |key, value| match (key, value.as_str()) {
                ("resourceVersion", Some(text)) => {
                    *value = text
                        .parse()
                        .map_or(0, |version: u64| versions.range(..=version).count())
                        .into()
                }
                (_, Some(text))
                    if text.len() == 20
                        && text.starts_with("20")
                        && key.to_lowercase().contains("time") =>
                {
                    *value = "a time".into()
                }
                (_, text) if key == "nodePort" || text.is_some_and(is_random) => {
                    let rank =
                        random.iter().position(|known| known == value).unwrap_or_else(|| {
                            random.push(value.clone());
                            random.len() - 1
                        });
                    *value = format!("random {rank}").into();
                }
                _ => {}
            });
        }
        replies
    }
}

fn is_random(text: &str) -> bool {
    text.len() == 36 && text.matches('-').count() == 4
        || text.starts_with("10.96.")
        || text.len() == 12 && text.starts_with("zzmade-")
}

/// Takes out the wording of errors, a list's own version, which is the whole cluster's, and the
/// order of managers, which goes by the second.
fn tidy(value: &mut Value) {
    // An apply that empties a custom resource's labels or finalizers leaves a null.
    if let Some(Value::Object(metadata)) = value.get_mut("metadata") {
        metadata.retain(|_, value| !value.is_null());
    }
    if value["kind"] == "Status" && value["status"] == "Failure"
        || value["code"].is_number() && value["message"].is_string()
    {
        *value =
            json!({"code": value["code"], "reason": value["reason"].as_str().unwrap_or_default()});
    } else if value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
        && value["metadata"].is_object()
    {
        let metadata = &mut value["metadata"];
        metadata["resourceVersion"] = Value::Null;
        metadata["continue"] = metadata["continue"].as_str().map(str::is_empty).into();
    } else if let Some(Value::Array(managers)) = value.get_mut("managedFields") {
        managers.sort_by_key(|entry| {
            ["manager", "operation", "subresource"].map(|key| entry[key].to_string())
        });
    }
}

fn visit(value: &mut Value, each: &mut impl FnMut(&str, &mut Value)) {
    let children: Vec<(&str, &mut Value)> = match value {
        Value::Object(fields) => {
            fields.iter_mut().map(|(key, value)| (key.as_str(), value)).collect()
        }
        Value::Array(items) => items.iter_mut().map(|item| ("", item)).collect(),
        _ => return,
    };
    for (key, child) in children {
        each(key, child);
        visit(child, each);
    }
}
