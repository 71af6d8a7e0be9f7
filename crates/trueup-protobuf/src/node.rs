//! The deserializer for one value.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{Deserialize, Deserializer, Visitor};

use crate::access::{Entries, Fields, Items};
use crate::field::Type;
use crate::wire::{Payload, Records};
use crate::{Error, scalar};

/// A value that has been found but not read. A list's or map's payload is its run of records.
#[derive(Clone, Copy)]
pub struct Node<'de> {
    pub ty: &'static Type,
    pub payload: Payload<'de>,
}

impl<'de> Node<'de> {
    #[inline]
    fn is_null(self) -> Result<bool, Error> {
        Ok(match (self.ty, self.payload) {
            (Type::Constant(_), _) => false,
            (_, Payload::Absent) | (Type::Time | Type::MicroTime, Payload::Bytes([])) => true,
            (Type::Json, _) => matches!(self.only_field()?, b"" | b"null"),
            _ => false,
        })
    }

    fn only_field(self) -> Result<&'de [u8], Error> {
        let [field] = self.payload.fields()?;
        field.bytes()
    }

    fn json(self) -> Result<serde_json::Deserializer<serde_json::de::SliceRead<'de>>, Error> {
        self.only_field().map(serde_json::Deserializer::from_slice)
    }

    /// The general case, kept out of line so that the short cuts for strings and structs inline.
    fn visit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Self { ty, payload } = self;
        if self.is_null()? {
            return visitor.visit_unit();
        }
        match ty {
            Type::Bool => visitor.visit_bool(payload.int()? != 0),
            Type::Int => scalar::int(payload.int()?, visitor),
            Type::Str => scalar::string(payload.bytes()?, visitor),
            Type::Bytes => visitor.visit_string(BASE64_STANDARD.encode(payload.bytes()?)),
            Type::Time => visitor.visit_str(scalar::time(payload, 0, &mut [0; 32])?),
            Type::MicroTime => visitor.visit_str(scalar::time(payload, 6, &mut [0; 32])?),
            Type::Quantity => scalar::string(self.only_field()?, visitor),
            Type::IntOrString => match payload.fields()? {
                [is_text, number, _] if is_text.int()? == 0 => scalar::int(number.int()?, visitor),
                [_, _, text] => scalar::string(text.bytes()?, visitor),
            },
            Type::Json => self.json()?.deserialize_any(visitor).map_err(embedded),
            Type::Constant(text) => visitor.visit_borrowed_str(text),
            Type::Message(fields) | Type::Inline(fields) => {
                visitor.visit_map(Fields::new(fields, payload.bytes()?, &[]))
            }
            Type::List(ty) => visitor.visit_seq(Items { ty, records: Records(payload.bytes()?) }),
            Type::Map(ty) => visitor.visit_map(Entries::new(ty, payload.bytes()?)),
        }
    }
}

impl<'de> Deserializer<'de> for Node<'de> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match (self.ty, self.payload) {
            (Type::Str, Payload::Bytes(bytes)) => scalar::string(bytes, visitor),
            _ => self.visit(visitor),
        }
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        wanted: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match (self.ty, self.payload) {
            (Type::Message(fields), Payload::Bytes(bytes)) => {
                visitor.visit_map(Fields::new(fields, bytes, wanted))
            }
            _ => self.visit(visitor),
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
        if name.starts_with("$serde_json::") {
            if matches!(self.ty, Type::Json) && !self.is_null()? {
                return self.json()?.deserialize_newtype_struct(name, visitor).map_err(embedded);
            }
            let value = serde_json::Value::deserialize(self)?;
            return value.deserialize_newtype_struct(name, visitor).map_err(embedded);
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.ty {
            Type::Json => self.json()?.deserialize_enum(name, variants, visitor).map_err(embedded),
            _ => self.visit(Variant(visitor)),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map identifier
    }
}

/// Offers a string as a unit variant, and an object as the variant that its key names.
struct Variant<V>(V);

impl<'de, V: Visitor<'de>> Visitor<'de> for Variant<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.expecting(f)
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<V::Value, E> {
        self.0.visit_enum(StrDeserializer::new(text))
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.0.visit_enum(MapAccessDeserializer::new(map))
    }
}

/// serde_json's messages quote values, so only the class of the error is kept.
fn embedded(error: serde_json::Error) -> Error {
    Error::new(if error.is_data() { "the JSON here doesn't fit the type" } else { "invalid JSON" })
}
