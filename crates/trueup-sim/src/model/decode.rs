//! Bringing a request's object into the form that is stored: pruned, typed and defaulted.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{defaults, kinds::Kind, quantity, schema::Schema};
use crate::json::{entries, items};

/// Why an object can't be decoded. It never quotes a value.
pub struct Misfit {
    pub path: String,
    pub why: &'static str,
}

/// With `strict`, an unknown field is an error. Otherwise it is dropped.
pub fn decode(kind: &Kind, object: &mut Value, strict: bool) -> Result<(), Misfit> {
    conform(&kind.schema, object, strict)?;
    if kind.custom.is_some() {
        return Ok(());
    }
    through_go_types(kind, object)?;
    defaults::fill_in(&kind.schema, object);
    Ok(())
}

/// What a create is compared with. For a built-in kind it is the Go struct with nothing set.
pub fn zero(kind: &Kind) -> &Value {
    fn structs(schema: &Schema) -> Value {
        let fields = schema.fields.iter().filter(|(_, field)| field.default == Some(json!({})));
        fields.map(|(key, field)| (key, structs(field))).collect()
    }
    kind.zero.get_or_init(|| {
        if kind.custom.is_some() {
            return json!({});
        }
        let mut zero = structs(&kind.schema);
        _ = conform(&kind.schema, &mut zero, false)
            .and_then(|()| through_go_types(kind, &mut zero));
        defaults::unset_times(&kind.schema).for_each(|key| zero[key] = Value::Null);
        zero
    })
}

/// Only the Go types know which zeros are left out, and the protobuf tables are made from those.
fn through_go_types(kind: &Kind, object: &mut Value) -> Result<(), Misfit> {
    if let Some(table) = trueup_protobuf::Schema::of(&kind.api_version, &kind.kind) {
        let stored = table.encode(object).and_then(|message| table.decode(&message));
        *object = stored.map_err(|_| Misfit::new("a field has data of the wrong form"))?;
    }
    Ok(())
}

/// Server-side apply checks its configuration against the schema before anything is dropped.
pub fn check_types(schema: &Schema, value: &Value) -> Result<(), Misfit> {
    if !value.is_null() && !fits(schema, value) {
        return Err(Misfit::new("a value of the wrong type"));
    }
    for (key, value) in entries(value) {
        let field = schema.field(key).ok_or(Misfit::new("field not declared in schema"));
        field.and_then(|field| check_types(field, value)).map_err(|misfit| misfit.within(key))?;
    }
    items(value).iter().try_for_each(|item| check_types(schema.item(), item))
}

pub fn fits(schema: &Schema, value: &Value) -> bool {
    match schema.type_.as_str() {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "number" => value.is_number(),
        "integer" => value.is_i64(),
        _ => true,
    }
}

impl Misfit {
    fn new(why: &'static str) -> Self {
        Self { path: String::new(), why }
    }

    fn within(self, key: &str) -> Self {
        Self { path: format!(".{key}{}", self.path), ..self }
    }
}

impl std::fmt::Display for Misfit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.path, self.why)
    }
}

fn conform(schema: &Schema, value: &mut Value, strict: bool) -> Result<(), Misfit> {
    // What doesn't fit a CRD is left for validation, which answers with another code.
    let is_typed = schema.rules.is_none();
    if !fits(schema, value) {
        return if is_typed { Err(Misfit::new("a value of the wrong type")) } else { Ok(()) };
    }
    match value {
        Value::Array(items) => {
            items.iter_mut().try_for_each(|item| conform(schema.item(), item, strict))
        }
        Value::Object(fields) => {
            if let Some(key) = fields.keys().find(|key| strict && schema.field(key).is_none()) {
                return Err(Misfit::new("unknown field").within(key));
            }
            fields
                .retain(|key, value| schema.field(key).is_some_and(|field| is_kept(field, value)));
            if schema.name == "meta.v1.ObjectMeta" {
                fields.retain(|_, value| value != "");
            }
            for (key, field) in &*schema.fields {
                if let Some(default) = field.default.as_ref().filter(|_| !fields.contains_key(key))
                {
                    fields.insert(key.clone(), default.clone());
                }
            }
            fields.iter_mut().try_for_each(|(key, value)| {
                let field = schema.field(key).expect("the others were dropped");
                conform(field, value, strict).map_err(|misfit| misfit.within(key))
            })
        }
        scalar => canonical(&schema.name, scalar).ok_or(Misfit::new("a value that doesn't parse")),
    }
}

fn is_kept(schema: &Schema, value: &Value) -> bool {
    let is_empty = match value {
        Value::Null => return schema.nullable || schema.is_unknown(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    };
    !(is_empty && schema.rules.is_none() && schema.is_collection() && fits(schema, value))
}

fn canonical(type_: &str, value: &mut Value) -> Option<()> {
    let time =
        |format| Some(value.as_str()?.parse::<Timestamp>().ok()?.strftime(format).to_string());
    let text = match type_ {
        "meta.v1.Time" => time("%FT%TZ")?,
        "meta.v1.MicroTime" => time("%FT%T%.6fZ")?,
        "api.resource.Quantity" => quantity::canonical(
            &value.as_str().map_or_else(|| value.to_string(), Into::into),
            false,
        )?,
        _ => return Some(()),
    };
    *value = text.into();
    Some(())
}
