//! Keeping Secrets' values out of findings and errors.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::{Stored, plain_line};

pub const HIDDEN: &str = "(hidden)";
/// Outside a Secret, anything shorter is taken for chance: a value of `1` would hide every count.
const SHORTEST: usize = 4;

/// The values of Secrets, in each form in which they may turn up elsewhere.
#[derive(Debug, Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    /// Those in the manifests, and those that the server stored in `changes`.
    pub fn new<'a>(
        manifests: impl IntoIterator<Item = &'a Value>,
        changes: impl IntoIterator<Item = &'a Stored>,
    ) -> Self {
        let mut secrets = Self::default();
        manifests.into_iter().for_each(|manifest| secrets.search(manifest));
        for stored in changes.into_iter().filter(|stored| stored.is_secret()) {
            secrets.add_secret(&stored.object);
        }
        secrets
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// `text`, with each stretch that belongs to a value replaced.
    pub fn hide(&self, text: &str) -> String {
        let mut found: Vec<_> = self
            .iter()
            .filter(|value| value.len() <= text.len())
            .flat_map(|value| text.match_indices(value))
            .collect();
        found.sort_unstable();
        let (mut shown, mut end) = (String::new(), 0);
        for (start, value) in found {
            if start >= end {
                shown.extend([&text[end..start], HIDDEN]);
            }
            end = end.max(start + value.len());
        }
        shown + &text[end..]
    }

    /// A custom resource may embed a whole Secret.
    fn search(&mut self, value: &Value) {
        match value {
            Value::Object(_) if value["kind"] == "Secret" => self.add_secret(value),
            Value::Object(fields) => fields.values().for_each(|field| self.search(field)),
            Value::Array(items) => items.iter().for_each(|item| self.search(item)),
            _ => {}
        }
    }

    fn add_secret(&mut self, secret: &Value) {
        let values = |field| {
            let fields = secret.get(field).and_then(Value::as_object).into_iter().flatten();
            fields.filter_map(|(_, value)| value.as_str())
        };
        for encoded in values("data") {
            self.add(encoded);
            let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
            self.add(&String::from_utf8_lossy(&bytes));
            // As `Debug` shows a `ByteString`.
            self.add(&format!("{bytes:?}"));
        }
        for text in values("stringData") {
            self.add(text);
            self.add(&BASE64_STANDARD.encode(text));
        }
    }

    /// Line by line, as output is shown; and escaped, as logs and the server quote it.
    fn add(&mut self, text: &str) {
        for line in text.lines().map(str::trim).filter(|line| line.len() >= SHORTEST) {
            let quoted = Value::from(line).to_string();
            self.0.extend([line.into(), plain_line(line), quoted[1..quoted.len() - 1].into()]);
        }
    }
}

/// Whether this path in a Secret holds its values. Tools copy a whole Secret into an annotation.
pub(crate) fn is_confidential(path: &str) -> bool {
    [".data", ".stringData", ".metadata.annotations"].iter().any(|field| path.starts_with(field))
}
