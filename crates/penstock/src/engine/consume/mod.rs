//! Consuming: leasing messages to workers, and taking in what they say of them.

mod forward;
mod handler;
mod leased;
mod push;
mod settle;
#[cfg(test)]
mod tests;
mod webhook;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use penstock_core::api::{Error, Pull, Pulled, Result, Settle};
use penstock_core::delivery::{LaneId, Millis};
use tokio::time::Instant;

pub(super) use forward::SettleLeases;
pub use handler::Worker;
use leased::Leased;
pub(crate) use push::{Pushing, ReceiverNews};

use super::Engine;
use super::matching::SubscriptionConfig;
use super::services::{closed, share_thread};
use super::subscription::Subscription;
use crate::message::Delivery;

/// How long a pull whose wait is over lets partitions finish reading what may be ready.
const CATCH_UP: Duration = Duration::from_millis(100);
/// About how much memory a pull may hold in stale receipts while it waits.
const WAITING_STALE_BYTES: usize = 64 << 10;

/// When a pull's wait ends: at once, if it has many stale receipts to report.
fn wait_until(deadline: Instant, stale: &[String]) -> Instant {
    let held: usize = stale.iter().map(|receipt| size_of::<String>() + receipt.len()).sum();
    if held > WAITING_STALE_BYTES { Instant::now() } else { deadline }
}

fn refuse_if_pushed(config: &SubscriptionConfig) -> Result<()> {
    if config.endpoint().is_none() {
        return Ok(());
    }
    let name = &config.record.name;
    Err(Error::conflict(format!(
        "subscription {name} has a webhook, so it cannot be pulled or handled"
    )))
}

impl Engine {
    pub(crate) async fn pull(&self, name: &str, pull: Pull) -> Result<Pulled<Delivery>> {
        share_thread().await;
        pull.validate()?;
        let subscription = self.subscription(name)?;
        refuse_if_pushed(&subscription.config())?;
        let deadline = Instant::now() + pull.wait;
        let mut acks = Settle::default();
        acks.ack = pull.ack;
        if let Some(cluster) = &self.cluster {
            let settled = Box::pin(self.settle_at_owners(&subscription, acks)).await?;
            let deadline = wait_until(deadline, &settled.stale);
            let next = Box::pin(self.take_anywhere(cluster, &subscription, pull.max, deadline));
            return Ok(Pulled::new(next.await?, settled.stale));
        }
        let (settled, unconfirmed) = self.apply_settle(&subscription, acks);
        // The acks go to disk while the next messages are found.
        let next = self.take(&subscription, pull.max, wait_until(deadline, &settled.stale));
        let (leased, ()) = tokio::try_join!(next, unconfirmed.confirm())?;
        Ok(Pulled::new(leased.map(Leased::hand_over).unwrap_or_default(), settled.stale))
    }

    /// Leases what this node has ready.
    pub(super) async fn take_here(
        &self,
        subscription: &Arc<Subscription>,
        most: usize,
    ) -> Result<Vec<Delivery>> {
        self.check_touch()?;
        let leased = self.take(subscription, most, Instant::now()).await?;
        Ok(leased.map(Leased::hand_over).unwrap_or_default())
    }

    /// Waits for messages and leases them. `None` means that time ran out, or the bus is draining.
    async fn take(
        &self,
        subscription: &Arc<Subscription>,
        most: usize,
        deadline: Instant,
    ) -> Result<Option<Leased>> {
        let mut last_try = false;
        loop {
            let mut leased = {
                let mut woken = pin!(subscription.wake.notified());
                woken.as_mut().enable();
                if subscription.is_deleted() {
                    return Err(Error::not_found("subscription", &subscription.name));
                }
                refuse_if_pushed(&subscription.config())?;
                if self.services.draining.is_cancelled() {
                    return if last_try { Ok(None) } else { Err(closed()) };
                }
                let leased = self.lease(subscription, most, None);
                if leased.is_empty() {
                    if last_try {
                        return Ok(None);
                    }
                    last_try = !self.wait(subscription, woken, deadline).await;
                    continue;
                }
                leased
            };
            leased.load(self, self.services.budget.reply_bytes()).await?;
            if !leased.is_empty() {
                return Ok(Some(leased));
            }
        }
    }

    /// Returns whether it was woken, and so should wait again if it finds nothing.
    async fn wait(
        &self,
        subscription: &Subscription,
        woken: impl Future<Output = ()>,
        deadline: Instant,
    ) -> bool {
        let woken = self.services.draining.run_until_cancelled(woken);
        if deadline > Instant::now()
            && let Ok(woken) = tokio::time::timeout_at(deadline, woken).await
        {
            return woken.is_some();
        }
        let _ = tokio::time::timeout(CATCH_UP, self.catch_up(subscription.id)).await;
        false
    }

    async fn catch_up(&self, lane: LaneId) {
        for topic in self.topics_of(lane) {
            topic.catch_up().await;
        }
    }

    fn lease(&self, subscription: &Arc<Subscription>, most: usize, term: Option<Millis>) -> Leased {
        let message_bytes = subscription.message_bytes.load(Ordering::Relaxed);
        let fitting = (self.services.budget.reply_bytes() / message_bytes).max(1);
        let mut leased = Leased::new(Arc::clone(subscription));
        let _leasing = subscription.leasing.lock();
        let room = if self.check_touch().is_ok() { subscription.room() } else { 0 };
        let mut wanted = most.min(fitting).min(room);
        while wanted > 0
            && let Some(partition) = subscription.next_ready()
        {
            let grants = partition.lease(subscription.id, wanted, term);
            wanted -= grants.len();
            leased.add(partition, grants);
        }
        // Only one worker was woken, so it passes on what it leaves.
        if room > 0 && subscription.status().has_ready && subscription.room() > 0 {
            subscription.wake.notify_one();
        }
        leased
    }
}
