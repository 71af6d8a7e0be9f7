//! Keeping Secrets' values out of findings and errors.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::{Stored, plain_line};

pub const HIDDEN: &str = "(hidden)";
/// Outside a Secret, anything shorter is taken for chance: a value of `1` would hide every count.
const SHORTEST: usize = 4;
/// The same for a setting within a value, since many of those are words such as `true`.
const SHORTEST_SETTING: usize = 8;

/// The values of Secrets, in each form in which they may turn up elsewhere.
#[derive(Clone, Debug, Default)]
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

    pub fn join(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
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
        let holds_one = |decoded: &str| self.iter().any(|value| decoded.contains(value));
        let in_base64 =
            runs(text, |c| c.is_ascii_alphanumeric() || "+/".contains(c)).filter(|(_, run)| {
                let decoded = BASE64_STANDARD_NO_PAD
                    .decode(run)
                    .ok()
                    .and_then(|bytes| String::from_utf8(bytes).ok());
                decoded.is_some_and(|decoded| holds_one(&decoded))
            });
        let in_url = runs(text, |c| !c.is_whitespace() && c != '"').filter(|(_, run)| {
            run.contains('%') && holds_one(&percent_decode_str(run).decode_utf8_lossy())
        });
        found.extend(in_base64.chain(in_url));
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
            // A number is refused, with an error that quotes it.
            fields.map(|(_, value)| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        };
        for encoded in values("data") {
            self.add(&encoded);
            let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
            self.add(&String::from_utf8_lossy(&bytes));
            // As `Debug` shows a `ByteString`.
            self.add(&format!("{bytes:?}"));
        }
        for text in values("stringData") {
            self.add(&text);
            self.add(&BASE64_STANDARD.encode(text));
        }
    }

    /// Line by line, as output is shown, and the value of each line that is a setting. Each also
    /// escaped, as logs, the server and Go quote it.
    fn add(&mut self, text: &str) {
        let lines = text.lines().map(str::trim).filter(|line| line.len() >= SHORTEST);
        let settings = lines.clone().filter_map(|line| {
            Some(line.split_once(['=', ':'])?.1.trim_matches([' ', '"', '\'', ',']))
        });
        for line in lines.chain(settings.filter(|value| value.len() >= SHORTEST_SETTING)) {
            let quoted = Value::from(line).to_string();
            let quoted = &quoted[1..quoted.len() - 1];
            let by_go =
                quoted.replace('&', r"\u0026").replace('<', r"\u003c").replace('>', r"\u003e");
            self.0.extend([line.into(), plain_line(line), quoted.into(), by_go]);
        }
    }
}

/// The longest stretches of such characters, each with its offset.
fn runs(text: &str, is_part: fn(char) -> bool) -> impl Iterator<Item = (usize, &str)> {
    let all = text.split(move |c| !is_part(c)).filter(|run| run.len() > SHORTEST);
    all.map(move |run| (run.as_ptr().addr() - text.as_ptr().addr(), run))
}

/// Whether this path in a Secret holds its values. Tools copy a whole Secret into an annotation.
pub(crate) fn is_confidential(path: &str) -> bool {
    [".data", ".stringData", ".metadata.annotations"].iter().any(|field| path.starts_with(field))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_hidden_however_it_is_encoded() {
        let values = json!({"a": "p@ss&word", "pin": 918273645, "file": "tls=true\npassword = innerPassw0rd"});
        let secrets = Secrets::new([&json!({"kind": "Secret", "stringData": values})], []);
        for (text, shown) in [
            ("Basic YXBwOnBAc3Mmd29yZA==", "Basic (hidden)=="),
            ("at pg://app:p%40ss%26word@db now", "at (hidden) now"),
            (r#""p@ss\u0026word""#, r#""(hidden)""#),
            ("pin:918273645", "pin:(hidden)"),
            ("innerPassw0rd is true", "(hidden) is true"),
            ("100%25 of YXBwOm90aGVy", "100%25 of YXBwOm90aGVy"),
        ] {
            assert_eq!(secrets.hide(text), shown);
        }
    }
}
