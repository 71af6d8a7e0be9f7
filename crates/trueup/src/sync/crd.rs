//! Learning whether the server has a resource, and when its CRD arrives.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::core::ApiResource;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cluster::{
        Cluster,
        connect::Multiplexed,
        transport::{self, READ_TIMEOUT},
    },
    engine::WATCH_MARGIN,
    names,
};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
/// The least time between the starts of two watches, and that after one which was refused.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(300)];

/// Watches one CRD by name, for as long as its resource is absent. Its events are only hints that a
/// list may now succeed: without the right to watch, lists are still tried with backoff.
pub struct CrdWatch {
    hints: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl CrdWatch {
    pub fn start(cluster: Arc<Cluster>, resource: &ApiResource) -> Self {
        let (name, hints) =
            (format!("{}.{}", resource.plural, resource.group), Arc::new(Notify::new()));
        let sender = hints.clone();
        let task = tokio::spawn(async move {
            loop {
                let (began, limit) = (Instant::now(), cluster.hub.settings().watch_timeout);
                let status =
                    timeout(limit + WATCH_MARGIN, watch(&cluster, &name, limit, &sender)).await;
                let is_refused =
                    status.ok().flatten().is_some_and(|status| status.is_client_error());
                sleep_until(began + PAUSES[usize::from(is_refused)]).await;
            }
        });
        Self { hints, _task: AbortOnDropHandle::new(task) }
    }

    pub async fn hint(&self) {
        self.hints.notified().await;
    }
}

/// With no version, a watch begins with the CRD as it is, so none can slip in between two watches.
async fn watch(
    cluster: &Cluster,
    name: &str,
    limit: Duration,
    hints: &Notify,
) -> Option<StatusCode> {
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("watch", "true")
        .append_pair("fieldSelector", &names::field_selector(name))
        .append_pair("timeoutSeconds", &limit.as_secs().to_string())
        .finish();
    let mut request = transport::get(&format!("{CRDS}?{query}"), METADATA).ok()?;
    request.extensions_mut().insert(Multiplexed);
    let (head, mut body) = cluster.transport.open(&request, limit, None).await.ok()?.into_parts();
    while head.status.is_success() && body.frame().await.is_some_and(|frame| frame.is_ok()) {
        hints.notify_one();
    }
    Some(head.status)
}

/// Whether discovery says that there is no such resource. The server checks rights first, so a 403
/// doesn't tell, and the right to a kind often comes with its CRD.
pub async fn is_unknown(cluster: &Cluster, resource: &ApiResource) -> bool {
    let ask = async {
        let request =
            transport::get(&format!("/apis/{}", resource.api_version), "application/json").ok()?;
        let reply = cluster.transport.fetch(&request, READ_TIMEOUT, None).await.ok()?;
        if reply.status() == StatusCode::NOT_FOUND {
            return Some(true);
        }
        let list: APIResourceList = serde_json::from_slice(reply.body()).ok()?;
        Some(
            reply.status().is_success()
                && list.resources.iter().all(|known| known.name != resource.plural),
        )
    };
    !resource.group.is_empty() && ask.await == Some(true)
}
