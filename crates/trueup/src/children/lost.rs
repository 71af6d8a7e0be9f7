//! Taking back children that bear the root's name and have lost their owner, as in a restore.

use futures::{StreamExt, stream};

use super::{adoption::root_is_live, fill::CREATES, replicas::BURST};
use crate::{
    AnyContext, Error,
    names::OWNER_LABEL,
    object::marks::Role,
    pass::{Found, Standing},
};

impl AnyContext {
    /// Takes back those that the pass has read, and returns whether it took any. That wakes the key.
    pub(super) async fn take_back(&self) -> Result<bool, Error> {
        let mut lost = Vec::from_iter(std::mem::take(&mut *self.pass.lost.lock()).into_values());
        let is_claimed = !lost.is_empty() && self.is_claimed().await?;
        lost.retain(|(from, record)| {
            let is_remote = from.cluster.name != self.pass.cluster.id.name;
            let is_inherited = is_remote && !is_claimed && record.label(OWNER_LABEL).is_some();
            !record.terminating && !is_inherited
        });
        lost.truncate(BURST);
        if lost.is_empty() || !root_is_live(self).await? {
            return Ok(false);
        }
        let each = stream::iter(lost).map(|child| self.take_back_one(child));
        let (mut taken, mut errors) = (Vec::new(), Vec::new());
        for result in each.buffered(CREATES).collect::<Vec<_>>().await {
            match result {
                Ok(child) => taken.extend(child),
                // A controller that only reads them leaves that to the one that made them.
                Err(error) if error.code() == Some(403) => {
                    self.warning("ChildLost", &format!("a child can't be taken back: {error}"))
                        .await
                }
                Err(error) => errors.push(error),
            }
        }
        if let Some(first) = taken.first() {
            let more = if taken.len() > 1 {
                format!(", as are {} more", taken.len() - 1)
            } else {
                String::new()
            };
            self.event(
                "Reclaimed",
                &format!("{first} has this root's mark, and is taken back{more}"),
            )
            .await;
        }
        Error::most_retryable(errors).map_or(Ok(!taken.is_empty()), Err)
    }

    /// Returns the child in words, if it was still lost.
    async fn take_back_one(&self, (from, record): Found) -> Result<Option<String>, Error> {
        let (cx, key) = (self.aimed_at(&from.cluster)?, record.key());
        let Some(live) = cx.live_metadata(&from.resource, &key).await? else { return Ok(None) };
        if cx.claimed_standing(&from.resource.kind, &live).await? != Standing::Lost {
            return Ok(None);
        }
        let by_reference =
            !cx.is_far(key.namespace()) && !Role::of(&live).is_some_and(|role| role.retained);
        if !cx.hold_root_for(&from.resource, key.namespace()).await? {
            return Ok(None);
        }
        cx.mark(&from.resource, &live, cx.ownership(&live, by_reference)).await?;
        Ok(Some(from.describe(&key)))
    }
}
