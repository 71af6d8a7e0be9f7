//! An installation that kustomize has moved and renamed.

use clap::Parser;
use kube::{Api, CustomResourceExt};
use serde_json::{Value, json};
use trueup::Installation;
use trueup_testkit::{ControlPlane, Manifests};
use trueup_tests::{Operator, Rig};
use trueup_webhook::WebhookArgs;

use super::{sites::sites, until_ok};

sites!("kustomize.trueup.dev");

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    webhooks: WebhookArgs,
}

#[tokio::test]
async fn its_webhooks_get_their_certificate_and_convert_with_only_the_printed_rights() {
    let (rig, folder) =
        (Rig::on(ControlPlane::start().await.unwrap()).await, tempfile::tempdir().unwrap());
    let webhooks = || converting().mutate(|site: &mut v2::Site| site.spec.tls = Some(true));
    let mut installation = Installation::new("shop");
    installation.crds.push(v1::Site::crd());
    let overlay = json!({"resources": ["all.yaml"], "namespace": "elsewhere", "namePrefix": "prod-", "nameSuffix": "-2"});
    std::fs::write(folder.path().join("all.yaml"), webhooks().yaml(&installation, &[]).unwrap())
        .unwrap();
    std::fs::write(folder.path().join("kustomization.yaml"), overlay.to_string()).unwrap();
    let (code, yaml) = rig.kubectl(&["kustomize", folder.path().to_str().unwrap()]).await;
    assert_eq!(code, Some(0), "{yaml}");
    let manifests = Manifests::parse("manifests", &yaml).unwrap();
    rig.plane.apply(&manifests, "default").await.unwrap();

    // What the kubelet would make of the pod.
    let (_, deployment) =
        manifests.iter().find(|(_, object)| object["kind"] == "Deployment").unwrap();
    let mut pod = deployment["spec"]["template"].clone();
    pod["metadata"]["namespace"] = deployment["metadata"]["namespace"].clone();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let expand = |flag: String| {
        pod["spec"]["containers"][0]["env"].as_array().unwrap().iter().fold(
            flag,
            |flag, variable| {
                let path = format!(
                    "/{}",
                    text(&variable["valueFrom"]["fieldRef"]["fieldPath"]).replace('.', "/")
                );
                flag.replace(
                    &format!("$({})", text(&variable["name"])),
                    &text(pod.pointer(&path).unwrap()),
                )
            },
        )
    };
    let flags = pod["spec"]["containers"][0]["args"].as_array().unwrap().iter().map(text);
    let flags = flags.filter(|flag| flag.starts_with("--webhook-")).map(expand);
    let mut serving =
        Cli::parse_from(["shop".into()].into_iter().chain(flags)).webhooks.serving("shop");
    serving.address = Some(rig.plane.endpoint("elsewhere", "prod-shop-webhook-2").unwrap());
    let account = rig
        .plane
        .service_account("elsewhere", &text(&pod["spec"]["serviceAccountName"]))
        .await
        .unwrap();
    let _operator = Operator::build(account.config(), rig.settings(), |manager| {
        webhooks().serve(manager, serving).unwrap()
    });

    let (first, sample) =
        (Api::<v1::Site>::namespaced(rig.client.clone(), &rig.namespace), site("a"));
    until_ok(|| first.create(&super::DRY_RUN, &sample)).await;
    first.create(&Default::default(), &sample).await.unwrap();
    let second = Api::<v2::Site>::namespaced(rig.client.clone(), &rig.namespace);
    assert_eq!(second.get("a").await.unwrap().spec.tls, Some(true));
}
