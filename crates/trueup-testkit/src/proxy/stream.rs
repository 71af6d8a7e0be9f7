//! The events of one watch, on their way through the proxy.

use std::{collections::VecDeque, time::Duration};

use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    reply::{self, Body, BoxError, Reply},
    tap::{Receipt, Tap},
    wire::Encoding,
};

/// How the watches of one resource are treated.
#[derive(Debug, Default)]
pub(super) struct Flow {
    pub delay: Duration,
    pub held: bool,
    /// Only ever grows. Each step lets one event through each held watch.
    pub drips: usize,
    /// Only ever grows. A watch obeys those that came after it was requested.
    pub interruptions: Vec<Interruption>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Interruption {
    Silence,
    End,
    Cut,
    Expire,
}

/// Events that stand for a list at the start of a watch. Like a list, they are never held.
#[derive(Clone)]
pub(super) struct Opening(pub Bytes);

/// One watch's view of its resource's [`Flow`].
pub(super) struct Valve {
    flow: watch::Receiver<Flow>,
    obeyed: usize,
    dripped: usize,
    tap: Option<Tap>,
}

impl Valve {
    pub fn new(flow: watch::Receiver<Flow>, tap: Option<Tap>) -> Self {
        let (obeyed, dripped) = (flow.borrow().interruptions.len(), flow.borrow().drips);
        Self { flow, obeyed, dripped, tap }
    }

    /// Puts the valve on the server's reply to the watch.
    pub fn fit(self, mut reply: Reply) -> Reply {
        let encoding = Encoding::of(reply.headers());
        let opening =
            reply.extensions_mut().remove().map(|Opening(events)| Ok(Frame::data(events)));
        reply.map(|body| {
            let (buffer, queue) = Default::default();
            let events =
                Events { valve: self, encoding, upstream: Some(body), buffer, queue, over: false };
            let frames = futures::stream::unfold(events, |mut events| async {
                Some((events.next().await?.map(Frame::data), events))
            });
            BodyExt::boxed_unsync(StreamBody::new(futures::stream::iter(opening).chain(frames)))
        })
    }
}

/// What the client gets next: an event, a cut, or with `None` a clean end.
type Item = Option<Result<Bytes, BoxError>>;

struct Events {
    valve: Valve,
    encoding: Encoding,
    upstream: Option<Body>,
    buffer: BytesMut,
    /// Each with the time of its arrival, so that the lag is constant. The end queues like an event.
    queue: VecDeque<(Instant, Item, Option<Receipt>)>,
    over: bool,
}

impl Events {
    async fn next(&mut self) -> Item {
        while !self.over {
            let (delay, held, interruption) = {
                let flow = self.valve.flow.borrow_and_update();
                if !flow.held || self.queue.is_empty() {
                    self.valve.dripped = flow.drips;
                }
                (
                    flow.delay,
                    flow.held && self.valve.dripped == flow.drips,
                    flow.interruptions.get(self.valve.obeyed).copied(),
                )
            };
            if let Some(interruption) = interruption {
                self.valve.obeyed += 1;
                self.upstream = None;
                self.queue.clear();
                self.over = interruption != Interruption::Silence;
                match interruption {
                    Interruption::Silence | Interruption::End => continue,
                    Interruption::Cut => return Some(Err(reply::cut())),
                    Interruption::Expire => return self.encoding.expired().map(Ok),
                }
            }

            let due = self
                .queue
                .front()
                .filter(|_| !held)
                .and_then(|(arrived, ..)| arrived.checked_add(delay));
            if due.is_some_and(|due| due <= Instant::now()) {
                let (_, item, receipt) = self.queue.pop_front()?;
                self.valve.dripped = self.valve.flow.borrow().drips.min(self.valve.dripped + 1);
                receipt.inspect(Receipt::deliver);
                return item;
            }
            tokio::select! {
                biased;
                changed = self.valve.flow.changed() => changed.ok()?,
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                chunk = read(&mut self.upstream) => self.receive(chunk),
            }
        }
        None
    }

    fn receive(&mut self, chunk: Item) {
        let now = Instant::now();
        let Some(Ok(chunk)) = chunk else {
            self.upstream = None;
            return self.queue.push_back((now, chunk, None));
        };
        self.buffer.extend_from_slice(&chunk);
        while let Some(event) = self.encoding.next_event(&mut self.buffer) {
            let receipt =
                self.valve.tap.as_ref().map(|tap| tap.note(self.encoding.describe(&event)));
            self.queue.push_back((now, Some(Ok(event)), receipt));
        }
    }
}

async fn read(upstream: &mut Option<Body>) -> Item {
    let Some(body) = upstream else { return std::future::pending().await };
    Some(body.frame().await?.map(|frame| frame.into_data().unwrap_or_default()))
}
