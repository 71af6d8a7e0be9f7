//! Things by ids that are never used again, so that a task which outlives its thing finds nothing.

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
};

pub struct Ids<T> {
    items: BTreeMap<usize, Box<T>>,
    next: usize,
}

impl<T> Ids<T> {
    pub fn insert(&mut self, item: T) -> usize {
        self.items.insert(self.next, Box::new(item));
        self.next += 1;
        self.next - 1
    }

    pub fn remove(&mut self, id: usize) -> Option<Box<T>> {
        self.items.remove(&id)
    }

    pub fn get(&self, id: usize) -> Option<&T> {
        self.items.get(&id).map(|item| &**item)
    }

    pub fn get_mut(&mut self, id: usize) -> Option<&mut T> {
        self.items.get_mut(&id).map(|item| &mut **item)
    }

    /// A copy, for a loop that changes the values.
    pub fn ids(&self) -> Vec<usize> {
        self.iter().map(|(id, _)| id).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.items.iter().map(|(id, item)| (*id, &**item))
    }
}

impl<T> Default for Ids<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), next: 0 }
    }
}

impl<T> Index<usize> for Ids<T> {
    type Output = T;

    fn index(&self, id: usize) -> &T {
        &self.items[&id]
    }
}

impl<T> IndexMut<usize> for Ids<T> {
    fn index_mut(&mut self, id: usize) -> &mut T {
        self.get_mut(id).expect("the engine drops an id with its item")
    }
}
