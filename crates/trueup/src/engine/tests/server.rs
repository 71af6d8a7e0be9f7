//! The model: every state that each name has had.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};

use crate::{
    Key, Source, View,
    engine::Store,
    object::{Collection, Labels, Owner, Profile, Record, ShardKey, Uid},
};

pub const COLOURS: [&str; 2] = ["red", "blue"];

/// All that a reader can see of an object.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub struct Thing {
    pub name: usize,
    pub uid: usize,
    pub colour: Option<&'static str>,
    pub owner: Option<usize>,
    pub terminating: bool,
    pub size: i64,
}

#[derive(Deserialize, Serialize, PartialEq)]
pub struct Size(pub i64);

impl View for Size {
    type Of = ConfigMap;
}

/// Version 1 is empty, and each write makes the next.
#[derive(Default)]
pub struct Server(Vec<(usize, Option<Thing>)>);

/// What a write's reply says.
pub enum Outcome {
    Stored(Thing),
    Gone { uid: Uid, versioned: bool },
}

impl Server {
    /// Makes any write that the name's state allows. Some change nothing that a reader can see.
    pub fn write(&mut self, name: usize) -> Outcome {
        let old = self.at(name, self.version());
        let colour = fastrand::choice([None, Some(COLOURS[0]), Some(COLOURS[1])]).unwrap();
        let new = match (old, fastrand::u8(..7)) {
            (None, _) => Some(Thing { colour, ..Thing::new(name, self.version()) }),
            (Some(old), 0) => Some(Thing { colour, ..old }),
            (Some(old), 1) => {
                Some(Thing { owner: fastrand::choice([None, Some(0), Some(1)]).unwrap(), ..old })
            }
            (Some(old), 2 | 3) => Some(Thing { size: fastrand::i64(-1..=2), ..old }),
            (Some(old), 4) => Some(Thing { terminating: true, ..old }),
            (Some(_), _) => None,
        };
        self.0.push((name, new));
        new.map_or_else(
            || Outcome::Gone { uid: uid(old.unwrap().uid), versioned: fastrand::bool() },
            Outcome::Stored,
        )
    }

    pub fn version(&self) -> usize {
        self.0.len() + 1
    }

    pub fn at(&self, name: usize, version: usize) -> Option<Thing> {
        self.0[..version - 1].iter().rfind(|(written, _)| *written == name)?.1
    }

    pub fn name_written_at(&self, version: usize) -> usize {
        self.0[version - 2].0
    }
}

impl Thing {
    pub fn new(name: usize, uid: usize) -> Self {
        Self { name, uid, colour: None, owner: None, terminating: false, size: 1 }
    }

    pub fn key(name: usize) -> Key {
        Key::namespaced("ns", &name.to_string())
    }

    pub fn record(self) -> Record {
        let profile = Profile {
            namespace: "ns".into(),
            labels: Labels::new(&Vec::from_iter(
                self.colour.map(|colour| ("colour", Some(colour))),
            )),
            owners: self
                .owner
                .map(|owner| Owner { uid: uid(owner), controller: true })
                .into_iter()
                .collect(),
            root: None,
        };
        let mut record = Record::new(self.name.to_string().into(), uid(self.uid), profile);
        (record.terminating, record.bucket) =
            (self.terminating, self.owner.map(|owner| owner as u16));
        record.cells.push(Arc::new(Size(self.size)));
        record
    }

    pub fn of(record: &Record) -> Self {
        let number = |uid: &Uid| uid.to_string().parse().unwrap();
        Self {
            name: record.name().parse().unwrap(),
            uid: number(&record.uid),
            colour: COLOURS.into_iter().find(|colour| record.label("colour") == Some(colour)),
            owner: record.profile.controller().map(number),
            terminating: record.terminating,
            size: record.cells[0].downcast_ref::<Size>().unwrap().0,
        }
    }
}

pub fn uid(number: usize) -> Uid {
    number.to_string().as_str().into()
}

/// An empty store of things.
pub fn store(shard_key: Option<ShardKey>) -> Store {
    let source = Source::<Size>::all().any;
    Store::new(Arc::new(Collection {
        cluster: Default::default(),
        resource: source.resource,
        namespace: None,
        selector: source.selector,
        fields: source.fields,
        keeps: crate::Keeps::All,
        shard_key,
        columns: vec![source.column],
    }))
}
