//! Splitting a list while it arrives.

use crate::Error;
use crate::wire::{Payload, Records};

/// How much of a chunk is copied at a time, to complete a record that an earlier one began.
const TOP_UP: usize = 4096;

/// Splits the body of a list response as its chunks arrive, without decoding the items. It keeps
/// nothing beyond the item that is still incomplete.
#[derive(Debug, Default)]
pub struct ListReader {
    buffer: Vec<u8>,
    /// How much of the list's message is unread, once the start of the envelope has been.
    left: Option<usize>,
    meta: Option<ListMeta>,
}

/// What a page says besides its items.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ListMeta {
    /// The version that the whole list is a snapshot of.
    pub resource_version: String,
    /// Empty on the last page.
    pub continue_token: String,
}

impl ListReader {
    /// Takes the next chunk, and calls `item` with each bare message that it completes.
    ///
    /// The items are not known to be the whole page until [`finish`](Self::finish) succeeds.
    pub fn push(&mut self, chunk: &[u8], mut item: impl FnMut(&[u8])) -> Result<(), Error> {
        let (mut buffer, mut copied) = (std::mem::take(&mut self.buffer), 0);
        while !buffer.is_empty() && copied < chunk.len() {
            let more = &chunk[copied..chunk.len().min(copied + TOP_UP)];
            buffer.extend_from_slice(more);
            copied += more.len();
            let read = self.split(&buffer, &mut item)?;
            buffer.drain(..read);
            if buffer.len() <= copied {
                copied -= buffer.len();
                buffer.clear();
            }
        }
        let rest = &chunk[copied..];
        buffer.extend_from_slice(&rest[self.split(rest, &mut item)?..]);
        self.buffer = buffer;
        Ok(())
    }

    /// Takes the whole records at the start of `bytes`, and returns their length.
    fn split(&mut self, bytes: &[u8], item: &mut impl FnMut(&[u8])) -> Result<usize, Error> {
        let start = self.left.map(|left| (left, bytes));
        let Some((left, unread)) = start.or_else(|| open(bytes)) else { return Ok(0) };
        let message = &unread[..unread.len().min(left)];
        let mut records = Records(message);
        let mut read = 0;
        // A record that doesn't parse may only be incomplete. If it never does, `finish` says so.
        while let Some((number, payload)) = records.record() {
            read = message.len() - records.0.len();
            match number {
                1 => {
                    let [_self_link, resource_version, continue_token] = payload.fields()?;
                    self.meta = Some(ListMeta {
                        resource_version: resource_version.str()?.into(),
                        continue_token: continue_token.str()?.into(),
                    });
                }
                2 => item(payload.bytes()?),
                _ => {}
            }
        }
        self.left = Some(left - read);
        Ok(bytes.len() - unread.len() + read)
    }

    /// What the page says of itself, once that has arrived. The server sends it ahead of the items,
    /// so the next page can be asked for while this one is still on its way.
    pub fn meta(&self) -> Option<&ListMeta> {
        self.meta.as_ref()
    }

    /// Checks that the body was complete.
    pub fn finish(self) -> Result<ListMeta, Error> {
        if self.left != Some(0) {
            return Err(Error::malformed("the list is cut short or invalid"));
        }
        let [_type, _message, encoding] = Payload::Bytes(&self.buffer).fields()?;
        if !encoding.bytes()?.is_empty() {
            return Err(Error::malformed("the envelope has a content encoding"));
        }
        Ok(self.meta.unwrap_or_default())
    }
}

/// The length of the envelope's message, and as much as there is from its start on.
fn open(body: &[u8]) -> Option<(usize, &[u8])> {
    let mut records = Records(body.strip_prefix(b"k8s\0")?);
    while records.peek()? != 2 {
        records.record()?;
    }
    records.varint().filter(|tag| tag & 7 == 2)?;
    Some((records.varint()?.try_into().ok()?, records.0))
}
