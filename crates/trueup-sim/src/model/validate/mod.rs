//! Why the server would refuse to store an object.

mod builtin;
mod custom;

use serde_json::Value;
use trueup::internals::{is_label_key, is_label_value, is_subdomain};

use super::{
    kinds::Kind,
    refusal::{Cause, Refusal, Result},
};
use crate::json::{entries, finalizers, is_terminating, items, name, text};

const LARGEST_ANNOTATIONS: usize = 256 * 1024;

/// `old` is what an update replaces.
pub fn validate(kind: &Kind, old: Option<&Value>, new: &Value) -> Result<()> {
    let mut causes = Vec::new();
    if old.is_none() && !is_name_of(kind, name(new)) {
        causes.push(Cause::new("metadata.name", "Invalid value: not a valid name for this kind"));
    }
    if old.is_none_or(|old| old["metadata"] != new["metadata"]) {
        metadata(old, new, &mut causes);
    }
    match kind.custom {
        Some(_) => custom::check(&kind.schema, old, new, &mut causes)?,
        None => builtin::check(&kind.kind, old, new, &mut causes),
    }
    if causes.is_empty() { Ok(()) } else { Err(Refusal::invalid(&kind.kind, name(new), &causes)) }
}

fn is_label(name: &str) -> bool {
    is_subdomain(name) && name.len() <= 63 && !name.contains('.')
}

fn is_name_of(kind: &Kind, name: &str) -> bool {
    match kind.builtin() {
        "Namespace" | "StatefulSet" => is_label(name),
        "Service" => is_label(name) && name.starts_with(char::is_alphabetic),
        "CronJob" => is_subdomain(name) && name.len() <= 52,
        "Role"
        | "RoleBinding"
        | "ClusterRole"
        | "ClusterRoleBinding"
        | "PodDisruptionBudget"
        | "CertificateSigningRequest"
        | "IPAddress" => !["", ".", ".."].contains(&name) && !name.contains(['/', '%']),
        _ => is_subdomain(name),
    }
}

fn metadata(old: Option<&Value>, new: &Value, causes: &mut Vec<Cause>) {
    let metadata = &new["metadata"];
    let mut refuse = |is_wrong: bool, field: &str, message: &str| {
        causes.extend(is_wrong.then(|| Cause::new(format!("metadata.{field}"), message)));
    };
    let labels = entries(&metadata["labels"]);
    for (key, _) in labels.filter(|(key, value)| !is_label_key(key) || !is_label_value(text(value)))
    {
        refuse(true, "labels", &format!("Invalid value: the label {key:?} is not valid"));
    }
    let annotations = || entries(&metadata["annotations"]);
    let has_bad_key = annotations().any(|(key, _)| !is_label_key(&key.to_lowercase()));
    refuse(has_bad_key, "annotations", "Invalid value: a key is not a qualified name");
    let size: usize = annotations().map(|(key, value)| key.len() + text(value).len()).sum();
    refuse(
        size > LARGEST_ANNOTATIONS,
        "annotations",
        "Too long: may not be more than 262144 bytes",
    );
    let has_bad_name = finalizers(new).iter().any(|finalizer| !is_label_key(text(finalizer)));
    refuse(has_bad_name, "finalizers", "Invalid value: not a qualified name");

    let owners = items(&metadata["ownerReferences"]);
    for field in ["apiVersion", "kind", "name", "uid"] {
        let is_missing = owners.iter().any(|owner| text(&owner[field]).is_empty());
        refuse(is_missing, &format!("ownerReferences.{field}"), "Invalid value: must not be empty");
    }
    let controllers = owners.iter().filter(|owner| owner["controller"] == true).count();
    let message = "Invalid value: Only one reference can have Controller set to true";
    refuse(controllers > 1, "ownerReferences", message);

    let Some(old) = old else { return };
    for field in ["uid", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        refuse(
            old["metadata"][field] != metadata[field],
            field,
            "Invalid value: field is immutable",
        );
    }
    let has_new = finalizers(new).iter().any(|finalizer| !finalizers(old).contains(finalizer));
    let message = "Forbidden: no new finalizers can be added if the object is being deleted";
    refuse(has_new && is_terminating(old), "finalizers", message);
}
