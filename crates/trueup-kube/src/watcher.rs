//! kube-runtime's watchers, fed from the manager's stores.

use std::{
    any::{Any, TypeId},
    future::ready,
};

use futures::{Stream, StreamExt, stream};
pub use kube::runtime::watcher::{
    Config, DefaultBackoff, Error, Event, ExponentialBackoff, InitialListStrategy, ListSemantic,
    Result,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    core::{ApiResource, ClusterResourceScope, DynamicResourceScope, PartialObjectMeta},
};
use serde::de::DeserializeOwned;
use trueup::guest::{Feed, Host, Relayed, Watched};

/// Watches the objects of `api` that match the selectors in `config`. The rest of `config` tunes
/// kube-runtime's requests, and has no effect here: lists are always consistent.
///
/// The stream also shows this process's writes at once, and a write returns only when the stream has
/// been polled past it. So a store that the stream feeds never lacks a write that has returned.
///
/// # Panics
///
/// The stream panics if the client of `api` isn't from [`Manager::client`](crate::Manager::client).
pub fn watcher<K>(api: Api<K>, config: Config) -> impl Stream<Item = Result<Event<K>>> + Send
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    events(watched(&api, &config, None), api.into_client())
}

/// As [`watcher`], for the objects' metadata.
pub fn metadata_watcher<K>(
    api: Api<K>,
    config: Config,
) -> impl Stream<Item = Result<Event<PartialObjectMeta<K>>>> + Send
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    events(Watched { metadata_only: true, ..watched(&api, &config, None) }, api.into_client())
}

/// Each state of one object, which is `None` while it doesn't exist.
pub fn watch_object<K>(
    api: Api<K>,
    name: &str,
) -> impl Stream<Item = Result<Option<K>>> + Send + use<K>
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    let mut listed = None;
    let mut state = move |event| match event {
        Event::Init => None,
        Event::InitApply(object) => listed.replace(object).and(None),
        Event::InitDone => Some(listed.take()),
        Event::Apply(object) => Some(Some(object)),
        Event::Delete(_) => Some(None),
    };
    let events = watcher(api, Config::default().fields(&format!("metadata.name={name}")));
    events.filter_map(move |event| ready(event.map(&mut state).transpose()))
}

pub(crate) fn watched<K: Resource + 'static>(
    api: &Api<K>,
    config: &Config,
    dyntype: Option<&K::DynamicType>,
) -> Watched {
    // The `Api` of a dynamic kind tells only its URL, so its plural stands in for its kind.
    let from_url = || {
        let segments = Vec::from_iter(api.resource_url().split('/'));
        let (group, version) = match segments[..] {
            ["", "apis", group, version, ..] => (group, version),
            _ => ("", "v1"),
        };
        let plural = segments.last().copied().unwrap_or_default();
        ApiResource::from_gvk_with_plural(
            &kube::core::GroupVersionKind::gvk(group, version, plural),
            plural,
        )
    };
    let scope = TypeId::of::<K::Scope>();
    Watched {
        resource: dyntype
            .or((&() as &dyn Any).downcast_ref())
            .map_or_else(from_url, ApiResource::erase::<K>),
        is_namespaced: (scope != TypeId::of::<DynamicResourceScope>())
            .then_some(scope != TypeId::of::<ClusterResourceScope>()),
        namespace: api.namespace().map(Into::into),
        labels: config.label_selector.clone().unwrap_or_default(),
        fields: config.field_selector.clone().unwrap_or_default(),
        metadata_only: K::metadata_api(),
    }
}

pub(crate) fn events<K: Resource + DeserializeOwned>(
    watched: Watched,
    client: Client,
) -> impl Stream<Item = Result<Event<K>>> + Send {
    let subscribe = async move {
        let host = host(&client).await;
        host.until_running().await;
        let source = discovered(watched, &client).await.source();
        source.and_then(|source| host.feed(source)).map_err(|error| host.fail(error)).ok()
    };
    let follow =
        |feed| stream::unfold(feed, async |mut feed: Feed| Some((feed.next().await, feed)));
    stream::once(subscribe).filter_map(ready).flat_map(follow).map(event)
}

pub(crate) async fn host(client: &Client) -> Host {
    let host = Host::of(client).await;
    host.expect(
        "trueup-kube needs the client of a manager that hasn't stopped: use `Manager::client()`",
    )
}

/// Asks the server for a dynamic kind's name and scope. If it can't say, the watch is in JSON, and keeps
/// to the manager's namespaces.
pub(crate) async fn discovered(mut watched: Watched, client: &Client) -> Watched {
    let Watched { resource, is_namespaced, .. } = &mut watched;
    if is_namespaced.is_none() || resource.kind == resource.plural {
        let served = match resource.group.is_empty() {
            true => client.list_core_api_resources(&resource.api_version).await,
            false => client.list_api_group_resources(&resource.api_version).await,
        };
        let mut served = served.into_iter().flat_map(|list| list.resources);
        let found = served.find(|it| it.name == resource.plural);
        is_namespaced.get_or_insert(found.as_ref().is_none_or(|it| it.namespaced));
        found.into_iter().for_each(|it| resource.kind = it.kind);
    }
    watched
}

fn event<K: Resource + DeserializeOwned>(relayed: Relayed) -> Result<Event<K>> {
    let event = match relayed {
        Relayed::ListBegins => Ok(Event::Init),
        Relayed::Listed(object) => object.decode().map(Event::InitApply),
        Relayed::ListEnds => Ok(Event::InitDone),
        Relayed::Applied(object) => object.decode().map(Event::Apply),
        Relayed::Deleted(object, version) => object.decode().map(|it| deletion(it, &version)),
        Relayed::Failed { status, reason, has_listed } => {
            let error =
                status.map_or_else(|| kube::Error::Service(reason.into()), kube::Error::Api);
            return Err(if has_listed {
                Error::WatchStartFailed(error)
            } else {
                Error::InitialListFailed(error)
            });
        }
    };
    event.map_err(|error| {
        tracing::warn!(%error, "a watcher skips an object");
        Error::WatchFailed(kube::Error::Service(error.into()))
    })
}

/// A deletion has a version of its own, or a predicate on versions would drop it. The reply to a delete
/// may not tell which, and then the lowest that it could be stands in.
fn deletion<K: Resource>(mut object: K, version: &str) -> Event<K> {
    let [last, known] = [&object.resource_version().unwrap_or_default(), version]
        .map(|it| it.parse::<u128>().unwrap_or(0));
    object.meta_mut().resource_version = Some(known.max(last.saturating_add(1)).to_string());
    Event::Delete(object)
}
