//! An `AdmissionReview`'s request and response.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::core::GroupVersionKind;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use trueup::text::printable;
use trueup::trim_managed_fields;

use super::{
    review::{Operation, Request},
    verdict::Verdict,
};
use crate::stores::Stores;

/// The field manager of a migration's writes.
pub const MIGRATOR: &str = "trueup-migrate";

/// The objects are left as text, for the handler's own type to decode.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Asked<'a> {
    pub uid: String,
    pub kind: GroupVersionKind,
    pub resource: Option<Versioned>,
    pub operation: Operation,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub user_info: UserInfo,
    pub dry_run: Option<bool>,
    pub options: Option<WriteOptions>,
    #[serde(borrow)]
    pub object: Option<&'a RawValue>,
    #[serde(borrow)]
    pub old_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct Versioned {
    pub version: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WriteOptions {
    field_manager: Option<String>,
}

/// What a response says of its request.
#[derive(Clone)]
pub struct Subject {
    pub uid: String,
    pub name: String,
}

pub struct Outcome {
    pub verdict: Verdict,
    /// The operations of a JSON patch.
    pub patch: Vec<Value>,
}

impl Asked<'_> {
    pub fn subject(&self) -> Subject {
        Subject { uid: self.uid.clone(), name: self.name.clone() }
    }

    /// Whether it only has an object stored anew. An object that is older than a rule must still move.
    pub(super) fn is_migration(&self) -> bool {
        let manager = self.options.as_ref().and_then(|options| options.field_manager.as_deref());
        manager == Some(MIGRATOR) && self.changes_only(&["managedFields"])
    }

    /// Whether it changes nothing but what a deletion does.
    pub(super) fn only_lets_go(&self) -> bool {
        self.operation == Operation::Update
            && self.changes_only(&["finalizers", "managedFields", "ownerReferences"])
    }

    fn changes_only(&self, metadata: &[&str]) -> bool {
        let content = |object: Option<&RawValue>| {
            let mut object: Value =
                serde_json::from_slice(&trim_managed_fields(object?.get().as_bytes())).ok()?;
            object
                .get_mut("metadata")?
                .as_object_mut()?
                .retain(|field, _| !metadata.contains(&&**field));
            Some(object)
        };
        content(self.object).is_some_and(|new| Some(new) == content(self.old_object))
    }

    pub(super) fn request(&self, stores: &Arc<Stores>) -> Request {
        Request {
            user: self.user_info.clone(),
            dry_run: self.dry_run == Some(true),
            namespace: self.namespace.clone(),
            stores: stores.clone(),
        }
    }
}

impl Outcome {
    pub(super) fn response(self, subject: &Subject, group: &str, kind: &str) -> Value {
        let mut response = json!({"uid": subject.uid, "allowed": self.verdict.is_allowed()});
        let Verdict { denials, warnings, failure } = self.verdict;
        if !warnings.is_empty() {
            response["warnings"] = warnings.iter().map(|warning| printable(warning)).collect();
        }
        if !denials.is_empty() {
            let (mut lines, mut causes) = (Vec::new(), Vec::new());
            for (field, message) in denials {
                let [field, message] = [&field, &message].map(|text| printable(text));
                lines.push(if field.is_empty() {
                    message.clone()
                } else {
                    format!("{field}: {message}")
                });
                causes.push(
                    json!({"reason": "FieldValueInvalid", "field": field, "message": message}),
                );
            }
            let details =
                json!({"group": group, "kind": kind, "name": subject.name, "causes": causes});
            response["status"] = json!({"code": 422, "reason": "Invalid", "message": lines.join("; "), "details": details});
        } else if let Some((code, why)) = failure {
            response["status"] = json!({"code": code, "message": printable(&why)});
        } else if !self.patch.is_empty() {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(Value::from(self.patch).to_string()).into();
        }
        response
    }
}

impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, patch: Vec::new() }
    }
}
