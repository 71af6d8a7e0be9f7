//! Reading Secrets by name on a real server: a few among many, and many in many namespaces.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, future::ready};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{DynamicObject, Patch, PatchParams, WatchEvent, WatchParams};
use serde_json::{from_value, json};
use trueup_testkit::ControlPlane;

use super::ordinary::{crd, name};
use super::percentile::percentile;
use super::rounds::interleave;
use super::sets::{each, resource};
use crate::contender::Contender::{self, *};
use crate::contender::subject;
use crate::options::Options;
use crate::results::{Measured, Run};
use crate::running::{Endpoint, MIB, Running};

const READ: usize = 200;
const SIZE: usize = 10_000;
const CYCLES: usize = 1_000;
const WATCHES: &str = r#"trueup_store_watches{group="",version="v1",resource="secrets""#;

pub async fn among_others(options: &Options, run: &mut Run) -> Result<()> {
    run.work =
        format!("{READ} Secrets of 10 KB that are read, alone and among {}", options.secrets);
    let cluster = Cluster::start(options).await?;
    each(0..READ, async |site| cluster.add_site("default", site, "").await).await?;
    for (stored, among) in [(0..READ, "Alone"), (READ..options.secrets, "Among others")] {
        each(stored, async |site| cluster.set_secret("default", site, SIZE).await).await?;
        interleave(options, run, &[Trueup, Go, GoLive], async |contender, measured| {
            let unread = Patch::Merge(json!({"status": {"readyReplicas": 0}}));
            let sites = cluster.sites("default");
            each(0..READ, async |site| {
                Ok(sites.patch_status(&name(site), &Default::default(), &unread).await.map(drop)?)
            })
            .await?;
            let (mut running, _) = cluster.run(contender)?;
            let has_read =
                |site: &DynamicObject| site.data["status"]["readyReplicas"].as_u64() > Some(0);
            let done = running
                .until(async |_| Ok(sites.list(&Default::default()).await?.iter().all(has_read)))
                .await?;
            let done = done && running.until_idle().await?;
            measured.add_unless_capped(done, &format!("{among}: CPU to start (s)"), running.cpu()?);
            measured.add_unless_capped(
                done,
                &format!("{among}: peak memory (MiB)"),
                running.peak_memory()? / MIB,
            );
            // With live GETs, nothing hears of an edit.
            if contender != GoLive {
                measured.add(
                    &format!("{among}: edit to status, p99 (ms)"),
                    cluster.reaction("default", READ).await?,
                );
            }
            Ok(())
        })
        .await?;
    }
    Ok(())
}

pub async fn in_many_namespaces(options: &Options, run: &mut Run) -> Result<()> {
    run.work = format!(
        "{} roots, ten to a namespace, each reading a Secret that is yet to come",
        options.roots
    );
    interleave(options, run, &[Trueup], async |_, measured| {
        Cluster::start(options).await?.many_names(measured).await?;
        Cluster::start(options).await?.neighbours(measured).await
    })
    .await
}

struct Cluster<'a> {
    options: &'a Options,
    plane: ControlPlane,
}

impl<'a> Cluster<'a> {
    async fn start(options: &'a Options) -> Result<Self> {
        Ok(Self {
            options,
            plane: ControlPlane::builder().crds([from_value(crd())?]).start().await?,
        })
    }

    async fn many_names(&self, measured: &mut Measured) -> Result<()> {
        let roots = self.options.roots;
        each((0..roots).step_by(10), async |first| {
            let namespace = self.plane.namespace().await?;
            each(first..roots.min(first + 10), async |site| {
                self.add_site(&namespace, site, "").await
            })
            .await
        })
        .await?;
        let (mut running, metrics) = self.run(Trueup)?;
        let done = until_watching(&mut running, metrics, roots).await?;
        measured.add_unless_capped(
            done,
            "Start: time (s)",
            running.started.elapsed().as_secs_f64(),
        );
        measured.add_unless_capped(done, "Start: CPU (s)", running.cpu()?);
        measured.add("Start: memory (MiB)", running.memory()? / MIB);
        measured.add("Start: sockets", running.sockets()?);

        self.plane.restart_api_server().await?;
        let (began, mut sockets) = (Instant::now(), 0.0);
        let done = running.until(async |running| {
            sockets = running.sockets()?.max(sockets);
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(metrics.sum(WATCHES).await? == roots as f64)
        });
        measured.add_unless_capped(
            done.await?,
            "Server's restart: time (s)",
            began.elapsed().as_secs_f64(),
        );
        measured.add("Server's restart: most sockets", sockets);
        Ok(())
    }

    /// Readers come and go, and then a quiet namespace is served beside a busy one.
    async fn neighbours(&self, measured: &mut Measured) -> Result<()> {
        let (other, (mut running, metrics)) = (self.plane.namespace().await?, self.run(Trueup)?);
        self.add_site("default", 0, "").await?;
        for (cycles, when) in
            [(1..1 + CYCLES, "After 1,000 readers"), (CYCLES + 1..2 * CYCLES + 1, "After 2,000")]
        {
            each(cycles.clone(), async |site| self.add_site(&other, site, "").await).await?;
            until_watching(&mut running, metrics, CYCLES + 1).await?;
            self.sites(&other).delete_collection(&Default::default(), &Default::default()).await?;
            let done =
                until_watching(&mut running, metrics, 1).await? && running.until_idle().await?;
            measured.add_unless_capped(
                done,
                &format!("{when}: tasks"),
                metrics.sum("trueup_tasks").await?,
            );
            measured.add_unless_capped(
                done,
                &format!("{when}: memory (MiB)"),
                running.memory()? / MIB,
            );
        }
        each(0..self.options.roots, async |site| self.add_site(&other, site, "busy").await).await?;
        measured.add(
            "Beside as many busy roots: edit to status, p99 (ms)",
            self.reaction("default", 1).await?,
        );
        Ok(())
    }

    /// Edits the Secrets of the first `sites` in turn, and times each from the reply until the status follows.
    async fn reaction(&self, namespace: &str, sites: usize) -> Result<f64> {
        let api = self.sites(namespace);
        let version = api
            .list_metadata(&Default::default())
            .await?
            .metadata
            .resource_version
            .unwrap_or_default();
        let (mut events, mut times) =
            (api.watch(&WatchParams::default(), &version).await?.boxed(), Vec::new());
        for edit in 0..READ {
            self.set_secret(namespace, edit % sites, SIZE - 1 - edit).await?;
            let began = Instant::now();
            let follows = |event: &_| matches!(event, WatchEvent::Modified(DynamicObject { data, .. }) if data["status"]["readyReplicas"] == SIZE - 1 - edit);
            events
                .by_ref()
                .try_filter(|event| ready(follows(event)))
                .try_next()
                .await?
                .context("the watch ended early")?;
            times.push(began.elapsed().as_secs_f64() * 1e3);
        }
        each(0..sites, async |site| self.set_secret(namespace, site, SIZE).await).await?;
        Ok(percentile(&times, 99))
    }

    fn run(&self, contender: Contender) -> Result<(Running, Endpoint)> {
        let (kubeconfig, metrics) = (self.plane.kubeconfig(), Endpoint::free()?);
        let mut command = match contender {
            Trueup => subject(kubeconfig, "secrets")?,
            peer => peer.command("secrets", kubeconfig)?,
        };
        if contender == Trueup {
            command.args([
                "--health-probe-bind-address=0",
                "--metrics-bind-address",
                &metrics.0.to_string(),
            ]);
        }
        Ok((Running::start(&command, self.options)?, metrics))
    }

    async fn add_site(&self, namespace: &str, site: usize, page: &str) -> Result<()> {
        let body = json!({"apiVersion": "bench.trueup.dev/v1", "kind": "Website", "metadata": {"name": name(site)}, "spec": {"page": page}});
        Ok(self.sites(namespace).create(&Default::default(), &from_value(body)?).await.map(drop)?)
    }

    async fn set_secret(&self, namespace: &str, site: usize, size: usize) -> Result<()> {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name(site)}, "stringData": {"key": "x".repeat(size)}});
        let api = Api::<Secret>::namespaced(self.plane.client(), namespace);
        Ok(api
            .patch_metadata(&name(site), &PatchParams::apply("bench"), &Patch::Apply(secret))
            .await
            .map(drop)?)
    }

    fn sites(&self, namespace: &str) -> Api<DynamicObject> {
        Api::namespaced_with(
            self.plane.client(),
            namespace,
            &resource("bench.trueup.dev/v1", "Website"),
        )
    }
}

async fn until_watching(running: &mut Running, metrics: Endpoint, names: usize) -> Result<bool> {
    running
        .until(async |_| {
            // A scrape walks every store, so it must not be most of the work.
            tokio::time::sleep(Duration::from_millis(500)).await;
            Ok(metrics.sum(WATCHES).await.is_ok_and(|watches| watches == names as f64))
        })
        .await
}
