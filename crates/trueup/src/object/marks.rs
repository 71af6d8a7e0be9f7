//! The labels and annotations by which a child says whose it is. All are stored in clusters.

use std::{borrow::Cow, collections::BTreeMap, fmt, marker::PhantomData, sync::OnceLock};

use jiff::Timestamp;
use kube::{
    Resource,
    api::ObjectMeta,
    core::{ApiResource, DynamicObject, PartialObjectMeta},
};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{
    Raw,
    managed::{self, APPLY_MANAGER},
};
use crate::{View, names};

/// The annotation with the root's kind, key and cluster. Unlike the root's uid, those outlast it.
pub const ROOT: &str = "trueup.dev/root";
/// The label with the [`seal`] of a child that has no owner reference, and the annotation with that
/// of one that has an owner reference and no [`Role`].
pub const SEAL: &str = "trueup.dev/child";
/// The label with the root's kind, by which [`Source::children`](crate::Source::children) selects.
pub const CHILD_OF: &str = "trueup.dev/child-of";
/// The annotation with a child's [`Role`].
pub const ROLE: &str = "trueup.dev/role";
/// The finalizer of a child that is made once.
pub const HOLD: &str = "trueup.dev/created-once";

/// Which controller keeps a child, and how.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Role {
    /// The child's [`seal`].
    pub child: SmolStr,
    /// The controller's identity.
    pub by: SmolStr,
    /// The set that it is a member of. Only that set's call may delete it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set: Option<SmolStr>,
    pub life: Life,
    pub retained: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Life {
    /// It follows its manifest.
    #[default]
    Applied,
    /// It is made whenever it is missing, and never changed.
    IfAbsent,
    /// It is made once, and never changed.
    Once,
}

/// What the runtime keeps of each object of a kind that a controller owns.
#[derive(Deserialize, Serialize, PartialEq)]
#[serde(from = "Wire")]
pub struct Marks {
    #[serde(rename = "applied")]
    pub last: Option<Box<LastApply>>,
    #[serde(skip)]
    pub root: Option<SmolStr>,
    #[serde(skip)]
    pub role: Option<Role>,
    /// It has the finalizer [`HOLD`].
    #[serde(skip)]
    pub is_held: bool,
}

#[derive(PartialEq, Serialize)]
pub struct LastApply {
    pub hash: Option<SmolStr>,
    /// The server takes a field out of this set when anyone else changes or removes it.
    fields: Trees,
    /// Whether they cover all of the manifest with that hash.
    #[serde(skip)]
    is_whole: Memo,
    /// The controller's name, on some children that have no [`Role`].
    #[serde(skip)]
    pub applier: Option<SmolStr>,
    #[serde(skip)]
    pub time: Option<Timestamp>,
    /// Kept only where `fields` may not show a change, so that every change is looked at.
    #[serde(skip)]
    version: Option<SmolStr>,
}

/// `fieldsV1` trees, in JSON. Decoded, one is thirty times the size.
struct Trees(SmallVec<[Box<RawValue>; 1]>);

/// What follows from the other fields, and so makes no two values differ.
#[derive(Default)]
struct Memo(OnceLock<bool>);

/// The view that [`Controller::applies`](crate::Controller::applies) declares: nothing of a `K` but
/// what every [`Object`](crate::Object) has, such as its name and labels.
#[derive(Deserialize, Serialize)]
#[serde(bound = "")]
pub struct Applied<K> {
    #[serde(skip)]
    of: PhantomData<fn() -> K>,
}

/// Stands for one object, so that its marks mean nothing on a copy under another name.
pub fn seal(kind: &str, namespace: Option<&str>, name: &str) -> String {
    names::hash(format!("{kind} {}/{name}", namespace.unwrap_or_default()))
}

/// The seal of an object that is yet to get its name from a `generateName`.
pub fn seal_of_prefix(kind: &str, namespace: Option<&str>, prefix: &str) -> String {
    seal(kind, namespace, &format!("{}*", names::stem(prefix)))
}

pub fn is_seal_of(found: &str, kind: &str, namespace: Option<&str>, name: &str) -> bool {
    let prefix = name.get(..name.len().saturating_sub(names::GENERATED)).unwrap_or_default();
    found == seal(kind, namespace, name) || found == seal_of_prefix(kind, namespace, prefix)
}

/// Whether an object's marks name that very object. `None` if they name none.
pub fn is_sealed(kind: &str, object: &ObjectMeta) -> Option<bool> {
    let role = Role::of(object);
    let seal = role.as_ref().map(|role| &*role.child);
    let seal = seal.or(annotation(object, SEAL)).or(label(object, SEAL))?;
    Some(is_seal_of(seal, kind, object.namespace.as_deref(), object.name.as_deref()?))
}

/// The root that an object's own marks name, if it has any. Most objects cost only a search.
pub fn root_of(kind: &str, raw: &Raw<&[u8]>) -> Option<SmolStr> {
    #[derive(Deserialize)]
    struct Named {
        name: Option<String>,
        namespace: Option<String>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
    }

    memchr::memmem::find(raw.bytes, ROOT.as_bytes())?;
    let Named { name, namespace, labels, annotations } = raw.metadata().ok()?;
    let object = ObjectMeta { name, namespace, labels, annotations, ..ObjectMeta::default() };
    is_sealed(kind, &object)?.then(|| annotation(&object, ROOT).map(Into::into))?
}

/// A kind with its group, as marks have it.
pub fn kind_name(resource: &ApiResource) -> String {
    format!("{}.{}", resource.kind, resource.group).trim_end_matches('.').into()
}

/// The namespace, which may be empty, and the name in a [`ROOT`] annotation.
pub fn key_in(root: &str) -> Option<(&str, &str)> {
    let key = root.split(' ').nth(1)?;
    Some(key.split_once('/').unwrap_or(("", key)))
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(key).map(String::as_str)
}

impl Role {
    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(annotation(metadata, ROLE)?).ok()
    }
}

impl LastApply {
    /// Whether it still owns all that a manifest sets, which must be the one with its hash.
    pub fn covers<'a>(&self, manifest: impl FnOnce() -> Cow<'a, Value>) -> bool {
        let covers =
            || self.fields.union().is_some_and(|owned| managed::covers(Some(&owned), &manifest()));
        *self.is_whole.0.get_or_init(covers)
    }
}

impl Trees {
    fn union(&self) -> Option<Value> {
        let mut trees =
            Vec::from_iter(self.texts().filter_map(|tree| serde_json::from_str(tree).ok()));
        if trees.len() > 1 { managed::union(&trees) } else { trees.pop() }
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|tree| tree.get())
    }

    fn has_string_data(&self) -> bool {
        self.texts().any(|tree| tree.contains("f:stringData"))
            && self.union().is_some_and(|fields| managed::field(&fields, "stringData").is_some())
    }
}

impl PartialEq for Trees {
    fn eq(&self, other: &Self) -> bool {
        self.texts().eq(other.texts()) || self.union() == other.union()
    }
}

impl Serialize for Trees {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.union().serialize(serializer)
    }
}

impl PartialEq for Memo {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl View for Marks {
    type Of = PartialObjectMeta<DynamicObject>;
    const METADATA_ONLY: bool = true;
}

impl<K: Resource + 'static> View for Applied<K> {
    type Of = K;
    const METADATA_ONLY: bool = true;
}

impl<K> PartialEq for Applied<K> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<K> fmt::Debug for Applied<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Applied")
    }
}

impl From<Wire> for Marks {
    fn from(Wire { metadata }: Wire) -> Self {
        let Annotations { hash, applier, root, role } = metadata.annotations.unwrap_or_default();
        let mut entries = metadata.managed_fields.unwrap_or_default();
        entries.retain(|entry| entry.ours.is_some());
        let time = entries.iter().filter_map(|entry| entry.time).max();
        let is_applied = entries.iter().any(|entry| entry.is_apply);
        let fields = Trees(entries.into_iter().filter_map(|entry| entry.ours).collect());
        let version = metadata.resource_version.filter(|_| !is_applied || fields.has_string_data());
        let last = (hash.is_some() || !fields.0.is_empty()).then(|| {
            Box::new(LastApply { hash, fields, is_whole: Memo::default(), applier, time, version })
        });
        let is_held = metadata.finalizers.iter().flatten().any(|finalizer| finalizer == HOLD);
        Self { last, root, role: role.and_then(|role| serde_json::from_str(&role).ok()), is_held }
    }
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: Option<SmolStr>,
    annotations: Option<Annotations>,
    finalizers: Option<Vec<SmolStr>>,
    managed_fields: Option<Vec<Entry>>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "trueup.dev/applied")]
    hash: Option<SmolStr>,
    #[serde(rename = "trueup.dev/applier")]
    applier: Option<SmolStr>,
    #[serde(rename = "trueup.dev/root")]
    root: Option<SmolStr>,
    #[serde(rename = "trueup.dev/role")]
    role: Option<String>,
}

/// An entry of `managedFields`. Most are other managers', and their trees are skipped unparsed.
#[derive(Default)]
struct Entry {
    ours: Option<Box<RawValue>>,
    is_apply: bool,
    time: Option<Timestamp>,
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_struct(
            "Entry",
            &["manager", "operation", "time", "fieldsV1"],
            Self::default(),
        )
    }
}

impl<'de> Visitor<'de> for Entry {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an entry of managedFields")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let (mut is_ours, mut is_apply, mut fields, mut time) = (None, false, None, None);
        while let Some(key) = map.next_key::<SmolStr>()? {
            match key.as_str() {
                "manager" => is_ours = Some(map.next_value::<SmolStr>()? == APPLY_MANAGER),
                "operation" => is_apply = map.next_value::<SmolStr>()? == "Apply",
                "fieldsV1" if is_ours != Some(false) => fields = map.next_value()?,
                "time" if is_ours != Some(false) => time = map.next_value()?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(Self { ours: fields.filter(|_| is_ours == Some(true)), is_apply, time })
    }
}
