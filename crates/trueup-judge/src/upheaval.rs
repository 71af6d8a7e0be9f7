//! What backup and deployment tools do to a root, and whether its operator has come through.

use std::{fmt, time::Duration};

use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};

use crate::{Difference, qualified};

/// The field manager of all that is done here.
const TOOL: &str = "upheaval";
/// The time that `clusterctl` takes between its delete and its removal of the finalizers.
const GAP: Duration = Duration::from_millis(30);

/// Something that tools do to a root in every real cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Upheaval {
    /// The root and its children vanish with no clean-up, and come back as Velero restores them: with
    /// new uids, and with no owner references, no statuses, and no Jobs or pods that had finished.
    Restore,
    /// As `clusterctl move` does: the root is marked `delete-for-move`, deleted, and stripped of its
    /// finalizers. Its copy has a new uid and no status, and so have its dependents.
    Move,
    /// As `kubectl replace` does with an unchanged file: the root loses its finalizers, and the
    /// annotations that trueup has put on it.
    Replace,
    /// The root is deleted with `--cascade=orphan`.
    Orphan,
}

/// A root and its children at one moment, as a backup has them.
#[derive(Clone)]
pub struct Family {
    root: Member,
    children: Vec<Member>,
}

/// An object, with its resource.
#[derive(Clone)]
pub struct Member(pub ApiResource, pub Value);

impl Upheaval {
    /// Whether the root goes on in a new cluster, where its operator starts afresh.
    pub fn resettles(self) -> bool {
        matches!(self, Self::Restore | Self::Move)
    }
}

impl Family {
    /// The root's dependents among `all`, and those that have its uid in trueup's label.
    pub fn of(root: Member, all: impl IntoIterator<Item = Member>) -> Self {
        let uid = &root.metadata()["uid"];
        let is_child = |member: &Member| {
            member.is_owned_by(uid) || member.metadata()["labels"]["trueup.dev/owner"] == *uid
        };
        let children =
            all.into_iter().filter(|member| is_child(member) && !member.is_terminating());
        Self { children: children.collect(), root }
    }

    /// Does the part of an upheaval that the old cluster's operator sees.
    pub async fn strike(&self, upheaval: Upheaval, client: &Client) -> kube::Result<()> {
        let (api, name) = (self.root.api(client), self.root.name());
        match upheaval {
            Upheaval::Restore => {}
            Upheaval::Move => {
                let marked = json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""});
                let patch = serde_json::from_value(
                    json!([{"op": "add", "path": "/metadata/annotations", "value": marked}]),
                );
                api.patch(
                    name,
                    &patching(),
                    &Patch::Json::<()>(patch.map_err(kube::Error::SerdeError)?),
                )
                .await?;
                api.delete(name, &DeleteParams::default()).await?;
                tokio::time::sleep(GAP).await;
                self.root.patch(client, json!({"finalizers": []})).await?;
            }
            Upheaval::Replace => loop {
                let mut root = api.get(name).await?;
                root.metadata
                    .annotations
                    .iter_mut()
                    .for_each(|all| all.retain(|key, _| !key.contains("trueup.dev/")));
                (root.metadata.finalizers, root.metadata.managed_fields) = (None, None);
                if unless_overtaken(api.replace(name, &posting(), &root).await)?.is_some() {
                    break;
                }
            },
            Upheaval::Orphan => _ = api.delete(name, &DeleteParams::orphan()).await?,
        }
        Ok(())
    }

    /// Does the rest of an upheaval that [resettles](Upheaval::resettles), and returns the family
    /// as it has been put there. What has its names in that cluster is removed with no clean-up.
    ///
    /// A restore brings the root last, as Velero does, unless it `is_root_first`.
    pub async fn resettle(
        &self,
        upheaval: Upheaval,
        client: &Client,
        is_root_first: bool,
    ) -> kube::Result<Self> {
        let (old_uid, is_move) = (&self.root.metadata()["uid"], upheaval == Upheaval::Move);
        let (travellers, mut children): (Vec<_>, Vec<_>) =
            self.children.iter().cloned().partition(|child| !is_move || child.is_owned_by(old_uid));
        for member in [&self.root].into_iter().chain(&travellers) {
            member.wipe(client).await?;
        }
        // A dependent needs its owner's new uid, and a paused root doesn't make it meanwhile.
        let pauses =
            |value: Value| json!({"trueup.dev/paused": value, "cluster.x-k8s.io/paused": value});
        let mut root = self.root.afresh();
        if is_move {
            json_patch::merge(&mut root.1["metadata"]["annotations"], &pauses("".into()));
        }
        if is_move || is_root_first {
            root = root.create(client).await?;
        }
        for child in travellers.iter().filter(|child| is_move || !child.has_finished()) {
            let mut copy = child.afresh();
            if is_move {
                let mut owners = child.metadata()["ownerReferences"].clone();
                let references = owners.as_array_mut().into_iter().flatten();
                references
                    .filter(|owner| owner["uid"] == *old_uid)
                    .for_each(|owner| owner["uid"] = root.metadata()["uid"].clone());
                copy.1["metadata"]["ownerReferences"] = owners;
            }
            children.push(copy.create(client).await?);
        }
        if is_move {
            root.patch(client, json!({"annotations": pauses(Value::Null)})).await?;
        } else if !is_root_first {
            root = root.create(client).await?;
        }
        root.1["status"] = self.root.1["status"].clone();
        Ok(Self { root, children })
    }

    /// How the family has suffered, given `all` objects once the operator has come to rest.
    pub fn casualties(&self, upheaval: Upheaval, all: &[Member]) -> Vec<Difference> {
        let mut found = Vec::new();
        let mut report = |member: &Member, what: &str, is: &str, expected: &str| {
            let (subject, what) = (member.to_string(), what.into());
            found.push(Difference::EndState {
                subject,
                what,
                found: is.into(),
                expected: expected.into(),
            });
        };
        let now = |member: &Member| {
            all.iter().find(|other| other.metadata()["uid"] == member.metadata()["uid"])
        };
        let is_orphaned = upheaval == Upheaval::Orphan;
        let heirs = match now(&self.root) {
            Some(root) if is_orphaned => {
                report(root, "it", &format!("held by {}", root.metadata()["finalizers"]), "gone");
                Vec::new()
            }
            Some(root) => {
                for type_ in
                    ["Ready", "Reconciled"].into_iter().filter(|type_| self.root.holds(type_))
                {
                    if !root.holds(type_) {
                        let condition = root.condition(type_);
                        report(
                            root,
                            type_,
                            &format!("{} {}", condition["status"], condition["message"]),
                            "True",
                        );
                    }
                }
                Self::of(root.clone(), all.iter().cloned()).children
            }
            None => {
                (!is_orphaned).then(|| report(&self.root, "it", "gone", "there"));
                Vec::new()
            }
        };
        let has = |family: &[Member], member: &Member| {
            family.iter().any(|other| other.to_string() == member.to_string())
        };
        for child in self.children.iter().filter(|child| !child.is_bookkeeping()) {
            match now(child).filter(|child| !child.is_terminating()) {
                // It has run its course, and may have been collected since.
                None if !is_orphaned && !has(&heirs, child) && child.0.kind == "Job" => {}
                None => report(
                    child,
                    "it",
                    if has(&heirs, child) { "made again" } else { "deleted" },
                    "kept",
                ),
                Some(child)
                    if is_orphaned
                        && child.metadata()["finalizers"].to_string().contains("trueup.dev/") =>
                {
                    report(child, "it", "held by a finalizer of trueup's", "free")
                }
                Some(_) if !is_orphaned && !has(&heirs, child) => {
                    report(child, "its owner", "none", "the root")
                }
                Some(_) => {}
            }
        }
        for heir in heirs.iter().filter(|heir| !has(&self.children, heir) && !heir.is_bookkeeping())
        {
            report(heir, "it", "made", "left unmade");
        }
        found
    }

    /// The root as it was, or as it has been put in its new cluster.
    pub fn root(&self) -> &Value {
        &self.root.1
    }
}

impl Member {
    fn metadata(&self) -> &Value {
        &self.1["metadata"]
    }

    fn name(&self) -> &str {
        self.metadata()["name"].as_str().unwrap_or_default()
    }

    fn is_terminating(&self) -> bool {
        self.metadata()["deletionTimestamp"].is_string()
    }

    fn is_owned_by(&self, uid: &Value) -> bool {
        self.metadata()["ownerReferences"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|owner| owner["uid"] == *uid)
    }

    fn is_bookkeeping(&self) -> bool {
        self.0.kind == "ControllerRevision" && self.name().starts_with("trueup-")
    }

    fn has_finished(&self) -> bool {
        let status = &self.1["status"];
        match &*self.0.kind {
            "Job" => status["completionTime"].is_string(),
            "Pod" => status["phase"] == "Succeeded" || status["phase"] == "Failed",
            _ => false,
        }
    }

    fn condition(&self, type_: &str) -> &Value {
        let mut conditions = self.1["status"]["conditions"].as_array().into_iter().flatten();
        conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
    }

    fn holds(&self, type_: &str) -> bool {
        self.condition(type_)["status"] == "True"
    }

    /// Without what the old cluster gave it.
    fn afresh(&self) -> Self {
        let (mut object, kept) = (
            self.1.clone(),
            ["annotations", "finalizers", "labels", "managedFields", "name", "namespace"],
        );
        let retain = |value: Option<&mut Value>, keeps: &dyn Fn(&str) -> bool| {
            value
                .and_then(Value::as_object_mut)
                .into_iter()
                .for_each(|map| map.retain(|key, _| keeps(key)))
        };
        retain(Some(&mut object), &|field| field != "status");
        retain(object.get_mut("metadata"), &|field| kept.contains(&field));
        match &*self.0.kind {
            "Job" if object["spec"]["manualSelector"] != true => {
                retain(object.get_mut("spec"), &|field| field != "selector");
                for labels in ["/metadata/labels", "/spec/template/metadata/labels"] {
                    retain(object.pointer_mut(labels), &|key| !key.ends_with("controller-uid"));
                }
            }
            "Service" if object["spec"]["clusterIP"] != "None" => {
                retain(object.get_mut("spec"), &|field| !field.starts_with("clusterIP"))
            }
            "Pod" => retain(object.get_mut("spec"), &|field| field != "nodeName"),
            "PersistentVolumeClaim" => {
                retain(object.get_mut("spec"), &|field| field != "volumeName");
                retain(object.pointer_mut("/metadata/annotations"), &|key| {
                    !key.starts_with("pv.kubernetes.io/")
                });
            }
            _ => {}
        }
        Self(self.0.clone(), object)
    }

    /// Velero puts the field managers back in a second write.
    async fn create(&self, client: &Client) -> kube::Result<Self> {
        let mut object: DynamicObject =
            serde_json::from_value(self.1.clone()).map_err(kube::Error::SerdeError)?;
        let managers = object.metadata.managed_fields.take();
        let created = loop {
            match unless_overtaken(self.api(client).create(&posting(), &object).await)? {
                Some(created) => break created,
                // An operator that is still running has made it.
                None => self.wipe(client).await?,
            }
        };
        if managers.is_some() {
            self.patch(client, json!({"managedFields": managers})).await?;
        }
        Ok(Self(self.0.clone(), json!(created)))
    }

    /// Removes whatever has its name, so that no watcher ever sees it terminating.
    async fn wipe(&self, client: &Client) -> kube::Result<()> {
        while let Some(live) = self.patch(client, json!({"finalizers": null})).await? {
            let unchanged =
                Preconditions { uid: None, resource_version: live.metadata.resource_version };
            let params = DeleteParams::background().grace_period(0).preconditions(unchanged);
            unless_gone(unless_overtaken(self.api(client).delete(self.name(), &params).await))?;
        }
        Ok(())
    }

    async fn patch(&self, client: &Client, metadata: Value) -> kube::Result<Option<DynamicObject>> {
        let patch = Patch::Merge(json!({"metadata": metadata}));
        unless_gone(self.api(client).patch(self.name(), &patching(), &patch).await)
    }

    fn api(&self, client: &Client) -> Api<DynamicObject> {
        match self.metadata()["namespace"].as_str() {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.0),
            None => Api::all_with(client.clone(), &self.0),
        }
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.metadata()["namespace"].as_str().unwrap_or_default();
        write!(f, "{} {}", self.0.kind, qualified(namespace, self.name()))
    }
}

impl fmt::Display for Upheaval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

fn patching() -> PatchParams {
    PatchParams { field_manager: Some(TOOL.into()), ..PatchParams::default() }
}

fn posting() -> kube::api::PostParams {
    kube::api::PostParams { dry_run: false, field_manager: Some(TOOL.into()) }
}

fn unless_gone<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    unless(404, result)
}

fn unless_overtaken<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    unless(409, result)
}

fn unless<T>(code: u16, result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == code => Ok(None),
        result => result.map(Some),
    }
}
