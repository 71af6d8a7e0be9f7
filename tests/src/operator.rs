//! A manager under test, and what its endpoints say.

use std::{
    net::{Ipv4Addr, SocketAddr},
    ops::Deref,
    sync::atomic::{AtomicU16, Ordering},
};

use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use kube::Config;
use tokio::{sync::oneshot, task::JoinHandle};
use trueup::{Controller, Handle, Manager, ManagerError, Settings, why::Report};
use trueup_testkit::eventually;

/// A manager in this process. Dropping it is a crash.
pub struct Operator {
    pub handle: Handle,
    endpoint: Endpoint,
    stop: Option<oneshot::Sender<()>>,
    task: JoinHandle<Result<(), ManagerError>>,
}

/// An operator's metrics port, with its health port just above.
#[derive(Clone, Copy)]
pub struct Endpoint(SocketAddr);

impl Operator {
    pub fn start(
        config: Config,
        settings: Settings,
        controllers: impl IntoIterator<Item = Controller>,
    ) -> Self {
        Self::build(config, settings, |manager| {
            controllers.into_iter().fold(manager, Manager::controller)
        })
    }

    pub fn build(config: Config, settings: Settings, add: impl FnOnce(Manager) -> Manager) -> Self {
        let (endpoint, (stop, stopped)) =
            (Endpoint(settings.metrics_address.unwrap()), oneshot::channel());
        let manager = add(Manager::new(config).unwrap().settings(settings));
        Self {
            handle: manager.handle(),
            endpoint,
            stop: Some(stop),
            task: tokio::spawn(manager.run_until(async { _ = stopped.await })),
        }
    }

    pub async fn stop(mut self) {
        self.stop.take();
        self.ended().await.unwrap();
    }

    pub async fn ended(&mut self) -> Result<(), ManagerError> {
        (&mut self.task).await.unwrap()
    }
}

impl Deref for Operator {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Endpoint {
    /// Ports that nobody else can take first: on a loopback address made from this process's id.
    pub fn unused() -> Self {
        static NEXT: AtomicU16 = AtomicU16::new(18_000);
        let [_, a, b, c] = std::process::id().to_be_bytes();
        Self((Ipv4Addr::new(127, a | 64, b, c), NEXT.fetch_add(2, Ordering::Relaxed)).into())
    }

    pub fn metrics(&self) -> SocketAddr {
        self.0
    }

    pub fn health(&self) -> SocketAddr {
        (self.0.ip(), self.0.port() + 1).into()
    }

    /// The status and the body of a path on the health port.
    pub async fn probe(&self, path: &str) -> Option<(u16, String)> {
        get(self.health(), path).await
    }

    pub async fn until_ready(&self) {
        eventually(|| self.probe("/readyz"), |answer| matches!(answer, Some((200, _))))
            .await
            .unwrap();
    }

    /// Waits until `/readyz` answers with this status, and says `part`.
    pub async fn until_readiness(&self, status: u16, part: &str) {
        let says = |answer: &(u16, String)| answer.0 == status && answer.1.contains(part);
        eventually(|| self.probe("/readyz"), |answer| answer.as_ref().is_some_and(says))
            .await
            .unwrap();
    }

    /// Waits until nothing is wrong in any member either.
    pub async fn until_all_ready(&self) {
        eventually(|| self.probe("/readyz"), |answer| *answer == Some((200, "ok\n".into())))
            .await
            .unwrap();
    }

    /// The status and the body of the answer to a POST to the metrics port.
    pub async fn post(&self, path: &str, body: String) -> Option<(u16, String)> {
        send(http::Request::post(format!("http://{}{path}", self.0)).body(body).unwrap()).await
    }

    /// The status and the body of a path on the metrics port.
    pub async fn ask(&self, path: &str) -> Option<(u16, String)> {
        get(self.0, path).await
    }

    pub async fn scrape(&self) -> String {
        self.ask("/metrics").await.map(|(_, body)| body).unwrap_or_default()
    }

    /// The sum of the series that start with `prefix`.
    pub async fn metric(&self, prefix: &str) -> f64 {
        sum(&self.scrape().await, prefix)
    }

    pub async fn until_metric(&self, prefix: &str, holds: impl Fn(f64) -> bool) {
        eventually(|| self.metric(prefix), |value| holds(*value)).await.unwrap();
    }

    pub async fn passes(&self) -> usize {
        self.metric("controller_runtime_reconcile_total").await as usize
    }

    /// Waits until no pass is running or ready to.
    pub async fn until_idle(&self) {
        self.until_zero(&["workqueue_depth", "controller_runtime_active_workers"]).await;
    }

    /// Waits until, besides, the watches have shown every write.
    pub async fn until_rest(&self) {
        self.until_zero(&[
            "workqueue_depth",
            "controller_runtime_active_workers",
            "trueup_unconfirmed_writes",
        ])
        .await;
    }

    pub async fn why(&self, kind: &str, name: &str) -> Option<Report> {
        let (_, body) = get(self.0, &format!("/why?kind={kind}&name={name}")).await?;
        serde_json::from_str::<Vec<Report>>(&body).ok()?.pop()
    }

    pub async fn until_why(
        &self,
        kind: &str,
        name: &str,
        holds: impl Fn(&Report) -> bool,
    ) -> Report {
        eventually(|| self.why(kind, name), |report| report.as_ref().is_some_and(&holds))
            .await
            .unwrap()
            .unwrap()
    }

    /// Pokes a root, and waits until the pass that this causes has ended.
    pub async fn poke(&self, rig: &crate::Rig, kind: &str, name: &str) {
        let latest = |report: &Report| {
            let is_poked = |pass: &&trueup::why::Pass| {
                pass.causes.iter().any(|cause| cause.to_string().contains("annotations.poke"))
            };
            report.passes.iter().rfind(is_poked).map(|pass| pass.started)
        };
        let before = self.why(kind, name).await.as_ref().and_then(latest);
        rig.poke(kind, name).await;
        self.until_why(kind, name, |report| latest(report) > before).await;
    }

    async fn until_zero(&self, metrics: &[&str]) {
        let values = || async {
            let text = self.scrape().await;
            (!text.is_empty())
                .then(|| metrics.iter().map(|metric| sum(&text, metric)).collect::<Vec<_>>())
        };
        eventually(values, |values| {
            values.as_ref().is_some_and(|values| values.iter().all(|value| *value == 0.0))
        })
        .await
        .unwrap();
    }
}

fn sum(metrics: &str, prefix: &str) -> f64 {
    let series = metrics.lines().filter(|line| line.starts_with(prefix));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

async fn get(address: SocketAddr, path: &str) -> Option<(u16, String)> {
    send(http::Request::get(format!("http://{address}{path}")).body(String::new()).unwrap()).await
}

async fn send(request: http::Request<String>) -> Option<(u16, String)> {
    let client = Client::builder(TokioExecutor::new()).build_http::<String>();
    let response = client.request(request).await.ok()?;
    Some((
        response.status().as_u16(),
        String::from_utf8(response.into_body().collect().await.ok()?.to_bytes().into()).ok()?,
    ))
}
