//! One run of the operator through the steps.

mod observer;
mod stage;
mod strike;
mod tape;

use std::time::{Duration, Instant};

use self::observer::Observer;
pub(super) use self::{
    stage::{NUDGE, Stage},
    tape::{Phase, Stored, Tape},
};
use super::{
    Operator, Result,
    aim::Aim,
    judge::{Baseline, Difference},
    operator::Running,
    schedule::Script,
    secrets::Secrets,
};
use crate::{Match, Proxy, Request, Verb, text::printable};

const TICK: Duration = Duration::from_millis(20);

/// What a run is for.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// To learn what the operator does.
    Reference,
    /// To learn what differs without any fault. It is nudged as under lag, and given longer to go quiet.
    Control,
    /// To see whether a fault makes a difference.
    Trial(&'a Aim, &'a Baseline),
}

impl Purpose<'_> {
    pub fn name(self) -> String {
        match self {
            Self::Reference => "reference".into(),
            Self::Control => "second reference".into(),
            Self::Trial(aim, _) => aim.to_string(),
        }
    }
}

pub(super) async fn run(
    stage: Stage,
    script: &Script,
    operator: &Operator,
    purpose: Purpose<'_>,
) -> Result<Tape> {
    let proxy = Run::proxy(&stage).await?;
    let (start, observer) = (Instant::now(), Observer::new());
    let (running, retired, phases, marks) = Default::default();
    let mut run = Run {
        running,
        observer,
        proxy,
        retired,
        stage,
        script,
        operator,
        purpose,
        start,
        began: start,
        phases,
        marks,
    };
    if !script.ignores("", "pods") {
        run.observer.observe(&run.stage, "", "v1", "pods").await;
    }
    if let Purpose::Trial(_, baseline) = purpose {
        for write in baseline.reference().writes() {
            run.observer.observe(&run.stage, &write.group, &write.version, &write.resource).await;
        }
    }
    for phase in 0..=script.steps.len() {
        run.play(phase).await?;
    }
    // Only now, since the operator may install CRDs of its own.
    if matches!(purpose, Purpose::Reference) {
        run.stage.check_resources(&script.ignored).await?;
    }
    Ok(run.tape())
}

struct Run<'a> {
    // In the order of teardown.
    running: Option<Running>,
    observer: Observer,
    proxy: Proxy,
    /// What went through the proxies of operators that were killed.
    retired: (Vec<Request>, Vec<crate::proxy::Delivery>),
    stage: Stage,

    script: &'a Script,
    operator: &'a Operator,
    purpose: Purpose<'a>,
    start: Instant,
    /// When the current phase did.
    began: Instant,
    phases: Vec<Phase>,
    marks: Vec<(Instant, String)>,
}

impl Run<'_> {
    async fn proxy(stage: &Stage) -> Result<Proxy> {
        let proxy = stage.plane.proxy().await?;
        proxy.record_deliveries();
        Ok(proxy)
    }

    async fn play(&mut self, phase: usize) -> Result<()> {
        let armed = match self.purpose {
            Purpose::Trial(aim, baseline)
                if baseline.reference().writes_in(phase).any(|write| aim.covers(write)) =>
            {
                Some((aim, self.arm(aim)))
            }
            _ => None,
        };
        match phase.checked_sub(1) {
            None => self.launch().await?,
            Some(step) => {
                self.mark(format!("{} is applied", self.script.phase_name(phase)));
                self.stage.apply(&self.script.steps[step]).await?;
            }
        }
        if let Some((aim, rule)) = armed {
            self.strike(aim, rule).await?;
        }

        let mut went_quiet = match self.purpose {
            Purpose::Trial(_, baseline) => self.settle_like(baseline).await?,
            _ => self.settle_freely(self.script.quiet).await?,
        };
        let rested = self.next_version().await?;
        let mut end = rested;
        if matches!(self.purpose, Purpose::Control) {
            let Script { quiet, timeout, .. } = *self.script;
            went_quiet = went_quiet
                && self.settle_freely(quiet * 2).await?
                && (!self.nudge().await? || self.quiet(quiet, timeout).await?);
            end = self.next_version().await?;
        }
        self.observer.sync().await?;
        let phase = self.phase(rested, end, went_quiet);
        self.began = phase.time.end;
        self.phases.push(phase);
        Ok(())
    }

    /// The current phase, were it to end now and before the version `end`.
    fn phase(&self, rested: u64, end: u64, went_quiet: bool) -> Phase {
        let first = self.phases.last().map_or(0, |phase| phase.versions.end);
        let time = self.began..Instant::now();
        Phase { time, versions: first..end, first_stint: first..rested, went_quiet }
    }

    async fn next_version(&self) -> Result<u64> {
        Ok(self.stage.plane.revision().await?.0 + 1)
    }

    /// Starts the operator, and waits until it watches something or plainly isn't going to.
    async fn launch(&mut self) -> Result<()> {
        self.mark("the operator is started".into());
        self.running = Some(self.operator.start(self.proxy.access())?);
        let Script { timeout, quiet, .. } = *self.script;
        if !self.until(timeout, |run| run.proxy.count(Match::any()) > 0).await? {
            return Err(self.blame(format_args!(
                "made no request in {timeout:?}. It should read KUBECONFIG, or be given {{kubeconfig}} in an argument."
            )));
        }
        let watching = |run: &Self| run.proxy.count(Match::any().verb(Verb::Watch)) > 0;
        self.observer.stir();
        self.until(timeout, |run| watching(run) || run.observer.silence() > quiet * 3)
            .await
            .map(drop)
    }

    /// With nothing to compare with, silence is all there is to go by. Before a step's first write it
    /// is likelier to be a slow start than the end.
    async fn settle_freely(&mut self, quiet: Duration) -> Result<bool> {
        let (began, step) = (self.began, !self.phases.is_empty());
        let wrote =
            |run: &Self| run.calls().iter().any(|call| call.at >= began && call.verb.is_write());
        if !self.quiet(if step { quiet } else { quiet / 2 }, self.script.timeout).await? {
            return Ok(false);
        }
        let longer = match (step, wrote(self)) {
            (true, false) => quiet * 3,
            (false, false) => quiet / 2,
            (_, true) => quiet,
        };
        self.quiet(longer, self.script.timeout).await
    }

    /// Waits for quiet, and then for as long as the operator may still be backing off before a retry.
    async fn settle_like(&mut self, baseline: &Baseline) -> Result<bool> {
        let Script { quiet, timeout, .. } = *self.script;
        let idle = baseline.reference().writes_in(self.phases.len()).next().is_none();
        let deadline = Instant::now() + timeout + self.script.patience();
        loop {
            let settled = self.quiet(if idle { quiet / 2 } else { quiet }, quiet).await?;
            let differences = self.differences(baseline);
            // A surplus can't be undone, so the rest is only for the story.
            if differences.iter().any(Difference::is_surplus) {
                return self.quiet(quiet, quiet).await.map(|_| true);
            }
            if settled
                && (differences.is_empty() || self.observer.silence() >= self.script.patience())
            {
                return Ok(true);
            }
            if Instant::now() >= deadline {
                return Ok(settled);
            }
            if settled {
                self.until(quiet, |run| run.observer.silence() < quiet / 2).await?;
            }
        }
    }

    /// How the run differs from `baseline`, were the current phase to end now.
    fn differences(&self, baseline: &Baseline) -> Vec<Difference> {
        let mut tape = self.tape();
        tape.phases.push(self.phase(u64::MAX, u64::MAX, true));
        baseline.differences(&tape, self.phases.len())
    }

    /// Waits for a silence of `length` that begins within `limit`.
    async fn quiet(&mut self, length: Duration, limit: Duration) -> Result<bool> {
        self.until(limit + length, |run| {
            run.observer.silence() >= length && !run.observer.writing()
        })
        .await
    }

    /// Whether `done` came true within `limit`. Fails if the operator ends.
    async fn until(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> Result<bool> {
        let deadline = Instant::now() + limit;
        loop {
            if let Some(how) = self.running.as_mut().and_then(Running::ended) {
                let phase = self.script.phase_name(self.phases.len());
                return Err(self.blame(format_args!(
                    "ended ({how}) during {phase} of the run \"{}\".",
                    self.purpose.name()
                )));
            }
            self.observer.look(&self.stage, &self.proxy, self.script).await;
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
    async fn nudge(&mut self) -> Result<bool> {
        let at = Instant::now();
        let nudged = self
            .stage
            .nudge(self.phases.len(), |resource| self.proxy.count(Match::watch(resource)) > 0)
            .await?;
        let what = match &nudged[..] {
            [] => return Ok(false),
            [one] => format!("{one} is"),
            [first, rest @ ..] => format!("{first} and {} more are", rest.len()),
        };
        self.marks.push((at, format!("{what} nudged with an annotation")));
        self.observer.stir();
        Ok(true)
    }

    fn mark(&mut self, what: String) {
        self.marks.push((Instant::now(), what));
        self.observer.stir();
    }

    fn blame(&self, reason: std::fmt::Arguments<'_>) -> super::Error {
        let Tape { secrets, output, .. } = self.tape();
        super::Error::Operator { reason: secrets.hide(&printable(&reason.to_string())), output }
    }

    fn calls(&self) -> Vec<Request> {
        let calls = self.retired.0.iter().cloned().chain(self.proxy.requests_from(0));
        calls.filter(|call| !self.script.ignores(&call.group, &call.resource)).collect()
    }

    fn tape(&self) -> Tape {
        let changes = self.observer.changes();
        let secrets = Secrets::new(self.script, &changes);
        Tape {
            start: self.start,
            phases: self.phases.clone(),
            calls: self.calls(),
            deliveries: [self.retired.1.clone(), self.proxy.deliveries()].concat(),
            changes,
            marks: self.marks.clone(),
            applied: self.stage.applied.keys().cloned().collect(),
            output: self.running.as_ref().and_then(Running::output).map(|text| secrets.hide(&text)),
            secrets,
        }
    }
}
