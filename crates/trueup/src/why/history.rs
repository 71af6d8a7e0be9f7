//! The latest passes of one controller, within a fixed budget.

use std::collections::{BTreeMap, VecDeque};

use super::Pass;
use crate::Key;

/// A cluster's name, and a key there.
pub(crate) type Root = (smol_str::SmolStr, Key);

const PASSES_PER_KEY: usize = 16;
/// The budget for all keys, in lines: one for a pass, and one for each of its causes and writes.
const LINES: usize = 16_384;

#[derive(Default)]
pub(crate) struct History {
    passes: BTreeMap<u64, (Root, Pass)>,
    by_key: BTreeMap<Root, VecDeque<u64>>,
    next: u64,
    lines: usize,
}

impl History {
    pub fn add(&mut self, key: Root, pass: Pass) {
        if self.by_key.get(&key).is_some_and(|serials| serials.len() == PASSES_PER_KEY) {
            self.drop_oldest_of(&key);
        }
        self.next += 1;
        self.lines += lines(&pass);
        self.by_key.entry(key.clone()).or_default().push_back(self.next);
        self.passes.insert(self.next, (key, pass));
        while let Some((_, (oldest, _))) =
            self.passes.first_key_value().filter(|_| self.lines > LINES)
        {
            self.drop_oldest_of(&oldest.clone());
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Root> {
        self.by_key.keys()
    }

    pub fn passes_of(&self, key: &Root) -> Vec<Pass> {
        self.by_key
            .get(key)
            .into_iter()
            .flatten()
            .map(|serial| self.passes[serial].1.clone())
            .collect()
    }

    fn drop_oldest_of(&mut self, key: &Root) {
        let Some(serials) = self.by_key.get_mut(key) else { return };
        if let Some((_, pass)) = serials.pop_front().and_then(|serial| self.passes.remove(&serial))
        {
            self.lines -= lines(&pass);
        }
        if serials.is_empty() {
            self.by_key.remove(key);
        }
    }
}

fn lines(pass: &Pass) -> usize {
    1 + pass.causes.len() + pass.writes.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_busy_key_nor_many_keys_outgrow_the_budget() {
        let pass = Pass {
            started: Default::default(),
            duration_seconds: 0.0,
            causes: Vec::new(),
            omitted_causes: 0,
            writes: vec![String::new(); 3],
            omitted_writes: 0,
            result: String::new(),
        };
        let (mut history, key) =
            (History::default(), |n: usize| ("".into(), Key::cluster_scoped(&n.to_string())));
        history.add(key(0), pass.clone());
        (0..LINES).for_each(|_| history.add(key(1), pass.clone()));
        assert_eq!([0, 1].map(|n| history.passes_of(&key(n)).len()), [1, PASSES_PER_KEY]);
        (0..LINES).for_each(|n| history.add(key(n), pass.clone()));
        assert_eq!((history.keys().count(), history.passes.len()), (LINES / 4, LINES / 4));
    }
}
