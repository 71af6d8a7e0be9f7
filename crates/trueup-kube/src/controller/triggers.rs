//! Turning changes to objects into requests for reconciles.

use std::{
    borrow::Borrow,
    fmt::Debug,
    hash::{Hash, Hasher},
    sync::Arc,
};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use kube::{
    Api, Resource, ResourceExt,
    core::PartialObjectMeta,
    runtime::{WatchStreamExt, reflector::ObjectRef},
};
use serde::de::DeserializeOwned;
use trueup::guest::Watched;

use super::Controller;
use crate::watcher::{Config, Result, events, watched};

/// Two are equal if they are for the same root.
pub struct Request<K: Resource<DynamicType: Eq + Hash>> {
    pub root: ObjectRef<K>,
    /// The object whose change asks for it, in words.
    pub changed: Option<Arc<str>>,
}

impl<K> Controller<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
    K::DynamicType: Eq + Hash + Clone + Debug + Send + Sync + Unpin,
{
    /// Reconciles the owners of each of these objects that changes or is deleted.
    pub fn owns<C: Resource<DynamicType = ()> + Send + 'static>(
        self,
        api: Api<C>,
        config: Config,
    ) -> Self {
        self.owns_with(api, (), config)
    }

    /// As [`owns`](Self::owns), for a dynamic kind.
    pub fn owns_with<C: Resource + Send + 'static>(
        self,
        api: Api<C>,
        dyntype: C::DynamicType,
        config: Config,
    ) -> Self {
        let watched = Watched { metadata_only: true, ..watched(&api, &config, Some(&dyntype)) };
        let children =
            events::<PartialObjectMeta<C>>(watched.clone(), api.into_client()).touched_objects();
        self.triggered_by_children::<PartialObjectMeta<C>, _>(children, &dyntype, Some(watched))
    }

    /// As [`owns`](Self::owns), for the objects of a stream.
    pub fn owns_stream<C: Resource<DynamicType = ()> + 'static>(
        self,
        children: impl Stream<Item = Result<C>> + Send + 'static,
    ) -> Self {
        self.owns_stream_with(children, ())
    }

    /// As [`owns_stream`](Self::owns_stream), for a dynamic kind.
    pub fn owns_stream_with<C: Resource + 'static>(
        self,
        children: impl Stream<Item = Result<C>> + Send + 'static,
        dyntype: C::DynamicType,
    ) -> Self {
        self.triggered_by_children::<C, _>(children, &dyntype, None)
    }

    /// As [`owns`](Self::owns), for a subscriber of a shared reflector.
    pub fn owns_shared_stream<C: Resource<DynamicType = ()> + 'static>(
        self,
        children: impl Stream<Item = Arc<C>> + Send + 'static,
    ) -> Self {
        self.owns_shared_stream_with(children, ())
    }

    /// As [`owns_shared_stream`](Self::owns_shared_stream), for a dynamic kind.
    pub fn owns_shared_stream_with<C: Resource + 'static>(
        self,
        children: impl Stream<Item = Arc<C>> + Send + 'static,
        dyntype: C::DynamicType,
    ) -> Self {
        self.triggered_by_children::<C, _>(children.map(Ok), &dyntype, None)
    }

    /// Reconciles the roots that `mapper` names, for each of these objects that changes or is deleted.
    pub fn watches<O, I>(
        self,
        api: Api<O>,
        config: Config,
        mapper: impl Fn(O) -> I + Send + 'static,
    ) -> Self
    where
        O: Resource<DynamicType: Default> + DeserializeOwned + Send + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        self.watches_with(api, Default::default(), config, mapper)
    }

    /// As [`watches`](Self::watches), for a dynamic kind.
    pub fn watches_with<O, I>(
        self,
        api: Api<O>,
        dyntype: O::DynamicType,
        config: Config,
        mapper: impl Fn(O) -> I + Send + 'static,
    ) -> Self
    where
        O: Resource + DeserializeOwned + Send + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        let watched = watched(&api, &config, Some(&dyntype));
        let objects = events(watched.clone(), api.into_client()).touched_objects();
        self.watching(Some(watched)).triggered_by::<O, _, _>(objects, &dyntype, mapper)
    }

    /// As [`watches`](Self::watches), for the objects of a stream.
    pub fn watches_stream<O, I>(
        self,
        objects: impl Stream<Item = Result<O>> + Send + 'static,
        mapper: impl Fn(O) -> I + Send + 'static,
    ) -> Self
    where
        O: Resource<DynamicType: Default> + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        self.watches_stream_with(objects, mapper, Default::default())
    }

    /// As [`watches_stream`](Self::watches_stream), for a dynamic kind.
    pub fn watches_stream_with<O: Resource + 'static, I: IntoIterator<Item = ObjectRef<K>>>(
        self,
        objects: impl Stream<Item = Result<O>> + Send + 'static,
        mapper: impl Fn(O) -> I + Send + 'static,
        dyntype: O::DynamicType,
    ) -> Self {
        self.watching(None).triggered_by::<O, _, _>(objects, &dyntype, mapper)
    }

    /// As [`watches`](Self::watches), for a subscriber of a shared reflector.
    pub fn watches_shared_stream<O, I>(
        self,
        objects: impl Stream<Item = Arc<O>> + Send + 'static,
        mapper: impl Fn(Arc<O>) -> I + Send + 'static,
    ) -> Self
    where
        O: Resource<DynamicType: Default> + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        self.watches_shared_stream_with(objects, mapper, Default::default())
    }

    /// As [`watches_shared_stream`](Self::watches_shared_stream), for a dynamic kind.
    pub fn watches_shared_stream_with<
        O: Resource + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    >(
        self,
        objects: impl Stream<Item = Arc<O>> + Send + 'static,
        mapper: impl Fn(Arc<O>) -> I + Send + 'static,
        dyntype: O::DynamicType,
    ) -> Self {
        self.watching(None).triggered_by::<O, _, _>(objects.map(Ok), &dyntype, mapper)
    }

    pub(super) fn triggered_by_roots<T: Borrow<K>>(
        self,
        roots: impl Stream<Item = Result<T>> + Send + 'static,
    ) -> Self {
        let (dyntype, own) = (self.dyntype.clone(), self.dyntype.clone());
        self.triggered_by::<K, _, _>(roots, &dyntype, move |root: T| {
            [ObjectRef::from_obj_with(root.borrow(), own.clone())]
        })
    }

    fn triggered_by_children<C: Resource, T: Borrow<C>>(
        self,
        children: impl Stream<Item = Result<T>> + Send + 'static,
        dyntype: &C::DynamicType,
        watched: Option<Watched>,
    ) -> Self {
        let own = self.dyntype.clone();
        self.watching(watched).triggered_by::<C, _, _>(children, dyntype, move |child: T| {
            let (owners, namespace) = (
                child.borrow().owner_references().iter(),
                child.borrow().meta().namespace.as_deref(),
            );
            Vec::from_iter(
                owners.filter_map(|owner| ObjectRef::from_owner_ref(namespace, owner, own.clone())),
            )
        })
    }

    fn triggered_by<O: Resource, T: Borrow<O>, I: IntoIterator<Item = ObjectRef<K>>>(
        mut self,
        objects: impl Stream<Item = Result<T>> + Send + 'static,
        dyntype: &O::DynamicType,
        mapper: impl Fn(T) -> I + Send + 'static,
    ) -> Self {
        let kind = O::kind(dyntype).into_owned();
        self.streams_of_own_kind += usize::from(kind == K::kind(&self.dyntype));
        let requests = move |object: T| {
            let changed = Some(Arc::from(format!("{kind} {}", key_of(object.borrow()))));
            let requests = mapper(object)
                .into_iter()
                .map(|root| Ok(Request { root, changed: changed.clone() }));
            stream::iter(Vec::from_iter(requests))
        };
        self.triggers.push(objects.map_ok(requests).try_flatten().boxed());
        self
    }

    fn watching(mut self, watched: Option<Watched>) -> Self {
        self.others.push(watched);
        self
    }
}

fn key_of(object: &impl Resource) -> trueup::Key {
    let [namespace, name] = [&object.meta().namespace, &object.meta().name]
        .map(|text| text.as_deref().unwrap_or_default());
    trueup::Key::namespaced(namespace, name)
}

impl<K: Resource<DynamicType: Eq + Hash>> PartialEq for Request<K> {
    fn eq(&self, other: &Self) -> bool {
        self.root == other.root
    }
}

impl<K: Resource<DynamicType: Eq + Hash>> Eq for Request<K> {}

impl<K: Resource<DynamicType: Eq + Hash>> Hash for Request<K> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.root.hash(state);
    }
}

impl<K: Resource<DynamicType: Eq + Hash + Clone>> Clone for Request<K> {
    fn clone(&self) -> Self {
        Self { root: self.root.clone(), changed: self.changed.clone() }
    }
}
