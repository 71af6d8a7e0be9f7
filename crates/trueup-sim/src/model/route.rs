//! Finding what handles a request, or saying that nothing here does.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::handlers::Handlers;
use super::{
    call::Call,
    kinds::{Kind, Kinds},
    refusal::{Refusal, Result},
    select::{metadata_of, wants_metadata},
    state::{Clock, Reply, Server},
    store::Store,
    watch::Watch,
};
use crate::json::text;

const PARAMETERS: &str = "allowWatchBookmarks continue dryRun fieldManager fieldSelector fieldValidation force \
    gracePeriodSeconds labelSelector limit pretty propagationPolicy resourceVersion resourceVersionMatch \
    sendInitialEvents timeout timeoutSeconds watch";

/// What the model lacks for a request, such as `the subresource exec`.
#[derive(Clone, Debug)]
pub struct Unmodelled(pub String);

/// What a request is answered with.
pub enum Answer {
    /// A whole reply.
    Reply(Reply),
    /// A stream of events.
    Watch(Box<Watch>),
}

impl Server {
    /// A server with these CRDs, and the namespaces that every cluster has.
    pub fn new(crds: &[Value]) -> std::result::Result<Self, String> {
        Self::with_webhooks(crds, None)
    }

    pub(crate) fn with_webhooks(
        crds: &[Value],
        webhooks: Option<Arc<dyn Handlers>>,
    ) -> std::result::Result<Self, String> {
        let (clock, random) = (Clock::start(Duration::ZERO), fastrand::Rng::with_seed(0));
        let mut server = Self {
            store: Store::new(),
            clock,
            kinds: Kinds::new(webhooks),
            random,
            chosen_uid: None,
            allocated: [0; 2],
            undefaulted: BTreeSet::new(),
            templates: Default::default(),
        };
        for name in ["default", "kube-node-lease", "kube-public", "kube-system"] {
            let body = json!({"apiVersion": "v1", "metadata": {"name": name}});
            server.insist(&Call {
                body: body.clone(),
                ..Call::about("create", "namespaces", &body)
            })?;
        }
        for crd in crds {
            server.insist(&Call {
                body: crd.clone(),
                ..Call::about("create", "customresourcedefinitions", crd)
            })?;
        }
        Ok(server)
    }

    /// A copy whose clock starts now, for one run. Call it inside that run's Tokio runtime.
    pub fn fork(&self, seed: u64, late_by: Duration) -> Self {
        Self {
            clock: Clock::start(late_by),
            random: fastrand::Rng::with_seed(seed),
            ..self.clone()
        }
    }

    /// Answers as a real server would.
    pub fn handle(&mut self, call: &Call) -> std::result::Result<Answer, Unmodelled> {
        Ok(match self.route(call) {
            Ok(answer) => answer,
            Err(Refusal::Status(status)) => {
                Answer::Reply((status["code"].as_u64().unwrap_or(500) as u16, status.into()))
            }
            Err(Refusal::NoRoute) => {
                Answer::Reply((404, Value::from("404 page not found\n").into()))
            }
            Err(Refusal::Unmodelled(what)) => return Err(Unmodelled(what)),
        })
    }

    /// For a call that is meant to succeed. The error says why it didn't.
    pub fn insist(&mut self, call: &Call) -> std::result::Result<Arc<Value>, String> {
        match self.handle(call) {
            Ok(Answer::Reply((200..300, body))) => Ok(body),
            Ok(Answer::Reply((_, status))) => Err(format!("{call}: {}", text(&status["message"]))),
            Ok(Answer::Watch(_)) => Err(format!("{call}: a watch has no reply")),
            Err(Unmodelled(what)) => Err(format!("{call}: the model lacks {what}")),
        }
    }

    fn route(&mut self, call: &Call) -> Result<Answer> {
        if let Some(unknown) =
            call.query.keys().find(|key| !PARAMETERS.split(' ').any(|known| known == *key))
        {
            return Err(Refusal::unmodelled(format!("the parameter {unknown}")));
        }
        let is_partial = wants_metadata(call)?;
        if call.resource.is_empty() {
            return self.describe(call).map(|body| Answer::Reply((200, body.into())));
        }
        let kind = self.kind_for(call)?;
        if call.is_write() {
            self.check_hooks(&kind, call)?;
        }
        let (code, body) =
            match (call.verb.as_str(), call.subresource.as_str(), call.name.is_empty()) {
                ("watch", "", true) => {
                    return Ok(Answer::Watch(self.open_watch(&kind, call)?.into()));
                }
                ("list", "", _) => return self.list(&kind, call).map(Answer::Reply),
                ("deletecollection", "", _) => {
                    return self.delete_all(&kind, call).map(Answer::Reply);
                }
                ("get", "" | "status", _) => (200, self.named(&kind, call)?),
                ("create", "", _) => self.create(&kind, call)?,
                ("update", "" | "status" | "resize", false) => self.update(&kind, call)?,
                ("patch", "" | "status" | "resize", false) => self.patch(&kind, call)?,
                ("delete", "", _) => self.delete(&kind, call)?,
                ("get" | "update" | "patch", "scale", _) => self.scale(&kind, call)?,
                ("create", "binding", _) => self.bind(&kind, call)?,
                ("create", "eviction", _) => self.evict(&kind, call)?,
                (verb, "" | "status" | "scale", _) => {
                    return Err(Refusal::unmodelled(format!("{verb} at this path")));
                }
                (_, other, _) => {
                    return Err(Refusal::unmodelled(format!("the subresource {other}")));
                }
            };
        let is_object = body["kind"] != "Status";
        Ok(Answer::Reply((code, if is_partial && is_object { metadata_of(&body) } else { body })))
    }

    fn describe(&self, call: &Call) -> Result<Value> {
        match call.path.split('/').nth(1).filter(|_| call.verb == "get") {
            Some("api" | "apis") => self.kinds.discover(&call.path).ok_or(Refusal::NoRoute),
            Some("version") => Ok(json!({
                "major": "1", "minor": "34", "gitVersion": "v1.34.0", "gitCommit": "", "gitTreeState": "",
                "buildDate": "", "goVersion": "", "compiler": "", "platform": "",
            })),
            _ => Err(Refusal::unmodelled("this path")),
        }
    }

    fn kind_for(&self, call: &Call) -> Result<Arc<Kind>> {
        let kind = self.kinds.at(&call.api_version, &call.resource).ok_or(Refusal::NoRoute)?;
        let subresource = call.subresource.split('/').next().unwrap_or_default();
        let other_events = if kind.group().is_empty() { "events.events.k8s.io" } else { "events" };
        let spans_namespaces = ["list", "watch"].contains(&call.verb.as_str());
        if let Some(gap) = kind.gap {
            Err(Refusal::unmodelled(gap))
        } else if !subresource.is_empty() && !kind.has(subresource) {
            Err(Refusal::not_found(&kind.resource, &call.name))
        } else if kind.namespaced == call.namespace.is_empty()
            && !(kind.namespaced && spans_namespaces)
        {
            Err(Refusal::unmodelled("a path with the wrong scope for its resource"))
        } else if !kind.verbs.contains(&call.verb) {
            Err(Refusal::new(405, "MethodNotAllowed", "the server does not allow this method"))
        } else if kind.builtin() == "Event"
            && !call.is_write()
            && self.store.of(other_events).next().is_some()
        {
            Err(Refusal::unmodelled("conversion between the two APIs of Events"))
        } else {
            Ok(kind.clone())
        }
    }
}
