//! The keys that are ready, in the order in which tenants take turns.

use std::collections::BTreeMap;

use hashbrown::HashMap;

use crate::engine::KeyId;

/// Those who take turns: the roots of one namespace in one cluster, as a hash.
pub type Tenant = u64;
/// A turn, and a ticket that tells apart those who have the same.
pub type Position = (u64, u64);

/// Each of a tenant's keys gets the turn after its last, so one with a long line doesn't delay one with none.
#[derive(Default)]
pub struct Turns {
    pub keys: BTreeMap<Position, KeyId>,
    /// The turn of the last key that started.
    current: u64,
    /// The last turn of each tenant that has had one lately, and how many of its keys wait.
    tenants: HashMap<Tenant, (u64, usize)>,
}

impl Turns {
    pub fn join(&mut self, tenant: Tenant, key: KeyId, ticket: u64) -> Position {
        let current = self.current;
        // Only when the table would have to grow, so that this costs little for each key.
        if self.tenants.len() == self.tenants.capacity() {
            self.tenants.retain(|_, (last, waiting)| *waiting > 0 || *last + 1 >= current);
            self.tenants.reserve(self.tenants.len());
        }
        let (last, waiting) = self.tenants.entry(tenant).or_default();
        let after = if *waiting == 0 { current.min(*last) } else { *last };
        // One that has been quiet goes ahead of those who have been waiting for this turn.
        (*last, *waiting) = ((after + 1).max(current.saturating_sub(1)), *waiting + 1);
        self.keys.insert((*last, ticket), key);
        (*last, ticket)
    }

    pub fn leave(&mut self, tenant: Tenant, position: Position, starts: bool) {
        // One that starts on a spare worker, ahead of its turn, doesn't pass over the others' turns.
        if starts && self.keys.keys().next() == Some(&position) {
            self.current = self.current.max(position.0);
        }
        self.keys.remove(&position);
        self.tenants.entry(tenant).and_modify(|(_, waiting)| *waiting -= 1);
    }

    pub fn first(&self) -> Option<KeyId> {
        self.keys.values().next().copied()
    }

    /// The keys of the next few turns, which include that of any tenant who has only one.
    pub fn soon(&self) -> impl Iterator<Item = KeyId> {
        let first = self.keys.keys().next().map_or(0, |(turn, _)| *turn);
        self.keys.range(..(first + 4, 0)).map(|(_, key)| *key)
    }
}
