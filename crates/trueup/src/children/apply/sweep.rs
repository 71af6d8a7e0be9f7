//! Going over all the kinds that a controller owns, at the end of a pass.

use kube::{Resource, ResourceExt};

use super::{Applier, Marks, view::AnyKind};
use crate::{
    Context, Error, Object, Reader, View,
    object::source::{AnySource, Purpose},
};

impl<K: View<Of = K> + Resource> Context<K> {
    /// Prunes the children that the pass didn't name, if it `prunes`, and lets go of the deleted
    /// ones that it is done with. Only a pass's first call does anything.
    pub(crate) async fn sweep(&self, prunes: bool) -> Result<(), Error> {
        if self.pass.root.terminating || !self.pass.declaration.sources.iter().any(is_marks) {
            return Ok(());
        }
        let prunes = match &mut *self.scratch.named.lock() {
            named if named.is_closed => return Ok(()),
            named => {
                named.is_closed = true;
                prunes && !named.is_incomplete
            }
        };
        let sweep = |cx: Self| async move { cx.sweep_here(prunes).await };
        Box::pin(self.everywhere(is_marks, sweep)).await.map(drop)
    }

    /// Lets go of every child that was created once, since the root is being deleted.
    pub(in crate::children) async fn let_go_of_all(&self) -> Result<(), Error> {
        let let_go = |cx: Self| async move {
            for child in cx.owned_marks()?.iter().filter(|child| child.is_held) {
                cx.let_go(child).await?;
            }
            Ok(true)
        };
        self.everywhere(is_marks, let_go).await.map(drop)
    }

    /// Lets go of the deleted children that hold up the deletion of their namespace, however the pass
    /// went: until that namespace is gone, it may be that no pass can succeed.
    pub(crate) async fn let_namespaces_go(&self) -> Result<(), Error> {
        if !self.root().finalizers().contains(&self.children_finalizer()) {
            return Ok(());
        }
        let let_go = |cx: Self| async move {
            for child in cx.owned_marks()? {
                let id = cx.child_id(&child.collection.resource, &child.record.key());
                // If the pass saw it alive, the next is about to see its last state.
                let was_alive = cx.scratch.named.lock().children.get(&id) == Some(&false);
                let is_stuck = child.is_held && child.is_terminating() && !was_alive;
                if is_stuck && cx.is_namespace_ending(&child).await? {
                    cx.record_and_let_go(&id, &child).await?;
                }
            }
            Ok(true)
        };
        Box::pin(self.everywhere(is_marks, let_go)).await.map(drop)
    }

    async fn sweep_here(&self, prunes: bool) -> Result<bool, Error> {
        let mut errors = Vec::new();
        for child in self.owned_marks()? {
            let resource = &child.collection.resource;
            let id = self.child_id(resource, &child.record.key());
            let applier = Applier::<AnyKind>::new(&self.pass, resource);
            let seen_terminating = self.scratch.named.lock().children.get(&id).copied();
            let result = match seen_terminating {
                _ if child.is_terminating() => {
                    match child.is_held && seen_terminating.unwrap_or(prunes) {
                        true => self.record_and_let_go(&id, &child).await,
                        false => Ok(()),
                    }
                }
                Some(_) => {
                    applier.claim(&child);
                    Ok(())
                }
                None if prunes && applier.has_applied(&child) => self.delete(&child).await,
                None => Ok(()),
            };
            errors.extend(result.err());
        }
        // Reading again keeps these deletes from waking the key.
        self.owned_marks()?;
        Error::most_retryable(errors).map_or(Ok(true), Err)
    }

    fn owned_marks(&self) -> Result<Vec<Object<Marks>>, Error> {
        let mut children = Vec::new();
        for (_, source) in self.pass.declaration.sources_in(&self.target().id) {
            let reader = Reader::new(&self.pass, self.target(), Some(source));
            if is_marks(source) && (!source.optional || reader.is_served()?) {
                children.extend(reader.owned()?);
            }
        }
        Ok(children)
    }
}

fn is_marks(source: &AnySource) -> bool {
    source.purpose == Purpose::Marks
}
