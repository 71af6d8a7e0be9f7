//! Reading and writing one effect's record, and judging how far it can be trusted.
//!
//! A condition has the record, since only the operator can write that. The annotation is a copy,
//! which is believed only at first sight of a root, or if the root can have no conditions.

use std::collections::HashMap;

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::record::{self, Marks, Record, State, Trust};
use crate::{AnyContext, Error, Remote, pass::Note};

pub struct Book<'a> {
    cx: &'a AnyContext,
    name: &'static str,
    /// The root's marks and its condition as last read or written. A write requires them to be so still.
    pub marks: Marks,
    note: Option<Note>,
    /// What a person has said of a call.
    pub answer: Option<String>,
    /// The root can have the condition, so an answer comes from someone with the operator's rights.
    pub attests: bool,
}

/// By effect, what this process knows beyond the root. Without it, more calls are in doubt.
#[derive(Default)]
struct Knowledge(HashMap<&'static str, Known>);

#[derive(Default)]
pub struct Known {
    /// The attempt whose intent may have been written, and for which no call has been made.
    pub unsent: Option<String>,
    /// The record as of the last call, which the root may have lost or may yet lack.
    pub last: Option<Record>,
    /// No call has been started since then.
    pub quiet_since: Option<Instant>,
    /// How many calls in a row have left it in doubt.
    pub failures: u32,
    /// The input that `update` has refused, and why.
    pub refused: Option<(Value, String)>,
}

impl<'a> Book<'a> {
    pub async fn open(
        cx: &'a AnyContext,
        name: &'static str,
        remote: Remote,
    ) -> Result<Self, Error> {
        let (marks, note, answer, attests) = Default::default();
        let mut book = Self { cx, name, marks, note, answer, attests };
        cx.current_root()?.ok_or(Error::Terminating)?;
        book.read().await?;
        if book.attests && book.note.is_none() {
            let record = match (book.known(|known| known.last.clone()), book.annotated()) {
                (Some(last), _) => Some(last),
                // An earlier release has reconciled the root, and could attest nothing.
                (_, Some(record)) if cx.pass.inherited && cx.has_been_reconciled()? => Some(record),
                // Only its author can have given a new root a record with its own token.
                (_, Some(record @ Record { trust: Trust::Unproven, .. })) => Some(match remote {
                    Remote::Neither => Record { trust: Trust::Inherited, ..record },
                    _ => Record { state: State::Pending, trust: Trust::Own, ..record },
                }),
                (_, record) => record,
            };
            book.attest(record.as_ref(), &[]).await?;
            book.read().await?;
        }
        Ok(book)
    }

    /// The latest record, unless there has been no call that could have made anything.
    pub fn record(&self) -> Option<Record> {
        let (unsent, last) = self.known(|known| (known.unsent.clone(), known.last.clone()));
        let stored = match &self.note {
            Some(Note { reason, text }) => {
                serde_json::from_str::<Record>(text).ok().map(|record| Record {
                    trust: Trust::deserialize(json!(reason)).unwrap_or_default(),
                    ..record
                })
            }
            None => last.clone().or_else(|| self.annotated()),
        };
        match (stored, last) {
            (Some(stored), _) if unsent.as_ref() == Some(&stored.attempt) => None,
            (Some(stored), Some(last))
                if stored.state == State::Pending && stored.attempt == last.attempt =>
            {
                Some(last)
            }
            (stored, last) => stored.or(last),
        }
    }

    /// Whether the root shows that there was a call, though it has no record that can be believed.
    pub fn has_lost_record(&self) -> bool {
        let is_copy =
            self.marks.record().is_some_and(|record| record.root != self.cx.key().to_string());
        (self.marks.has_finalizer || self.marks.text.is_some())
            && !is_copy
            && self.known(|known| known.unsent.is_none())
    }

    /// Puts back the annotation and the finalizer, if an edit has changed them.
    pub async fn mend(&mut self) -> Result<(), Error> {
        match self.record() {
            Some(record) if self.answer.is_none() => self.save(Some(&record)).await,
            _ => Ok(()),
        }
    }

    /// Uses up any answer. `None` takes the finalizer off.
    pub async fn save(&mut self, record: Option<&Record>) -> Result<(), Error> {
        let (cx, name, answer) = (self.cx, self.name, record::answer_key(self.name));
        let mut notices = json!({});
        if record.is_some() {
            cx.remember_finalizer(&record::key(name));
            notices = cx.prepare_to_hold().await?;
            self.attest(record, self.answer.as_ref().map(|_| &*answer).as_slice()).await?;
        }
        let edit = |root: &ObjectMeta| match record::patch(root, name, record, notices.clone()) {
            Some(_) if !self.attests && Marks::of(root, name) != self.marks => {
                Err(Error::transient(
                    "Conflict",
                    format!("the record of the effect {name} has just changed"),
                ))
            }
            patch => Ok(patch),
        };
        cx.edit_metadata(edit).await?;
        self.read().await
    }

    pub fn known<T>(&self, act: impl FnOnce(&mut Known) -> T) -> T {
        self.cx.pass.memory.with(|Knowledge(all)| act(all.entry(self.name).or_default()))
    }

    pub fn own_token(&self) -> String {
        record::token(&self.cx.pass.root.uid.to_string(), self.name)
    }

    async fn read(&mut self) -> Result<(), Error> {
        let (cx, name) = (self.cx, self.name);
        self.marks =
            cx.current_root()?.map(|root| Marks::of(root.meta(), name)).unwrap_or_default();
        (self.attests, self.note) = (cx.attests().await?, cx.attested(&record::key(name)).await?);
        self.answer = match self.attests {
            true => cx.attested(&record::answer_key(name)).await?.map(|note| note.text),
            false => self.marks.answer.clone(),
        };
        Ok(())
    }

    async fn attest(&self, record: Option<&Record>, used: &[&str]) -> Result<(), Error> {
        let reason = record.map_or("NotMade".into(), |record| format!("{:?}", record.trust));
        let note = Note { reason, text: json!(record).to_string() };
        self.cx.attest(&record::key(self.name), self.note.as_ref(), &note, used).await
    }

    /// A copy of the root under another name must not share the effect.
    fn annotated(&self) -> Option<Record> {
        let record =
            self.marks.record().filter(|record| record.root == self.cx.key().to_string())?;
        let trust =
            if record.token == self.own_token() { Trust::Unproven } else { Trust::Inherited };
        Some(Record { trust, ..record })
    }
}
