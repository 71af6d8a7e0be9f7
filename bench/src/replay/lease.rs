//! The one Lease that shards share.

use std::sync::Mutex;

use http::{Method, StatusCode};
use serde_json::Value;

use super::wire::{self, Reply};

#[derive(Default)]
pub struct Lease(Mutex<Option<Value>>);

impl Lease {
    /// Takes a get, a create and a JSON patch, which are all that shards send to a Lease they founded.
    pub fn answer(&self, method: &Method, body: &[u8]) -> Reply {
        let mut stored = self.0.lock().expect("nothing panics while it is held");
        match (method, &mut *stored) {
            (&Method::POST, None) => {
                wire::json(stored.insert(serde_json::from_slice(body).unwrap_or_default()))
            }
            (&Method::POST, Some(_)) => wire::failure(StatusCode::CONFLICT, "the Lease exists"),
            (_, None) => wire::failure(StatusCode::NOT_FOUND, "there is no Lease"),
            (&Method::GET, Some(lease)) => wire::json(lease),
            (_, Some(lease)) => {
                let patch = serde_json::from_slice::<json_patch::Patch>(body);
                match patch.is_ok_and(|patch| json_patch::patch(lease, &patch).is_ok()) {
                    true => wire::json(lease),
                    false => {
                        wire::failure(StatusCode::UNPROCESSABLE_ENTITY, "the patch doesn't apply")
                    }
                }
            }
        }
    }
}
