//! Copies a Secret into every namespace that a selector matches.
//!
//! It shows a cluster-scoped root, reads across namespaces, `apply`, a finalizer, a trigger from
//! outside, and the standard flags. `--crd` prints the CRD, and SIGHUP reconciles the copy named
//! `default`.

use std::sync::Arc;

use clap::Parser;
use k8s_openapi::{
    api::core::v1::{Namespace, Secret},
    apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector},
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use trueup::{
    Action, Applied, Context, Controller, Error, Key, Lifecycle, Selector, Source, View,
    args::{LogArgs, ManagerArgs},
};

#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "SecretCopy", plural = "secretcopies")]
#[kube(status = "Status", derive = "PartialEq")]
#[serde(rename_all = "camelCase")]
pub struct SecretCopySpec {
    secret: Original,
    namespace_selector: LabelSelector,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
struct Original {
    namespace: String,
    name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    namespaces: Vec<String>,
    observed_generation: i64,
    conditions: Vec<Condition>,
}

/// A view with no fields: `Object` already has the name, the labels and the deletion state.
#[derive(Deserialize, Serialize, PartialEq)]
struct AnyNamespace {}

impl View for AnyNamespace {
    type Of = Namespace;
}

pub fn controller() -> Controller {
    Controller::new(reconcile)
        .reads(Source::<AnyNamespace>::all())
        .reads(Source::<Secret>::on_demand())
        .applies::<Secret>()
        .writes::<SecretCopy>(&["patch"])
}

async fn reconcile(copy: Arc<SecretCopy>, cx: Context<SecretCopy>) -> Result<Action, Error> {
    // The garbage collector would remove the copies too, but only after the root has gone.
    let revoke = async {
        for secret in &cx.owned::<Applied<Secret>>()? {
            cx.delete(secret).await?;
        }
        Ok::<_, Error>(())
    };
    if cx.finalizer("example.com/revoke-copies", revoke).await? == Lifecycle::Terminating {
        return Ok(Action::await_change());
    }

    let Original { namespace: home, name } = &copy.spec.secret;
    let original = cx.read::<Secret>().namespace(home).fetch(name).await?;
    let selected =
        cx.read::<AnyNamespace>().list(Selector::try_from(&copy.spec.namespace_selector)?)?;
    let open =
        selected.iter().filter(|namespace| !namespace.is_terminating() && namespace.name() != home);
    let namespaces: Vec<String> = open.map(|namespace| namespace.name().to_owned()).collect();
    let copy_in = |namespace: &String| {
        let Secret { type_, data, .. } = original.as_deref()?;
        Some(
            json!({"metadata": {"namespace": namespace, "name": name}, "type": type_, "data": data}),
        )
    };
    let copies: Vec<Value> = namespaces.iter().filter_map(copy_in).collect();
    // A Secret's type is immutable, and a copy holds nothing of its own.
    let outcome = cx.apply::<Secret>(copies).recreating().await.map(|_| Action::await_change());

    let found = original.is_some();
    let ready =
        cx.condition("Ready", found, if found { "SecretFound" } else { "SecretMissing" }, "");
    cx.conclude(outcome, Status { namespaces, ..Status::default() }, [ready]).await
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
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cli = Cli::parse();
    if cli.crd {
        println!("{}", json!(SecretCopy::crd()));
        return Ok(());
    }
    cli.log.init();
    let controller = controller();
    let (trigger, mut hangups) = (controller.trigger(), signal(SignalKind::hangup())?);
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            trigger.wake(&Key::cluster_scoped("default"));
        }
    });
    Ok(cli.manager.manager("secret-copier").await?.controller(controller).run().await?)
}
