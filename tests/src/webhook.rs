//! A mutating webhook on loopback, which lives as long as the test's runtime.

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::{Api, Client, core::ApiResource};
use serde_json::{Value, from_slice, from_value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// Has `patch` applied to each object of `resource` that is created in `namespace`.
pub async fn install(client: &Client, namespace: &str, resource: &ApiResource, patch: &Value) {
    let (tls, authority) = crate::self_signed();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(serve(listener, tls, BASE64_STANDARD.encode(patch.to_string())));

    let webhook = json!({
        "name": "mutate.trueup.dev",
        "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(authority)},
        "rules": [{"apiGroups": [resource.group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [resource.plural]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    });
    let configuration = json!({"metadata": {"generateName": "mutate-"}, "webhooks": [webhook]});
    Api::<MutatingWebhookConfiguration>::all(client.clone())
        .create(&Default::default(), &from_value(configuration).unwrap())
        .await
        .unwrap();
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, patch: String) {
    while let Ok((stream, _)) = listener.accept().await {
        let (handshake, patch) = (tls.accept(stream), patch.clone());
        tokio::spawn(async move {
            let Ok(stream) = handshake.await else { return };
            let service = service_fn(|request| answer(request, &patch));
            _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
        });
    }
}

async fn answer(request: Request<Incoming>, patch: &str) -> hyper::Result<Response<String>> {
    let review: Value = from_slice(&request.into_body().collect().await?.to_bytes()).unwrap();
    let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    let review = json!({"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response});
    Ok(Response::builder()
        .header("content-type", "application/json")
        .body(review.to_string())
        .unwrap())
}
