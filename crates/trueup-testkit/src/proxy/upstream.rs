//! The proxy's connections to the API server.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, Version, header};
use http_body_util::{BodyExt, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};

use super::reply::{BoxError, Outcome};

pub(super) type Outgoing = http::Request<Full<Bytes>>;

/// Speaks HTTP/1.1, so that a watch which a fault has stalled holds up nothing else.
#[derive(Debug)]
pub(super) struct Upstream {
    address: SocketAddr,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

impl Upstream {
    pub fn new(address: SocketAddr, tls: rustls::ClientConfig) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        let https = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_only()
            .enable_http1()
            .wrap_connector(tcp);
        Self { address, client: Client::builder(TokioExecutor::new()).build(https) }
    }

    /// Whatever host the request names, it goes to the one server.
    pub async fn send(&self, mut request: Outgoing) -> Outcome {
        let path = request.uri().path_and_query().cloned().ok_or("the request has no path")?;
        let uri = http::Uri::builder()
            .scheme("https")
            .authority(self.address.to_string())
            .path_and_query(path);
        *request.uri_mut() = uri.build()?;
        *request.version_mut() = Version::HTTP_11;
        request.headers_mut().remove(header::HOST);
        remove_hop_by_hop(request.headers_mut());
        let mut reply = self.client.request(request).await?;
        remove_hop_by_hop(reply.headers_mut());
        Ok(reply.map(|body| body.map_err(BoxError::from).boxed_unsync()))
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    for name in ["connection", "expect", "keep-alive", "te", "transfer-encoding", "upgrade"] {
        headers.remove(name);
    }
}
