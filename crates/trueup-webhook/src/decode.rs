//! Decoding an object, with an error that names the field.

use kube::Resource;
use serde::de::DeserializeOwned;

pub fn decode<K>(json: &str) -> Result<K, String>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    // Keeping track of the path has a cost, so only a failure pays it.
    let tracked =
        |_| serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json));
    serde_json::from_str(json).or_else(tracked).map_err(|error| {
        match (&*K::group(&()), &*K::kind(&())) {
            // serde quotes the value that it can't use.
            ("", "Secret") => format!("{}: not what its type takes", error.path()),
            _ => error.to_string(),
        }
    })
}
