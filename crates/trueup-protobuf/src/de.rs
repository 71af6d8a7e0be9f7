//! The deserializer for one value.
//!
//! What is generic here is compiled once for each type in a kind, and a pod has hundreds. So the reading
//! is done by [`Node::read`], which is not.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{Deserialize, Deserializer, Visitor};

use crate::access::{Fields, Items, Object};
use crate::field::Type;
use crate::node::Node;
use crate::wire::{Payload, Records};
use crate::{Error, scalar};

/// A value as JSON would show it.
enum Read<'de> {
    Null,
    Bool(bool),
    Int(i64),
    Text(Cow<'de, str>),
    Object(Object<'de>),
    List(Items<'de>),
}

impl<'de> Node<'de> {
    fn read(self, wanted: Option<&'static [&'static str]>) -> Result<Read<'de>, Error> {
        let Self { ty, payload } = self;
        let text = |bytes| Read::Text(scalar::string(bytes));
        Ok(match ty {
            Type::Message(fields) if let Payload::Probe(probe) = payload => {
                let field = probe.enter(fields, wanted);
                Read::Object(Object::Probe(
                    field.map(|field| field.name),
                    Node { ty: field.map_or(ty, |field| &field.ty), payload },
                ))
            }
            Type::Map(ty) if let Payload::Probe(_) = payload => {
                Read::Object(Object::Probe(Some(""), Node { ty, payload }))
            }
            Type::List(ty) if let Payload::Probe(_) = payload => {
                Read::List(Items { ty, records: Records(&[]), probe: Some(payload) })
            }
            _ if self.is_null()? => Read::Null,
            Type::Json => Read::Null,
            Type::Bool => Read::Bool(payload.int()? != 0),
            Type::Int => Read::Int(payload.int()?),
            Type::Str => text(payload.bytes()?),
            Type::Bytes => Read::Text(BASE64_STANDARD.encode(payload.bytes()?).into()),
            Type::Time => Read::Text(scalar::time(payload, 0)?.into()),
            Type::MicroTime => Read::Text(scalar::time(payload, 6)?.into()),
            Type::Quantity => text(self.only_field()?),
            Type::IntOrString => match payload.fields()? {
                [is_text, number, _] if is_text.int()? == 0 => Read::Int(number.int()?),
                [_, _, string] => text(string.bytes()?),
            },
            Type::Constant(text) => Read::Text(Cow::Borrowed(text)),
            Type::Message(fields) | Type::Inline(fields) => Read::Object(Object::Message(
                Fields::new(fields, payload.bytes()?, wanted.unwrap_or_default()),
            )),
            Type::List(ty) => {
                Read::List(Items { ty, records: Records(payload.bytes()?), probe: None })
            }
            Type::Map(ty) => Read::Object(Object::Map(
                Records(payload.bytes()?),
                Node { ty, payload: Payload::Absent },
            )),
        })
    }

    /// Its text, if it is embedded JSON and not null.
    #[inline]
    fn json(self) -> Result<Option<Json<'de>>, Error> {
        match matches!(self.ty, Type::Json) && !self.is_null()? {
            true => Ok(Some(Json::from_slice(self.only_field()?))),
            false => Ok(None),
        }
    }
}

type Json<'de> = serde_json::Deserializer<serde_json::de::SliceRead<'de>>;

impl<'de> Read<'de> {
    fn visit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Null => visitor.visit_unit(),
            Self::Bool(value) => visitor.visit_bool(value),
            // Like serde_json, it offers a number as signed only if it is negative.
            Self::Int(value @ ..0) => visitor.visit_i64(value),
            Self::Int(value) => visitor.visit_u64(value.unsigned_abs()),
            Self::Text(text) => scalar::visit(text, visitor),
            Self::Object(object) => visitor.visit_map(object),
            Self::List(items) => visitor.visit_seq(items),
        }
    }
}

impl<'de> Deserializer<'de> for Node<'de> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let (Type::Str, Payload::Bytes(bytes)) = (self.ty, self.payload) {
            return scalar::visit(scalar::string(bytes), visitor);
        }
        match self.json()? {
            Some(mut json) => json.deserialize_any(visitor).map_err(embedded),
            None => self.read(None)?.visit(visitor),
        }
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        wanted: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if let (Type::Message(fields), Payload::Bytes(bytes)) = (self.ty, self.payload) {
            return visitor.visit_map(Object::Message(Fields::new(fields, bytes, wanted)));
        }
        match self.json()? {
            Some(mut json) => json.deserialize_struct(name, wanted, visitor).map_err(embedded),
            None => self.read(Some(wanted))?.visit(visitor),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.json()? {
            Some(mut json) => json.deserialize_seq(visitor).map_err(embedded),
            None => self.read(None)?.visit(visitor),
        }
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_null()? { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        // `Box<RawValue>` asks for JSON text under such a name, which only serde_json can answer.
        if !name.starts_with("$serde_json::") {
            return visitor.visit_newtype_struct(self);
        }
        match self.json()? {
            Some(mut json) => json.deserialize_newtype_struct(name, visitor),
            None => serde_json::Value::deserialize(self)?.deserialize_newtype_struct(name, visitor),
        }
        .map_err(embedded)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.json()? {
            Some(mut json) => json.deserialize_enum(name, variants, visitor).map_err(embedded),
            None => match self.read(None)? {
                Read::Text(text) => visitor.visit_enum(StrDeserializer::new(&text)),
                Read::Object(object) => visitor.visit_enum(MapAccessDeserializer::new(object)),
                other => other.visit(visitor),
            },
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct tuple tuple_struct map identifier
    }
}

/// serde_json's messages quote values, so only the class of the error is kept.
fn embedded(error: serde_json::Error) -> Error {
    Error::new(if error.is_data() { "the JSON here doesn't fit the type" } else { "invalid JSON" })
}
