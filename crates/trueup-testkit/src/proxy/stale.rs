//! Answering reads from the past. etcd remembers it, so the server is asked for an exact revision.

use http::{HeaderValue, StatusCode, header};
use http_body_util::BodyExt;
use serde_json::Value;

use super::{
    Request, Verb,
    reply::{self, Outcome},
    upstream::{Outgoing, Upstream},
};
use crate::{Revision, feed::version};

/// Whether a server that is still at `revision` could rightly answer `request`.
pub(super) fn allows(request: &Request, Revision(revision): Revision) -> bool {
    let Some(wanted) = request.query("resourceVersion").filter(|wanted| !wanted.is_empty()) else {
        return false;
    };
    let wanted = version(Some(&wanted));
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
    at: Revision,
) -> Outcome {
    let mut path = request.uri.path();
    let query = {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let pairs = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        // A cache ignores `limit`, and so must we: a second page couldn't repeat the revision.
        query.extend_pairs(
            pairs.filter(|(key, _)| !key.starts_with("resourceVersion") && key != "limit"),
        );
        query
            .append_pair("resourceVersion", &at.0.to_string())
            .append_pair("resourceVersionMatch", "Exact");
        if request.verb == Verb::Get {
            path = path.rsplit_once('/').map_or(path, |(collection, _)| collection);
            query.append_pair("fieldSelector", &format!("metadata.name={}", request.name));
        }
        query.finish()
    };
    *outgoing.uri_mut() = format!("{path}?{query}").parse()?;
    if request.verb == Verb::List {
        return upstream.send(outgoing).await;
    }

    // Only a list can be exact, so a get takes its object out of one.
    outgoing.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(reply::JSON));
    outgoing.headers_mut().remove(header::ACCEPT_ENCODING);
    let answer = upstream.send(outgoing).await?;
    if !answer.status().is_success() {
        return Ok(answer);
    }
    let list: Value = serde_json::from_slice(&answer.into_body().collect().await?.to_bytes())?;
    let Some(mut object) = list["items"][0].as_object().cloned() else {
        return Ok(reply::status(404));
    };
    object.insert("apiVersion".into(), list["apiVersion"].clone());
    object.insert(
        "kind".into(),
        list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).into(),
    );
    Ok(reply::whole(StatusCode::OK, reply::JSON, Value::from(object).to_string()))
}
