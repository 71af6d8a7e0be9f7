mod app;
mod backoff;
mod catalog_source;
mod machine_set;
mod pod_healthy_set;
mod pod_set;
mod together;
mod validation;

use serde_json::{Value, json};
use trueup_tests::{pod, root};

fn machine_set(name: &str, replicas: usize) -> Value {
    let labels = json!({"pool": name});
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"providerSpec": {"size": "large"}}});
    root(
        "MachineSet",
        name,
        json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}),
    )
}

fn catalog(name: &str) -> Value {
    root("CatalogSource", name, json!({"configMap": "content", "image": "registry:1"}))
}

fn config_map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": value}})
}

fn app(name: &str) -> Value {
    let mut web = pod("web", json!({"app": "web"}));
    web["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": 0.5, "memory": "1024Mi"}});
    web["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80}]);
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "labels": {}}, "spec": spec});
    root("App", name, json!({"resources": [config_map("settings", "a"), service, web]}))
}
