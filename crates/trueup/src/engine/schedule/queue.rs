//! When each key of one controller runs.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use fastrand::Rng;
use hashbrown::HashMap;
use tokio::{sync::oneshot, time::Instant};

use super::pacing::{Pacing, Window, after};
use super::turns::{Position, Tenant, Turns};
use crate::engine::{KeyId, backoff};

/// While both lanes have keys, one start in this many goes to the start-up lane.
const STARTUP_SHARE: u64 = 4;
/// How many passes in a row a key may cause by itself before it is slowed down.
const FREE_RUN: u32 = 100;
/// Nothing says when a quota has room again, so a key that one refused asks this often.
const QUOTA_RETRIES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(3)];
/// When many keys wait for quota, they ask less often: together, once in this time.
const QUOTA_PACE: Duration = Duration::from_millis(100);
/// A timer can shorten a failing key's backoff to this, and no further.
const SOONEST_RETRY: Duration = Duration::from_millis(250);

pub struct Queue {
    pacing: Pacing,
    window: Window,
    slots: HashMap<KeyId, Slot>,
    /// The keys that may run: those that something has woken, and those of the start-up.
    ready: [Turns; 2],
    /// Keys that are ready, but whose sources are not.
    held: BTreeMap<Position, KeyId>,
    timers: BTreeSet<(Instant, KeyId)>,
    tickets: u64,
    starts: u64,
    running: usize,
    /// How many passes each tenant has running, if any.
    busy: HashMap<Tenant, usize>,
    /// How many running passes wait for a member cluster or a list, and so hold no worker.
    stalled: usize,
    /// Those that want a worker back. Dropping one's sender lets it go on.
    returning: VecDeque<(KeyId, oneshot::Sender<()>)>,
    /// How many keys wait for quota.
    over_quota: u32,
    random: Rng,
}

/// From the most urgent to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Someone has changed or deleted a child. A tenant's repairs take turns with its other work.
    Repair,
    Live,
    Startup,
}

/// What a key's timer was set for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    Retry,
    Requeue,
}

/// How a pass ended.
#[derive(Clone, Copy, Default)]
pub struct Ending {
    pub failed: bool,
    /// A quota refused one of its writes.
    pub over_quota: bool,
    /// The latest that the next pass may start, even after a failure.
    pub requeue: Option<Duration>,
    /// The soonest that it may start, whatever wakes the key.
    pub rest: Duration,
    /// The key's own writes outdated its reads.
    pub outdated: bool,
    /// It gave up its worker.
    pub stalled: bool,
}

pub struct Start {
    pub key: KeyId,
    pub timer: Option<Timer>,
    pub waited: Duration,
}

#[derive(Default)]
struct Slot {
    tenant: Tenant,
    state: State,
    timer: Option<Timer>,
    not_before: Option<Instant>,
    /// The time that an earlier pass asked for, which only a successful one cancels.
    due: Option<Instant>,
    over_quota: bool,
    /// The number of failures in a row, and the time of the first.
    failing: Option<(u32, Instant)>,
    /// The number of passes in a row that the key itself has caused.
    run: u32,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Idle,
    Waiting(Instant),
    Ready {
        lane: Lane,
        position: Position,
        since: Instant,
    },
    Running {
        woken: Option<Lane>,
    },
}

impl Queue {
    pub fn new(pacing: Pacing, random: Rng) -> Self {
        let (slots, ready, held, timers, tickets, starts, running, stalled, over_quota) =
            Default::default();
        Self {
            pacing,
            window: Window::new(pacing.rate),
            slots,
            ready,
            held,
            timers,
            tickets,
            starts,
            running,
            busy: HashMap::new(),
            stalled,
            returning: VecDeque::new(),
            over_quota,
            random,
        }
    }

    /// Says whom a new key takes its turns with.
    pub fn add(&mut self, key: KeyId, tenant: Tenant) {
        self.slots.entry(key).or_default().tenant = tenant;
    }

    /// Asks for a pass, on behalf of anyone but the key itself. This cuts a backoff short.
    /// Returns whether there is a new key to start or a new deadline.
    pub fn wake(&mut self, key: KeyId, lane: Lane, now: Instant) -> bool {
        let before = (self.tickets, self.deadline());
        let slot = self.slots.entry(key).or_default();
        slot.run = 0;
        match slot.state {
            State::Running { ref mut woken, .. } => {
                *woken = Some(lane.min(woken.unwrap_or(Lane::Live)))
            }
            State::Ready { lane: current, .. } if current <= lane => {}
            State::Ready { .. } => self.schedule(key, lane, now, now),
            State::Idle | State::Waiting(_) => {
                slot.timer = None;
                self.schedule(key, lane, now, now);
            }
        }
        before != (self.tickets, self.deadline())
    }

    /// The key that [`start`](Self::start) would take.
    pub fn next(&mut self, now: Instant) -> Option<KeyId> {
        while let Some(&(at, key)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.schedule(key, Lane::Live, at, now);
        }
        let (Pacing { concurrency, spare, .. }, working) =
            (self.pacing, self.running - self.stalled);
        let [live, startup] = self.ready.each_ref().map(Turns::first);
        if !self.window.is_open(now) || working - self.returning.len() >= concurrency + spare {
            None
        } else if working >= concurrency {
            // Others' slow passes must not keep a tenant that has none running from starting one.
            self.ready[Lane::Live.line()]
                .soon()
                .find(|key| !self.busy.contains_key(&self.slots[key].tenant))
        } else if self.starts % STARTUP_SHARE == STARTUP_SHARE - 1 {
            startup.or(live)
        } else {
            live.or(startup)
        }
    }

    /// Sets a ready key aside, or with `false` gives it back its place.
    pub fn hold(&mut self, key: KeyId, is_held: bool) {
        if let Some(&Slot { state: State::Ready { lane, position, .. }, .. }) = self.slots.get(&key)
        {
            let (ready, held) = (&mut self.ready[lane.line()].keys, &mut self.held);
            let (from, to) = if is_held { (ready, held) } else { (held, ready) };
            to.extend(from.remove_entry(&position));
        }
    }

    /// Frees a running pass's worker. Its [`Ending`] must say so.
    pub fn stall(&mut self, key: KeyId) {
        self.stalled += 1;
        self.pass_worker_on(key);
    }

    /// Undoes that. This completes when the pass has a worker. A tenant's only pass goes first.
    pub fn resume(&mut self, key: KeyId) -> oneshot::Receiver<()> {
        let (waiter, has_worker) = oneshot::channel();
        if self.running - self.stalled >= self.pacing.concurrency {
            match self.slots.get(&key).and_then(|slot| self.busy.get(&slot.tenant)) {
                Some(1) => self.returning.push_front((key, waiter)),
                _ => self.returning.push_back((key, waiter)),
            }
        }
        self.stalled -= 1;
        has_worker
    }

    fn pass_worker_on(&mut self, from: KeyId) {
        self.returning.retain(|(key, _)| *key != from);
        if self.running - self.stalled - self.returning.len() < self.pacing.concurrency {
            self.returning.pop_front();
        }
    }

    pub fn start(&mut self, now: Instant) -> Option<Start> {
        let key = self.next(now)?;
        self.unschedule(key, true);
        self.window.admit(now);
        self.starts += 1;
        self.running += 1;
        let slot = self.slots.get_mut(&key)?;
        let waited =
            if let State::Ready { since, .. } = slot.state { now - since } else { Duration::ZERO };
        slot.state = State::Running { woken: None };
        *self.busy.entry(slot.tenant).or_default() += 1;
        slot.not_before = Some(after(now, self.pacing.min_interval));
        slot.due.take_if(|due| *due <= now);
        Some(Start { key, timer: slot.timer.take(), waited })
    }

    /// Ends a pass. Returns `true` when the key has begun to be slowed down for waking itself.
    pub fn finish(&mut self, key: KeyId, ending: Ending, now: Instant) -> bool {
        self.running -= 1;
        self.stalled -= usize::from(ending.stalled);
        self.pass_worker_on(key);
        let Some(slot) = self.slots.get_mut(&key) else { return false };
        let woken = if let State::Running { woken } = std::mem::take(&mut slot.state) {
            woken
        } else {
            None
        };
        _ = self
            .busy
            .entry(slot.tenant)
            .and_replace_entry_with(|_, passes| (passes > 1).then(|| passes - 1));
        let (failures, since) = slot.failing.take().unwrap_or((0, now));
        slot.failing = ending.failed.then_some((failures.saturating_add(1), since));
        slot.not_before = slot.not_before.max(Some(after(now, ending.rest)));
        let asked = ending.requeue.map(|delay| after(now, delay));
        slot.due = slot.due.filter(|_| ending.failed).into_iter().chain(asked).min();
        self.over_quota -= u32::from(slot.over_quota);
        slot.over_quota = ending.failed && ending.over_quota;
        self.over_quota += u32::from(slot.over_quota);
        let run = std::mem::take(&mut slot.run);
        let pause = if woken.is_some() {
            Some(Duration::ZERO)
        } else if ending.failed {
            let [first, longest] = match QUOTA_RETRIES {
                [first, longest] if slot.over_quota => {
                    [first, longest.max(QUOTA_PACE * self.over_quota)]
                }
                // A burst of wake-ups, each of which fails, must not push the next retry far away.
                _ => [
                    self.pacing.first_backoff,
                    self.pacing.first_backoff.saturating_add(now - since),
                ],
            };
            let longest = longest.min(self.pacing.max_backoff);
            let retry = backoff(failures.saturating_add(1), first, longest, &mut self.random);
            slot.timer = Some(Timer::Retry);
            Some(slot.due.map_or(retry, |due| retry.min((due - now).max(SOONEST_RETRY))))
        } else if ending.outdated || ending.requeue == Some(Duration::ZERO) {
            slot.timer = (!ending.outdated).then_some(Timer::Requeue);
            slot.run = run.saturating_add(1);
            Some(Duration::from_millis(slot.run.saturating_sub(FREE_RUN).min(1000).into()))
        } else {
            slot.timer = ending.requeue.map(|_| Timer::Requeue);
            ending.requeue
        };
        let slowed = slot.run == FREE_RUN + 1;
        if let Some(pause) = pause {
            self.schedule(key, woken.unwrap_or(Lane::Live), after(now, pause), now);
        }
        slowed
    }

    /// Forgets a key that isn't running.
    pub fn remove(&mut self, key: KeyId) {
        self.unschedule(key, false);
        self.over_quota -= self.slots.remove(&key).map_or(0, |slot| slot.over_quota.into());
    }

    /// When [`start`](Self::start) may next have something new to say without any other input.
    pub fn deadline(&self) -> Option<Instant> {
        let opening =
            self.window.opening().filter(|_| self.ready.iter().any(|lane| !lane.keys.is_empty()));
        self.timers.first().map(|(at, _)| *at).into_iter().chain(opening).min()
    }

    /// How many keys are ready: woken ones, and those of the start-up.
    pub fn depths(&self) -> [usize; 2] {
        let mut depths = self.ready.each_ref().map(|line| line.keys.len());
        for slot in self.held.values().filter_map(|key| self.slots.get(key)) {
            if let State::Ready { lane, .. } = slot.state {
                depths[lane.line()] += 1;
            }
        }
        depths
    }

    pub fn running(&self) -> usize {
        self.running
    }

    /// How many times a key has become ready.
    pub fn adds(&self) -> u64 {
        self.tickets
    }

    fn schedule(&mut self, key: KeyId, lane: Lane, at: Instant, now: Instant) {
        self.unschedule(key, false);
        let slot = self.slots.entry(key).or_default();
        let at = slot.not_before.map_or(at, |soonest| at.max(soonest));
        if at > now {
            slot.state = State::Waiting(at);
            self.timers.insert((at, key));
        } else {
            self.tickets += 1;
            let position = self.ready[lane.line()].join(lane.party(slot.tenant), key, self.tickets);
            slot.state = State::Ready { lane, position, since: at };
        }
    }

    fn unschedule(&mut self, key: KeyId, starts: bool) {
        match self.slots.get(&key).map(|slot| (slot.state, slot.tenant)) {
            Some((State::Waiting(at), _)) => _ = self.timers.remove(&(at, key)),
            Some((State::Ready { lane, position, .. }, tenant)) => {
                self.ready[lane.line()].leave(lane.party(tenant), position, starts);
                self.held.remove(&position);
            }
            _ => {}
        }
    }
}

impl Lane {
    fn line(self) -> usize {
        usize::from(self == Self::Startup)
    }

    /// Whose turns a tenant's key takes in this lane.
    fn party(self, tenant: Tenant) -> Tenant {
        if self == Self::Repair { !tenant } else { tenant }
    }
}

#[cfg(test)]
mod tests;
