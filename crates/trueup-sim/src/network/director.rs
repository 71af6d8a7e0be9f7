//! What the network asks of whoever runs it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::{Answer, Call, Event, Reply, Server};

/// A director, as the tasks of one run share it. They all run on one thread.
pub type Shared<D> = Arc<Mutex<D>>;

/// Chooses the faults, and sees every request, reply and event.
pub trait Director: Send + 'static {
    /// What it remembers of a request that is under way.
    type Ticket: Clone + Send + Sync + 'static;

    /// The server.
    fn cluster(&mut self) -> &mut Cluster;

    /// A request leaves. With `None` it hangs for good.
    fn sending(&mut self, process: usize, call: &Arc<Call>) -> Option<(Fate, Self::Ticket)>;

    /// The request reaches the server. With `None` it is never answered.
    fn landing(&mut self, ticket: &Self::Ticket, call: &Arc<Call>) -> Option<Answer>;

    /// The sender is about to get a reply, or with none an error. False if it is no longer there.
    fn replying(&mut self, ticket: &Self::Ticket, call: &Call, reply: Option<&Reply>) -> bool;

    /// An event of this type is next on one of a process's watches.
    fn passage(&mut self, process: usize, type_: &str, event: &Event) -> Passage;

    /// The process is about to get that event. False if it is no longer there.
    fn delivering(&mut self, process: usize, type_: &str, event: &Event) -> bool;
}

/// What befalls a request.
#[derive(Clone, Copy, Debug)]
pub struct Fate {
    /// How long it takes to land.
    pub there: Duration,
    /// How long its reply takes.
    pub back: Duration,
    /// What is lost, if anything.
    pub loss: Option<Loss>,
}

/// How a sender comes to have no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The request never lands.
    Request,
    /// It lands, and then the connection is cut.
    Reply,
    /// The sender is told that it timed out, and it lands all the same.
    Patience,
}

/// What befalls an event. Those after it on the same watch wait their turn.
#[derive(Clone, Copy, Debug)]
pub enum Passage {
    /// It arrives this long after the change.
    After(Duration),
    /// Its watch is cut off instead.
    Cut,
    /// Its watch is silent for this long, and then expires.
    Expire(Duration),
}

/// The server, and the means to rouse its watches.
pub struct Cluster {
    /// Call [`publish`](Self::publish) after changing it.
    pub server: Server,
    published: u64,
    news: BTreeMap<String, Arc<Notify>>,
    pub(super) ending: Arc<Notify>,
}

impl Cluster {
    /// With no watch open.
    pub fn new(server: Server) -> Self {
        Self {
            published: server.store.version(),
            server,
            news: BTreeMap::new(),
            ending: Arc::default(),
        }
    }

    /// Tells the watches of the changes since the last call.
    pub fn publish(&mut self) {
        for event in self.server.store.since(self.published) {
            self.news.get(&event.kind.resource).inspect(|news| news.notify_waiters());
        }
        self.published = self.server.store.version();
    }

    /// Ends every open watch. What was on its way is lost.
    pub fn end_watches(&mut self) {
        self.ending.notify_waiters();
    }

    pub(super) fn news_of(&mut self, resource: &str) -> Arc<Notify> {
        self.news.entry(resource.into()).or_default().clone()
    }
}
