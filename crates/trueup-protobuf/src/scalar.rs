//! The values that JSON shows as numbers and strings.

use std::io::{Cursor, Write};

use jiff::{SignedDuration, civil};
use serde::de::Visitor;

use crate::Error;
use crate::wire::Payload;

/// Like `serde_json`, offers a number as signed only if it is negative.
#[inline]
pub fn int<'de, V: Visitor<'de>>(value: i64, visitor: V) -> Result<V::Value, Error> {
    match u64::try_from(value) {
        Ok(value) => visitor.visit_u64(value),
        Err(_) => visitor.visit_i64(value),
    }
}

#[inline]
pub fn string<'de, V: Visitor<'de>>(bytes: &'de [u8], visitor: V) -> Result<V::Value, Error> {
    match str::from_utf8(bytes) {
        Ok(text) => visitor.visit_borrowed_str(text),
        Err(_) => visitor.visit_string(repair(bytes)),
    }
}

/// A Go string can hold any bytes, and a container's termination message does. The server's JSON
/// has one replacement character for each bad byte, where `from_utf8_lossy` would merge some.
#[cold]
fn repair(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    text
}

/// Writes a time in RFC 3339, with `decimals` digits after the second.
pub fn time<'b>(
    payload: Payload<'_>,
    decimals: usize,
    buffer: &'b mut [u8; 32],
) -> Result<&'b str, Error> {
    let [seconds, nanos] = payload.fields()?;
    let out_of_range = || Error::malformed("a time is out of range");
    let nanos = i32::try_from(nanos.int()?).ok().filter(|nanos| (0..1_000_000_000).contains(nanos));
    let since_epoch = SignedDuration::new(seconds.int()?, nanos.ok_or_else(out_of_range)?);
    // A `jiff::Timestamp` ends a day short of 9999-12-31, a common way to write "never".
    let time = EPOCH.checked_add(since_epoch).map_err(|_| out_of_range())?;
    let mut cursor = Cursor::new(&mut buffer[..]);
    write!(cursor, "{time:.decimals$}Z").map_err(|_| out_of_range())?;
    let length = cursor.position() as usize;
    str::from_utf8(&buffer[..length]).map_err(|_| out_of_range())
}

pub const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
