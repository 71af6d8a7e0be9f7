//! The names that a root's replicas take.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::{Key, names};

/// A root's slot names, each worked out once.
pub struct Slots {
    root: OwnerReference,
    names: Vec<String>,
}

impl Slots {
    pub fn new(root: OwnerReference) -> Self {
        Self { root, names: Vec::new() }
    }

    /// The slots to try: those below `bound` whose create is in doubt, and then all from the lowest.
    /// Passing over one in doubt for a lower one that has come free could fill both.
    pub fn in_order(
        &mut self,
        in_doubt: &[Key],
        bound: usize,
    ) -> impl Iterator<Item = usize> + use<> {
        let doubted = in_doubt
            .iter()
            .filter_map(|key| (0..bound).find(|&index| self.name(index) == key.name()));
        Vec::from_iter(doubted).into_iter().chain(0..)
    }

    pub fn name(&mut self, index: usize) -> &str {
        for next in self.names.len()..=index {
            let identity = format!("{}/{next}", self.root.uid);
            self.names.push(names::with_hash(&self.root.name, &identity));
        }
        &self.names[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An old and a new process overlap in an upgrade, and must choose the same names.
    #[test]
    fn slot_names_never_change() {
        let uid = "0b0e7a52-6c1f-4f55-9d55-0d2c1f1c0001".into();
        let mut slots =
            Slots::new(OwnerReference { name: "web".into(), uid, ..Default::default() });
        assert_eq!(slots.name(10), "web-91wl7jjqzh");
        assert_eq!(slots.name(0), "web-l9znhhqrch");
    }
}
