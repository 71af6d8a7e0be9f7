//! Reading an object, to learn what re-sending a write could not tell.

use bytes::Bytes;
use http::StatusCode;
use kube::core::{Request, Status};
use serde_json::Value;
use tokio::time::Instant;

use super::{Naming, Recorder, Write, intent::Verb};
use crate::{
    cluster::transport::{self, READ_TIMEOUT, Reply},
    engine::Sight,
    names::OWNER_LABEL,
    object::Uid,
};

impl Write {
    /// Whatever it finds, the stores have it when this returns. With [`Sight::Effect`] comes a
    /// reply that stands in for the lost one.
    pub(super) async fn look(
        &self,
        recorder: &Recorder<'_>,
        naming: Naming,
    ) -> (Sight, Option<Reply>) {
        let intent = &self.intent;
        if intent.verb != Verb::Create {
            _ = recorder.settle(&intent.target).await;
        }
        let provable = intent.verb == Verb::Create
            || intent.sets_status()
            || (intent.verb == Verb::Delete && intent.uid_guard.is_some());
        let reply = if provable { self.get().await } else { None };
        let Some(mut reply) = reply else { return (Sight::Nothing, None) };
        let object: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        let uid = object["metadata"]["uid"]
            .as_str()
            .map(Uid::from)
            .filter(|_| reply.status().is_success());

        match (intent.verb, reply.status()) {
            (_, StatusCode::FORBIDDEN) => return (Sight::Forbidden, None),
            (Verb::Create, _) if uid.is_none() => return (Sight::Nothing, None),
            (Verb::Create, _) if naming == Naming::Given && recorder.held() == uid => {
                return (Sight::Stranger, None);
            }
            (Verb::Create, _) if !is_made_from(&object, &intent.body(), naming) => {
                recorder.refused(intent, StatusCode::CONFLICT).await;
                return (Sight::Stranger, None);
            }
            (Verb::Create, _) => {}
            (Verb::Update, _) if uid == intent.uid_guard && intent.is_status_of(&object) => {}
            (Verb::Update, _) => return (Sight::Nothing, None),
            (_, StatusCode::OK)
                if uid == intent.uid_guard
                    && object["metadata"]["deletionTimestamp"].is_string() => {}
            (_, StatusCode::OK) if uid == intent.uid_guard => return (Sight::Nothing, None),
            (_, StatusCode::OK | StatusCode::NOT_FOUND) => {
                reply = transport::reply_of(StatusCode::OK, Status::success())
            }
            _ => return (Sight::Nothing, None),
        }
        if recorder.found(intent, &reply).await.is_err() {
            return (Sight::Nothing, None);
        }
        // Only now: others may have changed the object since its creation, so the pass must not be
        // forgiven it as it would be a create's own reply.
        if intent.verb == Verb::Create {
            *reply.status_mut() = StatusCode::CREATED;
        }
        if let Some(pass) = self.pass().filter(|_| naming == Naming::Inherited) {
            self.cluster.hub.with(|engine| engine.wake_writer(pass, Instant::now()));
        }
        (Sight::Effect, Some(reply))
    }

    async fn get(&self) -> Option<Reply> {
        let target = &self.intent.target;
        let request = Request::new(&target.collection)
            .get(target.name.as_ref()?, &Default::default())
            .ok()?;
        self.cluster.transport.fetch(&request.map(Bytes::from), READ_TIMEOUT, None).await.ok()
    }
}

/// Whether an object under a create's name came from that create.
///
/// A random name is its own proof. Under a given name, the controller is: admission may have
/// edited the rest. With neither, all that was sent must be there.
fn is_made_from(object: &Value, sent: &Value, naming: Naming) -> bool {
    let controller = |object: &Value| {
        if sent["metadata"]["labels"][OWNER_LABEL].is_string() {
            return Some(object["metadata"]["labels"][OWNER_LABEL].clone());
        }
        let owners = object["metadata"]["ownerReferences"].as_array()?;
        owners.iter().find(|owner| owner["controller"] == true).map(|owner| owner["uid"].clone())
    };
    match controller(sent) {
        Some(owner) => controller(object) == Some(owner),
        None => naming != Naming::Given || includes(object, sent),
    }
}

fn includes(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(name, part)| includes(&whole[name], part)),
        Value::Array(items) => {
            items.iter().enumerate().all(|(position, part)| includes(&whole[position], part))
        }
        _ => whole == part,
    }
}
