use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use smol_str::SmolStr;

use crate::names::{is_label_key, is_label_value};

/// A valid label selector, which matches as the API server's does.
///
/// Make one from a `LabelSelector` or a map of labels, or parse kubectl's syntax. The default
/// matches everything.
///
/// ```
/// let selector: trueup::Selector = "app=shop,tier in (web, api),!canary".parse()?;
/// assert_eq!(selector.to_string(), "app=shop,!canary,tier in (api,web)");
/// # Ok::<(), trueup::SelectorError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Selector(Arc<[Requirement]>);

/// A label selector that the API server would refuse.
#[derive(Clone, Debug, thiserror::Error)]
#[error("invalid label selector: {0}")]
pub struct SelectorError(String);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Requirement {
    pub key: SmolStr,
    /// Sorted. Empty stands for any value.
    pub values: Vec<SmolStr>,
    pub negated: bool,
}

impl Selector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.matches_with(|key| labels.get(key).map(String::as_str))
    }

    /// The selector as the `matchExpressions` of a manifest.
    pub fn expressions(&self) -> Vec<LabelSelectorRequirement> {
        let expressions = self.requirements().iter().map(|Requirement { key, values, negated }| {
            let operator = match (values.is_empty(), negated) {
                (false, false) => "In",
                (false, true) => "NotIn",
                (true, false) => "Exists",
                (true, true) => "DoesNotExist",
            };
            let values =
                (!values.is_empty()).then(|| values.iter().map(ToString::to_string).collect());
            LabelSelectorRequirement { key: key.to_string(), operator: operator.into(), values }
        });
        expressions.collect()
    }

    /// Selects by one label, which must be valid.
    pub(crate) fn label(key: &str, value: &str) -> Self {
        Self::new(vec![Requirement { key: key.into(), values: vec![value.into()], negated: false }])
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        Self::new([self.requirements(), other.requirements()].concat())
    }

    pub(crate) fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|requirement| requirement.is_met_by(label(&requirement.key)))
    }

    pub(crate) fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    pub(crate) fn selects_all(&self) -> bool {
        self.0.is_empty()
    }

    fn new(mut requirements: Vec<Requirement>) -> Self {
        requirements.sort();
        requirements.dedup();
        Self(requirements.into())
    }
}

impl Requirement {
    /// Given the value of the label with its key.
    pub fn is_met_by(&self, value: Option<&str>) -> bool {
        let listed = |value: &str| self.values.is_empty() || self.values.iter().any(|v| v == value);
        value.is_some_and(listed) != self.negated
    }

    fn new(key: &str, values: &[&str], negated: bool) -> Result<Self, SelectorError> {
        if !is_label_key(key) {
            return Err(SelectorError(format!("{key:?} is not a valid label key")));
        }
        if let Some(value) = values.iter().find(|value| !is_label_value(value)) {
            return Err(SelectorError(format!("{value:?} is not a valid label value")));
        }
        let mut values: Vec<SmolStr> = values.iter().map(SmolStr::new).collect();
        values.sort();
        values.dedup();
        Ok(Self { key: key.into(), values, negated })
    }

    fn parse(text: &str) -> Result<Self, SelectorError> {
        if let Some((head, list)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
            let values: Vec<&str> = list.split(',').map(str::trim).collect();
            return match head.split_whitespace().collect::<Vec<_>>()[..] {
                [key, "in"] => Self::new(key, &values, false),
                [key, "notin"] => Self::new(key, &values, true),
                _ => Err(SelectorError(format!("expected `in` or `notin` in {text:?}"))),
            };
        }
        for (operator, negated) in [("!=", true), ("==", false), ("=", false)] {
            if let Some((key, value)) = text.split_once(operator) {
                return Self::new(key.trim(), &[value.trim()], negated);
            }
        }
        match text.strip_prefix('!') {
            Some(key) => Self::new(key.trim(), &[], true),
            None => Self::new(text, &[], false),
        }
    }
}

/// Selects the objects that have all of these labels, as a Service's selector does.
impl TryFrom<&BTreeMap<String, String>> for Selector {
    type Error = SelectorError;

    fn try_from(labels: &BTreeMap<String, String>) -> Result<Self, SelectorError> {
        Self::try_from(&LabelSelector {
            match_labels: Some(labels.clone()),
            match_expressions: None,
        })
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = SelectorError;

    fn try_from(selector: &LabelSelector) -> Result<Self, SelectorError> {
        let labels = selector.match_labels.iter().flatten();
        let labels = labels.map(|(key, value)| Requirement::new(key, &[value], false));
        let expressions = selector.match_expressions.iter().flatten().map(|expression| {
            let (key, operator) = (&expression.key, expression.operator.as_str());
            let values: Vec<&str> =
                expression.values.iter().flatten().map(String::as_str).collect();
            let refuse = |why: &str| Err(SelectorError(format!("{operator:?} on {key:?} {why}")));
            match (operator, values.is_empty()) {
                ("In", false) | ("Exists", true) => Requirement::new(key, &values, false),
                ("NotIn", false) | ("DoesNotExist", true) => Requirement::new(key, &values, true),
                ("In" | "NotIn", true) => refuse("needs at least one value"),
                ("Exists" | "DoesNotExist", false) => refuse("takes no values"),
                _ => refuse("is not one of In, NotIn, Exists and DoesNotExist"),
            }
        });
        labels.chain(expressions).collect::<Result<_, _>>().map(Self::new)
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_list = false;
        let clauses = text.split(|c| {
            in_list = c == '(' || (in_list && c != ')');
            c == ',' && !in_list
        });
        let requirements = clauses.map(|clause| Requirement::parse(clause.trim()));
        requirements.collect::<Result<_, _>>().map(Self::new)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, Requirement { key, values, negated }) in self.0.iter().enumerate() {
            f.write_str(if position == 0 { "" } else { "," })?;
            match (&values[..], negated) {
                ([], false) => write!(f, "{key}"),
                ([], true) => write!(f, "!{key}"),
                ([value], false) => write!(f, "{key}={value}"),
                ([value], true) => write!(f, "{key}!={value}"),
                (_, false) => write!(f, "{key} in ({})", values.join(",")),
                (_, true) => write!(f, "{key} notin ({})", values.join(",")),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn negations_match_objects_without_the_key() {
        for (text, matches) in
            [("a!=b", true), ("a notin (b,c)", true), ("!a", true), ("a=", false)]
        {
            assert_eq!(
                text.parse::<Selector>().unwrap().matches(&BTreeMap::new()),
                matches,
                "{text}"
            );
        }
    }

    #[test]
    fn a_value_cannot_smuggle_in_a_second_clause() {
        let selector: LabelSelector =
            serde_json::from_value(json!({"matchLabels": {"app": "x,tier=db"}})).unwrap();
        let error = Selector::try_from(&selector).unwrap_err().to_string();
        assert_eq!(error, r#"invalid label selector: "x,tier=db" is not a valid label value"#);
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in ["a,", "a in b", "a within (b)", "a=b=c", "(a)", "a in (b", "/a"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
