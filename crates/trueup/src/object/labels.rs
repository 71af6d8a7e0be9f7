//! A set of labels in one string.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use smallvec::SmallVec;

/// Stands for the length of a value that isn't here.
const OWN: u32 = u32::MAX;

/// Labels, sorted by key. A value is `None` if each object that has these labels keeps its own.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels {
    text: Box<str>,
    /// Of each key and value.
    lengths: Box<[[u32; 2]]>,
}

/// A string that is borrowed if it can be, which a bare `Cow` never is.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Labels {
    /// `sorted` is by key.
    pub fn new(sorted: &[(&str, Option<&str>)]) -> Self {
        let parts = || sorted.iter().flat_map(|&(key, value)| [key, value.unwrap_or_default()]);
        let mut text = String::with_capacity(parts().map(str::len).sum());
        text.extend(parts());
        let lengths = |&(key, value): &(&str, Option<&str>)| {
            [key.len() as u32, value.map_or(OWN, |value| value.len() as u32)]
        };
        Self { text: text.into(), lengths: sorted.iter().map(lengths).collect() }
    }

    /// `None` unless they are all there, sorted and in ASCII, as a server sends them.
    pub fn of_ascii<'a>(labels: impl Iterator<Item = Option<[&'a [u8]; 2]>>) -> Option<Self> {
        let (mut text, mut lengths) = (SmallVec::<[u8; 512]>::new(), SmallVec::<[_; 16]>::new());
        let mut last: &[u8] = &[];
        for label in labels {
            let [key, value] = label.filter(|[key, _]| last < *key)?;
            last = key;
            text.extend_from_slice(key);
            text.extend_from_slice(value);
            lengths.push([key.len() as u32, value.len() as u32]);
        }
        let text = str::from_utf8(&text).ok().filter(|text| text.is_ascii())?;
        Some(Self { text: text.into(), lengths: lengths[..].into() })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let mut rest = &*self.text;
        let mut take = move |length: u32| {
            let taken;
            (taken, rest) = rest.split_at(length as usize);
            taken
        };
        let label =
            move |&[key, value]: &[u32; 2]| (take(key), (value != OWN).then(|| take(value)));
        self.lengths.iter().map(label)
    }

    /// Whether all the values are here.
    pub fn is_complete(&self) -> bool {
        self.lengths.iter().all(|&[_, value]| value != OWN)
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Labels {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of labels")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut entries = SmallVec::<[(Text, Text); 16]>::new();
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        let labels = entries.iter().map(|(key, value)| (&*key.0, Some(&*value.0)));
        let mut labels = SmallVec::<[_; 16]>::from_iter(labels);
        labels.sort_unstable();
        Ok(Self::new(&labels))
    }
}
