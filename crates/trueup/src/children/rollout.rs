//! Changing the members of a set one at a time. Each pass works out from the members how far that has got.

use std::{sync::Arc, time::Duration};

use jiff::SignedDuration;

use super::keep::{Keeper, has_caught_up, runs_its_images};
use crate::{
    AnyContext, Error, Key, Object, View,
    object::marks::Marks,
    object::{Collection, Raw, Record, source::AnySource},
};

/// How long a kubelet is given to stop a container whose image has changed. After that its status
/// only has another name for the image.
const RESTART: SignedDuration = SignedDuration::from_mins(2);
/// The view may not show what is waited for, so the server is asked again after this long.
const POLL: Duration = Duration::from_secs(1);

/// The user's test of a member, without its view's type.
pub struct Readiness<'a>(Box<Test<'a>>);

type Test<'a> =
    dyn Fn(&Arc<Collection>, Arc<Record>, usize) -> Result<bool, Error> + Send + Sync + 'a;

pub struct Rollout<'a> {
    pub cx: &'a AnyContext,
    /// The source that has the members in the user's view.
    pub source: &'a AnySource,
    pub readiness: &'a Readiness<'a>,
    pub members: &'a [Keeper<'a>],
}

impl<'a> Readiness<'a> {
    pub fn new<V: View>(is_ready: impl Fn(&Object<V>) -> bool + Send + Sync + 'a) -> Self {
        Self(Box::new(move |collection, record, column| {
            let view = collection.view(column, &record)?;
            let member = Object::<V>::open(collection.clone(), record, view);
            Ok(member.is_some_and(|member| !member.is_terminating() && is_ready(&member)))
        }))
    }
}

impl Rollout<'_> {
    /// Changes the next member if its turn has come. Returns the member that is waited for then.
    pub async fn advance(&self, has_surplus: bool) -> Result<Option<Key>, Error> {
        let (mut next, mut unready) = (None, Vec::new());
        for (position, member) in self.members.iter().enumerate() {
            next = next.or(member.is_edited()?.then_some(position));
            unready.extend((!self.is_ready(member)?).then_some(position));
        }
        // Changing a member that is down takes nothing more down.
        let is_next_down = next.is_some() && unready.first() == next.as_ref();
        if let Some(&first) = unready.first().filter(|_| !is_next_down) {
            return Ok(Some(self.members[first].key().clone()));
        }
        let up = &self.members[..next.filter(|_| is_next_down).unwrap_or(self.members.len())];
        if let Some(member) = self.first_behind(up, next.is_some() || has_surplus).await? {
            self.cx.wake_after(POLL);
            return Ok(Some(member));
        }
        let Some(member) = next.map(|next| &self.members[next]) else { return Ok(None) };
        member.maintain().await?;
        // An edit that leaves the member ready changes nothing that would wake the key.
        self.cx.wake_after(Duration::ZERO);
        Ok(Some(member.key().clone()))
    }

    fn is_ready(&self, member: &Keeper<'_>) -> Result<bool, Error> {
        let (key, cx) = (member.key(), self.cx);
        let reader = crate::Reader::<Marks>::new(&cx.pass, cx.target(), Some(self.source));
        let found = reader.namespace(key.namespace().unwrap_or_default()).record(key.name())?;
        found.map_or(Ok(false), |(store, record)| {
            self.readiness.0(&store.collection, record, store.column)
        })
    }

    /// The status of a member that has just been changed is still about what it was before. So the
    /// server is asked about those that were written last: before each step, and while they are new.
    async fn first_behind(
        &self,
        members: &[Keeper<'_>],
        has_work: bool,
    ) -> Result<Option<Key>, Error> {
        let mut written = Vec::new();
        for member in members {
            written.extend(
                member
                    .stored()?
                    .and_then(|child| Some((child.last.as_ref()?.time?, member, child))),
            );
        }
        let last = written.iter().map(|(time, ..)| *time).max();
        for (time, member, child) in written.into_iter().filter(|(time, ..)| Some(*time) == last) {
            let is_recent = self.cx.now().duration_since(time) < RESTART;
            if !has_work && !is_recent {
                continue;
            }
            let live = member.live().await?.unwrap_or_default();
            if !has_caught_up(&live)
                || (is_recent && !runs_its_images(&live))
                || !self.was_ready(&child, &live)?
            {
                return Ok(Some(member.key().clone()));
            }
        }
        Ok(None)
    }

    /// Applies the user's test to the server's copy, which the store may be behind.
    fn was_ready(&self, child: &Object<Marks>, live: &serde_json::Value) -> Result<bool, Error> {
        let collection = Arc::new(Collection {
            columns: vec![self.source.column.clone()],
            ..(*child.collection).clone()
        });
        let decoded = collection.decode(&Raw::json(live.to_string().into()));
        decoded.map_or(Ok(false), |(_, record)| self.readiness.0(&collection, record.into(), 0))
    }
}
