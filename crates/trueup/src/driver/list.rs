//! Requests on a store's collection.

use std::{fmt, time::Duration};

use bytes::Bytes;
use http::Request;
use kube::{
    Resource,
    core::{ApiResource, DynamicObject, Status},
};
use trueup_protobuf::Schema;

use super::{
    Shared,
    page::Page,
    transport::{self, Failure, READ_TIMEOUT, Reply},
};
use crate::engine::{CacheId, Spec};

/// Why a list or a watch ended badly.
pub enum Trouble {
    Answered {
        status: Box<Status>,
        retry_after: Option<Duration>,
    },
    Failed(Failure),
    Garbled(String),
    /// The server's history was rewound while the request was under way.
    Rewound,
}

pub fn collection_path(resource: &ApiResource, namespace: Option<&str>) -> String {
    DynamicObject::url_path(resource, namespace)
}

impl Shared {
    /// The first page of a consistent list, which can be no older than anything seen before it was
    /// asked for. If it is, the server's history was rewound.
    pub(super) async fn checked_list(
        &self,
        cache: CacheId,
        epoch: u64,
        namespace: Option<&str>,
        query: &[(&str, &str)],
    ) -> Result<Page, Trouble> {
        let (spec, highest) = self.with(|engine| {
            let store = &engine.caches[cache].store;
            (store.spec.clone(), store.highest())
        });
        let page = self.list(&spec, namespace, query).await?;
        if page.version < highest {
            self.rewind(epoch);
            return Err(Trouble::Rewound);
        }
        Ok(page)
    }

    /// One page of a consistent list.
    pub(super) async fn list(
        &self,
        spec: &Spec,
        namespace: Option<&str>,
        query: &[(&str, &str)],
    ) -> Result<Page, Trouble> {
        let request = self.collection_request(spec, namespace, query, "List")?;
        let response = self.transport.open(&request, READ_TIMEOUT, None).await?;
        let succeeded = response.status().is_success();
        if let Some(schema) =
            self.schema(spec).filter(|_| succeeded && transport::is_protobuf(&response))
        {
            return Page::of_protobuf(spec, schema, response.into_body()).await;
        }
        let reply = transport::read_whole(response, READ_TIMEOUT).await?;
        if succeeded { Page::of_json(spec, reply.body()) } else { Err(Trouble::answered(&reply)) }
    }

    /// `shape` is `List` for a list and empty for a watch: the server answers the wrong one with
    /// an error, or with an empty stream.
    pub(super) fn collection_request(
        &self,
        spec: &Spec,
        namespace: Option<&str>,
        query: &[(&str, &str)],
        shape: &str,
    ) -> Result<Request<Bytes>, Failure> {
        let query = query.iter().filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let view = if spec.metadata_only() {
            format!(";as=PartialObjectMetadata{shape};g=meta.k8s.io;v=v1")
        } else {
            String::new()
        };
        let accept = match self.schema(spec) {
            Some(_) => format!("{}{view},application/json{view}", trueup_protobuf::CONTENT_TYPE),
            None => format!("application/json{view}"),
        };
        transport::get(&format!("{}?{query}", collection_path(&spec.resource, namespace)), &accept)
    }

    /// How to read the store's objects as protobuf, if they are to be asked for that way.
    pub(super) fn schema(&self, spec: &Spec) -> Option<Schema> {
        match self.protobuf.get() {
            Some(true) if spec.metadata_only() => {
                Schema::of("meta.k8s.io/v1", "PartialObjectMetadata")
            }
            Some(true) => Schema::of(&spec.resource.api_version, &spec.resource.kind),
            _ => None,
        }
    }
}

impl Trouble {
    pub fn answered(reply: &Reply) -> Self {
        Self::Answered {
            status: transport::status_of(reply).boxed(),
            retry_after: transport::retry_after(reply),
        }
    }

    pub fn garbled(error: impl ToString) -> Self {
        Self::Garbled(error.to_string())
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Answered { status, .. } => Some(status.code),
            _ => None,
        }
    }
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answered { status, .. }
                if status.code == 404
                    && status.details.as_ref().is_none_or(|details| details.name.is_empty()) =>
            {
                f.write_str("the server has no such resource (404): is its CRD installed?")
            }
            Self::Answered { status, .. } => write!(f, "{} ({})", status.message, status.code),
            Self::Failed(failure) => failure.fmt(f),
            Self::Garbled(reason) => write!(f, "cannot decode the reply: {reason}"),
            Self::Rewound => f.write_str("the server's history was rewound"),
        }
    }
}
