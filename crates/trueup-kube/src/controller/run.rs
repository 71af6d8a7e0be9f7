//! Running a controller: passing its triggers to the engine, and its results to the user.

use std::{
    collections::HashSet,
    fmt::Debug,
    future::{pending, ready},
    hash::Hash,
    pin::pin,
    sync::Arc,
};

use futures::{
    FutureExt, Stream, StreamExt, TryFuture, TryFutureExt,
    future::{BoxFuture, select_all},
    stream::{self, BoxStream},
};
use kube::{
    Resource,
    core::ApiResource,
    runtime::{
        reflector::{ObjectRef, Store},
        scheduler::{ScheduleRequest, debounced_scheduler},
    },
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinError,
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use trueup::{
    Key, ManagerError,
    guest::{self, Guest, Outcome},
    text::describe,
};

use super::{
    Action, Controller, Error,
    action::delay_of,
    triggers::{Request, key_of},
};
use crate::watcher::{self, host};

type Reconciled<K, E> = Result<(ObjectRef<K>, Action), Error<E, watcher::Error>>;

impl<K> Controller<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
    K::DynamicType: Eq + Hash + Clone + Debug + Send + Sync + Unpin,
{
    /// The results of the reconciles. None starts unless it is polled and the manager runs, and
    /// dropping it cancels the reconciles that are running.
    ///
    /// A controller that can't start stops the manager, which returns why.
    ///
    /// # Panics
    ///
    /// The stream panics if the controller's client isn't from [`Manager::client`](crate::Manager::client).
    pub fn run<R, Fut, Ctx>(
        self,
        reconciler: R,
        error_policy: impl Fn(Arc<K>, &Fut::Error, Arc<Ctx>) -> Action + Send + 'static,
        context: Arc<Ctx>,
    ) -> impl Stream<Item = Reconciled<K, Fut::Error>>
    where
        R: FnMut(Arc<K>, Arc<Ctx>) -> Fut + Send + 'static,
        Fut: TryFuture<Ok = Action, Error: std::error::Error + Send + 'static> + Send + 'static,
        Ctx: Send + Sync + 'static,
    {
        let (sender, mut results) = mpsc::unbounded_channel();
        let (asker, mut asked) = mpsc::unbounded_channel::<oneshot::Sender<()>>();
        let shared = (
            Mutex::new(reconciler),
            Mutex::new(error_policy),
            context,
            self.store(),
            sender.clone(),
        );
        let (shared, dyntype, debounce) =
            (Arc::new(shared), self.dyntype.clone(), self.config.debounce);
        let reconcile = move |key: Key| {
            let (shared, mut root) =
                (shared.clone(), ObjectRef::new_with(key.name(), dyntype.clone()));
            root.namespace = key.namespace().map(Into::into);
            let (dyntype, asker) = (dyntype.clone(), asker.clone());
            Box::pin(async move {
                let (turn, is_polled) = oneshot::channel();
                _ = asker.send(turn);
                let (reconciler, error_policy, context, store, sender) = &*shared;
                let Some(object) = is_polled.await.ok().and_then(|()| find(store, &root, sender))
                else {
                    return Outcome { failure: None, requeue: None };
                };
                let root = ObjectRef::from_obj_with(&*object, dyntype);
                let reconciling = reconciler.lock()(object.clone(), context.clone());
                let (action, failure, result) = match TryFutureExt::into_future(reconciling).await {
                    Ok(action) => (action.clone(), None, Ok((root, action))),
                    Err(error) => {
                        let action = error_policy.lock()(object, &error, context.clone());
                        (
                            action,
                            Some(describe(&error)),
                            Err(Error::ReconcilerFailed(error, root.erase().into())),
                        )
                    }
                };
                _ = sender.send(result);
                Outcome {
                    failure,
                    requeue: delay_of(&action).map(|delay| delay.saturating_add(debounce)),
                }
            }) as BoxFuture<'static, Outcome>
        };
        // A task of its own, so that stores are fed however slowly the results are read.
        let driver = async {
            AbortOnDropHandle::new(tokio::spawn(self.drive::<R, _>(reconcile, sender))).await
        };
        let mut driver = Box::pin(driver).fuse();
        stream::poll_fn(move |cx| {
            if let std::task::Poll::Ready(ended) = driver.poll_unpin(cx) {
                results.close();
                if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
                    std::panic::resume_unwind(panic);
                }
            }
            while let std::task::Poll::Ready(Some(turn)) = asked.poll_recv(cx) {
                _ = turn.send(());
            }
            results.poll_recv(cx)
        })
    }

    async fn drive<R, E: Send + 'static>(
        self,
        reconcile: impl Fn(Key) -> BoxFuture<'static, Outcome> + Send + Sync + 'static,
        results: mpsc::UnboundedSender<Reconciled<K, E>>,
    ) {
        let Self {
            client,
            dyntype,
            store,
            triggers,
            roots,
            declarations,
            config,
            graceful_shutdowns,
            forced_shutdowns,
            ..
        } = self;
        let errors = results.clone();
        let requests = triggers.filter_map(move |it| {
            ready(it.map_err(|error| _ = errors.send(Err(Error::QueueError(error)))).ok())
        });
        let requests: BoxStream<Request<K>> = match config.debounce.is_zero() {
            true => requests.boxed(),
            false => {
                let now = |message| ScheduleRequest { message, run_at: Instant::now() };
                debounced_scheduler(requests.map(now), config.debounce).boxed()
            }
        };
        let start = async {
            let (host, resource) = (host(&client).await, ApiResource::erase::<K>(&dyntype));
            store.wait_until_ready().await.ok()?;
            let unfed = || {
                ManagerError::Settings(format!(
                    "the stream of {} must begin with `trueup_kube::watcher`",
                    resource.kind
                ))
            };
            let started = async {
                let roots = roots
                    .map_or_else(|| host.fed(&resource).ok_or_else(unfed), |it| it.source())?;
                let concurrency =
                    if config.concurrency == 0 { u16::MAX } else { config.concurrency };
                let controller =
                    guest::controller::<R>(roots, reconcile).concurrency(concurrency.into());
                host.start(declarations.iter().fold(controller, |it, add| add(it))).await
            };
            started.await.map_err(|error| host.fail(error)).ok()
        };
        let tell = |guest: &Guest, Request { root, changed }| {
            if let Some(root) = find(&store, &root, &results) {
                guest.tell(key_of(&*root), root.meta().uid.as_deref().unwrap_or_default(), changed);
            }
        };
        tokio::select! {
            () = serve(requests, start, tell, first_of(graceful_shutdowns)) => {}
            () = first_of(forced_shutdowns) => {}
        }
    }
}

/// Requests are kept until the guest has started, and end with `shutdown` or with their stream.
async fn serve<T: Eq + Hash>(
    requests: BoxStream<'static, T>,
    start: impl Future<Output = Option<Guest>>,
    tell: impl Fn(&Guest, T),
    shutdown: impl Future<Output = ()>,
) {
    let (mut requests, mut early, mut shutdown) = (requests.fuse(), HashSet::new(), pin!(shutdown));
    let guest = tokio::select! {
        biased;
        () = &mut shutdown => None,
        () = requests.by_ref().for_each(|request| ready(_ = early.insert(request))) => None,
        guest = start => guest,
    };
    let Some(guest) = guest else { return };
    early.into_iter().for_each(|request| tell(&guest, request));
    requests
        .by_ref()
        .take_until(shutdown)
        .map(|request| tell(&guest, request))
        .collect::<()>()
        .await;
    // The last reconciles still need their stores.
    tokio::select! {
        () = guest.stop() => {}
        _ = requests.for_each(|_| ready(())).then(|()| pending::<()>()) => {}
    }
}

fn find<K, E>(
    store: &Store<K>,
    root: &ObjectRef<K>,
    results: &mpsc::UnboundedSender<Reconciled<K, E>>,
) -> Option<Arc<K>>
where
    K: Resource<DynamicType: Eq + Hash + Clone> + Clone,
{
    let missing = || _ = results.send(Err(Error::ObjectNotFound(root.clone().erase().into())));
    store.get(root).ok_or_else(missing).ok()
}

async fn first_of(mut futures: Vec<BoxFuture<'static, ()>>) {
    futures.push(pending().boxed());
    select_all(futures).await;
}
