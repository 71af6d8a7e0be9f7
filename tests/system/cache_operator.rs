//! The whole operator under `examples/`, with only its generated rights, beside Kubernetes' controllers.

use std::{path::Path, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Value, from_value, json};
use tokio::sync::OnceCell;
use trueup::{Installation, Manager};
use trueup_testkit::{ControlPlane, Fault, Manifests, Match, PodState, eventually};
use trueup_tests::{Operator, Rig, condition, root};
use trueup_webhook::Serving;

#[expect(dead_code, reason = "the test is the program's main")]
#[path = "../../examples/cache_operator/main.rs"]
pub mod example;

const CHILDREN: [&str; 6] =
    ["Secret", "ConfigMap", "Service", "ServiceAccount", "StatefulSet", "PodDisruptionBudget"];

async fn rig() -> Rig {
    static PLANE: OnceCell<Arc<ControlPlane>> = OnceCell::const_new();
    let start = || async {
        let manifests = example::manifests(Installation::new("cache")).unwrap();
        let manifests = Manifests::parse("manifests", &manifests).unwrap();
        let plane = ControlPlane::builder()
            .crds(manifests.iter().filter_map(|(_, object)| from_value(object.clone()).ok()))
            .garbage_collector()
            .controllers(["statefulset", "job"])
            .api_server_flag("--enable-admission-plugins=OwnerReferencesPermissionEnforcement");
        let plane = plane.start().await.unwrap();
        plane.apply(&manifests, "default").await.unwrap();
        serve_webhooks(&plane).await;
        Arc::new(plane)
    };
    Rig::on(PLANE.get_or_init(start).await.clone()).await
}

/// One replica that outlives the tests, whose own operators crash.
async fn serve_webhooks(plane: &ControlPlane) {
    let config = plane.service_account("cache-system", "cache").await.unwrap().config();
    let mut serving = Serving::new("cache");
    serving.address = Some(plane.endpoint(&serving.namespace, &serving.service).unwrap());
    let serve = async {
        let manager = example::webhooks::webhooks().serve(Manager::new(config).unwrap(), serving);
        manager.unwrap().run_until(std::future::pending()).await
    };
    std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(serve));

    let caches = Api::<example::v1::Cache>::default_namespaced(plane.client());
    let params = kube::api::PostParams { dry_run: true, ..Default::default() };
    let trial = from_value(root("Cache", "trial", json!({"replicas": 1, "memoryMib": 1}))).unwrap();
    let default =
        || async { caches.create(&params, &trial).await.map(|cache| cache.spec.storage_gib) };
    eventually(default, |default| matches!(default, Ok(Some(1)))).await.unwrap().unwrap();
}

async fn start(rig: &Rig, buckets: &Path) -> Operator {
    let account = rig.plane.service_account("cache-system", "cache").await.unwrap();
    let config = rig.proxy.route(&account).unwrap().config();
    let mut settings = rig.settings();
    settings.max_backoff = Duration::from_secs(1);
    Operator::build(config, settings, |manager| example::operator(manager, buckets.into()))
}

fn cache() -> Value {
    root("Cache", "shop", json!({"replicas": 2, "memoryMib": 64, "storageGib": 1}))
}

fn holds(type_: &str) -> impl Fn(&Value) -> bool {
    move |object| condition(object, type_)["status"] == "True"
}

fn binding(rig: &Rig) -> String {
    format!("cache:{}:shop-redis", rig.namespace)
}

#[test]
fn it_has_at_most_350_lines_beside_its_types_and_webhooks() {
    let folder =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/cache_operator"));
    let files = folder
        .unwrap()
        .map(|file| file.unwrap().path())
        .filter(|file| !["api.rs", "v1.rs", "webhooks.rs"].iter().any(|name| file.ends_with(name)));
    let lines: usize =
        files.map(|file| std::fs::read_to_string(file).unwrap().lines().count()).sum();
    assert!(lines <= 350, "{lines}");
}

#[test]
fn its_versions_lose_nothing_of_each_other() {
    example::webhooks::webhooks().round_trips().run().unwrap();
}

#[tokio::test]
async fn a_cache_is_defaulted_and_validated_and_opens_whole_in_both_versions() {
    let rig = rig().await;
    let small = root("Cache", "small", json!({"replicas": 2, "memoryMib": 4000, "storageGib": 3}));
    let refusal = rig.try_create(small, false).await.unwrap_err();
    assert!(refusal.ends_with("spec.server.storageGib: a dump needs at least 4"), "{refusal}");

    rig.create(root("Cache", "shop", json!({"replicas": 2, "memoryMib": 1500}))).await;
    rig.set_status("Cache", "shop", json!({"backups": 7})).await;
    let first = rig.get("Cache", "shop").await;
    let caches = Api::<example::api::Cache>::namespaced(rig.client.clone(), &rig.namespace);
    let second = caches.get("shop").await.unwrap();
    let server = json!({"memoryMib": 1500, "storageGib": 3, "evicts": false});
    assert_eq!(json!(second.spec), json!({"replicas": 2, "server": server}));
    assert_eq!(
        (json!(second.metadata), second.status.unwrap().backups),
        (first["metadata"].clone(), Some(7))
    );

    let evict = Patch::Merge(json!({"spec": {"server": {"evicts": true}}}));
    caches.patch("shop", &Default::default(), &evict).await.unwrap();
    assert_eq!(rig.get("Cache", "shop").await["spec"], first["spec"]);
    rig.patch("Cache", "shop", json!({"spec": {"replicas": 3}})).await;
    let second = caches.get("shop").await.unwrap();
    assert!(
        second.spec.server.evicts && second.spec.replicas == 3 && second.annotations().is_empty()
    );
}

#[tokio::test]
async fn a_cache_that_its_type_cannot_hold_is_refused_and_one_that_is_stored_harms_only_itself() {
    let (rig, buckets) = (rig().await, tempfile::tempdir().unwrap());
    let spec = json!({"replicas": 1, "memoryMib": 8_589_934_592_u64});
    assert!(
        rig.try_create(root("Cache", "huge", spec.clone()), false)
            .await
            .unwrap_err()
            .contains("memoryMib")
    );
    let crd = rig.get("CustomResourceDefinition", "caches.example.com").await;
    let fields = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    assert_eq!(fields["memoryMib"]["maximum"].as_f64(), Some(u32::MAX.into()));

    for name in ["mended", "deleted"] {
        let metadata = json!({"name": name, "namespace": rig.namespace, "uid": name, "generation": 1, "finalizers": ["example.com/other"]});
        let stored = json!({"apiVersion": "example.com/v1", "kind": "Cache", "metadata": metadata, "spec": spec});
        rig.plane.load("caches", &stored).await.unwrap();
    }
    let _operator = start(&rig, buckets.path()).await;
    rig.create(cache()).await;
    rig.until("StatefulSet", "shop-redis", Value::is_object).await;
    let says = |cache: &Value| {
        condition(cache, "Reconciled")["message"].to_string().contains("spec.memoryMib")
    };
    assert_eq!(rig.until("Cache", "mended", says).await["spec"], spec);
    assert_eq!(rig.names("StatefulSet").await, ["shop-redis"]);

    rig.patch("Cache", "mended", json!({"spec": {"memoryMib": 64}})).await;
    rig.until("StatefulSet", "mended-redis", Value::is_object).await;
    let mended = rig.get("Cache", "mended").await;
    assert!(!mended["metadata"]["annotations"].to_string().contains("unconverted"));
    rig.delete("Cache", "deleted").await;
    rig.patch("Cache", "deleted", json!({"metadata": {"finalizers": null}})).await;
    assert!(rig.get("Cache", "deleted").await.is_null());
}

#[tokio::test]
async fn a_cache_whose_annotations_are_full_fails_no_list_and_loses_nothing() {
    let rig = rig().await;
    let caches = Api::<example::api::Cache>::namespaced(rig.client.clone(), &rig.namespace);
    let annotations = json!({"a": "x".repeat((256 << 10) - 1)});
    let server = json!({"memoryMib": 1, "storageGib": 1, "evicts": true});
    let kept = json!({"metadata": {"name": "kept", "annotations": annotations}, "spec": {"replicas": 2, "server": server}});
    caches.create(&Default::default(), &from_value(kept).unwrap()).await.unwrap();
    rig.patch("Cache", "kept", json!({"spec": {"replicas": 3}})).await;
    let kept = caches.get("kept").await.unwrap();
    assert_eq!(
        (json!(kept.spec.server), kept.spec.replicas, kept.metadata.labels),
        (server, 3, None)
    );

    let spec = json!({"replicas": 1, "memoryMib": 8_589_934_592_u64});
    let metadata = json!({"name": "huge", "namespace": rig.namespace, "uid": "huge", "annotations": annotations, "finalizers": ["example.com/other"]});
    let huge = json!({"apiVersion": "example.com/v1", "kind": "Cache", "metadata": metadata, "spec": spec});
    rig.plane.load("caches", &huge).await.unwrap();
    let names = || async { caches.list_metadata(&Default::default()).await.unwrap().items.len() };
    eventually(names, |names| *names == 2).await.unwrap();
    rig.delete("Cache", "huge").await;
    assert_eq!(rig.get("Cache", "huge").await["spec"], spec);
    let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
    // In the version in which it has no spec, nothing can be written over it.
    assert!(caches.patch_metadata("huge", &Default::default(), &release).await.is_err());
    rig.patch("Cache", "huge", json!({"metadata": {"finalizers": null}})).await;
    assert_eq!(rig.names("Cache").await, ["kept"]);
}

#[tokio::test]
async fn a_cache_rolls_with_its_settings_grows_around_its_pods_and_follows_a_late_crd() {
    let (rig, buckets) = (rig().await, tempfile::tempdir().unwrap());
    let (_nodes, pods) = (rig.nodes(PodState::Ready).await, rig.ledger("Pod").await);
    let operator = start(&rig, buckets.path()).await;
    rig.create(cache()).await;
    let ready = rig
        .until("Cache", "shop", |cache| holds("Ready")(cache) && cache["status"]["backups"] == 0)
        .await;
    assert_eq!(condition(&ready, "BackedUp")["reason"], "NoBackup");
    let password = rig.get("Secret", "shop-redis").await;

    rig.patch("Cache", "shop", json!({"spec": {"memoryMib": 128}})).await;
    pods.until(|counts| counts.created == 4).await.unwrap();
    let is_rolled = |set: &Value| {
        let status = &set["status"];
        status["currentRevision"] == status["updateRevision"] && status["readyReplicas"] == 2
    };
    rig.until("StatefulSet", "shop-redis", is_rolled).await;

    rig.patch("Cache", "shop", json!({"spec": {"storageGib": 2}})).await;
    let storage = "/spec/volumeClaimTemplates/0/spec/resources/requests/storage";
    rig.until("StatefulSet", "shop-redis", |set| {
        set.pointer(storage) == Some(&json!("2Gi")) && is_rolled(set)
    })
    .await;
    assert_eq!(pods.sync().await.unwrap().created, 4);

    let names = json!({"kind": "ServiceMonitor", "plural": "servicemonitors"});
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
    rig.install(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
        "spec": {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": names, "versions": versions},
    }))
    .await;
    rig.until("ServiceMonitor", "shop-redis", Value::is_object).await;

    rig.patch("Cache", "shop", json!({"spec": {"replicas": 1}})).await;
    rig.until("PodDisruptionBudget", "shop-redis", Value::is_null).await;
    rig.until_status("Cache", "shop", json!({"readyReplicas": 1})).await;
    assert_eq!(rig.get("Secret", "shop-redis").await, password);

    rig.create(root("Backup", "nightly", json!({"cache": "shop"}))).await;
    rig.until("Job", "nightly-backup", Value::is_object).await;
    assert_eq!(operator.metric("cache_buckets_made_total").await, 1.0);
    let refused = Match::writes().when(|request| request.status == Some(403));
    assert_eq!(rig.proxy.count(refused), 0);
}

/// Takes a Cache and a Backup through their lives under lag. If `fault` holds a reply, the operator
/// crashes there. Returns how many writes it made.
async fn life(fault: Option<(Match, Fault)>) -> usize {
    let (rig, buckets) = (rig().await, tempfile::tempdir().unwrap());
    let (nodes, pods) = (rig.nodes(PodState::Ready).await, rig.ledger("Pod").await);
    let mut ledgers = Vec::new();
    for kind in CHILDREN.into_iter().chain(["Job"]) {
        rig.proxy.delay_events(&format!("{}s", kind.to_lowercase()), Duration::from_millis(500));
        ledgers.push((kind, rig.ledger(kind).await));
    }
    let case = format!("{fault:?}");
    let rule = fault.map(|(writes, fault)| (rig.proxy.inject(writes, fault), fault));
    let operate = async {
        let mut operator = start(&rig, buckets.path()).await;
        for crashes in 1.. {
            match &rule {
                Some((rule, Fault::HoldReply)) if rule.until_hits(crashes).await.is_ok() => {
                    drop(operator)
                }
                _ => std::future::pending().await,
            }
            operator = start(&rig, buckets.path()).await;
        }
    };
    let count_buckets = || std::fs::read_dir(&buckets).unwrap().count();
    let user = async {
        rig.create(cache()).await;
        rig.create(root("Backup", "nightly", json!({"cache": "shop"}))).await;
        let all = pods.until_objects(|pods| pods.len() == 3).await.unwrap();
        assert!(all[0].name_any().starts_with("nightly-backup"));
        nodes.set(&from_value(json!(*all[0])).unwrap(), PodState::Succeeded).await.unwrap();
        rig.until("Job", "nightly-backup", holds("Complete")).await;
        rig.delete("Job", "nightly-backup").await;
        rig.until_gone("Job", "nightly-backup").await;
        rig.until("Backup", "nightly", holds("Complete")).await;
        rig.until("Cache", "shop", |cache| {
            ["Ready", "BackedUp", "Reconciled"].iter().all(|type_| holds(type_)(cache))
        })
        .await;
        assert!(
            count_buckets() == 1 && rig.get("ClusterRoleBinding", &binding(&rig)).await.is_object(),
            "{case}"
        );

        for (kind, name) in [("Backup", "nightly"), ("Cache", "shop")] {
            rig.delete(kind, name).await;
            rig.until_gone(kind, name).await;
        }
        assert!(
            count_buckets() == 0 && rig.get("ClusterRoleBinding", &binding(&rig)).await.is_null(),
            "{case}"
        );
        for (kind, ledger) in &ledgers {
            assert_eq!(
                ledger.until(|counts| counts.deleted > 0).await.unwrap().created,
                1,
                "{kind}: {case}"
            );
        }
    };
    tokio::select! {
        () = operate => unreachable!(),
        () = user => rig.proxy.count(work()),
    }
}

/// How often a status is written depends on timing.
fn work() -> Match {
    Match::writes().when(|write| write.resource != "events" && write.subresource.is_empty())
}

#[tokio::test]
async fn each_child_and_the_bucket_are_made_once_and_removed_whatever_happens_at_each_write() {
    // Of the Cache: 7 children and a finalizer, and then the binding and that again. Of the
    // Backup: 2 for the bucket and 3 for the Job, and then 3 finalizers.
    let writes = life(None).await;
    assert!(writes >= 18, "{writes}");
    let lost = (1..=3).map(|every| (Match::writes().every(every + 1), Fault::LoseReply));
    let crashes = (1..=18).map(|write| (work().nth(write), Fault::HoldReply));
    stream::iter(lost.chain(crashes))
        .for_each_concurrent(8, async |fault| _ = life(Some(fault)).await)
        .await;
}
