//! A failure, told as a story.

use std::fmt;

use trueup_judge::{Change, Line, Secrets, Story, Trouble, advice, plain_line};

use super::shrink::Case;
use crate::{
    declare::{Check, Fault},
    run::{Broken, Moment, Role},
};

/// A story keeps this many of the operator's deeds before each fault, after it, and before the end.
const KEPT: (usize, usize, usize) = (1, 3, 5);

/// A check that didn't hold. `Display` tells its story, and how to replay it.
#[derive(Clone)]
pub struct Failure(Box<Told>);

#[derive(Clone)]
struct Told {
    check: Check,
    seed: Option<u64>,
    faults: Vec<Fault>,
    title: String,
    what: Vec<String>,
    lines: Vec<Line>,
    fix: &'static str,
    /// The lines after the story.
    notes: Vec<String>,
}

impl Failure {
    /// The check that didn't hold.
    pub fn check(&self) -> Check {
        self.0.check
    }

    /// The seed that replays it, or `None` if it takes none: the quiet run fails, or one with a restart at rest.
    pub fn seed(&self) -> Option<u64> {
        self.0.seed
    }

    /// The fewest faults that were found to bring it out, in the order in which they struck.
    pub fn faults(&self) -> &[Fault] {
        &self.0.faults
    }

    pub(crate) fn of_setup(why: String) -> Self {
        let (seed, faults, lines, notes) = Default::default();
        let (check, title) = (Check::Setup, "The test can't start".into());
        Self(Box::new(Told {
            check,
            seed,
            faults,
            title,
            what: vec![why],
            lines,
            fix: fix(check),
            notes,
        }))
    }

    /// With `whole`, the story leaves nothing out.
    pub(super) fn new(seed: Option<u64>, case: &Case, secrets: &Secrets, whole: bool) -> Self {
        let Case { plan, record, broken } = case;
        let faults = Vec::from_iter(record.struck.iter().map(|strike| strike.fault));
        let run = if plan.is_second_look { "A run with a restart" } else { "The quiet run" };
        let run = seed.map_or(run.into(), |seed| format!("Seed {seed}"));
        let place = if broken.step == 0 {
            "at the start".into()
        } else {
            format!("in step {}", broken.step)
        };
        let cause = match faults.len() {
            0 if plan.is_uneven => ", with no fault but ordinary delays".into(),
            0 => String::new(),
            1 => ", with 1 fault".into(),
            many => format!(", with {many} faults"),
        };
        let trouble =
            faults.iter().map(|fault| fault.trouble()).max().unwrap_or(Trouble::Staleness);
        let mut lines = story(&record.trace[..broken.moments], broken, whole);
        lines.iter_mut().for_each(|line| line.text = secrets.hide(&line.text));
        Self(Box::new(Told {
            check: broken.check,
            seed,
            title: format!("{run} fails the check {:?} {place}{cause}", broken.check),
            what: broken.what.iter().map(|what| secrets.hide(what)).collect(),
            lines,
            fix: broken
                .difference
                .as_ref()
                .map_or(fix(broken.check), |difference| advice(difference, trouble)),
            faults,
            notes: Vec::new(),
        }))
    }

    pub(super) fn with_note(mut self, note: String) -> Self {
        self.0.notes.push(note);
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Told { title, what, lines, fix, notes, .. } = &*self.0;
        Story { title, differences: what, lines, fix }.fmt(f)?;
        notes.iter().try_for_each(|note| writeln!(f, "  {}", plain_line(note)))
    }
}

/// The same as `Display`, so that `unwrap` and `?` in a test tell the story.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

/// The steps and the faults, and what the operator did around each fault and before the end.
fn story(trace: &[Moment], broken: &Broken, whole: bool) -> Vec<Line> {
    let culprit = broken.culprit.as_ref();
    let end =
        culprit.and_then(|event| trace.iter().position(|moment| moment.version >= event.version));
    let trace = &trace[..end.filter(|_| !whole).map_or(trace.len(), |end| end + 1)];
    let is_about_culprit =
        |moment: &Moment| culprit.map(|event| moment.resource == *event.kind.plural);
    let has_fault =
        |step| trace.iter().any(|moment| moment.role == Role::Fault && moment.step == step);
    let told = Vec::from_iter(trace.iter().filter(|moment| match moment.role {
        Role::Step | Role::Fault => true,
        _ if whole => true,
        Role::Write => {
            (moment.resource.is_empty() || is_about_culprit(moment) != Some(false))
                && (moment.step == broken.step || has_fault(moment.step))
        }
        Role::Event => is_about_culprit(moment) == Some(true) && moment.step == broken.step,
        Role::Detail => false,
    }));

    let (mut lines, mut left_out) = (Vec::new(), 0);
    for (at, moment) in told.iter().enumerate() {
        let around = &told[at.saturating_sub(KEPT.1)..told.len().min(at + KEPT.0 + 1)];
        let is_kept =
            around.iter().any(|near| near.role == Role::Fault) || at + KEPT.2 >= told.len();
        if !(whole || is_kept || moment.role == Role::Step) {
            left_out += 1;
            continue;
        }
        if let count @ 1.. = std::mem::take(&mut left_out) {
            lines.push(Line { seconds: told[at - count].seconds, text: format!("({count} more)") });
        }
        lines.push(Line { seconds: moment.seconds, text: moment.text.clone() });
    }
    if let Some((event, last)) = culprit.zip(trace.last()).filter(|_| !whole) {
        let excess = if event.stored.change == Change::Created { "one" } else { "one deletion" };
        lines.push(Line {
            seconds: last.seconds,
            text: format!("{} is {excess} too many", event.stored.label()),
        });
    }
    lines
}

/// For a failure that isn't a difference from the quiet run.
fn fix(check: Check) -> &'static str {
    match check {
        Check::Rewrites | Check::EndState => {
            "one more pass must find nothing to do. Either the last one missed a change, as it does when it\n\
             reads with a live GET, or what it writes depends on the time, on chance or on memory. Make a\n\
             child with a random value `if_absent`, and take a time from the root or its status."
        }
        Check::DataLoss => {
            "name all of a set's members in every call, also while waiting, or make them `retained`. If\n\
             the test means it to be deleted, skip `Check::DataLoss`."
        }
        Check::Survival => {
            "keep children with `child`, `apply`, `create_once` or `create_owned`, give each effect a `check`, and\n\
             derive names from the root's name and not its uid."
        }
        Check::Leftovers => {
            "remove it as it says. If it is to stay, go on naming it, or make it `retained`. If the test\n\
             ends while the pass returns early, skip `Check::Leftovers`."
        }
        Check::Refusals => {
            "mend the request, or give the test the CRD or the object that it needs. If the test means\n\
 it to be refused, skip `Check::Refusals`."
        }
        Check::Finalizers => {
            "remove the finalizer once there is nothing to clean up, also if there never was."
        }
        Check::Panics => {
            "return an error instead. If it is Tokio that panics, leave out sockets and signal handlers,\n\
             such as `shutdown_on_signal`: a run has neither."
        }
        Check::Rights => "declare it with `Controller::writes`, or give the rule to `Sim::rights`.",
        Check::Determinism => {
            "take names and times from the cluster and `Context::now`, and keep the order of a `HashMap`\n\
             and of an unbiased `select!` out of what is written. Or skip `Check::Determinism`."
        }
        Check::Modelled => {
            "test that part against a real server, or put it behind a fake `Outside` service."
        }
        Check::Setup => "mend the test.",
        _ => {
            "any write or call may be repeated, lost, or the process's last. Record an intent before acting\n\
             on it, and derive each pass from the cluster, not from memory."
        }
    }
}
