//! Bringing part of a store level with the server, ahead of its watch.

use super::{Shared, list::Trouble};
use crate::{
    Key,
    engine::{CacheId, Input, PassId},
    names,
    object::Version,
};

impl Shared {
    /// Lists one name and records the answer at the list's version. A GET's 404 would have none.
    pub async fn refresh(&self, cache: CacheId, key: Key) -> Result<Version, Trouble> {
        let (epoch, collection) = self.with(|engine| (engine.epoch, engine.collection(cache)));
        let query = [("fieldSelector", &*names::field_selector(key.name()))];
        let page = self.checked_list(cache, epoch, key.namespace(), &query).await?;
        let input = page
            .items
            .into_records(&collection)
            .await?
            .pop()
            .map_or(Input::Absent(key), Input::Present);
        self.feed(cache, epoch, None, |store| store.reply(page.version, input))?;
        Ok(page.version)
    }

    /// Lists a whole namespace, or all of them, after a write that removed the `deleted` names.
    pub(super) async fn refresh_all(
        &self,
        cache: CacheId,
        namespace: Option<&str>,
        deleted: &[&str],
    ) -> Result<Version, Trouble> {
        let (epoch, collection) = self.with(|engine| (engine.epoch, engine.collection(cache)));
        let page = self.checked_list(cache, epoch, namespace, &[]).await?;
        let records = page.items.into_records(&collection).await?;
        self.feed(cache, epoch, None, |store| {
            store.settle_all(page.version, namespace, records);
            // These may be objects that the watch has yet to show. Any that survive were just
            // recorded at this same version, which makes the store refuse their absence.
            for name in deleted {
                let key = Key::namespaced(namespace.unwrap_or_default(), name);
                store.reply(page.version, Input::Absent(key));
            }
        })?;
        Ok(page.version)
    }

    /// Ends the doubt over names whose object a store has come to show, before a pass reads.
    ///
    /// The sight alone isn't enough: if someone deleted that object, a re-send may have made
    /// another. A name that can't be read stays in doubt, which is safe.
    pub(super) async fn confirm(&self, pass: PassId, sighted: Vec<(CacheId, Key)>) {
        for (cache, key) in sighted {
            if let Err(error) = self.refresh(cache, key.clone()).await {
                return tracing::debug!(%error, %key, "cannot confirm a create in doubt");
            }
            self.with(|engine| engine.confirm_name(pass, cache, &key));
        }
    }
}
