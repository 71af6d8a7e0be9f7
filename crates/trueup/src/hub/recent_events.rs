use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{names, object::Uid};

/// The reason of the Events that tell of deletes, none of which is held back.
pub const DELETED: &str = "Deleted";

const QUIET_PERIOD: Duration = Duration::from_secs(600);
/// How many Events one root may have for one reason within the quiet period.
const BURST: usize = 5;
const REMEMBERED: usize = 4096;

/// The Events that this process has sent lately, so that a retrying key doesn't flood the server.
#[derive(Default)]
pub struct RecentEvents(Mutex<VecDeque<Sent>>);

struct Sent {
    at: Instant,
    root: Uid,
    reason: String,
    note_hash: String,
}

impl RecentEvents {
    pub fn admit(&self, root: &Uid, reason: &str, note: &str) -> bool {
        if reason == DELETED {
            return true;
        }
        let (mut recent, note_hash) = (self.0.lock(), names::hash(note));
        while recent.len() >= REMEMBERED
            || recent.front().is_some_and(|sent| sent.at.elapsed() > QUIET_PERIOD)
        {
            recent.pop_front();
        }
        let alike: Vec<&Sent> =
            recent.iter().filter(|sent| sent.root == *root && sent.reason == reason).collect();
        let admitted = alike.len() < BURST && alike.iter().all(|sent| sent.note_hash != note_hash);
        if admitted {
            recent.push_back(Sent {
                at: Instant::now(),
                root: root.clone(),
                reason: reason.into(),
                note_hash,
            });
        }
        admitted
    }
}
