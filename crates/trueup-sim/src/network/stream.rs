//! An open watch, which follows the server's log.

use std::{collections::VecDeque, future::pending, io, pin::Pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::stream;
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use tokio::{
    sync::{Notify, futures::OwnedNotified},
    time::{Instant, sleep, sleep_until},
};

use super::director::{Director, Passage, Shared};
use crate::model::{Event, Watch, expiry};

const BETWEEN_BOOKMARKS: Duration = Duration::from_secs(60);
/// The last bookmark comes this long before a watch times out.
const LAST_BOOKMARK: Duration = Duration::from_secs(2);

struct Follower<D> {
    director: Shared<D>,
    process: usize,
    watch: Watch,
    opening: VecDeque<Bytes>,
    news: Arc<Notify>,
    began: Instant,
    /// The version of the last change that the selection kept from the client, unless it has
    /// been told of a later one.
    skipped: Option<u64>,
}

pub fn open<D: Director>(
    director: Shared<D>,
    process: usize,
    mut watch: Watch,
) -> UnsyncBoxBody<Bytes, io::Error> {
    let (news, ending) = {
        let mut director = director.lock();
        let cluster = director.cluster();
        (cluster.news_of(&watch.kind.resource), Box::pin(cluster.ending.clone().notified_owned()))
    };
    let opening = std::mem::take(&mut watch.opening).into();
    let follower =
        Follower { director, process, watch, opening, news, began: Instant::now(), skipped: None };
    let next = |(mut follower, mut ending): (Follower<D>, Pin<Box<OwnedNotified>>)| async move {
        let deadline = follower.began + follower.watch.timeout;
        let line = tokio::select! {
            biased;
            () = &mut ending => None,
            line = follower.next() => line,
            () = sleep_until(deadline) => None,
        };
        Some((line?.map(Frame::data), (follower, ending)))
    };
    StreamBody::new(futures::StreamExt::fuse(stream::unfold((follower, ending), next)))
        .boxed_unsync()
}

impl<D: Director> Follower<D> {
    async fn next(&mut self) -> Option<io::Result<Bytes>> {
        if let Some(line) = self.opening.pop_front() {
            return Some(Ok(line));
        }
        while !self.watch.has_ended {
            let news = self.news.clone().notified_owned();
            if let Some((event, type_, line)) = self.unread() {
                return Some(self.pass_on(&event, type_, line).await);
            }
            let Some((version, due)) = self.skipped.zip(self.next_bookmark()) else {
                news.await;
                continue;
            };
            if tokio::time::timeout_at(due, news).await.is_err() {
                self.skipped = None;
                return Some(Ok(self.watch.bookmark(version, false)));
            }
        }
        None
    }

    /// The next change that the client is to hear of.
    fn unread(&mut self) -> Option<(Arc<Event>, &'static str, Bytes)> {
        let mut director = self.director.lock();
        for event in director.cluster().server.store.since(self.watch.version) {
            self.watch.version = event.version;
            if event.kind.resource != self.watch.kind.resource {
                continue;
            }
            let told = self.watch.tell(event);
            // A change from before the watch began earns no bookmark.
            self.skipped = (told.is_none() && event.at >= self.began).then_some(event.version);
            if let Some((type_, line)) = told {
                return Some((event.clone(), type_, line));
            }
        }
        None
    }

    async fn pass_on(&mut self, event: &Event, type_: &str, line: Bytes) -> io::Result<Bytes> {
        let passage = self.director.lock().passage(self.process, type_, event);
        self.watch.has_ended = !matches!(passage, Passage::After(_));
        match passage {
            Passage::After(Duration::ZERO) => {}
            Passage::After(lag) => sleep_until(event.at + lag).await,
            Passage::Cut => return Err(io::ErrorKind::ConnectionReset.into()),
            Passage::Expire(silence) => {
                sleep(silence).await;
                return Ok(expiry());
            }
        }
        if self.director.lock().delivering(self.process, type_, event) {
            Ok(line)
        } else {
            pending().await
        }
    }

    fn next_bookmark(&self) -> Option<Instant> {
        let (age, last) = (self.began.elapsed(), self.watch.timeout.saturating_sub(LAST_BOOKMARK));
        let periodic = BETWEEN_BOOKMARKS * (1 + age.div_duration_f64(BETWEEN_BOOKMARKS) as u32);
        (self.watch.wants_bookmarks && age < last).then(|| self.began + periodic.min(last))
    }
}
