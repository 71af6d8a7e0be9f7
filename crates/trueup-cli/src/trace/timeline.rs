//! Turning the successive states of objects into lines.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trueup::text::printable;
use trueup::why::{FieldChange, diff};

use crate::terminal::{BOLD, DIM, GREEN, RED, YELLOW};

const LONGEST_VALUE: usize = 100;

pub struct Timeline {
    kind: String,
    secret: bool,
    /// By namespace and name.
    objects: BTreeMap<String, Value>,
}

impl Timeline {
    pub fn new(kind: &str, secret: bool) -> Self {
        Self { kind: kind.to_owned(), secret, objects: BTreeMap::new() }
    }

    /// The entry for a new state of an object. `first` is set for those that were there at the start.
    pub fn saw(&mut self, mut object: Value, first: bool) -> String {
        // Lists of built-in kinds leave these out, and events have them.
        object.as_object_mut().map(|fields| (fields.remove("apiVersion"), fields.remove("kind")));
        let name = name_of(&object);
        let entry = match self.objects.get(&name) {
            None if first => self.heading(&name, "exists"),
            Some(old) if old["metadata"]["uid"] == object["metadata"]["uid"] => {
                self.changes(&name, old, &object)
            }
            old => {
                let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
                let managers: BTreeSet<&str> =
                    entries.filter_map(|entry| entry["manager"].as_str()).collect();
                let managers = if managers.is_empty() {
                    "unknown".into()
                } else {
                    Vec::from_iter(managers).join(", ")
                };
                let replaced =
                    old.map(|_| self.heading(&name, "deleted by unknown")).unwrap_or_default();
                replaced + &self.heading(&name, &format!("added by {managers}"))
            }
        };
        self.objects.insert(name, object);
        entry
    }

    /// The entry for an object that was deleted, or that the selector no longer matches.
    pub fn lost(&mut self, name: &str, selected: bool) -> String {
        self.objects.remove(name);
        self.heading(
            name,
            if selected {
                "deleted by unknown, or no longer selected"
            } else {
                "deleted by unknown"
            },
        )
    }

    pub fn names(&self) -> BTreeSet<String> {
        self.objects.keys().cloned().collect()
    }

    fn changes(&self, name: &str, old: &Value, new: &Value) -> String {
        let mut by_manager = BTreeMap::<_, String>::new();
        // The server counts generations by itself, beside the change that someone made.
        for change in diff(old, new).iter().filter(|change| change.path != "metadata.generation") {
            *by_manager.entry(change.manager.unwrap_or("unknown")).or_default() +=
                &self.line(change);
        }
        by_manager
            .into_iter()
            .map(|(manager, lines)| self.heading(name, &format!("changed by {manager}")) + &lines)
            .collect()
    }

    fn heading(&self, name: &str, what: &str) -> String {
        let now = jiff::Zoned::now().strftime("%H:%M:%S%.3f");
        format!(
            "{DIM}{now}{DIM:#} {BOLD}{} {}{BOLD:#} {}\n",
            printable(&self.kind),
            printable(name),
            printable(what)
        )
    }

    fn line(&self, FieldChange { path, old, new, .. }: &FieldChange<'_>) -> String {
        // kubectl copies a whole Secret into an annotation.
        let hidden = self.secret
            && ["data", "stringData", "metadata.annotations"]
                .iter()
                .any(|field| path.starts_with(field));
        let show = |value: &Value| {
            let text = if hidden { "(hidden)".to_owned() } else { printable(&value.to_string()) };
            let cut = text.floor_char_boundary(LONGEST_VALUE);
            format!("{}{}", &text[..cut], if cut < text.len() { "…" } else { "" })
        };
        let path = printable(path);
        match (old.map(show), new.map(show)) {
            (Some(old), Some(new)) => format!("  {YELLOW}~ {path}{YELLOW:#}: {old} → {new}\n"),
            (None, new) => format!("  {GREEN}+ {path}{GREEN:#}: {}\n", new.unwrap_or_default()),
            (Some(old), None) => format!("  {RED}- {path}{RED:#}: {old}\n"),
        }
    }
}

pub fn name_of(object: &Value) -> String {
    let parts =
        ["namespace", "name"].into_iter().filter_map(|part| object["metadata"][part].as_str());
    parts.collect::<Vec<_>>().join("/")
}
