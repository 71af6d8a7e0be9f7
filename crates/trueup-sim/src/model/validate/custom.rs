//! A custom resource against its CRD's schema and CEL rules.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    json::{entries, items, text},
    model::{
        cel::Cel,
        decode::fits,
        ownership::step_to,
        refusal::{Cause, Refusal, Result},
        schema::{Rules, Schema},
    },
};

pub fn check(
    schema: &Schema,
    old: Option<&Value>,
    new: &Value,
    causes: &mut Vec<Cause>,
) -> Result<()> {
    let mut cel = Vec::new();
    walk(schema, old, new, "", causes, Some(&mut cel))?;
    if !causes.is_empty() {
        return Ok(());
    }
    for Due { rules, old, new, path } in cel {
        for (field, message) in rules.broken(old, new)? {
            causes.push(Cause::new(join(&path, &field), format!("Invalid value: {message}")));
        }
    }
    Ok(())
}

/// CEL rules that are to run, once the value is known to have the right shape.
struct Due<'a> {
    rules: &'a Cel,
    old: Option<&'a Value>,
    new: &'a Value,
    path: String,
}

/// `cel` is `None` below a node whose rules are due, since those include all beneath them.
fn walk<'a>(
    schema: &'a Schema,
    old: Option<&'a Value>,
    new: &'a Value,
    path: &str,
    causes: &mut Vec<Cause>,
    mut cel: Option<&mut Vec<Due<'a>>>,
) -> Result<()> {
    // An update may leave an invalid value as it was.
    let is_exempt = old == Some(new) || new.is_null() && schema.nullable;
    let Some(rules) = schema.rules.as_deref().filter(|_| !is_exempt) else { return Ok(()) };
    if !fits(schema, new) {
        causes.push(Cause::new(path, format!("Invalid value: must be of type {}", schema.type_)));
        return Ok(());
    }
    causes.extend(broken(rules, new)?.map(|message| Cause::new(path, message)));
    if let Some(rules) = &rules.cel
        && let Some(cel) = cel.take()
    {
        cel.push(Due { rules, old, new, path: path.into() });
    }
    for key in schema.required.iter().filter(|key| new.is_object() && new.get(key).is_none()) {
        causes.push(Cause::new(join(path, key), "Required value"));
    }
    for (key, value) in entries(new) {
        let Some(field) = schema.field(key) else { continue };
        let old = old.and_then(|old| old.get(key));
        walk(field, old, value, &join(path, key), causes, cel.as_deref_mut())?;
    }
    let mut seen = BTreeSet::new();
    for (position, item) in items(new).iter().enumerate() {
        let path = format!("{path}[{position}]");
        let step = (schema.type_ == "array" && !schema.atomic).then(|| step_to(schema, item));
        let is_same =
            |old: &&Value| step.as_ref().is_some_and(|step| *step == step_to(schema, old));
        let old = old.and_then(|old| items(old).iter().find(is_same));
        walk(schema.item(), old, item, &path, causes, cel.as_deref_mut())?;
        if step.is_some_and(|step| !seen.insert(step)) {
            causes.push(Cause::new(path, "Duplicate value"));
        }
    }
    Ok(())
}

/// The first of a schema's own keywords that a value breaks.
fn broken(rules: &Rules, value: &Value) -> Result<Option<String>> {
    if let (Some(pattern), Some(text)) = (&rules.pattern, value.as_str()) {
        let pattern =
            pattern.as_ref().map_err(|_| Refusal::unmodelled("a pattern in Go's syntax alone"))?;
        if !pattern.is_match(text) {
            return Ok(Some(format!("Invalid value: should match '{pattern}'")));
        }
    }
    Ok(keyword_broken(&rules.keywords, value).map(|(keyword, limit)| match keyword.as_str() {
        "enum" => format!("Unsupported value: supported values: {limit}"),
        "allOf" | "anyOf" | "oneOf" | "not" => format!("Invalid value: must satisfy {keyword}"),
        _ => format!("Invalid value: {keyword} is {limit}"),
    }))
}

fn keyword_broken<'a>(keywords: &'a Value, value: &Value) -> Option<(&'a String, &'a Value)> {
    let passing = |choices| items(choices).iter().filter(|choice| satisfies(choice, value)).count();
    entries(keywords).find(|(keyword, limit)| {
        let size = match (keyword.get(3..), value) {
            (Some("imum"), _) => value.as_f64(),
            (Some("Length"), Value::String(text)) => Some(text.chars().count() as f64),
            (Some("Items"), Value::Array(items)) => Some(items.len() as f64),
            (Some("Properties"), Value::Object(fields)) => Some(fields.len() as f64),
            _ => None,
        };
        match (keyword.as_str(), size.zip(limit.as_f64())) {
            ("minimum", Some((size, least))) if keywords["exclusiveMinimum"] == true => {
                size <= least
            }
            ("maximum", Some((size, most))) if keywords["exclusiveMaximum"] == true => size >= most,
            (bound, Some((size, least))) if bound.starts_with("min") => size < least,
            (_, Some((size, most))) => size > most,
            ("multipleOf", _) => {
                value.as_f64().zip(limit.as_f64()).is_some_and(|(a, b)| (a / b).fract() != 0.0)
            }
            ("enum", _) => !items(limit).contains(value),
            ("format", _) if *limit == "date-time" => {
                value.as_str().is_some_and(|time| time.parse::<Timestamp>().is_err())
            }
            ("x-kubernetes-int-or-string", _) => {
                *limit == true && !value.is_i64() && !value.is_string()
            }
            ("allOf", _) => passing(limit) < items(limit).len(),
            ("anyOf", _) => passing(limit) == 0,
            ("oneOf", _) => passing(limit) != 1,
            ("not", _) => satisfies(limit, value),
            _ => false,
        }
    })
}

/// For the schemas under `anyOf` and the like, which only constrain.
fn satisfies(choice: &Value, value: &Value) -> bool {
    let holds_in =
        |(key, part): (&String, _)| value.get(key).is_none_or(|value| satisfies(part, value));
    keyword_broken(choice, value).is_none()
        && items(&choice["required"]).iter().all(|key| value.get(text(key)).is_some())
        && entries(&choice["properties"]).all(holds_in)
}

fn join(path: &str, key: &str) -> String {
    format!("{path}.{key}").trim_matches('.').into()
}
