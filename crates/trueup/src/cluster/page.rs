//! Reading one page of a list, in either encoding.

use bytes::Bytes;
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::time::timeout;
use trueup_protobuf::{ListReader, Schema};

use super::{
    failure::{Failure, Trouble},
    transport::{self, READ_TIMEOUT},
};
use crate::{
    object::{Collection, Raw, Record, Version},
    text::describe,
};

pub struct Page {
    pub version: Version,
    pub next: Option<String>,
    pub items: Items,
}

/// A page's objects, which are decoded while the server prepares the next page.
pub enum Items {
    Json(Vec<Raw>),
    Protobuf(Box<Arriving>),
}

/// A body that is decoded as it comes. A page of pods is megabytes, which the allocator would not
/// give back.
pub struct Arriving {
    body: Body,
    schema: Schema,
    reader: ListReader,
    records: Decoded,
}

/// Objects, each with its own version, or why the first that is unusable is.
struct Decoded(Result<Vec<(Version, Record)>, String>);

impl Page {
    pub fn of_json(collection: &Collection, body: &Bytes) -> Result<Self, Trouble> {
        let JsonList { metadata, items } =
            serde_json::from_slice(body).map_err(Trouble::garbled)?;
        let items = items.unwrap_or_default();
        // The items of one list are written alike.
        let opening = items.first().and_then(|first| missing_type(collection, first.get()));
        let items = items.iter().map(|item| match (&opening, item.get().strip_prefix('{')) {
            (Some(opening), Some(rest)) => Raw::json([opening, rest].concat().into()),
            _ => Raw::json(body.slice_ref(item.get().as_bytes())),
        });
        Self::new(&metadata.resource_version, metadata.r#continue, Items::Json(items.collect()))
    }

    /// Reads only as far as the page's metadata.
    pub async fn of_protobuf(
        collection: &Collection,
        schema: Schema,
        body: Body,
    ) -> Result<Self, Trouble> {
        let (reader, records) = (ListReader::default(), Decoded(Ok(Vec::new())));
        let mut items = Box::new(Arriving { body, schema, reader, records });
        items.read_until(collection, |reader| reader.meta().is_some()).await?;
        let meta = items.reader.meta().cloned();
        let meta = meta.ok_or_else(|| Trouble::garbled("the list has no metadata"))?;
        Self::new(&meta.resource_version, meta.continue_token, Items::Protobuf(items))
    }

    fn new(version: &str, next: String, items: Items) -> Result<Self, Trouble> {
        let version = Version::parse(version).map_err(Trouble::Garbled)?;
        Ok(Self { version, next: Some(next).filter(|next| !next.is_empty()), items })
    }
}

impl Items {
    /// Each object, with its own version.
    pub async fn decode(self, collection: &Collection) -> Result<Vec<(Version, Record)>, Trouble> {
        let Decoded(records) = match self {
            Self::Json(items) => {
                let mut records = Decoded(Ok(Vec::new()));
                items.iter().for_each(|raw| records.add(collection, &raw.borrowed()));
                records
            }
            Self::Protobuf(mut items) => {
                items.read_until(collection, |_| false).await?;
                items.reader.finish().map_err(Trouble::garbled)?;
                items.records
            }
        };
        records.map_err(Trouble::Garbled)
    }
}

impl Decoded {
    fn add(&mut self, collection: &Collection, raw: &Raw<&[u8]>) {
        let Ok(records) = &mut self.0 else { return };
        match collection.decode(raw) {
            Ok((version, mut record)) => {
                record.share_with_neighbour(records.last().map(|(_, last)| last));
                records.push((version, record));
            }
            Err(reason) => self.0 = Err(reason),
        }
    }
}

impl Arriving {
    async fn read_until(
        &mut self,
        collection: &Collection,
        done: fn(&ListReader) -> bool,
    ) -> Result<(), Trouble> {
        let Self { body, schema, reader, records } = self;
        let read = async {
            while !done(reader)
                && let Some(frame) = body.frame().await
            {
                let frame = frame.map_err(|error| Failure::Lost(describe(&error)))?;
                let decode = |item: &[u8]| {
                    let raw = Raw { bytes: item, schema: Some(*schema) };
                    records.add(collection, &raw);
                };
                let chunk = frame.data_ref().map_or(&[][..], |chunk| chunk);
                reader.push(chunk, decode).map_err(Trouble::garbled)?;
            }
            Ok(())
        };
        timeout(READ_TIMEOUT, read).await.map_err(|_| transport::timed_out(READ_TIMEOUT))?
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

/// An item of a built-in list lacks the `apiVersion` and `kind` that it has in events and replies. With
/// this for its opening, a view which includes them is the same wherever it came from.
fn missing_type(collection: &Collection, item: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Typed {
        kind: Option<serde::de::IgnoredAny>,
    }

    let lacks_kind = || serde_json::from_str(item).is_ok_and(|item: Typed| item.kind.is_none());
    (item.starts_with(r#"{"metadata":"#) && lacks_kind()).then(|| {
        let [version, kind] = [&collection.resource.api_version, &collection.resource.kind];
        format!(r#"{{"apiVersion":{},"kind":{},"#, json!(version), json!(kind))
    })
}
