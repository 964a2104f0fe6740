//! Leasing what can be sent now, and reading it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use penstock_core::delivery::Terms;
use penstock_core::flow::Micros;
use tokio::time::Instant;

use super::{Awaiting, Driver, STORE_RETRY};
use crate::base::error::Result;
use crate::base::message::Delivery;
use crate::consume::{CATCH_UP, Leased};
use crate::push::job;
use crate::push::memory::weight;

/// How many messages that have been tried are looked past, for one that has not.
const SEARCHED: usize = 1000;
/// How far a load may exceed twice the size that was expected of it.
const SLACK_BYTES: usize = 256 << 10;

pub(super) struct Fetched {
    leased: Leased,
    leased_at: Micros,
    is_least_tried: bool,
}

impl Driver {
    fn terms(&self) -> Terms {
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
        self.load(leased, limit_bytes, false)
    }

    /// Leases one message: one that has not been tried, or else the one tried longest ago.
    pub(super) async fn fetch_least_tried(&mut self) -> Awaiting {
        let is_full = self.in_flight > 0 && self.memory.free_bytes() == 0;
        if is_full {
            return Awaiting::Nothing;
        }
        if self.subscription.room() == 0 {
            return Awaiting::Messages;
        }
        // Each candidate stays leased meanwhile, which makes the machine offer the next.
        let mut candidates = Vec::new();
        let deadline = Instant::now() + CATCH_UP;
        let mut is_caught_up = true;
        while candidates.len() < SEARCHED {
            let Some(partition) = self.subscription.totals.next_ready() else {
                if is_caught_up {
                    break;
                }
                let catch_up = self.consumer.catch_up(self.subscription.id);
                let _ = tokio::time::timeout_at(deadline, catch_up).await;
                is_caught_up = true;
                continue;
            };
            let grants = {
                // One candidate will stay leased, so the first needs room, which may have shrunk.
                let _leasing = self.subscription.leasing.lock();
                let has_room = !candidates.is_empty() || self.subscription.room() > 0;
                let grants = partition.lease(self.subscription.id, has_room.into(), self.terms());
                if !has_room {
                    break;
                }
                grants
            };
            let Some(grant) = grants.first() else { continue };
            let position = partition.log.position(partition.number, grant.sequence);
            let tried = self.flow.last_tried(&position);
            let mut leased = Leased::new(Arc::clone(&self.subscription), self.terms());
            leased.add(partition, grants);
            candidates.push((tried, leased));
            if tried.is_none() {
                break;
            }
            is_caught_up = false;
        }
        match candidates.into_iter().min_by_key(|(tried, _)| *tried) {
            Some((_, leased)) => self.load(leased, 1, true),
            None => Awaiting::Messages,
        }
    }

    fn load(&mut self, mut leased: Leased, limit_bytes: usize, is_least_tried: bool) -> Awaiting {
        let consumer = Arc::clone(&self.consumer);
        let leased_at = self.now();
        self.loading = Some(Box::pin(async move {
            leased.load(&consumer, limit_bytes.max(1), None).await?;
            Ok(Fetched { leased, leased_at, is_least_tried })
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
        let Fetched { leased, leased_at, is_least_tried } = match loaded {
            Ok(fetched) => fetched,
            Err(error) => {
                tracing::warn!(subscription = self.subscription.name, "cannot deliver: {error}");
                return self.flow.shut_until(self.now() + STORE_RETRY);
            }
        };
        // A request that hangs must not keep the rest of its messages' batches in memory.
        let detach = |it: Delivery| Delivery { message: it.message.detached(), ..it };
        let deliveries: Vec<_> = leased.hand_over(&self.consumer).into_iter().map(detach).collect();
        let has_failed =
            |it: &Delivery| it.attempt > 1 || self.flow.last_tried(&it.position()).is_some();
        let load_time = self.now() - leased_at;
        for mut job in job::pack(deliveries, self.target.batch, has_failed) {
            if self.receiver.can_reload() && !self.memory.fits(&job) {
                job.unload();
            }
            self.memory.hold(&job);
            job.load_time = load_time;
            job.is_least_tried = is_least_tried;
            self.queue.push_back(job);
        }
    }
}
