//! The engine behind [`Bus`](crate::Bus).
//!
//! A message goes through [`publish`] to its topic's log, is routed by its [`partition`]'s state
//! machine, and leaves through [`consume`]. What the machines decide is stored by [`commit`].
//! When a bus is several nodes, [`cluster`] decides which partitions this one runs.

mod backup;
mod browse;
mod budget;
mod cache;
mod catalog;
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
mod cluster;
mod commit;
mod consume;
mod dead_letters;
mod events;
mod gauges;
mod intake;
mod keyspace;
mod lifecycle;
mod matching;
mod meters;
mod numbering;
mod ownership;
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

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use penstock_core::api::{Error, Result};
use penstock_core::delivery::Revision;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

pub(crate) use cluster::Membership;
pub use consume::Worker;
pub use intake::{Purpose, Reservation};
pub(crate) use lifecycle::Setup;
pub(crate) use publish::Shape;
pub use readings::{Readings, SubscriptionReading, TopicReading};
pub(crate) use salvage::examine;
pub use salvage::{CheckReport, Loss};
pub(crate) use services::Stores;
pub(crate) use tokens::Token;

use crate::store::Epoch;
use crate::webhook::TargetGuard;
use catalog::Catalog;
use cluster::Cluster;
use commit::Counts;
use dead_letters::Groups;
use intake::Intake;
use services::Services;

pub(crate) struct Engine {
    me: Weak<Self>,
    cluster: Option<Cluster>,
    /// The epoch of every partition of a bus that has one node.
    lone_epoch: Epoch,
    pub services: Arc<Services>,
    pub max_message_bytes: usize,
    target_guard: TargetGuard,
    pub intake: Intake,
    catalog: RwLock<Catalog>,
    /// Held while a change of settings is worked out, which may wait on other nodes.
    changing: tokio::sync::Mutex<()>,
    /// Held while lanes change, partitions come or go, or retention runs. It waits on no other node.
    admin: tokio::sync::Mutex<()>,
    /// Taken while a backup is.
    backup_turn: Arc<tokio::sync::Semaphore>,
    /// What new batches are stamped with. It moves only after every partition knows the change.
    revision: watch::Sender<Revision>,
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
    fn handle_on_self(&self) -> Result<Arc<Self>> {
        self.me.upgrade().ok_or_else(services::closed)
    }

    fn revision(&self) -> Revision {
        *self.revision.borrow()
    }

    /// Runs work to its end even if the caller is dropped, so that none is left half made.
    async fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let outcome = self.services.tasks.spawn(work).await;
        outcome
            .unwrap_or_else(|error| Err(Error::unavailable(format!("the change failed: {error}"))))
    }

    /// Makes an actor's change in that way, and then tells any other nodes of it.
    pub async fn to_completion<T: Send + 'static>(
        &self,
        actor: Arc<str>,
        change: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let before = self.revision();
        let outcome = self.detached(events::ACTOR.scope(actor, change)).await;
        if self.revision() != before {
            self.spread_settings().await;
        }
        outcome
    }

    /// Whether the bus can store.
    pub fn readiness(&self) -> Result<()> {
        let is_leaving = self.cluster.as_ref().is_some_and(Cluster::is_leaving);
        if self.services.draining.is_cancelled() || is_leaving {
            return Err(services::closed());
        }
        self.check_touch().and_then(|()| self.services.commits.health())
    }
}
