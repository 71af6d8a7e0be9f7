//! A relay on loopback, for replies that no fault of the proxy gives.

use std::sync::Arc;

use http::{Request, Response, header, request::Parts};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::{Client, Config, client::Body};
use serde_json::Value;
use tokio::net::TcpListener;

/// Passes requests on through `client`, for as long as the test's runtime lives. `tamper` may edit
/// each, or answer it in the server's place. An answer that is a `Status` sets the code and `Retry-After`.
pub async fn relay(
    client: Client,
    tamper: impl Fn(&mut Parts) -> Option<Value> + Send + Sync + 'static,
) -> Config {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let tamper = Arc::new(tamper);
    let service = service_fn(move |request: Request<Incoming>| {
        let (client, (mut head, body)) = (client.clone(), request.into_parts());
        head.headers.remove(header::HOST);
        let answer = tamper(&mut head);
        async move {
            if let Some(answer) = answer {
                return Ok(response(&answer));
            }
            let body = body.collect().await.map_err(kube::Error::HyperError)?.to_bytes();
            client.send(Request::from_parts(head, body.into())).await
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()),
            );
        }
    });
    Config::new(url.parse().unwrap())
}

fn response(answer: &Value) -> Response<Body> {
    let mut response = Response::builder().status(answer["code"].as_u64().unwrap_or(200) as u16);
    if let Some(seconds) = answer["details"]["retryAfterSeconds"].as_u64() {
        response = response.header(header::RETRY_AFTER, seconds);
    }
    response.body(answer.to_string().into_bytes().into()).unwrap()
}
