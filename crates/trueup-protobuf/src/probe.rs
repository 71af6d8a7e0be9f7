//! Finding out which fields a type asks for, with no object to decode.
//!
//! The type is decoded once for each path, from a stand-in that has nothing but that path. So it can't
//! stop at some other field whose value it doesn't like.

use std::cell::Cell;

use crate::field::{Field, Type};

/// A stand-in for a value.
pub struct Probe<'a> {
    pub path: &'a [&'static Field],
    /// How many of its fields the type has been offered.
    offered: Cell<usize>,
    /// The type has looked into the value at the path's end.
    pub is_reached: Cell<bool>,
    /// It would take a field there that the table lacks.
    pub is_open: Cell<bool>,
}

impl<'a> Probe<'a> {
    pub fn new(path: &'a [&'static Field]) -> Self {
        let (offered, is_reached, is_open) = Default::default();
        Self { path, offered, is_reached, is_open }
    }

    /// The field to offer a type that asks a message for the fields `wanted`, or for all.
    pub fn enter(
        &self,
        message: &'static [Field],
        wanted: Option<&[&str]>,
    ) -> Option<&'static Field> {
        let next = self.path.get(self.offered.replace(self.offered.get() + 1));
        if next.is_none() {
            let known = fields(message);
            let is_unknown = |name: &&str| known.iter().all(|field| field.name != *name);
            self.is_reached.set(true);
            self.is_open.set(wanted.is_none_or(|wanted| wanted.iter().any(is_unknown)));
        }
        next.copied()
    }
}

/// The fields that JSON shows of a message.
pub fn fields(message: &'static [Field]) -> Vec<&'static Field> {
    let shown = |field: &'static Field| match field.ty {
        Type::Inline(inner) => fields(inner),
        _ => vec![field],
    };
    message.iter().flat_map(shown).collect()
}

/// The fields of the message that a value is, or holds many of.
pub fn message(ty: &'static Type) -> Option<&'static [Field]> {
    match ty {
        Type::Message(fields) => Some(fields),
        Type::List(ty) | Type::Map(ty) => message(ty),
        _ => None,
    }
}
