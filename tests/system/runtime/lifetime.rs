//! A manager from its start to its end, and a root that leaves it.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::{Value, from_value, json};
use tokio::sync::{Semaphore, mpsc, oneshot};
use trueup::{
    Action, Context, Controller, Error, LeaderElection, Manager, Selector, Settings, Source,
};
use trueup_controllers::pod_set::{PodSet, controller};
use trueup_testkit::{Fault, Match, eventually};
use trueup_tests::{Endpoint, Rig};

use crate::pod_set;

fn elected(rig: &Rig) -> Settings {
    let (mut settings, mut election) = (rig.settings(), LeaderElection::new("leader"));
    election.namespace = Some(rig.namespace.clone());
    election.lease_duration = Duration::from_secs(9);
    election.renew_deadline = Duration::from_secs(6);
    election.retry_period = Duration::from_millis(500);
    settings.leader_election = Some(election);
    settings
}

#[tokio::test]
async fn a_write_of_the_managers_client_holds_up_no_start_and_shows_in_a_store_listed_before_it() {
    let (rig, endpoint) = (Rig::new().await, Endpoint::unused());
    let mut settings = rig.settings();
    (settings.metrics_address, settings.health_address) =
        (Some(endpoint.metrics()), Some(endpoint.health()));
    settings.write_timeout = Duration::from_secs(3600);
    let manager = Manager::new(rig.proxy.config()).unwrap().settings(settings);
    let maps = Api::<ConfigMap>::namespaced(manager.client(), &rig.namespace);
    rig.proxy.hold_events("configmaps");
    let held = rig.proxy.inject(Match::create("configmaps"), Fault::HoldRequest);
    let map = from_value(json!({"metadata": {"name": "early"}})).unwrap();
    let write = tokio::spawn(async move { maps.create(&Default::default(), &map).await });
    held.until_hits(1).await.unwrap();

    let manager = manager.controller(controller().reads(Source::<ConfigMap>::all()));
    tokio::spawn(manager.run_until(std::future::pending()));
    endpoint.until_ready().await;
    assert_eq!(endpoint.metric("trueup_store_objects").await, 0.0);
    held.remove();
    write.await.unwrap().unwrap();
    assert_eq!(endpoint.metric("trueup_store_objects").await, 1.0);
}

#[tokio::test]
async fn a_manager_is_freed_when_it_ends_though_its_reconciler_holds_its_client() {
    for is_dropped in [false, true] {
        let rig = Rig::new().await;
        rig.create(pod_set("web", 0)).await;
        let manager = Manager::new(rig.proxy.config()).unwrap().settings(elected(&rig));
        let (client, (sender, mut roots)) = (manager.client(), mpsc::unbounded_channel());
        let controller = Controller::new(move |set: Arc<PodSet>, _: Context<PodSet>| {
            _ = sender.send((Arc::downgrade(&set), client.default_namespace().len()));
            async { Ok::<_, Error>(Action::await_change()) }
        });
        let (_trigger, (stop, stopped)) = (controller.trigger(), oneshot::channel::<()>());
        let running =
            tokio::spawn(manager.controller(controller).run_until(async { _ = stopped.await }));
        // The store holds the root.
        let (root, _) = roots.recv().await.unwrap();
        assert!(root.strong_count() > 0);

        if is_dropped {
            running.abort();
        } else {
            drop(stop);
            running.await.unwrap().unwrap();
        }
        let is_freed = || async { (root.strong_count(), roots.is_closed()) };
        eventually(is_freed, |state| *state == (0, true)).await.unwrap();
    }
}

#[tokio::test]
async fn a_tally_that_blocks_the_runtime_and_the_stores_does_not_cost_the_lease() {
    static ENTERED: Semaphore = Semaphore::const_new(0);
    static GATE: Mutex<Option<std::sync::mpsc::Receiver<()>>> = Mutex::new(None);

    let (rig, (open, gate)) = (Rig::new().await, std::sync::mpsc::channel());
    *GATE.lock().unwrap() = Some(gate);
    let slow = Controller::new(async |_: Arc<PodSet>, cx: Context<PodSet>| {
        let sets = cx.read::<PodSet>().count(&"".parse::<Selector>()?, |_| {
            ENTERED.add_permits(1);
            GATE.lock().unwrap().as_ref().unwrap().recv().is_err()
        })?;
        cx.set_status(json!({"replicas": sets})).await?;
        Ok::<_, Error>(Action::await_change())
    });
    rig.create(pod_set("web", 0)).await;
    let (config, settings, (stop, stopped)) =
        (rig.proxy.config(), elected(&rig), oneshot::channel::<()>());
    let running = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let manager = Manager::new(config)?.settings(settings).controller(slow);
            manager.run_until(async { _ = stopped.await }).await
        })
    });

    eventually(|| async { ENTERED.available_permits() }, |calls| *calls > 0).await.unwrap();
    // These outlast the renew deadline.
    let renewals = rig.proxy.count(Match::update("leases")) + 15;
    rig.proxy.until_forwarded(Match::update("leases"), renewals).await.unwrap();
    drop(open);
    rig.until("PodSet", "web", |set| set["status"]["replicas"] == 1).await;
    drop(stop);
    running.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_root_that_leaves_the_selector_loses_our_finalizer_and_no_other() {
    for is_relisted in [false, true] {
        let (rig, is_cleaned) = (Rig::new().await, Arc::new(AtomicBool::new(false)));
        let (roots, flag) =
            (Source::all().matching("shard=a".parse().unwrap()), is_cleaned.clone());
        let finalizing =
            Controller::with_roots(roots, move |_: Arc<PodSet>, cx: Context<PodSet>| {
                let flag = flag.clone();
                async move {
                    let cleanup = async {
                        flag.store(true, Ordering::SeqCst);
                        Ok::<_, Error>(())
                    };
                    cx.finalizer("example.com/ours", cleanup).await.map(|_| Action::await_change())
                }
            });
        let mut set = pod_set("web", 0);
        set["metadata"]["labels"] = json!({"shard": "a"});
        set["metadata"]["finalizers"] = json!(["example.com/theirs"]);
        rig.create(set).await;
        let operator = rig.run(finalizing).await;
        let finalizers = |set: &Value| set["metadata"]["finalizers"].as_array().unwrap().len();
        rig.until("PodSet", "web", |set| finalizers(set) == 2).await;
        operator.until_rest().await;

        rig.proxy.inject(Match::patch("podsets").first(1), Fault::Status(403));
        if is_relisted {
            rig.proxy.hold_events("podsets");
        }
        rig.patch("PodSet", "web", json!({"metadata": {"labels": {"shard": "b"}}})).await;
        if is_relisted {
            rig.proxy.expire_watches("podsets");
        }
        assert_eq!(
            rig.until_event("Released").await,
            "It no longer matches shard=a, so example.com/ours was removed, with no clean-up"
        );
        let set = rig.get("PodSet", "web").await;
        assert_eq!(set["metadata"]["finalizers"], json!(["example.com/theirs"]));
        assert!(!is_cleaned.load(Ordering::SeqCst));
    }
}
