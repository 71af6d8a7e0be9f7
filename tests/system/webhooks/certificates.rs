//! Making, rotating and recovering certificates.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    time::Duration,
};

use futures::future::join_all;
use kube::{Api, CustomResourceExt};
use serde_json::json;
use trueup_testkit::{Fault, Match, eventually};
use trueup_webhook::{Certificates, Review, Rotation};

use super::{DRY_RUN, Installed, config_map, marking, sites::sites, until_ok};

sites!("rotation.trueup.dev");

fn rotating(every: u64, settle: u64, overlap: u64) -> Certificates {
    let mut rotation = Rotation::default();
    [rotation.every, rotation.settle, rotation.overlap] =
        [every, settle, overlap].map(Duration::from_secs);
    Certificates::Own(rotation)
}

impl Installed {
    async fn until_serving_other_than(&self, old: &str) -> String {
        let served =
            || async { self.state().await["serving"]["authority"].as_str().map(str::to_owned) };
        eventually(served, |served| served.as_ref().is_some_and(|served| served != old))
            .await
            .unwrap()
            .unwrap()
    }

    async fn wipe_bundle(&self) {
        let (api, name) = (self.api("MutatingWebhookConfiguration"), &self.serving.service);
        let wipe = serde_json::from_value(
            json!([{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]),
        );
        api.patch(name, &Default::default(), &kube::api::Patch::Json::<()>(wipe.unwrap()))
            .await
            .unwrap();
    }
}

/// `TRUEUP_ROTATIONS` sets how many there are.
#[tokio::test]
async fn no_request_fails_for_a_certificate_while_replicas_are_killed_in_rotations() {
    let rotations = std::env::var("TRUEUP_ROTATIONS").map_or(3, |count| count.parse().unwrap());
    let webhooks = || {
        converting()
            .mutate(|site: &mut v2::Site| site.spec.listen = 8080)
            .validate(|_: Review<v3::Site>| {})
    };
    let mut installed = Installed::with(webhooks, &[], |all| all.crds.push(v1::Site::crd())).await;
    installed.serving.certificates = rotating(5, 4, 4);
    let mut replicas = join_all([(); 3].map(|()| installed.run())).await;
    let sites = Api::<v1::Site>::namespaced(installed.client.clone(), &installed.namespace);
    let (sample, trial) = (site("stored"), site("trial"));
    let mutated = || async { sites.create(&DRY_RUN, &trial).await.map(|site| site.spec.port) };
    _ = eventually(mutated, |port| matches!(port, Ok(8080))).await.unwrap();
    until_ok(|| async { sites.create(&Default::default(), &sample).await }).await;

    let (answered, failures) = (Cell::new(0), RefCell::new(Vec::new()));
    let converted = Api::<v3::Site>::namespaced(installed.client.clone(), &installed.namespace);
    let traffic = join_all([(); 3].map(async |()| {
        let mut ticks = tokio::time::interval(Duration::from_millis(100));
        loop {
            ticks.tick().await;
            for port in [mutated().await, converted.get("stored").await.map(|site| site.spec.on)] {
                match port {
                    Ok(8080) => answered.set(answered.get() + 1),
                    other => failures.borrow_mut().push(format!("{other:?}")),
                }
            }
        }
    }));
    let mut authorities = BTreeSet::new();
    let rotate = async {
        let mut served = installed.until_serving_other_than("").await;
        for rotation in 0..rotations {
            // One dies while the successor settles, and one as it takes over.
            eventually(
                || installed.state(),
                |state| state["next"].is_object() || state["serving"]["authority"] != served,
            )
            .await
            .unwrap();
            replicas[rotation % 3] = installed.start().await;
            served = installed.until_serving_other_than(&served).await;
            replicas[(rotation + 1) % 3] = installed.start().await;
            authorities.insert(served.clone());
            assert!(installed.bundle().await.matches("BEGIN").count() <= 4);
        }
    };
    tokio::select! {
        _ = traffic => unreachable!(),
        () = rotate => {}
    }
    let (answered, failures) = (answered.get(), failures.take());
    println!(
        "{} authorities, {answered} answers, and these failures: {failures:#?}",
        authorities.len()
    );
    // A request that is at a replica when it is killed is lost.
    let is_cut_off = |why: &&String| {
        ["EOF", "connection reset", "broken pipe", "closed idle", "closed network", "is ending"]
            .iter()
            .any(|part| why.contains(part))
    };
    assert!(
        failures
            .iter()
            .all(|why| is_cut_off(&why) && !why.contains("x509") && !why.contains("tls:"))
    );
    assert!(
        authorities.len() == rotations
            && answered > 20 * rotations
            && failures.len() <= 6 * rotations
    );
}

#[tokio::test]
async fn replicas_that_race_at_the_first_start_make_one_authority() {
    let installed = Installed::new(marking).await;
    let held =
        installed.proxy.inject(Match::writes().resource("secrets").first(3), Fault::HoldRequest);
    let replicas = join_all([(); 3].map(|()| installed.start())).await;
    held.until_hits(3).await.unwrap();
    held.remove();
    join_all(replicas.iter().map(|replica| replica.until_ready())).await;

    let bundle = installed.bundle().await;
    assert_eq!(installed.state().await["serving"]["authority"], bundle);
    for replica in &replicas {
        installed.connect_trusting(replica, &bundle).await.unwrap();
        assert_eq!(replica.metric("certwatcher_read_certificate_total").await, 1.0);
    }
    assert_eq!(installed.proxy.count(Match::any().when(|request| request.status == Some(403))), 0);
}

#[tokio::test]
async fn a_wiped_bundle_and_a_lost_secret_are_mended_and_nothing_served_is_untrusted() {
    let mut installed = Installed::new(marking).await;
    installed.serving.certificates = rotating(3600, 2, 5);
    let replica = installed.run().await;
    let mut served = installed.until_serving_other_than("").await;
    installed.wipe_bundle().await;
    eventually(|| installed.bundle(), |bundle| *bundle == served).await.unwrap();
    installed.until_marking().await;

    for is_deleted in [true, false] {
        match is_deleted {
            true => installed.delete("Secret", &installed.serving.service).await,
            false => {
                _ = installed
                    .patch(
                        "Secret",
                        &installed.serving.service,
                        json!({"stringData": {"certificates.json": "{"}}),
                    )
                    .await
            }
        }
        let checked = || async {
            installed.connect_trusting(&replica, &installed.bundle().await).await.unwrap();
            installed.bundle().await
        };
        served = eventually(checked, |bundle| !bundle.contains(&served)).await.unwrap();
        assert_eq!(installed.state().await["serving"]["authority"], served);
    }
}

#[tokio::test]
async fn a_slow_replica_never_puts_back_an_older_bundle() {
    let mut installed = Installed::new(marking).await;
    installed.serving.certificates = rotating(3, 1, 1);
    let injection = || Match::writes().resource("mutatingwebhookconfigurations");
    let held = installed.proxy.inject(injection().first(1), Fault::HoldRequest);
    let _slow = installed.start().await;
    held.until_hits(1).await.unwrap();
    let first = installed.state().await["next"]["authority"].as_str().unwrap().to_owned();

    let other = installed.run().await;
    installed.until_serving_other_than(&first).await;
    drop(other);
    held.remove();
    let refused = || async {
        installed.proxy.count(injection().when(|request| request.server_status == Some(409)))
    };
    eventually(refused, |refused| *refused > 0).await.unwrap();
}

#[tokio::test]
async fn no_successor_is_served_while_a_bundle_cannot_be_set_and_readiness_says_why() {
    let installed = Installed::new(marking).await;
    let refusal = installed
        .proxy
        .inject(Match::writes().resource("mutatingwebhookconfigurations"), Fault::Status(403));
    let replica = installed.start().await;
    replica
        .until_readiness(
            503,
            "webhooks: cannot set the caBundle of the MutatingWebhookConfiguration",
        )
        .await;
    replica.until_metric("certwatcher_read_certificate_errors_total", |errors| errors >= 5.0).await;
    assert!(installed.state().await["serving"].is_null());
    refusal.remove();
    replica.until_ready().await;
}

#[tokio::test]
async fn files_are_served_and_read_again_and_half_a_change_is_waited_out() {
    let mut installed = Installed::new(|| marking().with_cert_manager()).await;
    let folder = tempfile::tempdir().unwrap();
    installed.serving.certificates = Certificates::Files(folder.path().into());
    let error = installed.start().await.operator.ended().await.unwrap_err();
    assert!(format!("{error:?}").contains("tls.crt"), "{error:?}");

    let host = format!("{}.{}.svc", installed.serving.service, installed.namespace);
    let [first, second] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed([host.clone()]).unwrap());
    let write = |name: &str, pem: String| {
        let saved = format!("\u{feff}{}", pem.replace('\n', "\r\n"));
        std::fs::write(folder.path().join(name), saved).unwrap();
    };
    write("tls.crt", first.cert.pem());
    write("tls.key", first.signing_key.serialize_pem());
    let replica = installed.run().await;

    // As cert-manager's injector would.
    let configuration =
        installed.get("MutatingWebhookConfiguration", &installed.serving.service).await;
    let certificate = format!("{}/{}", installed.namespace, installed.serving.service);
    assert_eq!(
        configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"],
        certificate
    );
    let mut hooks = configuration["webhooks"].clone();
    hooks[0]["clientConfig"]["caBundle"] = json!(k8s_openapi::ByteString(first.cert.pem().into()));
    installed
        .patch(
            "MutatingWebhookConfiguration",
            &installed.serving.service,
            json!({"webhooks": hooks}),
        )
        .await;
    installed.until_marking().await;
    installed.create(config_map("a")).await;

    write("tls.crt", second.cert.pem());
    replica.until_metric("certwatcher_read_certificate_errors_total", |errors| errors > 0.0).await;
    installed.connect_trusting(&replica, &first.cert.pem()).await.unwrap();
    write("tls.key", second.signing_key.serialize_pem());
    let trusted = second.cert.pem();
    until_ok(|| installed.connect_trusting(&replica, &trusted)).await;
    assert!(installed.state().await.is_null());
}
