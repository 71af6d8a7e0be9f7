//! Random questions, each with a plain recount of its answer.

use super::{
    NAMES,
    server::{Size, Thing, uid},
};
use crate::{
    Index, Object,
    engine::{Answer, Criterion, Function, Question},
    pass::filter::function,
};

type Matches = fn(Option<&str>) -> bool;

const SELECTORS: [(&str, Matches); 6] = [
    ("", |_| true),
    ("colour", |colour| colour.is_some()),
    ("!colour", |colour| colour.is_none()),
    ("colour=red", |colour| colour == Some("red")),
    ("colour!=red", |colour| colour != Some("red")),
    ("colour in (red,blue),colour notin (red)", |colour| colour == Some("blue")),
];

#[derive(Debug)]
pub struct Asked {
    about: About,
    namespace: Option<&'static str>,
    tally: bool,
}

#[derive(Debug)]
enum About {
    Name(usize),
    Owner(usize),
    Selector(usize),
    /// An index files each object under its size and the next number.
    Indexed(i64),
}

#[derive(Debug, PartialEq)]
pub enum Seen {
    Things(Vec<Thing>),
    Sum(i128),
}

impl Asked {
    pub fn random() -> Self {
        let about = match fastrand::u8(..5) {
            0 => About::Name(fastrand::usize(..NAMES)),
            1 => About::Owner(fastrand::usize(..2)),
            2 => About::Indexed(fastrand::i64(0..=2)),
            _ => About::Selector(fastrand::usize(..SELECTORS.len())),
        };
        let everywhere = !matches!(about, About::Name(_)) && fastrand::bool();
        let namespace =
            (!everywhere).then(|| fastrand::choice(["ns", "ns", "ns", "other"]).unwrap());
        Self { about, namespace, tally: fastrand::bool() }
    }

    pub fn question(&self) -> Question {
        let criterion = match self.about {
            About::Name(name) => Criterion::Name(name.to_string().into()),
            About::Owner(owner) => Criterion::Controller(uid(owner), "".into()),
            About::Selector(number) => Criterion::Labels(SELECTORS[number].0.parse().unwrap()),
            About::Indexed(key) => {
                Index::new("size", |thing: &Object<Size>| [thing.0, thing.0 + 1]).key(key).criterion
            }
        };
        let tally = self.tally.then(|| {
            erase(|thing: &Object<Size>| if thing.is_terminating() { 0 } else { thing.0 })
        });
        Question { column: 0, namespace: self.namespace.map(Into::into), criterion, tally }
    }

    pub fn seen(&self, answer: Answer) -> Seen {
        let mut things = Vec::from_iter(answer.records.iter().map(|record| Thing::of(record)));
        things.sort();
        if self.tally { Seen::Sum(answer.sum) } else { Seen::Things(things) }
    }

    pub fn recount(&self, store: &[Option<Thing>]) -> Seen {
        let things =
            store.iter().flatten().filter(|_| self.namespace != Some("other")).filter(|thing| {
                match self.about {
                    About::Name(name) => thing.name == name,
                    About::Owner(owner) => thing.owner == Some(owner),
                    About::Selector(number) => SELECTORS[number].1(thing.colour),
                    About::Indexed(key) => key == thing.size || key == thing.size + 1,
                }
            });
        match self.tally {
            true => Seen::Sum(
                things.filter(|thing| !thing.terminating).map(|thing| i128::from(thing.size)).sum(),
            ),
            false => Seen::Things(things.copied().collect()),
        }
    }
}

fn erase<F: Fn(&Object<Size>) -> i64 + Send + Sync + 'static>(weight: F) -> Function<i64> {
    function::<F, _, _>(weight)
}
