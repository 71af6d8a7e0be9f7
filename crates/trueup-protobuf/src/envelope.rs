//! What the server wraps around messages: the `k8s\0` envelope and watch events.

use crate::Error;
use crate::wire::Payload;

/// One event of a watch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// `ADDED`, `MODIFIED`, `DELETED`, `BOOKMARK` or `ERROR`.
    pub kind: &'a str,
    /// A bare message: a `Status` for `ERROR`, otherwise of the watched kind.
    pub object: &'a [u8],
}

/// Splits one frame of a watch. The four bytes of big-endian length before it are the caller's.
pub fn event(frame: &[u8]) -> Result<Event<'_>, Error> {
    let [kind, object] = Payload::Bytes(frame).fields()?;
    let [envelope] = object.fields()?;
    Ok(Event { kind: kind.str()?, object: unwrap(envelope.bytes()?)? })
}

/// The bare message in a `k8s\0` envelope, which is the body of every response but a watch's.
pub fn unwrap(body: &[u8]) -> Result<&[u8], Error> {
    let envelope = body.strip_prefix(b"k8s\0");
    let envelope = envelope.ok_or_else(|| Error::malformed("the k8s prefix is missing"))?;
    let [_type, message, encoding] = Payload::Bytes(envelope).fields()?;
    if !encoding.bytes()?.is_empty() {
        return Err(Error::malformed("the envelope has a content encoding"));
    }
    match message {
        // Taken for an empty message, a body cut off here would pass for an empty list.
        Payload::Absent => Err(Error::malformed("the envelope holds no message")),
        message => message.bytes(),
    }
}
