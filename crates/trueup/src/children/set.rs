//! Keeping exactly a set of named children.

use std::{any::TypeId, fmt, marker::PhantomData, pin::Pin, sync::Arc, time::Duration};

use kube::api::PropagationPolicy;
use serde::Serialize;
use serde_json::Value;

use super::{
    keep::{Keeper, Options},
    named::{options, read, unowned},
    rollout::{Readiness, Rollout},
};
use crate::{
    AnyContext, Error, Key, Object, Source, View,
    cluster::Cluster,
    object::marks::{Life, Marks},
    object::{
        source::{AnySource, Purpose},
        view::short_name,
    },
    pass::Pass,
};

/// A call of [`cx.apply`](crate::AnyContext::apply), which takes effect when it is awaited.
#[must_use = "nothing is applied until this is awaited"]
pub struct Apply<'a, V> {
    cx: &'a AnyContext,
    /// The source of the children, if the call says which.
    source: Option<AnySource>,
    manifests: serde_json::Result<Vec<Value>>,
    options: Options,
    readiness: Option<Readiness<'a>>,
    view: PhantomData<fn() -> V>,
}

/// The members of a set, as [`cx.apply`](crate::AnyContext::apply) has left them.
pub struct Children<V> {
    pass: Arc<Pass>,
    cluster: Arc<Cluster>,
    /// The source that has them in the view `V`.
    source: Option<AnySource>,
    keys: Vec<Key>,
    updated: usize,
    waiting_for: Option<Key>,
    view: PhantomData<fn() -> V>,
}

impl AnyContext {
    /// Makes a set of children exactly `manifests`, each of which is kept as by
    /// [`child`](Self::child). An `Option` is a set of none or one. Declare the kind with
    /// [`Controller::owns`](crate::Controller::owns) or [`applies`](crate::Controller::applies).
    ///
    /// **Members that an earlier call named and this one doesn't are deleted**, last, and only if all
    /// else succeeded. One goes sooner only if a new member needs its port or its share of a quota.
    /// Nothing else is ever deleted: no retained child, none of another [`set`](Apply::set) or
    /// controller, and none that `child` keeps.
    ///
    /// One member's error doesn't stop the others. Nothing is done for a root that is being deleted.
    #[track_caller]
    pub fn apply<V>(&self, manifests: impl IntoIterator<Item = impl Serialize>) -> Apply<'_, V> {
        let manifests = manifests.into_iter().map(serde_json::to_value).collect();
        let options = Options { set: Some("".into()), ..Options::new("apply") };
        Apply { cx: self, source: None, manifests, options, readiness: None, view: PhantomData }
    }

    /// As [`apply`](Self::apply), for one of several owned sources, or a kind that is known only at
    /// run time.
    #[track_caller]
    pub fn apply_to<V: View>(
        &self,
        source: &Source<V>,
        manifests: impl IntoIterator<Item = impl Serialize>,
    ) -> Apply<'_, V> {
        Apply { source: Some(source.any.clone()), ..self.apply(manifests) }
    }
}

impl<'a, V> Apply<'a, V> {
    options!();

    /// Names the set, so that a pass can keep several of one kind. Members carry the name, so keep it.
    pub fn set(mut self, name: &str) -> Self {
        self.options.set = Some(name.into());
        self
    }

    /// Changes or replaces one member at a time, in the order given, and goes on only when all
    /// satisfy `is_ready`. Missing members are made at once. Those that the set no longer has are
    /// deleted at the end, one at a time too.
    ///
    /// A member that isn't ready itself waits only for those before it, so a mended manifest gets
    /// through. [`Children::waiting_for`] says what the rollout is waiting for.
    pub fn one_at_a_time(mut self, is_ready: impl Fn(&Object<V>) -> bool + Send + Sync + 'a) -> Self
    where
        V: View,
    {
        self.readiness = Some(Readiness::new(is_ready));
        self
    }
}

impl<'a, V: 'static> IntoFuture for Apply<'a, V> {
    type Output = Result<Children<V>, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (marks, viewed) = self.sources()?;
            let Self { cx, manifests, options, readiness, .. } = self;
            let id = cx.set_id(&marks.resource, options.set.as_deref().unwrap_or_default());
            if !cx.scratch.named.lock().sets.insert(id.clone()) {
                return Err(Error::AppliedTwice { kind: marks.resource.kind.clone() });
            }
            let members =
                manifests?.into_iter().map(|manifest| Keeper::new(cx, marks, manifest, &options));
            let set = Set {
                cx,
                id,
                marks,
                options: &options,
                members: members.collect::<Result<_, _>>()?,
            };
            let rollout = readiness.as_ref().map(|readiness| {
                let source = viewed.ok_or_else(|| unowned::<V>(&cx.pass, cx.target()))?;
                Ok::<_, Error>(Rollout { cx, source, readiness, members: &set.members })
            });
            let waiting_for = match cx.pass.root.terminating {
                true => None,
                false => set.keep(rollout.transpose()?).await?,
            };
            let mut updated = 0;
            for member in &set.members {
                let is_there = member.stored()?.is_some_and(|child| !child.is_terminating());
                updated += usize::from(is_there && !member.is_edited()?);
            }
            let (pass, cluster, source) = (cx.pass.clone(), cx.target().clone(), viewed.cloned());
            let keys = set.members.iter().map(|member| member.key().clone()).collect();
            Ok(Children { pass, cluster, source, keys, updated, waiting_for, view: PhantomData })
        })
    }
}

impl<'a, V: 'static> Apply<'a, V> {
    /// The source of the members' marks, and the one that has them in the view `V`, if any does.
    fn sources(&self) -> Result<(&'a AnySource, Option<&'a AnySource>), Error> {
        let (cx, view) = (self.cx, TypeId::of::<V>());
        let is_viewed = |source: &&AnySource| {
            source.view == view && self.source.as_ref().is_none_or(|given| given == *source)
        };
        let viewed =
            cx.sources().filter(is_viewed).min_by_key(|source| source.purpose != Purpose::Owns);
        let owned = Vec::from_iter(
            cx.sources().filter(is_viewed).filter(|source| source.purpose == Purpose::Owns),
        );
        let mut marks =
            cx.sources().filter(|marks| marks.purpose == Purpose::Marks).filter(|marks| {
                let is_of =
                    |source: &AnySource| **marks == source.viewed_as::<Marks>(Purpose::Marks);
                match &self.source {
                    Some(given) => is_of(given),
                    None if owned.is_empty() => marks.of == viewed.map_or(view, |viewed| viewed.of),
                    None => owned.iter().any(|owned| is_of(owned)),
                }
            });
        match (marks.next(), marks.next()) {
            (Some(marks), None) => Ok((marks, viewed)),
            (Some(_), Some(_)) => Err(Error::AmbiguousSource { view: short_name::<V>() }),
            (None, _) => Err(unowned::<V>(&cx.pass, cx.target())),
        }
    }
}

struct Set<'a> {
    cx: &'a AnyContext,
    id: String,
    marks: &'a AnySource,
    options: &'a Options,
    members: Vec<Keeper<'a>>,
}

impl Set<'_> {
    /// Returns the child that a rollout is waiting for.
    async fn keep(&self, rollout: Option<Rollout<'_>>) -> Result<Option<Key>, Error> {
        let mut errors = Vec::new();
        for member in &self.members {
            let kept = async {
                self.provide(member).await?;
                // Drift is set back at once, as it may be why a member isn't ready.
                if rollout.is_some() && member.is_edited()? {
                    Ok(())
                } else {
                    member.maintain().await
                }
            };
            errors.extend(kept.await.err());
        }
        Error::most_retryable(errors).map_or(Ok(()), Err)?;

        let (mut going, mut waiting_for) = (self.surplus()?, None);
        if let Some(rollout) = rollout {
            if let Some(member) = rollout.advance(!going.is_empty()).await? {
                return Ok(Some(member));
            }
            going
                .sort_by_key(|child| (child.is_terminating(), child.created(), child.record.key()));
            going.drain(..going.len().saturating_sub(1));
            waiting_for = going.first().map(|child| child.record.key());
        }
        self.delete(&going).await?;
        let mut replaced = self.cx.replacements()?;
        replaced.retain(|pointer| {
            pointer.set.as_ref() == Some(&self.id)
                && self.members.iter().all(|member| member.id != pointer.child)
        });
        let orphans = self.options.propagation == PropagationPolicy::Orphan;
        Box::pin(self.cx.abandon_replacements(replaced, orphans)).await?;
        // Reading again keeps these deletes from waking the key, unless the rollout has more to do.
        if waiting_for.is_none() {
            self.surplus()?;
        } else if going.iter().any(|child| !child.is_terminating()) {
            self.cx.wake_after(Duration::ZERO);
        }
        Ok(waiting_for)
    }

    /// If the member can't be made beside some that are to go, those go first.
    async fn provide(&self, member: &Keeper<'_>) -> Result<(), Error> {
        let refused = match member.provide().await {
            Err(error @ Error::Refused(_)) => error,
            provided => return provided,
        };
        let mut going = self.surplus()?;
        going.sort_by_key(|child| !child.is_terminating());
        let obstacles = Box::pin(member.obstacles(&refused, &going)).await?;
        going.retain(|child| obstacles.contains(&child.record.key()));
        if going.is_empty() {
            return Err(refused);
        }
        self.delete(&going).await?;
        member.provide().await
    }

    /// The members that the pass hasn't named, and that the set may delete.
    fn surplus(&self) -> Result<Vec<Object<Marks>>, Error> {
        let mut children =
            self.cx.unnamed(self.cx.marked_children(self.marks)?, &self.marks.resource);
        children.retain(|child| {
            child.role.as_ref().is_some_and(|role| {
                role.by == self.cx.pass.declaration.identity
                    && role.set == self.options.set
                    && role.life == Life::Applied
                    && !role.retained
            })
        });
        // The call's options hold for the members that it has dropped, too.
        children
            .retain(|_| self.options.life == Life::Applied && self.options.retained != Some(true));
        Ok(children)
    }

    async fn delete(&self, children: &[Object<Marks>]) -> Result<(), Error> {
        let mut errors = Vec::new();
        for child in children.iter().filter(|child| !child.is_terminating()) {
            let (propagation, call) = (self.options.propagation.clone(), self.options.call());
            errors.extend(
                self.cx.remove(&child.collection, &child.record, propagation, &call).await.err(),
            );
        }
        Error::most_retryable(errors).map_or(Ok(()), Err)
    }
}

impl<V> Children<V> {
    /// The members that exist, in the order given. It is a recorded read, so only from this call on
    /// does a change of their status wake the key. A source of the view `V` must be declared.
    pub fn read(&self) -> Result<Vec<Object<V>>, Error>
    where
        V: View,
    {
        let source = self.source.as_ref().ok_or_else(|| unowned::<V>(&self.pass, &self.cluster))?;
        let members = self.keys.iter().map(|key| read(&self.pass, &self.cluster, source, key));
        members.filter_map(Result::transpose).collect()
    }

    /// How many members exist and come from their present manifests.
    pub fn updated(&self) -> usize {
        self.updated
    }

    /// With [`one_at_a_time`](Apply::one_at_a_time), the name of the child that must be ready, or be
    /// gone, before anything else is done. `None` once all members are up to date and ready.
    pub fn waiting_for(&self) -> Option<&str> {
        self.waiting_for.as_ref().map(Key::name)
    }
}

impl<V> fmt::Debug for Children<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut children = f.debug_struct("Children");
        children.field("keys", &self.keys).field("updated", &self.updated);
        children.field("waiting_for", &self.waiting_for).finish_non_exhaustive()
    }
}

impl<V> fmt::Debug for Apply<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut apply = f.debug_struct("Apply");
        apply.field("view", &short_name::<V>()).field("options", &self.options);
        apply.finish_non_exhaustive()
    }
}
