//! `trueup run` and `trueup why`.

use serde_json::{Value, json};
use trueup_testkit::{Fault, Match};
use trueup_tests::{Endpoint, Rig, root};

use crate::{finish, operate, operate_in, trueup, until_printed};

#[tokio::test]
async fn a_mistake_gets_an_error_that_names_it() {
    let folder = tempfile::tempdir().unwrap();
    let (nobody, [missing, garbled, unreachable]) = (
        Endpoint::unused().metrics(),
        ["missing", "garbled", "unreachable"].map(|name| folder.path().join(name)),
    );
    std::fs::write(&garbled, "clusters: [").unwrap();
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{nobody}")}}],
    });
    std::fs::write(&unreachable, kubeconfig.to_string()).unwrap();
    let run = ["run", "--metrics-bind-address=0", "--health-probe-bind-address=0"];
    let with = |flag: &'static str| [&run[..], &[flag]].concat();
    let address = nobody.to_string();
    for (kubeconfig, args, complaint) in [
        (&missing, run.to_vec(), missing.to_str().unwrap()),
        (&garbled, run.to_vec(), "failed to parse kubeconfig"),
        (&unreachable, run.to_vec(), &format!("cannot reach the API server at {nobody}")),
        (&unreachable, run.to_vec(), "Connection refused"),
        (&unreachable, with("--context=other"), "other"),
        (&unreachable, with("--controllers=podset,podsit"), "invalid value 'podsit'"),
        (&unreachable, with("--namespace=Shop"), r#""Shop" is not a valid namespace"#),
        (
            &unreachable,
            vec!["run", "--metrics-bind-address=8080"],
            "expected host:port, :port or 0",
        ),
        (&unreachable, vec!["why", "web"], "expected KIND/NAME"),
        (
            &unreachable,
            vec!["why", "podset/web", "--address", &address],
            "cannot reach an operator",
        ),
        (&unreachable, vec!["trace", "pods", "-l", "a b"], "invalid label selector"),
        (&unreachable, vec!["trace", "pods"], "Connection refused"),
    ] {
        let (code, output) = finish(&trueup(kubeconfig, &args)).await;
        assert!(
            code != Some(0) && output.contains(complaint) && !output.contains('\x1b'),
            "{args:?}: {output}"
        );
    }
}

#[tokio::test]
async fn sigterm_lets_the_running_pass_finish_and_logs_can_be_json() {
    let rig = Rig::new().await;
    let (mut process, _) =
        operate(rig.proxy.kubeconfig(), &["-n", &rig.namespace, "--log-format=json"]).await;
    let first = rig.proxy.inject(Match::create("pods").first(1), Fault::HoldReply);
    rig.create(root("PodSet", "web", json!({"replicas": 3}))).await;
    first.until_hits(1).await.unwrap();
    process.terminate();
    until_printed(&process, "stopping").await;
    first.remove();

    assert_eq!(process.wait().await.unwrap().code(), Some(0));
    assert_eq!(rig.get("PodSet", "web").await["status"]["replicas"], 3);
    assert!(
        process.output().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()),
        "{}",
        process.output()
    );
}

#[tokio::test]
async fn why_and_the_metrics_tell_what_ran_and_for_what_cause() {
    let rig = Rig::new().await;
    let (_process, endpoint) = operate_in(&rig, "podset").await;
    rig.create(root("PodSet", "web", json!({"replicas": 2}))).await;
    rig.until_status("PodSet", "web", json!({"replicas": 2})).await;
    let pod = rig.names("Pod").await.remove(0);
    rig.poke("Pod", &pod).await;
    rig.set_ready("Pod", &pod, true).await;
    rig.until_status("PodSet", "web", json!({"readyReplicas": 1})).await;
    endpoint.until_rest().await;

    let address = endpoint.metrics().to_string();
    let why = async |args: &[&str]| {
        finish(trueup("unused", &["why", "--address", &address]).args(args)).await
    };
    let (code, table) = why(&["PodSet/web"]).await;
    println!("{table}");
    let created = format!("create pods/{pod}: 201 Created");
    for expected in [
        &created,
        "changed by tester",
        "status.conditions[type=Ready].status",
        "those it owns",
        "without waking it: 1",
    ] {
        assert!(code == Some(0) && table.contains(expected), "{expected}");
    }
    let reports: Value = serde_json::from_str(
        &why(&["podsets.trueup.dev/web", "-n", &rig.namespace, "-o", "json"]).await.1,
    )
    .unwrap();
    assert_eq!(reports[0]["passes"][1]["causes"][0]["manager"], "tester");
    assert!(
        why(&["podset/web", "-n", "other"])
            .await
            .1
            .contains("knows no podset/web in namespace other")
    );
    assert!(why(&["app/web"]).await.1.contains("the kinds are PodSet"));

    for (series, value) in [
        (r#"controller_runtime_reconcile_total{controller="podset",result="success"}"#, 2.0),
        (r#"controller_runtime_reconcile_time_seconds_count{controller="podset"}"#, 2.0),
        (r#"controller_runtime_max_concurrent_reconciles{controller="podset"}"#, 16.0),
        (r#"workqueue_adds_total{controller="podset",name="podset"}"#, 2.0),
        (r#"rest_client_requests_total{code="201""#, 2.0),
        ("trueup_absorbed_events_total", 1.0),
        ("trueup_store_objects", 3.0),
    ] {
        assert_eq!(endpoint.metric(series).await, value, "{series}");
    }
    assert_eq!(
        rig.get("Pod", &pod).await["metadata"]["managedFields"]
            .to_string()
            .matches(r#""manager":"trueup""#)
            .count(),
        1
    );
}

#[tokio::test]
async fn why_fits_the_terminal_and_leaves_nothing_out() {
    let rig = Rig::new().await;
    let (_process, endpoint) = operate_in(&rig, "podset").await;
    let name = "w".repeat(200);
    let spec = json!({"containers": [{"name": "Not a name", "image": "busybox"}]});
    rig.create(root("PodSet", &name, json!({"template": {"spec": spec}}))).await;
    rig.until_status("PodSet", &name, json!({"replicas": 0})).await;
    endpoint.until_rest().await;

    let (object, address) = (format!("podset/{name}"), endpoint.metrics().to_string());
    for (columns, width) in [("", 80), ("40", 40), ("132", 132)] {
        let mut why = trueup("unused", &["why", &object, "--address", &address]);
        let (_, output) = finish(why.env("COLUMNS", columns)).await;
        assert_eq!(output.lines().map(|line| line.chars().count()).max(), Some(width), "{output}");
        let joined: String = output.split_whitespace().collect();
        assert!(joined.contains(&format!("{name}addedby")) && joined.contains("422"), "{output}");
    }
}
