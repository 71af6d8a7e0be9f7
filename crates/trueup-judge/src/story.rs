//! Telling a finding in a few lines.

use std::{fmt, sync::LazyLock};

use regex::{Captures, Regex};
use serde::Serialize;

use crate::{Difference, Measure};

const SHOWN_DIFFERENCES: usize = 6;

/// A finding, as a terminal shows it.
pub struct Story<'a> {
    pub title: &'a str,
    pub differences: &'a [String],
    pub lines: &'a [Line],
    pub fix: &'a str,
}

#[derive(Clone, Debug, Serialize)]
pub struct Line {
    pub seconds: f64,
    pub text: String,
}

/// What a fault does to an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// Its cache is behind.
    Staleness,
    /// It loses its memory.
    Restart,
    /// It can't tell whether a write was stored.
    Doubt,
    /// Its cache goes back in time.
    Rewind,
    /// It never sees one state of an object.
    Gap,
    /// A restore, a move, a replace or an orphaning delete.
    Upheaval,
}

impl fmt::Display for Story<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", plain_line(self.title))?;
        for difference in self.differences.iter().take(SHOWN_DIFFERENCES) {
            writeln!(f, "  {}", plain_line(difference))?;
        }
        if let more @ 1.. = self.differences.len().saturating_sub(SHOWN_DIFFERENCES) {
            writeln!(f, "  and {more} more")?;
        }
        writeln!(f)?;
        for Line { seconds, text } in self.lines {
            writeln!(f, "  {seconds:7.3} s  {}", plain_line(text))?;
        }
        writeln!(f, "\n  Fix: {}", self.fix.replace('\n', "\n  "))
    }
}

/// The usual cause of a difference, and its cure.
pub fn advice(difference: &Difference, trouble: Trouble) -> &'static str {
    match (difference, trouble) {
        (Difference::NeverQuiet, _) => {
            "the operator's writes keep waking it. Write only when something differs, and keep times and\n\
             counters that change on every pass out of the status."
        }
        (Difference::Rewritten { .. }, _) => {
            "the operator made up a value that it had stored already. Read what is stored from the server\n\
             first, or create it without ever updating it, and take AlreadyExists as success."
        }
        (_, Trouble::Upheaval) => {
            "the operator knows its children only by an owner reference or a uid, or keeps its memory only in\n\
             annotations. Mark each child with its root's name, take back an ownerless one that has the mark,\n\
             and record what is done in the status too. Delete nothing of an owner that was orphaned."
        }
        (_, Trouble::Rewind) => {
            "the operator acted on an object from the past. Before a step that can't be undone, read the object\n\
             from the server with no resourceVersion. Check that a child's owner has the root's uid, and delete\n\
             with that child's uid as a precondition."
        }
        (_, Trouble::Gap) => {
            "the result depends on a state that the operator never saw. Compare the spec with what exists, not\n\
             with the spec before it. Refuse a change in admission, and hold a deletion with a finalizer."
        }
        (Difference::Undone { .. }, _) | (Difference::EndState { .. }, Trouble::Restart) => {
            "the operator took one write as proof that those after it were made too. Check each piece of work\n\
             by itself on every pass, or make last the write that says that all is done."
        }
        (Difference::EndState { .. }, _) => {
            "the operator stopped short of the right state, or did something twice. Retry after every error,\n\
             and derive each write from the cluster, not from events or memory. If it merely backs off for\n\
             longer than the run waits, raise the quiet period."
        }
        (
            Difference::Surplus { measure: Measure::Deleted, .. },
            Trouble::Doubt | Trouble::Restart,
        ) => {
            "the operator deleted again, since it didn't know how far it had come. Mark what has been replaced,\n\
             or choose in an order that every pass repeats, and delete with the uid as a precondition."
        }
        (Difference::Surplus { measure: Measure::Deleted, .. }, _) => {
            "the operator chose what to delete from a cache that still showed what it had deleted. Count its\n\
             own deletions until the watch shows them, or choose in an order that every pass repeats."
        }
        (_, Trouble::Doubt) => {
            "a write that fails with a timeout or a cut connection may still be stored. Choose the name before\n\
             sending, retry with that same name, and take AlreadyExists as success. Expectations don't help."
        }
        (_, Trouble::Restart) => {
            "the operator relied on memory, or on a second write, to know of its first. Find children by\n\
             owner or label, or give them names that a new process derives again."
        }
        (_, Trouble::Staleness) => {
            "the operator counted from a cache that didn't show its own write yet. Give children names that\n\
             every pass derives again, so that the server refuses a repeat, or read from a cache that includes\n\
             own writes, or wait for them as ReplicaSet's expectations do. A mutex or a sleep won't do."
        }
    }
}

/// One printable line. A program's colours are dropped and its tabs become spaces, since spelling
/// those out would only clutter its log.
pub fn plain_line(text: &str) -> String {
    static UNPRINTABLE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"\x1b\[[0-9;]*m|[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]";
        Regex::new(pattern).expect("a valid pattern")
    });
    let plain = |found: &Captures<'_>| match &found[0] {
        "\t" => " ".into(),
        colour if colour.ends_with('m') => String::new(),
        control => control.escape_default().to_string(),
    };
    UNPRINTABLE.replace_all(text, plain).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_are_dropped_and_other_controls_spelled_out() {
        assert_eq!(
            plain_line("\x1b[31mred\x1b[0m\t\x1b]0;title\x07\r\nñ"),
            r"red \u{1b}]0;title\u{7}\r\nñ"
        );
    }
}
