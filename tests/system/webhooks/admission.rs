//! What handlers are given, and what the API server makes of their answers.

use std::borrow::Cow;

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Pod, Secret},
};
use kube::{ResourceExt, api::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trueup::Source;
use trueup_testkit::{Fault, Match, eventually};
use trueup_tests::pod;
use trueup_webhook::{Deletion, Hook, Operation, Review, Verdict, Webhooks, allow, deny};

use super::{Installed, config_map, marking};

/// A type that is older than the server's, by far.
#[derive(Deserialize, Serialize)]
struct OldPod {
    metadata: ObjectMeta,
    spec: OldSpec,
}

#[derive(Deserialize, Serialize)]
struct OldSpec {
    containers: Vec<OldContainer>,
}

#[derive(Deserialize, Serialize)]
struct OldContainer {
    name: String,
    image: String,
}

impl kube::Resource for OldPod {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "Pod".into()
    }
    fn group(_: &()) -> Cow<'_, str> {
        "".into()
    }
    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }
    fn plural(_: &()) -> Cow<'_, str> {
        "pods".into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Installed {
    /// Waits until a dry run of this create is refused, and returns why.
    async fn refusal(&self, object: Value, part: &str) -> String {
        let says =
            |result: &Result<_, String>| result.as_ref().is_err_and(|why| why.contains(part));
        eventually(|| self.try_create(object.clone(), true), says).await.unwrap().unwrap_err()
    }
}

#[tokio::test]
async fn a_validator_sees_the_whole_request_and_its_denials_name_fields() {
    fn echo(review: Review<ConfigMap>) -> Verdict {
        let Review { new, old, request, .. } = review;
        let user = request.user.username.unwrap();
        let seen = json!([
            new.data,
            old.map(|old| old.data),
            user,
            request.dry_run,
            request.namespace == new.namespace().unwrap()
        ]);
        let keys = new.data.iter().flatten().map(|(key, _)| key);
        let verdict: Verdict = keys
            .filter(|key| key.starts_with("bad"))
            .map(|key| deny(format!("data.{key}"), "no\x1b[2J"))
            .collect();
        verdict.warn(seen.to_string())
    }
    let protect =
        |deletion: Deletion<ConfigMap>| deny("", format!("{} is kept", deletion.old.name_any()));
    let installed = Installed::new(move || Webhooks::new().validate(echo).validate(protect)).await;
    let _replica = installed.run().await;
    let bad =
        json!({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"bad1": "", "bad2": ""}});
    let refusal = installed.refusal(bad, "denied").await;
    assert!(refusal.ends_with(r"data.bad1: no\u{1b}[2J; data.bad2: no\u{1b}[2J"), "{refusal}");

    let kubectl = async |args: &str| {
        let args = Vec::from_iter(["-n", &installed.namespace].into_iter().chain(args.split(' ')));
        installed.kubectl(&args).await.1
    };
    let printed = kubectl("create configmap a --from-literal=k=1").await;
    assert!(printed.contains(r#"Warning: [{"k":"1"},null,"admin",false,true]"#), "{printed}");
    let printed = kubectl(r#"patch configmap a --dry-run=server -p {"data":{"k":"2"}}"#).await;
    assert!(printed.contains(r#"Warning: [{"k":"2"},{"k":"1"},"admin",true,true]"#), "{printed}");
    let printed = kubectl(r#"patch configmap a -p {"data":{"bad":""}}"#).await;
    assert!(printed.contains(r#"The ConfigMap "a" is invalid: data.bad: no"#), "{printed}");
    let printed = kubectl("delete configmap a").await;
    assert!(printed.contains("a is kept"), "{printed}");
    assert_eq!(installed.get("ConfigMap", "a").await["data"], json!({"k": "1"}));
}

#[tokio::test]
async fn a_mutation_leaves_what_its_type_does_not_know_with_its_item() {
    fn inject(pod: &mut OldPod) {
        let containers = &mut pod.spec.containers;
        containers.retain(|container| container.name != "debug");
        containers.reverse();
        containers.iter_mut().for_each(|container| container.image.insert_str(0, "mirror/"));
        containers.insert(0, OldContainer { name: "proxy".into(), image: "proxy".into() });
    }
    let sign = |review: &mut Review<Pod>| {
        review
            .new
            .labels_mut()
            .insert("a/by".into(), review.request.user.username.clone().unwrap());
    };
    let installed = Installed::new(move || {
        marking().mutate(Hook::new(inject).matching("mesh".parse().unwrap())).mutate(sign)
    })
    .await;
    let _replica = installed.run().await;
    installed.until_marking().await;

    let mut meshed = pod("meshed", json!({"mesh": ""}));
    let container = |name: &str| json!({"name": name, "image": "i", "args": [name]});
    meshed["spec"] = json!({"containers": [container("a"), container("debug"), container("b")], "hostname": "h"});
    let created = installed.create(meshed).await;
    let containers = created["spec"]["containers"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(containers.map(|one| json!([one["name"], one["image"], one["args"]]))),
        json!([["proxy", "proxy", null], ["b", "mirror/i", ["b"]], ["a", "mirror/i", ["a"]]])
    );
    assert_eq!(
        (&created["spec"]["hostname"], &created["metadata"]["labels"]["a/by"]),
        (&json!("h"), &json!("admin"))
    );

    // A second proxy would be refused, were the hook called for updates.
    installed.poke("Pod", "meshed").await;
    assert_eq!(
        installed.create(pod("plain", json!({}))).await["spec"]["containers"][0]["image"],
        "busybox"
    );
}

#[tokio::test]
async fn a_handler_reads_a_store_and_is_told_while_that_is_not_full() {
    fn needs_its_secret(
        review: Review<ConfigMap>,
    ) -> Result<Verdict, Box<dyn std::error::Error + Send + Sync>> {
        if review.new.name_any() == "undeclared" {
            review.request.store::<Pod>()?;
        }
        let secrets = review.request.store::<Secret>()?.namespace(&review.request.namespace);
        Ok(secrets
            .get(&review.new.name_any())?
            .map_or(deny("metadata.name", "no such Secret"), |_| allow()))
    }
    let installed = Installed::new(|| {
        Webhooks::new().reads(Source::<Secret>::all()).validate(needs_its_secret)
    })
    .await;
    let held = installed.proxy.inject(Match::list("secrets"), Fault::HoldReply);
    let _replica = installed.start().await;
    installed.refusal(config_map("a"), "the source of Secret is being listed").await;
    held.remove();
    installed.refusal(config_map("a"), "no such Secret").await;
    installed.create(json!({"kind": "Secret", "metadata": {"name": "a"}})).await;
    super::until_ok(|| installed.try_create(config_map("a"), false)).await;
    installed.refusal(config_map("undeclared"), "add it with `Webhooks::reads`").await;
}

#[tokio::test]
async fn with_no_replica_only_the_operators_own_objects_are_let_in() {
    let webhooks = || {
        Webhooks::new()
            .mutate(|_: &mut Pod| {})
            .validate(|_: Review<Secret>| deny("", "never"))
            .validate(|_: Review<ConfigMap>| deny("", "never"))
    };
    let installed = Installed::new(webhooks).await;
    installed.refusal(pod("other", json!({})), "failed calling webhook").await;
    installed
        .refusal(json!({"kind": "Secret", "metadata": {"name": "a"}}), "failed calling webhook")
        .await;

    let template = &installed.get("Deployment", &installed.namespace).await["spec"]["template"];
    let metadata = json!({"generateName": "own-", "labels": template["metadata"]["labels"]});
    installed.create(json!({"kind": "Pod", "metadata": metadata, "spec": template["spec"]})).await;
    installed.create(json!({"kind": "ConfigMap", "metadata": {"name": "kube-root-ca.crt"}})).await;
    let draft = format!("{}-", installed.serving.service);
    installed.create(json!({"kind": "Secret", "metadata": {"generateName": draft}})).await;
    installed.run().await;
}

#[test]
fn declarations_that_cannot_work_are_refused() {
    let why = |webhooks: Webhooks| {
        webhooks.objects(&trueup::Installation::new("a"), &[]).unwrap_err().to_string()
    };
    let hook = || Hook::new(|_: Review<Pod>| allow());
    assert!(why(Webhooks::new().validate(hook().on([Operation::Delete]))).contains("not [Delete]"));
    assert!(
        why(Webhooks::new().validate(hook().timeout(std::time::Duration::from_secs(31))))
            .contains("from 1 to 30")
    );
    assert!(
        why(Webhooks::new().reads(Source::<Pod>::all()).reads(Source::<Pod>::all()))
            .contains("two stores")
    );
}

#[tokio::test]
async fn a_validator_sees_a_scale_as_an_update_of_the_objects_that_it_selects() {
    use k8s_openapi::api::apps::v1::Deployment;
    use kube::{CustomResourceExt, api::Patch};
    use trueup_controllers::pod_set::PodSet;

    let most =
        |replicas: i64| if replicas > 50 { deny("spec.replicas", "at most 50") } else { allow() };
    let webhooks = move || {
        let of_deployments = move |review: Review<Deployment>| {
            most(review.new.spec.unwrap().replicas.unwrap().into())
        };
        Webhooks::new()
            .validate(Hook::new(of_deployments).matching("guarded".parse().unwrap()))
            .validate(move |review: Review<PodSet>| most(review.new.spec.replicas.into()))
    };
    let installed = Installed::with(webhooks, &[], |all| all.crds.push(PodSet::crd())).await;
    let _replica = installed.run().await;
    for (name, labels) in [("guarded", json!({"guarded": ""})), ("free", json!({}))] {
        let template = pod(name, json!({"app": name}));
        let template = json!({"metadata": template["metadata"], "spec": template["spec"]});
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
        let deployment = json!({"kind": "Deployment", "metadata": {"name": name, "labels": labels}, "spec": spec});
        super::until_ok(|| installed.try_create(deployment.clone(), false)).await;
    }
    super::until_ok(|| installed.try_create(crate::pod_set("guarded", 1), false)).await;

    let scale = async |kind, name, replicas: u8| {
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        let scaled = installed.api(kind).patch_scale(name, &Default::default(), &patch).await;
        scaled.map(drop).map_err(|error| error.to_string())
    };
    for kind in ["Deployment", "PodSet"] {
        let is_denied = |scaled: &Result<(), String>| {
            scaled.as_ref().is_err_and(|why| why.contains("at most 50"))
        };
        _ = eventually(|| scale(kind, "guarded", 51), is_denied).await.unwrap();
        scale(kind, "guarded", 50).await.unwrap();
    }
    scale("Deployment", "free", 51).await.unwrap();
}
