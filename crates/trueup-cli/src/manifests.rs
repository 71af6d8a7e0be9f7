//! `trueup manifests`.

use anyhow::Result;
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::Serialize;
use serde_json::{Value, json};
use trueup::{LeaderElection, Selector, Settings};

use crate::{
    run::{Controllers, LEASE},
    terminal,
};

const NAME: &str = "trueup";
const METRICS_PORT: u16 = 8080;
const HEALTH_PORT: u16 = 8081;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  trueup manifests --image example.com/trueup:0.1.0 | kubectl apply -f -"
)]
pub struct Args {
    /// The image to run, as built from the Dockerfile
    #[arg(long, default_value = concat!("trueup:", env!("CARGO_PKG_VERSION")))]
    image: String,
    #[command(flatten)]
    controllers: Controllers,
    /// Watch only this namespace, under a Role; repeat for several [default: all, under a ClusterRole]
    #[arg(short, long = "namespace", value_name = "NAME", value_delimiter = ',')]
    namespaces: Vec<String>,
    /// Watch only the namespaces with these labels, under a ClusterRole
    #[arg(long, value_name = "SELECTOR", conflicts_with = "namespaces")]
    namespace_selector: Option<Selector>,
    /// The namespace of the Deployment, its ServiceAccount and its Lease
    #[arg(long, value_name = "NAME", default_value = "trueup-system")]
    install_namespace: String,
}

pub fn run(args: Args) -> Result<()> {
    let home = &args.install_namespace;
    let mut settings = Settings::default();
    settings.namespaces.clone_from(&args.namespaces);
    settings.namespace_selector.clone_from(&args.namespace_selector);
    settings.leader_election.insert(LeaderElection::new(LEASE)).namespace = Some(home.clone());

    let mut objects: Vec<Value> = trueup_controllers::crds().iter().map(|crd| json!(crd)).collect();
    objects.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}}));
    objects.push(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(NAME, Some(home))}));
    let rules = trueup::rbac::rules(&args.controllers.build(), &settings)?;
    if !rules.cluster.is_empty() {
        objects.extend(grant(None, &rules.cluster, home));
    }
    for (namespace, rules) in &rules.namespaces {
        objects.extend(grant(Some(namespace), rules, home));
    }
    objects.push(deployment(&args));
    Ok(terminal::print(&yaml(objects)?)?)
}

pub fn yaml(objects: impl IntoIterator<Item = impl Serialize>) -> Result<String> {
    objects
        .into_iter()
        .map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(&object)?)))
        .collect()
}

/// A role and its binding: in a namespace, or with none, cluster-wide.
fn grant(namespace: Option<&str>, rules: &[PolicyRule], home: &str) -> [Value; 2] {
    let (api_version, kind) =
        ("rbac.authorization.k8s.io/v1", if namespace.is_some() { "Role" } else { "ClusterRole" });
    let metadata = metadata(NAME, namespace);
    [
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}),
        json!({
            "apiVersion": api_version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": NAME},
            "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": home}],
        }),
    ]
}

fn deployment(args: &Args) -> Value {
    let mut flags = vec![
        "run".to_owned(),
        "--leader-elect".into(),
        format!("--metrics-bind-address=:{METRICS_PORT}"),
        format!("--health-probe-bind-address=:{HEALTH_PORT}"),
        "--log-format=json".into(),
    ];
    for (flag, values) in
        [("controllers", &args.controllers.names), ("namespace", &args.namespaces)]
    {
        flags.extend((!values.is_empty()).then(|| format!("--{flag}={}", values.join(","))));
    }
    flags.extend(
        args.namespace_selector.iter().map(|selector| format!("--namespace-selector={selector}")),
    );
    let probe = |path: &str| json!({"httpGet": {"path": path, "port": "health"}});
    let container = json!({
        "name": NAME,
        "image": args.image,
        "args": flags,
        "ports": [{"name": "metrics", "containerPort": METRICS_PORT}, {"name": "health", "containerPort": HEALTH_PORT}],
        "livenessProbe": probe("/healthz"),
        "readinessProbe": probe("/readyz"),
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "512Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
    });
    let selector = json!({"matchLabels": labels()});
    let spread = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector});
    let pod = json!({
        "serviceAccountName": NAME,
        // The user is the image's, so that OpenShift can put in one from the namespace's range.
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "topologySpreadConstraints": [spread],
        "containers": [container],
    });
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(NAME, Some(&args.install_namespace)),
        "spec": {"replicas": 2, "selector": selector, "template": {"metadata": {"labels": labels()}, "spec": pod}},
    })
}

fn metadata(name: &str, namespace: Option<&str>) -> Value {
    let mut metadata = json!({"name": name, "labels": labels()});
    if let Some(namespace) = namespace {
        metadata["namespace"] = namespace.into();
    }
    metadata
}

fn labels() -> Value {
    json!({"app.kubernetes.io/name": NAME})
}
