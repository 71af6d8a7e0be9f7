//! JSON to protobuf, byte for byte as the server writes it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::field::{Presence, Type};
use crate::{Error, Schema, scalar};

impl Schema {
    /// Encodes an object, given as the server's JSON, into a bare message. Unknown keys are dropped.
    pub fn encode(self, object: &Value) -> Result<Vec<u8>, Error> {
        content(&self.0.2, object)
    }
}

/// Appends the records of one field.
fn write(out: &mut Vec<u8>, number: u32, ty: &Type, value: &Value) -> Result<(), Error> {
    match ty {
        Type::Constant(_) => {}
        Type::Bool => write_int(out, number, or_zero(value, Value::as_bool)?.into()),
        Type::Int => write_int(out, number, or_zero(value, Value::as_i64)?),
        Type::List(ty) => {
            for item in value.as_array().ok_or_else(mismatch)? {
                write(out, number, ty, item)?;
            }
        }
        Type::Map(ty) => {
            let mut entries = Vec::from_iter(value.as_object().ok_or_else(mismatch)?);
            entries.sort_by_key(|(key, _)| *key);
            for (key, value) in entries {
                let mut entry = Vec::new();
                write_bytes(&mut entry, 1, key.as_bytes());
                write(&mut entry, 2, ty, value)?;
                write_bytes(out, number, &entry);
            }
        }
        _ => write_bytes(out, number, &content(ty, value)?),
    }
    Ok(())
}

/// The payload of a length-delimited record.
fn content(ty: &Type, value: &Value) -> Result<Vec<u8>, Error> {
    let text = || or_zero(value, Value::as_str);
    let mut out = Vec::new();
    match ty {
        Type::Str => out.extend(text()?.as_bytes()),
        Type::Bytes => out = BASE64_STANDARD.decode(text()?).map_err(|_| mismatch())?,
        Type::Time | Type::MicroTime | Type::Json if value.is_null() => {}
        Type::Time | Type::MicroTime => {
            let time = text()?.strip_suffix('Z').and_then(|time| time.parse().ok());
            let time: jiff::civil::DateTime = time.ok_or_else(mismatch)?;
            let nanos = time.subsec_nanosecond();
            let whole = time.duration_since(scalar::EPOCH) - jiff::SignedDuration::new(0, nanos);
            write_int(&mut out, 1, whole.as_secs());
            write_int(&mut out, 2, nanos.into());
        }
        Type::Quantity => write_bytes(&mut out, 1, text()?.as_bytes()),
        Type::IntOrString => {
            write_int(&mut out, 1, value.is_string().into());
            write_int(&mut out, 2, value.as_i64().unwrap_or(0));
            write_bytes(&mut out, 3, value.as_str().unwrap_or("").as_bytes());
        }
        Type::Json => write_bytes(&mut out, 1, value.to_string().as_bytes()),
        Type::Message(fields) | Type::Inline(fields) if value.is_object() => {
            for field in *fields {
                let value = match (&field.ty, value.get(field.name), &field.presence) {
                    (Type::Inline(_), ..) => value,
                    (_, Some(Value::Null), Presence::Nullable) | (Type::Bytes, None, _) => continue,
                    (_, Some(value), _) => value,
                    (_, None, Presence::OmitZero) => &Value::Null,
                    (_, None, _) => continue,
                };
                write(&mut out, field.number, &field.ty, value)
                    .map_err(|e| e.within(Some(field.name)))?;
            }
        }
        _ => return Err(mismatch()),
    }
    Ok(out)
}

fn or_zero<'a, T: Default>(value: &'a Value, get: fn(&'a Value) -> Option<T>) -> Result<T, Error> {
    if value.is_null() { Ok(T::default()) } else { get(value).ok_or_else(mismatch) }
}

fn mismatch() -> Error {
    Error::new("the JSON doesn't fit the field")
}

fn write_int(out: &mut Vec<u8>, number: u32, value: i64) {
    write_varint(out, u64::from(number) << 3);
    write_varint(out, value.cast_unsigned());
}

fn write_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    write_varint(out, u64::from(number) << 3 | 2);
    write_varint(out, bytes.len() as u64);
    out.extend(bytes);
}

fn write_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
