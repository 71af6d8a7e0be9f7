//! Reading one page of a list, in either encoding.

use bytes::Bytes;
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;
use trueup_protobuf::{ListReader, Schema};

use super::{
    list::Trouble,
    transport::{self, Failure, READ_TIMEOUT},
};
use crate::{
    engine::{Raw, Record, Spec, Version},
    error::describe,
};

pub struct Page {
    pub version: Version,
    pub next: Option<String>,
    pub items: Items,
}

pub enum Items {
    /// Decoded while the next page arrives.
    Json(Vec<Raw>),
    /// Decoded as they came. A page of pods is megabytes, which the allocator would not give back.
    Protobuf(Result<Vec<Record>, String>),
}

impl Page {
    pub fn of_json(spec: &Spec, body: &Bytes) -> Result<Self, Trouble> {
        let JsonList { metadata, items } =
            serde_json::from_slice(body).map_err(Trouble::garbled)?;
        let items =
            items.iter().flatten().map(|item| typed(spec, body.slice_ref(item.get().as_bytes())));
        Self::new(&metadata.resource_version, metadata.r#continue, Items::Json(items.collect()))
    }

    pub async fn of_protobuf(spec: &Spec, schema: Schema, mut body: Body) -> Result<Self, Trouble> {
        let (mut reader, mut records) = (ListReader::default(), Vec::new());
        let read = async {
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|error| Failure::Lost(describe(&error)))?;
                let decode = |item: &[u8]| {
                    let raw = Raw { bytes: Bytes::copy_from_slice(item), schema: Some(schema) };
                    records.push(spec.decode(&raw).map(|(_, record)| record));
                };
                reader
                    .push(frame.data_ref().map_or(&[], |chunk| chunk), decode)
                    .map_err(Trouble::garbled)?;
            }
            Ok::<_, Trouble>(())
        };
        timeout(READ_TIMEOUT, read).await.map_err(|_| transport::timed_out(READ_TIMEOUT))??;
        let end = reader.finish().map_err(Trouble::garbled)?;
        Self::new(
            &end.resource_version,
            end.continue_token,
            Items::Protobuf(records.into_iter().collect()),
        )
    }

    fn new(version: &str, next: String, items: Items) -> Result<Self, Trouble> {
        let version = Version::parse(version).map_err(Trouble::Garbled)?;
        Ok(Self { version, next: Some(next).filter(|next| !next.is_empty()), items })
    }
}

impl Items {
    pub fn into_records(self, spec: &Spec) -> Result<Vec<Record>, Trouble> {
        let records = match self {
            Self::Json(items) => items.iter().map(|raw| Ok(spec.decode(raw)?.1)).collect(),
            Self::Protobuf(records) => records,
        };
        records.map_err(Trouble::Garbled)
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
