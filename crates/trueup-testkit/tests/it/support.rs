//! One control plane for the binary, and a namespace and a proxy for each test.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api, Client, CustomResource, CustomResourceExt, Resource, core::NamespaceResourceScope,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use trueup_testkit::{ControlPlane, Proxy};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Herd", namespaced)]
pub struct HerdSpec {
    pub size: i32,
}

pub async fn plane() -> &'static ControlPlane {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    let builder =
        ControlPlane::builder().crds([Herd::crd()]).garbage_collector().quota_controller();
    PLANE.get_or_try_init(|| builder.mutating_admission_policies().start()).await.unwrap()
}

pub struct Test {
    pub plane: &'static ControlPlane,
    pub namespace: String,
    pub proxy: Proxy,
    client: Client,
}

impl Test {
    pub async fn new() -> Self {
        let plane = plane().await;
        let (namespace, proxy) = (plane.namespace().await.unwrap(), plane.proxy().await.unwrap());
        Self { plane, namespace, proxy, client: plane.client() }
    }

    pub fn direct<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// The minor version of the control plane's programs.
    pub async fn minor(&self) -> u32 {
        self.plane.client().apiserver_version().await.unwrap().minor.parse().unwrap()
    }

    pub fn proxied(&self) -> Api<ConfigMap> {
        Api::namespaced(self.proxy.client(), &self.namespace)
    }

    pub async fn add_map(&self, name: &str) -> ConfigMap {
        create(&self.direct(), name).await.unwrap()
    }

    pub async fn has_map(&self, name: &str) -> bool {
        self.direct::<ConfigMap>().get_opt(name).await.unwrap().is_some()
    }

    pub async fn add_pod(&self, name: &str) -> Pod {
        self.direct().create(&Default::default(), &pod(name)).await.unwrap()
    }
}

pub async fn create(maps: &Api<ConfigMap>, name: &str) -> kube::Result<ConfigMap> {
    maps.create(&Default::default(), &object(json!({"metadata": {"name": name}}))).await
}

pub fn pod(name: &str) -> Pod {
    object(
        json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "main", "image": "busybox"}]}}),
    )
}

pub fn object<K: DeserializeOwned>(value: Value) -> K {
    serde_json::from_value(value).unwrap()
}

/// The HTTP status of a refusal; `None` for a success or a cut connection.
pub fn code<T>(outcome: &kube::Result<T>) -> Option<u16> {
    if let Err(kube::Error::Api(status)) = outcome { Some(status.code) } else { None }
}
