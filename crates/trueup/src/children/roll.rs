//! The list of the once-only children that a root has made.
//!
//! An annotation has it, which a backup keeps, and so does a condition, which a replace keeps.

use std::collections::HashSet;

use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::{AnyContext, Error, names, object::marks::annotation, pass::Note};

/// That annotation and that condition: hashes, the latest last. It is stored in clusters.
const ROLL: &str = "trueup.dev/created";
/// With one hash, the annotation that an earlier release wrote for each child.
const SINGLE: &str = "created.trueup.dev/";
/// How many children one pass may name. The list has twice as many, which a condition has room for.
pub const MOST_NAMED: usize = 1000;

/// The list as this process last wrote it, for a root that has no conditions.
#[derive(Default)]
struct Remembered(String);

impl AnyContext {
    pub(super) async fn was_created(&self, id: &str) -> Result<bool, Error> {
        let (root, attested) =
            (self.current_root()?.ok_or(Error::Terminating)?, self.attested(ROLL).await?);
        Ok(self.roll(root.meta(), attested.as_ref()).contains(&self.entry(id)))
    }

    /// Sees that the child is in the newer half of each copy of the list.
    pub(super) async fn record_creation(&self, id: &str) -> Result<(), Error> {
        let _alone = self.scratch.enrolling.lock().await;
        let (entry, attested) = (self.entry(id), self.attested(ROLL).await?);
        let is_recent =
            |roll: &[&str]| roll.iter().rev().take(MOST_NAMED).any(|other| *other == entry);
        let renewed = |root: &ObjectMeta| {
            let mut roll = self.roll(root, attested.as_ref());
            if !is_recent(&Vec::from_iter(roll.iter().map(String::as_str))) {
                roll.retain(|other| *other != entry);
                roll.push(entry.clone());
            }
            roll[roll.len().saturating_sub(2 * MOST_NAMED)..].join(" ")
        };
        let edit = |root: &ObjectMeta| {
            let due = || {
                let singles = singles(root).map(|hash| (format!("{SINGLE}{hash}"), Value::Null));
                let annotations =
                    Value::from_iter(singles.chain([(ROLL.into(), renewed(root).into())]));
                json!({"annotations": annotations})
            };
            Ok((!is_recent(&annotated(root))).then(due))
        };
        self.edit_metadata(edit).await?;
        let Some(root) = self.current_root()? else { return Ok(()) };
        let text = renewed(root.meta());
        if !attested
            .as_ref()
            .is_some_and(|note| is_recent(&Vec::from_iter(note.text.split_whitespace())))
        {
            let note = Note { reason: "Recorded".into(), text: text.clone() };
            self.attest(ROLL, attested.as_ref(), &note, &[]).await?;
        }
        self.pass.memory.with(|Remembered(roll)| *roll = text);
        Ok(())
    }

    /// All copies together, the latest last.
    fn roll(&self, root: &ObjectMeta, attested: Option<&Note>) -> Vec<String> {
        let remembered = self.pass.memory.peek(|Remembered(roll)| roll.clone()).unwrap_or_default();
        let copies = [&remembered].into_iter().chain(attested.map(|note| &note.text));
        let all =
            Vec::from_iter(copies.flat_map(|text| text.split_whitespace()).chain(annotated(root)));
        let mut seen = HashSet::new();
        let mut roll = Vec::from_iter(
            all.into_iter().rev().filter(|hash| seen.insert(*hash)).map(String::from),
        );
        roll.reverse();
        roll
    }

    /// A copy of the root under another name has the annotation, and none of the children.
    fn entry(&self, id: &str) -> String {
        names::hash(format!("{} {id}", self.key()))
    }
}

fn annotated(root: &ObjectMeta) -> Vec<&str> {
    singles(root).chain(annotation(root, ROLL).unwrap_or_default().split_whitespace()).collect()
}

fn singles(root: &ObjectMeta) -> impl Iterator<Item = &str> {
    root.annotations.iter().flatten().filter_map(|(key, _)| key.strip_prefix(SINGLE))
}
