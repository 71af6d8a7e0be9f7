//! Members that follow kubeconfig Secrets.

use serde_json::{Value, json};
use trueup::ClusterSecrets;
use trueup_testkit::{Access, Fault, Match};
use trueup_tests::{Operator, Rig};

use super::{
    Cx, Findings,
    clusters::{pair, synced},
    root,
};
use crate::examples::config_sync;

const LABEL: &str = "cluster.x-k8s.io/cluster-name";

fn secret(name: &str, cluster: &str, kubeconfig: &str) -> Value {
    json!({"kind": "Secret", "metadata": {"name": name, "labels": {LABEL: cluster}}, "stringData": {"value": kubeconfig}})
}

fn kubeconfig(access: &Access) -> String {
    std::fs::read_to_string(access.kubeconfig()).unwrap()
}

fn start(home: &Rig, trusted: bool, controller: trueup::Controller) -> Operator {
    let mut settings = home.settings();
    settings.cluster_secrets.insert(ClusterSecrets::new(LABEL.parse().unwrap())).trusted = trusted;
    Operator::start(at_home(home), settings, [controller])
}

/// As in a pod of the rig's namespace.
fn at_home(home: &Rig) -> kube::Config {
    let mut config = home.proxy.config();
    config.default_namespace = home.namespace.clone();
    config
}

fn members(cx: &Cx) -> Result<String, trueup::Error> {
    Ok(format!("{:?}", cx.clusters()?))
}

#[tokio::test]
async fn a_member_joins_changes_its_credentials_and_leaves_with_its_secret() {
    let (home, member) = pair().await;
    let operator = start(&home, false, config_sync::controller());
    home.create(synced("app", "one")).await;
    // As an editor on Windows would have saved it.
    let saved = format!("\u{feff}{}", kubeconfig(member.proxy.access()).replace('\n', "\r\n"));
    home.create(secret("edge-kubeconfig", "edge", &saved)).await;
    member.until("ConfigMap", "app", |copy| copy["data"]["k"] == "one").await;
    let up = format!(r#"trueup_cluster_up{{cluster="{}/edge"}}"#, home.namespace);
    assert_eq!(operator.metric(&up).await, 1.0);

    let renewed = member.plane.proxy().await.unwrap();
    home.patch(
        "Secret",
        "edge-kubeconfig",
        json!({"stringData": {"value": kubeconfig(renewed.access())}}),
    )
    .await;
    renewed.until_forwarded(Match::list("configmaps"), 1).await.unwrap();
    home.patch("ConfigMap", "app", json!({"data": {"k": "two"}})).await;
    member.until("ConfigMap", "app", |copy| copy["data"]["k"] == "two").await;
    assert_eq!([&member.proxy, &renewed].map(|proxy| proxy.count(Match::writes())), [1, 1]);

    home.delete("Secret", "edge-kubeconfig").await;
    operator.until_metric(&up, |up| up == 0.0).await;
    assert!(member.get("ConfigMap", "app").await.is_object());
}

#[tokio::test]
async fn no_pass_is_told_the_members_before_the_secrets_are_read_and_other_secrets_are_none() {
    let (home, findings) = (Rig::new().await, Findings::default());
    for name in ["edge-kubeconfig", "edge-user-kubeconfig", "edge-ca"] {
        home.create(secret(name, "edge", &kubeconfig(home.plane.access()))).await;
    }
    home.create(root("root")).await;
    let slow = home.proxy.inject(Match::list("secrets"), Fault::HoldRequest);
    let _operator = start(&home, false, findings.controller(members));
    findings.until("is being listed").await;
    slow.remove();
    findings.until(&format!(r#"["{}/edge"]"#, home.namespace)).await;
    assert!(!findings.all().contains(&"[]".into()));
}

#[tokio::test]
async fn a_kubeconfig_may_name_no_program_or_file_unless_trusted_and_is_never_quoted() {
    let (home, folder) = (Rig::new().await, tempfile::tempdir().unwrap());
    let (ran, token_file) = (folder.path().join("ran"), folder.path().join("token"));
    std::fs::write(&token_file, home.proxy.access().token()).unwrap();
    let with = |part: &str, fields: Value| {
        let mut config: Value = serde_saphyr::from_str(&kubeconfig(home.proxy.access())).unwrap();
        config["users"][0]["user"] = json!({});
        config[format!("{part}s")][0][part]
            .as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        config.to_string()
    };
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [ran], "interactiveMode": "Never"});
    let provider = json!({"name": "gcp", "config": {"cmd-path": "touch", "cmd-args": ran}});
    let cases = [
        ("exec", with("user", json!({"exec": exec})), "has `exec`"),
        ("provider", with("user", json!({"auth-provider": provider})), "has `auth-provider`"),
        ("token", with("user", json!({"tokenFile": token_file})), "has `tokenFile`"),
        ("key", with("user", json!({"client-key": token_file})), "has `client-key`"),
        (
            "cert",
            with("user", json!({"client-certificate": token_file})),
            "has `client-certificate`",
        ),
        (
            "ca",
            with("cluster", json!({"certificate-authority": token_file})),
            "has `certificate-authority`",
        ),
        ("broken", "users:\n- name: a\n  user: {token: hunter2\n".into(), "failed to parse"),
        ("mistyped", "users: hunter2".into(), "failed to parse"),
        ("empty", String::new(), "current context"),
    ];
    for (name, text, _) in &cases {
        home.create(secret(&format!("{name}-kubeconfig"), name, text)).await;
    }
    let idle = || Findings::default().controller(members);
    let operator = start(&home, false, idle());
    for (name, ..) in &cases {
        operator.until_readiness(200, &format!("/{name}: ")).await;
    }
    let (_, text) = operator.probe("/readyz").await.unwrap();
    for (name, _, reason) in &cases {
        assert!(
            text.lines().any(|line| line.contains(&format!("/{name}: ")) && line.contains(reason)),
            "{name}: {text}"
        );
    }
    assert!(!text.contains("hunter2") && !ran.exists(), "{text}");

    let trusting = start(&home, true, idle());
    trusting
        .until_metric(
            &format!(r#"trueup_cluster_up{{cluster="{}/token"}}"#, home.namespace),
            |up| up == 1.0,
        )
        .await;
    assert!(ran.exists());
}

#[tokio::test]
async fn only_the_operators_namespace_or_those_that_were_named_can_add_a_member() {
    let (home, tenant) = (Rig::new().await, Rig::new().await);
    home.create(root("root")).await;
    for rig in [&home, &tenant] {
        rig.create(secret("edge-kubeconfig", "edge", &kubeconfig(home.plane.access()))).await;
    }
    for (named, trusted) in [(vec![], &home), (vec![tenant.namespace.clone()], &tenant)] {
        let (mut settings, findings) = (home.settings(), Findings::default());
        settings.namespaces.push(tenant.namespace.clone());
        settings.leader_election = tenant.candidate_settings().leader_election;
        settings.leader_election.as_mut().unwrap().name = trusted.namespace.clone();
        settings.cluster_secrets.insert(ClusterSecrets::new(LABEL.parse().unwrap())).namespaces =
            named;
        let _operator = Operator::start(at_home(&home), settings, [findings.controller(members)]);
        findings.until(&format!(r#"["{}/edge"]"#, trusted.namespace)).await;
    }
}

#[tokio::test]
async fn a_new_token_is_used_with_no_new_list() {
    let (home, member) = pair().await;
    let operator = start(&home, false, config_sync::controller());
    home.create(synced("app", "one")).await;
    let first = kubeconfig(member.proxy.access());
    home.create(secret("edge-kubeconfig", "edge", &first)).await;
    member.until("ConfigMap", "app", |copy| copy["data"]["k"] == "one").await;
    operator.until_rest().await;
    let lists = || {
        member
            .proxy
            .count(Match::list("configmaps").when(|list| list.query("fieldSelector").is_none()))
    };
    let before = lists();

    // Its writes are refused, which shows whose they are.
    member.grant(true, json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch"]}])).await;
    let reader = member.plane.service_account(&member.namespace, "operator").await.unwrap();
    let second = first.replace(member.proxy.access().token(), reader.token());
    home.patch("Secret", "edge-kubeconfig", json!({"stringData": {"value": second}})).await;
    let edit = async || {
        home.patch("ConfigMap", "app", json!({"data": {"k": fastrand::u64(..).to_string()}})).await;
        member.proxy.count(Match::writes().when(|write| write.status == Some(403)))
    };
    trueup_testkit::eventually(edit, |refused| *refused > 0).await.unwrap();
    assert_eq!(lists(), before);
}
