//! A store that gains and sheds buckets, with lists beside its watch, against the server's history.
//!
//! A thing's bucket is its owner. Of the buckets that have been listed, the store must show a state
//! that each name has had: none older than before, than an answered write, or than the last list.

use std::collections::VecDeque;

use super::{
    NAMES,
    server::{Outcome, Server, Thing, store},
    version,
};
use crate::{
    engine::{Input, Store},
    object::ShardKey,
    types::buckets::Buckets,
};

#[test]
fn a_store_is_exact_for_its_listed_buckets_through_every_move() {
    for seed in 0..5000 {
        fastrand::seed(seed);
        assert!(std::panic::catch_unwind(|| World::new(true).run()).is_ok(), "seed {seed} failed");
    }
}

#[test]
fn a_store_that_a_list_of_versions_confirms_is_as_good_as_that_list() {
    let mut confirmed = 0;
    for seed in 0..5000 {
        fastrand::seed(seed);
        let run = std::panic::catch_unwind(|| World::new(false).confirm());
        confirmed += usize::from(run.unwrap_or_else(|_| panic!("seed {seed} failed")));
    }
    assert!((500..4500).contains(&confirmed), "{confirmed}");
}

struct World {
    store: Store,
    server: Server,
    watched: usize,
    /// The buckets that passes may read, and those that they may once the list under way has ended.
    readable: Buckets,
    awaited: Buckets,
    listing: Option<(usize, VecDeque<Thing>)>,
    floors: [usize; NAMES],
}

impl World {
    fn new(is_sharded: bool) -> Self {
        let mut store = store(is_sharded.then_some(ShardKey::Controller { namespaced: true }));
        store.end_list(version(1));
        let (server, readable, awaited, listing) = Default::default();
        Self { store, server, watched: 1, readable, awaited, listing, floors: [1; NAMES] }
    }

    fn run(mut self) {
        for _ in 0..150 {
            let (name, bucket) = (fastrand::usize(..NAMES), fastrand::u16(..2));
            match fastrand::u8(..20) {
                0..=4 => _ = self.server.write(name),
                5..=7 => self.write(name),
                8..=12 => self.watch(),
                13..=17 => self.page(),
                18 => self.begin_list(bucket),
                _ => {
                    self.store.shed(&[bucket].into());
                    _ = (self.readable.remove(&bucket), self.awaited.remove(&bucket));
                }
            }
            self.check();
        }
        while self.listing.is_some() || self.watched < self.server.version() {
            self.page();
            self.watch();
            self.check();
        }
        let kept = (0..NAMES).filter_map(|name| self.visible(self.server.at(name, self.watched)));
        assert_eq!(self.store.entries(), kept.count(), "nothing else is remembered");
    }

    fn confirm(mut self) -> bool {
        let stir = |world: &mut Self, steps: usize| {
            for _ in 0..fastrand::usize(..steps) {
                match fastrand::u8(..8) {
                    0..=1 => _ = world.server.write(fastrand::usize(..2)),
                    2 => world.write(fastrand::usize(..2)),
                    _ => world.watch(),
                }
                world.check();
            }
        };
        stir(&mut self, 30);
        let (mark, watched) = (self.store.mark().unwrap(), self.watched);
        stir(&mut self, 6);
        let at = self.server.version();
        let listed = Vec::from_iter((0..NAMES).filter(|&name| self.server.at(name, at).is_some()));
        let has_news =
            (watched + 1..=at).any(|new| listed.contains(&self.server.name_written_at(new)));
        stir(&mut self, 3);
        let is_confirmed = !has_news && self.store.confirm(mark, version(at), listed.len());
        self.floors = self.floors.map(|floor| if is_confirmed { floor.max(at) } else { floor });
        self.check();
        stir(&mut self, 30);
        is_confirmed
    }

    /// A write of this process, or the list of one name that settles it.
    fn write(&mut self, name: usize) {
        let input = match self.server.write(name) {
            Outcome::Stored(thing) => Input::Present(thing.record()),
            Outcome::Gone { .. } => Input::Absent(Thing::key(name)),
        };
        self.store.reply(version(self.server.version()), input);
        self.floors[name] = self.server.version();
    }

    fn watch(&mut self) {
        if self.watched < self.server.version() {
            self.watched += 1;
            let name = self.server.name_written_at(self.watched);
            let thing = self.server.at(name, self.watched);
            let input =
                thing.map_or(Input::Absent(Thing::key(name)), |it| Input::Present(it.record()));
            self.store.event(version(self.watched), Some(input));
            self.floors = self.floors.map(|floor| floor.max(self.watched));
        }
    }

    /// In place of any list that is under way, as after a failure.
    fn begin_list(&mut self, gained: u16) {
        self.awaited.insert(gained);
        self.store.begin_list();
        self.store.gain(self.awaited.iter().copied());
        let now = self.server.version();
        self.listing =
            Some((now, (0..NAMES).filter_map(|name| self.server.at(name, now)).collect()));
    }

    fn page(&mut self) {
        let Some((at, things)) = &mut self.listing else { return };
        let at = *at;
        match things.pop_front() {
            Some(thing) => self.store.listed(version(at), thing.record()),
            None => {
                self.store.end_list(version(at));
                (self.listing, self.readable) = (None, self.awaited.clone());
                self.floors = self.floors.map(|floor| floor.max(at));
            }
        }
    }

    fn check(&mut self) {
        self.store.take_deltas();
        for name in 0..NAMES {
            let held = self.store.get("ns", &name.to_string()).map(|record| Thing::of(record));
            let (shown, floor) = (self.visible(held), self.floors[name]);
            let at = (floor..=self.server.version())
                .find(|&at| self.visible(self.server.at(name, at)) == shown);
            self.floors[name] = at.unwrap_or_else(|| panic!("{shown:?} is no state since {floor}"));
        }
    }

    fn visible(&self, thing: Option<Thing>) -> Option<Thing> {
        thing.filter(|thing| {
            self.store.collection.shard_key.is_none()
                || thing.owner.is_some_and(|owner| self.readable.contains(&(owner as u16)))
        })
    }
}
