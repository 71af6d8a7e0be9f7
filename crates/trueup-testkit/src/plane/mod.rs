//! A real control plane on loopback.

mod builder;
pub(crate) mod credentials;
mod etcd;
mod servers;
mod services;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use k8s_openapi::api::{
    authentication::v1::TokenRequest,
    core::v1::{Namespace, ServiceAccount},
};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
};
use serde_json::json;
use tokio::sync::Mutex;

pub use self::builder::Builder;
pub(crate) use self::{builder::await_crd, servers::free_address};
use self::{servers::Servers, services::Services};
use crate::{
    Access, FakeNodes, FakeVolumes, PodState, Process, Proxy, Result, assets::Assets,
    error::During, nodes::volumes, scratch::Scratch,
};

/// etcd and kube-apiserver on loopback, with RBAC on, and no nodes.
///
/// The programs come from the folder that `KUBEBUILDER_ASSETS` names, or else from the user's cache
/// folder, to which the first start downloads them. They and their files go away when this is dropped,
/// or when this process ends in any way.
///
/// Starting takes seconds, so share one among the tests of a binary, and give each a
/// [`namespace`](Self::namespace). It holds no task, so it outlives the runtime that started it:
///
/// ```no_run
/// use tokio::sync::OnceCell;
/// use trueup_testkit::ControlPlane;
///
/// async fn plane() -> &'static ControlPlane {
///     static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
///     PLANE.get_or_try_init(ControlPlane::start).await.unwrap()
/// }
/// ```
#[derive(Debug)]
pub struct ControlPlane {
    companions: Vec<Process>,
    servers: Mutex<Servers>,
    admin: Access,
    services: Arc<Services>,
    assets: Assets,
    kubectl: PathBuf,
    scheduler: bool,
}

/// A point in the cluster's history, from [`ControlPlane::revision`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub(crate) u64);

/// A copy of etcd's data, from [`ControlPlane::snapshot`].
#[derive(Debug)]
pub struct Snapshot(Scratch);

impl ControlPlane {
    /// Starts etcd and kube-apiserver alone.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Adds CRDs, controllers or flags.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The administrator's address and credentials.
    pub fn access(&self) -> &Access {
        &self.admin
    }

    /// A new client for the administrator. See [`Access::client`].
    pub fn client(&self) -> Client {
        self.admin.client()
    }

    /// The administrator's configuration. See [`Access::config`].
    pub fn config(&self) -> Config {
        self.admin.config()
    }

    /// The administrator's kubeconfig file.
    pub fn kubeconfig(&self) -> &Path {
        self.admin.kubeconfig()
    }

    /// The path of a kubectl that suits this server.
    pub fn kubectl(&self) -> &Path {
        &self.kubectl
    }

    /// Creates a namespace with a new name, which takes pods at once.
    pub async fn namespace(&self) -> Result<String> {
        let metadata = ObjectMeta { generate_name: Some("test-".into()), ..ObjectMeta::default() };
        let namespace = Namespace { metadata, ..Namespace::default() };
        let created =
            Api::<Namespace>::all(self.client()).create(&PostParams::default(), &namespace).await;
        Ok(created.during("create a namespace")?.name_any())
    }

    /// A free address on loopback, at which a server in the test stands behind this Service. Call it once
    /// for each replica: the API server's connections take turns among those that listen.
    ///
    /// A Service that has been given none is reached at `127.0.0.1`, on its `targetPort` if that is a number.
    pub fn endpoint(&self, namespace: &str, service: &str) -> Result<SocketAddr> {
        self.services.endpoint(namespace, service).during("find a free port")
    }

    /// Access as a ServiceAccount, which is created if need be, and has only the rights that you bind
    /// to it. [`Proxy::route`] puts it behind a proxy.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Access> {
        let step = format!("get a token for the ServiceAccount {namespace}/{name}");
        let accounts = Api::<ServiceAccount>::namespaced(self.client(), namespace);
        let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
        match accounts
            .create(
                &PostParams::default(),
                &ServiceAccount { metadata, ..ServiceAccount::default() },
            )
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            created => drop(created.during(&step)?),
        }
        let request = json!({"spec": {"expirationSeconds": 7 * 24 * 3600}});
        let reply: TokenRequest = accounts
            .create_subresource("token", name, &PostParams::default(), &request)
            .await
            .during(&step)?;
        let token = serde_json::from_value(json!(reply)["status"]["token"].take());
        self.admin.as_user(token.map_err(kube::Error::SerdeError).during(&step)?, namespace)
    }

    /// Starts a fault proxy to this server, on the calling runtime.
    pub async fn proxy(&self) -> Result<Proxy> {
        Proxy::start(&self.admin).await
    }

    /// Starts fake nodes for the pods of one namespace, or of all with `None`, on the calling runtime.
    /// They bring each pod to `state`.
    pub async fn nodes(&self, namespace: Option<&str>, state: PodState) -> Result<FakeNodes> {
        FakeNodes::start(self.client(), namespace, state, !self.scheduler).await
    }

    /// Adds a default StorageClass that lets claims grow, and starts a fake provisioner on the calling
    /// runtime. A deleted claim goes only if the controller `pvc-protection` runs, and its volume stays.
    pub async fn volumes(&self) -> Result<FakeVolumes> {
        volumes::add_default_class(self.client()).await?;
        volumes::provide(self.client()).await
    }

    /// A command for a kube-controller-manager of your own that runs `controllers`, such as
    /// `replicaset-controller`. Give it a proxy's kubeconfig, add flags, and start it as a [`Process`].
    pub fn controller_manager(&self, kubeconfig: &Path, controllers: &[&str]) -> Result<Command> {
        let mut command = self.companion("kube-controller-manager", kubeconfig)?;
        command.arg(format!("--controllers={}", controllers.join(",")));
        Ok(command)
    }

    /// The present, for [`Fault::StaleRead`](crate::Fault::StaleRead) to answer from later.
    pub async fn revision(&self) -> Result<Revision> {
        let namespaces = Api::<Namespace>::all(self.client());
        let list = namespaces
            .list_metadata(&ListParams::default().limit(1))
            .await
            .during("read the revision")?;
        Ok(Revision(crate::feed::version(list.metadata.resource_version.as_deref())))
    }

    /// Stores an object exactly as it is, with its uid, generation, status and managed fields, which
    /// no request can do. Nothing validates it. `plural` names its resource, whose CRD must be
    /// installed. Load an owner before its dependents, or the garbage collector may delete them.
    pub async fn load(&self, plural: &str, object: &serde_json::Value) -> Result<()> {
        let socket = self.admin.scratch.path().join(servers::ETCD_CLIENTS);
        let stored = etcd::put(&socket, plural, object).await.map_err(std::io::Error::other);
        stored.during(format_args!(
            "load {plural}/{}",
            object["metadata"]["name"].as_str().unwrap_or_default()
        ))
    }

    /// Kills kube-apiserver, starts it on the same port, and returns once it serves.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.servers.lock().await.restart_api_server().await
    }

    /// Copies etcd's data, as a backup would. Connections stay open.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let snapshot = Snapshot(Scratch::new()?);
        self.servers.lock().await.snapshot(&snapshot.data())?;
        Ok(snapshot)
    }

    /// Restarts etcd from `snapshot`, and kube-apiserver with it. Resource versions go backwards.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.servers.lock().await.restore(&snapshot.data()).await
    }

    fn companion(&self, program: &str, kubeconfig: &Path) -> Result<Command> {
        let mut command = Command::new(self.assets.program(program)?);
        command.arg("--kubeconfig").arg(kubeconfig);
        command.args([
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        ]);
        Ok(command)
    }
}

impl Snapshot {
    fn data(&self) -> PathBuf {
        self.0.path().join("etcd")
    }
}
