//! The order in which contenders take their turns.

use anyhow::{Context, Result};

use crate::contender::Contender;
use crate::options::Options;
use crate::results::{Measured, Run};

/// Gives each contender one turn a round, and starts each round one contender later, so that a
/// slow spell of the machine falls on all alike. One that met a cap gets no further turns.
pub async fn interleave(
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
