//! Requests on a store's collection.

use std::{sync::atomic::Ordering, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, StatusCode, header};
use kube::{
    Resource,
    core::{ApiResource, DynamicObject},
};
use serde::Deserialize;
use tokio::time::sleep;

use super::{
    Cluster, StoreHandle,
    connect::Multiplexed,
    failure::{Failure, Trouble},
    page::Page,
    transport::{self, READ_TIMEOUT, Transport},
};
use crate::object::Collection;

/// The pauses, in milliseconds, before a list that is behind is asked for again. Some stand-ins for
/// etcd answer from a revision that trails their writes by up to a second.
const SECOND_THOUGHTS: [u64; 4] = [20, 200, 700, 1500];
/// How many times a page after the first is asked for, before the whole list starts again.
const PAGE_ATTEMPTS: u32 = 6;
const VERSION_TIMEOUT: Duration = Duration::from_secs(15);

pub fn collection_path(resource: &ApiResource, namespace: Option<&str>) -> String {
    DynamicObject::url_path(resource, namespace)
}

impl Cluster {
    /// The first page of a consistent list, which can be no older than anything seen before it was
    /// asked for. If it is, and stays so, the server's history was rewound.
    pub async fn checked_list(
        &self,
        store: &StoreHandle,
        namespace: Option<&str>,
        query: &[(&str, &str)],
    ) -> Result<Page, Trouble> {
        let highest =
            self.with_store(store, |engine| engine.caches[store.cache].store.highest())?;
        let mut pauses = SECOND_THOUGHTS.into_iter();
        loop {
            let page = self.list(&store.collection, namespace, query).await?;
            if page.version >= highest {
                return Ok(page);
            }
            let Some(pause) = pauses.next() else {
                self.rewind(store);
                return Err(Trouble::Outdated);
            };
            drop(page);
            sleep(Duration::from_millis(pause)).await;
        }
    }

    /// A page after the first. A passing failure costs that page, and not those before it.
    pub async fn later_page(
        &self,
        collection: &Collection,
        query: &[(&str, &str)],
    ) -> Result<Page, Trouble> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let told = match self.list(collection, collection.namespace.as_deref(), query).await {
                result if attempts == PAGE_ATTEMPTS => return result,
                Err(Trouble::Answered { status, retry_after }) if status.code >= 500 => retry_after,
                Err(Trouble::Failed(_)) => None,
                result => return result,
            };
            let pause =
                self.hub.backoff(attempts, Duration::from_millis(100), Duration::from_secs(2));
            sleep(told.unwrap_or(pause)).await;
        }
    }

    /// One page of a consistent list.
    async fn list(
        &self,
        collection: &Collection,
        namespace: Option<&str>,
        query: &[(&str, &str)],
    ) -> Result<Page, Trouble> {
        let request = self.collection_request(collection, namespace, query, "List")?;
        let response = self.transport.open(&request, READ_TIMEOUT, None).await?;
        let response = transport::inflated(response).await?;
        let succeeded = response.status().is_success();
        if let Some(schema) =
            collection.schema().filter(|_| succeeded && transport::is_protobuf(&response))
        {
            return Page::of_protobuf(collection, schema, response.into_body()).await;
        }
        let reply = transport::read_whole(response, READ_TIMEOUT).await?;
        if succeeded {
            Page::of_json(collection, reply.body())
        } else {
            Err(Trouble::answered(&reply))
        }
    }

    /// `shape` is `List` for a list and empty for a watch: the server answers the wrong one with
    /// an error, or with an empty stream.
    pub fn collection_request(
        &self,
        collection: &Collection,
        namespace: Option<&str>,
        query: &[(&str, &str)],
        shape: &str,
    ) -> Result<Request<Bytes>, Failure> {
        let is_stream = query.contains(&("sendInitialEvents", "true"));
        let asked = query.iter().find(|(name, _)| *name == "fieldSelector");
        let fields = collection.fields.and(asked.map_or("", |(_, value)| value));
        let query = query.iter().copied().filter(|(name, _)| *name != "fieldSelector");
        let query =
            query.chain([("fieldSelector", &*fields)]).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let is_list = !shape.is_empty();
        let mut view = String::new();
        if collection.metadata_only() {
            view = format!(";as=PartialObjectMetadata{shape};g=meta.k8s.io;v=v1");
        }
        // An event keeps them, so that `why` can say who made a change. A server that can't drop them ignores this.
        if (is_list || is_stream) && !collection.sees_managed_fields() {
            view += ";drop=metadata.managedFields";
        }
        let accept = match self.asks_for_protobuf(collection) {
            true => format!("{}{view},application/json{view}", trueup_protobuf::CONTENT_TYPE),
            false => format!("application/json{view}"),
        };
        let path = collection_path(&collection.resource, namespace);
        let mut request = transport::get(&format!("{path}?{query}"), &accept)?;
        if is_list && self.id.member().is_some() {
            // Within a cluster, that costs both sides more than it saves.
            request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        if collection.is_on_demand() {
            request.extensions_mut().insert(Multiplexed);
        }
        Ok(request)
    }

    pub fn asks_for_protobuf(&self, collection: &Collection) -> bool {
        collection.schema().is_some()
            && (self.is_in_protobuf_table() || !collection.sees_unknown_fields())
    }

    /// Whether the server is known to have no field that the protobuf table lacks.
    pub fn is_in_protobuf_table(&self) -> bool {
        (1..=trueup_protobuf::KUBERNETES_MINOR).contains(&self.minor.load(Ordering::Relaxed))
    }

    /// From 1.38 on, Kubernetes says that a stream is faster than pages. Only pages come compressed.
    pub fn prefers_streams(&self) -> bool {
        self.hub.settings().streaming_lists
            || (self.minor.load(Ordering::Relaxed) >= 38 && self.id.member().is_none())
    }

    /// Learns the server's version.
    pub async fn check_version(&self, transport: &Transport) -> Result<StatusCode, Failure> {
        #[derive(Deserialize)]
        struct ServerVersion {
            minor: String,
        }

        let request = transport::get("/version", "application/json")?;
        let reply = transport.fetch(&request, VERSION_TIMEOUT, None).await?;
        let version = serde_json::from_slice::<ServerVersion>(reply.body()).ok();
        if let Some(minor) = version.map(|version| version.minor.trim_end_matches('+').parse()) {
            self.minor.store(minor.unwrap_or(0), Ordering::Relaxed);
        }
        Ok(reply.status())
    }
}
