//! A short cut to the parts of an `ObjectMeta` that are read of every object.
//!
//! It gives `None` for anything unusual, about which [`Schema::decode`](crate::Schema::decode) then
//! says more.

use crate::wire::{Payload, Records};

/// The metadata of a bare message.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Metadata<'a> {
    /// Empty if there is none, as are the next three.
    pub name: &'a str,
    /// `metadata.namespace`.
    pub namespace: &'a str,
    /// `metadata.uid`.
    pub uid: &'a str,
    /// `metadata.resourceVersion`.
    pub resource_version: &'a str,
    /// `metadata.creationTimestamp` in seconds since the Unix epoch, or zero.
    pub created: i64,
    /// Whether there is a `metadata.deletionTimestamp`.
    pub is_terminating: bool,
    /// The runs of records of the labels, the owners and the managers.
    runs: [&'a [u8]; 3],
}

impl<'a> Metadata<'a> {
    /// `message` must be an object's, and not a list's or a `Status`.
    pub fn of(message: &'a [u8]) -> Option<Self> {
        let (1, Payload::Bytes(metadata)) = Records(message).record()? else { return None };
        let (mut records, mut found, mut previous) = (Records(metadata), Self::default(), 0);
        let mut run = metadata;
        while !records.0.is_empty() {
            let start = records.0;
            let (number, payload) = records.record().filter(|(number, _)| *number >= previous)?;
            if std::mem::replace(&mut previous, number) != number {
                run = start;
            }
            let run = &run[..run.len() - records.0.len()];
            match number {
                1 => found.name = payload.str().ok()?,
                3 => found.namespace = payload.str().ok()?,
                5 => found.uid = payload.str().ok()?,
                6 => found.resource_version = payload.str().ok()?,
                8 => found.created = payload.fields::<1>().ok()?[0].int().ok()?,
                9 => found.is_terminating = !payload.bytes().ok()?.is_empty(),
                11 => found.runs[0] = run,
                13 => found.runs[1] = run,
                17 => found.runs[2] = run,
                _ => {}
            }
        }
        Some(found)
    }

    /// Each key and value, which may not be UTF-8.
    pub fn labels(&self) -> impl Iterator<Item = Option<[&'a [u8]; 2]>> {
        items(self.runs[0], |[key, value]| Some([key.bytes().ok()?, value.bytes().ok()?]))
    }

    /// Each owner's name and uid, and whether it is the controller.
    pub fn owners(&self) -> impl Iterator<Item = Option<(&'a str, &'a str, bool)>> {
        items(self.runs[1], |[_, _, name, uid, _, controller]| {
            Some((name.str().ok()?, uid.str().ok()?, controller.int().ok()? != 0))
        })
    }

    /// Each field manager, with the JSON of its `fieldsV1`. Either may be empty.
    pub fn managers(&self) -> impl Iterator<Item = Option<(&'a str, &'a [u8])>> {
        items(self.runs[2], |[manager, _, _, _, _, _, fields]| {
            Some((manager.str().ok()?, fields.fields::<1>().ok()?[0].bytes().ok()?))
        })
    }
}

/// What `read` makes of the first fields of each message in a run.
fn items<'a, const N: usize, T>(
    run: &'a [u8],
    read: impl Fn([Payload<'a>; N]) -> Option<T>,
) -> impl Iterator<Item = Option<T>> {
    let mut records = Records(run);
    std::iter::from_fn(move || Some(read(records.record()?.1.fields().ok()?)))
}
