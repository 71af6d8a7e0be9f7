//! The race engine, against Kubernetes' own ReplicaSet controller and operators with one flaw each.
//! A search mostly waits, so a test makes its searches side by side.

mod steps;
mod verdicts;
mod writes;

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, CustomResourceExt, api::ListParams};
use serde_json::Value;
use trueup_testkit::race::{FaultKind, Manifests, Operator, Race, Report};

use crate::support::{Herd, HerdSpec, object};

const QUIET: Duration = Duration::from_millis(500);

/// An operator that lists the herds with `params`, does `work` on each, and waits for any change.
fn on_each_change<F>(
    params: ListParams,
    work: impl Fn(Client, Herd) -> F + Copy + Send + Sync + 'static,
) -> Operator
where
    F: Future<Output = kube::Result<()>> + Send + 'static,
{
    Operator::task(move |access| {
        let (client, params) = (access.client(), params.clone());
        let herds = Api::<Herd>::default_namespaced(client.clone());
        async move {
            while let Ok(list) = herds.list(&params).await {
                let version = list.metadata.resource_version.clone().unwrap();
                let mut failed = false;
                for herd in list {
                    failed |= work(client.clone(), herd).await.is_err();
                }
                if failed {
                    tokio::time::sleep(QUIET / 5).await;
                } else if let Ok(events) = herds.watch(&Default::default(), &version).await {
                    pin!(events).next().await;
                }
            }
        }
    })
}

fn reconciler<F>(work: impl Fn(Client, Herd) -> F + Copy + Send + Sync + 'static) -> Operator
where
    F: Future<Output = kube::Result<()>> + Send + 'static,
{
    on_each_change(ListParams::default(), work)
}

fn cows(size: i32) -> Manifests {
    Manifests::of("<b>herd</b>", [Herd::new("cows", HerdSpec { size })]).unwrap()
}

fn over_a_herd(operator: Operator, faults: &[FaultKind]) -> Race {
    Race::new(operator)
        .setup(Manifests::of("crd", [Herd::crd()]).unwrap())
        .step(cows(2))
        .faults(faults.iter().copied())
        .without_nodes()
        .quiet_period(QUIET)
}

/// The fault and the first difference of each finding.
fn verdicts(report: &Report) -> Vec<(Option<FaultKind>, &str)> {
    report
        .findings()
        .map(|finding| (finding.fault(), finding.differences().next().unwrap()))
        .collect()
}

fn maps(client: &Client) -> Api<ConfigMap> {
    Api::default_namespaced(client.clone())
}

/// Creates the ConfigMap if it is missing, and says whether it was.
async fn ensure(client: &Client, map: Value) -> kube::Result<bool> {
    let is_missing =
        maps(client).get_opt(map["metadata"]["name"].as_str().unwrap()).await?.is_none();
    if is_missing {
        maps(client).create(&Default::default(), &object(map)).await?;
    }
    Ok(is_missing)
}
