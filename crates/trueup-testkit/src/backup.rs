//! Doing to a root what backup and deployment tools do.

use std::fmt;

use futures::future::try_join_all;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
    discovery::{ApiGroup, Discovery, Scope, verbs},
};
use serde::Serialize;
use serde_json::{Value, json};
use trueup_judge::{Difference, Family, Member, Upheaval};

use crate::{ControlPlane, Error, Result, error::During, eventually};

/// A root and its children at one moment.
///
/// For the usual case, see [`ControlPlane::upheave`]. This is for the others: a second cluster, an
/// operator that is stopped in between, or another order.
#[derive(Clone)]
pub struct Backup(Family);

impl ControlPlane {
    /// Does an upheaval to a root that is at rest, and waits until its operator has come through:
    /// the root has the children that it had, none is made again, and it is as `Ready` and
    /// `Reconciled` as it was. After an orphaning delete, it is gone and they are there.
    ///
    /// `root` is any object with its kind, name and namespace. The plane needs its garbage collector.
    pub async fn upheave(&self, upheaval: Upheaval, root: &impl Serialize) -> Result<()> {
        let mut backup = Backup::take(self, root).await?;
        backup.strike(upheaval, self).await?;
        if upheaval.resettles() {
            backup = backup.resettle(upheaval, self, false).await?;
        }
        backup.until_survived(upheaval, self).await
    }
}

impl Backup {
    /// Reads the root, its dependents, and the children that have trueup's label in place of an owner.
    pub async fn take(plane: &ControlPlane, root: &impl Serialize) -> Result<Self> {
        let root = json!(root);
        let all = surroundings(&plane.client(), &root).await?;
        let is_root = |Member(resource, object): &&Member| {
            root["kind"] == resource.kind && root["metadata"]["name"] == object["metadata"]["name"]
        };
        let found = all.iter().find(is_root).cloned().ok_or_else(|| Error::Io {
            step: format!("back up {} {}", root["kind"], root["metadata"]["name"]),
            cause: std::io::ErrorKind::NotFound.into(),
        })?;
        Ok(Self(Family::of(found, all)))
    }

    /// Does the part of an upheaval that the old cluster sees. For a restore that is nothing.
    pub async fn strike(&self, upheaval: Upheaval, plane: &ControlPlane) -> Result<()> {
        self.0.strike(upheaval, &plane.client()).await.during(format_args!("{upheaval} the root"))
    }

    /// Puts the objects in a cluster as a restore or a move does, and returns them as they are there.
    /// What has their names is first removed, with no clean-up. A restore brings the root last, as
    /// Velero does, unless it `is_root_first`.
    pub async fn resettle(
        &self,
        upheaval: Upheaval,
        plane: &ControlPlane,
        is_root_first: bool,
    ) -> Result<Self> {
        let resettled = self.0.resettle(upheaval, &plane.client(), is_root_first).await;
        resettled.map(Self).during(format_args!("{upheaval} the objects"))
    }

    /// Waits for what [`ControlPlane::upheave`] waits for.
    pub async fn until_survived(&self, upheaval: Upheaval, plane: &ControlPlane) -> Result<()> {
        let look = || async {
            let casualties = self.casualties(upheaval, plane).await?;
            Ok::<_, Error>(Vec::from_iter(casualties.iter().map(ToString::to_string)))
        };
        eventually(look, |casualties| !casualties.as_ref().is_ok_and(|all| !all.is_empty()))
            .await?
            .map(drop)
    }

    pub(crate) async fn casualties(
        &self,
        upheaval: Upheaval,
        plane: &ControlPlane,
    ) -> Result<Vec<Difference>> {
        Ok(self.0.casualties(upheaval, &surroundings(&plane.client(), self.0.root()).await?))
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backup").field(&self.0.root()["metadata"]["name"]).finish()
    }
}

/// All that is in the root's namespace, and whatever elsewhere is some root's child by label.
async fn surroundings(client: &Client, root: &Value) -> Result<Vec<Member>> {
    let discovery = Discovery::new(client.clone()).run().await.during("list the resources")?;
    let mut resources =
        Vec::from_iter(discovery.groups().flat_map(ApiGroup::resources_by_stability));
    resources.retain(|(resource, can)| {
        can.supports_operation(verbs::DELETE) && resource.kind != "Event"
    });
    let is_namespaced = |(resource, can): &(ApiResource, kube::discovery::ApiCapabilities)| {
        root["kind"] == resource.kind && can.scope == Scope::Namespaced
    };
    let home = resources
        .iter()
        .any(is_namespaced)
        .then(|| root["metadata"]["namespace"].as_str().unwrap_or("default"));
    let lists = resources.iter().map(|(resource, can)| async move {
        let (everywhere, all) =
            (Api::<DynamicObject>::all_with(client.clone(), resource), ListParams::default());
        let labelled = home.map_or(all.clone(), |_| all.clone().labels("trueup.dev/owner"));
        let mut objects = everywhere.list(&labelled).await?.items;
        if let Some(home) = home.filter(|_| can.scope == Scope::Namespaced) {
            objects.retain(|object| object.namespace().as_deref() != Some(home));
            objects.splice(
                ..0,
                Api::namespaced_with(client.clone(), home, resource).list(&all).await?,
            );
        }
        kube::Result::<_>::Ok(objects.into_iter().map(|object| {
            let mut object = json!(object);
            // The items of a built-in list have neither.
            (object["apiVersion"], object["kind"]) =
                (json!(resource.api_version), json!(resource.kind));
            Member(resource.clone(), object)
        }))
    });
    Ok(try_join_all(Vec::from_iter(lists))
        .await
        .during("list the objects")?
        .into_iter()
        .flatten()
        .collect())
}
