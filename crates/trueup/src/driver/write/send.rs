//! Sending a write until its outcome is known, or known to be unknowable.

use http::StatusCode;
use kube::core::Status;
use tokio::time::{Instant, sleep};

use super::{Naming, Write, intent::Verb, look::Found};
use crate::{
    Error, Settings,
    driver::{
        metrics::labels,
        transport::{self, Failure, Reply},
    },
    engine::{Attempt, Doubt, DoubtedName, PassId, Step},
    internals::Safeguard,
    names,
};

/// How many generated names are tried if they turn out to be taken, as in the server.
const NAME_ATTEMPTS: u32 = 8;
const MISTAKES: [&str; 2] = [
    "failed to create typed patch object",
    "resourceVersion should not be set on objects to be created",
];

impl Write {
    pub(super) async fn perform(&mut self) -> Result<Reply, Error> {
        let pass = self.pass.as_ref().map(|pass| pass.id).filter(|_| Safeguard::ReuseNames.is_on());
        let Some(prefix) = self.intent.name_prefix().map(str::to_owned) else {
            let (result, may_land) = self.send(Naming::Given).await;
            if may_land && self.intent.verb == Verb::Create {
                self.keep_name(pass, &self.intent.target.collection);
            }
            return result;
        };
        let origin = format!("{}/{prefix}", self.intent.target.collection);
        let mut attempts = 0;
        loop {
            attempts += 1;
            let kept =
                pass.and_then(|pass| self.shared.with(|engine| engine.take_name(pass, &origin)));
            let naming = if kept.is_some() { Naming::Inherited } else { Naming::Generated };
            self.intent.set_name(
                &kept.map_or_else(|| names::generate(&prefix), |kept| kept.key.name().to_owned()),
            );
            let (result, may_land) = self.send(naming).await;
            if may_land {
                self.keep_name(pass, &origin);
            }
            let taken = |reply: &Reply| {
                reply.status() == StatusCode::CONFLICT
                    && transport::status_of(reply).is_already_exists()
            };
            if may_land || attempts == NAME_ATTEMPTS || !result.as_ref().is_ok_and(taken) {
                return result;
            }
        }
    }

    fn keep_name(&self, pass: Option<PassId>, origin: &str) {
        if let Some((pass, key)) = pass.zip(self.intent.target.key()) {
            let name = DoubtedName { origin: origin.into(), key, caches: self.recorder().caches() };
            self.shared.with(|engine| engine.keep_name(pass, name));
        }
    }

    /// Returns the result, and whether a copy of the write may still take effect.
    async fn send(&self, naming: Naming) -> (Result<Reply, Error>, bool) {
        let Self { shared, intent, .. } = self;
        let limit = shared
            .plan
            .get()
            .map_or_else(|| Settings::default().write_timeout, |plan| plan.settings.write_timeout);
        let recorder = self.recorder();
        let mut doubt = Doubt::new(intent.is_repeatable(), naming == Naming::Inherited);
        let (result, step) = loop {
            let result = shared
                .transport
                .fetch(&intent.request, limit, Some(&shared.fence))
                .await
                .map(as_refusal_if_known);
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
        let found =
            if step == Step::Read { self.look(&recorder, naming).await } else { Found::Nothing };
        let may_land = step == Step::Read && matches!(found, Found::Nothing);
        let result = match (found, result) {
            (Found::Done(reply), _) => Ok(reply),
            (Found::Taken, Ok(reply)) if reply.status() == StatusCode::CONFLICT => Ok(reply),
            (_, result) if step == Step::Read && doubt.arose() => Err(in_doubt(reason(&result))),
            (_, Ok(reply)) if reply.status().is_success() => {
                match recorder.accepted(intent, &reply).await {
                    Ok(()) => Ok(reply),
                    Err(trouble) => Err(in_doubt(format!(
                        "it was accepted, but cannot be read back: {trouble}"
                    ))),
                }
            }
            (_, Ok(reply)) => {
                recorder.refused(intent, reply.status()).await;
                Ok(reply)
            }
            (_, Err(Failure::Unsent(error))) => Err(error),
            (_, Err(Failure::Lost(reason))) => Err(in_doubt(reason)),
        };
        if doubt.arose() {
            let outcome = if may_land { "unsettled" } else { "settled" };
            shared.metrics.doubts.get_or_create(&labels([("outcome", outcome)])).inc();
            if may_land {
                *shared.last_doubt.lock() = Some(Instant::now());
            }
        }
        (result, may_land)
    }
}

fn attempt(result: &Result<Reply, Failure>) -> Attempt {
    match result {
        Ok(reply) if reply.status().is_success() => Attempt::Accepted,
        Ok(reply) if reply.status().is_server_error() && !failed_before_storage(reply) => {
            Attempt::Lost
        }
        Ok(_) | Err(Failure::Unsent(_)) => Attempt::Refused,
        Err(Failure::Lost(_)) => Attempt::Lost,
    }
}

fn failed_before_storage(reply: &Reply) -> bool {
    transport::status_of(reply)
        .message
        .starts_with("Internal error occurred: failed calling webhook")
}

/// The server answers two of its caller's mistakes with a 500, though no retry can help: an apply
/// with an unknown or mistyped field, and a create that carries a version.
fn as_refusal_if_known(reply: Reply) -> Reply {
    if reply.status() == StatusCode::INTERNAL_SERVER_ERROR
        && let Status { message, .. } = transport::status_of(&reply)
        && MISTAKES.iter().any(|mistake| message.contains(mistake))
    {
        return transport::reply_of(
            StatusCode::BAD_REQUEST,
            Status::failure(&message, "BadRequest"),
        );
    }
    reply
}

fn reason(result: &Result<Reply, Failure>) -> String {
    match result {
        Ok(reply) => {
            format!("{} ({})", transport::status_of(reply).message, reply.status().as_u16())
        }
        Err(failure) => failure.to_string(),
    }
}
