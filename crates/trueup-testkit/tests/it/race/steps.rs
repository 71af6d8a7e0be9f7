//! Deletions, the faults that strike between steps, and the cluster around the operator.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{Namespace, PersistentVolumeClaim},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::{Value, json};
use trueup_testkit::race::{FaultKind, Manifests, Race, Schedule};

use super::{cows, ensure, maps, on_each_change, over_a_herd, reconciler, verdicts};
use crate::support::{Herd, object, pod};

/// Keeps a ConfigMap, and deletes it by name when the herd goes.
async fn deletes_by_name(client: Client, herd: Herd) -> kube::Result<()> {
    let is_going = herd.metadata.deletion_timestamp.is_some();
    if is_going {
        _ = maps(&client).delete("barn", &Default::default()).await;
    }
    if is_going || herd.finalizers().is_empty() {
        let finalizers = if is_going { json!([]) } else { json!(["example.com/barn"]) };
        let patch = json!({"metadata": {"resourceVersion": herd.resource_version(), "finalizers": finalizers}});
        let herds = Api::<Herd>::default_namespaced(client);
        return herds.patch("cows", &Default::default(), &Patch::Merge(patch)).await.map(drop);
    }
    ensure(&client, json!({"metadata": {"name": "barn"}})).await.map(drop)
}

#[tokio::test]
async fn a_stale_server_convicts_only_the_operator_whose_reads_allow_it() {
    let search = async |params| {
        let race = over_a_herd(
            on_each_change(params, deletes_by_name),
            &[FaultKind::StaleServer, FaultKind::MissedState],
        );
        race.delete(cows(2)).step(cows(2)).run().await.unwrap()
    };
    let (stale, consistent) =
        tokio::join!(search(ListParams::default().match_any()), search(ListParams::default()));
    assert!(consistent.is_clear() && consistent.is_complete(), "{consistent}");
    assert_eq!(
        verdicts(&stale),
        [(Some(FaultKind::StaleServer), "configmaps: 3 created, not 2")],
        "{stale}"
    );
    let story = stale.to_string();
    assert!(
        story.contains("ConfigMap barn is one deletion too many")
            && story.contains("from the past"),
        "{story}"
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, stale.findings().next().unwrap().schedule().to_json()).unwrap();
    let operator = on_each_change(ListParams::default().match_any(), deletes_by_name);
    let again = Race::replay(operator, Schedule::read(&file).unwrap()).run().await.unwrap();
    assert_eq!(verdicts(&again), verdicts(&stale));
}

#[tokio::test]
async fn a_namespace_can_be_deleted_and_made_again() {
    let shop = || {
        Manifests::parse("shop", "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}")
            .unwrap()
    };
    let till = || {
        Manifests::parse(
            "till",
            "{apiVersion: v1, kind: Secret, metadata: {name: till, namespace: shop}}",
        )
        .unwrap()
    };
    let operator = reconciler(async |client, _| {
        ensure(&client, json!({"metadata": {"name": "barn"}})).await.map(drop)
    });
    let race =
        over_a_herd(operator, &[FaultKind::Restart]).setup(shop()).delete(shop()).step(till());
    let report = race.run().await.unwrap();
    assert!(report.to_string().ends_with("No race found in 2 runs.\n"), "{report}");
}

async fn note_size(client: &Client, size: i32) -> kube::Result<()> {
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "barn"}, "data": {"size": size.to_string()}});
    maps(client)
        .patch("barn", &kube::api::PatchParams::apply("test"), &Patch::Apply(map))
        .await
        .map(drop)
}

#[tokio::test]
async fn a_missed_state_convicts_only_the_operator_that_depends_on_it() {
    let follows = reconciler(async |client, herd| note_size(&client, herd.spec.size).await);
    let never_shrinks = reconciler(async |client, herd| {
        let barn = json!(maps(&client).get_opt("barn").await?);
        let was = barn["data"]["size"].as_str().map_or(0, |size| size.parse().unwrap());
        note_size(&client, herd.spec.size.max(was)).await
    });
    let search = async |operator| {
        over_a_herd(operator, &[FaultKind::MissedState])
            .step(cows(5))
            .step(cows(3))
            .run()
            .await
            .unwrap()
    };
    let (clear, racy) = tokio::join!(search(follows), search(never_shrinks));
    assert!(clear.to_string().ends_with("No race found in 3 runs.\n"), "{clear}");
    assert_eq!(
        verdicts(&racy),
        [(Some(FaultKind::MissedState), "configmaps: data.size ends as 3, not 5")],
        "{racy}"
    );
}

/// Makes a StatefulSet, grows its claim, runs a Job, and notes each in a ConfigMap once it has worked.
async fn uses_workloads(client: Client, herd: Herd) -> kube::Result<()> {
    let waiting = || Err(kube::Error::LinesCodecMaxLineLengthExceeded);
    let metadata =
        |name: &str| json!({"name": name, "ownerReferences": [herd.controller_owner_ref(&())]});
    let (labels, claim) =
        (json!({"app": "db"}), |size| json!({"resources": {"requests": {"storage": size}}}));
    let sets = Api::<StatefulSet>::default_namespaced(client.clone());
    let Some(set) = sets.get_opt("db").await? else {
        // Both would outlive the run, were the cluster not cleaned.
        let tenant = object(json!({"metadata": {"name": "tenant"}}));
        let namespaces = Api::<Namespace>::all(client.clone());
        assert!(namespaces.create(&Default::default(), &tenant).await.is_ok());
        assert!(
            ensure(
                &client,
                json!({"metadata": {"name": "held", "finalizers": ["example.com/never"]}})
            )
            .await?
        );
        let mut template = json!({"metadata": {"name": "data"}, "spec": claim("1Gi")});
        template["spec"]["accessModes"] = json!(["ReadWriteOnce"]);
        let spec = json!({
            "selector": {"matchLabels": labels}, "volumeClaimTemplates": [template],
            "template": {"metadata": {"labels": labels}, "spec": pod("").spec},
        });
        sets.create(
            &Default::default(),
            &object(json!({"metadata": metadata("db"), "spec": spec})),
        )
        .await?;
        return waiting();
    };
    let claims = Api::<PersistentVolumeClaim>::default_namespaced(client.clone());
    let grown = claims
        .patch("data-db-0", &Default::default(), &Patch::Merge(json!({"spec": claim("2Gi")})))
        .await?;
    if json!(set)["status"]["readyReplicas"] != 1
        || json!(grown)["status"]["capacity"]["storage"] != "2Gi"
    {
        return waiting();
    }
    let jobs = Api::<Job>::default_namespaced(client.clone());
    let mut spec = json!(pod("").spec);
    spec["restartPolicy"] = "Never".into();
    _ = jobs
        .create(
            &Default::default(),
            &object(json!({"metadata": metadata("load"), "spec": {"template": {"spec": spec}}})),
        )
        .await;
    if json!(jobs.get("load").await?)["status"]["succeeded"] != 1 {
        return waiting();
    }
    ensure(&client, json!({"metadata": metadata("done")})).await.map(drop)
}

#[tokio::test]
async fn workloads_run_and_claims_grow_unasked_and_each_run_starts_clean_on_one_server() {
    static SERVERS: std::sync::Mutex<Vec<Option<String>>> = std::sync::Mutex::new(Vec::new());
    let operator = reconciler(async |client, herd| {
        let default = Api::<Namespace>::all(client.clone()).get("default").await?;
        SERVERS.lock().unwrap().push(default.uid());
        uses_workloads(client, herd).await
    });
    let crd = Manifests::of("crd", [<Herd as kube::CustomResourceExt>::crd()]).unwrap();
    let race = Race::new(operator)
        .setup(crd)
        .step(cows(1))
        .faults([FaultKind::Restart])
        .aim("create jobs");
    let report = race.run().await.unwrap();
    assert!(report.is_clear() && report.is_complete(), "{report}");
    let json: Value = serde_json::from_str(&report.to_json()).unwrap();
    assert_eq!(json["notes"][0], "Kubernetes' job controller runs, since the reference needed it");
    for run in json["runs"].as_array().unwrap() {
        assert!(run["timeline"].to_string().contains("ConfigMap done created"), "{run}");
    }
    let servers = SERVERS.lock().unwrap();
    assert!(servers.iter().all(|server| *server == servers[0]));
}
