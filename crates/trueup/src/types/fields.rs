//! A source's field selector.

use std::{collections::BTreeSet, fmt};

use serde_json::Value;

/// Each requirement is a path, whether the field must equal the value or differ from it, and the value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(BTreeSet<(String, bool, String)>);

impl Fields {
    pub fn add(&mut self, path: &str, is_equal: bool, value: &str) {
        self.0.insert((path.into(), is_equal, value.into()));
    }

    /// From the server's syntax.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut terms, mut chars) = (vec![String::new()], text.chars());
        while let Some(c) = chars.next() {
            match (c, terms.last_mut()) {
                (',', _) | (_, None) => terms.push(String::new()),
                ('\\', Some(term)) => term.extend(chars.next()),
                (c, Some(term)) => term.push(c),
            }
        }
        let mut fields = Self::default();
        for term in terms.iter().filter(|term| !term.is_empty()) {
            let (path, value) =
                term.split_once('=').ok_or(format!("the field selector {term:?} has no `=`"))?;
            match path.strip_suffix('!') {
                Some(path) => fields.add(path, false, value),
                None => fields.add(path, true, value.strip_prefix('=').unwrap_or(value)),
            }
        }
        fields.check().map(|()| fields)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The one name that an object must have, to which RBAC can confine a list or a watch.
    pub fn name(&self) -> Option<&str> {
        let mut equal = self.0.iter().filter(|(_, is_equal, _)| *is_equal);
        equal.find(|(path, ..)| path == "metadata.name").map(|(.., value)| value.as_str())
    }

    /// `None` if only the server can say: it has defaults and aliases for fields that aren't there.
    pub fn matches(&self, object: &Value) -> Option<bool> {
        let mut matches = Some(true);
        for (path, is_equal, value) in &self.0 {
            let holds = match path.split('.').fold(object, |object, field| &object[field]) {
                Value::String(text) => Some(text == value),
                scalar @ (Value::Bool(_) | Value::Number(_)) => Some(value.eq(&scalar.to_string())),
                _ => None,
            };
            match holds {
                Some(holds) if holds != *is_equal => return Some(false),
                Some(_) => {}
                None => matches = None,
            }
        }
        matches
    }

    /// This selector in the server's syntax, and `other` too.
    pub fn and(&self, other: &str) -> String {
        let separator = if self.is_empty() || other.is_empty() { "" } else { "," };
        format!("{self}{separator}{other}")
    }

    pub fn check(&self) -> Result<(), String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        match self.0.iter().find(|(path, ..)| path.is_empty() || !path.chars().all(is_plain)) {
            Some((path, ..)) => {
                Err(format!("{path:?} is not a field's path, such as spec.nodeName"))
            }
            None => Ok(()),
        }
    }
}

impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (path, is_equal, value)) in self.0.iter().enumerate() {
            let separator = if position == 0 { "" } else { "," };
            let value = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            write!(f, "{separator}{path}{}{value}", if *is_equal { "=" } else { "!=" })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_missing_field_is_left_to_the_server_and_a_value_stays_text() {
        let mut fields = Fields::default();
        fields.add("spec.unschedulable", true, "false");
        fields.add("type", false, "a,b=c");
        assert_eq!(fields.to_string(), r"spec.unschedulable=false,type!=a\,b\=c");
        assert_eq!(fields.matches(&json!({"type": "x"})), None);
        assert_eq!(fields.matches(&json!({"type": "a,b=c"})), Some(false));
        let whole = json!({"type": "x", "spec": {"unschedulable": false}});
        assert_eq!(fields.matches(&whole), Some(true));
    }
}
