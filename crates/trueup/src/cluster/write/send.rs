//! Sending a write until its outcome is known, or known to be unknowable.

use std::sync::atomic::Ordering;

use http::StatusCode;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::{Naming, Write, intent::Verb, refusal};
use crate::{
    Error,
    cluster::{
        Failure,
        transport::{self, Reply},
    },
    engine::{Attempt, Doubt, DoubtedName, Outcome, PassId, Sight, Step, Verdict},
    names,
    object::Place,
};

/// How many generated names are tried if they turn out to be taken, as in the server.
const NAME_ATTEMPTS: u32 = 8;

impl Write {
    pub(super) async fn perform(&mut self) -> Result<Reply, Error> {
        let pass = self.pass().filter(|_| !self.intent.is_advisory());
        let collection = self.cluster.id.origin(&self.intent.target.collection);
        let Some(prefix) = self.intent.name_prefix.clone() else {
            let (result, may_land) = self.send(Naming::Given).await;
            if may_land && self.intent.verb == Verb::Create {
                self.keep_name(pass, &collection);
            }
            return result;
        };
        let mut origin = format!("{collection}/{prefix}");
        if self.witness().is_none() {
            // No pass will count this object, so it can stand in only for the very same create.
            origin += &format!("/{}", names::hash(self.intent.request.body()));
        }
        let mut attempts = 0;
        loop {
            attempts += 1;
            let kept = pass
                .and_then(|pass| self.cluster.hub.with(|engine| engine.take_name(pass, &origin)));
            let naming = if kept.is_some() { Naming::Inherited } else { Naming::Generated };
            self.intent.set_name(&kept.map_or_else(
                || self.cluster.hub.random(|random| names::generate(&prefix, random)),
                |kept| kept.key.name().to_owned(),
            ));
            let (result, may_land) = self.send(naming).await;
            if may_land {
                self.keep_name(pass, &origin);
            }
            if may_land || attempts == NAME_ATTEMPTS || !result.as_ref().is_ok_and(is_taken) {
                return result;
            }
        }
    }

    fn keep_name(&self, pass: Option<PassId>, origin: &str) {
        if let Some((pass, key)) = pass.zip(self.intent.target.key()) {
            let name = DoubtedName { origin: origin.into(), key, place: self.witness(), pass };
            self.cluster.hub.with(|engine| engine.keep_name(pass, name));
        }
    }

    /// Where a store would show the object that a create makes, if any would.
    fn witness(&self) -> Option<Place> {
        let meta = Deserialize::deserialize(&self.intent.body()["metadata"]).unwrap_or_default();
        let root = self.writer.as_ref().map(|writer| &writer.key);
        self.recorder().selecting(root, self.intent.request.body(), &meta)
    }

    /// Returns the result, and whether a copy of the write may still take effect.
    async fn send(&self, naming: Naming) -> (Result<Reply, Error>, bool) {
        let Self { cluster, term, intent, .. } = self;
        let limit = cluster.hub.settings().write_timeout;
        let recorder = self.recorder();
        let mut doubt = Doubt::new(intent.is_repeatable(), naming == Naming::Inherited);
        let (result, step) = loop {
            let result = cluster
                .transport
                .fetch(&intent.request, limit, Some(&term.fence))
                .await
                .map(refusal::corrected);
            match doubt.after(attempt(&result)) {
                Step::Resend(pause) => {
                    tracing::info!(write = %intent, reason = reason(&result), "the outcome is unknown: sending again");
                    sleep(result.as_ref().ok().and_then(transport::retry_after).unwrap_or(pause))
                        .await;
                }
                step => break (result, step),
            }
        };

        let in_doubt = |reason: String| Error::InDoubt { write: intent.to_string(), reason };
        if let Some(pass) = self.pass().filter(|_| result.as_ref().is_ok_and(refusal::is_for_quota))
        {
            cluster.hub.with(|engine| engine.over_quota(pass));
        }
        let looks = step == Step::Read && !intent.is_advisory();
        let (sight, read) = match looks {
            true => Some(self.look(&recorder, naming).await),
            false => None,
        }
        .unzip();
        let Verdict { outcome, mut may_land } = doubt.settle(sight);
        let result = match (outcome, read.flatten().map_or(result, Ok)) {
            (Outcome::AsRead, Ok(reply)) => Ok(reply),
            (Outcome::Unknown, result) => Err(in_doubt(reason(&result))),
            (_, Ok(reply)) if reply.status().is_success() => {
                match recorder.accepted(intent, &reply).await {
                    Ok(()) => Ok(reply),
                    Err(trouble) => {
                        // Some store lacks the object, so a create's name must stand in for the next.
                        may_land = intent.verb == Verb::Create;
                        Err(in_doubt(format!(
                            "it was accepted, but cannot be read back: {trouble}"
                        )))
                    }
                }
            }
            (_, Ok(reply)) => {
                // A look that found a stranger has brought the stores level.
                if sight != Some(Sight::Stranger) {
                    recorder.refused(intent, reply.status()).await;
                }
                Ok(reply)
            }
            (_, Err(Failure::Unsent(error))) => Err(error),
            (_, Err(Failure::Lost(reason))) => Err(in_doubt(reason)),
        };
        if doubt.arose() {
            recorder.doubted();
            cluster.doubts[usize::from(may_land)].fetch_add(1, Ordering::Relaxed);
            // Even if one copy has settled the outcome, another may be on its way. No successor
            // starts before that has landed.
            *term.last_doubt.lock() = Some(Instant::now());
            if let Some(writer) = &self.writer {
                writer.doubts.fetch_add(1, Ordering::Relaxed);
                cluster.hub.with(|engine| engine.doubt(&writer.key, Instant::now()));
            }
        }
        (result, may_land)
    }
}

fn attempt(result: &Result<Reply, Failure>) -> Attempt {
    match result {
        Ok(reply) if reply.status().is_success() => Attempt::Accepted,
        Ok(reply) if refusal::is_doubtful(reply) => Attempt::Lost,
        Ok(reply) if is_taken(reply) => Attempt::NameTaken,
        Ok(_) | Err(Failure::Unsent(_)) => Attempt::Refused,
        Err(Failure::Lost(_)) => Attempt::Lost,
    }
}

fn is_taken(reply: &Reply) -> bool {
    reply.status() == StatusCode::CONFLICT && transport::status_of(reply).is_already_exists()
}

fn reason(result: &Result<Reply, Failure>) -> String {
    match result {
        Ok(reply) => {
            format!("{} ({})", transport::status_of(reply).message, reply.status().as_u16())
        }
        Err(failure) => failure.to_string(),
    }
}
