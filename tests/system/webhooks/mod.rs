//! Webhooks behind a Service, with only their generated rights.

mod admission;
mod certificates;
mod conversion;
mod kustomize;
mod lifetime;
mod race;
mod requests;
mod sites;

use std::{fmt::Debug, net::SocketAddr, ops::Deref, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, api::PostParams};
use serde_json::{Value, from_slice, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::OnceCell,
};
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        ClientConfig, RootCertStore,
        pki_types::{CertificateDer, pem::PemObject},
    },
};
use trueup::{Controller, Installation, Manager, Settings};
use trueup_testkit::{ControlPlane, Manifests, eventually};
use trueup_tests::{Operator, Rig};
use trueup_webhook::{Serving, Webhooks};

/// An operator that is installed in, and confined to, its rig's namespace.
struct Installed {
    rig: Rig,
    webhooks: Box<dyn Fn() -> Webhooks>,
    installation: Installation,
    serving: Serving,
}

struct Replica {
    operator: Operator,
    address: SocketAddr,
}

const DRY_RUN: PostParams = PostParams { dry_run: true, field_manager: None };

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

/// Marks each ConfigMap.
fn marking() -> Webhooks {
    Webhooks::new().mutate(|map: &mut ConfigMap| {
        map.data.get_or_insert_default().insert("marked".into(), "yes".into());
    })
}

/// Waits until the API server has caught up with a change to its configurations.
async fn until_ok<T: Debug, E: Debug, F: Future<Output = Result<T, E>>>(
    attempt: impl FnMut() -> F,
) -> T {
    eventually(attempt, Result::is_ok).await.unwrap().unwrap()
}

impl Installed {
    async fn new(webhooks: impl Fn() -> Webhooks + 'static) -> Self {
        Self::with(webhooks, &[], |_| {}).await
    }

    async fn with(
        webhooks: impl Fn() -> Webhooks + 'static,
        controllers: &[Controller],
        adjust: impl FnOnce(&mut Installation),
    ) -> Self {
        static PLANE: OnceCell<Arc<ControlPlane>> = OnceCell::const_new();
        let start = || async { Arc::new(ControlPlane::start().await.unwrap()) };
        let rig = Rig::on(PLANE.get_or_init(start).await.clone()).await;
        let (mut installation, mut serving) =
            (Installation::new(&rig.namespace), Serving::new(&rig.namespace));
        (installation.namespace, serving.namespace) =
            (rig.namespace.clone(), rig.namespace.clone());
        installation.namespaces = vec![rig.namespace.clone()];
        adjust(&mut installation);
        let installed = Self { rig, webhooks: Box::new(webhooks), installation, serving };
        installed.apply(controllers).await;
        installed
    }

    async fn apply(&self, controllers: &[Controller]) {
        let yaml = (self.webhooks)().yaml(&self.installation, controllers).unwrap();
        self.plane.apply(&Manifests::parse("manifests", &yaml).unwrap(), "default").await.unwrap();
    }

    async fn start_with(
        &self,
        settings: Settings,
        add: impl FnOnce(Manager) -> Manager,
    ) -> Replica {
        let account = self.plane.service_account(&self.namespace, &self.namespace).await.unwrap();
        let (config, mut serving) =
            (self.proxy.route(&account).unwrap().config(), self.serving.clone());
        let address = self.plane.endpoint(&serving.namespace, &serving.service).unwrap();
        serving.address = Some(address);
        let operator = Operator::build(config, settings, |manager| {
            (self.webhooks)().serve(add(manager), serving).unwrap()
        });
        Replica { operator, address }
    }

    async fn start(&self) -> Replica {
        self.start_with(self.settings(), |manager| manager).await
    }

    async fn run(&self) -> Replica {
        let replica = self.start().await;
        replica.until_ready().await;
        replica
    }

    /// Waits until [`marking`] is in force.
    async fn until_marking(&self) {
        let is_marked = |created: &Result<Value, _>| {
            created.as_ref().is_ok_and(|map| map["data"]["marked"] == "yes")
        };
        _ = eventually(|| self.try_create(config_map("trial"), true), is_marked).await.unwrap();
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// What the replicas' Secret holds, or null.
    async fn state(&self) -> Value {
        let data = self
            .secrets()
            .get_opt(&self.serving.service)
            .await
            .unwrap()
            .and_then(|secret| secret.data);
        data.and_then(|data| from_slice(&data["certificates.json"].0).ok()).unwrap_or_default()
    }

    /// That of the first mutating webhook.
    async fn bundle(&self) -> String {
        let configuration = self.get("MutatingWebhookConfiguration", &self.serving.service).await;
        let bundle = configuration["webhooks"][0]["clientConfig"]["caBundle"].as_str();
        String::from_utf8(BASE64_STANDARD.decode(bundle.unwrap_or_default()).unwrap()).unwrap()
    }

    async fn connect_trusting(
        &self,
        replica: &Replica,
        bundle: &str,
    ) -> std::io::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots
            .add_parsable_certificates(CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten());
        #[allow(deprecated, reason = "ring is the only provider that is built")]
        let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        let host = format!("{}.{}.svc", self.serving.service, self.namespace).try_into().unwrap();
        TlsConnector::from(Arc::new(config))
            .connect(host, TcpStream::connect(replica.address).await?)
            .await
    }

    /// Sends a request's head, with `length` announced, and the start of its body.
    async fn begin(
        &self,
        replica: &Replica,
        line: &str,
        length: usize,
        body: &str,
    ) -> TlsStream<TcpStream> {
        let mut stream = self.connect_trusting(replica, &self.bundle().await).await.unwrap();
        let head = format!(
            "{line} HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n"
        );
        stream.write_all((head + body).as_bytes()).await.unwrap();
        stream.flush().await.unwrap();
        stream
    }

    /// A request past the API server, and its answer's status and body.
    async fn send(&self, replica: &Replica, line: &str, body: &str) -> (u16, String) {
        answer(self.begin(replica, line, body.len(), body).await).await
    }
}

async fn answer(mut stream: TlsStream<TcpStream>) -> (u16, String) {
    let mut bytes = Vec::new();
    _ = stream.read_to_end(&mut bytes).await;
    let text = String::from_utf8(bytes).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.into())
}

impl Deref for Installed {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Deref for Replica {
    type Target = Operator;

    fn deref(&self) -> &Operator {
        &self.operator
    }
}
