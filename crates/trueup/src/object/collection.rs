//! What one store holds, and how it turns the server's bytes into records.

use std::{fmt, sync::Arc};

use kube::core::ApiResource;
use smol_str::SmolStr;
use trueup_protobuf::{Schema, Sight};

use super::{Cell, Column, Raw, Record, ShardKey, Version, envelope::Envelope, marks::CHILD_OF};
use crate::{
    Error, Keeps, Key, Selector,
    types::{cluster::ClusterId, fields::Fields},
};

/// The scope of one watch, and the views that are kept of it.
#[derive(Clone)]
pub struct Collection {
    pub cluster: ClusterId,
    pub resource: ApiResource,
    pub namespace: Option<String>,
    pub selector: Selector,
    pub fields: Fields,
    pub keeps: Keeps,
    pub shard_key: Option<ShardKey>,
    pub columns: Vec<Arc<dyn Column>>,
}

/// Where a write lands, and so which stores it concerns, whatever their versions and selectors.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Place {
    /// The cluster's name, which outlasts a membership.
    pub cluster: SmolStr,
    pub group: SmolStr,
    pub plural: SmolStr,
    pub namespace: Option<SmolStr>,
}

impl Collection {
    pub fn place(&self) -> Place {
        Place {
            cluster: self.cluster.name.clone(),
            group: self.resource.group.as_str().into(),
            plural: self.resource.plural.as_str().into(),
            namespace: self.namespace.as_deref().map(Into::into),
        }
    }

    /// Whether it is one of the many small ones that reads have opened.
    pub fn is_on_demand(&self) -> bool {
        self.keeps == Keeps::WhatIsRead
    }

    pub fn column_of(&self, column: &dyn Column) -> Option<usize> {
        self.columns.iter().position(|kept| kept.id() == column.id())
    }

    /// One of its objects, for a message.
    pub fn describe(&self, key: &Key) -> String {
        self.cluster.describe(&self.resource.kind, key)
    }

    /// Fails only if the object's identity is unusable. A view that doesn't fit fails when read.
    pub fn decode(&self, raw: &Raw<impl AsRef<[u8]>>) -> Result<(Version, Record), String> {
        let (version, record) = self.identify(raw)?;
        Ok((version, self.with_views(record, raw)))
    }

    /// The first half of [`decode`](Self::decode): a record with no cells.
    pub fn identify(&self, raw: &Raw<impl AsRef<[u8]>>) -> Result<(Version, Record), String> {
        let raw = raw.borrowed();
        let Envelope { version, mut record, controller } = Envelope::of(&self.resource.kind, &raw)?;
        record.bucket = (self.shard_key).and_then(|shard_key| {
            shard_key.bucket(record.namespace(), record.name(), controller.as_deref())
        });
        Ok((version, record))
    }

    /// The second half.
    pub fn with_views(&self, mut record: Record, raw: &Raw<impl AsRef<[u8]>>) -> Record {
        let raw = raw.borrowed();
        let tamed = Raw { bytes: &*raw.tamed(), schema: raw.schema };
        record.cells.extend(self.columns.iter().map(|column| column.fill(&tamed)));
        record
    }

    pub fn view(&self, column: usize, record: &Record) -> Result<Cell, Error> {
        let view = self.columns[column].open(&record.cells[column]);
        view.map_err(|reason| self.unreadable(record, reason))
    }

    /// Whether a lazy column has decoded the record before, and so needn't now to show that it can.
    pub fn is_known_to_fit(&self, column: usize, record: &Record) -> bool {
        self.columns[column].notes(&record.cells[column]).is_some_and(|notes| notes.lock().fits)
    }

    pub fn unreadable(&self, record: &Record, reason: String) -> Error {
        // A decoder's message can quote the value that it stumbled on.
        let reason =
            if self.holds_secrets() { "it doesn't fit the view".to_owned() } else { reason };
        Error::Unreadable { kind: self.resource.kind.clone(), object: record.key(), reason }
    }

    /// Whether a reader of `column` could tell two states of one name apart.
    pub fn differs(&self, column: usize, old: &Record, new: &Record) -> bool {
        !old.same_metadata(new)
            || !self.columns[column].same(&old.cells[column], &new.cells[column])
    }

    /// Whether no change can take an object out of it.
    pub fn selects_all(&self) -> bool {
        self.selector.selects_all() && self.fields.is_empty()
    }

    /// Its label and field selectors, for a message.
    pub fn selectors(&self) -> String {
        self.fields.and(&self.selector.to_string())
    }

    /// Whether an object in JSON has the selected fields, unless only the server can say.
    pub fn selects_fields(&self, object: &[u8]) -> Option<bool> {
        match self.fields.is_empty() {
            true => Some(true),
            false => self.fields.matches(&serde_json::from_slice(object).ok()?),
        }
    }

    /// By its labels. Its fields are checked before it becomes a record.
    pub fn selects(&self, record: &Record) -> bool {
        self.selector.matches_with(|key| record.label(key))
    }

    /// Whether it is a store of children, and this may be one that lacks their label.
    pub fn misses(&self, record: &Record) -> bool {
        self.keeps == Keeps::Children
            && record.label(CHILD_OF).is_none()
            && record.root_uid().is_some()
    }

    pub fn holds_secrets(&self) -> bool {
        self.resource.group.is_empty() && self.resource.plural == "secrets"
    }

    /// How to read its objects, if they come as protobuf.
    pub fn schema(&self) -> Option<Schema> {
        match self.metadata_only() {
            true => metadata_schema(),
            false => Schema::of(&self.resource.api_version, &self.resource.kind),
        }
    }

    /// Whether a view could see a field that the protobuf table lacks.
    pub fn sees_unknown_fields(&self) -> bool {
        self.sees(self.schema(), |sight| sight.unknown_fields)
    }

    pub fn sees_managed_fields(&self) -> bool {
        self.sees(metadata_schema(), |sight| sight.managed_fields)
    }

    fn sees(&self, schema: Option<Schema>, sees: fn(Sight) -> bool) -> bool {
        self.columns
            .iter()
            .any(|column| schema.and_then(|schema| column.sight(schema)).is_none_or(sees))
    }

    pub fn metadata_only(&self) -> bool {
        self.columns.iter().all(|column| column.metadata_only())
    }
}

fn metadata_schema() -> Option<Schema> {
    Schema::of("meta.k8s.io/v1", "PartialObjectMetadata")
}

impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ApiResource { kind, api_version, .. } = &self.resource;
        write!(f, "{kind} ({api_version})")?;
        if let Some(namespace) = &self.namespace {
            write!(f, " in {namespace}")?;
        }
        if !self.selects_all() {
            write!(f, " matching {}", self.selectors())?;
        }
        f.write_str(&self.cluster.suffix())
    }
}
