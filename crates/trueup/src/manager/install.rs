//! An operator's manifests, worked out from its declarations.

use k8s_openapi::{
    api::{
        core::v1::{EnvVar, ResourceRequirements, Volume, VolumeMount},
        rbac::v1::PolicyRule,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::api::resource::Quantity,
};
use serde_json::{Value, json};

use super::rbac::rules_with_stores;
use crate::{
    ClusterSecrets, Controller, LeaderElection, ManagerError, Selector, Settings, ShardBy, Source,
    object::source::AnySource, types::settings::check_namespace,
};

const METRICS_PORT: u16 = 8080;
const HEALTH_PORT: u16 = 8081;

/// All that installs an operator: its CRDs, a namespace, a ServiceAccount, the least RBAC that its
/// controllers need, and a Deployment whose replicas elect a leader.
///
/// The Deployment passes the flags of `args::ManagerArgs` and `args::LogArgs`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Installation {
    /// The name of the Deployment, its ServiceAccount, its roles and its Lease.
    pub name: String,
    /// The image to run. `NAME:latest` by default.
    pub image: String,
    /// The namespace of the Deployment. `NAME-system` by default. Any other must exist, and is left out
    /// of the objects, so that neither applying nor deleting those can harm it.
    pub namespace: String,
    /// The operator's CRDs. Their integers get the bounds of their types.
    pub crds: Vec<CustomResourceDefinition>,
    /// How many pods run. Two by default.
    pub replicas: u16,
    /// The container's resources. By default it asks for 50m of CPU and 64 MiB, and is limited to 512 MiB.
    pub resources: ResourceRequirements,
    /// The container's environment.
    pub env: Vec<EnvVar>,
    /// The pod's volumes. The container's own file system is read-only.
    pub volumes: Vec<Volume>,
    /// Where the container mounts them.
    pub volume_mounts: Vec<VolumeMount>,
    /// The program's own arguments, which come first.
    pub args: Vec<String>,
    /// See [`Settings::namespaces`]. With these, Roles take the place of the ClusterRole.
    pub namespaces: Vec<String>,
    /// See [`Settings::namespace_selector`].
    pub namespace_selector: Option<Selector>,
    /// See [`Settings::cluster_secrets`].
    pub cluster_secrets: Option<ClusterSecrets>,
    /// See [`Settings::shard_by`]. With this, scaling the Deployment divides the work anew.
    pub shard_by: Option<ShardBy>,
    /// More rules for the ClusterRole, for what no controller declares.
    pub rules: Vec<PolicyRule>,
    stores: Vec<AnySource>,
    /// Someone has named the namespace, if only by its default name.
    pub(super) is_namespace_given: bool,
}

impl Installation {
    /// An installation with no CRDs, which watches all namespaces.
    pub fn new(name: &str) -> Self {
        let amount = |resource: &str, amount: &str| (resource.into(), Quantity(amount.into()));
        Self {
            replicas: 2,
            resources: ResourceRequirements {
                requests: Some([amount("cpu", "50m"), amount("memory", "64Mi")].into()),
                limits: Some([amount("memory", "512Mi")].into()),
                ..ResourceRequirements::default()
            },
            env: Vec::new(),
            volumes: Vec::new(),
            volume_mounts: Vec::new(),
            name: name.into(),
            image: format!("{name}:latest"),
            namespace: format!("{name}-system"),
            crds: Vec::new(),
            args: Vec::new(),
            namespaces: Vec::new(),
            namespace_selector: None,
            cluster_secrets: None,
            shard_by: None,
            rules: Vec::new(),
            stores: Vec::new(),
            is_namespace_given: false,
        }
    }

    /// Grants what [`Manager::store`](crate::Manager::store) needs for this source.
    pub fn add_store<V>(&mut self, source: Source<V>) {
        self.stores.push(source.any);
    }

    /// The objects, in an order in which they can be applied.
    pub fn objects(&self, controllers: &[Controller]) -> Result<Vec<Value>, ManagerError> {
        if check_namespace(&self.name).is_err() {
            let rule = "it takes up to 63 lower-case letters, digits and inner hyphens";
            return Err(ManagerError::Settings(format!(
                "{:?} can't name an installation: {rule}",
                self.name
            )));
        }
        controllers.iter().try_for_each(|controller| controller.check(self.shard_by))?;
        let mut rules = rules_with_stores(controllers, &self.stores, &self.settings())?;
        rules.cluster.extend_from_slice(&self.rules);

        let mut objects = Vec::from_iter(self.crds.iter().map(|crd| json!(crd)));
        for crd in &mut objects {
            let versions = crd["spec"]["versions"].as_array_mut().into_iter().flatten();
            versions
                .filter_map(|version| version.pointer_mut("/schema/openAPIV3Schema"))
                .for_each(bound);
        }
        if self.makes_namespace() {
            objects.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}));
        }
        let account = self.metadata(Some(&self.namespace));
        objects.push(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account}));
        if !rules.cluster.is_empty() {
            objects.extend(self.grant(None, &rules.cluster));
        }
        for (namespace, rules) in &rules.namespaces {
            objects.extend(self.grant(Some(namespace), rules));
        }
        objects.push(self.deployment());
        Ok(objects)
    }

    pub(super) fn makes_namespace(&self) -> bool {
        !self.is_namespace_given && self.namespace == Self::new(&self.name).namespace
    }

    /// The [`objects`](Self::objects) as YAML, for `kubectl apply`.
    pub fn yaml(&self, controllers: &[Controller]) -> Result<String, ManagerError> {
        let document = |object| to_yaml(object).map(|yaml| format!("---\n{yaml}"));
        let yaml: Result<_, _> = self.objects(controllers)?.iter().map(document).collect();
        yaml.map_err(ManagerError::Settings)
    }

    fn settings(&self) -> Settings {
        let namespace = Some(self.namespace.clone());
        Settings {
            namespaces: self.namespaces.clone(),
            namespace_selector: self.namespace_selector.clone(),
            cluster_secrets: self.cluster_secrets.clone(),
            leader_election: Some(LeaderElection { namespace, ..LeaderElection::new(&self.name) }),
            shard_by: self.shard_by,
            ..Settings::default()
        }
    }

    /// A role and its binding: in a namespace, or with none, cluster-wide.
    fn grant(&self, namespace: Option<&str>, rules: &[PolicyRule]) -> [Value; 2] {
        let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
        let (api_version, metadata) = ("rbac.authorization.k8s.io/v1", self.metadata(namespace));
        [
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}),
            json!({
                "apiVersion": api_version,
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": self.name},
                "subjects": [{"kind": "ServiceAccount", "name": self.name, "namespace": self.namespace}],
            }),
        ]
    }

    fn flags(&self) -> Vec<String> {
        let mut flags = self.args.clone();
        flags.extend([
            "--leader-elect".into(),
            format!("--leader-election-id={}", self.name),
            format!("--metrics-bind-address=:{METRICS_PORT}"),
            format!("--health-probe-bind-address=:{HEALTH_PORT}"),
            "--log-format=json".into(),
        ]);
        flags.extend(
            (!self.namespaces.is_empty())
                .then(|| format!("--namespace={}", self.namespaces.join(","))),
        );
        flags.extend(
            self.namespace_selector
                .iter()
                .map(|selector| format!("--namespace-selector={selector}")),
        );
        flags.extend(self.shard_by.map(|by| format!("--shard-by={by}")));
        if let Some(ClusterSecrets { selector, namespaces, trusted }) = &self.cluster_secrets {
            flags.push(format!("--cluster-secrets={selector}"));
            flags.extend(
                namespaces.iter().map(|name| format!("--cluster-secrets-namespace={name}")),
            );
            flags.extend(trusted.then(|| "--trust-cluster-secrets".into()));
        }
        flags
    }

    fn deployment(&self) -> Value {
        let probe = |path: &str| json!({"httpGet": {"path": path, "port": "health"}});
        let mut container = json!({
            "name": self.name,
            "image": self.image,
            "args": self.flags(),
            "ports": [{"name": "metrics", "containerPort": METRICS_PORT}, {"name": "health", "containerPort": HEALTH_PORT}],
            "livenessProbe": probe("/healthz"),
            "readinessProbe": probe("/readyz"),
            "resources": self.resources,
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        });
        if !self.env.is_empty() {
            container["env"] = json!(self.env);
        }
        if !self.volume_mounts.is_empty() {
            container["volumeMounts"] = json!(self.volume_mounts);
        }
        let selector = json!({"matchLabels": self.labels()});
        let spread = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector});
        let mut pod = json!({
            "serviceAccountName": self.name,
            // The user is the image's, so that OpenShift can put in one from the namespace's range.
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "topologySpreadConstraints": [spread],
            "containers": [container],
        });
        if !self.volumes.is_empty() {
            pod["volumes"] = json!(self.volumes);
        }
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": self.metadata(Some(&self.namespace)),
            "spec": {"replicas": self.replicas, "selector": selector, "template": {"metadata": {"labels": self.labels()}, "spec": pod}},
        })
    }

    fn metadata(&self, namespace: Option<&str>) -> Value {
        let mut metadata = json!({"name": self.name, "labels": self.labels()});
        if let Some(namespace) = namespace {
            metadata["namespace"] = namespace.into();
        }
        metadata
    }

    fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": self.name})
    }
}

pub(super) fn to_yaml(object: &Value) -> Result<String, String> {
    serde_saphyr::to_string(object).map_err(|error| error.to_string())
}

/// schemars names an integer's width in a format that the server ignores, so the server would store
/// what the type can't hold. The server's own integers have 64 bits.
fn bound(schema: &mut Value) {
    let format =
        schema["format"].as_str().filter(|_| schema["type"] == "integer").unwrap_or_default();
    let (is_signed, bits) =
        (!format.starts_with('u'), format.trim_start_matches(['u', 'i', 'n', 't']));
    if let Ok(bits @ (8 | 16 | 32)) = bits.parse::<u32>() {
        let most = (1_i64 << (bits - u32::from(is_signed))) - 1;
        let least = if is_signed { -most - 1 } else { 0 };
        for (key, limit) in [("minimum", least), ("maximum", most)] {
            if schema[key]
                .as_f64()
                .is_none_or(|given| !(least as f64..=most as f64).contains(&given))
            {
                schema[key] = limit.into();
            }
        }
    }
    for (key, inner) in schema.as_object_mut().into_iter().flatten() {
        match (&**key, inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(bound),
            ("items" | "additionalProperties", inner) => bound(inner),
            _ => {}
        }
    }
}
