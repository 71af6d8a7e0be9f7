//! Running a controller: passing its triggers to the engine, and its results to the user.

use std::{
    collections::HashSet,
    fmt::Debug,
    future::{pending, ready},
    hash::Hash,
    pin::pin,
    sync::Arc,
    task::Poll,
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
        reflector::ObjectRef,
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
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use trueup::{
    Key, ManagerError,
    guest::{self, Guest, Outcome},
    text::describe,
};

use super::{Action, Controller, Error, action::delay_of, triggers::Request};
use crate::watcher::{self, discovered, host};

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
        let stopping = CancellationToken::new();
        let (stopped, shared, dyntype, debounce) =
            (stopping.clone(), Arc::new(shared), self.dyntype.clone(), self.config.debounce);
        let reconcile = move |key: Key| {
            let (shared, mut root) =
                (shared.clone(), ObjectRef::new_with(key.name(), dyntype.clone()));
            root.namespace = key.namespace().map(Into::into);
            let (dyntype, asker, stopped) = (dyntype.clone(), asker.clone(), stopped.clone());
            Box::pin(async move {
                let (turn, is_polled) = oneshot::channel();
                _ = asker.send(turn);
                let (reconciler, error_policy, context, store, sender) = &*shared;
                let nothing = Outcome { failure: None, requeue: None };
                let has_turn = stopped.run_until_cancelled(is_polled).await == Some(Ok(()));
                if !has_turn || stopped.is_cancelled() {
                    return nothing;
                }
                let Some(object) = store.get(&root) else {
                    _ = sender.send(missing(&root));
                    return nothing;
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
            AbortOnDropHandle::new(tokio::spawn(self.drive::<R, _>(reconcile, sender, stopping)))
                .await
        };
        let mut driver = Box::pin(driver).fuse();
        stream::poll_fn(move |cx| {
            if let Poll::Ready(ended) = driver.poll_unpin(cx) {
                results.close();
                if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
                    std::panic::resume_unwind(panic);
                }
            }
            // Nothing starts while results wait, so they can't pile up.
            let next = results.poll_recv(cx);
            while next.is_pending()
                && let Poll::Ready(Some(turn)) = asked.poll_recv(cx)
            {
                _ = turn.send(());
            }
            next
        })
    }

    async fn drive<R, E: Send + 'static>(
        self,
        reconcile: impl Fn(Key) -> BoxFuture<'static, Outcome> + Send + Sync + 'static,
        results: mpsc::UnboundedSender<Reconciled<K, E>>,
        stopping: CancellationToken,
    ) {
        let Self {
            client,
            dyntype,
            store,
            triggers,
            roots,
            streams_of_own_kind,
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
                let roots = match roots {
                    Some(roots) => discovered(roots, &client).await.source()?,
                    None => host.fed(&resource, streams_of_own_kind == 1).ok_or_else(unfed)?,
                };
                let concurrency =
                    if config.concurrency == 0 { u16::MAX } else { config.concurrency };
                let controller = guest::controller::<R>(roots, stopping.clone(), reconcile)
                    .concurrency(concurrency.into());
                host.start(declarations.iter().fold(controller, |it, add| add(it))).await
            };
            started.await.map_err(|error| host.fail(error)).ok()
        };
        // A store shows nothing of a list before its end, and a pass waits for that.
        let tell = |guest: &Guest, Request { root, changed }| {
            let key = Key::namespaced(root.namespace.as_deref().unwrap_or_default(), &root.name);
            let seen = store.get(&root);
            if !guest.tell(key, seen.as_deref().map(K::meta), changed) && seen.is_none() {
                _ = results.send(missing(&root));
            }
        };
        tokio::select! {
            () = serve(requests, start, tell, first_of(graceful_shutdowns), &stopping) => {}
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
    stopping: &CancellationToken,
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
    stopping.cancel();
    // The last reconciles still need their stores.
    tokio::select! {
        () = guest.stop() => {}
        _ = requests.for_each(|_| ready(())).then(|()| pending::<()>()) => {}
    }
}

fn missing<K: Resource<DynamicType: Clone>, E>(root: &ObjectRef<K>) -> Reconciled<K, E> {
    Err(Error::ObjectNotFound(root.clone().erase().into()))
}

async fn first_of(mut futures: Vec<BoxFuture<'static, ()>>) {
    futures.push(pending().boxed());
    select_all(futures).await;
}
