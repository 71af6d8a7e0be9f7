//! A provisioner, which gives every claim the size that it asks for.

use serde_json::json;

use super::hands::Hands;
use crate::json::{at, is_terminating, name, namespace};

pub fn turn(hands: &mut Hands<'_>) {
    for claim in hands.all("persistentvolumeclaims").iter().filter(|claim| !is_terminating(claim)) {
        if claim["spec"]["volumeName"].is_null() {
            let volume = trueup::names::hash(format!("{}/{}", namespace(claim), name(claim)));
            hands.patch(claim, json!({"spec": {"volumeName": format!("pvc-{volume}")}}));
            continue;
        }
        let capacity = json!({"storage": at(claim, "spec.resources.requests.storage")});
        let modes = &claim["spec"]["accessModes"];
        hands.set_status(
            claim,
            json!({"phase": "Bound", "accessModes": modes, "capacity": capacity}),
        );
    }
}
