//! Requests on a store's collection, and the pages that they return.

use std::{fmt, time::Duration};

use bytes::Bytes;
use http::Request;
use kube::{
    Resource,
    core::{ApiResource, DynamicObject, Status},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use trueup_protobuf::Schema;

use super::{
    Shared,
    transport::{self, Failure, READ_TIMEOUT, Reply},
};
use crate::engine::{CacheId, Raw, Spec, Version};

pub struct Page {
    pub version: Version,
    pub next: Option<String>,
    pub items: Vec<Raw>,
}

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
        let reply = self.transport.fetch(&request, READ_TIMEOUT, None).await?;
        if !reply.status().is_success() {
            return Err(Trouble::answered(&reply));
        }
        let body = reply.body();
        let (version, next, items) = match self
            .schema(spec)
            .filter(|_| transport::is_protobuf(&reply))
        {
            Some(schema) => {
                let list = trueup_protobuf::list(body).map_err(Trouble::garbled)?;
                let items = list
                    .items
                    .iter()
                    .map(|item| Raw { bytes: body.slice_ref(item), schema: Some(schema) });
                (
                    Version::parse(list.resource_version),
                    list.continue_token.to_owned(),
                    items.collect(),
                )
            }
            None => {
                let JsonList { metadata, items } =
                    serde_json::from_slice(body).map_err(Trouble::garbled)?;
                let items = items
                    .iter()
                    .flatten()
                    .map(|item| typed(spec, body.slice_ref(item.get().as_bytes())));
                (Version::parse(&metadata.resource_version), metadata.r#continue, items.collect())
            }
        };
        Ok(Page {
            version: version.map_err(Trouble::Garbled)?,
            next: Some(next).filter(|next| !next.is_empty()),
            items,
        })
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

#[derive(Deserialize)]
struct JsonList<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    r#continue: String,
}

/// Gives an item of a built-in list the `apiVersion` and `kind` that it has in events and replies,
/// so that a view which includes them is the same wherever it came from.
fn typed(spec: &Spec, item: Bytes) -> Raw {
    #[derive(Deserialize)]
    struct Typed {
        kind: Option<serde::de::IgnoredAny>,
    }

    let lacks_kind = || serde_json::from_slice(&item).is_ok_and(|item: Typed| item.kind.is_none());
    if !(item.starts_with(br#"{"metadata":"#) && lacks_kind()) {
        return Raw::json(item);
    }
    let mut bytes =
        serde_json::json!({"apiVersion": spec.resource.api_version, "kind": spec.resource.kind})
            .to_string()
            .into_bytes();
    bytes.pop();
    bytes.push(b',');
    bytes.extend_from_slice(&item[1..]);
    Raw::json(bytes.into())
}
