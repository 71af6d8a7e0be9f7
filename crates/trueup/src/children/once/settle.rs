//! Bringing one effect to a known state, from whatever a crash, a lost reply or a restore has left.

use serde_json::Value;
use tokio::time::Instant;

use super::{
    book::{Book, Known},
    record::{Record, State, Trust},
};
use crate::{AnyContext, Error, Presence, Remote, pass::AnyEffect, types::error::UNSETTLED};

const LONGEST_REFUSAL: usize = 1024;
/// After this many failed calls in a row, the input is taken to be at fault.
const FAILURES: u32 = 5;
/// A person's answer that nothing was made.
const NOTHING: &str = "none";
/// In place of a refusal, for a call that is known to have made nothing.
const NOT_MADE: &str = "it was not made";

pub struct Settlement<'a> {
    cx: &'a AnyContext,
    effect: &'a dyn AnyEffect,
    book: Book<'a>,
    is_live: bool,
}

impl<'a> Settlement<'a> {
    pub async fn new(cx: &'a AnyContext, effect: &'a dyn AnyEffect) -> Result<Self, Error> {
        let book = Book::open(cx, effect.name(), effect.remote()).await?;
        let is_live =
            cx.current_root()?.is_some_and(|root| root.meta().deletion_timestamp.is_none());
        Ok(Self { cx, effect, book, is_live })
    }

    /// Returns the record of a thing that is as `input` says, or of a refusal. It is `None` if
    /// nothing was made for a root that is going.
    pub async fn provide(mut self, input: Value) -> Result<Option<Record>, Error> {
        let is_retried = self.book.answer.as_deref().is_some_and(says_nothing);
        let found = match self.resolve(Some(&input)).await? {
            found if !self.is_live => return Ok(found),
            Some(record) if record.trust != Trust::Own => self.vouch(record, &input).await?,
            found => found,
        };
        match found {
            Some(record @ Record { state: State::Made(_), .. })
                if record.changing || record.input != input =>
            {
                self.update(record, input).await.map(Some)
            }
            Some(Record { state: State::Refused(why), input: old, .. })
                if is_retried || why == NOT_MADE || old != input =>
            {
                self.make(input).await
            }
            None => self.make(input).await,
            found => Ok(found),
        }
    }

    pub async fn clean_up(mut self) -> Result<(), Error> {
        if !self.book.marks.has_finalizer {
            return Ok(());
        }
        let record = match self.resolve(None).await? {
            Some(record) => Some(self.prove(record).await?),
            None => None,
        };
        match record {
            None | Some(Record { state: State::Refused(_), .. }) => {}
            Some(Record {
                token, input, state: State::Made(output), trust: Trust::Own, ..
            }) => {
                self.check_leading()?;
                self.effect.on_delete(self.cx.root.json()?, &token, &input, &output).await?;
            }
            Some(Record { token, state, .. }) => {
                let what = if let State::Made(output) = state {
                    output.to_string()
                } else {
                    format!("token {token}")
                };
                self.leave(&what).await;
            }
        }
        self.book.save(None).await
    }

    /// Returns a record that is pending only if it is inherited, or `None` if there has been no call.
    async fn resolve(&mut self, input: Option<&Value>) -> Result<Option<Record>, Error> {
        let mut record = match (self.book.record(), input) {
            (Some(record), _) => record,
            (None, _) if !self.book.has_lost_record() => return Ok(None),
            (None, Some(input)) => self.pending(input.clone(), String::new()),
            // The input is known only while the root lives.
            (None, None) if self.book.answer.as_deref().is_some_and(says_nothing) => {
                return Ok(None);
            }
            (None, None) => return Err(self.unsettled("its record is lost", None).await),
        };
        // A claim is no word on whether the thing exists, so `check` comes first where it can.
        let is_checked = self.is_live && matches!(record.state, State::Made(_));
        if record.trust == Trust::Inherited && !is_checked && self.cx.is_claimed().await? {
            record.trust = Trust::Own;
        }
        let is_open = record.trust != Trust::Own || record.state == State::Pending;
        if let Some(answer) = self.book.answer.as_deref().filter(|_| is_open) {
            record = self.answered(record, answer).await?;
        } else if record.state == State::Pending && record.trust != Trust::Inherited {
            record = self.ask_again(record, input).await?;
        }
        self.finish(record).await.map(Some)
    }

    /// Checks a record that anyone may have written, against the reconciler's own input. Returns it if
    /// its thing can be used, and `None` if a new one is needed.
    async fn vouch(&mut self, record: Record, input: &Value) -> Result<Option<Record>, Error> {
        let (name, is_inherited) = (self.effect.name(), record.trust == Trust::Inherited);
        let presence = match &record.state {
            State::Made(output) if self.effect.is_output(output) => {
                self.effect.check(input, output).await?
            }
            State::Made(_) | State::Pending => Presence::Unknown,
            State::Refused(_) => return Ok(Some(record).filter(|_| !is_inherited)),
        };
        let is_own = match presence {
            Presence::Gone if is_inherited || self.effect.remote() == Remote::Neither => {
                let message = format!(
                    "what the record of the effect {name} names is gone or is another's, so it is made anew"
                );
                self.cx.warning("EffectRemade", &message).await;
                return Ok(None);
            }
            Presence::Gone => return self.prove(record).await.map(Some),
            _ if is_inherited => self.cx.is_claimed().await?,
            Presence::Present => true,
            Presence::Unknown => false,
        };
        if is_own {
            return self.finish(Record { trust: Trust::Own, ..record }).await.map(Some);
        }
        if is_inherited && matches!(presence, Presence::Unknown) {
            let why =
                "another root of this name has recorded it, and nobody can tell whether it exists";
            return Err(self.unsettled(why, Some(&record)).await);
        }
        Ok(Some(record))
    }

    async fn make(&mut self, input: Value) -> Result<Option<Record>, Error> {
        let attempt = format!("{:016x}", self.cx.pass.hub().random(|random| random.u64(..)));
        let attempt = self.book.known(|known| {
            known.last = None;
            known.unsent.get_or_insert(attempt).clone()
        });
        let record = self.pending(input, attempt);
        self.book.save(Some(&record)).await?;
        if !self.book.marks.has_finalizer {
            return self.cx.check_is_going().map(|()| None);
        }
        // A root that has lost its record may have had the thing made before.
        let record = match self.search(&record).await? {
            Some(found) => found,
            None => self.call(record, true).await?,
        };
        self.finish(record).await.map(Some)
    }

    async fn update(&mut self, record: Record, input: Value) -> Result<Record, Error> {
        let name = self.effect.name();
        let unchanged = |why: &str| {
            let message = format!(
                "the input of the effect {name} has changed, and that wasn't carried out: {why}"
            );
            Error::permanent("EffectUnchanged", message)
        };
        if let Some((_, why)) =
            self.book.known(|known| known.refused.clone()).filter(|(refused, _)| *refused == input)
        {
            return Err(unchanged(&why));
        }
        let record = self.prove(record).await?;
        let (State::Made(output), Trust::Own) = (&record.state, record.trust) else {
            let claim = self.cx.pass.command("claim");
            return Err(unchanged(&format!(
                "another root may be using it. If none is, run `{claim}`"
            )));
        };
        self.finish(Record { changing: true, ..record.clone() }).await?;
        self.check_leading()?;
        match self.effect.update(&input, output).await {
            Ok(output) => {
                self.finish(Record { input, state: State::Made(output), changing: false, ..record })
                    .await
            }
            Err(error @ Error::Custom { transient: false, .. }) => {
                // If the input is back to what it was, this refusal says nothing of the thing.
                let is_back = record.input == input;
                let record =
                    self.finish(Record { changing: record.changing && !is_back, ..record }).await?;
                self.book.known(|known| known.refused = Some((input, error.to_string())));
                if is_back { Ok(record) } else { Err(unchanged(&error.to_string())) }
            }
            Err(error) => Err(error),
        }
    }

    /// Asks the other side what this root's own token has made, if only an annotation says so far.
    async fn prove(&mut self, record: Record) -> Result<Record, Error> {
        let (State::Made(output), Trust::Unproven) = (&record.state, record.trust) else {
            return Ok(record);
        };
        // With conditions, only a record that an earlier release left is unproven.
        if self.effect.remote() == Remote::Neither {
            let trust = if self.book.attests { Trust::Own } else { record.trust };
            return Ok(Record { trust, ..record });
        }
        let proven =
            self.ask_again(Record { state: State::Pending, ..record.clone() }, None).await?;
        if matches!(&proven.state, State::Made(found) if found != output) {
            self.leave(&output.to_string()).await;
        }
        self.finish(Record { trust: Trust::Own, ..proven }).await
    }

    async fn answered(&self, record: Record, answer: &str) -> Result<Record, Error> {
        let mut outputs = serde_json::from_str(answer).into_iter().chain([answer.trim().into()]);
        let state = match outputs.find(|output| self.effect.is_output(output)) {
            _ if says_nothing(answer) => State::Refused(NOT_MADE.into()),
            Some(output) => State::Made(output),
            None => {
                return Err(self
                    .unsettled("the answer given is not its output", Some(&record))
                    .await);
            }
        };
        Ok(match self.book.attests {
            true => Record { state, trust: Trust::Own, ..record },
            false => {
                Record { state, trust: Trust::Unproven, token: self.book.own_token(), ..record }
            }
        })
    }

    /// Settles a call that may have been made. If none has made anything, the next gets `input`.
    async fn ask_again(&mut self, record: Record, input: Option<&Value>) -> Result<Record, Error> {
        let input = input.filter(|input| self.is_live && **input != record.input);
        match self.effect.remote() {
            Remote::HonoursToken => {
                let error = match self.call(record.clone(), false).await {
                    Err(error) => error,
                    made => return made,
                };
                let is_refused = matches!(error, Error::Custom { transient: false, .. });
                let is_hopeless = is_refused || self.book.known(|known| known.failures) >= FAILURES;
                match input {
                    // The token still keeps that from making a second thing.
                    Some(input) if is_hopeless => self.call_with(record, input, false).await,
                    _ if is_refused => {
                        let why =
                            format!("a call may have made it, and a repeat is refused ({error})");
                        Err(self.unsettled(&why, Some(&record)).await)
                    }
                    _ if is_hopeless && !self.is_live => {
                        let why =
                            format!("a call may have made it, and repeats keep failing ({error})");
                        Err(Error::transient(UNSETTLED, self.unsettled(&why, Some(&record)).await))
                    }
                    _ => Err(error),
                }
            }
            Remote::Searchable { delay } => {
                let since =
                    self.book.known(|known| *known.quiet_since.get_or_insert_with(Instant::now));
                // Only a search that begins after the delay can show that nothing was made.
                let wait = delay.checked_sub(since.elapsed());
                match (self.search(&record).await?, wait, input) {
                    (Some(found), ..) => Ok(found),
                    (None, None, Some(input)) => self.call_with(record, input, true).await,
                    (None, None, None) if self.is_live => self.call(record, true).await,
                    (None, None, None) => {
                        Ok(Record { state: State::Refused(NOT_MADE.into()), ..record })
                    }
                    (None, Some(wait), _) => {
                        self.cx.wake_after(wait);
                        let name = self.effect.name();
                        let message = format!(
                            "the effect {name} may have been made, and a search has {delay:?} to show it"
                        );
                        Err(Error::transient("EffectPending", message))
                    }
                }
            }
            Remote::Neither => Err(self.unsettled("a call may have made it", Some(&record)).await),
        }
    }

    async fn search(&self, record: &Record) -> Result<Option<Record>, Error> {
        let Remote::Searchable { .. } = self.effect.remote() else { return Ok(None) };
        let found = self.effect.find(&record.token, &record.input).await?;
        Ok(found.map(|output| Record { state: State::Made(output), ..record.clone() }))
    }

    async fn call_with(
        &mut self,
        record: Record,
        input: &Value,
        is_alone: bool,
    ) -> Result<Record, Error> {
        let record = self.finish(Record { input: input.clone(), ..record }).await?;
        self.call(record, is_alone).await
    }

    /// A refusal shows that nothing was made only if the call `is_alone`: no earlier one can have made it.
    async fn call(&self, record: Record, is_alone: bool) -> Result<Record, Error> {
        self.check_leading()?;
        // Before the call, since the pass may be cancelled in it.
        self.book.known(|known| {
            let last = if record.trust == Trust::Unproven {
                known.last.take()
            } else {
                Some(record.clone())
            };
            *known = Known { last, failures: known.failures + 1, ..Known::default() }
        });
        let state = match self.effect.make(&record.token, &record.input).await {
            Ok(output) => State::Made(output),
            Err(error @ Error::Custom { transient: false, .. }) if is_alone => {
                let why = error.to_string();
                State::Refused(why[..why.floor_char_boundary(LONGEST_REFUSAL)].into())
            }
            Err(error) => return Err(error),
        };
        Ok(Record { state, trust: Trust::Own, ..record })
    }

    async fn finish(&mut self, record: Record) -> Result<Record, Error> {
        self.book.known(|known| {
            if known.last.as_ref() != Some(&record) {
                *known = Known { last: Some(record.clone()), ..Known::default() }
            }
        });
        self.book.save(Some(&record)).await?;
        Ok(record)
    }

    async fn leave(&self, what: &str) {
        let message = format!(
            "the effect {} leaves {what} alone: nothing shows that this very root made it",
            self.effect.name()
        );
        self.cx.warning("EffectLeft", &message).await;
    }

    /// Says how a person settles the effect, in an Event and in the error.
    async fn unsettled(&self, why: &str, record: Option<&Record>) -> Error {
        let name = self.effect.name();
        let settle = format!("{} {name}", self.cx.pass.command("settle"));
        let remedy = match record {
            Some(Record { state: State::Made(output), .. }) => {
                format!(
                    "If {output} exists and is now this root's, run `{settle} OUTPUT`, in JSON. If not,"
                )
            }
            Some(Record { token, .. }) => {
                format!("If it exists (token {token}), run `{settle} OUTPUT`, in JSON. If not,")
            }
            None => "Remove what it made, and".into(),
        };
        let message = format!(
            "a person must look at the effect {name}: {why}. {remedy} run `{settle} {NOTHING}`"
        );
        self.cx.warning(UNSETTLED, &message).await;
        Error::permanent(UNSETTLED, message)
    }

    fn pending(&self, input: Value, attempt: String) -> Record {
        let (root, token) = (self.cx.key().to_string(), self.book.own_token());
        Record {
            root,
            token,
            attempt,
            input,
            state: State::Pending,
            changing: false,
            trust: Trust::Own,
        }
    }

    /// The outside world gets the same fence as the API server.
    fn check_leading(&self) -> Result<(), Error> {
        let pass = &self.cx.pass;
        pass.hub().with(|engine| engine.check_open(pass.id))?;
        pass.registry.term.fence.is_open().then_some(()).ok_or(Error::NotLeading)
    }
}

fn says_nothing(answer: &str) -> bool {
    answer.trim().eq_ignore_ascii_case(NOTHING)
}
