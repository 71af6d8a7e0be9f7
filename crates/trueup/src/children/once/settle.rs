//! Bringing one effect to a known state, from whatever a crash or a lost reply has left.

use std::collections::HashMap;

use kube::{Resource, api::ObjectMeta};
use serde_json::Value;
use tokio::time::Instant;

use super::record::{self, Marks, NOTHING, Record, State};
use crate::{Context, Error, Remote, View, pass::AnyEffect, types::error::UNSETTLED};

const LONGEST_REFUSAL: usize = 1024;

pub struct Settlement<'a, K> {
    cx: &'a Context<K>,
    effect: &'a dyn AnyEffect,
    /// The root's marks as they were last read or written. A write requires them to be so still.
    marks: Marks,
    is_live: bool,
}

/// By effect, what this process knows beyond the root. Without it, more calls are in doubt.
#[derive(Default)]
struct Knowledge(HashMap<&'static str, Known>);

#[derive(Default)]
struct Known {
    /// The attempt whose intent may have been written, and for which no call has been made.
    unsent: Option<String>,
    /// The record as of the last call, which the root may have lost or may yet lack.
    last: Option<Record>,
    /// No call has been started since then.
    quiet_since: Option<Instant>,
}

impl<'a, K: View<Of = K> + Resource> Settlement<'a, K> {
    pub fn new(cx: &'a Context<K>, effect: &'a dyn AnyEffect) -> Result<Self, Error> {
        let root = cx.current_root()?.ok_or(Error::Terminating)?;
        let (marks, is_live) =
            (Marks::of(root.meta(), effect.name()), root.meta().deletion_timestamp.is_none());
        Ok(Self { cx, effect, marks, is_live })
    }

    pub async fn clean_up(mut self) -> Result<(), Error> {
        if !self.marks.has_finalizer {
            return Ok(());
        }
        if let Some(Record { input, state: State::Made(output), .. }) = self.resolve(None).await? {
            self.check_leading()?;
            self.effect.clean_up(&input, &output).await?;
        }
        self.save(None).await
    }

    /// Returns a record that isn't pending, or `None` if nothing was made for a root that is going.
    pub async fn resolve(&mut self, input: Option<Value>) -> Result<Option<Record>, Error> {
        if let Some(mut record) = self.recall(input.as_ref()).await? {
            if record.state == State::Pending {
                record = self.ask_again(record).await?;
            }
            let is_retried = self.marks.answer.as_deref().is_some_and(says_nothing)
                || input.as_ref().is_some_and(|input| *input != record.input);
            if matches!(record.state, State::Made(_)) || !is_retried {
                return self.finish(record).await;
            }
        }
        let Some(input) = input.filter(|_| self.is_live) else { return Ok(None) };
        let attempt = format!("{:016x}", self.cx.pass.hub().random(|random| random.u64(..)));
        let attempt = self.known(|known| known.unsent.get_or_insert(attempt).clone());
        let record = Record { attempt, ..self.pending(input) };
        self.save(Some(&record)).await?;
        if !self.marks.has_finalizer {
            return Ok(None);
        }
        // A root that has lost its record may have had the thing made before.
        let record = match self.search(&record).await? {
            Some(found) => found,
            None => self.call(record, true).await?,
        };
        self.finish(record).await
    }

    /// The latest record, unless there has been no call that could have made anything.
    async fn recall(&self, input: Option<&Value>) -> Result<Option<Record>, Error> {
        let (unsent, last) = self.known(|known| (known.unsent.clone(), known.last.clone()));
        Ok(match (self.marks.record(), last) {
            (Some(stored), last) if stored.root != self.cx.key().to_string() => last,
            (Some(stored), _) if unsent.as_ref() == Some(&stored.attempt) => None,
            (Some(stored), Some(last))
                if stored.state == State::Pending && stored.attempt == last.attempt =>
            {
                Some(last)
            }
            (Some(stored), _) => Some(stored),
            (None, Some(last)) => Some(last),
            (None, None) if !self.marks.has_finalizer && self.marks.text.is_none() => None,
            // Someone has wiped or spoilt the record, and the input is known only while the root lives.
            (None, None) => match input {
                Some(input) => Some(self.pending(input.clone())),
                None if self.marks.answer.as_deref().is_some_and(says_nothing) => None,
                None => return Err(self.unsettled("its record is lost", None).await),
            },
        })
    }

    /// Settles a call that may have been made.
    async fn ask_again(&self, mut record: Record) -> Result<Record, Error> {
        let token = record.token.clone();
        if let Some(answer) = &self.marks.answer {
            let mut outputs =
                serde_json::from_str(answer).into_iter().chain([answer.trim().into()]);
            record.state = match outputs.find(|output| self.effect.is_output(output)) {
                _ if says_nothing(answer) => {
                    State::Refused("a person found that it was not made".into())
                }
                Some(output) => State::Made(output),
                None => {
                    return Err(self
                        .unsettled("the answer given is not its output", Some(&token))
                        .await);
                }
            };
            return Ok(record);
        }
        match self.effect.remote() {
            Remote::HonoursToken => match self.call(record, false).await {
                Err(error @ Error::Custom { transient: false, .. }) => {
                    let why = format!("a call may have made it, and a repeat is refused ({error})");
                    Err(self.unsettled(&why, Some(&token)).await)
                }
                called => called,
            },
            Remote::Searchable { delay } => {
                let since = self.known(|known| *known.quiet_since.get_or_insert_with(Instant::now));
                // Only a search that begins after the delay can show that nothing was made.
                let wait = delay.checked_sub(since.elapsed());
                match (self.search(&record).await?, wait) {
                    (Some(found), _) => Ok(found),
                    (None, None) if self.is_live => self.call(record, true).await,
                    (None, None) => {
                        Ok(Record { state: State::Refused("it was not made".into()), ..record })
                    }
                    (None, Some(wait)) => {
                        self.cx.wake_after(wait);
                        let name = self.effect.name();
                        let message = format!(
                            "the effect {name} may have been made, and a search has {delay:?} to show it"
                        );
                        Err(Error::transient("EffectPending", message))
                    }
                }
            }
            Remote::Neither => Err(self.unsettled("a call may have made it", Some(&token)).await),
        }
    }

    async fn search(&self, record: &Record) -> Result<Option<Record>, Error> {
        let Remote::Searchable { .. } = self.effect.remote() else { return Ok(None) };
        let found = self.effect.find(&record.token, &record.input).await?;
        Ok(found.map(|output| Record { state: State::Made(output), ..record.clone() }))
    }

    /// A refusal shows that nothing was made only if the call `is_alone`: no earlier one can have made it.
    async fn call(&self, record: Record, is_alone: bool) -> Result<Record, Error> {
        self.check_leading()?;
        // Before the call, since the pass may be cancelled in it.
        self.known(|known| *known = Known { last: Some(record.clone()), ..Known::default() });
        let state = match self.effect.make(&record.token, &record.input).await {
            Ok(output) => State::Made(output),
            Err(error @ Error::Custom { transient: false, .. }) if is_alone => {
                let why = error.to_string();
                State::Refused(why[..why.floor_char_boundary(LONGEST_REFUSAL)].into())
            }
            Err(error) => return Err(error),
        };
        Ok(Record { state, ..record })
    }

    async fn finish(&mut self, record: Record) -> Result<Option<Record>, Error> {
        self.known(|known| *known = Known { last: Some(record.clone()), ..Known::default() });
        self.save(Some(&record)).await?;
        Ok(Some(record))
    }

    async fn save(&mut self, record: Option<&Record>) -> Result<(), Error> {
        let name = self.effect.name();
        let edit = |root: &ObjectMeta| match record::patch(root, name, record) {
            Some(_) if Marks::of(root, name) != self.marks => Err(Error::transient(
                "Conflict",
                format!("the record of the effect {name} has just changed"),
            )),
            patch => Ok(patch),
        };
        self.cx.edit_metadata(edit).await?;
        let root = self.cx.current_root()?;
        self.marks = Marks::of(&root.map(|root| root.meta().clone()).unwrap_or_default(), name);
        Ok(())
    }

    /// Says how a person settles the effect, in an Event and in the error.
    async fn unsettled(&self, why: &str, token: Option<&str>) -> Error {
        let (name, answer) = (self.effect.name(), record::answer_key(self.effect.name()));
        let message = match token {
            Some(token) => format!(
                "a person must look at the effect {name}: {why}. If it exists (token {token}), annotate this \
                 object with {answer}=OUTPUT, in JSON. If not, annotate it with {answer}={NOTHING}"
            ),
            None => format!(
                "a person must look at the effect {name}: {why}. Remove what it made, and annotate this \
                 object with {answer}={NOTHING}"
            ),
        };
        self.cx.warning(UNSETTLED, &message).await;
        Error::permanent(UNSETTLED, message)
    }

    fn pending(&self, input: Value) -> Record {
        let token = record::token(&self.cx.pass.root.uid.to_string(), self.effect.name());
        Record {
            root: self.cx.key().to_string(),
            token,
            attempt: String::new(),
            input,
            state: State::Pending,
        }
    }

    /// The outside world gets the same fence as the API server.
    fn check_leading(&self) -> Result<(), Error> {
        let pass = &self.cx.pass;
        pass.hub().with(|engine| engine.check_open(pass.id))?;
        pass.registry.term.fence.is_open().then_some(()).ok_or(Error::NotLeading)
    }

    fn known<T>(&self, act: impl FnOnce(&mut Known) -> T) -> T {
        self.cx.pass.memory.with(|Knowledge(all)| act(all.entry(self.effect.name()).or_default()))
    }
}

fn says_nothing(answer: &str) -> bool {
    answer.trim().eq_ignore_ascii_case(NOTHING)
}
