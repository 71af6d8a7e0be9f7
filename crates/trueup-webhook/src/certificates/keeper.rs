//! Looking after the operator's own certificates. Every replica does, and none leads.

use std::{collections::BTreeSet, convert::Infallible, fmt::Display, sync::Arc, time::Duration};

use futures::future::{join_all, select_all};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client,
    api::{ApiResource, Patch, PatchParams},
};
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use trueup::text::describe;

use super::{
    current::Current,
    identity::Identity,
    state::{State, Step},
    targets::{FIELD_MANAGER, Seen, Target},
    wake,
};
use crate::{Rotation, Serving};

const KEY: &str = "certificates.json";
/// Keeps a fight over a bundle, with some other injector, from flooding the server.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
const LONGEST_ROUND: Duration = Duration::from_secs(30);

pub struct Keeper {
    pub client: Client,
    pub serving: Serving,
    pub rotation: Rotation,
    pub targets: Vec<Target>,
    pub current: Arc<Current>,
}

/// What one replica remembers between rounds.
#[derive(Default)]
struct Memory {
    served: Option<Identity>,
    /// The successor's authority, and since when every bundle has had it.
    trusted: Option<(String, Instant)>,
}

enum Setback {
    /// Another writer came first, so there is something new to read.
    Overtaken,
    Failed(String),
}

impl Keeper {
    pub async fn run(self) -> Infallible {
        let (wake, Serving { namespace, service, .. }) = (Notify::new(), &self.serving);
        let secrets = Api::namespaced_with(
            self.client.clone(),
            namespace,
            &ApiResource::erase::<Secret>(&()),
        );
        let objects = self.targets.iter().map(|target| (target.api(&self.client), &target.name));
        let watches = objects
            .chain([(secrets, service)])
            .map(|(api, name)| Box::pin(wake::on_change(api, name, &wake)));
        let watches = select_all(Vec::from_iter(watches));
        tokio::select! {
            (never, ..) = watches => never,
            never = self.rounds(&wake) => never,
        }
    }

    async fn rounds(&self, wake: &Notify) -> Infallible {
        let (mut memory, mut backoff) = (Memory::default(), SHORTEST_PAUSE);
        loop {
            let ended = timeout(LONGEST_ROUND, self.round(&mut memory)).await;
            let pause = match ended
                .unwrap_or_else(|_| Err(Setback::Failed("the API server doesn't answer".into())))
            {
                Ok(pause) => {
                    backoff = SHORTEST_PAUSE;
                    pause.min(LONGEST_PAUSE)
                }
                Err(Setback::Overtaken) => Duration::ZERO,
                Err(Setback::Failed(why)) => {
                    self.current.failed(&why);
                    backoff = LONGEST_BACKOFF.min(backoff * 2);
                    backoff
                }
            };
            _ = tokio::join!(timeout(pause, wake.notified()), sleep(SHORTEST_PAUSE));
        }
    }

    /// Takes at most one step, and returns how long there is until the next.
    async fn round(&self, memory: &mut Memory) -> Result<Duration, Setback> {
        // The targets are read before the Secret, and written only if unchanged since. So no replica,
        // however slow, puts back a bundle that is older than the one it replaces.
        let reads = self.targets.iter().map(|target| target.read(&self.client, &self.serving));
        let (mut seen, mut setback) = (Vec::new(), None);
        for (target, read) in self.targets.iter().zip(join_all(Vec::from_iter(reads)).await) {
            match read {
                Ok(read) => seen.push(read),
                Err(error) => setback = Some(Setback::new("read", target, &error)),
            }
        }
        let (secret, stored) = self.read().await?;
        if let Some(state) = &stored {
            self.serve(state, memory)?;
            for seen in &seen {
                let set = seen.set(&self.client, &state.bundle()).await;
                setback = setback.or(set
                    .err()
                    .map(|error| Setback::new("set the caBundle of", seen.target, &error)));
            }
        }
        let trusted_for = stored.as_ref().and_then(|state| memory.trusted_for(state, &seen));
        if let Some(setback) = setback {
            return Err(setback);
        }

        let state = stored.unwrap_or_else(|| {
            let served = memory.served.iter().map(|served| served.authority.clone());
            State::anew(BTreeSet::from_iter(seen.iter().flat_map(Seen::authorities).chain(served)))
        });
        let now = Timestamp::now();
        let next = match state.step(&self.rotation, now, trusted_for) {
            Step::Wait(pause) => return Ok(pause),
            Step::Store(next) => *next,
            Step::Begin => {
                let identity = Identity::new(&self.serving.host(), now, self.rotation.every);
                let mut next = state;
                next.next = Some(identity.map_err(|error| {
                    Setback::Failed(format!("cannot make a certificate: {error}"))
                })?);
                next
            }
        };
        self.write(secret, &next).await.map(|()| Duration::ZERO)
    }

    fn serve(&self, state: &State, memory: &mut Memory) -> Result<(), Setback> {
        let mut obstacle = self.current.obstacle.lock();
        // After the loss of the Secret, a replica that is in service keeps what it has.
        let wanted = state.serving.as_ref().or(state.next.as_ref().filter(|_| obstacle.is_some()));
        if let Some(wanted) = wanted.filter(|wanted| memory.served.as_ref() != Some(wanted)) {
            self.current.serve(wanted.tls().map_err(Setback::Failed)?);
            self.current.expiry.set(wanted.expires.as_second());
            tracing::info!(expires = %wanted.expires, "serving a new certificate");
            memory.served = Some(wanted.clone());
        }
        if state.serving.as_ref().is_some_and(|serving| serving.expires > Timestamp::now()) {
            *obstacle = None;
        }
        Ok(())
    }

    /// The Secret, and the state in it unless that is missing or damaged.
    async fn read(&self) -> Result<(Option<Secret>, Option<State>), Setback> {
        let secret = self.secrets().get_opt(&self.serving.service).await;
        let secret = secret.map_err(|error| Setback::new("read", self.secret_name(), &error))?;
        let json = secret.as_ref().and_then(|secret| secret.data.as_ref()?.get(KEY));
        let state = json.map_or(Ok(None), |json| State::parse(&json.0, &self.serving.host()));
        let state = state
            .map_err(|why| Setback::Failed(format!("cannot read {}: {why}", self.secret_name())))?;
        Ok((secret, state))
    }

    /// Writes only if the Secret is still as `seen`. It is an apply, since RBAC can limit that sort of
    /// create to one name.
    async fn write(&self, seen: Option<Secret>, state: &State) -> Result<(), Setback> {
        let seen = seen.unwrap_or_default().metadata;
        // No object has the version 1, and an apply that creates ignores it.
        let mut metadata = json!({"name": self.serving.service, "resourceVersion": seen.resource_version.unwrap_or("1".into())});
        if let Some(uid) = seen.uid {
            metadata["uid"] = uid.into();
        }
        let data = json!({KEY: ByteString(json!(state).to_string().into())});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
        let params = PatchParams::apply(FIELD_MANAGER).force();
        let written = self
            .secrets()
            .patch_metadata(&self.serving.service, &params, &Patch::Apply(secret))
            .await;
        written.map(drop).map_err(|error| Setback::new("write", self.secret_name(), &error))
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.serving.namespace)
    }

    fn secret_name(&self) -> String {
        format!("the Secret {}/{}", self.serving.namespace, self.serving.service)
    }
}

impl Memory {
    fn trusted_for(&mut self, state: &State, seen: &[Seen<'_>]) -> Option<Duration> {
        let earlier = self.trusted.take();
        let authority = &state.next.as_ref()?.authority;
        seen.iter().all(|seen| seen.trusts(authority)).then_some(())?;
        let since = earlier
            .filter(|(earlier, _)| earlier == authority)
            .map_or_else(Instant::now, |(_, since)| since);
        self.trusted = Some((authority.clone(), since));
        Some(since.elapsed())
    }
}

impl Setback {
    fn new(verb: &str, object: impl Display, error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 409 => Self::Overtaken,
            kube::Error::Api(status) => {
                Self::Failed(format!("cannot {verb} {object}: {}", status.message))
            }
            other => Self::Failed(format!("cannot {verb} {object}: {}", describe(other))),
        }
    }
}
