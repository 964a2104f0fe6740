//! Pushing a subscription's messages to a webhook or an in-process handler.

mod driver;
mod handler;
mod indicators;
mod job;
mod memory;
mod receiver;
mod sockets;
#[cfg(test)]
mod tests;
mod unloaded;
mod webhook;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt::Display;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use penstock_core::api::ErrorKind;
use penstock_core::delivery::LaneId;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use handler::Worker;

use driver::Driver;
use handler::Handler;
use memory::Pool;
use receiver::Receiver;
use webhook::Webhook;

use crate::base::error::{Error, Result};
use crate::base::fair_pool::FairPool;
use crate::base::message::Delivery;
use crate::base::services::Services;
use crate::consume::Consumer;
use crate::placement::Placement;
use crate::runtime::events::Events;
use crate::runtime::partition::CommitQueue;
use crate::runtime::subscription::Subscription;
use crate::stats::Stats;

/// What a driver needs of the settings, when its receiver says that it wants no more.
#[async_trait]
pub(crate) trait Pauser: Send + Sync {
    async fn pause(self: Arc<Self>, subscription: &str, reason: &str) -> Result<()>;
}

pub(crate) struct Pusher {
    services: Arc<Services>,
    commits: Arc<CommitQueue>,
    events: Arc<Events>,
    placement: Arc<dyn Placement>,
    stats: Arc<Stats>,
    consumer: Arc<Consumer>,
    memory: Arc<Pool>,
    webhook: Arc<Webhook>,
    drivers: TaskTracker,
    /// What stops the driver of each subscription that has a webhook.
    webhooks: Mutex<HashMap<LaneId, CancellationToken>>,
}

impl Pusher {
    pub fn new(consumer: Arc<Consumer>, commits: Arc<CommitQueue>, events: Arc<Events>) -> Self {
        Self {
            services: Arc::clone(&consumer.services),
            placement: Arc::clone(&consumer.router.placement),
            stats: Arc::clone(&consumer.stats),
            memory: Arc::new(Pool::new(consumer.services.budget.push_bytes())),
            webhook: Arc::new(Webhook {
                catalog: Arc::clone(&consumer.catalog),
                memory: FairPool::new(consumer.services.budget.unloaded_push_bytes(), 0),
            }),
            commits,
            events,
            consumer,
            drivers: TaskTracker::new(),
            webhooks: Mutex::default(),
        }
    }

    /// Starts a driver for an in-process handler. If there is no subscription, the worker has ended
    /// with that error.
    pub fn start_handler<H, F, E>(
        self: &Arc<Self>,
        subscription: Result<Arc<Subscription>>,
        handler: H,
        pauser: Arc<dyn Pauser>,
    ) -> Worker
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display + 'static,
    {
        let stop = self.services.tasks.draining.child_token();
        let log = |error: &Error| tracing::error!("a handler has stopped: {error}");
        let task = self.start(subscription, Arc::new(Handler(handler)), pauser, stop.clone(), log);
        Worker { stop, task }
    }

    /// Starts a subscription's driver if it has gained a webhook, or stops it if it has lost one.
    pub fn follow_webhook(
        self: &Arc<Self>,
        subscription: &Arc<Subscription>,
        pauser: Arc<dyn Pauser>,
    ) {
        if subscription.config().endpoint().is_none() {
            return self.stop_webhook(subscription.id);
        }
        if let Entry::Vacant(entry) = self.webhooks.lock().entry(subscription.id) {
            let stop = entry.insert(self.services.tasks.draining.child_token()).clone();
            let log = |error: &Error| {
                if error.kind() != ErrorKind::NotFound {
                    tracing::error!("a webhook has stopped: {error}");
                }
            };
            self.start(Ok(Arc::clone(subscription)), self.webhook.clone(), pauser, stop, log);
        }
    }

    pub fn stop_webhook(&self, subscription: LaneId) {
        if let Some(stop) = self.webhooks.lock().remove(&subscription) {
            stop.cancel();
        }
    }

    /// Waits until every driver has finished its requests. The bus must be draining.
    pub async fn until_drained(&self) {
        self.drivers.close();
        self.drivers.wait().await;
    }

    fn start(
        self: &Arc<Self>,
        subscription: Result<Arc<Subscription>>,
        receiver: Arc<dyn Receiver>,
        pauser: Arc<dyn Pauser>,
        stop: CancellationToken,
        log_error: fn(&Error),
    ) -> JoinHandle<Result<()>> {
        let pusher = Arc::clone(self);
        let drive = Box::pin(async move {
            let ended = Driver::new(&pusher, subscription?, receiver, pauser)?.run(stop).await;
            ended.and(pusher.commits.flush().await)
        });
        let tasks = Arc::clone(&self.services.tasks);
        self.drivers.spawn(async move {
            let drive = tasks.supervise("a push driver", drive);
            match tasks.stopped.run_until_cancelled(drive).await {
                Some(outcome) => outcome.flatten().inspect_err(log_error),
                None => tasks.ensure_not_failed(),
            }
        })
    }
}
