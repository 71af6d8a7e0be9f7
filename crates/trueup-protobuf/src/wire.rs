//! Protobuf's wire format: a message is a run of records, each a field number and a payload.

use crate::{Error, probe::Probe};

#[derive(Clone, Copy)]
pub enum Payload<'a> {
    /// No record. It reads as its type's zero, which is protobuf's rule.
    Absent,
    Varint(u64),
    Bytes(&'a [u8]),
    /// A fixed-width number. No known field is one, but a later one may be.
    Fixed,
    /// It stands for any value.
    Probe(&'a Probe<'a>),
}

impl<'a> Payload<'a> {
    #[inline]
    pub fn int(self) -> Result<i64, Error> {
        match self {
            Self::Absent => Ok(0),
            Self::Varint(value) => Ok(value.cast_signed()),
            _ => Err(Error::malformed("a number has the wrong wire type")),
        }
    }

    #[inline]
    pub fn bytes(self) -> Result<&'a [u8], Error> {
        match self {
            Self::Absent => Ok(&[]),
            Self::Bytes(bytes) => Ok(bytes),
            _ => Err(Error::malformed("a string or message has the wrong wire type")),
        }
    }

    pub fn str(self) -> Result<&'a str, Error> {
        str::from_utf8(self.bytes()?).map_err(|_| Error::malformed("a string is not UTF-8"))
    }

    #[inline]
    pub fn is_zero(self) -> bool {
        matches!(self, Self::Varint(0) | Self::Bytes([]))
    }

    /// Fields 1 to `N` of the small message that this holds.
    #[inline]
    pub fn fields<const N: usize>(self) -> Result<[Self; N], Error> {
        let mut fields = [Self::Absent; N];
        let mut records = Records(self.bytes()?);
        while let Some((number, payload)) = records.next()? {
            if let Some(field) = fields.get_mut(number as usize - 1) {
                *field = payload;
            }
        }
        Ok(fields)
    }
}

/// The unread part of a message.
#[derive(Clone, Copy)]
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Records<'a> {
    /// The next record. Its number is never zero.
    #[inline]
    pub fn next(&mut self) -> Result<Option<(u32, Payload<'a>)>, Error> {
        if self.0.is_empty() {
            return Ok(None);
        }
        self.record().map(Some).ok_or_else(|| Error::malformed("a record is cut short or invalid"))
    }

    /// The next record's number, if there is one and its tag is sound.
    #[inline]
    pub fn peek(mut self) -> Option<u32> {
        u32::try_from(self.varint()? >> 3).ok()
    }

    /// Like `next`, but the end and a bad record are both `None`, after which the position is lost.
    #[inline(always)]
    pub fn record(&mut self) -> Option<(u32, Payload<'a>)> {
        let tag = self.varint()?;
        let number = u32::try_from(tag >> 3).ok().filter(|&number| number != 0)?;
        let payload = match tag & 7 {
            0 => Payload::Varint(self.varint()?),
            2 => {
                let length = usize::try_from(self.varint()?).ok()?;
                Payload::Bytes(self.0.split_off(..length)?)
            }
            1 => self.0.split_off(..8).map(|_| Payload::Fixed)?,
            5 => self.0.split_off(..4).map(|_| Payload::Fixed)?,
            _ => return None,
        };
        Some((number, payload))
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Option<u64> {
        let first = *self.0.split_off_first()?;
        if first < 0x80 {
            return Some(first.into());
        }
        let mut value = u64::from(first & 0x7f);
        for index in 1..10 {
            let byte = *self.0.split_off_first()?;
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }
}
