//! An object as the store keeps it.

use std::{any::Any, cmp::Ordering, fmt, sync::Arc};

use serde::{Deserialize, Deserializer, de};
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::{Key, types::buckets::Bucket};

/// One view of one object, in whatever form its [`Column`](super::Column) keeps it.
pub type Cell = Arc<dyn Any + Send + Sync>;

pub struct Record {
    /// Not inline, since most generated names wouldn't fit, and would then cost a third more.
    pub name: Box<str>,
    pub uid: Uid,
    /// Seconds since the Unix epoch.
    pub created: i64,
    pub terminating: bool,
    /// By the store's cut, if it has one.
    pub bucket: Option<Bucket>,
    pub profile: Arc<Profile>,
    /// One for each column of the store.
    pub cells: SmallVec<[Cell; 1]>,
}

/// The metadata that siblings have in common. A store keeps each distinct profile once.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Profile {
    /// Empty for a cluster-scoped object.
    pub namespace: SmolStr,
    /// Sorted by key.
    pub labels: Box<[(SmolStr, SmolStr)]>,
    pub owners: Box<[Owner]>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub uid: Uid,
    pub controller: bool,
}

/// A uid. The usual kind, a UUID in lower case, takes no allocation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Uid {
    Uuid([u8; 16]),
    Other(Box<str>),
}

impl Record {
    pub fn namespace(&self) -> &str {
        &self.profile.namespace
    }

    pub fn key(&self) -> Key {
        Key { namespace: self.profile.namespace.clone(), name: SmolStr::new(&self.name) }
    }

    pub fn order(&self, other: &Self) -> Ordering {
        (self.namespace(), &self.name).cmp(&(other.namespace(), &other.name))
    }

    /// Whether two states of one name agree in all that [`Object`](crate::Object) adds to a view.
    pub fn same_metadata(&self, other: &Self) -> bool {
        self.uid == other.uid
            && self.terminating == other.terminating
            && self.profile == other.profile
    }
}

impl Profile {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(candidate, _)| candidate == key).map(|(_, value)| value.as_str())
    }

    pub fn controller(&self) -> Option<&Uid> {
        self.owners.iter().find(|owner| owner.controller).map(|owner| &owner.uid)
    }
}

const DASHES: [usize; 4] = [8, 13, 18, 23];

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        let push = |number: u128, (position, byte): (usize, u8)| match (
            DASHES.contains(&position),
            byte,
        ) {
            (true, b'-') => Some(number),
            (false, b'0'..=b'9') => Some(number << 4 | u128::from(byte - b'0')),
            (false, b'a'..=b'f') => Some(number << 4 | u128::from(byte - b'a' + 10)),
            _ => None,
        };
        match text.bytes().enumerate().try_fold(0, push) {
            Some(number) if text.len() == 36 => Self::Uuid(number.to_be_bytes()),
            _ => Self::Other(text.into()),
        }
    }
}

impl Default for Uid {
    fn default() -> Self {
        Self::from("")
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Other(text) => f.write_str(text),
            Self::Uuid(bytes) => {
                let mut text = format!("{:032x}", u128::from_be_bytes(*bytes));
                DASHES.iter().for_each(|&position| text.insert(position, '-'));
                f.write_str(&text)
            }
        }
    }
}

impl<'de> Deserialize<'de> for Uid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Uid;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a uid")
            }

            fn visit_str<E>(self, text: &str) -> Result<Uid, E> {
                Ok(text.into())
            }
        }

        deserializer.deserialize_str(Visitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_uid_prints_as_it_was_written() {
        let uuid = "0a68c378-8875-4e26-af6e-5e7a68e09d9a";
        assert!(matches!(Uid::from(uuid), Uid::Uuid(_)));
        for text in [uuid, &uuid.to_uppercase(), &uuid[..35], &format!("{uuid}0"), "", "é"] {
            assert_eq!(Uid::from(text).to_string(), text);
        }
    }
}
