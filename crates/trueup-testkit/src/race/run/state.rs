//! A run in progress: what it has started, how it waits, and what it has recorded.

use std::{
    collections::{BTreeSet, HashSet},
    net::{Ipv4Addr, TcpStream},
    time::{Duration, Instant},
};

use trueup_judge::{Difference, plain_line};

use trueup_judge::Fault as FaultKind;

use super::{cluster::Cluster, observer::Observer};
use crate::{
    Error, Fault, Match, Proxy, Request, Result, Rule, Verb,
    proxy::Delivery,
    race::{
        ignore::is_election,
        injection::Injection,
        judge::{Baseline, Known},
        operator::{Operator, Running},
        recording::{Ending, Phase, Recording},
        scenario::Scenario,
        webhooks::Webhooks,
    },
};

const TICK: Duration = Duration::from_millis(20);

/// What a run is for.
#[derive(Clone, Copy)]
pub(in crate::race) enum Purpose<'a> {
    /// To learn what the operator does.
    Reference,
    /// To learn what differs without any fault. It is nudged as under lag.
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

pub(in crate::race) struct Run<'a> {
    // In the order of teardown.
    running: Option<Running>,
    pub observer: Observer,
    pub proxy: Proxy,
    /// What went through the proxies of operators that were killed.
    retired: (Vec<Request>, Vec<Delivery>),
    pub cluster: &'a mut Cluster,

    pub scenario: &'a Scenario,
    operator: &'a Operator,
    webhooks: &'a Webhooks,
    pub purpose: Purpose<'a>,
    start: Instant,
    /// When the current phase did.
    pub began: Instant,
    /// The version at which the current phase's step did.
    pub landed: u64,
    pub phases: Vec<Phase>,
    pub marks: Vec<(Instant, String)>,
    pub strikes: Vec<Instant>,
    pub known: Known,
    /// Holds the operator's reads while a step is missed.
    pub blindfold: Option<Rule>,
}

impl<'a> Run<'a> {
    pub async fn new(
        cluster: &'a mut Cluster,
        scenario: &'a Scenario,
        operator: &'a Operator,
        webhooks: &'a Webhooks,
        purpose: Purpose<'a>,
    ) -> Result<Self> {
        let (proxy, start, mut observer) = (proxy(cluster).await?, Instant::now(), Observer::new());
        for plural in ["pods", "persistentvolumeclaims", "secrets"] {
            observer.observe(cluster, scenario, "", "v1", plural).await;
        }
        if let Purpose::Trial(_, baseline) = purpose {
            for write in baseline.reference().writes() {
                observer
                    .observe(cluster, scenario, &write.group, &write.version, &write.resource)
                    .await;
            }
        }
        let (running, retired, phases, marks, strikes, known, blindfold) = Default::default();
        let (began, landed) = (start, cluster.start.0);
        Ok(Self {
            running,
            observer,
            proxy,
            retired,
            cluster,
            scenario,
            operator,
            webhooks,
            purpose,
            start,
            began,
            landed,
            phases,
            marks,
            strikes,
            known,
            blindfold,
        })
    }

    /// The scenario's, and as much more as the operator pauses in this phase's work.
    pub fn quiet_period(&self) -> Duration {
        let quiet = self.scenario.quiet;
        match self.purpose {
            Purpose::Trial(_, baseline) => {
                quiet
                    + Some(baseline.pause(self.phases.len()))
                        .filter(|pause| *pause >= quiet)
                        .unwrap_or_default()
            }
            _ => quiet,
        }
    }

    /// How long to wait in silence for something that the reference run did, such as a retry.
    pub fn patience(&self) -> Duration {
        (self.scenario.quiet * 10).max(self.quiet_period() * 2)
    }

    /// The current phase, were it to end now and before the version `end`.
    pub fn phase(&self, rested: u64, end: u64, ending: Ending) -> Phase {
        let first = self.phases.last().map_or(0, |phase| phase.versions.end);
        let time = self.began..Instant::now();
        Phase {
            time,
            versions: first..end,
            until_first_quiet: first..rested,
            landed: self.landed,
            ending,
        }
    }

    /// Starts the operator, and waits until it watches something and serves its webhooks, or plainly
    /// isn't going to.
    pub async fn launch(&mut self) -> Result<()> {
        self.mark("the operator is started".into());
        self.running = Some(self.operator.start(self.proxy.access(), self.webhooks)?);
        let Scenario { timeout, quiet, .. } = *self.scenario;
        if !self.until(timeout, |run| run.proxy.count(Match::any()) > 0).await? {
            return Err(self.operator_error(format_args!(
                "made no request in {timeout:?}. It should read KUBECONFIG, or be given {{kubeconfig}} in an argument."
            )));
        }
        let listens = |port: &u16| TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).is_ok();
        let is_up = |run: &Self| {
            run.proxy.count(Match::any().verb(Verb::Watch)) > 0
                && run.webhooks.ports.iter().all(listens)
        };
        self.observer.note_activity();
        self.until(timeout, |run| is_up(run) || run.observer.silence() > quiet * 3).await.map(drop)
    }

    /// The operator's writes are let finish first: one that lands after a restart is a late commit.
    /// The next one gets a new proxy, so that nothing left of this one can reach the server.
    pub async fn kill(&mut self) -> Result<()> {
        self.mark("the operator is killed".into());
        self.running = None;
        self.quiet(self.scenario.quiet / 10, self.scenario.timeout).await?;
        let old = std::mem::replace(&mut self.proxy, proxy(self.cluster).await?);
        self.observer.change_proxy();
        self.retired.0.extend(old.requests_from(0));
        self.retired.1.extend(old.deliveries());
        drop(old);
        self.cluster.free_locks(&self.retired.0).await;
        Ok(())
    }

    /// Ends the watches of `resources` with 410, and waits until each resource is watched again.
    pub async fn expire(&mut self, resources: &BTreeSet<String>) -> Result<()> {
        let watches = |run: &Self, resource| run.proxy.count(Match::watch(resource));
        let before = Vec::from_iter(
            resources.iter().map(|resource| (resource.as_str(), watches(self, resource))),
        );
        resources.iter().for_each(|resource| self.proxy.expire_watches(resource));
        let are_back = |run: &Self| {
            before.iter().all(|&(resource, count)| count == 0 || watches(run, resource) > count)
        };
        self.until(self.patience(), are_back).await?;
        self.observer.note_activity();
        Ok(())
    }

    /// How a trial differs in some new way, were the current phase to end now.
    pub fn differences(&self) -> Vec<Difference> {
        let Purpose::Trial(_, baseline) = self.purpose else { return Vec::new() };
        baseline.differences(&self.so_far(), self.phases.len(), &self.known)
    }

    pub fn has_surplus(&self) -> bool {
        self.differences().iter().any(Difference::is_surplus)
    }

    /// Gives the operator time to react. It is bounded, as some create for as long as events are held.
    pub async fn pause(&mut self, length: Duration) -> Result<()> {
        self.quiet(length, length * 2).await.map(drop)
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
                let (phase, run) =
                    (self.scenario.phase_name(self.phases.len()), self.purpose.name());
                let when = match self.scenario.steps.is_empty() {
                    true => "before it came to rest".into(),
                    false => format!("during {phase} of the run \"{run}\""),
                };
                return Err(self.operator_error(format_args!("ended ({how}) {when}.")));
            }
            self.observer.look(self.cluster, &self.proxy, self.scenario).await;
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
        let what = match &Vec::from_iter(nudged)[..] {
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

    /// How much CPU the operator has used, where the system says.
    pub fn cpu(&self) -> Option<Duration> {
        let Some(Running::Process(process)) = &self.running else { return None };
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id())).ok()?;
        // User and system time, in hundredths of a second.
        let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        Some(Duration::from_millis(
            10 * ticks.map(|it| it.parse::<u64>().ok()).sum::<Option<u64>>()?,
        ))
    }

    pub fn operator_error(&self, reason: std::fmt::Arguments<'_>) -> Error {
        let Recording { secrets, output, .. } = self.recording();
        Error::Operator { reason: secrets.hide(&plain_line(&reason.to_string())), output }
    }

    pub fn calls(&self) -> Vec<Request> {
        let mut calls = [self.retired.0.clone(), self.proxy.requests_from(0)].concat();
        let key =
            |call: &Request| (call.resource.clone(), call.namespace.clone(), call.name.clone());
        let locks = HashSet::<_>::from_iter(calls.iter().filter(|call| is_election(call)).map(key));
        calls
            .retain(|call| !self.scenario.ignored.has_request(call) && !locks.contains(&key(call)));
        // Writes that were held only to see what they do.
        if self.fault() == Some(FaultKind::Restart) {
            for call in calls.iter_mut().filter(|call| call.status.is_some()) {
                call.fault.take_if(|fault| *fault == Fault::HoldReply);
            }
        }
        calls
    }

    /// The recording, were the current phase to end now.
    pub fn so_far(&self) -> Recording {
        let mut recording = self.recording();
        recording.phases.push(self.phase(u64::MAX, u64::MAX, Ending::Quiet));
        recording
    }

    fn fault(&self) -> Option<FaultKind> {
        if let Purpose::Trial(injection, _) = self.purpose { Some(injection.fault) } else { None }
    }

    pub fn recording(&self) -> Recording {
        let secrets = self.scenario.secrets(self.observer.secrets());
        Recording {
            start: self.start,
            fault: self.fault(),
            strikes: self.strikes.clone(),
            phases: self.phases.clone(),
            calls: self.calls(),
            deliveries: [self.retired.1.clone(), self.proxy.deliveries()].concat(),
            changes: self.observer.changes(),
            marks: self.marks.clone(),
            applied: self.cluster.applied.keys().cloned().collect(),
            output: self.running.as_ref().and_then(Running::output).map(|text| secrets.hide(&text)),
            secrets,
            casualties: None,
        }
    }
}

async fn proxy(cluster: &Cluster) -> Result<Proxy> {
    let proxy = cluster.plane.proxy().await?;
    proxy.record_deliveries();
    Ok(proxy)
}
