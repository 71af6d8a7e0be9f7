//! A local control plane that holds another cluster's objects, exactly as they were there.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    process::Command,
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Discovery,
    api::{ApiResource, DynamicObject, ListParams},
    discovery::verbs,
};
use serde_json::{Value, json};
use trueup_judge::{Secrets, is_built_in, plain_line};

use crate::{
    ControlPlane, Error, Manifests, Process, Request, Result,
    error::During,
    eventually,
    manifests::{apply::Applier, read::Manifest},
    plane::await_crd,
    race::ignore::is_lock,
};

const CRD: &str = "CustomResourceDefinition";
/// The source's webhooks are out of reach, and an operator's Lease may be in a namespace that wasn't copied.
const WITHOUT: &str = "--disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionWebhook,NamespaceLifecycle";
/// These would reconfigure the local server, or keep the operator waiting for its lock.
const LEFT_OUT: [&str; 8] = [
    "APIService",
    "ComponentStatus",
    "Event",
    "FlowSchema",
    "IPAddress",
    "Lease",
    "PriorityLevelConfiguration",
    "ServiceCIDR",
];
const IPV4_RANGE: &str = "10.96.0.0/16";
const AT_ONCE: usize = 8;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    group: String,
    pub plural: String,
    namespace: String,
    name: String,
}

#[derive(Default)]
pub struct Local {
    pub notes: Vec<String>,
    /// The resources whose versions only a webhook can convert, each with the one that the copy holds.
    converted: BTreeMap<String, String>,
    pub custom: BTreeSet<String>,
    /// The groups of the objects that the server has no API for.
    unserved: BTreeSet<String>,
    /// Those of the source and of the edits.
    pub secrets: Secrets,
    /// What is yet to be applied.
    edits: Vec<Manifest>,
    /// The resources whose CRDs the edits change.
    pub redefined: BTreeSet<String>,
}

impl Local {
    pub async fn start(
        objects: Vec<Value>,
        edits: Vec<Manifests>,
        namespace: &str,
    ) -> Result<(ControlPlane, Self)> {
        let plane = ControlPlane::builder()
            .api_server_flag(WITHOUT)
            .api_server_flag(service_ranges(&objects));
        let (mut plane, mut local) = (plane.start().await?, Self::default());
        let edits = Vec::from_iter(edits.into_iter().flat_map(|edits| edits.0.objects));
        local.secrets = Secrets::new(objects.iter().chain(edits.iter().map(|it| &it.object)), []);
        let mut applier = local.applier(&plane);
        let objects = local.chosen(objects).into_iter().map(|object| {
            let place = format!("{} {}", text(&object["kind"]), text(&object["metadata"]["name"]));
            Manifest { place, object }
        });
        let (crds, objects): (Vec<_>, Vec<_>) = objects.partition(|it| it.object["kind"] == CRD);

        // A CRD that the source lacks is needed to load its objects. One that it has is changed later.
        let (mut loaded, mut lacking) = (Vec::new(), Vec::new());
        for mut edit in edits {
            let name = edit.text("/metadata/name").to_owned();
            if edit.object["kind"] != CRD {
                local.edits.push(edit);
            } else if crds.iter().any(|crd| crd.text("/metadata/name") == name) {
                local.without_webhook(&mut edit.object, &objects);
                local.redefined.insert(name);
                local.edits.push(edit);
            } else {
                lacking.push(edit);
            }
        }
        for mut crd in crds.into_iter().chain(lacking) {
            local.without_webhook(&mut crd.object, &objects);
            match crd.object["metadata"]["uid"].is_string() {
                true => {
                    plane.load("customresourcedefinitions", &crd.object).await?;
                    loaded.extend(crd.crd()?);
                }
                false => _ = applier.apply(&crd, namespace).await?,
            }
        }
        let client = plane.client();
        stream::iter(&loaded)
            .map(Ok)
            .try_for_each_concurrent(AT_ONCE, |crd| await_crd(&client, crd))
            .await?;
        local.load(&plane, &mut applier, objects, namespace).await?;
        plane.start_controllers(&["garbagecollector", "namespace"]).await?;
        Ok((plane, local))
    }

    /// Applies the edits, and says whether there were any.
    pub async fn edit(&self, plane: &ControlPlane, namespace: &str) -> Result<bool> {
        let mut applier = self.applier(plane);
        let (crds, edits): (Vec<_>, Vec<_>) =
            self.edits.iter().partition(|edit| edit.object["kind"] == CRD);
        for crd in crds {
            applier.apply(crd, namespace).await?;
        }
        if !edits.is_empty() {
            let applied = apply(plane, &edits, namespace).await;
            applied.map_err(|why| Error::input("the edits", self.secrets.hide(&why)))?;
        }
        Ok(!self.edits.is_empty())
    }

    fn applier(&self, plane: &ControlPlane) -> Applier {
        Applier::new(plane.client(), "trueup-plan", self.secrets.clone())
    }

    /// Every object that the copy holds now.
    pub async fn list(&mut self, plane: &ControlPlane) -> Result<BTreeMap<Id, Value>> {
        let client = plane.client();
        let crds = Api::<CustomResourceDefinition>::all(client.clone())
            .list_metadata(&Default::default())
            .await;
        self.custom =
            crds.during("list the CRDs")?.into_iter().filter_map(|crd| crd.metadata.name).collect();
        let discovery = Discovery::new(client.clone()).run().await.during("list the resources")?;
        let resources = discovery
            .groups()
            .flat_map(|group| group.resources_by_stability())
            .filter_map(|(mut resource, can)| {
                if let Some(version) =
                    self.converted.get(&Id::of(&resource, &Value::Null).resource())
                {
                    (resource.api_version, resource.version) =
                        (format!("{}/{version}", resource.group), version.clone());
                }
                let is_kept = !is_left_out(&resource.group, &resource.kind)
                    || resource.api_version == "v1" && resource.kind == "Event";
                (is_kept && can.supports_operation(verbs::LIST)).then_some(resource)
            });
        let list = async |resource: ApiResource| {
            let list = Api::<DynamicObject>::all_with(client.clone(), &resource)
                .list(&Default::default())
                .await;
            let objects = list
                .during(format_args!("list the copy's {}", resource.plural))?
                .into_iter()
                .map(|object| {
                    let mut object = json!(object);
                    (object["apiVersion"], object["kind"]) =
                        (json!(resource.api_version), json!(resource.kind));
                    (Id::of(&resource, &object), object)
                });
            Ok::<_, Error>(Vec::from_iter(objects.filter(|(_, object)| !is_lock(object))))
        };
        let lists = stream::iter(Vec::from_iter(resources)).map(list).buffer_unordered(AT_ONCE);
        Ok(lists.try_concat().await?.into_iter().collect())
    }

    /// Says so for each resource that the operator used in a version which the copy can't give.
    pub fn misconverted(&self, calls: &[Request]) -> BTreeSet<String> {
        let wrong = calls.iter().filter_map(|call| {
            let resource = Id::of_request(call).resource();
            let held = self.converted.get(&resource).filter(|held| **held != call.version)?;
            Some(format!("the operator used {resource} in {}, and only the source's webhook can convert them from {held}", call.version))
        });
        wrong.collect()
    }

    /// Says so for each group whose objects are left out, if the operator may have wanted them. With no
    /// CRD at all, one that goes by discovery may never have asked.
    pub fn missed(&self, calls: &[Request]) -> impl Iterator<Item = String> {
        let is_wanted = move |group: &&String| {
            calls.iter().any(|call| call.group == **group)
                || (self.custom.is_empty() && !is_built_in(group) && *group != "metrics.k8s.io")
        };
        let missed = self.unserved.iter().filter(is_wanted);
        missed.map(|group| format!("the objects of {group} were left out: give their CRDs with -f"))
    }

    fn chosen(&mut self, mut objects: Vec<Value>) -> Vec<Value> {
        let is_servers = |it: &Value| {
            is_built_in(group_of(it))
                && it["metadata"]["namespace"] == "default"
                && it["metadata"]["name"] == "kubernetes"
        };
        objects.retain(|it| is_shown(it) && !is_servers(it));

        let webhooks =
            objects.iter().filter(|it| text(&it["kind"]).ends_with("WebhookConfiguration"));
        self.note(
            "these admission webhooks weren't called",
            webhooks.map(|it| text(&it["metadata"]["name"]).into()).collect(),
        );
        if objects.iter().all(|it| it["metadata"]["managedFields"].is_null()) {
            self.notes.push(
                "no object has managedFields, so an apply can't remove a field: give `kubectl get` --show-managed-fields".into(),
            );
        }
        objects
    }

    /// The copy holds one version of such a kind, and converts nothing.
    fn without_webhook(&mut self, crd: &mut Value, objects: &[Manifest]) {
        let spec = &crd["spec"];
        if spec["conversion"]["strategy"] != "Webhook" {
            return;
        }
        let (name, group) = (text(&crd["metadata"]["name"]), format!("{}/", text(&spec["group"])));
        let mut objects = objects.iter().filter(|it| it.object["kind"] == spec["names"]["kind"]);
        if let Some(version) = objects.find_map(|it| it.text("/apiVersion").strip_prefix(&group)) {
            self.converted.insert(name.into(), version.into());
            for served in crd["spec"]["versions"].as_array_mut().into_iter().flatten() {
                served["storage"] = (served["name"] == version).into();
            }
        }
        crd["spec"]["conversion"] = json!({"strategy": "None"});
    }

    async fn load(
        &mut self,
        plane: &ControlPlane,
        applier: &mut Applier,
        objects: Vec<Manifest>,
        namespace: &str,
    ) -> Result<()> {
        let (mut stored, mut written, mut unserved) = (Vec::new(), Vec::new(), BTreeSet::new());
        // A dump seldom has its namespaces, and admission looks them up.
        let is_namespace = |it: &&Manifest| it.object["kind"] == "Namespace";
        let held = objects.iter().filter(is_namespace).map(|it| it.text("/metadata/name"));
        let used = objects.iter().map(|it| it.text("/metadata/namespace")).chain([namespace]);
        for name in &BTreeSet::from_iter(used) - &held.chain([""]).collect() {
            let object =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            written.push(Manifest { place: format!("Namespace {name}"), object });
        }
        for manifest in objects {
            let (version, kind) = (manifest.text("/apiVersion"), manifest.text("/kind"));
            let name = format!("{kind} ({version})");
            if unserved.contains(&name) {
                continue;
            }
            match applier.discover(version, kind).await {
                Ok((resource, _)) if manifest.object["metadata"]["uid"].is_string() => {
                    stored.push((resource, manifest.object))
                }
                Ok(_) => written.push(manifest),
                Err(kube::Error::Discovery(_)) => {
                    unserved.insert(name);
                    self.unserved.insert(group_of(&manifest.object).into());
                }
                Err(error) => return Err(error).during("ask for the local server's kinds"),
            }
        }
        self.note("these were left out, for want of a CRD or of their API", unserved);

        // The garbage collector would take the dependents of an owner that wasn't copied.
        let uids: HashSet<Value> =
            stored.iter().map(|(_, it)| it["metadata"]["uid"].clone()).collect();
        let mut missing = BTreeSet::new();
        for owners in stored
            .iter_mut()
            .filter_map(|(_, it)| it.pointer_mut("/metadata/ownerReferences")?.as_array_mut())
        {
            let absent = owners.extract_if(.., |owner| !uids.contains(&owner["uid"]));
            missing.extend(absent.map(|owner| text(&owner["kind"]).to_owned()));
        }
        self.note("some objects lost owners that weren't copied, of these kinds", missing);

        let loads = stream::iter(&stored).map(Ok);
        loads
            .try_for_each_concurrent(AT_ONCE, |(resource, object)| {
                plane.load(&resource.plural, object)
            })
            .await?;
        // An operator's first lists come from the server's caches.
        for resource in HashSet::<_>::from_iter(stored.iter().map(|(resource, _)| resource)) {
            let api = Api::<DynamicObject>::all_with(plane.client(), resource);
            let count =
                async |params| api.list_metadata(&params).await.map(|list| list.items.len());
            let all = count(ListParams::default())
                .await
                .during(format_args!("read the copy's {}", resource.plural))?;
            eventually(
                || count(ListParams::default().match_any()),
                |cached| cached.as_ref().is_ok_and(|it| *it >= all),
            )
            .await?
            .ok();
        }
        for manifest in &written {
            applier.apply(manifest, namespace).await?;
        }
        Ok(())
    }

    fn note(&mut self, what: &str, names: BTreeSet<String>) {
        if !names.is_empty() {
            self.notes.push(format!("{what}: {}", Vec::from_iter(names).join(", ")));
        }
    }
}

/// Whether an object is of a sort that the copy has, and a plan shows.
pub fn is_shown(object: &Value) -> bool {
    !is_left_out(group_of(object), text(&object["kind"])) && !is_lock(object)
}

fn is_left_out(group: &str, kind: &str) -> bool {
    is_built_in(group) && LEFT_OUT.contains(&kind)
}

fn group_of(object: &Value) -> &str {
    text(&object["apiVersion"]).split_once('/').map_or("", |(group, _)| group)
}

/// A range for each family of addresses that the Services have, since the server refuses any other.
fn service_ranges(objects: &[Value]) -> String {
    let mut ranges = Vec::new();
    let services = objects.iter().filter(|it| it["kind"] == "Service");
    for family in services.filter_map(|it| it["spec"]["ipFamilies"].as_array()).flatten() {
        let range = if family == "IPv6" { "fd00:10:96::/112" } else { IPV4_RANGE };
        ranges.extend((!ranges.contains(&range)).then_some(range));
    }
    ranges.extend(ranges.is_empty().then_some(IPV4_RANGE));
    format!("--service-cluster-ip-range={}", ranges.join(","))
}

impl Id {
    pub fn of(resource: &ApiResource, object: &Value) -> Self {
        let [namespace, name] =
            ["namespace", "name"].map(|field| text(&object["metadata"][field]).into());
        Self { group: resource.group.clone(), plural: resource.plural.clone(), namespace, name }
    }

    pub fn of_request(Request { group, resource, namespace, name, .. }: &Request) -> Self {
        let group = if resource == "events" && group == "events.k8s.io" { "" } else { group };
        let namespace = if resource == "namespaces" { "" } else { namespace };
        Self {
            group: group.into(),
            plural: resource.clone(),
            namespace: namespace.into(),
            name: name.clone(),
        }
    }

    /// What a request on its whole collection has.
    pub fn of_any_name(&self) -> Self {
        Self { name: String::new(), ..self.clone() }
    }

    pub fn resource(&self) -> String {
        format!("{}.{}", self.plural, self.group).trim_end_matches('.').into()
    }
}

/// kubectl itself, so that a field which an edit leaves out goes exactly when it would in the source.
async fn apply(plane: &ControlPlane, edits: &[&Manifest], namespace: &str) -> Result<(), String> {
    let scratch = plane.access().scratch.clone();
    let apply = async {
        let items = Vec::from_iter(edits.iter().map(|edit| {
            let mut object = edit.object.clone();
            if edit.text("/metadata/namespace").is_empty() {
                object["metadata"]["namespace"] = namespace.into();
            }
            object
        }));
        let file = scratch.write(
            "edits",
            &json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
        )?;
        let mut command = Command::new(plane.kubectl());
        command
            .arg("--kubeconfig")
            .arg(plane.kubeconfig())
            .args(["--cache-dir=", "apply", "--filename"])
            .arg(file);
        let mut kubectl = Process::spawn_in(scratch.clone(), &command)?;
        Ok::<_, Error>((kubectl.wait().await?.success(), kubectl.output()))
    };
    match apply.await.map_err(|error| error.to_string())? {
        (true, _) => Ok(()),
        (false, output) => {
            // kubectl quotes the whole object between these lines, and the server a value of the wrong type.
            let lines = output
                .lines()
                .filter(|line| !line.starts_with(['{', '&']) && !line.starts_with("Warning"));
            let lines =
                lines.map(|line| plain_line(line.split(", got ").next().unwrap_or_default()));
            Err(Vec::from_iter(lines).join(" "))
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
