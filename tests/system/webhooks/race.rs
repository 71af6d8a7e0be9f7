//! `trueup race` reaches an operator's webhooks.

use std::{fs, path::Path};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Config, config::Kubeconfig};
use trueup::{Installation, Settings};
use trueup_testkit::{
    Ledger, eventually,
    race::{Manifests, Operator, Race},
};
use trueup_tests::Endpoint;
use trueup_webhook::{Certificates, Serving};

use super::{config_map, marking};

/// The command only passes on what it is given, to an operator in the test.
#[tokio::test]
async fn the_certificate_is_where_controller_runtime_looks_and_the_service_leads_to_the_port() {
    let folder = tempfile::tempdir().unwrap();
    let given = folder.path().join("given");
    let script =
        r#"echo "$KUBECONFIG,$TMPDIR,{webhook-certs},{webhook-port}" >"$0"; exec sleep 600"#;
    let mut installation = Installation::new("marker");
    installation.namespaces = vec!["default".into()];
    let cert_manager = "{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: own}}";
    let race = Race::new(Operator::command(["sh", "-c", script, given.to_str().unwrap()]))
        .setup(Manifests::parse("all", &marking().yaml(&installation, &[]).unwrap()).unwrap())
        .setup(Manifests::parse("issuer", cert_manager).unwrap())
        .setup(Manifests::of("early", [config_map("early")]).unwrap())
        .step(Manifests::of("step", [config_map("step")]).unwrap());

    let operate = async {
        let read = || async { fs::read_to_string(&given).unwrap_or_default() };
        let line = eventually(read, |line| line.ends_with('\n')).await.unwrap();
        let [kubeconfig, temporary, certificates, port] =
            Vec::from_iter(line.trim().split(','))[..]
        else {
            panic!("{line}")
        };
        assert_eq!(
            Path::new(temporary).join("k8s-webhook-server/serving-certs"),
            Path::new(certificates)
        );
        let mut serving = Serving::new("marker");
        serving.address = Some(format!("127.0.0.1:{port}").parse().unwrap());
        serving.certificates = Certificates::Files(certificates.into());
        let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
        let config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        let maps = Api::<ConfigMap>::default_namespaced(config.clone().try_into().unwrap());
        let serve = |manager| marking().serve(manager, serving).unwrap();
        let mut settings = Settings::default();
        (settings.metrics_address, settings.health_address) =
            (Some(Endpoint::unused().metrics()), None);
        let _operator = trueup_tests::Operator::build(config, settings, serve);

        let ledger = Ledger::start(maps.clone()).await.unwrap();
        let stored = ledger.until_objects(|maps| maps.len() == 2).await.unwrap();
        assert_eq!(Vec::from_iter(stored.iter().map(|map| map.data.is_some())), [false, true]);
        maps.delete("early", &Default::default()).await.unwrap();
        std::future::pending().await
    };
    let report = tokio::select! {
        report = race.faults([]).run() => report.unwrap(),
        () = operate => unreachable!(),
    };
    assert!(report.is_clear(), "{report}");
}
