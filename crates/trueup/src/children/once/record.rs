//! What a root's metadata says of one effect.
//!
//! It is in metadata because backups keep that, and writers of the status don't touch it.

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::pass::with_finalizer;

/// With the effect's name, both the root's finalizer and the annotation that holds the record.
pub const EFFECT_FINALIZER: &str = "once.trueup.dev/";
/// With the effect's name, the annotation in which a person says what became of a call.
const ANSWER: &str = "settle.trueup.dev/";
pub const NOTHING: &str = "none";

/// It is stored in clusters as JSON.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Record {
    /// The root's key. A copy of the root under another name must not share the effect.
    pub root: String,
    pub token: String,
    /// Tells a process that this intent is the one that it wrote, when that write lost its reply.
    pub attempt: String,
    pub input: Value,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// A call may have been made.
    Pending,
    Made(Value),
    /// Nothing was made, for this reason.
    Refused(String),
}

/// One effect's part of a root's metadata.
#[derive(PartialEq)]
pub struct Marks {
    pub text: Option<String>,
    pub answer: Option<String>,
    pub has_finalizer: bool,
}

impl Marks {
    pub fn of(root: &ObjectMeta, effect: &str) -> Self {
        let annotation = |key: &str| root.annotations.as_ref()?.get(key).cloned();
        Self {
            text: annotation(&key(effect)),
            answer: annotation(&answer_key(effect)),
            has_finalizer: root.finalizers.iter().flatten().any(|name| *name == key(effect)),
        }
    }

    pub fn record(&self) -> Option<Record> {
        serde_json::from_str(self.text.as_ref()?).ok()
    }
}

/// The merge patch that makes the metadata say this and use up any answer, unless it does so already.
pub fn patch(root: &ObjectMeta, effect: &str, record: Option<&Record>) -> Option<Value> {
    let (marks, key) = (Marks::of(root, effect), key(effect));
    let is_addable = record.is_none() || root.deletion_timestamp.is_none();
    let finalizers = with_finalizer(root, &key, record.is_some()).filter(|_| is_addable);
    if marks.record().as_ref() == record && marks.answer.is_none() && finalizers.is_none() {
        return None;
    }
    let text = record.map(|record| json!(record).to_string());
    let mut patch = json!({"annotations": {key: text, answer_key(effect): null}});
    if let Some(finalizers) = finalizers {
        patch["finalizers"] = finalizers.into();
    }
    Some(patch)
}

pub fn key(effect: &str) -> String {
    format!("{EFFECT_FINALIZER}{effect}")
}

pub fn answer_key(effect: &str) -> String {
    format!("{ANSWER}{effect}")
}

/// It depends on nothing that can be wiped.
pub fn token(root_uid: &str, effect: &str) -> String {
    let digest = Sha256::digest(format!("{root_uid}/{effect}"));
    digest[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_stored_in_clusters_never_changes() {
        assert_eq!(
            token("0b0e7a52-6c1f-4f55-9d55-0d2c1f1c0001", "bucket"),
            "fcd35615a89da23571da3f9fd0a9602e"
        );
        for (text, state) in [
            (r#""pending""#, State::Pending),
            (r#"{"made":null}"#, State::Made(Value::Null)),
            (r#"{"refused":"no"}"#, State::Refused("no".into())),
        ] {
            let text =
                format!(r#"{{"root":"a/b","token":"t","attempt":"x","input":1,"state":{text}}}"#);
            let (root, token, attempt) = ("a/b".into(), "t".into(), "x".into());
            let record = Record { root, token, attempt, input: 1.into(), state };
            assert_eq!(serde_json::from_str::<Record>(&text).unwrap(), record);
        }
    }
}
