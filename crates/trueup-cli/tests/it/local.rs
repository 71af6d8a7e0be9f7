//! The commands that need no cluster of the user's.

use std::process::Command;

use trueup_testkit::Process;

use crate::{finish, trueup, until_printed};

#[tokio::test]
async fn the_demo_shows_a_surplus_without_trueup_and_none_with_it() {
    let (code, output) = finish(&trueup("unused", &["demo"])).await;
    assert_eq!(code, Some(0), "{output}");
    let rows = output.lines().filter_map(|line| line.trim().strip_prefix("pods created"));
    let created: Vec<Vec<u32>> = rows
        .map(|row| row.split_whitespace().map(|count| count.parse().unwrap()).collect())
        .collect();
    assert!(
        created.len() == 2 && created.iter().all(|row| row[0] > 200 && row[1] == 200),
        "{output}"
    );
}

#[tokio::test]
async fn the_local_cluster_works_as_it_says_and_cleans_up() {
    let mut cluster = Process::spawn(&trueup("unused", &["cluster"])).unwrap();
    let output = until_printed(&cluster, "trueup run").await;
    let [export, kubectl] = ["export", "get podsets"]
        .map(|word| output.lines().find(|line| line.contains(word)).unwrap());
    let (code, listed) =
        finish(Command::new("sh").arg("-c").arg(format!("{export}; {kubectl} --cache-dir="))).await;
    assert!(code == Some(0) && listed.contains("No resources found"), "{listed}");

    let kubectl = kubectl.replace("get podsets", "--cache-dir=");
    let spec =
        r#"{"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}"#;
    let claim = format!(
        r#"{{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {{"name": "a"}}, "spec": {spec}}}"#
    );
    let mount =
        r#"{"spec": {"volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "a"}}]}}"#;
    let script = format!(
        "{export}; echo '{claim}' | {kubectl} create -f - && {kubectl} create job a --image=busybox && \
         {kubectl} run b --image=busybox --overrides='{mount}' && {kubectl} wait pod/b --for=condition=Ready && \
         {kubectl} wait pvc/a --for=jsonpath=.status.phase=Bound && {kubectl} wait job/a --for=condition=Complete"
    );
    let (code, output) = finish(Command::new("sh").arg("-c").arg(script)).await;
    assert_eq!(code, Some(0), "{output}");

    cluster.terminate();
    assert_eq!(cluster.wait().await.unwrap().code(), Some(0));
    let kubeconfig = std::path::Path::new(export.split_once('=').unwrap().1);
    trueup_testkit::eventually(|| async { kubeconfig.exists() }, |exists| !exists).await.unwrap();
}

#[tokio::test]
async fn the_command_describes_itself() {
    for (args, expected) in [
        (&["--version"][..], env!("CARGO_PKG_VERSION")),
        (&["--help"], "Examples:"),
        (&["completions", "bash"], "--leader-elect"),
        (&["crds"], "name: machines.trueup.dev"),
    ] {
        let (code, output) = finish(&trueup("unused", args)).await;
        assert!(code == Some(0) && output.contains(expected), "{args:?}");
        assert!(!output.contains("kube-rs-podset"), "{args:?} offers a hidden command");
    }
}
