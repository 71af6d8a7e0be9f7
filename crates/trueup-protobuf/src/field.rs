//! The vocabulary of the generated table.

/// One field of a message. A message's fields are sorted by number.
pub struct Field {
    /// Zero for a constant, which is never on the wire.
    pub number: u32,
    /// The key in JSON.
    pub name: &'static str,
    pub ty: Type,
    pub presence: Presence,
}

/// How a value is laid out on the wire, and what it is in JSON.
pub enum Type {
    Bool,
    Int,
    Str,
    /// Base64 in JSON.
    Bytes,
    /// `{1: seconds, 2: nanoseconds}`; RFC 3339 in JSON, or `null` if the message is empty.
    Time,
    /// A `Time` with six decimals.
    MicroTime,
    /// `{1: text}`.
    Quantity,
    /// `{1: is it text, 2: number, 3: text}`.
    IntOrString,
    /// `{1: JSON text}`: `FieldsV1` and `RawExtension`.
    Json,
    Constant(&'static &'static str),
    Message(&'static [Field]),
    /// A message whose fields JSON shows among its parent's.
    Inline(&'static [Field]),
    /// One record for each item.
    List(&'static Type),
    /// One `{1: key, 2: value}` record for each entry.
    Map(&'static Type),
}

/// When JSON has the field. The wire has every field but nil pointers and empty collections.
#[derive(PartialEq)]
pub enum Presence {
    /// When the wire has it.
    Plain,
    /// When the wire has it and it isn't zero or empty.
    OmitZero,
    /// Always: it is `null` when the wire lacks it.
    Nullable,
}

pub const fn plain(number: u32, name: &'static str, ty: Type) -> Field {
    Field { number, name, ty, presence: Presence::Plain }
}

pub const fn omit_zero(number: u32, name: &'static str, ty: Type) -> Field {
    Field { number, name, ty, presence: Presence::OmitZero }
}

pub const fn nullable(number: u32, name: &'static str, ty: Type) -> Field {
    Field { number, name, ty, presence: Presence::Nullable }
}

pub const fn constant(name: &'static str, value: &'static &'static str) -> Field {
    nullable(0, name, Type::Constant(value))
}
