//! kube-runtime's watchers, fed from the manager's stores.

use std::any::{Any, TypeId};

use futures::{Stream, StreamExt, stream};
pub use kube::runtime::watcher::{
    Config, DefaultBackoff, Error, Event, InitialListStrategy, ListSemantic, Result, watch_object,
};
use kube::{
    Api, Client, Resource,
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

pub(crate) fn watched<K: Resource + 'static>(
    api: &Api<K>,
    config: &Config,
    dyntype: Option<&K::DynamicType>,
) -> Watched {
    // The `Api` of a dynamic kind tells only its URL, which is enough to watch it in JSON.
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

pub(crate) fn events<K: DeserializeOwned>(
    watched: Watched,
    client: Client,
) -> impl Stream<Item = Result<Event<K>>> + Send {
    let subscribe = async move {
        let host = host(&client).await;
        watched.source().and_then(|source| host.feed(source)).map_err(|error| host.fail(error)).ok()
    };
    let follow =
        |feed| stream::unfold(feed, async |mut feed: Feed| Some((feed.next().await, feed)));
    stream::once(subscribe).filter_map(std::future::ready).flat_map(follow).map(event)
}

pub(crate) async fn host(client: &Client) -> Host {
    let host = Host::of(client).await;
    host.expect(
        "trueup-kube needs the client of a manager that hasn't stopped: use `Manager::client()`",
    )
}

fn event<K: DeserializeOwned>(relayed: Relayed) -> Result<Event<K>> {
    let event = match relayed {
        Relayed::ListBegins => Ok(Event::Init),
        Relayed::Listed(object) => object.decode().map(Event::InitApply),
        Relayed::ListEnds => Ok(Event::InitDone),
        Relayed::Applied(object) => object.decode().map(Event::Apply),
        Relayed::Deleted(object) => object.decode().map(Event::Delete),
        Relayed::Unavailable(error) => Err(error),
    };
    event.map_err(|error| {
        tracing::warn!(%error, "a watcher has an error");
        Error::WatchFailed(kube::Error::Service(error.into()))
    })
}
