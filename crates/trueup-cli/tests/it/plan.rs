//! `trueup plan`, as a user runs it.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use serde_json::{Value, json};
use trueup_testkit::{ControlPlane, PodState, Process, eventually};
use trueup_tests::{Rig, root};

use crate::{finish, operate_in, trueup, until_printed};

const RUN: [&str; 4] = [
    env!("CARGO_BIN_EXE_trueup"),
    "run",
    "--metrics-bind-address=0",
    "--health-probe-bind-address=0",
];
const PASSWORD: &str = "correct horse";

/// Many containers allow none.
fn has_sandbox() -> bool {
    Command::new("unshare").args(["-rn", "true"]).output().is_ok_and(|it| it.status.success())
}

fn command(kubeconfig: &Path, options: &[&str], operator: &[&str]) -> Command {
    let mut command = trueup(kubeconfig, &["plan", "--quiet-period=2s"]);
    command.args((!has_sandbox()).then_some("--allow-network"));
    command.args(options).arg("--").args(operator);
    command
}

/// Checks the exit status, and returns the plan.
async fn plan(mut command: Command, status: i32) -> String {
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    let [plan, progress] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(output.status.code(), Some(status), "{plan}{progress}");
    assert!(!(progress + &plan).contains(PASSWORD), "{plan}");
    plan
}

/// An operator that runs these lines once, with `k` for kubectl, and then rests.
fn script(rig: &Rig, lines: &str) -> String {
    let (kubectl, namespace) = (rig.plane.kubectl().display(), &rig.namespace);
    format!(
        r#"k() {{ "{kubectl}" --cache-dir= -n {namespace} "$@"; }}; {lines}; k get secrets --watch"#
    )
}

fn workload(kind: &str, name: &str) -> Value {
    let (labels, pod) = (json!({"app": name}), trueup_tests::pod("", json!({})));
    let template = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
    json!({"kind": kind, "metadata": {"name": name}, "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}})
}

#[tokio::test]
async fn a_settled_operator_plans_nothing_and_an_edit_shows_what_it_would_do() {
    let folder = tempfile::tempdir().unwrap();
    let [policy, log] = ["policy", "log"].map(|name| folder.path().join(name));
    let rules = json!([{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}]);
    let audited = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules});
    fs::write(&policy, audited.to_string()).unwrap();
    let plane = ControlPlane::builder()
        .crds(trueup_controllers::crds())
        .api_server_flag(format!("--audit-policy-file={}", policy.display()))
        .api_server_flag(format!("--audit-log-path={}", log.display()));
    let rig = Rig::on(plane.start().await.unwrap()).await;
    let (_nodes, operator) = (rig.nodes(PodState::Ready).await, operate_in(&rig, "podset").await);
    rig.create(root("PodSet", "web", json!({"replicas": 2}))).await;
    rig.until_status("PodSet", "web", json!({"readyReplicas": 2})).await;
    drop(operator);

    rig.grant(true, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])).await;
    let source = rig.plane.service_account(&rig.namespace, "operator").await.unwrap();
    let settled =
        plan(command(source.kubeconfig(), &["-n", &rig.namespace, "--status"], &RUN), 0).await;
    assert!(settled.ends_with("No changes.\n") && !settled.contains("update"), "{settled}");

    let edit = folder.path().join("edit.yaml");
    fs::write(&edit, "\u{feff}apiVersion: trueup.dev/v1alpha1\r\nkind: PodSet\r\nmetadata: {name: web}\r\nspec: {replicas: 3}\r\n").unwrap();
    let options = ["-n", &rig.namespace, "--json", "-f", edit.to_str().unwrap()];
    let grown: Value =
        serde_json::from_str(&plan(command(source.kubeconfig(), &options, &RUN), 1).await).unwrap();
    let changes = grown["changes"].as_array().unwrap().iter();
    let changes = Value::from_iter(changes.map(|it| json!([it["action"], it["kind"]])));
    assert_eq!(grown["verdict"], "changes");
    assert_eq!(changes, json!([["create", "Pod"], ["update", "PodSet"]]));
    let verb = |line| serde_json::from_str::<Value>(line).unwrap()["verb"].to_string();
    let log = fs::read_to_string(log).unwrap();
    assert_eq!(
        BTreeSet::from_iter(log.lines().map(verb)),
        [r#""get""#.into(), r#""list""#.into()].into()
    );
}

#[tokio::test]
async fn every_sort_of_harm_comes_first_and_no_secret_is_shown() {
    let rig = Rig::new().await;
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let owner = rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "owner"}})).await;
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]}]);
    for object in [
        workload("StatefulSet", "labelled"),
        workload("Deployment", "selected"),
        workload("Deployment", "bounced"),
        workload("StatefulSet", "renamed"),
        trueup_tests::pod("single", json!({})),
        json!({"kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": PASSWORD}}),
        json!({"kind": "Secret", "metadata": {"name": "owned", "ownerReferences": owners}}),
        json!({"kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim}),
        json!({"kind": "PersistentVolumeClaim", "metadata": {"name": "kept"}, "spec": claim}),
        json!({"kind": "Service", "metadata": {"name": "db"}, "spec": {"selector": {"app": "a"}, "ports": [{"port": 1}]}}),
        json!({"kind": "ConfigMap", "metadata": {"name": "remade"}}),
    ] {
        rig.create(object).await;
    }
    let never = "--schedule=0 0 29 2 *";
    rig.kubectl(&["-n", &rig.namespace, "create", "cronjob", "backup", "--image=x", never]).await;
    let lines = format!(
        r#"k patch sts labelled -p '{{"spec":{{"template":{{"metadata":{{"labels":{{"version":"2"}}}}}}}}}}'
        k patch deploy selected -p '{{"spec":{{"selector":{{"matchLabels":{{"new":"yes"}}}},"template":{{"metadata":{{"labels":{{"new":"yes"}}}}}}}}}}'
        k scale deploy bounced --replicas=0; k scale deploy bounced --replicas=2
        k get sts renamed -o yaml | sed 's/name: renamed/name: new-name/' | k create -f -; k delete sts renamed
        k set image pod/single main=other
        k patch sts labelled -p '{{"spec":{{"persistentVolumeClaimRetentionPolicy":{{"whenScaled":"Delete"}}}}}}'
        k patch pvc kept -p '{{"metadata":{{"ownerReferences":[{{"apiVersion":"v1","kind":"Service","name":"db","uid":"'$(k get svc db -o jsonpath={{.metadata.uid}})'"}}]}}}}'
        k patch cronjob backup -p '{{"spec":{{"suspend":true}}}}'
        k patch secret db -p '{{"stringData":{{"password":"{PASSWORD} battery"}}}}'
        k delete pvc data --wait=false; k delete cm owner remade
        k create cm remade --from-literal="leak={PASSWORD}" --from-literal="escape=$(printf '\033[2J')"
        k patch svc db -p '{{"spec":{{"selector":{{"app":"b"}}}}}}'"#
    );
    let printed = plan(
        command(
            rig.plane.kubeconfig(),
            &["-n", &rig.namespace],
            &["sh", "-c", &script(&rig, &lines)],
        ),
        3,
    )
    .await;
    let printed = printed.replace(&format!("{}/", rig.namespace), "");
    let expected = [
        "What hurts:",
        "PersistentVolumeClaim data is deleted",
        "PersistentVolumeClaim kept is now deleted when its new owner is",
        "Secret owned is deleted",
        "StatefulSet labelled no longer retains its data, for spec.persistentVolumeClaimRetentionPolicy.whenScaled",
        "StatefulSet renamed is deleted",
        "ConfigMap owner is deleted",
        "ConfigMap remade is deleted and made again",
        "Secret db loses the value of data.password",
        "Pod single restarts, for spec.containers[name=main].image",
        "StatefulSet labelled restarts its pods, for spec.template.metadata.labels.version",
        "Deployment bounced is scaled down from 2 to 0",
        "CronJob backup is suspended",
        "Service db leads to other pods, for spec.selector.app",
        r#"refused: patch deployments selected: Deployment.apps "selected" is invalid: spec.selector"#,
    ];
    for (line, expected) in printed.lines().zip(expected) {
        assert!(line.trim().starts_with(expected), "{expected}:\n{printed}");
    }
    assert!(
        printed.contains("create StatefulSet new-name")
            && printed.contains(r#"+ data.leak: "(hidden)""#),
        "{printed}"
    );
    assert!(!printed.contains('\u{1b}') && !printed.contains("Y29ycmVjd"), "{printed}");
}

#[tokio::test]
async fn what_edits_do_and_what_is_undone_are_shown_too() {
    let (rig, folder) = (Rig::new().await, tempfile::tempdir().unwrap());
    let crd = |fields: Value| {
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}]);
        let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": versions});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.example.com"}, "spec": spec})
    };
    let object = |version, kind, name, rest| {
        let mut object = object(version, kind, name, rest);
        object["metadata"]["namespace"] = rig.namespace.clone().into();
        object
    };
    let secret = |password: &str| {
        object("v1", "Secret", "db", json!({"stringData": {"password": password}}))
    };
    let settings = format!("{}fsync=on", "# nothing\n".repeat(50));
    let source = [
        crd(json!({"backup": {"type": "string"}, "size": {"type": "integer"}})),
        object("example.com/v1", "Widget", "kept", json!({"spec": {"backup": "daily", "size": 3}})),
        object("v1", "ConfigMap", "db", json!({"data": {"url": PASSWORD, "settings": settings}})),
        secret(PASSWORD),
    ];
    let map = object(
        "v1",
        "ConfigMap",
        "db",
        json!({"data": {"url": "none", "settings": settings.replace("=on", "=off")}}),
    );
    let edits = [crd(json!({"size": {"type": "integer"}})), secret("rotated"), map];
    let [source, edits] = [("source", &source[..]), ("edits", &edits)].map(|(name, items)| {
        let file = folder.path().join(name).display().to_string();
        fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())
            .unwrap();
        file
    });
    let operator = script(&rig, "k get widgets; k create job wipe --image=x; k delete job wipe");
    let run = |options: &[&str]| command(Path::new(""), options, &["sh", "-c", &operator]);
    let printed = plan(run(&["--from", &source, "-f", &edits]), 3).await;
    for part in [
        "kept loses spec.backup",
        "db loses the value of data.password",
        "temporary Job",
        "fsync=on\" -> ...",
    ] {
        assert!(printed.contains(part), "{part}:\n{printed}");
    }
    let (status, printed) = finish(&run(&["--from", &source, "-n", "mistyped"])).await;
    assert!(
        status == Some(2) && printed.contains("nothing in the namespace \"mistyped\""),
        "{printed}"
    );
}

/// The plan of a script for a dump of these objects, each of which is in a subfolder of its own.
async fn plan_of_dump(objects: Value, lines: &str, status: i32) -> String {
    let (rig, folder) = (Rig::new().await, tempfile::tempdir().unwrap());
    for (number, mut object) in objects.as_array().unwrap().iter().cloned().enumerate() {
        object["metadata"]["uid"] = format!("uid-{number}").into();
        if object["kind"] != "CustomResourceDefinition" {
            object["metadata"]["namespace"] = rig.namespace.clone().into();
        }
        let subfolder = folder.path().join(number.to_string());
        fs::create_dir(&subfolder).unwrap();
        fs::write(subfolder.join("object.json"), object.to_string()).unwrap();
    }
    let (options, operator) = (["--from", folder.path().to_str().unwrap()], script(&rig, lines));
    let printed = plan(command(Path::new(""), &options, &["sh", "-c", &operator]), status).await;
    printed.replace(&format!("{}/", rig.namespace), "")
}

fn object(api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    (rest["apiVersion"], rest["kind"]) = (api_version.into(), kind.into());
    rest["metadata"]["name"] = name.into();
    rest
}

#[tokio::test]
async fn harms_that_change_no_template_and_delete_nothing_alive_are_shown_too() {
    let held = |kind, name, field: &str, value| {
        let mut held = object("apps/v1", kind, name, workload(kind, name));
        (held["spec"][field], held["status"]) = (value, json!({"replicas": 2}));
        held
    };
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "x"}]});
    let (long_ago, port) = ("2020-01-01T00:00:00Z", json!({"port": 1, "nodePort": 30001}));
    let going = json!({"deletionTimestamp": long_ago, "finalizers": ["example.com/keep"]});
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let crd = json!({
        "group": "example.com", "scope": "Namespaced", "names": {"kind": "IPAddress", "plural": "ipaddresses"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    let objects = json!([
        held(
            "StatefulSet",
            "partitioned",
            "updateStrategy",
            json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 2}})
        ),
        held("Deployment", "paused", "paused", json!(true)),
        object(
            "batch/v1",
            "Job",
            "init",
            json!({"spec": {"template": {"spec": pod}}, "status": {"completionTime": long_ago}})
        ),
        object("v1", "PersistentVolumeClaim", "data", json!({"metadata": going, "spec": claim})),
        object(
            "v1",
            "Service",
            "db",
            json!({"spec": {
                "type": "LoadBalancer", "ports": [port], "clusterIP": "fd12::1", "clusterIPs": ["fd12::1"], "ipFamilies": ["IPv6"],
            }})
        ),
        object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "ipaddresses.example.com",
            json!({"spec": crd})
        ),
        object("example.com/v1", "IPAddress", "taken", json!({})),
        object("v1", "Secret", "db", json!({"data": {"user": "c3ZjdXNlcjc3"}})),
    ]);
    let lines = r#"k patch sts partitioned -p '{"spec":{"updateStrategy":{"rollingUpdate":{"partition":0}}}}'
        k rollout resume deploy paused; k delete job init; k create job init --image=y
        k patch pvc data --type=merge -p '{"metadata":{"finalizers":null}}'
        k patch svc db -p '{"spec":{"type":"NodePort"}}'; k delete ipaddresses.example.com taken
        k create cm rights --from-literal=svcuser77=rw"#;
    let printed = plan_of_dump(objects, lines, 3).await;
    let expected = [
        "What hurts:",
        "PersistentVolumeClaim data was held back from deletion, and now goes",
        "IPAddress taken is deleted",
        "Job init is deleted and made again, so it runs again",
        "Deployment paused restarts its pods, for a rollout that was held back",
        "StatefulSet partitioned restarts its pods, for a rollout that was held back",
        "Service db no longer has a load balancer",
        "",
    ];
    assert_eq!(Vec::from_iter(printed.lines().take(8).map(str::trim)), expected, "{printed}");
    assert!(printed.contains("+ data.(hidden)") && !printed.contains("svcuser77"), "{printed}");
}

#[tokio::test]
async fn objects_that_are_left_out_for_want_of_their_crd_leave_no_verdict() {
    let objects = [("example.com/v1", "Widget"), ("v1", "ConfigMap")]
        .map(|(version, kind)| object(version, kind, "a", json!({})));
    let printed = plan_of_dump(json!(objects), "k get widgets; k get cm", 2).await;
    assert!(printed.contains("example.com were left out: give their CRDs with -f"), "{printed}");
}

#[tokio::test]
async fn an_operator_that_deletes_all_that_it_looks_at_has_looked() {
    let rig = Rig::new().await;
    rig.create(root("PodSet", "web", json!({"replicas": 0}))).await;
    let operator = script(&rig, "k get podsets; k delete podset web");
    plan(command(rig.plane.kubeconfig(), &["-n", &rig.namespace], &["sh", "-c", &operator]), 3)
        .await;
}

#[tokio::test]
async fn an_operator_that_crashes_never_rests_strays_or_never_looks_gets_no_verdict() {
    let rig = Rig::new().await;
    rig.create(root("PodSet", "web", json!({"replicas": 0}))).await;
    let restless = script(
        &rig,
        "while k annotate podset web --overwrite at=$(date +%s%N); do sleep 0.3; done",
    );
    let straying = script(&rig, "k get podsets; k -n default create deployment db --image=x");
    for (operator, complaint) in [
        (
            &["sh", "-c", "echo no licence; exit 7"][..],
            "ended (exit status: 7) before it came to rest",
        ),
        (&["sh", "-c", &restless], "never came to rest"),
        (&["sh", "-c", &straying], "add `-n default`"),
        (&[&RUN[..], &["--namespace=elsewhere"]].concat(), "never looked at the objects"),
    ] {
        let printed = plan(
            command(rig.plane.kubeconfig(), &["-n", &rig.namespace, "--timeout=7s"], operator),
            2,
        )
        .await;
        assert!(printed.contains(complaint) && !printed.contains("No changes"), "{printed}");
    }
}

#[tokio::test]
async fn kinds_that_could_not_be_read_are_named() {
    let rig = Rig::new().await;
    rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "a"}})).await;
    rig.grant(false, json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}]))
        .await;
    let reader = rig.plane.service_account(&rig.namespace, "operator").await.unwrap();
    let printed =
        plan(command(reader.kubeconfig(), &[], &["sh", "-c", &script(&rig, "k get cm")]), 2).await;
    for part in ["uses secrets, which couldn't be copied (forbidden)", "deployments.apps, "] {
        assert!(printed.contains(part), "{part}:\n{printed}");
    }
}

#[tokio::test]
async fn the_operator_cannot_reach_the_source_unless_the_user_agrees() {
    let rig = Rig::new().await;
    rig.create(json!({"kind": "ConfigMap", "metadata": {"name": "a"}})).await;
    let at_source = format!("k --kubeconfig {} delete cm a", rig.plane.kubeconfig().display());
    let operator = script(
        &rig,
        &format!("{at_source}; k --server https://billing.invalid get --raw /; k get cm"),
    );
    let options =
        ["plan", "--quiet-period=2s", "-n", &rig.namespace, "--", "/bin/sh", "-c", &operator];

    let mut without = trueup(rig.plane.kubeconfig(), &options);
    let (status, printed) = finish(without.env("PATH", "/nowhere")).await;
    assert!(status == Some(2) && printed.contains("give --allow-network"), "{printed}");
    let (status, said) =
        if has_sandbox() { (0, "tried to reach: billing.invalid\n") } else { (2, "") };
    let mut with = trueup(rig.plane.kubeconfig(), &options);
    with.env("HTTPS_PROXY", "http://127.0.0.1:1");
    let printed = plan(with, status).await;
    assert!(printed.contains(said), "{printed}");
    assert!(rig.names("ConfigMap").await.contains(&"a".into()));
}

#[tokio::test]
async fn this_release_does_nothing_destructive_to_what_the_last_one_stored() {
    let folder = tempfile::tempdir().unwrap();
    let (stored, crds) = (
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/system/stored-by-efb17bd.jsonl"),
        folder.path().join("crds.yaml"),
    );
    fs::write(&crds, trueup("", &["crds"]).output().unwrap().stdout).unwrap();
    let printed =
        plan(command(Path::new(""), &["--from", stored, "-f", crds.to_str().unwrap()], &RUN), 1)
            .await;
    assert!(
        printed.contains("trueup.dev/child-of") && printed.contains("0 to replace, 0 to delete"),
        "{printed}"
    );
}

#[tokio::test]
async fn the_copy_is_private_and_goes_however_the_command_ends() {
    let (rig, folder) = (Rig::new().await, tempfile::tempdir().unwrap());
    let mut command = command(rig.plane.kubeconfig(), &["-n", &rig.namespace], &["sleep", "600"]);
    let mut process = Process::spawn(command.env("TMPDIR", folder.path())).unwrap();
    until_printed(&process, "starting the operator").await;
    let modes = async || {
        let entries =
            fs::read_dir(&folder).unwrap().filter_map(|entry| entry.ok()?.metadata().ok());
        Vec::from_iter(entries.map(|it| std::os::unix::fs::MetadataExt::mode(&it) & 0o777))
    };
    assert_eq!(modes().await, [0o700]);
    process.terminate();
    eventually(modes, Vec::is_empty).await.unwrap();
}
