//! Which faults strike in a run, and how long things take.
//!
//! A place for a fault is named by its step, its site, such as `create pods`, and how often that
//! site has come up in the step. So taking one fault out of a run leaves the others where they were.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use crate::{declare::Fault, json::dice};

pub const LONGEST_DELAY: Duration = Duration::from_secs(3);
/// Faults must end, or no operator could finish.
const MOST_IN_A_STEP: usize = 8;

#[derive(Clone)]
pub struct Plan {
    /// It also decides generated names, and the runtime's own random numbers.
    pub seed: u64,
    /// Whether ordinary delays vary. If they don't, every event comes before its write's reply.
    pub is_uneven: bool,
    /// How much later than usual the wall clock starts.
    pub late_by: Duration,
    /// This step is done together with the one before it.
    pub merged: Option<usize>,
    /// See [`second_look`](Self::second_look).
    pub is_second_look: bool,
    /// Those that are to strike. The others are drawn.
    fixed: Vec<Strike>,
    /// The faults that may be drawn, and the chance of one at each place, in thousandths.
    drawn: (Vec<Fault>, u32),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Strike {
    pub step: usize,
    pub site: String,
    pub nth: u64,
    pub fault: Fault,
    /// For those that delay something. It also decides on which side of a write a crash comes.
    pub millis: u64,
}

/// A plan, as far as a run has come in it.
pub struct Progress {
    pub plan: Plan,
    pub struck: Vec<Strike>,
    met: BTreeMap<(usize, String), u64>,
}

impl Plan {
    pub fn quiet() -> Self {
        let (late_by, merged, fixed, drawn) = Default::default();
        Self { seed: 0, is_uneven: false, is_second_look: false, late_by, merged, fixed, drawn }
    }

    /// Each seed has only some of the faults, so that the rare ones aren't always crowded out.
    pub fn random(seed: u64, faults: &[Fault]) -> Self {
        let mut random = dice(&["plan"], &[seed]);
        let share = random.u8(1..=4);
        let faults = faults.iter().copied().filter(|_| random.u8(..4) < share).collect();
        let chance = [40, 120, 300, 700][usize::from(random.u8(..4))];
        Self { seed, is_uneven: true, drawn: (faults, chance), ..Self::quiet() }
    }

    /// A quiet run in which the operator starts again at each rest, and must find nothing to do.
    pub fn second_look(steps: usize) -> Self {
        let restart =
            |step| Strike { step, site: "rest".into(), nth: 0, fault: Fault::Restart, millis: 0 };
        Self { is_second_look: true, fixed: (0..steps).map(restart).collect(), ..Self::quiet() }
    }

    pub fn is_for_comparison(&self) -> bool {
        self.merged.is_some() || !self.late_by.is_zero()
    }

    pub fn merging(self, step: usize) -> Self {
        Self { merged: Some(step), ..self }
    }

    /// The same seed, with just these faults.
    pub fn with(&self, fixed: Vec<Strike>, is_uneven: bool) -> Self {
        Self { fixed, is_uneven, drawn: Default::default(), ..self.clone() }
    }

    /// A quiet run in which whatever is random, or read from a clock, comes out otherwise.
    pub fn control() -> Self {
        Self { seed: u64::MAX, late_by: Duration::from_secs(100_000), ..Self::quiet() }
    }
}

impl Strike {
    pub fn delay(&self) -> Duration {
        Duration::from_millis(self.millis)
    }
}

impl Progress {
    pub fn new(plan: Plan) -> Self {
        Self { plan, struck: Vec::new(), met: BTreeMap::new() }
    }

    pub fn has_hurried(&self) -> bool {
        self.plan.merged.is_some() || self.struck.iter().any(|strike| strike.fault == Fault::Hurry)
    }

    /// Comes to a place. Returns its ordinary delay, of 1 ms up to `slowest` ms, and its fault.
    /// `weight` is how likely a fault is there, in eighths of the usual chance.
    pub fn meet(
        &mut self,
        step: usize,
        site: &str,
        possible: &[Fault],
        weight: u32,
        slowest: u64,
    ) -> (Duration, Option<Strike>) {
        let met = self.met.entry((step, site.into())).or_default();
        let nth = std::mem::replace(met, *met + 1);
        let mut random = dice(&[site], &[self.plan.seed, step as u64, nth]);
        let delay = if self.plan.is_uneven { random.u64(1..=slowest) } else { 1 };
        let is_here = |strike: &&Strike| {
            (strike.step, strike.nth) == (step, nth)
                && strike.site == site
                && possible.contains(&strike.fault)
        };
        let strike = self.plan.fixed.iter().find(is_here).cloned().or_else(|| {
            let (fault, millis) = self.draw(&mut random, step, possible, weight)?;
            Some(Strike { step, site: site.into(), nth, fault, millis })
        });
        self.struck.extend(strike.clone());
        (Duration::from_millis(delay), strike)
    }

    fn draw(
        &self,
        random: &mut Rng,
        step: usize,
        possible: &[Fault],
        weight: u32,
    ) -> Option<(Fault, u64)> {
        let (faults, chance) = &self.plan.drawn;
        let so_far = self.struck.iter().filter(|strike| strike.step == step).count();
        let faults = Vec::from_iter(possible.iter().filter(|fault| faults.contains(fault)));
        if random.u32(..8000) >= chance * weight || faults.is_empty() || so_far >= MOST_IN_A_STEP {
            return None;
        }
        let longest = if random.bool() { 200 } else { LONGEST_DELAY.as_millis() as u64 };
        Some((*faults[usize::from(random.u8(..faults.len() as u8))], random.u64(20..=longest)))
    }
}
