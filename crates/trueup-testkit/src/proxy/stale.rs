//! Answering reads from the past. etcd remembers it, so the server is asked for an exact revision.

use http::{StatusCode, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::{
    Request, Verb,
    reply::{self, Outcome},
    stream::Opening,
    upstream::{Outgoing, Upstream},
};
use crate::{Revision, feed::version};

/// Whether a server that is still at `revision` could rightly answer `request`.
pub(super) fn allows(request: &Request, Revision(revision): Revision) -> bool {
    let Some(wanted) = request.query("resourceVersion").filter(|wanted| !wanted.is_empty()) else {
        return false;
    };
    let wanted = version(Some(&wanted));
    if request.verb == Verb::Watch {
        let is_by_path = request.query("watch").is_none();
        return !is_by_path && (wanted == 0 || is_streaming_list(request) && wanted <= revision);
    }
    let exact = match request.query("resourceVersionMatch") {
        Some(how) => how == "Exact",
        None => wanted != 0 && request.query("limit").is_some_and(|limit| limit != "0"),
    };
    let reads = request.verb == Verb::List || request.verb == Verb::Get && !request.name.is_empty();
    reads && request.subresource.is_empty() && !exact && wanted <= revision
}

pub(super) async fn read(
    upstream: &Upstream,
    request: &Request,
    mut outgoing: Outgoing,
    Revision(at): Revision,
) -> Outcome {
    let (at, mut path) = (at.to_string(), request.uri.path());
    let name = format!("metadata.name={}", request.name);
    let mut exact = vec![("resourceVersion", &*at), ("resourceVersionMatch", "Exact")];
    if request.verb == Verb::Get {
        path = path.rsplit_once('/').map_or(path, |(collection, _)| collection);
        exact.push(("fieldSelector", &name));
    }
    // A cache ignores `limit`, and so must we: a second page couldn't repeat the revision.
    let dropped = ["limit", "watch", "allowWatchBookmarks"];
    *outgoing.uri_mut() = format!("{path}?{}", query(request, &dropped, &exact)).parse()?;
    if request.verb == Verb::List {
        return upstream.send(outgoing).await;
    }

    // Only a list can be exact, so a get and a watch take their objects out of one.
    outgoing.headers_mut().insert(header::ACCEPT, as_json(request, "List").parse()?);
    outgoing.headers_mut().remove(header::ACCEPT_ENCODING);
    let answer = upstream.send(outgoing.clone()).await?;
    if !answer.status().is_success() {
        return Ok(answer);
    }
    let list: Value = serde_json::from_slice(&answer.into_body().collect().await?.to_bytes())?;
    let typed = |mut object: Value| {
        object["apiVersion"] = list["apiVersion"].clone();
        object["kind"] = list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).into();
        object
    };
    let items = list["items"].as_array().into_iter().flatten();
    let mut objects = items.filter(|item| item.is_object()).cloned().map(typed);
    if request.verb == Verb::Get {
        let found = |object: Value| reply::whole(StatusCode::OK, reply::JSON, object.to_string());
        return Ok(objects.next().map_or_else(|| reply::status(404), found));
    }

    let end = json!({"resourceVersion": at, "annotations": {"k8s.io/initial-events-end": "true"}});
    let end = is_streaming_list(request).then(|| ("BOOKMARK", typed(json!({"metadata": end}))));
    let events = objects.map(|object| ("ADDED", object)).chain(end);
    let lines =
        events.map(|(event, object)| format!("{}\n", json!({"type": event, "object": object})));
    let opening = Opening(String::from_iter(lines).into());
    *outgoing.uri_mut() = format!("{path}?{}", query(request, &[], &exact[..1])).parse()?;
    outgoing.headers_mut().insert(header::ACCEPT, as_json(request, "").parse()?);
    let mut watch = upstream.send(outgoing).await?;
    watch.extensions_mut().insert(opening);
    Ok(watch)
}

fn is_streaming_list(request: &Request) -> bool {
    request.query("sendInitialEvents").is_some_and(|value| value == "true")
}

/// The request's query, without what it says of where to start, and without `dropped`.
fn query(request: &Request, dropped: &[&str], added: &[(&str, &str)]) -> String {
    let pairs = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    let kept = pairs.filter(|(key, _)| {
        !key.starts_with("resourceVersion")
            && key != "sendInitialEvents"
            && !dropped.contains(&&**key)
    });
    form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).extend_pairs(added).finish()
}

/// An `Accept` header for JSON, and for metadata alone if the request asked for that.
fn as_json(request: &Request, suffix: &str) -> String {
    let accept = request.headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
    if accept.is_some_and(|accept| accept.contains("as=PartialObjectMetadata")) {
        format!("{};as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1", reply::JSON)
    } else {
        reply::JSON.into()
    }
}
