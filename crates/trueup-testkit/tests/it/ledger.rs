use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Resource, ResourceExt, api::Patch};
use serde_json::json;
use trueup_testkit::{Change, ControlPlane, Ledger};

use crate::support::{Test, create, object};

#[tokio::test]
async fn the_ledger_counts_what_the_end_state_hides() {
    let test = Test::new().await;
    let maps = test.direct::<ConfigMap>();
    let owner = test.add_map("owner").await;
    let ledger = Ledger::start(maps.clone()).await.unwrap();

    for name in ["a", "b", "c"] {
        let child = json!({"metadata": {"name": name, "ownerReferences": [owner.owner_ref(&())]}});
        maps.create(&Default::default(), &object(child)).await.unwrap();
    }
    let finalizer = Patch::Merge(json!({"metadata": {"finalizers": ["example.com/slow"]}}));
    maps.patch("a", &Default::default(), &finalizer).await.unwrap();
    for name in ["a", "b"] {
        maps.delete(name, &Default::default()).await.unwrap();
    }

    let all = ledger.sync().await.unwrap();
    assert_eq!(
        (all.created, all.modified, all.deleted, all.live, all.terminating, all.peak),
        (3, 2, 1, 2, 1, 4)
    );
    let owned = ledger.owned_by(&owner);
    assert_eq!((owned.created, owned.live, owned.peak), (3, 1, 3));
    let history = ledger.history();
    assert_eq!(history[0].change, Change::Existed);
    assert_eq!(
        Vec::from_iter(history.iter().map(|entry| entry.counts.live)),
        [1, 2, 3, 4, 4, 3, 2]
    );
    assert_eq!(
        Vec::from_iter(ledger.objects().iter().map(|map| map.name_any())),
        ["a", "c", "owner"]
    );
}

#[tokio::test]
async fn sync_waits_for_a_late_watch_also_when_an_object_came_and_went() {
    // Alone, so that no other test's writes come between.
    let plane = ControlPlane::start().await.unwrap();
    let (proxy, maps) = (plane.proxy().await.unwrap(), Api::default_namespaced(plane.client()));
    let ledger = Ledger::start(Api::<ConfigMap>::default_namespaced(proxy.client())).await.unwrap();
    proxy.delay_events("configmaps", std::time::Duration::from_millis(500));
    create(&maps, "stays").await.unwrap();
    assert_eq!(ledger.sync().await.unwrap().created, 1);

    create(&maps, "goes").await.unwrap();
    maps.delete("goes", &Default::default()).await.unwrap();
    assert_eq!(ledger.sync().await.unwrap().deleted, 1);
}
