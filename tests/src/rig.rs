//! One test's corner of a control plane.

use std::{
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use kube::{
    Api, Client,
    api::{DeleteParams, DynamicObject, Patch, PostParams},
};
use serde_json::{Value, from_value, json};
use tokio::sync::OnceCell;
use trueup::{Controller, LeaderElection, Settings};
use trueup_testkit::{
    ControlPlane, FakeNodes, Ledger, Match, PodState, Process, Proxy, eventually, eventually_within,
};

use crate::{Endpoint, Operator, objects::resource, webhook};

/// A fresh namespace and a fault proxy. The rig's own requests bypass the proxy.
pub struct Rig {
    pub plane: Arc<ControlPlane>,
    pub namespace: String,
    pub proxy: Proxy,
    pub client: Client,
}

impl Rig {
    /// On the control plane that all tests share, which has the CRDs and the garbage collector.
    pub async fn new() -> Self {
        static PLANE: OnceCell<Arc<ControlPlane>> = OnceCell::const_new();
        let builder = ControlPlane::builder().crds(trueup_controllers::crds()).garbage_collector();
        Self::on(
            PLANE.get_or_init(|| async { Arc::new(builder.start().await.unwrap()) }).await.clone(),
        )
        .await
    }

    /// On a second shared control plane, with no garbage collector for a CRD's removal to hold up.
    pub async fn bare() -> Self {
        static PLANE: OnceCell<Arc<ControlPlane>> = OnceCell::const_new();
        let start = || async { Arc::new(ControlPlane::start().await.unwrap()) };
        Self::on(PLANE.get_or_init(start).await.clone()).await
    }

    /// This rig, in a new namespace that has the name of `other`'s.
    pub async fn beside(self, other: &Self) -> Self {
        self.create(json!({"kind": "Namespace", "metadata": {"name": other.namespace}})).await;
        Self { namespace: other.namespace.clone(), ..self }
    }

    /// Sets the rights of the ServiceAccount `operator`, in this namespace or with `everywhere` in
    /// the cluster, and returns its way through the proxy.
    pub async fn grant(&self, everywhere: bool, rules: Value) -> kube::Config {
        let (kind, name) = (if everywhere { "ClusterRole" } else { "Role" }, &self.namespace);
        let subject = json!({"kind": "ServiceAccount", "name": "operator", "namespace": name});
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name});
        for mut object in [
            json!({"kind": kind, "rules": rules}),
            json!({"kind": format!("{kind}Binding"), "roleRef": role, "subjects": [subject]}),
        ] {
            object["apiVersion"] = "rbac.authorization.k8s.io/v1".into();
            object["metadata"] = json!({"name": name});
            let (api, params) = (
                self.api(object["kind"].as_str().unwrap()),
                kube::api::PatchParams::apply("tester"),
            );
            api.patch(name, &params, &Patch::Apply(object)).await.unwrap();
        }
        let account = self.plane.service_account(name, "operator").await.unwrap();
        self.proxy.route(&account).unwrap().config()
    }

    pub async fn on(plane: impl Into<Arc<ControlPlane>>) -> Self {
        _ = tracing_subscriber::fmt()
            .with_env_filter("trueup=info")
            .with_test_writer()
            .with_ansi(false)
            .try_init();
        let plane = plane.into();
        let (namespace, proxy) = (plane.namespace().await.unwrap(), plane.proxy().await.unwrap());
        Self { client: plane.client(), plane, namespace, proxy }
    }

    /// Installs a CRD of the group `trueup.dev`, which other tests may do too, and waits until it is served.
    pub async fn install(&self, crd: impl Into<Value>) {
        let (crd, params) = (crd.into(), kube::api::PatchParams::apply("tester"));
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let (name, kind) = (text(&crd["metadata"]["name"]), text(&crd["spec"]["names"]["kind"]));
        let crds = self.api("CustomResourceDefinition");
        let apply = || async { crds.patch(&name, &params, &Patch::Apply(&crd)).await.map(drop) };
        eventually(apply, Result::is_ok).await.unwrap().unwrap();
        let list = || async { self.api(&kind).list(&Default::default()).await.map(drop) };
        eventually(list, Result::is_ok).await.unwrap().unwrap();
    }

    /// Waits for an Event with this reason, and returns its message.
    pub async fn until_event(&self, reason: &str) -> String {
        let find = || async {
            self.list("Event").await.into_iter().find(|event| event["reason"] == reason)
        };
        let event = eventually(find, Option::is_some).await.unwrap().unwrap();
        event["message"].as_str().unwrap().to_owned()
    }

    /// Starts a manager for this namespace behind the proxy, and waits until it is ready.
    pub async fn run(&self, controller: Controller) -> Operator {
        self.run_with([controller], |_| {}).await
    }

    pub async fn run_with(
        &self,
        controllers: impl IntoIterator<Item = Controller>,
        adjust: impl FnOnce(&mut Settings),
    ) -> Operator {
        let mut settings = self.settings();
        adjust(&mut settings);
        let operator = Operator::start(self.proxy.config(), settings, controllers);
        operator.until_ready().await;
        operator
    }

    pub fn settings(&self) -> Settings {
        let (mut settings, endpoint) = (Settings::default(), Endpoint::unused());
        settings.namespaces = vec![self.namespace.clone()];
        settings.max_backoff = Duration::from_secs(5);
        (settings.metrics_address, settings.health_address) =
            (Some(endpoint.metrics()), Some(endpoint.health()));
        settings
    }

    /// As [`settings`](Self::settings), for one of several replicas. No test outlasts their Lease.
    pub fn candidate_settings(&self) -> Settings {
        let (mut settings, mut election) = (self.settings(), LeaderElection::new("leader"));
        election.namespace = Some(self.namespace.clone());
        election.lease_duration = Duration::from_secs(3600);
        election.renew_deadline = Duration::from_secs(2400);
        election.retry_period = Duration::from_millis(300);
        settings.leader_election = Some(election);
        settings
    }

    /// The administrator's kubectl: its exit code, and all that it printed.
    pub async fn kubectl(&self, args: &[&str]) -> (Option<i32>, String) {
        let mut command = Command::new(self.plane.kubectl());
        command.env("KUBECONFIG", self.plane.kubeconfig()).arg("--cache-dir=");
        let mut process = Process::spawn(command.args(args)).unwrap();
        (process.wait().await.unwrap().code(), process.output())
    }

    pub fn api(&self, kind: &str) -> Api<DynamicObject> {
        match resource(kind) {
            (resource, true) => {
                Api::namespaced_with(self.client.clone(), &self.namespace, &resource)
            }
            (resource, false) => Api::all_with(self.client.clone(), &resource),
        }
    }

    pub async fn create(&self, object: Value) -> Value {
        self.try_create(object, false).await.unwrap()
    }

    pub async fn try_create(&self, mut object: Value, dry_run: bool) -> Result<Value, String> {
        let kind = object["kind"].as_str().unwrap().to_owned();
        object["apiVersion"] = resource(&kind).0.api_version.into();
        let created = self
            .api(&kind)
            .create(&PostParams { dry_run, ..PostParams::default() }, &from_value(object).unwrap())
            .await;
        created.map(|object| json!(object)).map_err(|error| trueup::Error::from(error).to_string())
    }

    /// The object, or null.
    pub async fn get(&self, kind: &str, name: &str) -> Value {
        json!(self.api(kind).get_opt(name).await.unwrap())
    }

    pub async fn list(&self, kind: &str) -> Vec<Value> {
        self.api(kind)
            .list(&Default::default())
            .await
            .unwrap()
            .iter()
            .map(|object| json!(object))
            .collect()
    }

    pub async fn names(&self, kind: &str) -> Vec<String> {
        self.list(kind)
            .await
            .iter()
            .map(|object| object["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }

    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        let params =
            kube::api::PatchParams { field_manager: Some("tester".into()), ..Default::default() };
        json!(self.api(kind).patch(name, &params, &Patch::Merge(patch)).await.unwrap())
    }

    pub async fn set_status(&self, kind: &str, name: &str, status: Value) {
        let params =
            kube::api::PatchParams { field_manager: Some("tester".into()), ..Default::default() };
        self.api(kind)
            .patch_status(name, &params, &Patch::Merge(json!({"status": status})))
            .await
            .unwrap();
    }

    pub async fn set_ready(&self, kind: &str, name: &str, ready: bool) {
        let status = if ready { "True" } else { "False" };
        self.set_status(kind, name, json!({"conditions": [{"type": "Ready", "status": status}]}))
            .await;
    }

    pub async fn scale(&self, kind: &str, name: &str, replicas: usize) {
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        self.api(kind).patch_scale(name, &Default::default(), &patch).await.unwrap();
    }

    /// Changes an annotation.
    pub async fn poke(&self, kind: &str, name: &str) {
        static POKES: AtomicU32 = AtomicU32::new(0);
        let poke = POKES.fetch_add(1, Ordering::Relaxed).to_string();
        self.patch(kind, name, json!({"metadata": {"annotations": {"poke": poke}}})).await;
    }

    /// Pokes an object at this pace while `work` runs.
    pub async fn poking<T>(
        &self,
        kind: &str,
        name: &str,
        every: Duration,
        work: impl Future<Output = T>,
    ) -> T {
        let pokes = async {
            let mut ticks = tokio::time::interval(every);
            loop {
                ticks.tick().await;
                self.poke(kind, name).await;
            }
        };
        tokio::select! {
            result = work => result,
            never = pokes => never,
        }
    }

    pub async fn delete(&self, kind: &str, name: &str) {
        self.api(kind).delete(name, &DeleteParams::background()).await.unwrap();
    }

    pub async fn delete_with(&self, kind: &str, name: &str, params: DeleteParams) {
        self.api(kind).delete(name, &params).await.unwrap();
    }

    /// Waits until the object, or null, satisfies `holds`.
    pub async fn until(&self, kind: &str, name: &str, holds: impl FnMut(&Value) -> bool) -> Value {
        eventually(|| self.get(kind, name), holds).await.unwrap()
    }

    /// Waits until the object is gone, which a create in doubt holds up for a minute.
    pub async fn until_gone(&self, kind: &str, name: &str) {
        let limit = Duration::from_secs(180);
        eventually_within(limit, || self.get(kind, name), Value::is_null).await.unwrap();
    }

    /// Waits until the status answers the current spec, if it says, and has these fields.
    pub async fn until_status(&self, kind: &str, name: &str, fields: Value) -> Value {
        self.until(kind, name, |object| {
            let status = &object["status"];
            status
                .get("observedGeneration")
                .is_none_or(|seen| *seen == object["metadata"]["generation"])
                && fields.as_object().unwrap().iter().all(|(field, value)| status[field] == *value)
        })
        .await
    }

    /// Waits until the proxy has seen this many watches of `resource` open.
    pub async fn until_watching(&self, resource: &str, watches: usize) {
        let open = || async {
            self.proxy.count(Match::watch(resource).when(|watch| watch.status == Some(200)))
        };
        eventually(open, |open| *open >= watches).await.unwrap();
    }

    pub async fn ledger(&self, kind: &str) -> Ledger<DynamicObject> {
        Ledger::start(self.api(kind)).await.unwrap()
    }

    pub async fn nodes(&self, state: PodState) -> FakeNodes {
        self.plane.nodes(Some(&self.namespace), state).await.unwrap()
    }

    /// Limits the namespace to this many pods, of which `used` exist, and waits until that holds.
    pub async fn limit_pods(&self, pods: usize, used: usize) {
        let hard = json!({"pods": pods.to_string()});
        self.create(
            json!({"kind": "ResourceQuota", "metadata": {"name": "pods"}, "spec": {"hard": hard}}),
        )
        .await;
        self.set_status("ResourceQuota", "pods", json!({"hard": hard, "used": hard})).await;
        let trial = || self.try_create(crate::pod("trial", json!({})), true);
        _ = eventually(trial, |result| {
            result.as_ref().is_err_and(|error| error.contains("exceeded quota"))
        })
        .await
        .unwrap();
        self.set_status("ResourceQuota", "pods", json!({"used": {"pods": used.to_string()}})).await;
        _ = eventually(trial, |result| result.is_ok() == (used < pods)).await.unwrap();
    }

    /// Has admission apply a JSON patch to each new object like `sample` in this namespace, and
    /// waits until it does. The patch is YAML, in which an operation may be written as CEL's
    /// `JSONPatch{…}`. A webhook applies it, since the oldest server has no mutating policies.
    pub async fn mutate(&self, patch: &str, sample: Value, mutated: impl Fn(&Value) -> bool) {
        let patch: Value = serde_saphyr::from_str(&patch.replace("JSONPatch{", "{")).unwrap();
        let resource = resource(sample["kind"].as_str().unwrap()).0;
        webhook::install(&self.client, &self.namespace, &resource, &patch).await;
        _ = eventually(
            || self.try_create(sample.clone(), true),
            |result| result.as_ref().is_ok_and(&mutated),
        )
        .await
        .unwrap();
    }
}
