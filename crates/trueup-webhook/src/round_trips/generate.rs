//! Objects that fit a version's schema, but for its CEL rules.

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
    string::string_regex,
};
use serde_json::{Value, json};

use crate::conversion::schema::{choices, required};

type Values = BoxedStrategy<Value>;

pub fn values(schema: &Value) -> Values {
    if let Some(all) = schema["enum"].as_array().filter(|all| !all.is_empty()) {
        return select(all.clone()).boxed();
    }
    match schema["type"].as_str() {
        Some("object") => objects(schema),
        Some("array") => {
            vec(values(&schema["items"]), sizes(schema, "Items", 3)).prop_map(Value::from).boxed()
        }
        Some("boolean") => any::<bool>().prop_map(Value::from).boxed(),
        Some("integer") => integers(schema),
        Some("number") => {
            let (least, most) = (schema["minimum"].as_f64(), schema["maximum"].as_f64());
            let clamped = move |n: i16| {
                (f64::from(n) / 8.0).max(least.unwrap_or(f64::MIN)).min(most.unwrap_or(f64::MAX))
            };
            any::<i16>().prop_map(move |n| clamped(n).into()).boxed()
        }
        Some("string") => strings(schema),
        _ => prop_oneof![strings(schema), (0..100).prop_map(Value::from)].boxed(),
    }
}

fn objects(schema: &Value) -> Values {
    let Some(properties) = schema["properties"].as_object() else {
        let entries = btree_map(
            "[a-z]{1,5}",
            values(&schema["additionalProperties"]),
            sizes(schema, "Properties", 3),
        );
        return entries.prop_map(Value::from_iter).boxed();
    };
    let variant = |chosen: &Value| {
        let is_required =
            |key: &str| required(schema).chain(required(chosen)).any(|other| other == key);
        let is_anothers =
            |key: &str| choices(schema).iter().flat_map(required).any(|other| other == key);
        let fields = properties
            .iter()
            .filter(|(key, _)| is_required(key) || !is_anothers(key))
            .map(|(key, property)| {
                let field = (Just(key.clone()), values(property));
                if is_required(key) {
                    field.prop_map(Some).boxed()
                } else {
                    proptest::option::weighted(0.7, field).boxed()
                }
            });
        Vec::from_iter(fields).prop_map(|fields| fields.into_iter().flatten().collect()).boxed()
    };
    match choices(schema) {
        [] => variant(&Value::Null),
        choices => proptest::strategy::Union::new(choices.iter().map(variant)).boxed(),
    }
}

/// Small ones, the two ends, and any.
fn integers(schema: &Value) -> Values {
    let format = schema["format"].as_str().unwrap_or_default();
    let bits =
        format.trim_start_matches(char::is_alphabetic).parse().unwrap_or(64_u32).clamp(8, 64);
    let (least, most) = match format.starts_with('u') {
        true => (0, i64::try_from(u64::MAX >> (64 - bits)).unwrap_or(i64::MAX)),
        false => (i64::MIN >> (64 - bits), i64::MAX >> (64 - bits)),
    };
    let bound = |key: &str, exclusive: &str, step: i64| {
        schema[key]
            .as_f64()
            .map(|bound| (bound as i64).saturating_add(step * i64::from(schema[exclusive] == true)))
    };
    let least = bound("minimum", "exclusiveMinimum", 1).unwrap_or(least);
    let most = bound("maximum", "exclusiveMaximum", -1).unwrap_or(most).max(least);
    let small = (0..20_i64).prop_map(move |n| n.clamp(least, most));
    prop_oneof![small, select(vec![least, most]), least..=most].prop_map(Value::from).boxed()
}

fn strings(schema: &Value) -> Values {
    let sizes = sizes(schema, "Length", 12);
    let any = format!("[ -~éß世]{{{},{}}}", sizes.start(), sizes.end());
    let pattern = match (schema["pattern"].as_str(), schema["format"].as_str()) {
        (Some(pattern), _) => pattern.trim_start_matches('^').trim_end_matches('$'),
        (_, Some("date-time")) => "20[0-9]{2}-0[1-9]-1[0-9]T1[0-9]:[0-5][0-9]:00Z",
        (_, Some("byte")) => "([A-Za-z0-9]{4}){0,3}",
        _ => &any,
    };
    // One that can't be followed, for an inner anchor perhaps, is left to the test's `adjust`.
    let strings =
        string_regex(pattern).unwrap_or_else(|_| string_regex(&any).expect("ours is valid"));
    strings.prop_map(|text| json!(text)).boxed()
}

/// From `minItems` and `maxItems`, or the like, with at most `spread` between them.
fn sizes(schema: &Value, what: &str, spread: usize) -> std::ops::RangeInclusive<usize> {
    let [least, most] =
        ["min", "max"].map(|end| schema[format!("{end}{what}")].as_u64().map(|size| size as usize));
    let least = least.unwrap_or(0);
    least..=most.unwrap_or(usize::MAX).clamp(least, least + spread)
}
