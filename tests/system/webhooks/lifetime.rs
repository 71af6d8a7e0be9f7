//! Starting, standing by and stopping.

use std::sync::{Arc, Mutex, mpsc};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, CustomResourceExt, ResourceExt};
use serde_json::json;
use tokio::sync::Notify;
use trueup::{Action, Context, Controller, Error, ManagerError};
use trueup_testkit::{Fault, Match, eventually};
use trueup_webhook::Review;

use super::{Installed, config_map, marking, sites::sites, until_ok};

sites!("lifetime.trueup.dev");

#[tokio::test]
async fn the_pods_probe_passes_before_the_stores_that_need_its_conversion_are_full() {
    let controller = || {
        Controller::new(|_, cx: Context<v2::Site>| async move {
            cx.set_status(json!({"visits": 1})).await.map(|_| Action::await_change())
        })
    };
    let webhooks = || converting().mutate(|_: &mut ConfigMap| {});
    let installed =
        Installed::with(webhooks, &[controller()], |all| all.crds.push(v1::Site::crd())).await;
    let sites = Api::<v1::Site>::namespaced(installed.client.clone(), &installed.namespace);
    sites.create(&Default::default(), &site("old")).await.unwrap();

    let held = installed.proxy.inject(Match::list("sites"), Fault::HoldReply);
    let replica = installed
        .start_with(installed.settings(), |manager| manager.controller(controller()))
        .await;
    let deployment = installed.get("Deployment", &installed.namespace).await;
    let probe =
        &deployment["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]["httpGet"];
    assert_eq!((&probe["port"], &probe["scheme"]), (&json!("webhook"), &json!("HTTPS")));
    eventually(|| installed.state(), |state| state["serving"].is_object()).await.unwrap();
    let line = format!("GET {}", probe["path"].as_str().unwrap());
    eventually(|| installed.send(&replica, &line, ""), |answer| answer.0 == 200).await.unwrap();
    assert_eq!(replica.probe("/readyz").await.unwrap().0, 503);

    held.remove();
    eventually(
        || async { sites.get("old").await.ok()?.status?.visits },
        |visits| *visits == Some(1),
    )
    .await
    .unwrap();
}

#[tokio::test]
async fn a_standby_serves_and_looks_after_the_certificates() {
    let installed = Installed::new(marking).await;
    let lease = json!({"holderIdentity": "another", "leaseDurationSeconds": 3600});
    installed.create(json!({"kind": "Lease", "metadata": {"name": "leader"}, "spec": lease})).await;
    let _standby = installed.start_with(installed.candidate_settings(), |manager| manager).await;
    installed.until_marking().await;
    assert_eq!(installed.get("Lease", "leader").await["spec"]["holderIdentity"], "another");
}

#[tokio::test]
async fn a_stop_answers_the_requests_under_way_and_those_of_the_last_pass() {
    let (entered, (resume, resumed)) = (Arc::new(Notify::new()), mpsc::channel::<()>());
    let (resumed, signal) = (Arc::new(Mutex::new(resumed)), entered.clone());
    let slow = move |review: Review<ConfigMap>| {
        if review.new.name_any() == "slow" {
            signal.notify_one();
            _ = resumed.lock().unwrap().recv();
        }
    };
    let webhooks = move || {
        marking().validate(
            trueup_webhook::Hook::new(slow.clone()).timeout(std::time::Duration::from_secs(30)),
        )
    };
    let (began, stopping) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let controller = || {
        let (began, stopping) = (began.clone(), stopping.clone());
        let reconcile = move |_, cx: Context<k8s_openapi::api::core::v1::Service>| {
            let (began, stopping) = (began.clone(), stopping.clone());
            async move {
                began.notify_one();
                stopping.notified().await;
                // For longer than a stop goes on accepting.
                tokio::time::sleep(std::time::Duration::from_secs(2)).await;
                cx.child::<ConfigMap>(config_map("last")).await?;
                Ok::<_, Error>(Action::await_change())
            }
        };
        Controller::new(reconcile).owns(trueup::Source::<ConfigMap>::all())
    };
    let installed = Installed::with(webhooks, &[controller()], |_| {}).await;
    let tell = stopping.clone();
    let replica = installed
        .start_with(installed.settings(), |manager| {
            manager.controller(controller()).task("tell", async move |stop| {
                stop.await;
                tell.notify_one();
                Ok(())
            })
        })
        .await;
    installed.until_marking().await;
    began.notified().await;

    let address = replica.address;
    let stop = async {
        entered.notified().await;
        replica.operator.stop().await;
    };
    let resume = async {
        let is_refused = || async { tokio::net::TcpStream::connect(address).await.is_err() };
        eventually(is_refused, |is_refused| *is_refused).await.unwrap();
        drop(resume);
    };
    tokio::join!(installed.create(config_map("slow")), stop, resume);
    assert_eq!(installed.get("ConfigMap", "last").await["data"]["marked"], "yes");
}

#[tokio::test]
async fn a_service_is_reached_at_its_target_port_and_a_taken_port_stops_the_manager() {
    let installed = Installed::new(marking).await;
    let mut serving = installed.serving.clone();
    let address = installed.plane.endpoint("elsewhere", "unused").unwrap();
    serving.address = Some(address);
    let ports = json!([{"port": 443, "targetPort": address.port()}]);
    installed.patch("Service", &serving.service, json!({"spec": {"ports": ports}})).await;
    let start = || {
        let serve = |manager| marking().serve(manager, serving.clone()).unwrap();
        trueup_tests::Operator::build(installed.plane.config(), installed.settings(), serve)
    };
    let _first = start();
    installed.until_marking().await;
    until_ok(|| installed.try_create(config_map("a"), false)).await;

    let error = start().ended().await.unwrap_err();
    assert!(
        matches!(error, ManagerError::Task { .. })
            && format!("{error:?}").contains("cannot listen on"),
        "{error:?}"
    );
}
