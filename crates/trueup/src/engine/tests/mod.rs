//! The store and the wake-ups, against a plain model, under seeded random orderings.
//!
//! The model is the server's whole history. After every step the store must show, for each name,
//! a state that the name has had, and none older than before or than an answered write. Every
//! answer must equal a recount, and a key must be queued exactly if one of its answers changed.

mod buckets;
mod labels;
mod questions;
mod server;

use std::collections::VecDeque;

use tokio::time::Instant;

use self::{
    questions::{Asked, Seen},
    server::{Outcome, Server, Size, Thing},
};
use super::*;
use crate::object::{Collection, Record, Uid, Version};
use crate::{Action, Selector, Source};

const SEEDS: u64 = 1500;
const NAMES: usize = 4;
const KEYS: usize = 3;
const THINGS: CacheId = 1;
const ROOTS: CacheId = 0;

#[test]
fn the_store_and_the_wake_ups_agree_with_the_model() {
    for seed in 0..SEEDS {
        fastrand::seed(seed);
        let run = std::panic::catch_unwind(|| World::new().run());
        assert!(run.is_ok(), "seed {seed} failed");
    }
}

#[test]
fn a_guest_is_remembered_only_of_roots_that_may_exist() {
    let (mut engine, now) = (Engine::new(Rng::with_seed(0)), Instant::now());
    let pacing = Pacing { is_guest: true, ..Pacing::default() };
    let guest = engine.add_controller(vec![Source::<Size>::all().any], pacing, now);
    engine.end_list(ROOTS, version(5), now);
    for (name, seen, may_exist) in
        [("gone", Some(5), false), ("none", None, false), ("new", Some(6), true)]
    {
        let seen = seen.map(|seen| (name.into(), version(seen)));
        assert_eq!(
            engine.tell(guest, Key::namespaced("ns", name), seen, Cause::Trigger, now),
            may_exist
        );
    }
    assert_eq!(engine.keys.controllers[guest].told.as_ref().unwrap().len(), 1);
}

struct World {
    engine: Engine,
    server: Server,
    collection: Arc<Collection>,
    /// How much of the server's history the watch has passed.
    watched: usize,
    replies: Vec<Reply>,
    /// The version of a list under way, and what it has yet to deliver.
    listing: Option<(usize, VecDeque<Thing>)>,
    /// For each name, a version that the store must be no older than.
    floors: [usize; NAMES],
    /// For each key, what its last pass asked and saw.
    reads: [Vec<(Asked, Seen)>; KEYS],
    now: Instant,
}

struct Reply {
    name: usize,
    outcome: Outcome,
    /// The version by which the write had taken effect.
    version: usize,
    held: Option<Uid>,
}

impl World {
    fn new() -> Self {
        let selector: Selector = fastrand::choice(["", "colour"]).unwrap().parse().unwrap();
        let (mut engine, now) = (Engine::new(Rng::with_seed(0)), Instant::now());
        let sources = [
            Source::<Size>::all().namespaces(["ns"]).any,
            Source::<Size>::all().matching(selector).any,
        ];
        engine.add_controller(sources.into(), Pacing { concurrency: 1, ..Pacing::default() }, now);
        let collection = engine.caches[THINGS].store.collection.clone();
        engine.feed(ROOTS, None, now, |store| {
            (0..KEYS).for_each(|key| store.listed(version(1), Thing::new(key, key).record()))
        });
        [THINGS, ROOTS].into_iter().for_each(|cache| engine.end_list(cache, version(1), now));
        let (replies, listing, floors, reads) = Default::default();
        Self {
            engine,
            server: Server::default(),
            collection,
            watched: 1,
            replies,
            listing,
            floors,
            reads,
            now,
        }
    }

    fn run(mut self) {
        self.run_passes();
        for _ in 0..60 {
            match fastrand::u8(..10) {
                0 | 1 => _ = self.server.write(fastrand::usize(..NAMES)),
                2 | 3 => self.write(),
                4 | 5 => self.reply(),
                6..=8 => self.watch(),
                _ => self.begin_list(),
            }
            self.check();
        }
        while self.listing.is_some()
            || !self.replies.is_empty()
            || self.watched < self.server.version()
        {
            self.reply();
            self.check();
            self.watch();
            self.check();
        }
        self.floors = [self.server.version(); NAMES];
        self.feed(|store| store.event(version(usize::MAX), None));
        self.check();

        let Cache { store, .. } = &self.engine.caches[THINGS];
        assert_eq!(
            (store.entries(), store.unconfirmed()),
            (store.objects(), 0),
            "absent names are forgotten"
        );
        self.engine.feed(ROOTS, None, self.now, |store| store.end_list(version(2)));
        assert_eq!(self.engine.caches[THINGS].readers.questions(), 0, "reads end with their roots");
    }

    fn write(&mut self) {
        let name = fastrand::usize(..NAMES);
        let held = self.held(name).map(|record| record.uid.clone());
        let outcome = self.server.write(name);
        self.replies.push(Reply { name, outcome, version: self.server.version(), held });
    }

    /// Delivers any one of the outstanding replies, as the write layer would.
    fn reply(&mut self) {
        let Some(position) = fastrand::choice(0..self.replies.len()) else { return };
        let Reply { name, outcome, version: written, held } = self.replies.swap_remove(position);
        let (key, now) = (Thing::key(name), self.server.version());
        let settled = self
            .server
            .at(name, now)
            .map_or(Input::Absent(key.clone()), |thing| Input::Present(thing.record()));
        self.feed(|store| match outcome {
            Outcome::Stored(thing) => store.reply(version(written), Input::Present(thing.record())),
            Outcome::Gone { uid, versioned } => {
                if !store.deleted(key, &uid, versioned.then(|| version(written)), held.as_ref()) {
                    store.reply(version(now), settled);
                }
            }
        });
        self.floors[name] = self.floors[name].max(written);
    }

    fn begin_list(&mut self) {
        let now = self.server.version();
        let things = (0..NAMES).filter_map(|name| self.selected(name, now)).collect();
        self.listing = Some((now, things));
        self.feed(Store::begin_list);
    }

    /// Delivers the next page of the list, or else the next event.
    fn watch(&mut self) {
        if let Some((at, things)) = &mut self.listing {
            let (at, next) = (*at, things.pop_front());
            let before = self.shown();
            match next {
                Some(thing) => {
                    self.feed(|store| store.listed(version(at), thing.record()));
                    assert_eq!(self.shown(), before, "a relist shows nothing until it ends");
                }
                None => {
                    self.feed(|store| store.end_list(version(at)));
                    (self.listing, self.watched) = (None, at);
                    self.floors = self.floors.map(|floor| floor.max(at));
                }
            }
        } else if self.watched < self.server.version() {
            self.watched += 1;
            let (at, name) = (self.watched, self.server.name_written_at(self.watched));
            let input = match (self.selected(name, at - 1), self.selected(name, at)) {
                (_, Some(thing)) => Some(Input::Present(thing.record())),
                (Some(_), None) => Some(Input::Absent(Thing::key(name))),
                // The watch says nothing, or at most sends a bookmark.
                (None, None) if fastrand::bool() => return,
                (None, None) => None,
            };
            self.feed(|store| store.event(version(at), input));
            self.floors = self.floors.map(|floor| floor.max(at));
        }
    }

    fn check(&mut self) {
        let shown = self.shown();
        for (name, shown) in shown.iter().enumerate() {
            let mut later = self.floors[name].max(1)..=self.server.version();
            let at = later.find(|&at| self.selected(name, at) == *shown);
            self.floors[name] = at
                .unwrap_or_else(|| panic!("{shown:?} is not a state since {}", self.floors[name]));
        }
        let changed = |reads: &Vec<(Asked, Seen)>| {
            reads.iter().any(|(asked, seen)| asked.recount(&shown) != *seen)
        };
        let due = self.reads.each_ref().map(changed);
        assert_eq!(self.run_passes(), due, "a key wakes exactly when an answer has changed");
    }

    /// Runs a pass of each queued key, which asks a few random questions. Returns which keys ran.
    fn run_passes(&mut self) -> [bool; KEYS] {
        let (mut ran, shown) = ([false; KEYS], self.shown());
        while let Ok(pass) = self.engine.start(0, self.now) {
            let key: usize = pass.root.name().parse().unwrap();
            let mut ask = |asked: Asked| {
                let seen = asked.seen(self.engine.read(pass.id, THINGS, asked.question()).unwrap());
                assert_eq!(seen, asked.recount(&shown), "{asked:?}");
                (asked, seen)
            };
            self.reads[key] = (0..fastrand::usize(1..=3)).map(|_| ask(Asked::random())).collect();
            self.engine.finish(pass.id, Some(Action::await_change()), self.now);
            ran[key] = true;
        }
        ran
    }

    fn feed(&mut self, input: impl FnOnce(&mut Store)) {
        self.engine.feed(THINGS, None, self.now, input);
    }

    fn held(&self, name: usize) -> Option<&Arc<Record>> {
        self.engine.caches[THINGS].store.get("ns", &name.to_string())
    }

    fn shown(&self) -> [Option<Thing>; NAMES] {
        std::array::from_fn(|name| self.held(name).map(|record| Thing::of(record)))
    }

    fn selected(&self, name: usize, at: usize) -> Option<Thing> {
        self.server
            .at(name, at)
            .filter(|thing| self.collection.selector.selects_all() || thing.colour.is_some())
    }
}

fn version(number: usize) -> Version {
    (number as u128).into()
}
