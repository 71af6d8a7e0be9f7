//! The objects that a read found, and the iterators over them.

use std::{iter::FusedIterator, slice, vec};

use crate::Object;

/// The objects that a read found, ordered by namespace and name.
#[derive(Debug)]
pub struct Objects<V>(pub(crate) Vec<Object<V>>);

/// Borrows each of some [`Objects`].
#[derive(Debug)]
pub struct Iter<'a, V>(slice::Iter<'a, Object<V>>);

/// Takes each of some [`Objects`].
#[derive(Debug)]
pub struct IntoIter<V>(vec::IntoIter<Object<V>>);

impl<V> Objects<V> {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first of them.
    pub fn first(&self) -> Option<&Object<V>> {
        self.0.first()
    }

    /// The objects, in order.
    pub fn iter(&self) -> Iter<'_, V> {
        Iter(self.0.iter())
    }
}

impl<V> Clone for Objects<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> IntoIterator for Objects<V> {
    type Item = Object<V>;
    type IntoIter = IntoIter<V>;

    fn into_iter(self) -> Self::IntoIter {
        IntoIter(self.0.into_iter())
    }
}

impl<'a, V> IntoIterator for &'a Objects<V> {
    type Item = &'a Object<V>;
    type IntoIter = Iter<'a, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<V> Clone for Iter<'_, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

macro_rules! iterator {
    ($type:ty, $item:ty) => {
        impl<'a, V> Iterator for $type {
            type Item = $item;

            fn next(&mut self) -> Option<$item> {
                self.0.next()
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                self.0.size_hint()
            }
        }

        impl<'a, V> DoubleEndedIterator for $type {
            fn next_back(&mut self) -> Option<$item> {
                self.0.next_back()
            }
        }

        impl<'a, V> ExactSizeIterator for $type {}
        impl<'a, V> FusedIterator for $type {}
    };
}

iterator!(Iter<'a, V>, &'a Object<V>);
iterator!(IntoIter<V>, Object<V>);
