//! A run in progress: what it has started, how it waits, and what it has recorded.

use std::time::{Duration, Instant};

use trueup_judge::{Difference, plain_line};

use super::{cluster::Cluster, observer::Observer};
use crate::{
    Match, Proxy, Request, Verb,
    proxy::Delivery,
    race::{
        error::{Error, Result},
        fault::Injection,
        judge::Baseline,
        operator::{Operator, Running},
        recording::{Phase, Recording},
        schedule::Scenario,
    },
};

const TICK: Duration = Duration::from_millis(20);

/// What a run is for.
#[derive(Clone, Copy)]
pub(in crate::race) enum Purpose<'a> {
    /// To learn what the operator does.
    Reference,
    /// To learn what differs without any fault. It is nudged as under lag, and given longer to go quiet.
    Control,
    /// To see whether a fault makes a difference.
    Trial(&'a Injection, &'a Baseline),
}

impl Purpose<'_> {
    pub fn name(self) -> String {
        match self {
            Self::Reference => "reference".into(),
            Self::Control => "second reference".into(),
            Self::Trial(injection, _) => injection.to_string(),
        }
    }
}

pub(super) struct Run<'a> {
    // In the order of teardown.
    pub running: Option<Running>,
    pub observer: Observer,
    pub proxy: Proxy,
    /// What went through the proxies of operators that were killed.
    pub retired: (Vec<Request>, Vec<Delivery>),
    pub cluster: Cluster,

    pub scenario: &'a Scenario,
    pub operator: &'a Operator,
    pub purpose: Purpose<'a>,
    pub start: Instant,
    /// When the current phase did.
    pub began: Instant,
    pub phases: Vec<Phase>,
    pub marks: Vec<(Instant, String)>,
}

impl Run<'_> {
    pub async fn proxy(cluster: &Cluster) -> Result<Proxy> {
        let proxy = cluster.plane.proxy().await?;
        proxy.record_deliveries();
        Ok(proxy)
    }

    /// The current phase, were it to end now and before the version `end`.
    pub fn phase(&self, rested: u64, end: u64, went_quiet: bool) -> Phase {
        let first = self.phases.last().map_or(0, |phase| phase.versions.end);
        let time = self.began..Instant::now();
        Phase { time, versions: first..end, until_first_quiet: first..rested, went_quiet }
    }

    /// Starts the operator, and waits until it watches something or plainly isn't going to.
    pub async fn launch(&mut self) -> Result<()> {
        self.mark("the operator is started".into());
        self.running = Some(self.operator.start(self.proxy.access())?);
        let Scenario { timeout, quiet, .. } = *self.scenario;
        if !self.until(timeout, |run| run.proxy.count(Match::any()) > 0).await? {
            return Err(self.operator_error(format_args!(
                "made no request in {timeout:?}. It should read KUBECONFIG, or be given {{kubeconfig}} in an argument."
            )));
        }
        let watching = |run: &Self| run.proxy.count(Match::any().verb(Verb::Watch)) > 0;
        self.observer.note_activity();
        self.until(timeout, |run| watching(run) || run.observer.silence() > quiet * 3)
            .await
            .map(drop)
    }

    /// How the run differs from `baseline`, were the current phase to end now.
    pub fn differences(&self, baseline: &Baseline) -> Vec<Difference> {
        let mut recording = self.recording();
        recording.phases.push(self.phase(u64::MAX, u64::MAX, true));
        baseline.differences(&recording, self.phases.len())
    }

    /// Waits for a silence of `length` that begins within `limit`.
    pub async fn quiet(&mut self, length: Duration, limit: Duration) -> Result<bool> {
        self.until(limit + length, |run| {
            run.observer.silence() >= length && !run.observer.writing()
        })
        .await
    }

    /// Whether `done` came true within `limit`. Fails if the operator ends.
    pub async fn until(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> Result<bool> {
        let deadline = Instant::now() + limit;
        loop {
            if let Some(how) = self.running.as_mut().and_then(Running::ended) {
                let phase = self.scenario.phase_name(self.phases.len());
                return Err(self.operator_error(format_args!(
                    "ended ({how}) during {phase} of the run \"{}\".",
                    self.purpose.name()
                )));
            }
            self.observer.look(&self.cluster, &self.proxy, self.scenario).await;
            if done(self) {
                return Ok(true);
            }
            if Instant::now() >= deadline {
                return Ok(false);
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// Returns whether there was anything to nudge.
    pub async fn nudge(&mut self) -> Result<bool> {
        let at = Instant::now();
        let nudged = self
            .cluster
            .nudge(self.phases.len(), |resource| self.proxy.count(Match::watch(resource)) > 0)
            .await?;
        let what = match &nudged[..] {
            [] => return Ok(false),
            [one] => format!("{one} is"),
            [first, rest @ ..] => format!("{first} and {} more are", rest.len()),
        };
        self.marks.push((at, format!("{what} nudged with an annotation")));
        self.observer.note_activity();
        Ok(true)
    }

    pub fn mark(&mut self, what: String) {
        self.marks.push((Instant::now(), what));
        self.observer.note_activity();
    }

    fn operator_error(&self, reason: std::fmt::Arguments<'_>) -> Error {
        let Recording { secrets, output, .. } = self.recording();
        Error::Operator { reason: secrets.hide(&plain_line(&reason.to_string())), output }
    }

    pub fn calls(&self) -> Vec<Request> {
        let calls = self.retired.0.iter().cloned().chain(self.proxy.requests_from(0));
        calls.filter(|call| !self.scenario.ignores(&call.group, &call.resource)).collect()
    }

    pub fn recording(&self) -> Recording {
        let changes = self.observer.changes();
        let secrets = self.scenario.secrets(&changes);
        Recording {
            start: self.start,
            phases: self.phases.clone(),
            calls: self.calls(),
            deliveries: [self.retired.1.clone(), self.proxy.deliveries()].concat(),
            changes,
            marks: self.marks.clone(),
            applied: self.cluster.applied.keys().cloned().collect(),
            output: self.running.as_ref().and_then(Running::output).map(|text| secrets.hide(&text)),
            secrets,
        }
    }
}
