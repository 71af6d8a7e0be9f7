//! A value that has been found but not read.

use crate::Error;
use crate::field::Type;
use crate::wire::Payload;

/// A list's or a map's payload is its run of records.
#[derive(Clone, Copy)]
pub struct Node<'de> {
    pub ty: &'static Type,
    pub payload: Payload<'de>,
}

impl<'de> Node<'de> {
    #[inline]
    pub fn is_null(self) -> Result<bool, Error> {
        Ok(match (self.ty, self.payload) {
            (Type::Constant(_), _) => false,
            (_, Payload::Absent) | (Type::Time | Type::MicroTime, Payload::Bytes([])) => true,
            (Type::Json, _) => matches!(self.only_field()?, b"" | b"null"),
            _ => false,
        })
    }

    pub fn only_field(self) -> Result<&'de [u8], Error> {
        let [field] = self.payload.fields()?;
        field.bytes()
    }
}
