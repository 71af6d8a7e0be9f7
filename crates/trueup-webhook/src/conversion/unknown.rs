//! Fields that a CRD has and the Rust type doesn't, as when a replica is older than its manifests.

use serde::de::DeserializeOwned;
use serde_ignored::Path;
use serde_json::Value;

/// Their paths. One inside a list has none, since a conversion may rearrange the list.
#[derive(Default)]
pub struct Unknown(Vec<Vec<String>>);

impl Unknown {
    /// Decodes `object`, and notes what its type skips.
    pub fn noting<K: DeserializeOwned>(&mut self, object: &Value) -> serde_json::Result<K> {
        serde_ignored::deserialize(object, |path| self.0.extend(keys(&path)))
    }

    /// Forgets those whose path the conversion has filled.
    pub fn yield_to(&mut self, converted: &Value) {
        self.0.retain(|path| at(converted, path).is_none());
    }

    /// Copies each to the same path, over any older value that was kept. The server drops those that don't belong there.
    pub fn carry(&self, from: &Value, to: &mut Value) {
        for path in &self.0 {
            let Some((key, parents)) = path.split_last() else { continue };
            let parent = parents.iter().try_fold(&mut *to, |value, key| value.get_mut(key));
            if let Some((Value::Object(parent), value)) = parent.zip(at(from, path)) {
                parent.insert(key.clone(), value.clone());
            }
        }
    }
}

fn at<'a>(object: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(object, |value, key| value.get(key))
}

fn keys(path: &Path<'_>) -> Option<Vec<String>> {
    match path {
        Path::Root => Some(Vec::new()),
        Path::Seq { .. } => None,
        Path::Map { parent, key } => Some([keys(parent)?, vec![key.clone()]].concat()),
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => keys(parent),
    }
}
