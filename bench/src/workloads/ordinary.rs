//! The operator that most people write: a custom resource with four children, on a real server.

use std::cell::RefCell;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, channel::mpsc, future::ready};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::api::{DynamicObject, Patch, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, from_value, json};
use trueup_testkit::{ControlPlane, Ledger};

use super::percentile::percentile;
use super::rounds::interleave;
use super::sets::{each, resource};
use crate::contender::Contender::{self, *};
use crate::options::Options;
use crate::results::{Measured, Run};
use crate::running::{MIB, Running};

const NAMESPACES: usize = 10;
/// How many children someone edits while all roots are edited.
const DRIFTS: usize = 100;
const RESOURCES: [&str; 5] = ["websites", "deployments", "services", "configmaps", "secrets"];

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    run.work = format!(
        "{} Websites, and {} changes of each Deployment's status",
        options.websites, options.changes
    );
    interleave(
        options,
        run,
        &[Trueup, Go, GoApplying, KubeRs, KubeRsApplying, Moved],
        async |contender, measured| Cluster::start(options).await?.turn(contender, measured).await,
    )
    .await
}

struct Cluster<'a> {
    options: &'a Options,
    plane: ControlPlane,
    namespaces: Vec<String>,
    sites: Ledger<DynamicObject>,
}

impl<'a> Cluster<'a> {
    async fn start(options: &'a Options) -> Result<Self> {
        let plane = ControlPlane::builder().crds([from_value(crd())?]).start().await?;
        let mut namespaces = Vec::new();
        for _ in 0..NAMESPACES {
            namespaces.push(plane.namespace().await?);
        }
        let sites = Api::all_with(plane.client(), &resource("bench.trueup.dev/v1", "Website"));
        Ok(Self { options, namespaces, sites: Ledger::start(sites).await?, plane })
    }

    async fn turn(&self, contender: Contender, measured: &mut Measured) -> Result<()> {
        let Options { websites, changes, .. } = *self.options;
        let command = contender.command("website", self.plane.kubeconfig())?;
        let mut running = Running::start(&command, self.options)?;
        running.until_idle().await?;

        let create = each(0..websites, async |site| {
            let spec =
                json!({"image": "web:1", "replicas": changes, "page": "Welcome. ".repeat(50)});
            let body = json!({"apiVersion": "bench.trueup.dev/v1", "kind": "Website", "metadata": {"name": name(site)}, "spec": spec});
            Ok(self.api(site).create(&Default::default(), &from_value(body)?).await.map(drop)?)
        });
        self.step(
            "Create",
            &mut running,
            create,
            [websites, 5 * websites],
            ("observedGeneration", 1),
            measured,
        )
        .await?;

        let repairs = RefCell::default();
        let requests = [websites + 2 * DRIFTS, 2 * websites + DRIFTS];
        self.step(
            "Edit",
            &mut running,
            self.edit(&repairs),
            requests,
            ("observedGeneration", 2),
            measured,
        )
        .await?;
        measured.add("Repair, p99 (ms)", percentile(&repairs.take(), 99));

        let churn = each(
            (1..=changes).flat_map(|ready| (0..websites).map(move |site| (site, ready))),
            async |(site, ready)| {
                let deployments =
                    Api::<Deployment>::namespaced(self.plane.client(), self.namespace(site));
                let status =
                    Patch::Merge(json!({"status": {"replicas": changes, "readyReplicas": ready}}));
                Ok(deployments
                    .patch_status(&name(site), &Default::default(), &status)
                    .await
                    .map(drop)?)
            },
        );
        self.step(
            "Status",
            &mut running,
            churn,
            [changes * websites; 2],
            ("readyReplicas", changes),
            measured,
        )
        .await?;
        let peak = running.peak_memory()?;

        drop(running);
        let (before, mut running) =
            (self.requests().await?, Running::start(&command, self.options)?);
        // Twice, since one that waits for a slow list is idle too.
        let is_idle = running.until_idle().await? && running.until_idle().await?;
        measured.add_unless_capped(is_idle, "Restart: CPU (s)", running.cpu()?);
        measured.add("Restart: requests", self.requests().await? - before);
        measured.add("Peak memory (MiB)", peak.max(running.peak_memory()?) / MIB);
        Ok(())
    }

    /// `work` makes `ours` requests, and the operator needs `floor`. All is done when each status has this field.
    async fn step(
        &self,
        step: &str,
        running: &mut Running,
        work: impl Future<Output = Result<()>>,
        [ours, floor]: [usize; 2],
        (field, value): (&str, usize),
        measured: &mut Measured,
    ) -> Result<()> {
        let (requests, cpu, began) = (self.requests().await?, running.cpu()?, Instant::now());
        work.await?;
        let is_done = async |_: &Running| {
            let sites = self.sites.objects();
            Ok(sites.len() == self.options.websites
                && sites.iter().all(|site| site.data["status"][field] == value))
        };
        let (done, wall) = (running.until(is_done).await?, began.elapsed());
        let done = done && running.until_idle().await?;
        measured.add_unless_capped(done, &format!("{step}: CPU (s)"), running.cpu()? - cpu);
        measured.add_unless_capped(done, &format!("{step}: time (s)"), wall.as_secs_f64());
        let theirs = self.requests().await? - requests - ours as f64;
        measured.add_unless_capped(
            done,
            &format!("{step}: requests over the floor"),
            theirs / floor as f64,
        );
        Ok(())
    }

    /// Edits every root, and meanwhile spoils some ConfigMaps and notes how long their repairs take.
    async fn edit(&self, repairs: &RefCell<Vec<f64>>) -> Result<()> {
        let (websites, (due, drifts)) = (self.options.websites, mpsc::unbounded());
        let edits = async move {
            each(0..websites, async |site| {
                let patch = Patch::Merge(json!({"spec": {"image": "web:2"}}));
                self.api(site).patch(&name(site), &Default::default(), &patch).await?;
                if site * DRIFTS % websites < DRIFTS {
                    // The factor is a prime, so no root is chosen twice.
                    due.unbounded_send((site * 7919) % websites)?;
                }
                Ok(())
            })
            .await
        };
        let drifts = drifts.map(Ok).try_for_each_concurrent(None, async |site| {
            let took = self.drift(site).await?;
            repairs.borrow_mut().push(took);
            Ok(())
        });
        tokio::try_join!(edits, drifts).map(drop)
    }

    async fn drift(&self, site: usize) -> Result<f64> {
        let pages = Api::<ConfigMap>::namespaced(self.plane.client(), self.namespace(site));
        let params = WatchParams::default().fields(&format!("metadata.name={}", name(site)));
        let version = pages.get(&name(site)).await?.resource_version().unwrap_or_default();
        let events = pages.watch(&params, &version).await?;
        let spoil = Patch::Merge(json!({"data": {"index.html": "spoilt"}}));
        pages.patch(&name(site), &Default::default(), &spoil).await?;
        let began = Instant::now();
        let mut edits =
            events.try_filter(|event| ready(matches!(event, WatchEvent::Modified(_)))).boxed();
        ensure!(edits.try_next().await?.is_some(), "the watch ended early");
        edits.try_next().await?.context("a child was never repaired")?;
        Ok(began.elapsed().as_secs_f64() * 1e3)
    }

    /// How many requests for single objects of the operator's kinds the server has answered.
    async fn requests(&self) -> Result<f64> {
        let metrics = self
            .plane
            .client()
            .request_text(http::Request::get("/metrics").body(Vec::new())?)
            .await?;
        let counts = metrics.lines().filter(|line| {
            line.starts_with("apiserver_request_total{")
                && line.contains(r#"scope="resource""#)
                && !line.contains(r#"verb="WATCH""#)
                && RESOURCES.iter().any(|name| line.contains(&format!(r#"resource="{name}""#)))
        });
        counts.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
    }

    fn api(&self, site: usize) -> Api<DynamicObject> {
        Api::namespaced_with(
            self.plane.client(),
            self.namespace(site),
            &resource("bench.trueup.dev/v1", "Website"),
        )
    }

    fn namespace(&self, site: usize) -> &str {
        &self.namespaces[site % NAMESPACES]
    }
}

pub fn name(site: usize) -> String {
    format!("site-{site}")
}

pub fn crd() -> Value {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let mut condition = object(json!({
        "type": text, "status": text, "reason": text, "message": text, "lastTransitionTime": text, "observedGeneration": number,
    }));
    condition["required"] = json!(["type"]);
    let conditions = json!({"type": "array", "items": condition, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]});
    let schema = object(json!({
        "spec": object(json!({"image": text, "replicas": number, "page": text})),
        "status": object(json!({"readyReplicas": number, "observedGeneration": number, "conditions": conditions})),
    }));
    let version = json!({"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}});
    let names = json!({"kind": "Website", "plural": "websites"});
    json!({
        "metadata": {"name": "websites.bench.trueup.dev"},
        "spec": {"group": "bench.trueup.dev", "scope": "Namespaced", "names": names, "versions": [version]},
    })
}
