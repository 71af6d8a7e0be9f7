//! Every change to the objects of one kind, for the kit's own use.

use std::{collections::HashMap, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::TryStreamExt;
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, VersionMatch, WatchEvent, WatchParams},
};
use serde::de::DeserializeOwned;

use crate::{Result, Revision, error::During};

/// What happened to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// It was there before the watch began.
    Existed,
    /// It was created.
    Created,
    /// It was changed. The start of a graceful deletion is a change.
    Modified,
    /// It is gone.
    Deleted,
}

pub(crate) enum Update<K> {
    Object(Change, Arc<K>),
    /// Everything up to this version has been handed on.
    Reached(u64),
    /// Watching failed and will be tried again.
    Trouble(String),
}

pub(crate) struct Feed<K> {
    api: Api<K>,
    known: HashMap<String, Arc<K>>,
    version: u64,
}

impl<K: Resource + Clone + DeserializeOwned + Debug> Feed<K> {
    /// Lists what exists, or what did at `revision`.
    pub async fn start(
        api: Api<K>,
        revision: Option<Revision>,
        mut sink: impl FnMut(Update<K>),
    ) -> Result<Self> {
        let mut feed = Self { api, known: HashMap::new(), version: 0 };
        let exactly =
            |Revision(at)| ListParams::default().at(&at.to_string()).matching(VersionMatch::Exact);
        let listed =
            feed.list(&revision.map(exactly).unwrap_or_default(), Change::Existed, &mut sink).await;
        listed.during(format_args!("list {}", feed.api.resource_url()))?;
        Ok(feed)
    }

    /// Follows the server for ever.
    pub async fn run(mut self, mut sink: impl FnMut(Update<K>)) {
        let mut lost = false;
        loop {
            let outcome = if lost {
                self.list(&ListParams::default(), Change::Created, &mut sink).await
            } else {
                self.watch(&mut sink).await
            };
            match outcome {
                Ok(()) => lost = false,
                Err(error) => {
                    // A server that is down may come back from a backup, and would then accept our
                    // version and say nothing.
                    lost |= !matches!(&error, kube::Error::Api(status) if status.code == 429);
                    sink(Update::Trouble(error.to_string()));
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        }
    }

    async fn list(
        &mut self,
        params: &ListParams,
        new: Change,
        sink: &mut impl FnMut(Update<K>),
    ) -> kube::Result<()> {
        let list = self.api.list(params).await?;
        let mut objects = list.items;
        objects.sort_by_key(version_of);
        let listed: Vec<_> =
            objects.into_iter().map(|object| (uid(&object), Arc::new(object))).collect();
        let before = std::mem::replace(&mut self.known, listed.iter().cloned().collect());
        for (_, gone) in before.iter().filter(|(uid, _)| !self.known.contains_key(*uid)) {
            sink(Update::Object(Change::Deleted, gone.clone()));
        }
        for (uid, object) in listed {
            match before.get(&uid) {
                None => sink(Update::Object(new, object)),
                Some(old) if version_of(&**old) != version_of(&*object) => {
                    sink(Update::Object(Change::Modified, object));
                }
                Some(_) => {}
            }
        }
        self.reach(version(list.metadata.resource_version.as_deref()), sink);
        Ok(())
    }

    async fn watch(&mut self, sink: &mut impl FnMut(Update<K>)) -> kube::Result<()> {
        let (api, from) = (self.api.clone(), self.version.to_string());
        let params = WatchParams::default();
        let mut events = pin!(api.watch(&params, &from).await?);
        while let Some(event) = events.try_next().await? {
            let (change, object) = match event {
                WatchEvent::Added(object) => (Change::Created, Arc::new(object)),
                WatchEvent::Modified(object) => (Change::Modified, Arc::new(object)),
                WatchEvent::Deleted(object) => (Change::Deleted, Arc::new(object)),
                WatchEvent::Bookmark(mark) => {
                    self.reach(version(Some(&mark.metadata.resource_version)), sink);
                    continue;
                }
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            };
            match change {
                Change::Deleted => self.known.remove(&uid(&*object)),
                _ => self.known.insert(uid(&*object), object.clone()),
            };
            let version = version_of(&*object);
            sink(Update::Object(change, object));
            self.reach(version, sink);
        }
        Ok(())
    }

    fn reach(&mut self, version: u64, sink: &mut impl FnMut(Update<K>)) {
        self.version = version;
        sink(Update::Reached(version));
    }
}

/// On a server backed by one etcd, as ours is, a resource version is that etcd's revision.
pub(crate) fn version(text: Option<&str>) -> u64 {
    text.and_then(|text| text.parse().ok()).unwrap_or(0)
}

pub(crate) fn version_of(object: &impl Resource) -> u64 {
    version(object.meta().resource_version.as_deref())
}

pub(crate) fn uid(object: &impl Resource) -> String {
    object.uid().unwrap_or_default()
}
