//! What a child's last manifest said, field by field.
//!
//! A live value that differs from the manifest's was either edited in the manifest, or rewritten by
//! admission. Only the old manifest tells which, so the child carries a short digest of it.

use std::collections::{BTreeMap, HashMap, VecDeque};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// How many values a stored digest covers, from the top down. That is at most 3 KB.
pub const MOST_STORED: usize = 256;
/// The fields by which the built-in kinds tell a list's items apart.
pub const ITEM_KEYS: [&str; 10] = [
    "name",
    "mountPath",
    "devicePath",
    "containerPort",
    "port",
    "protocol",
    "type",
    "ip",
    "topologyKey",
    "uid",
];

/// From the hash of each path to the hash of its value.
#[derive(Default)]
pub struct AppliedFields(BTreeMap<[u8; 4], [u8; 5]>);

impl AppliedFields {
    /// Covers all of a value's members or none of them, and at most `limit` values.
    pub fn of(manifest: &Value, limit: usize) -> Self {
        let (mut applied, mut queue) =
            (Self::default(), VecDeque::from([(String::new(), manifest)]));
        while let Some((path, value)) = queue.pop_front() {
            let room = limit - applied.0.len();
            let members: Vec<(String, &Value)> = match value {
                Value::Object(fields) if fields.len() <= room => {
                    fields.iter().map(|(name, value)| (field_path(&path, name), value)).collect()
                }
                Value::Array(items) if items.len() <= room => {
                    item_paths(&path, items).into_iter().zip(items).collect()
                }
                _ => continue,
            };
            for (path, value) in members.into_iter().filter(|(_, value)| !value.is_null()) {
                applied.0.insert(digest(&path), digest(&value.to_string()));
                queue.push_back((path, value));
            }
        }
        applied
    }

    /// The format's version, the manifest's hash, and the pairs of hashes in base64.
    pub fn encode(&self, hash: &str) -> String {
        let pairs = self.0.iter().flat_map(|(path, value)| path.iter().chain(value));
        format!("1:{hash}:{}", BASE64_STANDARD.encode(Vec::from_iter(pairs.copied())))
    }

    /// `None` unless `text` is a digest of the manifest with this hash.
    pub fn decode(text: &str, hash: &str) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(text.strip_prefix(&format!("1:{hash}:"))?).ok()?;
        let pair = |pair: &[u8]| Some((*pair.first_chunk()?, pair[4..].try_into().ok()?));
        bytes.chunks(9).map(pair).collect::<Option<_>>().map(Self)
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.contains_key(&digest(path))
    }

    pub fn has_same(&self, path: &str, value: &Value) -> bool {
        self.0.get(&digest(path)).is_some_and(|old| *old == digest(&value.to_string()))
    }
}

pub fn field_path(path: &str, name: &str) -> String {
    format!("{path}/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// Paths that follow each item wherever it moves in its list.
pub fn item_paths(path: &str, items: &[Value]) -> Vec<String> {
    let mut seen = HashMap::<String, usize>::new();
    let path_of = |item: &Value| {
        let key = match item.is_object() {
            true => &json!(ITEM_KEYS.map(|field| item.get(field).filter(|key| **key != "TCP"))),
            false => item,
        };
        let step = field_path(path, &key.to_string());
        let twins = seen.entry(step.clone()).or_default();
        *twins += 1;
        format!("{step}#{twins}")
    };
    items.iter().map(path_of).collect()
}

fn digest<const N: usize>(text: &str) -> [u8; N] {
    let hash = Sha256::digest(text);
    std::array::from_fn(|position| hash[position])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_digest_is_read_the_same_way_by_every_version() {
        let manifest = json!({"spec": {"ports": [{"port": 80}]}});
        let stored = "1:abc:GrQSd21v5U1oOT3x9WRia8L5mHI2V4vNxrpwsVoPWUhEmhSk";
        assert_eq!(AppliedFields::of(&manifest, MOST_STORED).encode("abc"), stored);
        let applied = AppliedFields::decode(stored, "abc").unwrap();
        assert!(
            applied.has_same("/spec", &manifest["spec"]) && !applied.has_same("/spec", &json!({}))
        );
        assert!(
            AppliedFields::decode(stored, "xyz").is_none()
                && AppliedFields::decode("1:abc:AAAA", "abc").is_none()
        );
    }

    #[test]
    fn a_long_list_leaves_room_for_its_siblings() {
        let manifest = json!({"env": Vec::from_iter(0..1000), "probe": {"port": 1}});
        let applied = AppliedFields::of(&manifest, MOST_STORED);
        assert!(applied.has("/probe/port") && applied.0.len() == 3);
    }
}
