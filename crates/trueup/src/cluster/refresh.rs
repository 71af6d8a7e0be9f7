//! Bringing part of a store level with the server, ahead of its watch.

use super::{Cluster, StoreHandle, failure::Trouble};
use crate::{
    Key,
    engine::{CacheId, Input, PassId},
    names,
    object::{Place, Version},
};

/// What to list.
#[derive(Clone, Copy)]
pub enum Extent<'a> {
    /// A GET's 404 would have no version, so even one name is listed.
    Name(&'a Key),
    /// A namespace or all of them, after a write that removed the `deleted` names.
    All { namespace: Option<&'a str>, deleted: &'a [&'a str] },
}

impl Cluster {
    /// Sees to it that no read after this shows an older state than the server's now.
    ///
    /// Returns the version of the list, unless none was needed: a store that isn't current can't be
    /// read until a list of its own, and one that has ended never.
    pub async fn refresh(
        &self,
        cache: CacheId,
        extent: Extent<'_>,
    ) -> Result<Option<Version>, Trouble> {
        loop {
            let Some(store) = self.hub.with(|engine| StoreHandle::new(engine, cache)) else {
                return Ok(None);
            };
            let trouble = match self.transport.unless_down(self.list_into(&store, extent)).await {
                Ok(version) => return Ok(Some(version)),
                Err(trouble) => trouble,
            };
            let is_current = self.hub.with(|engine| {
                let state = engine.caches.get(cache).map(|state| (state.is_current(), state.epoch));
                if state == Some((false, store.epoch)) {
                    engine.distrust(cache);
                }
                matches!(state, Some((true, _)))
            });
            match trouble {
                _ if !is_current => return Ok(None),
                Trouble::Outdated => {}
                trouble => return Err(trouble),
            }
        }
    }

    /// Ends the doubt over a name whose object a store has come to show, before a pass reads.
    ///
    /// The sight alone isn't enough: if someone deleted that object, a re-send may have made
    /// another. A name that can't be read stays in doubt, which is safe.
    pub async fn confirm(&self, pass: PassId, place: &Place, key: &Key) -> Result<(), Trouble> {
        for cache in
            self.hub.with(|engine| Vec::from_iter(engine.caches_at(place, Some(&key.name))))
        {
            self.wait_for(Some(pass), self.refresh(cache, Extent::Name(key))).await?;
        }
        self.hub.with(|engine| engine.confirm_name(pass, place, key));
        Ok(())
    }

    async fn list_into(&self, store: &StoreHandle, extent: Extent<'_>) -> Result<Version, Trouble> {
        let (namespace, name) = match extent {
            Extent::Name(key) => (key.namespace(), names::field_selector(key.name())),
            Extent::All { namespace, .. } => (namespace, String::new()),
        };
        let page = self.checked_list(store, namespace, &[("fieldSelector", &name)]).await?;
        let objects = page.items.decode(&store.collection).await?;
        let mut records = Vec::from_iter(objects.into_iter().map(|(_, record)| record));
        self.feed(store, None, |store| match extent {
            Extent::Name(key) => {
                store.reply(
                    page.version,
                    records.pop().map_or(Input::Absent(key.clone()), Input::Present),
                );
            }
            Extent::All { deleted, .. } => {
                store.settle_all(page.version, namespace, records);
                // These may be objects that the watch has yet to show. Any that survive were just
                // recorded at this same version, which makes the store refuse their absence.
                for name in deleted {
                    let key = Key::namespaced(namespace.unwrap_or_default(), name);
                    store.reply(page.version, Input::Absent(key));
                }
            }
        })?;
        Ok(page.version)
    }
}
