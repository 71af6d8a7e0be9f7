//! The metadata that a store keeps of every object, whatever its views.

use std::{borrow::Cow, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use smol_str::SmolStr;

use super::{Labels, Owner, Profile, Raw, Record, Uid, Version, marks};

pub struct Envelope<'a> {
    pub version: Version,
    /// With no bucket and no cells.
    pub record: Record,
    /// The name of its controller, or of the root that it has lost.
    pub controller: Option<Cow<'a, str>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    name: Box<str>,
    namespace: SmolStr,
    uid: Uid,
    resource_version: SmolStr,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<IgnoredAny>,
    labels: Option<Labels>,
    #[serde(borrow)]
    owner_references: Option<Vec<Reference<'a>>>,
}

#[derive(Deserialize)]
struct Reference<'a> {
    #[serde(default, borrow)]
    name: Cow<'a, str>,
    uid: Uid,
    controller: Option<bool>,
}

impl<'a> Envelope<'a> {
    pub fn of(kind: &str, raw: &'a Raw<&[u8]>) -> Result<Self, String> {
        let quick = raw.schema.and_then(|_| Self::of_protobuf(raw.bytes));
        let mut envelope = quick.map_or_else(|| Self::of_any(raw), Ok)?;
        if envelope.controller.is_none()
            && let Some(root) = marks::root_of(kind, raw)
            && let Some(profile) = Arc::get_mut(&mut envelope.record.profile)
        {
            envelope.controller = marks::key_in(&root).map(|(_, name)| name.to_owned().into());
            profile.root = Some(root);
        }
        Ok(envelope)
    }

    /// Going through serde would be most of the cost of listing pods into a small view.
    fn of_protobuf(message: &'a [u8]) -> Option<Self> {
        let metadata = trueup_protobuf::Metadata::of(message)?;
        let (mut owners, mut controller) = (Vec::with_capacity(1), None);
        for owner in metadata.owners() {
            let (name, uid, is_controller) = owner?;
            controller = controller.or(is_controller.then_some(name.into()));
            owners.push(Owner { uid: uid.into(), controller: is_controller });
        }
        let (namespace, labels) = (metadata.namespace.into(), Labels::of_ascii(metadata.labels())?);
        let profile = Profile { namespace, labels, owners: owners.into(), root: None };
        let mut record = Record::new(metadata.name.into(), metadata.uid.into(), profile);
        (record.created, record.terminating) = (metadata.created, metadata.is_terminating);
        Some(Self { version: Version::parse(metadata.resource_version).ok()?, record, controller })
    }

    fn of_any(raw: &'a Raw<&[u8]>) -> Result<Self, String> {
        let metadata: Metadata = raw.metadata()?;
        let (mut owners, mut controller) = (Vec::new(), None);
        for owner in metadata.owner_references.into_iter().flatten() {
            let is_controller = owner.controller == Some(true);
            controller = controller.or(is_controller.then_some(owner.name));
            owners.push(Owner { uid: owner.uid, controller: is_controller });
        }
        let (namespace, labels) = (metadata.namespace, metadata.labels.unwrap_or_default());
        let profile = Profile { namespace, labels, owners: owners.into(), root: None };
        let mut record = Record::new(metadata.name, metadata.uid, profile);
        record.created = metadata.creation_timestamp.map_or(0, Timestamp::as_second);
        record.terminating = metadata.deletion_timestamp.is_some();
        Ok(Self { version: Version::parse(&metadata.resource_version)?, record, controller })
    }
}
