//! The record of one effect, and its copy in the root's metadata, which is what backups keep.

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{engine::EFFECT_FINALIZER, pass::with_finalizer};

/// With the effect's name, the condition in which a person says what became of a call. On a root
/// that has no conditions it is an annotation.
const ANSWER: &str = "settle.trueup.dev/";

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
    /// An update may have been begun, so the thing may not be as `input` says.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changing: bool,
    /// No annotation can say this.
    #[serde(skip)]
    pub trust: Trust,
}

/// It is stored in clusters, as the reason of the condition that has the record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub enum Trust {
    /// This very root made the thing, or a person has claimed it.
    Own,
    /// The record has this root's token, but anyone may have written it. The other side is asked
    /// before the thing is changed or removed.
    Unproven,
    /// An earlier root of this name made it, and may be using it still.
    #[default]
    Inherited,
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
#[derive(Default, PartialEq)]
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

/// The merge patch that makes the metadata say this, and uses up any answer. A live root gets `notices` too.
pub fn patch(
    root: &ObjectMeta,
    effect: &str,
    record: Option<&Record>,
    notices: Value,
) -> Option<Value> {
    let (marks, key) = (Marks::of(root, effect), key(effect));
    let is_live = root.deletion_timestamp.is_none();
    let (is_addable, mut patch) =
        (record.is_none() || is_live, if is_live { notices } else { json!({}) });
    let text = record.map(|record| json!(record).to_string());
    if marks.record().map(|stored| json!(stored).to_string()) != text || marks.answer.is_some() {
        patch["annotations"][&key] = json!(text);
        patch["annotations"][answer_key(effect)] = Value::Null;
    }
    if let Some(finalizers) = with_finalizer(root, &key, record.is_some()).filter(|_| is_addable) {
        patch["finalizers"] = finalizers.into();
    }
    Some(patch).filter(|patch| *patch != json!({}))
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
            let (changing, trust) = (false, Trust::Inherited);
            let record = Record { root, token, attempt, input: 1.into(), state, changing, trust };
            assert_eq!(serde_json::from_str::<Record>(&text).unwrap(), record);
        }
    }
}
