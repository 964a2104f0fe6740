//! Leasing what can be sent now, and reading it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use penstock_core::delivery::Terms;
use penstock_core::flow::Micros;

use super::{Awaiting, Driver, STORE_RETRY, micros};
use crate::base::error::Result;
use crate::base::message::Delivery;
use crate::consume::Leased;
use crate::push::job;
use crate::push::memory::weight;

/// How far a load may exceed twice the size that was expected of it.
const SLACK_BYTES: usize = 256 << 10;

pub(super) struct Fetched {
    leased: Leased,
    leased_at: Micros,
    is_picked: bool,
}

impl Driver {
    pub(super) fn terms(&self) -> Terms {
        Terms { term: None, is_self_timed: true, is_remote: self.receiver.is_remote() }
    }

    /// Leases up to `most` messages, as far as they fit in memory.
    pub(super) fn fetch(&mut self, most: usize) -> Awaiting {
        let free_bytes = self.memory.free_bytes();
        let message_bytes = self.subscription.message_bytes.load(Ordering::Relaxed);
        let fitting = free_bytes / weight(message_bytes);
        // One message may always go, so that no subscription can stop another.
        if fitting < self.target.batch.min(most) && self.in_flight > 0 {
            return Awaiting::Nothing;
        }
        let leased =
            self.consumer.lease(&self.subscription, most.min(fitting.max(1)), self.terms());
        if leased.is_empty() {
            return Awaiting::Messages;
        }
        let limit_bytes = (2 * leased.len() * message_bytes + SLACK_BYTES).min(free_bytes / 2);
        self.memory.reserve(leased.len() * weight(message_bytes));
        self.load(std::future::ready(leased), limit_bytes, false)
    }

    pub(super) fn load(
        &mut self,
        leasing: impl Future<Output = Leased> + Send + 'static,
        limit_bytes: usize,
        is_picked: bool,
    ) -> Awaiting {
        let (consumer, began) = (Arc::clone(&self.consumer), self.began);
        self.loading = Some(Box::pin(async move {
            let mut leased = leasing.await;
            let leased_at = micros(began.elapsed());
            leased.load(&consumer, limit_bytes.max(1), None).await?;
            Ok(Fetched { leased, leased_at, is_picked })
        }));
        Awaiting::Nothing
    }

    pub(super) fn stop_loading(&mut self) {
        self.loading = None;
        self.memory.reserve(0);
    }

    /// Queues what has been loaded.
    pub(super) fn take_in(&mut self, loaded: Result<Fetched>) {
        self.stop_loading();
        let Fetched { leased, leased_at, is_picked } = match loaded {
            Ok(fetched) => fetched,
            Err(error) => {
                tracing::warn!(subscription = self.subscription.name, "cannot deliver: {error}");
                return self.flow.shut_until(self.now() + STORE_RETRY);
            }
        };
        // A request that hangs must not keep the rest of its messages' batches in memory.
        let detach = |it: Delivery| Delivery { message: it.message.detached(), ..it };
        let deliveries: Vec<_> = leased.hand_over(&self.consumer).into_iter().map(detach).collect();
        let load_time = self.now() - leased_at;
        for mut job in job::pack(deliveries, self.target.batch, |it| self.has_failed(it)) {
            if self.receiver.can_reload() && !self.memory.fits(&job) {
                job.unload();
            }
            self.memory.hold(&job);
            job.load_time = load_time;
            job.is_picked = is_picked;
            self.queue.push_back(job);
        }
    }
}
