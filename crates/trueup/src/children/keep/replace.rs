//! Replacing a child whose edit can't be made in place, without ever leaving the root with neither.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, Preconditions, PropagationPolicy},
    core::Status,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    Keeper,
    applied_fields::AppliedFields,
    kinds::{self, Kind},
    manifest::{self, REFUSED},
    merge::{Drift, Merge, Place},
    predecessor::{Pointer, Predecessor},
    refusal, update,
};
use crate::{
    Error, Key, Object, Selector, names,
    object::managed::{self, APPLY_MANAGER},
    object::marks::Marks,
    pass::{self, ADOPTION_MANAGER, Call, Standing, unless_gone},
};

/// The field manager of what others had set on a child's predecessor. It is stored in clusters.
const CARRIER: &str = "trueup-carried";
/// What these set is about the old object alone, such as its node or its volume.
const KUBERNETES: [&str; 3] = ["kube-controller-manager", "kube-scheduler", "kubelet"];

impl Keeper<'_> {
    /// Deletes `child`, unless its successor would be refused.
    pub(super) async fn replace(
        &self,
        child: &Object<Marks>,
        live: Value,
        refused: &Error,
    ) -> Result<(), Error> {
        let earlier =
            live["metadata"]["annotations"][REFUSED].as_str().and_then(|text| text.split_once(' '));
        if let Some((_, message)) = earlier.filter(|(hash, _)| *hash == self.manifest.hash) {
            return Err(Error::Refused(Status::failure(message, "Invalid").with_code(422).boxed()));
        }
        let predecessor = self.copy_of(&live, child.uid())?;
        let successor = self.successor(&predecessor);
        if predecessor.orphans {
            self.check_adoption(&live, &successor)?;
        }
        self.rehearse(successor, &[live]).await?;
        self.cx.save_predecessor(&self.pointer(), &predecessor).await?;
        let (kind, name, fields) = (self.kind(), self.name(), refusal::fields(refused));
        let message =
            format!("{kind} {name:?} is replaced, since {fields} can't be changed in place");
        self.cx.event("Recreating", &message).await;
        let call = Call::new("recreating", self.options.at);
        self.cx
            .remove(&child.collection, &child.record, self.options.propagation.clone(), &call)
            .await
    }

    /// The child's copy, if it is being replaced.
    pub(super) async fn predecessor(&self) -> Result<Option<Predecessor>, Error> {
        match self.is_being_replaced()? {
            true => Box::pin(self.cx.load_predecessor(&self.pointer())).await,
            false => Ok(None),
        }
    }

    /// Makes the successor, or if that is refused for good, the predecessor again.
    pub(super) async fn succeed(&self, predecessor: Predecessor) -> Result<(), Error> {
        let error = match self.create_applied(self.successor(&predecessor)).await {
            Err(error) if self.manifest.kind != Kind::Secret => error,
            created => return created,
        };
        let mut refusal = match error {
            Error::Refused(ref status)
                if matches!(status.code, 400 | 403 | 422) && !refusal::is_for_quota(&error) =>
            {
                status.clone()
            }
            _ => return Err(error),
        };
        refusal.message += "; its predecessor was put back, and stays until the manifest changes";
        let mut object = predecessor.object;
        object["metadata"]["annotations"][REFUSED] =
            format!("{} {}", self.manifest.hash, refusal.message).into();
        Err(match self.send_create(&object, false).await {
            Ok(_) => Error::Refused(refusal),
            Err(second) => Error::transient(
                "Refused",
                format!("{error}; its predecessor can't be put back yet: {second}"),
            ),
        })
    }

    /// Drops the copy once the child no longer needs it.
    pub(super) async fn finish_replacement(&self) -> Result<(), Error> {
        if !self.is_being_replaced()? || self.stored()?.is_none_or(|child| child.is_terminating()) {
            return Ok(());
        }
        Box::pin(async {
            if let (Some(predecessor), Some(live)) = (self.predecessor().await?, self.live().await?)
            {
                let is_due = match live["metadata"]["uid"] == predecessor.uid {
                    true => {
                        self.outdated()?.is_none()
                            && live["metadata"]["deletionTimestamp"].is_null()
                    }
                    false => {
                        self.give_back(&predecessor, &live).await?;
                        !predecessor.orphans || self.cx.has_adopted(&live)
                    }
                };
                if !is_due {
                    return Ok(());
                }
            }
            self.cx.forget_predecessor(&self.pointer()).await
        })
        .await
    }

    /// Of children that are to go, the first few that stand in this one's way, if it needs no more
    /// than that. `refused` is why it couldn't be made.
    pub async fn obstacles(
        &self,
        refused: &Error,
        going: &[Object<Marks>],
    ) -> Result<Vec<Key>, Error> {
        let (is_for_quota, mut lives, mut keys) =
            (refusal::is_for_quota(refused), Vec::new(), Vec::new());
        if !is_for_quota && self.manifest.kind != Kind::Service {
            return Ok(keys);
        }
        for key in going.iter().map(|child| child.record.key()) {
            let request = pass::collection(&self.source.resource, key.namespace())
                .get(key.name(), &Default::default());
            let Some(live) = self.cx.find::<Value>(request).await? else { continue };
            if (is_for_quota && key.namespace() == self.key().namespace())
                || refusal::is_held_by(refused, &live)
            {
                lives.push(live);
                keys.push(key);
                if !is_for_quota || refusal::would_fit_without(refused, &lives) {
                    self.rehearse(self.whole(self.manifest.fields.clone()), &lives).await?;
                    return Ok(keys);
                }
            }
        }
        Ok(Vec::new())
    }

    fn is_being_replaced(&self) -> Result<bool, Error> {
        Ok(self.cx.replacements()?.iter().any(|pointer| pointer.child == self.id))
    }

    /// The copy is beside the child, or for a cluster-scoped one, where the root's Events are.
    fn pointer(&self) -> Pointer {
        let (cx, beside_root) = (self.cx, self.cx.key().namespace().unwrap_or("default"));
        let (cluster, namespace) = match self.key().namespace() {
            Some(namespace) => (&cx.target().id, namespace),
            None => (&cx.pass.cluster.id, beside_root),
        };
        let (controller, child) = (cx.pass.declaration.name.clone(), self.id.clone());
        let set = self.options.set.as_ref().map(|set| cx.set_id(&self.source.resource, set));
        Pointer {
            controller,
            child,
            set,
            cluster: cluster.name.to_string(),
            namespace: namespace.into(),
        }
    }

    fn copy_of(&self, live: &Value, uid: String) -> Result<Predecessor, Error> {
        let is_theirs = |entry: &&Value| {
            let manager = entry["manager"].as_str().unwrap_or_default();
            match entry["subresource"].as_str().unwrap_or_default() {
                "" => {
                    !(manager == APPLY_MANAGER
                        || update::is_stand_in(entry)
                        || manager.starts_with(ADOPTION_MANAGER)
                        || KUBERNETES.contains(&manager))
                }
                subresource => subresource == "scale",
            }
        };
        let (kind, ours) = (self.manifest.kind, update::our_fields(live));
        let theirs =
            managed::union(update::entries(live).filter(is_theirs).map(|entry| &entry["fieldsV1"]));
        let mut object =
            manifest::identified(&self.source.resource, self.name(), manifest::settable(live));
        object["metadata"]["ownerReferences"] = live["metadata"]["ownerReferences"].clone();
        kind.renew(&mut object, ours.as_ref());
        if kind == Kind::Secret {
            // More people may read the copy than the Secret.
            let data = theirs
                .as_ref()
                .map_or(Value::Null, |theirs| managed::part(&object, theirs)["data"].take());
            let mut keys = data.as_object().into_iter().flatten().map(|(key, _)| key);
            if let Some(key) = keys.find(|key| self.manifest.fields["data"][key].is_null()) {
                let reason = format!(
                    "can't be replaced without losing the key {key:?}, which someone else has set"
                );
                return Err(Error::child(self.kind(), self.name(), &reason));
            }
            object = json!({"metadata": object["metadata"]});
            object["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"]
                .take();
        }
        let orphans = self.options.propagation == PropagationPolicy::Orphan;
        Ok(Predecessor { uid, object, ours, theirs, orphans })
    }

    /// The manifest, with what others had set on the predecessor.
    fn successor(&self, predecessor @ Predecessor { ours, theirs, .. }: &Predecessor) -> Value {
        let (wanted, applied) = (&self.manifest.fields, AppliedFields::default());
        let merged = theirs.as_ref().and_then(|theirs| {
            let carried = self.carried(&predecessor.object, theirs);
            let mut merge = Merge::new(self.manifest.kind, &applied, Drift::SetBack, false);
            merge
                .value(Place::root(false, ours.as_ref(), vec![theirs]), wanted, Some(&carried))
                .target
        });
        self.whole(merged.unwrap_or_else(|| wanted.clone()))
    }

    /// What `theirs` covers of an object, and still means something on another.
    fn carried(&self, object: &Value, theirs: &Value) -> Value {
        let mut fields = manifest::settable(&managed::part(object, theirs));
        manifest::remove_marks(&mut fields);
        fields["metadata"].as_object_mut().and_then(|metadata| metadata.remove("finalizers"));
        pass::remove_nulls(&mut fields);
        if self.manifest.kind == Kind::VolumeClaim {
            // The rest binds it to the old volume.
            fields = json!({"metadata": {"labels": fields["metadata"].get("labels").unwrap_or(&json!({}))}});
        }
        fields
    }

    /// Gives what was carried over a second owner, or the next apply would drop it as ours.
    async fn give_back(&self, predecessor: &Predecessor, live: &Value) -> Result<(), Error> {
        let is_done = update::entries(live).any(|entry| entry["manager"] == CARRIER);
        let Some(theirs) = predecessor.theirs.as_ref().filter(|_| !is_done) else { return Ok(()) };
        let mut body =
            manifest::identified(&self.source.resource, self.name(), self.carried(live, theirs));
        body["metadata"]["uid"] = live["metadata"]["uid"].clone();
        let request = self.manifest.collection.patch(
            self.name(),
            &PatchParams::apply(CARRIER),
            &Patch::Apply(body),
        );
        self.send::<Value>(request).await.map(drop)
    }

    /// Fails if the successor wouldn't select the pods that the child leaves.
    fn check_adoption(&self, live: &Value, successor: &Value) -> Result<(), Error> {
        let (old, new) = (&live["spec"], &successor["spec"]["selector"]);
        let selector =
            LabelSelector::deserialize(new).ok().and_then(|new| Selector::try_from(&new).ok());
        let labels = Deserialize::deserialize(&old["template"]["metadata"]["labels"]);
        match labels {
            Ok(labels)
                if old["selector"].is_object()
                    && selector.is_none_or(|new| !new.matches(&labels)) =>
            {
                let reason = "can't be replaced with `Orphan`: the new one wouldn't select its pods, and nothing would own them";
                Err(Error::child(self.kind(), self.name(), reason))
            }
            _ => Ok(()),
        }
    }

    /// Fails if `successor` would be refused even with those gone.
    async fn rehearse(&self, mut successor: Value, gone: &[Value]) -> Result<(), Error> {
        gone.iter().for_each(|live| self.manifest.kind.spare(&mut successor, live));
        match self.send_create(&successor, true).await {
            // The server checks these after validity.
            Err(Error::Refused(status)) if status.is_already_exists() => {}
            Err(error) if refusal::would_fit_without(&error, gone) => {}
            created => _ = created?,
        }
        let is_new = |live| kinds::asks_for_new_address(&successor["spec"], live);
        if self.manifest.kind == Kind::Service && gone.iter().all(is_new) {
            self.try_address(&successor["spec"]).await?;
        }
        Ok(())
    }

    /// A dry run doesn't look whether a cluster IP is free, so a trial Service takes it for a moment.
    async fn try_address(&self, spec: &Value) -> Result<(), Error> {
        let name = names::with_hash(self.name(), "trial");
        let key = Key::namespaced(self.key().namespace().unwrap_or_default(), &name);
        // A process that died here has left its trial.
        self.end_trial(&key).await?;
        let mut metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
        self.cx.mark_as_child(&mut metadata, key.namespace());
        self.cx.label_as_child(&mut metadata, &self.source.resource);
        let asked = ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"];
        let mut spec = Value::from_iter(asked.map(|field| (field, spec[field].clone())));
        spec["ports"] = json!([{"port": 1}]);
        match self.send_create(&json!({"metadata": metadata, "spec": spec}), false).await {
            Ok(_) => self.end_trial(&key).await,
            Err(Error::Refused(mut status)) if status.code == 422 => {
                status.message = status.message.replace(&name, self.name());
                Err(Error::Refused(status))
            }
            // A quota or a policy objects to the trial itself, which says nothing of the address.
            Err(error) if error.code() == Some(403) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn end_trial(&self, key: &Key) -> Result<(), Error> {
        let trial = self.cx.live_metadata(&self.source.resource, key).await?;
        let Some(trial) =
            trial.filter(|trial| self.cx.standing(self.kind(), trial) == Standing::Child)
        else {
            return Ok(());
        };
        let params = DeleteParams::background()
            .preconditions(Preconditions { uid: trial.uid, resource_version: None });
        let deleted =
            self.cx.send::<IgnoredAny>(self.manifest.collection.delete(key.name(), &params)).await;
        deleted.map(drop).or_else(unless_gone)
    }
}
