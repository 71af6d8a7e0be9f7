//! The garbage collector, the namespace controller, and the protection of claims and volumes.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use trueup_judge::Change;

use super::hands::Hands;
use crate::{
    json::{finalizers, is_terminating, items, name, namespace, set, text, uid},
    model::{Event, FOREGROUND, ORPHAN},
};

pub fn turn(hands: &mut Hands<'_>) {
    let all = Vec::from_iter(hands.server.store.all().cloned());
    let by_uid = BTreeMap::from_iter(all.iter().map(|event| (event.stored.uid(), event.object())));
    for event in &all {
        let object = event.object();
        if !is_terminating(object) {
            collect(hands, object, &by_uid, &all);
            continue;
        }
        let is_done = |finalizer: &Value| match text(finalizer) {
            ORPHAN => dependents(object, &all).next().is_none(),
            FOREGROUND => {
                !dependents(object, &all).any(|(_, owner)| owner["blockOwnerDeletion"] == true)
            }
            "kubernetes.io/pvc-protection" => !all.iter().any(|pod| mounts(pod.object(), object)),
            "kubernetes.io/pv-protection" => object["status"]["phase"] != "Bound",
            _ => false,
        };
        if finalizers(object).iter().any(is_done) {
            let left =
                Value::from_iter(finalizers(object).iter().filter(|name| !is_done(name)).cloned());
            hands.patch(object, json!({"metadata": {"finalizers": left}}));
        } else if has_finalizer(object, ORPHAN) {
            for (dependent, _) in dependents(object, &all) {
                keep_owners(hands, dependent, |owner| owner["uid"] != uid(object));
            }
        } else if event.kind.builtin() == "Namespace" {
            empty_namespace(hands, event, &all);
        }
    }
}

/// Deletes an object whose owners are all gone or waiting for it, and otherwise forgets those.
fn collect(
    hands: &mut Hands<'_>,
    object: &Value,
    by_uid: &BTreeMap<&str, &Value>,
    all: &[Arc<Event>],
) {
    let owners = items(&object["metadata"]["ownerReferences"]);
    let find = |owner: &Value| {
        let is_it = |found: &&&Value| {
            name(found) == owner["name"] && ["", namespace(object)].contains(&namespace(found))
        };
        by_uid.get(text(&owner["uid"])).filter(is_it).copied()
    };
    let is_solid = |owner: &Value| {
        find(owner)
            .is_some_and(|found| !(is_terminating(found) && has_finalizer(found, FOREGROUND)))
    };
    // The real one keeps trying to look such an owner up, and does nothing meanwhile.
    let is_out_of_reach = |owner: &Value| {
        hands
            .server
            .kinds
            .of(owner)
            .is_none_or(|kind| kind.namespaced && namespace(object).is_empty())
    };
    if owners.iter().all(is_solid) || owners.iter().any(is_out_of_reach) {
        return;
    }
    if owners.iter().any(is_solid) {
        return keep_owners(hands, object, is_solid);
    }
    let is_awaited = owners.iter().any(|owner| find(owner).is_some());
    let policy = match () {
        () if is_awaited && dependents(object, all).next().is_some() => "Foreground",
        () if has_finalizer(object, ORPHAN) => "Orphan",
        () if has_finalizer(object, FOREGROUND) => "Foreground",
        () => "Background",
    };
    hands.delete(object, policy);
}

fn empty_namespace(hands: &mut Hands<'_>, home: &Event, all: &[Arc<Event>]) {
    let mut content =
        Vec::from_iter(all.iter().filter(|event| event.stored.namespace() == home.stored.name()));
    let holds = items(&home.object()["spec"]["finalizers"]);
    if content.is_empty() && holds.iter().any(|name| name == "kubernetes") {
        let mut emptied = home.object().clone();
        set(
            &mut emptied["spec"],
            "finalizers",
            Value::from_iter(holds.iter().filter(|name| *name != "kubernetes").cloned()),
        );
        let (change, emptied) = match holds.len() == 1 && finalizers(&emptied).is_empty() {
            true => (Change::Deleted, home.object().clone()),
            false => (Change::Modified, emptied),
        };
        hands.server.store.commit(&home.kind, change, emptied);
    }
    // Pods go before all else.
    if content.iter().any(|event| event.kind.builtin() == "Pod") {
        content.retain(|event| event.kind.builtin() == "Pod");
    }
    for event in content.into_iter().filter(|event| !is_terminating(event.object())) {
        hands.delete(event.object(), "Background");
    }
}

/// Each with its reference to `owner`.
fn dependents<'a>(
    owner: &'a Value,
    all: &'a [Arc<Event>],
) -> impl Iterator<Item = (&'a Value, &'a Value)> {
    all.iter().map(|event| event.object()).filter_map(move |object| {
        let mut owners = items(&object["metadata"]["ownerReferences"]).iter();
        Some((object, owners.find(|reference| reference["uid"] == uid(owner))?))
    })
}

fn keep_owners(hands: &mut Hands<'_>, object: &Value, is_kept: impl Fn(&Value) -> bool) {
    let owners =
        items(&object["metadata"]["ownerReferences"]).iter().filter(|owner| is_kept(owner));
    hands
        .patch(object, json!({"metadata": {"ownerReferences": Value::from_iter(owners.cloned())}}));
}

fn has_finalizer(object: &Value, name: &str) -> bool {
    finalizers(object).iter().any(|finalizer| finalizer == name)
}

fn mounts(pod: &Value, claim: &Value) -> bool {
    let mut volumes = items(&pod["spec"]["volumes"]).iter();
    pod["kind"] == "Pod"
        && namespace(pod) == namespace(claim)
        && volumes.any(|volume| volume["persistentVolumeClaim"]["claimName"] == name(claim))
}
