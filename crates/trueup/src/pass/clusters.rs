//! Reaching other clusters from a pass.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;

use super::AnyContext;
use crate::{Error, cluster::Cluster, object::source::AnySource, types::cluster::ClusterId};

impl AnyContext {
    /// This pass, with its reads, its client and its children in a member cluster. The root's
    /// status, finalizers and Events stay where the root is.
    ///
    /// It is a recorded read: a member that is down or gone is an [`Error::Unavailable`] at once,
    /// and its return wakes the key. Declare what is read there with
    /// [`Source::in_members`](crate::Source::in_members).
    ///
    /// A child in another cluster carries the root's uid in the label `trueup.dev/owner`, and the
    /// root gets a finalizer that deletes such children before it goes.
    pub fn cluster(&self, name: &str) -> Result<Self, Error> {
        self.aimed_at(&self.pass.hub().with(|engine| engine.read_member(self.pass.id, name))?)
    }

    /// As [`cluster`](Self::cluster), for the manager's own cluster.
    pub fn home(&self) -> Self {
        self.with_cluster(self.pass.registry.home.clone())
    }

    /// The name of the member that this context reads, unless it reads home.
    pub fn cluster_name(&self) -> Option<&str> {
        self.target().id.member()
    }

    /// The names of all members in order, also those that are down. One that joins or leaves wakes
    /// the key.
    pub fn clusters(&self) -> Result<Vec<String>, Error> {
        let names = self.pass.hub().with(|engine| engine.read_members(self.pass.id))?;
        Ok(names.into_iter().map(Into::into).collect())
    }

    /// Runs `work` for all members at once, and returns the results by name.
    ///
    /// A member that is down or fails doesn't stop the others, as it would in a loop with `?`. When
    /// all have ended, the [most retryable](Error::most_retryable) error is returned.
    pub async fn in_each_cluster<T, Fut>(
        &self,
        work: impl Fn(Self) -> Fut,
    ) -> Result<BTreeMap<String, T>, Error>
    where
        Fut: Future<Output = Result<T, Error>>,
    {
        let names = self.clusters()?;
        let started = names.iter().map(|name| self.cluster(name).map(&work));
        let results = join_all(Vec::from_iter(started.map(|work| async { work?.await }))).await;
        let (mut done, mut errors) = (BTreeMap::new(), Vec::new());
        for (name, result) in names.into_iter().zip(results) {
            match result {
                Ok(value) => _ = done.insert(name, value),
                Err(error) => errors.push(error),
            }
        }
        Error::most_retryable(errors).map_or(Ok(done), Err)
    }

    /// Runs `work` in each cluster where a source that `matters` is watched.
    /// Returns whether it returned `true` in all.
    pub(crate) async fn everywhere<Fut: Future<Output = Result<bool, Error>>>(
        &self,
        matters: impl Fn(&AnySource) -> bool,
        work: impl Fn(Self) -> Fut,
    ) -> Result<bool, Error> {
        let declaration = &self.pass.declaration;
        let is_in = |members: bool| {
            let mut sources = declaration.sources[1..].iter().filter(|source| matters(source));
            sources.any(|source| source.is_in_members(declaration.roots()) == members)
        };
        let at_home = if is_in(false) { work(self.home()).await } else { Ok(true) };
        let in_members =
            if is_in(true) { self.in_each_cluster(&work).await? } else { BTreeMap::new() };
        Ok(at_home? && in_members.into_values().all(|is_done| is_done))
    }

    pub(crate) fn aimed_at(&self, cluster: &ClusterId) -> Result<Self, Error> {
        if self.target().id == *cluster {
            return Ok(self.clone());
        }
        let found = self.pass.registry.cluster(cluster);
        Ok(self.with_cluster(found.ok_or_else(|| Error::no_member(&cluster.name))?))
    }

    fn with_cluster(&self, cluster: Arc<Cluster>) -> Self {
        let is_remote = cluster.id.name != self.pass.cluster.id.name;
        Self { remote: is_remote.then(|| Arc::new((cluster, Default::default()))), ..self.clone() }
    }
}
