//! The engine behind [`Bus`](crate::Bus).
//!
//! A message goes through [`publish`] to its topic's log, is routed by its [`partition`]'s state
//! machine, and leaves through [`consume`]. What the machines decide is stored by [`commit`].

mod backup;
mod browse;
mod budget;
mod cache;
mod catalog;
mod commit;
mod consume;
mod dead_letters;
mod events;
mod intake;
mod keyspace;
mod matching;
mod meters;
mod partition;
mod pressure;
mod publish;
mod readings;
mod replay;
mod retention;
mod salvage;
mod sealing;
mod services;
mod stats;
mod subscription;
mod timeline;
mod tokens;
mod topic;
mod topic_log;
mod trace;
mod upkeep;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use penstock_core::api::{Error, Result};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use consume::Worker;
pub use intake::{Purpose, Reservation};
pub(crate) use publish::Shape;
pub use readings::{Readings, SubscriptionReading, TopicReading};
pub(crate) use salvage::examine;
pub use salvage::{CheckReport, Loss};
pub(crate) use services::Stores;
pub(crate) use tokens::Token;

use crate::clock::Clock;
use crate::scratch::Scratch;
use crate::seal::{Key, Sealer};
use crate::webhook::TargetGuard;
use budget::Budget;
use cache::BatchCache;
use catalog::Catalog;
use commit::{CommitQueue, Counts};
use dead_letters::Groups;
use events::Events;
use intake::Intake;
use services::Services;

/// How long closing waits for webhooks and handlers to finish their messages.
const DRAIN_TIME: Duration = Duration::from_secs(10);

pub(crate) struct Setup {
    pub stores: Stores,
    pub root_key: Key,
    pub clock: Clock,
    /// Where temporary files go.
    pub scratch_folder: PathBuf,
    pub memory_budget: usize,
    pub max_message_bytes: usize,
    pub target_guard: TargetGuard,
}

pub(crate) struct Engine {
    pub services: Arc<Services>,
    pub max_message_bytes: usize,
    target_guard: TargetGuard,
    pub intake: Intake,
    catalog: RwLock<Catalog>,
    /// Held while settings change, or retention runs.
    admin: tokio::sync::Mutex<()>,
    /// Taken while a backup is.
    backup_turn: Arc<tokio::sync::Semaphore>,
    /// What new batches are stamped with. It moves only after every partition knows the change.
    revision: AtomicU64,
    counts: Mutex<Counts>,
    groups: Mutex<Groups>,
    /// Held exclusively while dead letters are published elsewhere and then dropped.
    redirecting: tokio::sync::RwLock<()>,
    notices: events::notices::Notices,
    tokens: RwLock<tokens::Tokens>,
    /// The drivers of webhooks and in-process handlers.
    workers: TaskTracker,
    /// What they hold of the budget.
    pushed_bytes: AtomicUsize,
}

impl Engine {
    pub async fn open(setup: Setup) -> Result<Arc<Self>> {
        let meta = catalog::Meta::claim(setup.stores.state.as_ref()).await?;
        let budget = Budget { total_bytes: setup.memory_budget };
        let clock = timeline::resume(setup.clock, setup.stores.state.as_ref()).await?;
        let (clock, commits) = (Arc::new(clock), Arc::new(CommitQueue::default()));
        let root = Sealer::new(setup.root_key);
        let (state, sealer) = (setup.stores.state.as_ref(), root.derive("events"));
        let events = Events::open(state, sealer, Arc::clone(&clock), Arc::clone(&commits)).await?;
        let services = Arc::new(Services {
            stores: RwLock::new(Some(setup.stores)),
            epoch: meta.epoch,
            root,
            clock,
            events,
            budget,
            cache: BatchCache::new(budget.cache_bytes()),
            scratch: Scratch::new(setup.scratch_folder, budget.scratch_bytes()),
            commits,
            pressure: pressure::PressureWatch::default(),
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        let engine = Arc::new(Self {
            counts: Mutex::new(Counts::load(&services).await?),
            groups: Mutex::new(Groups::load(&services).await?),
            tokens: RwLock::new(tokens::Tokens::load(&services).await?),
            services,
            max_message_bytes: setup.max_message_bytes,
            target_guard: setup.target_guard,
            intake: Intake::new(budget),
            redirecting: tokio::sync::RwLock::default(),
            notices: events::notices::Notices::default(),
            catalog: RwLock::default(),
            admin: tokio::sync::Mutex::default(),
            backup_turn: Arc::new(tokio::sync::Semaphore::new(1)),
            revision: AtomicU64::new(meta.revision),
            workers: TaskTracker::new(),
            pushed_bytes: AtomicUsize::new(0),
        });
        // If opening fails or is dropped, this ends the tasks that it has started.
        let stop = engine.services.stopped.clone().drop_guard();
        if let Err(error) = engine.load_catalog().await {
            engine.stop().await;
            return Err(error);
        }
        engine.services.spawn(commit::run(Arc::clone(&engine)));
        engine.services.spawn(upkeep::run(Arc::clone(&engine)));
        engine.services.spawn(pressure::run(Arc::clone(&engine)));
        engine.catalog.read().subscriptions.values().for_each(|it| engine.follow_webhook(it));
        engine.services.spawn(dead_letters::reprocessor::run(Arc::clone(&engine)));
        engine.services.spawn(events::notices::run(Arc::clone(&engine)));
        engine.resume_replays();
        stop.disarm();
        Ok(engine)
    }

    /// Runs a change to its end even if the caller is dropped, so that none is left half made.
    pub async fn to_completion<T: Send + 'static>(
        &self,
        actor: Arc<str>,
        change: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let outcome = self.services.tasks.spawn(events::ACTOR.scope(actor, change)).await;
        outcome
            .unwrap_or_else(|error| Err(Error::unavailable(format!("the change failed: {error}"))))
    }

    /// Whether the bus can store.
    pub fn readiness(&self) -> Result<()> {
        if self.services.draining.is_cancelled() {
            return Err(services::closed());
        }
        self.services.commits.health()
    }

    pub async fn close(&self) -> Result<()> {
        if self.services.stopped.is_cancelled() {
            // An earlier call may have been dropped, or may still be at work.
            self.stop().await;
            return Ok(());
        }
        self.services.draining.cancel();
        self.workers.close();
        // A handler that outlasts this loses its lease, at no cost in attempts.
        let _ = tokio::time::timeout(DRAIN_TIME, self.workers.wait()).await;
        self.services.events.release_repeats(true);
        timeline::note_step(&self.services).await;
        let stored = self.services.flush().await;
        self.stop().await;
        stored
    }

    async fn stop(&self) {
        self.services.draining.cancel();
        self.services.stopped.cancel();
        self.services.tasks.close();
        self.services.tasks.wait().await;
        let stores = self.services.stores.write().take();
        // Closing a store joins its threads.
        self.services.tasks.spawn_blocking(move || drop(stores));
        self.services.tasks.wait().await;
    }
}
