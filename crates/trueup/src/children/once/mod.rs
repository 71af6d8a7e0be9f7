//! Effects outside the cluster: record the intent, act, record the result.

mod book;
mod record;
mod settle;

use std::any::TypeId;

pub(super) use self::record::key as record_key;
use self::{book::Book, record::State, settle::Settlement};
use crate::{AnyContext, Effect, Error, object::view::short_name};

/// A root's annotations may have 256 KiB in all.
const LONGEST_INPUT: usize = 16 << 10;

impl AnyContext {
    /// Makes the [`Effect`] `E` for this root unless that has been done, and returns its output.
    ///
    /// The intent and the result are recorded on the root, and from then on the output comes from the
    /// record. A changed `input` goes to [`Effect::update`]. It may have up to 16 KiB of JSON.
    ///
    /// When the root is deleted, the effect is cleaned up, also if its result was never recorded.
    pub async fn once<E: Effect>(&self, input: E::Input) -> Result<E::Output, Error> {
        let mistake = |message: String| Error::permanent("Failed", message);
        let mut effects = self.pass.declaration.effects.iter();
        let effect = effects.find(|effect| effect.id() == TypeId::of::<E>()).ok_or_else(|| {
            mistake(format!(
                "{} is not declared: add `.effect(..)` to the controller",
                short_name::<E>()
            ))
        })?;
        let input = serde_json::to_value(input)?;
        if input.to_string().len() > LONGEST_INPUT {
            return Err(mistake(format!("the input of the effect {} is over 16 KiB", E::NAME)));
        }
        let _alone = self.scratch.acting.lock().await;
        let settle = async { Settlement::new(self, &**effect).await?.provide(input).await };
        let record = Box::pin(settle).await?;
        match record.map(|record| record.state) {
            Some(State::Made(output)) => Ok(serde_json::from_value(output)?),
            Some(State::Refused(why)) => Err(Error::permanent("EffectRefused", why)),
            _ => Err(Error::Terminating),
        }
    }

    /// Attests what the root's records say at first sight. If the root `is_live`, it also puts back
    /// the annotations and finalizers that an edit has changed.
    pub(super) async fn mend_effects(&self, is_live: bool) -> Result<(), Error> {
        for effect in &self.pass.declaration.effects {
            match Book::open(self, effect.name(), effect.remote()).await {
                Ok(mut book) if is_live => book.mend().await?,
                Ok(_) | Err(Error::Terminating) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// One effect's failure doesn't stop the others. The last that was declared goes first.
    pub(super) async fn clean_up_effects(&self) -> Result<(), Error> {
        let mut errors = Vec::new();
        for effect in self.pass.declaration.effects.iter().rev() {
            match Settlement::new(self, &**effect).await {
                Ok(settlement) => errors.extend(settlement.clean_up().await.err()),
                Err(Error::Terminating) => {}
                Err(error) => errors.push(error),
            }
        }
        Error::most_retryable(errors).map_or(Ok(()), Err)
    }
}
