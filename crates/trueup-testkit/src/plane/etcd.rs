//! Writing to etcd behind the API server's back, which is the only way to choose an object's uid.

use std::path::Path;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::net::UnixStream;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The API server reads JSON from etcd for every kind.
pub async fn put(socket: &Path, plural: &str, object: &Value) -> Result<(), Failure> {
    let mut object = object.clone();
    let metadata = object["metadata"].as_object_mut().ok_or("it has no metadata")?;
    metadata.remove("resourceVersion");
    let names = ["namespace", "name"].into_iter().filter_map(|field| metadata.get(field)?.as_str());
    let names = Vec::from_iter(names).join("/");
    let key = format!(
        "/registry/{}/{names}",
        prefix(object["apiVersion"].as_str().unwrap_or_default(), plural)
    );

    // A PutRequest in a gRPC frame: fields 1 and 2, each with its length.
    let mut message = Vec::new();
    for (tag, field) in [(0x0a, key), (0x12, object.to_string())] {
        message.push(tag);
        let mut length = field.len();
        while length > 0x7f {
            message.push(length as u8 | 0x80);
            length >>= 7;
        }
        message.push(length as u8);
        message.extend(field.into_bytes());
    }
    let frame = [&[0][..], &u32::try_from(message.len())?.to_be_bytes(), &message].concat();
    let request = http::Request::post("http://etcd/etcdserverpb.KV/Put")
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(Full::new(Bytes::from(frame)))?;

    let stream = TokioIo::new(UnixStream::connect(socket).await?);
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = body.collect().await?;
    let ending = body.trailers().unwrap_or(&head.headers);
    match ending.get("grpc-status") {
        Some(status) if status == "0" => Ok(()),
        _ => Err(format!("etcd answered {:?}", ending.get("grpc-message")).into()),
    }
}

/// Where the API server keeps a resource.
fn prefix(api_version: &str, plural: &str) -> String {
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    match (group, plural) {
        ("", "services") => "services/specs".into(),
        ("", "endpoints") => "services/endpoints".into(),
        ("", "nodes") => "minions".into(),
        ("", "replicationcontrollers") => "controllers".into(),
        ("networking.k8s.io", "ingresses") => "ingress".into(),
        ("apiextensions.k8s.io" | "apiregistration.k8s.io", _) => format!("{group}/{plural}"),
        _ if trueup_judge::is_built_in(group) => plural.into(),
        _ => format!("{group}/{plural}"),
    }
}
