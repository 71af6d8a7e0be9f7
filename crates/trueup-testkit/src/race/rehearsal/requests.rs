//! What an operator's requests say, beyond what they stored.

use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use kube::Client;
use serde_json::Value;
use trueup_judge::qualified;

use super::copy::{Id, Local};
use crate::{Request, Verb};

/// Whether every operator may use a resource, whatever it looks after.
pub fn is_surrounding(plural: &str) -> bool {
    ["", "customresourcedefinitions", "events", "leases", "namespaces", "nodes"].contains(&plural)
}

/// Whether something that it read has objects in it: of a custom kind, if it read any such kind.
pub async fn has_looked(client: &Client, calls: &[Request], local: &Local) -> bool {
    let reads =
        calls.iter().filter(|call| !call.verb.is_write() && !is_surrounding(&call.resource));
    let (custom, built_in): (Vec<_>, Vec<_>) =
        reads.partition(|call| local.custom.contains(&Id::of_request(call).resource()));
    let again = |call: &Request| {
        let selectors = ["labelSelector", "fieldSelector"]
            .map(|name| (name, call.query(name).unwrap_or_default()));
        let query =
            form_urlencoded::Serializer::new("limit=1".to_owned()).extend_pairs(selectors).finish();
        format!("{}?{query}", call.uri.path())
    };
    let reads = if custom.is_empty() { built_in } else { custom };
    for uri in BTreeSet::from_iter(
        reads.into_iter().filter(|call| call.server_status == Some(200)).map(again),
    ) {
        let Ok(request) = http::Request::get(uri).body(Vec::new()) else { continue };
        if client
            .request::<Value>(request)
            .await
            .is_ok_and(|found| found["items"].as_array().is_none_or(|items| !items.is_empty()))
        {
            return true;
        }
    }
    false
}

/// The last write of each sort to each object, if the server found fault with it. A dry run gets the reason.
pub async fn refused(client: &Client, calls: &[Request]) -> Vec<String> {
    let writes = calls
        .iter()
        .filter(|call| call.verb.is_write() && !["events", "leases"].contains(&&*call.resource));
    let last =
        BTreeMap::from_iter(writes.map(|call| ((Id::of_request(call), &call.subresource), call)));
    let mut refused = Vec::new();
    for call in last
        .into_values()
        .filter(|call| matches!(call.server_status, Some(400 | 403 | 413 | 422 | 500)))
    {
        let (method, verb) = match call.verb {
            Verb::Create => (Method::POST, "create"),
            Verb::Update => (Method::PUT, "update"),
            Verb::Patch => (Method::PATCH, "patch"),
            _ => (Method::DELETE, "delete"),
        };
        let uri =
            format!("{}?dryRun=All&{}", call.uri.path(), call.uri.query().unwrap_or_default());
        let mut request = http::Request::builder().method(method).uri(uri);
        request.headers_mut().into_iter().for_each(|headers| {
            headers.extend(
                call.headers.get("content-type").map(|it| (http::header::CONTENT_TYPE, it.clone())),
            );
        });
        // A delete's own options would override the dry run, and a Secret's refusal may quote it.
        let request = request
            .body(call.body.to_vec())
            .ok()
            .filter(|_| verb != "delete" && call.resource != "secrets");
        let reason =
            match futures::future::OptionFuture::from(request.map(|it| client.request_text(it)))
                .await
            {
                Some(Err(kube::Error::Api(status))) => status.message,
                _ => format!("the server answered {}", call.server_status.unwrap_or_default()),
            };
        refused.push(format!(
            "{verb} {} {}: {reason}",
            call.resource,
            qualified(&call.namespace, &call.name)
        ));
    }
    refused
}
