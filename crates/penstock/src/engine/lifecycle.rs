//! Opening an engine, starting its tasks, and closing it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use penstock_core::api::Result;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::budget::Budget;
use super::cache::BatchCache;
use super::cluster::{Cluster, Membership};
use super::commit::{self, CommitQueue, Counts};
use super::dead_letters::{self, Groups};
use super::events::{self, Events};
use super::intake::Intake;
use super::services::{Services, Stores};
use super::{Engine, catalog, pressure, replay, timeline, upkeep};
use crate::clock::Clock;
use crate::scratch::Scratch;
use crate::seal::{Key, Sealer};
use crate::store::roster::Seat;
use crate::webhook::TargetGuard;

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
    /// Set if other nodes share the stores.
    pub membership: Option<Membership>,
}

impl Engine {
    pub async fn open(setup: Setup) -> Result<Arc<Self>> {
        let state = setup.stores.state.as_ref();
        let (meta, shared_ms) = match &setup.membership {
            None => (catalog::Meta::claim(state).await?, None),
            Some(it) => (catalog::Meta::read(state).await?, Some(it.roster.now_ms().await?)),
        };
        let budget = Budget { total_bytes: setup.memory_budget };
        let clock = timeline::resume(setup.clock, state, shared_ms).await?;
        let (clock, commits) = (Arc::new(clock), Arc::new(CommitQueue::default()));
        let root = Sealer::new(setup.root_key);
        let events = Events::new(root.derive("events"), Arc::clone(&clock), Arc::clone(&commits));
        let services = Arc::new(Services {
            stores: RwLock::new(Some(setup.stores)),
            is_shared: setup.membership.is_some(),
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
        let engine = Arc::new_cyclic(|me| Self {
            me: me.clone(),
            cluster: setup.membership.map(Cluster::new),
            lone_epoch: meta.epoch,
            counts: Mutex::default(),
            groups: Mutex::default(),
            tokens: RwLock::default(),
            services,
            max_message_bytes: setup.max_message_bytes,
            target_guard: setup.target_guard,
            intake: Intake::new(budget),
            redirecting: tokio::sync::RwLock::default(),
            notices: events::notices::Notices::default(),
            catalog: RwLock::default(),
            changing: tokio::sync::Mutex::default(),

            admin: tokio::sync::Mutex::default(),
            backup_turn: Arc::new(tokio::sync::Semaphore::new(1)),
            revision: watch::Sender::default(),
            workers: TaskTracker::new(),
            pushed_bytes: AtomicUsize::new(0),
        });
        // If opening fails or is dropped, this ends the tasks that it has started.
        let stop = engine.services.stopped.clone().drop_guard();
        if let Err(error) = engine.start().await {
            engine.stop().await;
            return Err(error);
        }
        stop.disarm();
        Ok(engine)
    }

    async fn start(self: &Arc<Self>) -> Result<()> {
        if let Some(cluster) = &self.cluster {
            self.join(cluster).await?;
        } else {
            self.take_seat(0).await?;
            for id in self.services.log()?.topics().await? {
                self.remove_log_if_stray(id).await?;
            }
            self.services.spawn(commit::run(Arc::clone(self)));
            self.lead(&self.services.stopped);
        }
        self.services.spawn(upkeep::run(Arc::clone(self)));
        self.services.spawn(pressure::run(Arc::clone(self)));
        self.services.spawn(dead_letters::reprocessor::run(Arc::clone(self)));
        Ok(())
    }

    /// Loads the settings, and what was counted under a seat.
    pub(super) async fn take_seat(&self, seat: Seat) -> Result<()> {
        let services = &self.services;
        let (counts, groups) = (Counts::load(services, seat), Groups::load(services, seat));
        let (counts, groups) = (counts.await?, groups.await?);
        (*self.counts.lock(), *self.groups.lock()) = (counts, groups);
        services.events.take_seat(services, seat).await?;
        let _admin = self.admin.lock().await;
        self.reload_settings().await
    }

    /// Starts what only one node may do.
    pub(super) fn lead(self: &Arc<Self>, until: &CancellationToken) {
        self.services.spawn_until(until, events::notices::run(Arc::clone(self), until.clone()));
        self.services.spawn_until(until, replay::run_all(Arc::clone(self), until.clone()));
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
        if let Some(cluster) = &self.cluster {
            cluster.leave().await;
        }
        let stores = self.services.stores.write().take();
        if let Some(folder) = stores.as_ref().and_then(|stores| stores.folder.as_ref()) {
            // A file call goes on when its task is ended, and keeps the folder locked. The limit is
            // for a caller's future that is neither polled nor dropped.
            self.services.tasks.spawn(tokio::time::timeout(DRAIN_TIME, folder.unlocked()));
        }
        // Closing a store joins its threads.
        self.services.tasks.spawn_blocking(move || drop(stores));
        self.services.tasks.wait().await;
    }
}
