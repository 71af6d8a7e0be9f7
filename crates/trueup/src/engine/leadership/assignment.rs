//! Which shard holds which buckets, and what one of them does about it.
//!
//! The replicas share one [`Table`], which changes only by compare-and-swap. A replica adds buckets
//! that are free to its own row, and removes them once it has stopped working on them. It touches
//! another's row only to remove it, when that one's heartbeat has stood still for its whole lease.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::types::buckets::{BUCKETS, Bucket, Buckets, FIRST};

/// The version of the table's form, of the hash, and of these rules.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Table {
    /// It rises with each change, so that no table ever comes back and lets a late swap through.
    pub serial: u64,
    /// In the order in which they joined.
    pub replicas: Vec<Replica>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Replica {
    /// Of one run of one process.
    pub id: String,
    pub host: String,
    /// How long its heartbeat must stand still before it is taken for dead.
    pub seconds: u32,
    #[serde(with = "ranges")]
    pub buckets: Buckets,
}

/// What the engine is to do.
#[derive(Debug, Default, PartialEq)]
pub struct Orders {
    pub take: Buckets,
    pub give: Buckets,
}

/// One replica's side.
pub struct Assignment {
    /// Its row, with the buckets that the engine has been told to work on.
    me: Replica,
    /// Those that the engine has been told to give up.
    leaving: Buckets,
    /// Those that it has given up, and that the table may still show.
    freed: Buckets,
    /// Each replica's heartbeat, and since when it has been that.
    heartbeats: BTreeMap<String, (Option<String>, Instant)>,
}

impl Table {
    /// `None` unless every bucket has one holder at most.
    pub fn parse(text: &str) -> Option<Self> {
        let table: Self = serde_json::from_str(text).ok()?;
        let mut seen = Buckets::new();
        let is_sound = table.assigned().all(|bucket| seen.insert(bucket));
        is_sound.then_some(table)
    }

    pub fn holder(&self, bucket: Bucket) -> Option<&Replica> {
        self.replicas.iter().find(|replica| replica.buckets.contains(&bucket))
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        self.replicas.iter().position(|replica| replica.id == id)
    }

    pub fn assigned(&self) -> impl Iterator<Item = Bucket> {
        self.replicas.iter().flat_map(|replica| replica.buckets.iter().copied())
    }

    /// The quotas add up to all buckets. A join raises nobody's and a leave lowers nobody's, so the
    /// only buckets that move are those of the replica that comes or goes.
    fn quota(&self, position: usize) -> usize {
        usize::from(BUCKETS).saturating_sub(position).div_ceil(self.replicas.len())
    }
}

impl Assignment {
    pub fn new(id: String, host: String, lease: Duration) -> Self {
        let seconds = lease.as_secs_f64().ceil() as u32;
        let (buckets, leaving, freed, heartbeats) = Default::default();
        Self { me: Replica { id, host, seconds, buckets }, leaving, freed, heartbeats }
    }

    /// Takes note of the heartbeats, as a reply that has arrived by `now` showed them.
    pub fn listen(
        &mut self,
        table: &Table,
        heartbeat: impl Fn(&str) -> Option<String>,
        now: Instant,
    ) {
        let mut before = std::mem::take(&mut self.heartbeats);
        for Replica { id, .. } in &table.replicas {
            let beat = heartbeat(id);
            let known = before.remove(id).filter(|(known, _)| *known == beat);
            self.heartbeats.insert(id.clone(), known.unwrap_or((beat, now)));
        }
    }

    /// Follows the table that a heartbeat found. `None` if it no longer covers this replica's work.
    pub fn follow(&mut self, table: &Table) -> Option<Orders> {
        let position = table.position(&self.me.id)?;
        let (listed, working) = (&table.replicas[position].buckets, &mut self.me.buckets);
        if !working.is_subset(listed) || !self.leaving.is_subset(listed) {
            return None;
        }
        self.freed.retain(|bucket| listed.contains(bucket));
        let is_new =
            |bucket: &&Bucket| !self.leaving.contains(bucket) && !self.freed.contains(bucket);
        let take = Buckets::from_iter(listed.difference(working).filter(is_new).copied());
        working.extend(&take);
        let surplus = working.len().saturating_sub(table.quota(position));
        let give = working.iter().rev().copied().take(surplus);
        let give = Buckets::from_iter(give.filter(|bucket| *bucket != FIRST));
        give.iter().for_each(|bucket| _ = working.remove(bucket));
        self.leaving.extend(&give);
        Some(Orders { take, give })
    }

    /// The engine has let these go.
    pub fn free(&mut self, buckets: Buckets) {
        self.leaving.retain(|bucket| !buckets.contains(bucket));
        self.freed.extend(buckets);
    }

    /// What the table should become, if not what it is: without the dead, with this replica, without
    /// what it has freed and, if it `may_claim`, with free buckets up to its quota.
    pub fn plan(&self, table: &Table, may_claim: bool, now: Instant) -> Option<Table> {
        let is_alive = |replica: &&Replica| {
            let lease = Duration::from_secs(replica.seconds.into());
            let since = self.heartbeats.get(&replica.id).map(|(_, since)| *since);
            replica.id == self.me.id || since.is_none_or(|since| now < since + lease)
        };
        let replicas = table.replicas.iter().filter(is_alive).cloned().collect();
        let mut next = Table { serial: table.serial.wrapping_add(1), replicas };
        let position = next.position(&self.me.id).unwrap_or_else(|| {
            next.replicas.push(self.me.clone());
            next.replicas.len() - 1
        });
        let room = next.quota(position).saturating_sub(self.me.buckets.len());
        if may_claim && room > 0 {
            let assigned = Buckets::from_iter(next.assigned());
            let free = (0..BUCKETS).filter(|bucket| !assigned.contains(bucket));
            next.replicas[position].buckets.extend(free.take(room));
        }
        self.freed.iter().for_each(|bucket| _ = next.replicas[position].buckets.remove(bucket));
        (next.replicas != table.replicas).then_some(next)
    }

    /// The table without this replica, if it is there.
    pub fn leave(&self, table: &Table) -> Option<Table> {
        let mut next = Table { serial: table.serial.wrapping_add(1), ..table.clone() };
        next.replicas.remove(table.position(&self.me.id)?);
        Some(next)
    }
}

/// Buckets as the first and the last of each run.
mod ranges {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    use super::{BUCKETS, Bucket, Buckets};

    pub fn serialize<S: Serializer>(buckets: &Buckets, serializer: S) -> Result<S::Ok, S::Error> {
        let buckets = Vec::from_iter(buckets.iter().copied());
        let runs = buckets.chunk_by(|a, b| a + 1 == *b).map(|run| [run[0], run[run.len() - 1]]);
        Vec::from_iter(runs).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Buckets, D::Error> {
        let runs = Vec::<[Bucket; 2]>::deserialize(deserializer)?;
        match runs.as_flattened() {
            ends if ends.is_sorted() && ends.last().is_none_or(|last| *last < BUCKETS) => {
                Ok(runs.iter().flat_map(|&[first, last]| first..=last).collect())
            }
            _ => Err(D::Error::custom("the buckets are out of order or out of range")),
        }
    }
}

#[cfg(test)]
mod tests;
