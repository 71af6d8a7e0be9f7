//! A CRD's CEL rules. Without the feature `cel`, a write that meets one stops the test.

use serde_json::Value;

use super::refusal::{Refusal, Result};

/// The rules at and below one node of a schema.
pub struct Cel(#[cfg(feature = "cel")] kube_cel::CompiledSchema);

#[cfg(not(feature = "cel"))]
impl Cel {
    pub fn new(_: &Value) -> Self {
        Self()
    }

    pub fn broken(&self, _: Option<&Value>, _: &Value) -> Result<Vec<(String, String)>> {
        Err(Refusal::unmodelled("CEL rules, unless trueup-sim has its feature `cel`"))
    }
}

#[cfg(feature = "cel")]
impl Cel {
    pub fn new(definition: &Value) -> Self {
        Self(kube_cel::compile_schema(&without_optionals(definition)))
    }

    /// The field and the message of each rule that a write breaks.
    pub fn broken(&self, old: Option<&Value>, new: &Value) -> Result<Vec<(String, String)>> {
        let errors = kube_cel::validate_compiled(&self.0, new, old).err();
        let errors = errors.into_iter().flat_map(|errors| errors.into_vec());
        let cause = |error: kube_cel::ValidationError| match error.kind {
            kube_cel::ErrorKind::ValidationFailure => Ok((error.field_path, error.message)),
            _ => Err(Refusal::unmodelled(format!("the CEL rule `{}`", error.rule))),
        };
        errors.map(cause).collect()
    }
}

/// The CEL library can't parse `a.?b.orValue(c)`, so that is spelled out with `has`.
#[cfg(feature = "cel")]
fn without_optionals(definition: &Value) -> Value {
    use std::sync::LazyLock;

    use regex::Regex;

    static OPTIONAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"([\w.]+)\.\?(\w+)\.orValue\(([^()]*)\)").expect("a valid pattern")
    });
    let part = |(key, value): (&String, &Value)| match value.as_str() {
        Some(rule) if key == "rule" => {
            (key.clone(), OPTIONAL.replace_all(rule, "(has($1.$2) ? $1.$2 : $3)").into())
        }
        _ => (key.clone(), without_optionals(value)),
    };
    match definition {
        Value::Object(fields) => fields.iter().map(part).collect(),
        Value::Array(items) => items.iter().map(without_optionals).collect(),
        other => other.clone(),
    }
}
