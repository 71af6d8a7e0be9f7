//! What lasts as long as the process: the engine under its lock, the settings and the clock.

mod fence;
mod recent_events;
mod term;

use std::{collections::HashMap, sync::Arc, time::Duration};

use fastrand::Rng;
use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task,
    time::{Instant, timeout},
};

pub use self::recent_events::DELETED;
pub use self::{fence::Fence, recent_events::RecentEvents, term::Term};
use crate::{
    Settings,
    engine::{Behind, Cache, ControllerId, Engine, Question, Stage, StoreView, backoff},
    object::source::AnySource,
};

/// The wall clock. Pauses and deadlines use Tokio's clock, which a test can stop.
pub type Clock = Box<dyn Fn() -> Timestamp + Send + Sync>;

/// How long a relay's reader is waited for, before its progress is checked.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Hub {
    locked: Mutex<Locked>,
    settings: Mutex<Arc<Settings>>,
    clock: Clock,
    /// The field manager of writes that name none.
    pub program: String,
    pub events: RecentEvents,
    /// Says that the engine has something in [`Engine::changed`].
    pub changed: Notify,
}

struct Locked {
    engine: Engine,
    has_work: HashMap<ControllerId, Arc<Notify>>,
}

impl Hub {
    pub fn new(program: &str, clock: Clock, random: Rng) -> Self {
        Self {
            locked: Mutex::new(Locked { engine: Engine::new(random), has_work: HashMap::new() }),
            settings: Mutex::default(),
            clock,
            program: program.into(),
            events: RecentEvents::default(),
            changed: Notify::new(),
        }
    }

    /// Runs one step of the engine, and rouses the tasks for which it made work.
    pub fn with<T>(&self, step: impl FnOnce(&mut Engine) -> T) -> T {
        let Locked { engine, has_work } = &mut *self.locked.lock();
        let result = step(engine);
        engine.take_roused().filter_map(|id| has_work.get(&id)).for_each(|work| work.notify_one());
        if !engine.changed.is_empty() {
            self.changed.notify_one();
        }
        result
    }

    /// Decodes, outside the lock, what asking this question of a lazy column would decode under it.
    pub fn prepare(&self, view: &StoreView, question: &Question) {
        for stage in Stage::ALL {
            let chores = self.with(|engine| {
                let cache = engine
                    .caches
                    .get_mut(view.cache)
                    .filter(|cache| cache.has_filled(view.column))?;
                let Cache { store, readers, .. } = cache;
                Some(readers.before_asking(store, question, stage))
            });
            chores.into_iter().flatten().for_each(|chore| chore.run());
        }
    }

    /// Waits until the readers of the chosen relays have dealt with all that their stores hold now.
    pub async fn until_relayed(&self, is_chosen: impl Fn(ControllerId, &AnySource) -> bool) {
        let waits = self.with(|engine| {
            let chosen = engine.relays().filter(|(id, source, _)| is_chosen(*id, source));
            let chosen = Vec::from_iter(chosen.map(|(id, ..)| id));
            Vec::from_iter(
                chosen.into_iter().filter_map(|id| engine.relay_behind(id, task::try_id())),
            )
        });
        let wait = |mut behind: Behind| async move {
            let Some(mut caught_up) = behind.caught_up.take() else {
                // The reader is the caller, or another branch of its task. Two yields give each branch a turn.
                loop {
                    task::yield_now().await;
                    task::yield_now().await;
                    if !self.with(|engine| engine.is_catching_up(&mut behind)) {
                        return;
                    }
                }
            };
            while timeout(LONGEST_PAUSE, &mut caught_up).await.is_err() {
                if let Some(kind) =
                    self.with(|engine| engine.give_up_if_slow(&mut behind, Instant::now()))
                {
                    tracing::warn!(
                        kind,
                        "a watcher's stream is read slowly, so it lags this process's writes"
                    );
                }
            }
        };
        join_all(waits.into_iter().map(wait)).await;
    }

    /// What is notified from now on, whenever the engine rouses this controller.
    pub fn work_of(&self, controller: ControllerId) -> Arc<Notify> {
        self.locked.lock().has_work.entry(controller).or_default().clone()
    }

    pub fn remove_controller(&self, controller: ControllerId) {
        self.locked.lock().has_work.remove(&controller);
        self.with(|engine| engine.remove_controller(controller));
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    pub fn configure(&self, settings: Settings) {
        *self.settings.lock() = Arc::new(settings);
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub fn random<T>(&self, draw: impl FnOnce(&mut Rng) -> T) -> T {
        draw(&mut self.locked.lock().engine.random)
    }

    /// See [`backoff`].
    pub fn backoff(&self, failures: u32, first: Duration, longest: Duration) -> Duration {
        self.random(|random| backoff(failures, first, longest, random))
    }
}
