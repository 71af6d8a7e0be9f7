//! Lists, and their pages.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::{
    call::Call,
    kinds::Kind,
    refusal::{Refusal, Result},
    select::{Selection, metadata_of, wants_metadata},
    state::{Reply, Server, in_version},
};
use crate::json::take;

impl Server {
    pub(super) fn list(&self, kind: &Kind, call: &Call) -> Result<Reply> {
        let selection = Selection::new(kind, call)?;
        let limit = parse(call, "limit")?.filter(|limit| *limit > 0);
        let asked = parse(call, "resourceVersion")?;
        // A list from the watch cache isn't paged.
        let limit = limit.filter(|_| asked != Some(0));
        let (version, after) = match (call.query.get("continue"), asked) {
            (Some(token), _) => {
                resume(token).ok_or(Refusal::bad_request("invalid continue token"))?
            }
            (None, Some(asked)) if asked > self.store.version() => return Err(too_large()),
            (None, Some(asked)) if is_exact(call, limit) => (asked, String::new()),
            (None, _) => (self.store.version(), String::new()),
        };
        if version < self.store.compacted {
            return Err(Refusal::new(
                410,
                "Expired",
                "The resourceVersion of the list is too old.",
            ));
        }

        let objects = self.store.as_of(&kind.resource, version);
        let mut rest =
            objects.iter().filter(|(key, object)| **key > after && selection.covers(object));
        let page = Vec::from_iter(rest.by_ref().take(limit.unwrap_or(u64::MAX) as usize));
        let mut metadata = json!({"resourceVersion": version.to_string()});
        if let (Some((last, _)), remaining @ 1..) = (page.last(), rest.count()) {
            metadata["continue"] =
                BASE64_URL_SAFE_NO_PAD.encode(format!("{version} {last}")).into();
            if !["labelSelector", "fieldSelector"].iter().any(|key| call.query.contains_key(*key)) {
                metadata["remainingItemCount"] = remaining.into();
            }
        }
        page_of(kind, call, metadata, page.into_iter().map(|(_, object)| object))
    }
}

pub fn page_of<'a>(
    kind: &Kind,
    call: &Call,
    mut metadata: Value,
    objects: impl Iterator<Item = &'a Arc<Value>>,
) -> Result<Reply> {
    let is_partial = wants_metadata(call)?;
    let items = Vec::from_iter(objects.map(|object| {
        let object = if is_partial { metadata_of(object) } else { in_version(kind, object) };
        let mut item = Arc::unwrap_or_clone(object);
        if kind.custom.is_none() && !is_partial {
            _ = (take(&mut item, "apiVersion"), take(&mut item, "kind"));
        }
        item
    }));
    if kind.custom.is_some() && !is_partial && metadata["continue"].is_null() {
        metadata["continue"] = "".into();
    }
    let (api_version, name) = match is_partial {
        true => ("meta.k8s.io/v1", "PartialObjectMetadata"),
        false => (kind.api_version.as_str(), kind.kind.as_str()),
    };
    let mut list =
        json!({"apiVersion": api_version, "kind": format!("{name}List"), "metadata": metadata});
    list["items"] = if is_partial && items.is_empty() { Value::Null } else { items.into() };
    Ok((200, list.into()))
}

pub fn parse(call: &Call, parameter: &str) -> Result<Option<u64>> {
    let number = call.query.get(parameter).map(|text| text.parse()).transpose();
    number.map_err(|_| Refusal::bad_request(format!("{parameter} is not a number")))
}

fn is_exact(call: &Call, limit: Option<u64>) -> bool {
    match call.parameter("resourceVersionMatch") {
        "" => limit.is_some(),
        how => how == "Exact",
    }
}

fn resume(token: &str) -> Option<(u64, String)> {
    let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
    let (version, last) = text.split_once(' ')?;
    Some((version.parse().ok()?, last.into()))
}

fn too_large() -> Refusal {
    let cause =
        json!({"reason": "ResourceVersionTooLarge", "message": "Too large resource version"});
    Refusal::new(504, "Timeout", "Timeout: Too large resource version")
        .with_details(json!({"causes": [cause], "retryAfterSeconds": 1}))
}
