//! An object as the store keeps it.

use std::{any::Any, cmp::Ordering, fmt, sync::Arc};

use serde::{Deserialize, Deserializer, de};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::Labels;
use crate::{Key, names::OWNER_LABEL, types::buckets::Bucket};

/// One view of one object, in whatever form its [`Column`](super::Column) keeps it.
pub type Cell = Arc<dyn Any + Send + Sync>;

/// Follows each of a record's own values. No valid label has it.
const END: char = ',';

#[derive(Clone)]
pub struct Record {
    /// The name, and then the values that the profile's labels lack. Not inline, since most
    /// generated names wouldn't fit, and would then cost a third more.
    text: Box<str>,
    /// How many bytes those values take.
    own_length: u16,
    pub uid: Uid,
    /// Seconds since the Unix epoch.
    pub created: i64,
    pub terminating: bool,
    /// By the store's shard key, if it has one.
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
    pub labels: Labels,
    pub owners: Box<[Owner]>,
    /// For an object with no controller, the root that its own marks name.
    pub root: Option<SmolStr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
    /// A record with no cells. The profile must have all its labels' values.
    pub fn new(name: Box<str>, uid: Uid, profile: Profile) -> Self {
        let (own_length, created, terminating, bucket, cells) = Default::default();
        let profile = Arc::new(profile);
        Self { text: name, own_length, uid, created, terminating, bucket, profile, cells }
    }

    pub fn name(&self) -> &str {
        self.parts().0
    }

    pub fn namespace(&self) -> &str {
        &self.profile.namespace
    }

    pub fn key(&self) -> Key {
        Key { namespace: self.profile.namespace.clone(), name: SmolStr::new(self.name()) }
    }

    /// The uid of the root whose child it is, by owner reference or by label.
    pub fn root_uid(&self) -> Option<Uid> {
        self.profile.controller().cloned().or_else(|| self.label(OWNER_LABEL).map(Uid::from))
    }

    pub fn order(&self, other: &Self) -> Ordering {
        match Arc::ptr_eq(&self.profile, &other.profile) {
            true => self.name().cmp(other.name()),
            false => (self.namespace(), self.name()).cmp(&(other.namespace(), other.name())),
        }
    }

    /// Sorted by key.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut own = self.parts().1.split(END);
        let labels = self.profile.labels.iter();
        labels.map(move |(key, value)| (key, value.or_else(|| own.next()).unwrap_or_default()))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().find(|(candidate, _)| *candidate == key).map(|(_, value)| value)
    }

    /// The labels whose values aren't in the profile.
    pub fn own_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let keys = self.profile.labels.iter().filter(|(_, value)| value.is_none());
        self.parts().1.split_terminator(END).zip(keys).map(|(value, (key, _))| (key, value))
    }

    /// Whether two states of one name agree in all that [`Object`](crate::Object) adds to a view.
    pub fn same_metadata(&self, other: &Self) -> bool {
        self.uid == other.uid
            && self.terminating == other.terminating
            && self.same_labels_and_owners(other)
    }

    /// Whether two states of one name agree in those, wherever each keeps its labels' values.
    pub fn same_labels_and_owners(&self, other: &Self) -> bool {
        match self.profile == other.profile {
            true => self.parts().1 == other.parts().1,
            false => {
                self.profile.owners == other.profile.owners
                    && self.profile.root == other.profile.root
                    && self.labels().eq(other.labels())
            }
        }
    }

    /// A copy for another store, with all its labels' values in its profile.
    pub fn standalone(&self) -> Self {
        let Profile { namespace, owners, root, .. } = &*self.profile;
        let (namespace, owners, root) = (namespace.clone(), owners.clone(), root.clone());
        let labels = Vec::from_iter(self.labels().map(|(key, value)| (key, Some(value))));
        let profile = Profile { namespace, labels: Labels::new(&labels), owners, root };
        Self { text: self.name().into(), own_length: 0, profile: Arc::new(profile), ..self.clone() }
    }

    /// Keeps its labels as `earlier` does, which has the same name, labels and owners.
    pub fn follow(&mut self, earlier: &Self) {
        if self.text != earlier.text {
            (self.text, self.own_length) = (earlier.text.clone(), earlier.own_length);
        }
        self.profile = earlier.profile.clone();
    }

    /// Takes the values in which it differs from a sibling out of its profile. What is left is then
    /// the same for all the pods of a StatefulSet or a Job.
    pub fn share_with(&mut self, sibling: &Self) {
        if self.profile != sibling.profile {
            self.set_apart_from(sibling);
        }
        if self.profile == sibling.profile {
            self.profile = sibling.profile.clone();
        }
    }

    /// The same with the object before it in a list, if that is a sibling. A profile that lasted until
    /// the store took the record would leave a hole between lasting allocations, and those slow glibc.
    pub fn share_with_neighbour(&mut self, neighbour: Option<&Self>) {
        if let Some(sibling) = neighbour.filter(|neighbour| neighbour.is_sibling_of(self)) {
            self.share_with(sibling);
        }
    }

    /// Whether both have the same namespace and controller, or both have no controller.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        self.namespace() == other.namespace()
            && self.profile.controller() == other.profile.controller()
    }

    fn set_apart_from(&mut self, sibling: &Self) {
        let (mut own, mut theirs) = (String::new(), sibling.labels().peekable());
        let share = |(key, value)| {
            while theirs.next_if(|&(other, _)| other < key).is_some() {}
            if theirs.peek() == Some(&(key, value)) || str::contains(value, END) {
                return (key, Some(value));
            }
            own.push_str(value);
            own.push(END);
            (key, None)
        };
        let shared = SmallVec::<[_; 16]>::from_iter(self.labels().map(share));
        let Ok(own_length @ 1..) = u16::try_from(own.len()) else { return };
        let Profile { namespace, owners, root, .. } = &*self.profile;
        let (namespace, owners, root) = (namespace.clone(), owners.clone(), root.clone());
        let profile = Profile { namespace, labels: Labels::new(&shared), owners, root };
        drop(shared);
        (self.text, self.own_length) = ([self.name(), &own].concat().into(), own_length);
        self.profile = Arc::new(profile);
    }

    fn parts(&self) -> (&str, &str) {
        self.text.split_at(self.text.len() - usize::from(self.own_length))
    }
}

impl Profile {
    pub fn controller(&self) -> Option<&Uid> {
        self.owners.iter().find(|owner| owner.controller).map(|owner| &owner.uid)
    }
}

const DASHES: [usize; 4] = [8, 13, 18, 23];

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        uuid(text.as_bytes()).map_or_else(|| Self::Other(text.into()), Self::Uuid)
    }
}

fn uuid(text: &[u8]) -> Option<[u8; 16]> {
    /// Where the digits of each byte are.
    const PAIRS: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
    let text: &[u8; 36] = text.try_into().ok()?;
    // Random digits defeat branch prediction, so there is no branch.
    let is_digit = |byte: u8| byte.is_ascii_digit() | (b'a'..=b'f').contains(&byte);
    let digits: u8 = text.iter().map(|&byte| u8::from(is_digit(byte))).sum();
    let value = |at: usize| (text[at] & 15) + 9 * (text[at] >> 6);
    let is_uuid = digits == 32 && DASHES.iter().all(|&at| text[at] == b'-');
    is_uuid.then(|| PAIRS.map(|at| value(at) << 4 | value(at + 1)))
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
