//! Walks messages, lists and maps.

use std::borrow::Cow;

use serde::de::value::StrDeserializer;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::field::{Field, Presence, Type};
use crate::node::Node;
use crate::wire::{Payload, Records};
use crate::{Error, scalar};

/// What JSON shows as an object.
pub enum Object<'de> {
    Message(Fields<'de>),
    /// The entries that are left, and the value of the last key.
    Map(Records<'de>, Node<'de>),
    /// The one key of a probe, until it is taken, and its value.
    Probe(Option<&'static str>, Node<'de>),
}

/// A message's fields.
pub struct Fields<'de> {
    cursor: Cursor<'de>,
    /// Where to go on after the inlined message that `cursor` is in. They nest two deep at most.
    outer: [Option<Cursor<'de>>; 2],
    /// The keys to show, or empty for all of them.
    wanted: &'static [&'static str],
    /// How many keys may still come. At zero the rest of the message is left unread.
    missing: usize,
    value: Option<(&'static Field, Payload<'de>)>,
}

impl<'de> Fields<'de> {
    #[inline]
    pub fn new(
        fields: &'static [Field],
        message: &'de [u8],
        wanted: &'static [&'static str],
    ) -> Self {
        let missing = if wanted.is_empty() { usize::MAX } else { wanted.len() };
        Self {
            cursor: Cursor::new(fields, message),
            outer: [None; 2],
            wanted,
            missing,
            value: None,
        }
    }

    /// Most names differ in their length or their first byte, which takes no call to compare.
    #[inline]
    fn wants(&self, name: &str) -> bool {
        let shape = |name: &str| (name.len(), name.bytes().next());
        self.wanted.iter().any(|wanted| shape(wanted) == shape(name) && *wanted == name)
    }

    /// Finds the next field to show and leaves it in `value`.
    fn advance(&mut self) -> Result<Option<&'static Field>, Error> {
        while self.missing > 0 {
            let Some((field, payload)) = self.cursor.next()? else {
                match self.outer.iter_mut().rev().find_map(Option::take) {
                    Some(outer) => self.cursor = outer,
                    None => break,
                }
                continue;
            };
            if let Type::Inline(fields) = field.ty {
                let free = self.outer.iter_mut().find(|outer| outer.is_none());
                *free.ok_or_else(|| Error::new("inlined messages nest too deep"))? =
                    Some(self.cursor);
                self.cursor = Cursor::new(fields, payload.bytes()?);
            } else if self.wanted.is_empty() || self.wants(field.name) {
                self.missing -= 1;
                self.value = Some((field, payload));
                return Ok(Some(field));
            }
        }
        Ok(None)
    }
}

impl<'de> Object<'de> {
    fn key(&mut self) -> Result<Option<Name<'de>>, Error> {
        match self {
            Self::Message(fields) => Ok(fields.advance()?.map(|field| Name(field.name.into()))),
            Self::Probe(key, _) => Ok(key.take().map(|key| Name(key.into()))),
            Self::Map(entries, value) => {
                let Some((_, entry)) = entries.next()? else { return Ok(None) };
                let [key, payload] = entry.fields()?;
                value.payload = payload;
                Ok(Some(Name(scalar::string(key.bytes()?))))
            }
        }
    }

    /// With the name of its field. A map's key isn't for an error to show.
    #[inline]
    fn value(&mut self) -> Result<(Node<'de>, Option<&'static str>), Error> {
        match self {
            Self::Message(Fields { value: Some((field, payload)), .. }) => {
                Ok((Node { ty: &field.ty, payload: *payload }, Some(field.name)))
            }
            Self::Message(_) => Err(Error::new("a value has no key")),
            Self::Map(_, value) | Self::Probe(_, value) => Ok((*value, None)),
        }
    }
}

impl<'de> MapAccess<'de> for Object<'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        self.key()?.map(|key| seed.deserialize(key)).transpose()
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (node, field) = self.value()?;
        seed.deserialize(node).map_err(|error| error.within(field))
    }
}

/// Steps through a message's records and its table together.
///
/// Kubernetes writes fields in rising order, so one pass finds those that are absent, and a list's
/// records are adjacent. Any other order is an error, since it could pass for a shorter list.
#[derive(Clone, Copy)]
struct Cursor<'de> {
    fields: &'static [Field],
    records: Records<'de>,
    previous: u32,
}

impl<'de> Cursor<'de> {
    #[inline]
    fn new(fields: &'static [Field], message: &'de [u8]) -> Self {
        Self { fields, records: Records(message), previous: 0 }
    }

    /// The next field that JSON would have.
    #[inline]
    fn next(&mut self) -> Result<Option<(&'static Field, Payload<'de>)>, Error> {
        loop {
            let upcoming = self.records.peek().unwrap_or(u32::MAX);
            while let [field, rest @ ..] = self.fields
                && field.number < upcoming
            {
                self.fields = rest;
                if field.presence == Presence::Nullable {
                    return Ok(Some((field, Payload::Absent)));
                }
            }
            let start = self.records.0;
            let Some((number, mut payload)) = self.records.next()? else { return Ok(None) };
            if number < std::mem::replace(&mut self.previous, number) {
                return Err(Error::malformed("fields are out of order"));
            }
            let [field, rest @ ..] = self.fields else { continue };
            if field.number != number {
                continue;
            }
            self.fields = rest;
            if let Type::List(_) | Type::Map(_) = field.ty {
                while self.records.peek() == Some(number) {
                    self.records.next()?;
                }
                payload = Payload::Bytes(&start[..start.len() - self.records.0.len()]);
            }
            if !(field.presence == Presence::OmitZero && payload.is_zero()) {
                return Ok(Some((field, payload)));
            }
        }
    }
}

/// A list.
pub struct Items<'de> {
    pub ty: &'static Type,
    pub records: Records<'de>,
    /// The one item of a probe.
    pub probe: Option<Payload<'de>>,
}

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        let item = self.records.next()?.map(|(_, payload)| payload).or_else(|| self.probe.take());
        item.map(|payload| seed.deserialize(Node { ty: self.ty, payload })).transpose()
    }
}

/// A key. Unlike serde's string deserializers, it also fits a newtype or an `Option`.
struct Name<'de>(Cow<'de, str>);

impl<'de> Deserializer<'de> for Name<'de> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        scalar::visit(self.0, visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(StrDeserializer::new(&self.0))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
