//! An operator shaped like a database's: a primary, then replicas once that is ready, a claim for
//! each, a generated password, and an Ingress if the spec has a host. `--crd` prints the CRD.

use std::sync::Arc;

use clap::Parser;
use k8s_openapi::{
    api::{
        core::v1::{PersistentVolumeClaim, Pod, Secret, Service},
        networking::v1::Ingress,
    },
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trueup::{
    Action, Context, Controller, Error, Object, Source,
    args::{LogArgs, ManagerArgs},
    names::{child_name, label_value},
};

#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Postgres", plural = "postgreses", namespaced)]
#[kube(status = "Status", derive = "PartialEq")]
pub struct PostgresSpec {
    pub image: String,
    /// How many instances follow the primary.
    pub replicas: u8,
    pub storage: String,
    pub host: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    observed_generation: i64,
    conditions: Vec<Condition>,
}

pub fn declare(controller: Controller) -> Controller {
    controller
        .owns(Source::<Secret>::children())
        .owns(Source::<Pod>::children())
        .applies::<PersistentVolumeClaim>()
        .applies::<Service>()
        .applies::<Ingress>()
}

pub async fn reconcile(db: Arc<Postgres>, cx: Context<Postgres>) -> Result<Action, Error> {
    let name = cx.key().name();
    let secret = json!({"metadata": {"name": child_name(name, "")}, "stringData": {"password": password()?}});
    cx.child::<Secret>(secret).if_absent().await?;
    cx.apply::<Service>([service(name)]).await?;

    // Claims are retained: they outlast a scale-down, and the Postgres itself.
    cx.apply::<PersistentVolumeClaim>([claim(&db, name, 0)]).set("primary").await?;
    let primary = cx.child::<Pod>(instance(&db, name, 0)).recreating().await?;
    if !is_ready(&primary) {
        // What this pass doesn't get to stays as it is.
        let ready = cx.condition("Ready", false, "PrimaryStarting", "");
        return cx.conclude(Ok(Action::await_change()), json!({}), [ready]).await;
    }

    let numbers = || 1..=db.spec.replicas;
    cx.apply::<PersistentVolumeClaim>(numbers().map(|n| claim(&db, name, n)))
        .set("replicas")
        .await?;
    let replicas = cx.apply::<Pod>(numbers().map(|n| instance(&db, name, n)));
    let replicas = replicas.recreating().one_at_a_time(is_ready).await?;
    cx.apply::<Ingress>(db.spec.host.as_ref().map(|host| ingress(name, host))).await?;

    let ready = match replicas.waiting_for() {
        Some(pod) => cx.condition("Ready", false, "Rolling", &format!("waiting for {pod}")),
        None => cx.condition("Ready", true, "InstancesReady", ""),
    };
    cx.conclude(Ok(Action::await_change()), json!({}), [ready]).await
}

fn is_ready(pod: &Object<Pod>) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    !pod.is_terminating()
        && conditions.any(|found| found.type_ == "Ready" && found.status == "True")
}

fn labels(name: &str, number: u8) -> Value {
    json!({"example.com/postgres": label_value(name), "example.com/instance": number.to_string()})
}

fn instance(db: &Postgres, name: &str, number: u8) -> Value {
    let own = child_name(name, &number.to_string());
    let password = json!({"secretKeyRef": {"name": child_name(name, ""), "key": "password"}});
    let container = json!({
        "name": "postgres",
        "image": db.spec.image,
        "env": [{"name": "POSTGRES_PASSWORD", "valueFrom": password}],
        "volumeMounts": [{"name": "data", "mountPath": "/var/lib/postgresql"}],
    });
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": own}}]);
    json!({
        "metadata": {"name": own, "labels": labels(name, number)},
        "spec": {"containers": [container], "volumes": volumes},
    })
}

fn claim(db: &Postgres, name: &str, number: u8) -> Value {
    let resources = json!({"requests": {"storage": db.spec.storage}});
    json!({
        "metadata": {"name": child_name(name, &number.to_string())},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": resources},
    })
}

fn service(name: &str) -> Value {
    let spec = json!({"selector": labels(name, 0), "ports": [{"port": 5432}]});
    json!({"metadata": {"name": child_name(name, "")}, "spec": spec})
}

fn ingress(name: &str, host: &str) -> Value {
    let backend = json!({"service": {"name": child_name(name, ""), "port": {"number": 5432}}});
    let spec = json!({"defaultBackend": backend, "rules": [{"host": host}]});
    json!({"metadata": {"name": child_name(name, "")}, "spec": spec})
}

fn password() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| Error::transient("NoRandomness", error))?;
    Ok(format!("{:032x}", u128::from_be_bytes(bytes)))
}

#[derive(Parser)]
struct Cli {
    /// Print the CRD and exit
    #[arg(long)]
    crd: bool,
    #[command(flatten)]
    manager: ManagerArgs,
    #[command(flatten)]
    log: LogArgs,
}

#[tokio::main]
async fn main() -> Result<(), trueup::ManagerError> {
    let cli = Cli::parse();
    if cli.crd {
        println!("{}", json!(Postgres::crd()));
        return Ok(());
    }
    cli.log.init();
    let controller = declare(Controller::new(reconcile));
    cli.manager.manager("postgres-operator").await?.controller(controller).run().await
}
