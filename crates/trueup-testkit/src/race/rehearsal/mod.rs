//! One run of an operator on a copy of a cluster. This is the engine of `trueup plan`.

mod copy;
mod requests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::{Duration, Instant},
};

use serde_json::Value;
use trueup_judge::Secrets;

use self::copy::{Id, Local, is_shown};
use super::{
    Operator,
    run::{CONTROLLERS, Cluster, Purpose, Run},
    scenario::Scenario,
    webhooks::Webhooks,
};
use crate::{Error, Manifests, PodState, Request, Result, assets::Assets, nodes::volumes};

/// What Kubernetes' own controllers delete in the course of a rollout.
const TRANSIENT: [&str; 3] = ["controllerrevisions", "pods", "replicasets"];
const PROGRESS: Duration = Duration::from_secs(5);

/// Runs an operator on a local control plane that holds a copy of some objects, and tells what it did.
#[derive(Debug)]
#[must_use]
pub struct Rehearsal {
    operator: Operator,
    objects: Vec<Value>,
    edits: Vec<Manifests>,
    namespace: String,
    scenario: Scenario,
}

/// What an operator did to a copy.
#[non_exhaustive]
pub struct Rehearsed {
    /// The objects that it or the edits wrote, and those that went as a result. Secrets have their values.
    pub altered: Vec<Altered>,
    /// Its writes that the server refused to the end, each with the reason.
    pub refused: Vec<String>,
    /// Why this may not be all that it would do: it ended, never rested, or never looked.
    pub troubles: Vec<String>,
    /// How the copy differs from its source.
    pub notes: Vec<String>,
    /// The resources that it asked for, such as `secrets` or `deployments.apps`.
    pub read: BTreeSet<String>,
    secrets: Secrets,
}

/// One object's course.
#[non_exhaustive]
pub struct Altered {
    /// `None` if it is new.
    pub before: Option<Value>,
    /// Each state that it had meanwhile.
    pub between: Vec<Value>,
    /// `None` if it is gone.
    pub after: Option<Value>,
    /// Whether the edits changed its CRD, and not the object itself.
    pub has_new_schema: bool,
}

impl Rehearsal {
    /// `objects` are as a server returns them, CRDs included. One with no uid is created as usual.
    pub fn new(operator: Operator, objects: Vec<Value>) -> Self {
        let scenario = Scenario {
            quiet: Duration::from_secs(5),
            timeout: Duration::from_secs(120),
            ..Scenario::default()
        };
        Self { operator, objects, edits: Vec::new(), namespace: "default".into(), scenario }
    }

    /// Downloads the control plane's programs if they are missing, so that a run needs no network.
    pub async fn prepare() -> Result<()> {
        Assets::find().await.map(drop)
    }

    /// Applies these to the copy first, as `kubectl apply --namespace` does.
    pub fn edit(mut self, edits: Manifests, namespace: &str) -> Self {
        self.edits.push(edits);
        Self { namespace: namespace.into(), ..self }
    }

    /// The operator is at rest when it has done nothing new for `quiet`, and has `timeout` to get there.
    pub fn patience(mut self, quiet: Duration, timeout: Duration) -> Self {
        (self.scenario.quiet, self.scenario.timeout) = (quiet, timeout);
        self
    }

    /// `progress` is told of each stage, and every few seconds while the operator works.
    pub async fn run(self, progress: impl Fn(&str)) -> Result<Rehearsed> {
        let Self { operator, objects, edits, namespace, mut scenario } = self;
        scenario.check_times()?;
        progress(&format!("loading {} objects into a local control plane", objects.len()));
        let (plane, mut local) = Local::start(objects, edits, &namespace).await?;
        let before = local.list(&plane).await?;
        let edited = match local.edit(&plane, &namespace).await? {
            true => written_since(&before, &local.list(&plane).await?),
            false => BTreeSet::new(),
        };
        let webhooks = Webhooks::serve(&mut scenario, operator.takes_webhook_port())?;
        let mut cluster = Cluster::around(plane).await?;
        let mut run =
            Run::new(&mut cluster, &scenario, &operator, &webhooks, Purpose::Reference).await?;

        progress("starting the operator");
        let mut troubles = match play(&mut run, &progress).await {
            Ok(()) => Vec::new(),
            Err(error @ Error::Operator { .. }) => vec![error.to_string()],
            Err(error) => return Err(error),
        };
        let (calls, history) = (run.proxy.requests_from(0), run.observer.changes());
        let secrets = run.observer.secrets().to_vec();
        drop(run);

        let (client, mut after) = (cluster.client.clone(), local.list(&cluster.plane).await?);
        let secrets = Secrets::new(after.values(), &secrets).join(local.secrets.clone());
        troubles.extend(local.misconverted(&calls).into_iter().chain(local.missed(&calls)));
        let mut between = BTreeMap::<Id, Vec<Value>>::new();
        for change in &history {
            between
                .entry(Id::of(&change.resource, &change.judged().object))
                .or_default()
                .push((*change.judged().object).clone());
        }
        let written = BTreeSet::from_iter(
            calls.iter().filter(|call| call.verb.is_write()).map(Id::of_request),
        );
        let is_written = |id: &Id| written.contains(id) || written.contains(&id.of_any_name());
        let has_looked =
            before.keys().any(|id| written.contains(id) && !requests::is_surrounding(&id.plural))
                || requests::has_looked(&client, &calls, &local).await;
        if troubles.is_empty() && !has_looked {
            troubles.push(
                "the operator never looked at the objects: none that it asked for is in the copy"
                    .into(),
            );
        }
        let (mut before, mut altered) = (before, Vec::new());
        for id in
            BTreeSet::from_iter(before.keys().chain(after.keys()).chain(between.keys()).cloned())
        {
            let (before, after) = (before.remove(&id), after.remove(&id));
            let between = between.remove(&id).unwrap_or_default();
            let was_temporary = before.is_none() && after.is_none() && between.iter().any(is_shown);
            let is_edited = edited.contains(&id);
            let has_new_schema = local.redefined.contains(&id.resource()) && !is_edited;
            let fate = |object: &Option<Value>| {
                object.as_ref().map(|it| {
                    (it["metadata"]["uid"].clone(), it["metadata"]["deletionTimestamp"].clone())
                })
            };
            let has_gone = before.is_some()
                && fate(&before) != fate(&after)
                && !TRANSIENT.contains(&&*id.plural);
            // A CRD's own change is what the user gave.
            let is_news = is_written(&id)
                || has_gone
                || has_new_schema
                || is_edited && id.plural != "customresourcedefinitions";
            if (before != after || was_temporary) && is_news {
                altered.push(Altered { before, between, after, has_new_schema });
            }
        }
        let refused =
            requests::refused(&client, &calls).await.iter().map(|it| secrets.hide(it)).collect();
        let read = calls.iter().map(|call| Id::of_request(call).resource()).collect();
        Ok(Rehearsed { altered, refused, troubles, notes: local.notes, read, secrets })
    }
}

impl Rehearsed {
    /// `text`, without the value of any Secret that was in the copy at any time.
    pub fn hide(&self, text: &str) -> String {
        self.secrets.hide(text)
    }
}

impl fmt::Debug for Rehearsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rehearsed").field("troubles", &self.troubles).finish_non_exhaustive()
    }
}

impl fmt::Debug for Altered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Altered").finish_non_exhaustive()
    }
}

fn written_since(before: &BTreeMap<Id, Value>, now: &BTreeMap<Id, Value>) -> BTreeSet<Id> {
    let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
    let written =
        now.iter().filter(|(id, object)| before.get(id).map(version) != Some(version(object)));
    written.map(|(id, _)| id.clone()).collect()
}

/// The operator first runs alone, so that it sees the copy as it was. If it touches a workload, that is
/// then rolled out, since its next step may wait for that.
async fn play(run: &mut Run<'_>, progress: &impl Fn(&str)) -> Result<()> {
    run.launch().await?;
    rest(run, progress).await?;
    let calls = run.calls();
    let writes = Vec::from_iter(calls.iter().filter(|call| call.verb.is_write()));
    let is_workload = |call: &Request| {
        CONTROLLERS.iter().any(|(_, _, plural)| call.resource == *plural)
            || ["pods", "persistentvolumeclaims"].contains(&&*call.resource)
    };
    if !writes.iter().any(|call| is_workload(call) && call.subresource != "status") {
        return Ok(());
    }
    progress("rolling out what it has changed");
    // An operator that writes a kind's status is that kind's controller.
    let is_others = |plural: &str| {
        !writes.iter().any(|call| call.resource == plural && call.subresource == "status")
    };
    let controllers =
        CONTROLLERS.iter().filter(|(_, _, plural)| is_others(plural)).map(|(name, ..)| *name);
    run.cluster
        .plane
        .start_controllers(&Vec::from_iter(controllers.chain(["pvc-protection"])))
        .await?;
    let nodes = run.cluster.plane.nodes(None, PodState::Ready).await?;
    nodes.finish_jobs();
    let _volumes = volumes::provide(run.cluster.client.clone()).await?;
    run.observer.note_activity();
    rest(run, progress).await
}

/// One that works through its cache makes no request, so a busy process isn't at rest either.
async fn rest(run: &mut Run<'_>, progress: &impl Fn(&str)) -> Result<()> {
    let (Scenario { quiet, timeout, .. }, began) = (run.scenario, Instant::now());
    let (mut told, tick) = (began, (*quiet / 5).max(Duration::from_millis(100)));
    while began.elapsed() < *timeout {
        let cpu = run.cpu();
        run.until(tick, |_| false).await?;
        if run.cpu().zip(cpu).is_some_and(|(now, then)| now.saturating_sub(then) > tick / 4) {
            run.observer.note_activity();
        }
        if run.observer.silence() >= *quiet && !run.observer.writing() {
            return Ok(());
        }
        if told.elapsed() >= PROGRESS {
            told = Instant::now();
            let writes = run.proxy.count(crate::Match::writes());
            progress(&format!("waiting for the operator to rest: {writes} writes so far"));
        }
    }
    Err(run.operator_error(format_args!("never came to rest in {timeout:?}.")))
}
