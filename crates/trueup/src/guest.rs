//! What `trueup-kube` is built on: controllers that are told when to run, and watches that are
//! passed on. It is not part of the stable API.

#![expect(missing_debug_implementations, reason = "it is not part of the API")]

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::{
    Client,
    api::ObjectMeta,
    client::Body,
    core::{ApiResource, DynamicObject, discovery::Scope},
};
use tokio::{
    sync::Notify,
    task,
    time::{Instant, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use crate::engine::Relayed;
use crate::{
    Action, AnyContext, Controller, Error, Handle, Key, ManagerError, Running, Source, Trigger,
    controller::{Controllers, Handled},
    engine::{Cause, ControllerId},
    hub::Hub,
    manager::AskForHandle,
    object::{
        Version,
        source::{AnySource, Namespaces, Purpose},
    },
    pass::Current,
    types::fields::Fields,
};

/// The manager behind a client.
pub struct Host(Arc<Controllers>);

/// The scope of a watch, as kube has it.
#[derive(Clone)]
pub struct Watched {
    pub resource: ApiResource,
    /// `None` for a kind that is known only at run time.
    pub is_namespaced: Option<bool>,
    pub namespace: Option<String>,
    pub labels: String,
    pub fields: String,
    pub metadata_only: bool,
}

/// The changes to a store, in order.
pub struct Feed {
    hub: Arc<Hub>,
    id: ControllerId,
    news: Arc<Notify>,
}

/// How a guest's pass ended.
pub struct Outcome {
    pub failure: Option<String>,
    pub requeue: Option<Duration>,
}

/// A guest that has been started. Dropping it cancels its passes.
pub struct Guest {
    running: Running,
    trigger: Trigger,
    _guards: [DropGuard; 2],
}

/// `R` is the type of the user's reconciler. `reconcile` must do nothing until its future is polled.
pub fn controller<R>(
    roots: Source<DynamicObject>,
    stopping: CancellationToken,
    reconcile: impl Fn(Key) -> BoxFuture<'static, Outcome> + Send + Sync + 'static,
) -> Controller {
    let conclude = |Outcome { failure, requeue }| {
        let then = requeue.map_or(Action::await_change(), Action::requeue);
        failure.map_or(Ok(then), |message| Err(Handled { message, then }))
    };
    Controller::guest::<R>(roots, stopping, move |key| reconcile(key).map(conclude).boxed())
}

/// Completes at the next SIGTERM or Ctrl-C.
pub async fn stop_signal() {
    crate::manager::stop_signal().expect("the runtime should have signals enabled").await
}

pub fn context() -> Result<AnyContext, Error> {
    Current::context()
}

impl Watched {
    pub fn source(&self) -> Result<Source<DynamicObject>, ManagerError> {
        let invalid =
            |why| ManagerError::Settings(format!("a watcher of {}: {why}", self.resource.kind));
        let scope =
            if self.is_namespaced == Some(false) { Scope::Cluster } else { Scope::Namespaced };
        let mut any = Source::<DynamicObject>::dynamic(self.resource.clone(), scope).any;
        any.selector = self
            .labels
            .parse()
            .map_err(|error: crate::SelectorError| invalid(error.to_string()))?;
        any.fields = Fields::parse(&self.fields).map_err(invalid)?;
        any.namespaces = match (&self.namespace, self.is_namespaced) {
            (Some(namespace), _) => Namespaces::Named([namespace.clone()].into()),
            (None, Some(_)) => Namespaces::Managers,
            (None, None) => Namespaces::All,
        };
        any.check().map_err(invalid)?;
        Ok(Source::of(if self.metadata_only { any.undecoded_metadata() } else { any }))
    }
}

impl Host {
    /// `None` unless the client is that of a manager which hasn't stopped.
    pub async fn of(client: &Client) -> Option<Self> {
        let request = http::Request::get("/version").extension(AskForHandle).body(Body::empty());
        let response = client.send(request.ok()?).await.ok()?;
        response.extensions().get::<Handle>()?.controllers().ok().map(Self)
    }

    /// Stops the manager with an error. One in a stream of results would usually go unseen.
    pub fn fail(&self, error: ManagerError) {
        self.0.failure.lock().get_or_insert(error);
        self.0.added.notify_one();
    }

    /// Nothing is listed until the manager runs, so a program that first waits for a store would hang in silence.
    pub async fn until_running(&self) {
        if timeout(Duration::from_secs(5), self.0.begun.cancelled()).await.is_err() {
            tracing::warn!(
                "a watcher waits for the manager to run: wait for stores inside `Manager::run_until`"
            );
        }
    }

    pub fn feed(&self, source: Source<DynamicObject>) -> Result<Feed, ManagerError> {
        let (hub, any) = (self.0.registry.hub.clone(), source.any);
        let source = any.resolved(&hub.settings(), &any);
        if matches!(source.namespaces, Namespaces::Matching(_)) {
            return Err(ManagerError::Settings(
                "a watcher can't follow a selector of namespaces".into(),
            ));
        }
        let id = hub.with(|engine| engine.add_relay(source, Instant::now()));
        Ok(Feed { news: hub.work_of(id), hub, id })
    }

    /// A source that has all that the feeds of a resource have. If this task reads some, and any that it
    /// reads `are_roots`, it has only what those have.
    pub fn fed(&self, resource: &ApiResource, are_roots: bool) -> Option<Source<DynamicObject>> {
        let join = |mut all: AnySource, one: AnySource| {
            all.namespaces = match (all.namespaces, one.namespaces) {
                (Namespaces::Named(all), Namespaces::Named(one)) => Namespaces::Named(&all | &one),
                _ => Namespaces::All,
            };
            if (&all.selector, &all.fields) != (&one.selector, &one.fields) {
                (all.selector, all.fields) = Default::default();
            }
            all
        };
        let joined = self.0.registry.hub.with(|engine| {
            let feeds = engine.relays().filter(|(_, source, _)| source.is_of(resource));
            let (own, others): (Vec<_>, _) =
                feeds.partition(|(.., reader)| are_roots && *reader == task::try_id());
            let feeds = if own.is_empty() { others } else { own };
            feeds.into_iter().map(|(_, source, _)| source.clone()).reduce(join)
        });
        Some(Source::of(AnySource { resource: resource.clone(), ..joined? }))
    }

    /// A second guest of one kind gets a number, unless the name of either will be on objects.
    pub async fn start(&self, mut controller: Controller) -> Result<Guest, ManagerError> {
        let is_on_objects = !controller.effects.is_empty()
            || controller.reads.iter().any(|source| source.purpose != Purpose::Reads);
        let (trigger, stem) = (controller.trigger(), controller.name.clone());
        let running = {
            let mut guests = self.0.guests.lock();
            for number in 2.. {
                let is_theirs = guests.get(&controller.name) == Some(&true);
                if !self.0.has(&controller.name) || is_on_objects || is_theirs {
                    break;
                }
                controller.name = format!("{stem}-{number}");
            }
            guests.insert(controller.name.clone(), is_on_objects);
            self.0.add(controller)?
        };
        let (launched, _guards) = (
            running.launched.clone(),
            [&running.stop, &running.abandon].map(|it| it.clone().drop_guard()),
        );
        launched.cancelled().await;
        Ok(Guest { running, trigger, _guards })
    }
}

impl Feed {
    pub async fn next(&mut self) -> Relayed {
        loop {
            task::consume_budget().await;
            match self
                .hub
                .with(|engine| engine.next_relayed(self.id, task::try_id(), Instant::now()))
            {
                Some(next) => return next,
                None => self.news.notified().await,
            }
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.hub.remove_controller(self.id);
    }
}

impl Guest {
    /// Asks for a pass, because the object that is described has changed, if one is. `seen` is the root
    /// in the guest's own store. Returns whether there may be such a root.
    pub fn tell(&self, key: Key, seen: Option<&ObjectMeta>, changed: Option<Arc<str>>) -> bool {
        let cause =
            changed.map_or(Cause::Trigger, |object| Cause::Notice { object, reason: "changed" });
        let seen = seen.map(|root| {
            let version = Version::parse(root.resource_version.as_deref().unwrap_or_default());
            (root.uid.as_deref().unwrap_or_default().into(), version.unwrap_or(u128::MAX.into()))
        });
        let mut may_exist = false;
        self.trigger
            .with(|engine, id| may_exist = engine.tell(id, key, seen, cause, Instant::now()));
        may_exist
    }

    /// Starts no more passes, and waits for those that are running.
    pub async fn stop(self) {
        let Self { running, _guards, .. } = self;
        running.stop().await;
    }
}
