// Each scenario ends with a change that comes last in its watch, so a reconcile too many would show.

use std::{convert::Infallible, fmt::Debug, hash::Hash, io, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, channel};
use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use kube::{
    Api, Client, Resource, ResourceExt,
    core::{ApiResource, DeserializeGuard, DynamicObject, PartialObjectMeta},
};
use runtime::{
    Controller, WatchStreamExt,
    controller::{self, Action, Error},
    events::{Event, EventType, Recorder},
    finalizer::finalizer,
    predicates,
    reflector::{self, ObjectRef, Store},
    watcher::{self, Config, watcher},
};
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinHandle,
    time::{Instant, timeout},
};
use trueup_testkit::{Fault, Match};
use trueup_tests::Rig;

type Root = ServiceAccount;

/// What a controller has done, in order.
struct Log {
    lines: mpsc::UnboundedReceiver<String>,
    task: JoinHandle<()>,
}

impl Log {
    /// Of a reconciler that does nothing.
    fn of<K>(controller: Controller<K>) -> Self
    where
        K: Resource + Clone + serde::de::DeserializeOwned + Debug + Send + Sync + 'static,
        K::DynamicType: Eq + Hash + Clone + Debug + Send + Sync + Unpin,
    {
        let idle = async |_, _| Ok::<_, Infallible>(Action::await_change());
        Self::of_results(controller.run(idle, |_, _, _| unreachable!(), Arc::new(())))
    }

    fn of_results<K, E>(results: impl Stream<Item = Result<(ObjectRef<K>, Action), Error<E, watcher::Error>>> + Send + 'static) -> Self
    where
        K: Resource<DynamicType: Send>,
        E: std::error::Error + Send + 'static,
    {
        let (sender, lines) = mpsc::unbounded_channel();
        let describe = |result: Result<(ObjectRef<K>, Action), _>| match result {
            Ok((root, _)) => root.name,
            Err(Error::ReconcilerFailed(error, root)) => format!("{} failed: {error}", root.name),
            Err(Error::ObjectNotFound(root)) => format!("{} not found", root.name),
            Err(Error::QueueError(error)) => format!("queue: {error}"),
            Err(Error::RunnerError(error)) => format!("runner: {error}"),
        };
        let task = tokio::spawn(results.map(describe).for_each(move |line| std::future::ready(_ = sender.send(line))));
        Self { lines, task }
    }

    async fn next(&mut self) -> Option<String> {
        timeout(Duration::from_secs(60), self.lines.recv()).await.expect("nothing was reconciled")
    }

    /// The next lines are these, in any order.
    async fn expect(&mut self, expected: &[&str]) {
        let mut lines = Vec::new();
        for _ in expected {
            lines.extend(self.next().await);
        }
        lines.sort();
        assert_eq!(lines, expected);
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn api<K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(rig: &Rig, client: &Client) -> Api<K> {
    Api::namespaced(client.clone(), &rig.namespace)
}

fn labelled() -> Config {
    Config::default().labels("test")
}

fn object(kind: &str, name: &str) -> Value {
    json!({"kind": kind, "metadata": {"name": name, "labels": {"test": "yes"}}})
}

async fn add_root(rig: &Rig, name: &str) -> Value {
    rig.create(object("ServiceAccount", name)).await
}

async fn add_child(rig: &Rig, name: &str, owner: &Value) {
    let (mut child, metadata) = (object("ConfigMap", name), &owner["metadata"]);
    child["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]}]);
    rig.create(child).await;
}

#[tokio::test]
async fn each_selected_root_is_reconciled_at_the_start_and_when_it_changes() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    for name in ["a", "b", "skipped"] {
        add_root(&rig, name).await;
    }
    let controller = Controller::<Root>::new(api(&rig, &client), labelled().fields("metadata.name!=skipped"));
    let (store, mut log) = (controller.store(), Log::of(controller));
    log.expect(&["a", "b"]).await;
    rig.poke("ServiceAccount", "a").await;
    log.expect(&["a"]).await;
    rig.delete("ServiceAccount", "b").await;
    rig.create(json!({"kind": "ServiceAccount", "metadata": {"name": "unlabelled"}})).await;
    add_root(&rig, "last").await;
    log.expect(&["last"]).await;
    assert_eq!(store.len(), 2);
}

#[tokio::test]
async fn children_wake_their_owners_and_a_mapper_whom_it_names() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    let ([a, b], namespace) = ([add_root(&rig, "a").await, add_root(&rig, "b").await], rig.namespace.clone());
    let mapper = move |secret: Secret| Some(ObjectRef::new(&secret.name_any()).within(&namespace));
    let controller = Controller::<Root>::new(api(&rig, &client), labelled())
        .owns::<ConfigMap>(api(&rig, &client), labelled())
        .watches(api(&rig, &client), labelled(), mapper);
    let mut log = Log::of(controller);
    log.expect(&["a", "b"]).await;
    add_child(&rig, "child", &a).await;
    log.expect(&["a"]).await;
    rig.patch("ConfigMap", "child", json!({"data": {"drifted": "yes"}})).await;
    log.expect(&["a"]).await;
    rig.delete("ConfigMap", "child").await;
    log.expect(&["a"]).await;

    let stranger = rig.create(object("Secret", "nobody")).await;
    log.expect(&["nobody not found"]).await;
    rig.create(object("Secret", "b")).await;
    log.expect(&["b"]).await;
    add_child(&rig, "of-another-kind", &stranger).await;
    add_child(&rig, "last", &b).await;
    log.expect(&["b"]).await;
}

#[tokio::test]
async fn a_write_that_changes_nothing_wakes_nobody() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    let mut map = object("ConfigMap", "kept");
    map["data"] = json!({"beyond": "its metadata"});
    rig.create(map).await;
    let reconcile = async |_, maps: Arc<Api<ConfigMap>>| {
        maps.patch("kept", &Default::default(), &kube::api::Patch::Merge(json!({}))).await.map(|_| Action::await_change())
    };
    let controller = Controller::<Root>::new(api(&rig, &client), labelled()).owns::<ConfigMap>(api(&rig, &client), labelled());
    let mut log = Log::of_results(controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(api(&rig, &client))));
    for name in ["a", "b", "c", "last"] {
        add_root(&rig, name).await;
        log.expect(&[name]).await;
    }
}

#[tokio::test]
async fn the_reconciler_and_the_error_policy_choose_when_it_runs_again() {
    const DELAY: Duration = Duration::from_millis(400);
    let rig = Rig::new().await;
    let ((client, _runtime), mut runs) = (connect(&rig), 0);
    add_root(&rig, "a").await;
    let (sender, mut times) = mpsc::unbounded_channel();
    let reconcile = move |root: Arc<Root>, _| {
        runs += 1;
        _ = sender.send(Instant::now());
        std::future::ready(match runs {
            _ if root.name_any() != "a" => Ok(Action::requeue(DELAY * 2)),
            1 => Ok(Action::requeue(DELAY)),
            2 => Err(io::Error::other("passing")),
            _ => Err(io::Error::other("lasting")),
        })
    };
    let policy = |_, error: &io::Error, _| if error.to_string() == "passing" { Action::requeue(DELAY) } else { Action::await_change() };
    let mut log = Log::of_results(Controller::new(api(&rig, &client), labelled()).run(reconcile, policy, Arc::new(())));
    for line in ["a", "a failed: passing", "a failed: lasting"] {
        log.expect(&[line]).await;
    }
    let [first, second, third] = [(); 3].map(|()| times.try_recv().unwrap());
    assert!(second - first >= DELAY && third - second >= DELAY);
    add_root(&rig, "last").await;
    log.expect(&["last", "last"]).await;
    assert_eq!(rig.proxy.count(trueup_testkit::Match::writes()), 0);
}

#[tokio::test]
async fn a_filtered_stream_decides_which_roots_and_changes_count() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    for name in ["a", "theirs"] {
        add_root(&rig, name).await;
    }
    let (store, writer) = reflector::store();
    let roots = watcher(api::<Root>(&rig, &client), labelled())
        .default_backoff()
        .reflect(writer)
        .applied_objects()
        .filter(|root| std::future::ready(!root.as_ref().is_ok_and(|it| it.name_any() == "theirs")))
        .predicate_filter(predicates::labels, Default::default());
    let mut log = Log::of(for_stream(&client, roots, store));
    log.expect(&["a"]).await;
    rig.poke("ServiceAccount", "a").await;
    rig.poke("ServiceAccount", "theirs").await;
    add_root(&rig, "b").await;
    log.expect(&["b"]).await;
    rig.patch("ServiceAccount", "a", json!({"metadata": {"labels": {"more": "yes"}}})).await;
    log.expect(&["a"]).await;
}

#[tokio::test]
async fn two_controllers_share_reflectors() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    let a = add_root(&rig, "a").await;
    let ((roots, root_writer), (children, child_writer)) = (reflector::store_shared(8), reflector::store_shared(8));
    let mut logs = [(); 2].map(|()| {
        let controller = for_shared_stream(&client, root_writer.subscribe().unwrap(), roots.clone());
        Log::of(controller.owns_shared_stream(child_writer.subscribe().unwrap()))
    });
    tokio::spawn(watcher(api::<Root>(&rig, &client), labelled()).reflect_shared(root_writer).for_each(async |_| {}));
    let metadata = api::<PartialObjectMeta<ConfigMap>>(&rig, &client);
    tokio::spawn(watcher(metadata, labelled()).reflect_shared(child_writer).for_each(async |_| {}));
    for log in &mut logs {
        log.expect(&["a"]).await;
    }
    add_child(&rig, "child", &a).await;
    for log in &mut logs {
        log.expect(&["a"]).await;
    }
    assert_eq!(children.state()[0].name_any(), "child");
}

#[tokio::test]
async fn outside_triggers_wake_one_root_or_all_and_a_debounce_joins_them() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    for name in ["a", "b"] {
        add_root(&rig, name).await;
    }
    let ((one, ones), (all, alls)) = (channel::mpsc::unbounded(), channel::mpsc::unbounded());
    let config = controller::Config::default().debounce(Duration::from_millis(300));
    let mut log = Log::of(Controller::<Root>::new(api(&rig, &client), labelled()).with_config(config).reconcile_on(ones).reconcile_all_on(alls));
    log.expect(&["a", "b"]).await;
    let began = Instant::now();
    (0..5).for_each(|_| one.unbounded_send(ObjectRef::new("b").within(&rig.namespace)).unwrap());
    log.expect(&["b"]).await;
    assert!(began.elapsed() >= Duration::from_millis(300));
    all.unbounded_send(()).unwrap();
    log.expect(&["a", "b"]).await;
}

#[tokio::test]
async fn a_graceful_shutdown_waits_for_what_runs_and_starts_nothing() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    for name in ["a", "b", "c"] {
        add_root(&rig, name).await;
    }
    let ((stop, stopped), (sender, mut started)) = (channel::oneshot::channel::<()>(), mpsc::unbounded_channel());
    let (gate, (seen, has_seen)) = (Arc::new(Semaphore::new(0)), channel::oneshot::channel());
    let reconcile = move |_: Arc<Root>, gate: Arc<Semaphore>| {
        _ = sender.send(());
        async move { gate.acquire().await.map(|_| Action::requeue(Duration::ZERO)) }
    };
    let results = Controller::new(api(&rig, &client), labelled())
        .with_config(controller::Config::default().concurrency(2))
        .graceful_shutdown_on(stopped.map(|_| _ = seen.send(())))
        .run(reconcile, |_, _, _| unreachable!(), gate.clone());
    let mut log = Log::of_results(results);
    started.recv().await.zip(started.recv().await).unwrap();
    drop(stop);
    has_seen.await.unwrap();
    gate.add_permits(3);
    assert!(log.next().await.is_some() && log.next().await.is_some());
    assert_eq!((log.next().await, started.recv().await), (None, None));
}

#[tokio::test]
async fn dropping_the_results_cancels_what_runs() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    add_root(&rig, "a").await;
    let (sender, mut started) = mpsc::unbounded_channel();
    let reconcile = move |_: Arc<Root>, _| {
        let (life, ended) = channel::oneshot::channel::<()>();
        _ = sender.send(ended);
        std::future::pending::<Result<Action, Infallible>>().inspect(move |_| drop(life))
    };
    let log = Log::of_results(Controller::new(api(&rig, &client), labelled()).run(reconcile, |_, _, _| unreachable!(), Arc::new(())));
    let ended = started.recv().await.unwrap();
    drop(log);
    assert!(timeout(Duration::from_secs(60), ended).await.unwrap().is_err());
}

#[tokio::test]
async fn a_finalizer_runs_its_clean_up_and_a_recorder_publishes() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    let reconcile = async |root: Arc<Root>, shared: Arc<(Api<Root>, Recorder)>| {
        finalizer(&shared.0, "example.com/test", root, async |event| {
            let (root, reason) = match event {
                runtime::finalizer::Event::Apply(root) => (root, "Applied"),
                runtime::finalizer::Event::Cleanup(root) => (root, "CleanedUp"),
            };
            let event = Event { type_: EventType::Normal, reason: reason.into(), note: Some("done".into()), action: "Test".into(), secondary: None };
            shared.1.publish(&event, &root.object_ref(&())).await.map(|()| Action::await_change())
        })
        .await
    };
    let shared = Arc::new((api(&rig, &client), Recorder::new(client.clone(), "test".into())));
    let mut log = Log::of_results(Controller::new(api(&rig, &client), labelled()).run(reconcile, |_, _, _| unreachable!(), shared));
    add_root(&rig, "a").await;
    log.expect(&["a", "a"]).await;
    rig.until_event("Applied").await;
    rig.delete("ServiceAccount", "a").await;
    rig.until_gone("ServiceAccount", "a").await;
    rig.until_event("CleanedUp").await;
}

#[tokio::test]
async fn dynamic_kinds_and_guarded_types_are_reconciled() {
    #[derive(Clone, Debug, serde::Deserialize, Resource)]
    #[resource(inherit = ConfigMap)]
    struct Strict {
        metadata: kube::api::ObjectMeta,
        #[expect(dead_code, reason = "it only has to be there")]
        data: Value,
        #[expect(dead_code, reason = "it only has to be there")]
        immutable: bool,
    }

    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    let [accounts, maps] = [ApiResource::erase::<Root>(&()), ApiResource::erase::<ConfigMap>(&())];
    let dynamic = |resource| Api::<DynamicObject>::namespaced_with(client.clone(), &rig.namespace, resource);
    let a = add_root(&rig, "a").await;
    let listed = watcher(dynamic(&accounts), labelled()).applied_objects().boxed().next().await.unwrap().unwrap();
    assert!(listed.types.is_none_or(|types| types.kind == "ServiceAccount"));
    let children = watcher(dynamic(&maps), labelled()).touched_objects();
    let mut log = Log::of(Controller::new_with(dynamic(&accounts), labelled(), accounts.clone()).owns_stream_with(children, maps.clone()));
    log.expect(&["a"]).await;
    add_child(&rig, "invalid", &a).await;
    log.expect(&["a"]).await;

    let controller = Controller::<DeserializeGuard<Strict>>::new(api(&rig, &client), labelled());
    let (store, mut log) = (controller.store(), Log::of(controller));
    log.expect(&["invalid"]).await;
    assert!(store.state()[0].0.is_err());
    rig.patch("ConfigMap", "invalid", json!({"data": {"a": "b"}, "immutable": true})).await;
    log.expect(&["invalid"]).await;
    assert!(store.state()[0].0.is_ok());
}

#[tokio::test]
async fn each_refusal_of_a_list_is_an_item_of_the_results() {
    let rig = Rig::new().await;
    let _refused = rig.proxy.inject(Match::any().resource("serviceaccounts"), Fault::Status(403));
    let (client, _runtime) = connect(&rig);
    let line = Log::of(Controller::<Root>::new(api(&rig, &client), labelled())).next().await.unwrap();
    assert!(line.starts_with("queue: ") && line.contains("403"), "{line}");
    let errors = watcher(api::<Root>(&rig, &client), labelled()).applied_objects();
    for event in errors.take(3).collect::<Vec<_>>().await {
        assert!(matches!(&event, Err(watcher::Error::InitialListFailed(kube::Error::Api(it))) if it.code == 403), "{event:?}");
    }
}

#[tokio::test]
async fn a_kind_that_is_no_longer_served_has_errors_and_no_deletions() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    add_root(&rig, "a").await;
    let mut events = watcher(api::<Root>(&rig, &client), labelled()).touched_objects().boxed();
    events.next().await.unwrap().unwrap();
    add_root(&rig, "watched").await;
    events.next().await.unwrap().unwrap();
    let _gone = rig.proxy.inject(Match::any().resource("serviceaccounts"), Fault::Status(404));
    rig.proxy.cut_watches("serviceaccounts");
    let next = events.take(4).collect::<Vec<_>>().await;
    assert!(next.iter().all(Result::is_err), "{next:?}");
}

#[tokio::test]
async fn a_deletion_passes_a_predicate_on_versions() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    let (roots, name) = (api::<Root>(&rig, &client), "a");
    let touched = watcher(roots.clone(), labelled()).touched_objects().predicate_filter(predicates::resource_version, Default::default());
    let (mut touched, mut states) = (touched.boxed(), watcher::watch_object(roots.clone(), name).boxed());
    assert_eq!(states.next().await.unwrap().unwrap(), None);
    for is_own in [false, true] {
        add_root(&rig, name).await;
        touched.next().await.unwrap().unwrap();
        assert!(states.next().await.unwrap().unwrap().is_some());
        match is_own {
            true => _ = roots.delete(name, &Default::default()).await.unwrap(),
            false => rig.delete("ServiceAccount", name).await,
        }
        assert_eq!(timeout(Duration::from_secs(60), touched.next()).await.unwrap().unwrap().unwrap().name_any(), name);
        assert_eq!(states.next().await.unwrap().unwrap(), None);
    }
}

#[tokio::test]
async fn nothing_starts_while_the_results_are_not_polled() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    let reconcile = async |_, begun: Arc<Semaphore>| {
        begun.add_permits(1);
        Ok::<_, Infallible>(Action::await_change())
    };
    let (controller, begun) = (|| Controller::<Root>::new(api(&rig, &client), labelled()), Arc::new(Semaphore::new(0)));
    let (mut results, mut other) = (controller().run(reconcile, |_, _, _| unreachable!(), begun.clone()).boxed(), Log::of(controller()));
    add_root(&rig, "a").await;
    results.next().await.unwrap().unwrap();
    other.expect(&["a"]).await;
    for name in ["b", "c"] {
        add_root(&rig, name).await;
        other.expect(&[name]).await;
    }
    assert_eq!(begun.available_permits(), 1);
    assert_eq!(results.take(2).count().await, 2);
}

#[tokio::test]
async fn a_root_that_first_shows_in_a_later_list_is_reconciled() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    add_root(&rig, "a").await;
    let mut log = Log::of(Controller::<Root>::new(api(&rig, &client), labelled()));
    log.expect(&["a"]).await;
    rig.until_watching("serviceaccounts", 1).await;
    let gone = rig.proxy.inject(Match::any().resource("serviceaccounts"), Fault::Status(404));
    rig.proxy.cut_watches("serviceaccounts");
    gone.until_hits(4).await.unwrap();
    add_root(&rig, "new").await;
    gone.remove();
    while let Some(line) = log.next().await.filter(|line| line != "new") {
        assert!(line == "a" || line.starts_with("queue: "), "{line}");
    }
}

#[tokio::test]
async fn a_narrow_watch_of_its_own_kind_hides_no_root_of_a_shared_stream() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    let (roots, writer) = reflector::store_shared(8);
    let controller = for_shared_stream(&client, writer.subscribe().unwrap(), roots)
        .watches(api::<Root>(&rig, &client), Config::default().fields("metadata.name=settings"), |_| None);
    let mut log = Log::of(controller);
    rig.until_watching("serviceaccounts", 1).await;
    tokio::spawn(watcher(api::<Root>(&rig, &client), labelled()).reflect_shared(writer).for_each(async |_| {}));
    add_root(&rig, "a").await;
    log.expect(&["a"]).await;
}

#[tokio::test]
async fn results_that_are_read_slowly_do_not_pile_up() {
    let rig = Rig::new().await;
    let (client, _runtime) = connect(&rig);
    for name in 0..10 {
        add_root(&rig, &name.to_string()).await;
    }
    let reconcile = async |_, begun: Arc<Semaphore>| {
        begun.add_permits(1);
        Ok::<_, Infallible>(Action::requeue(Duration::ZERO))
    };
    let begun = Arc::new(Semaphore::new(0));
    let results = Controller::<Root>::new(api(&rig, &client), labelled()).run(reconcile, |_, _, _| unreachable!(), begun.clone());
    results.take(30).for_each(|_| tokio::time::sleep(Duration::from_millis(10))).await;
    assert!(begun.available_permits() <= 50, "{begun:?}");
}
