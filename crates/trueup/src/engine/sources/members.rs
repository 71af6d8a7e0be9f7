//! The member clusters, and whether each answers.

use smol_str::SmolStr;
use tokio::time::Instant;

use crate::{
    Error,
    engine::{Availability, CacheId, Cause, Engine, Fact, PassId},
    object::source::Clusters,
    types::cluster::ClusterId,
};

pub struct Member {
    pub id: ClusterId,
    pub link: Link,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    Connecting,
    Up,
    Down(String),
}

impl Engine {
    /// Adds a member, in place of any that has its name.
    pub fn add_member(&mut self, name: &str, now: Instant) -> ClusterId {
        self.remove_member(name, now);
        self.removed_members.remove(name);
        self.memberships += 1;
        let id = ClusterId { name: name.into(), serial: self.memberships };
        self.members.insert(id.name.clone(), Member { id: id.clone(), link: Link::Connecting });
        for (controller, source) in self.sources_in(Clusters::Members) {
            self.enter(controller, source, &id, now);
        }
        self.announce_member(&id, "joined", now);
        id
    }

    pub fn remove_member(&mut self, name: &str, now: Instant) {
        self.removed_members.insert(name.into());
        let Some(Member { id, .. }) = self.members.remove(name) else { return };
        for (controller, source) in self.sources_in(Clusters::Members) {
            self.exit(controller, source, &id);
        }
        self.announce_member(&id, "left", now);
    }

    /// Whether the program has said that this is no member, rather than not having added it yet.
    pub fn was_removed(&self, name: &str) -> bool {
        self.removed_members.contains(name)
    }

    /// A member's stores are watched only while it is up, and are listed again when it is back.
    pub fn set_link(&mut self, cluster: &ClusterId, link: Link, now: Instant) {
        let Some(member) = self.members.get_mut(&cluster.name) else { return };
        if member.id != *cluster {
            return;
        }
        let old = std::mem::replace(&mut member.link, link.clone());
        if std::mem::discriminant(&old) == std::mem::discriminant(&link) {
            return;
        }
        let (availability, reason) = match link {
            Link::Down(reason) => (Availability::Failing(reason), "became unavailable"),
            _ => (Availability::Listing, "became available"),
        };
        if old != Link::Connecting || availability != Availability::Listing {
            self.announce(&Fact::Member(cluster.name.clone()), &notice(cluster, reason), now);
        }
        for cache in self.caches_in(cluster) {
            self.relist(cache);
            self.caches[cache].unwatched_since.get_or_insert(now);
            self.set_availability(cache, availability.clone(), now);
        }
    }

    /// Says for which takes of buckets no member is missing: none, while their Secrets are unread.
    pub fn prove_members(&mut self, take: Option<u64>, now: Instant) {
        if std::mem::replace(&mut self.members_proven, take) < take {
            let cause = Cause::Notice { object: "members".into(), reason: "became available" };
            self.announce(&Fact::MembersProven, &cause, now);
        }
    }

    /// The members' names, as a recorded read.
    pub fn read_members(&mut self, pass: PassId) -> Result<Vec<SmolStr>, Error> {
        self.check_open(pass)?;
        self.depend_on(pass, Fact::Members);
        self.check_members(pass)?;
        Ok(self.members.keys().cloned().collect())
    }

    /// A member that isn't down, as a recorded read.
    pub fn read_member(&mut self, pass: PassId, name: &str) -> Result<ClusterId, Error> {
        self.check_open(pass)?;
        self.depend_on(pass, Fact::Member(name.into()));
        match self.members.get(name) {
            Some(Member { link: Link::Down(why), .. }) => {
                Err(Error::cluster_unavailable(name, why))
            }
            Some(member) => Ok(member.id.clone()),
            None => self.check_members(pass).and(Err(Error::no_member(name))),
        }
    }

    /// `None` once the cluster has been removed. Home is always up.
    pub fn link(&self, cluster: &ClusterId) -> Option<&Link> {
        let Some(name) = cluster.member() else { return Some(&Link::Up) };
        self.members.get(name).filter(|member| member.id == *cluster).map(|member| &member.link)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub fn caches_in(&self, cluster: &ClusterId) -> Vec<CacheId> {
        let caches = self.caches.iter();
        caches
            .filter_map(|(id, cache)| (cache.store.collection.cluster == *cluster).then_some(id))
            .collect()
    }

    /// The last holder of the root's bucket may have made children in a member that is news here.
    fn check_members(&mut self, pass: PassId) -> Result<(), Error> {
        if Some(self.held.take_of(&self.keys.states[pass.key].key)) <= self.members_proven {
            return Ok(());
        }
        self.depend_on(pass, Fact::MembersProven);
        Err(Error::rebuilding("Secret"))
    }

    fn announce_member(&mut self, cluster: &ClusterId, reason: &'static str, now: Instant) {
        self.changed.members.insert(cluster.clone());
        for fact in [Fact::Members, Fact::Member(cluster.name.clone())] {
            self.announce(&fact, &notice(cluster, reason), now);
        }
    }
}

fn notice(cluster: &ClusterId, reason: &'static str) -> Cause {
    Cause::Notice { object: format!("cluster {}", cluster.name).into(), reason }
}
