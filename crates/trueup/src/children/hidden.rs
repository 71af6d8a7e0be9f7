//! Finding the children that their source's selector hides: after an upgrade that changed the
//! selector, or because someone took a label off.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DynamicObject, ObjectMeta};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::sync::OnceCell;

use super::fill::CREATES;
use crate::{
    AnyContext, Error, Key, Reader, View,
    cluster::{Extent, Trouble},
    engine::{CacheId, StoreView},
    names::OWNER_LABEL,
    object::marks::{CHILD_OF, Marks, Role, label},
    object::{
        Collection, Plain,
        source::{AnySource, Purpose},
    },
    pass::Standing,
    types::selector::Requirement,
};

const PAGE: &str = "500";

/// By store, what a list beyond its selector has found, after the number of times that the store has
/// had to catch up: a child may have come and lost its label meanwhile. All of a controller's keys share it.
#[derive(Default)]
struct Searches(HashMap<CacheId, (u64, Arc<Search>, Weak<Collection>)>);

type Search = OnceCell<Mutex<Found>>;

/// Hidden children, by their root's uid or name.
type Found = HashMap<String, Vec<Key>>;

/// What an object says of whose it is.
#[derive(Deserialize, Serialize, PartialEq)]
struct Claims {
    metadata: Claimed,
}

#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Claimed {
    owner_references: Vec<OwnerReference>,
    annotations: Named,
}

#[derive(Default, Deserialize, Serialize, PartialEq)]
struct Named {
    #[serde(rename = "trueup.dev/root")]
    root: Option<String>,
}

impl View for Claims {
    type Of = DynamicObject;
    const METADATA_ONLY: bool = true;
}

impl Searches {
    fn after(&mut self, gaps: u64, store: &StoreView) -> Arc<Search> {
        if let Some((_, search, _)) = self.0.get(&store.cache).filter(|(then, ..)| *then >= gaps) {
            return search.clone();
        }
        self.0.retain(|_, (.., collection)| collection.strong_count() > 0);
        let search = Arc::<Search>::default();
        self.0.insert(store.cache, (gaps, search.clone(), Arc::downgrade(&store.collection)));
        search
    }
}

impl Claims {
    /// The uid or the name of its root, if that may be of this kind.
    fn root(&self, kind: &str) -> Option<&str> {
        let Claimed { owner_references, annotations } = &self.metadata;
        match owner_references.iter().find(|owner| owner.controller == Some(true)) {
            Some(owner) => (owner.kind == kind).then_some(&owner.uid),
            None => annotations.root.as_deref(),
        }
    }
}

impl AnyContext {
    /// Gives the root's hidden children in one source the labels that it selects by. A store that
    /// can't be read is passed over, and stays unreadable for this pass.
    pub(super) async fn reveal(&self, source: &AnySource) -> Result<(), Error> {
        let reader = Reader::<Marks>::new(&self.pass, self.target(), Some(source));
        let stores =
            if self.may_be_far(source) { reader.all_namespaces() } else { reader }.stores()?;
        self.pass.unrevealed.lock().extend(stores.iter().map(|store| store.cache));
        for store in stores {
            if self.reveal_in(source, &store).await? {
                self.pass.unrevealed.lock().remove(&store.cache);
            }
        }
        Ok(())
    }

    /// Returns whether the store could be read.
    async fn reveal_in(&self, source: &AnySource, store: &StoreView) -> Result<bool, Error> {
        let root = &self.pass.root;
        let readable = self.pass.hub().with(|engine| {
            engine.caches.get(store.cache)?;
            engine.check_readable(self.pass.id, store.cache, store.column).ok()?;
            let cache = &engine.caches[store.cache];
            let gone = Vec::from_iter(cache.unlabelled.of(&root.uid).cloned());
            Some((cache.lists + cache.proven, gone))
        });
        let Some((gaps, gone)) = readable else { return Ok(false) };
        let search = self.pass.declaration.memory.with(|all: &mut Searches| all.after(gaps, store));
        let beyond =
            async || self.search(&store.collection, &self.beyond(source)).await.map(Mutex::new);
        let found = search.get_or_try_init(beyond).await?;
        let is_last_chance = root.terminating && self.may_be_far(source);
        if gone.is_empty() && found.lock().is_empty() && !is_last_chance {
            return Ok(true);
        }
        let roots = [root.uid.to_string(), self.pass.root_name()];
        let mut keys = Vec::from_iter(
            roots.iter().filter_map(|root| found.lock().get(root).cloned()).flatten(),
        );
        if is_last_chance {
            // No later pass would find one that has lost its label since that list.
            let ours = format!("{OWNER_LABEL}={}", roots[0]);
            keys.extend(self.search(&store.collection, &ours).await?.into_values().flatten());
        }
        let each =
            keys.into_iter().map(|key| (key, true)).chain(gone.into_iter().map(|key| (key, false)));
        let relabel = |(key, wholly)| self.relabel(source, store, key, wholly);
        let relabels = stream::iter(Vec::from_iter(each)).map(relabel);
        Box::pin(relabels.buffer_unordered(CREATES).try_collect::<()>()).await?;
        roots.iter().for_each(|root| _ = found.lock().remove(root));
        Ok(true)
    }

    /// A selector for all that a source hides. Only the simplest source has one that leaves anything out.
    fn beyond(&self, source: &AnySource) -> String {
        match source.selector.requirements() {
            [only] if only.key == CHILD_OF => format!("{CHILD_OF}!={}", only.values.concat()),
            _ => String::new(),
        }
    }

    /// Lists as a store does, since there may be as many objects as a store of them all would hold.
    async fn search(&self, of: &Collection, labels: &str) -> Result<Found, Error> {
        let of = Collection { columns: vec![Arc::new(Plain::<Claims>::default())], ..of.clone() };
        let (cluster, roots) = (self.target(), &self.pass.declaration.roots().resource.kind);
        let search = async {
            let (mut found, mut token) = (Found::new(), Some(String::new()));
            while let Some(from) = token {
                let query = [("limit", PAGE), ("labelSelector", labels), ("continue", &from)];
                let page = cluster.later_page(&of, &query).await?;
                token = page.next;
                for (_, record) in page.items.decode(&of).await? {
                    let claims =
                        record.cells[0].downcast_ref::<Claims>().filter(|_| !of.selects(&record));
                    if let Some(root) = claims.and_then(|claims| claims.root(roots)) {
                        found.entry(root.into()).or_default().push(record.key());
                    }
                }
            }
            Ok::<_, Trouble>(found)
        };
        Ok(Box::pin(cluster.wait_for(Some(self.pass.id), search)).await?)
    }

    /// Gives a child the runtime's own label, and if `wholly`, those that the user selects by.
    async fn relabel(
        &self,
        source: &AnySource,
        store: &StoreView,
        key: Key,
        wholly: bool,
    ) -> Result<(), Error> {
        let hub = self.pass.hub();
        let notes = hub.with(|engine| Some(engine.caches.get(store.cache)?.unlabelled.notes()));
        let live = self.live_metadata(&source.resource, &key).await?;
        let is_child = |live: &ObjectMeta| {
            matches!(
                self.standing(&source.resource.kind, live),
                Standing::Child | Standing::Lost | Standing::Inherited
            )
        };
        if let Some(live) = live.filter(is_child) {
            let mut labels =
                if wholly { self.users_labels(source, &live) } else { None }.unwrap_or_default();
            let own = self.pass.declaration.child_label(&source.resource);
            if own.is_some() && label(&live, CHILD_OF) != own {
                labels.insert(CHILD_OF.into(), json!(own));
            }
            match labels.is_empty() {
                // Someone else has put the label back, and the watch may have yet to say so.
                true => _ = self.target().refresh(store.cache, Extent::Name(&key)).await?,
                false => self.mark(&source.resource, &live, json!({"labels": labels})).await?,
            }
        }
        hub.with(|engine| {
            if let Some((cache, notes)) = engine.caches.get_mut(store.cache).zip(notes) {
                cache.unlabelled.clear(&self.pass.root.uid, &key, notes);
            }
        });
        Ok(())
    }

    /// A label that a child has is changed only if the child is surely this controller's.
    fn users_labels(&self, source: &AnySource, live: &ObjectMeta) -> Option<Map<String, Value>> {
        let is_ours = Role::of(live).map(|role| role.by == self.pass.declaration.identity);
        let unmet = |source: &AnySource| {
            let all = source.selector.requirements().iter();
            Vec::from_iter(
                all.filter(|it| it.key != CHILD_OF && !it.is_met_by(label(live, &it.key))).cloned(),
            )
        };
        let shows = |other: &AnySource| {
            other.purpose == Purpose::Marks
                && other.is_of(&source.resource)
                && unmet(other).is_empty()
        };
        if source.purpose != Purpose::Marks
            || self.standing(&source.resource.kind, live) == Standing::Inherited
            || is_ours == Some(false)
            || self.sources().any(shows)
        {
            return None;
        }
        let mend = |requirement: Requirement| {
            let value = match label(live, &requirement.key) {
                Some(_) if is_ours.is_none() => return None,
                _ if requirement.negated => Value::Null,
                _ => json!(requirement.values.first().map_or("", |value| value)),
            };
            Some((requirement.key.to_string(), value))
        };
        unmet(source).into_iter().map(mend).collect()
    }
}
