//! The values that JSON shows as strings.

use std::borrow::Cow;

use jiff::{SignedDuration, civil};
use serde::de::Visitor;

use crate::Error;
use crate::wire::Payload;

#[inline]
pub fn string(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| repair(bytes).into(), Cow::Borrowed)
}

#[inline]
pub fn visit<'de, V: Visitor<'de>>(text: Cow<'de, str>, visitor: V) -> Result<V::Value, Error> {
    match text {
        Cow::Borrowed(text) => visitor.visit_borrowed_str(text),
        Cow::Owned(text) => visitor.visit_string(text),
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

/// A time in RFC 3339, with `decimals` digits after the second.
pub fn time(payload: Payload<'_>, decimals: usize) -> Result<String, Error> {
    let [seconds, nanos] = payload.fields()?;
    let out_of_range = || Error::malformed("a time is out of range");
    let nanos = i32::try_from(nanos.int()?).ok().filter(|nanos| (0..1_000_000_000).contains(nanos));
    let since_epoch = SignedDuration::new(seconds.int()?, nanos.ok_or_else(out_of_range)?);
    // A `jiff::Timestamp` ends a day short of 9999-12-31, a common way to write "never".
    let time = EPOCH.checked_add(since_epoch).map_err(|_| out_of_range())?;
    Ok(format!("{time:.decimals$}Z"))
}

pub const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
