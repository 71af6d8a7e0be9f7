//! Telling which item of a list became which, so that what a type doesn't know stays with its item.

use std::collections::{BTreeMap, HashMap, VecDeque};

use serde_json::Value;

/// For each item of `after`, the position in `before` that it came from. A new one has none.
///
/// Each rule pairs what the earlier ones left, in time that is linear in the lists' size.
pub fn origins(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let mut pairs =
        Pairs { before, after, origins: vec![None; after.len()], taken: vec![false; before.len()] };
    if before.len() == after.len() {
        pairs.in_place();
    }
    pairs.by(Some);
    let mut holders = HashMap::<_, usize>::new();
    before.iter().for_each(|item| *holders.entry(name(item)).or_default() += 1);
    pairs.by(|item| name(item).filter(|name| holders.get(&Some(name)) == Some(&1)));
    pairs.by_most_fields();
    pairs.by(name);
    pairs.in_order();
    pairs.origins
}

/// Whether no number, string or boolean that both objects have is different.
pub fn agree(one: &Value, other: &Value) -> bool {
    let is_plain = |value: &Value| !(value.is_null() || value.is_array() || value.is_object());
    fields(one)
        .all(|(key, value)| !is_plain(value) || !is_plain(&other[key]) || other[key] == *value)
}

fn name(item: &Value) -> Option<&Value> {
    item.get("name").filter(|name| !name.is_null())
}

struct Pairs<'a> {
    before: &'a [Value],
    after: &'a [Value],
    origins: Vec<Option<usize>>,
    taken: Vec<bool>,
}

impl<'a> Pairs<'a> {
    fn in_place(&mut self) {
        for position in 0..self.after.len() {
            if self.before[position] == self.after[position] {
                self.pair(position, position);
            }
        }
    }

    fn by(&mut self, key: impl Fn(&'a Value) -> Option<&'a Value>) {
        let (old, new) = self.left();
        let mut waiting = HashMap::<_, VecDeque<_>>::new();
        for from in old {
            waiting.entry(key(&self.before[from])).or_default().push_back(from);
        }
        waiting.remove(&None);
        for to in new {
            if let Some(from) = waiting.get_mut(&key(&self.after[to])).and_then(VecDeque::pop_front)
            {
                self.pair(from, to);
            }
        }
    }

    /// Each field votes for the one old item that has the same value in it.
    fn by_most_fields(&mut self) {
        let (old, new) = self.left();
        let mut holders = HashMap::new();
        for from in old {
            for field in fields(&self.before[from]) {
                holders.entry(field).and_modify(|holder| *holder = None).or_insert(Some(from));
            }
        }
        for to in new {
            let mut votes = BTreeMap::<usize, usize>::new();
            for from in fields(&self.after[to]).filter_map(|field| *holders.get(&field)?) {
                *votes.entry(from).or_default() += 1;
            }
            let free = votes.into_iter().filter(|(from, _)| !self.taken[*from]);
            let Some((from, _)) = free.max_by_key(|(_, votes)| *votes) else { continue };
            if self.may_be(from, to) {
                self.pair(from, to);
            }
        }
    }

    /// An item that no field tells from the others is known only by its place.
    fn in_order(&mut self) {
        let (old, new) = self.left();
        for (from, to) in old.into_iter().zip(new) {
            if self.before[from].is_object() && self.may_be(from, to) {
                self.pair(from, to);
            }
        }
    }

    /// An item with another name is the same only if at least half of its fields are.
    fn may_be(&self, from: usize, to: usize) -> bool {
        let (old, new) = (&self.before[from], &self.after[to]);
        let same = fields(old).filter(|(key, value)| new[key] == **value).count();
        name(old).is_none() || name(old) == name(new) || 2 * same >= fields(old).count()
    }

    fn pair(&mut self, from: usize, to: usize) {
        (self.origins[to], self.taken[from]) = (Some(from), true);
    }

    /// The positions that have no partner yet, in `before` and in `after`.
    fn left(&self) -> (Vec<usize>, Vec<usize>) {
        let old = (0..self.before.len()).filter(|from| !self.taken[*from]);
        (old.collect(), (0..self.after.len()).filter(|to| self.origins[*to].is_none()).collect())
    }
}

fn fields(item: &Value) -> impl Iterator<Item = (&String, &Value)> {
    item.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
}
