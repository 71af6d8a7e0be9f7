//! The work that contenders are given.

pub mod cold_start;
pub mod counting;
pub mod faults;
pub mod flips;
pub mod relists;
pub mod replicas;
pub mod roots;
pub mod scaling;
mod sets;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::Options;
use crate::contender::Contender;
use crate::report::{Measured, Run};

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Count ready pods under selectors: start, a stream of events, a relist (replay server).
    Counting,
    /// Start over existing pods and count them (real server).
    ColdStart,
    /// Create sets of ten pods and scale them to three, with and without watch lag (real server).
    Replicas,
    /// Count the pods created under lag, lost replies, a crash and a frozen leader (real server).
    Faults,
    /// Ten times the pods, and ten times the selectors (replay server).
    Scaling,
    /// Ten times the roots, then a restart over them (real server).
    Roots,
    /// Five relists in which nothing changed (replay server).
    Relists,
    /// One pod's change among few and many pods and selectors (replay server).
    Flips,
}

impl Workload {
    pub async fn run(self, options: &Options) -> Result<Run> {
        let mut run = Run::new(self);
        match self {
            Self::Counting => counting::run(options, &mut run).await,
            Self::ColdStart => cold_start::run(options, &mut run).await,
            Self::Replicas => replicas::run(options, &mut run).await,
            Self::Faults => faults::run(options, &mut run).await,
            Self::Scaling => scaling::run(options, &mut run).await,
            Self::Roots => roots::run(options, &mut run).await,
            Self::Relists => relists::run(options, &mut run).await,
            Self::Flips => flips::run(options, &mut run).await,
        }?;
        Ok(run)
    }
}

/// Gives each contender one turn a round, and starts each round one contender later, so that a
/// slow spell of the machine falls on all alike. One that met a cap gets no further turns.
async fn interleave(
    options: &Options,
    run: &mut Run,
    contenders: &[Contender],
    mut turn: impl AsyncFnMut(Contender, &mut Measured) -> Result<()>,
) -> Result<()> {
    let mut contenders = contenders.to_vec();
    contenders.retain(|contender| options.only.is_empty() || options.only.contains(contender));
    for _ in 0..options.rounds {
        for contender in contenders.clone() {
            let mut measured = Measured::default();
            turn(contender, &mut measured).await.with_context(|| contender.title())?;
            if measured.met_a_cap() {
                contenders.retain(|other| *other != contender);
            }
            run.add(contender, measured);
        }
        let step = contenders.len().min(1);
        contenders.rotate_left(step);
    }
    Ok(())
}
