use std::{
    fmt,
    ops::Deref,
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{Cell, Collection, Record, view::View};
use crate::names;

/// An object as a read returns it. It derefs to the view.
///
/// A change to anything that can be seen through it wakes the reader, and nothing else does.
pub struct Object<V> {
    pub(crate) collection: Arc<Collection>,
    pub(crate) record: Arc<Record>,
    view: Held<V>,
}

enum Held<V> {
    Open(Arc<V>),
    /// In a lazy column, where it is known to decode. Often its metadata is all that is wanted.
    Closed {
        column: usize,
        /// How many objects the read found.
        found: usize,
        cast: fn(Cell) -> Option<Arc<V>>,
        opened: OnceLock<Arc<V>>,
    },
}

impl<V> Object<V> {
    /// The object's name.
    pub fn name(&self) -> &str {
        self.record.name()
    }

    /// The object's namespace, unless it is cluster-scoped.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.record.namespace()).filter(|namespace| !namespace.is_empty())
    }

    /// The object's uid.
    pub fn uid(&self) -> String {
        self.record.uid.to_string()
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.record.label(key)
    }

    /// All labels, ordered by key.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.record.labels()
    }

    /// The uids of all owners, in the order of `metadata.ownerReferences`.
    pub fn owner_uids(&self) -> impl Iterator<Item = String> {
        self.record.profile.owners.iter().map(|owner| owner.uid.to_string())
    }

    /// The uid of the owner that controls the object, if it has one.
    pub fn controller_uid(&self) -> Option<String> {
        self.record.profile.controller().map(ToString::to_string)
    }

    /// When the object was created, to the second, by the server's clock.
    pub fn created(&self) -> Timestamp {
        Timestamp::from_second(self.record.created).unwrap_or_default()
    }

    /// Whether the object has been deleted and is waiting for finalizers or a grace period.
    pub fn is_terminating(&self) -> bool {
        self.record.terminating
    }

    pub(crate) fn view(&self) -> &Arc<V> {
        match &self.view {
            Held::Open(view) => view,
            Held::Closed { column, found, cast, opened } => opened.get_or_init(|| {
                let view =
                    self.collection.columns[*column].read(&self.record.cells[*column], *found);
                view.ok().and_then(cast).expect("what has been decoded once decodes again")
            }),
        }
    }
}

impl<V: View> Object<V> {
    /// `None` if `view` is of another type.
    pub(crate) fn open(
        collection: Arc<Collection>,
        record: Arc<Record>,
        view: Cell,
    ) -> Option<Self> {
        Some(Self { collection, record, view: Held::Open(view.downcast().ok()?) })
    }

    /// The record must be [known to fit](Collection::is_known_to_fit) a column of this view.
    pub(crate) fn closed(
        collection: Arc<Collection>,
        record: Arc<Record>,
        column: usize,
        found: usize,
    ) -> Self {
        let cast = |view: Cell| view.downcast().ok();
        Self {
            collection,
            record,
            view: Held::Closed { column, found, cast, opened: OnceLock::new() },
        }
    }

    /// Ten characters that change when anything in the view does, other than metadata and status.
    /// Put that of a ConfigMap or a Secret in a pod template's annotations, and the pods follow it.
    ///
    /// A Secret's is salted with its uid, so that it can't be used to test a guess.
    pub fn content_hash(&self) -> String {
        const { assert!(!V::METADATA_ONLY, "a view of metadata alone has no content") };
        let mut content = serde_json::to_value(&**self).unwrap_or_default();
        if let Some(fields) = content.as_object_mut() {
            fields.retain(|field, _| {
                !["apiVersion", "kind", "metadata", "status"].contains(&&**field)
            });
        }
        content.sort_all_objects();
        let salt = if self.collection.holds_secrets() { self.uid() } else { String::new() };
        names::hash(format!("{salt}{content}"))
    }
}

impl<V> Deref for Object<V> {
    type Target = V;

    fn deref(&self) -> &V {
        self.view()
    }
}

impl<V> Clone for Object<V> {
    fn clone(&self) -> Self {
        let view = match &self.view {
            Held::Open(view) => Held::Open(view.clone()),
            &Held::Closed { column, found, cast, ref opened } => {
                Held::Closed { column, found, cast, opened: opened.clone() }
            }
        };
        Self { collection: self.collection.clone(), record: self.record.clone(), view }
    }
}

/// As the view.
impl<V: Serialize> Serialize for Object<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.view().serialize(serializer)
    }
}

impl<V: fmt::Debug> fmt::Debug for Object<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let view: &dyn fmt::Debug =
            if self.collection.holds_secrets() { &format_args!("(hidden)") } else { self.view() };
        f.debug_struct("Object").field("key", &self.record.key()).field("view", view).finish()
    }
}
