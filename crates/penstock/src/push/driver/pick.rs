//! Leasing one chosen message, while those at the front of the backlog are failing.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use penstock_core::delivery::{Grant, Millis, Sought, Terms};
use penstock_core::flow::Pick;
use tokio::time::Instant;

use super::{Awaiting, Driver};
use crate::base::seal::random_id;
use crate::consume::{CATCH_UP, Leased};
use crate::runtime::partition::{Partition, catch_up};
use crate::runtime::subscription::Subscription;

/// How many messages that have been tried are looked past, for one that has not.
const SEARCHED: usize = 1000;
/// A search reads a backlog's index once. One that takes longer goes on for the next pick.
const SEARCH_TIME: Duration = Duration::from_secs(10);

impl Driver {
    pub(super) async fn fetch_picked(&mut self) -> Awaiting {
        if self.in_flight > 0 && self.memory.free_bytes() == 0 {
            return Awaiting::Nothing;
        }
        if !self.subscription.can_lease() {
            return Awaiting::Messages;
        }
        let latest = self.latest_partition();
        let sought = match self.flow.pick(latest.as_ref().is_some_and(|(at, _)| at.is_some())) {
            Pick::LeastTried => return self.fetch_least_tried().await,
            Pick::Newest => Sought::Newest,
            Pick::Random => Sought::Random,
        };
        let chosen = if sought == Sought::Newest { latest } else { self.ready_partitions().next() };
        let Some((_, partition)) = chosen else { return self.fetch_least_tried().await };
        let (consumer, subscription) = (Arc::clone(&self.consumer), Arc::clone(&self.subscription));
        let terms = self.terms();
        let leasing = async move {
            let Some(grant) = search(&subscription, &partition, sought, terms).await else {
                return consumer.lease(&subscription, 1, terms);
            };
            let mut leased = Leased::new(subscription, terms);
            leased.add(partition, vec![grant]);
            leased
        };
        self.load(leasing, 1, true)
    }

    /// The partitions that have a message ready, from a random one on. Each comes with the time of its
    /// last message, unless its newest has been sought since.
    fn ready_partitions(&self) -> impl Iterator<Item = (Option<Millis>, Arc<Partition>)> {
        let mut partitions = self.subscription.totals.ready_partitions();
        let start = random_id() as usize % partitions.len().max(1);
        partitions.rotate_left(start);
        partitions.into_iter().filter_map(|partition| {
            Some((partition.peek(|it| it.unsought_at(self.subscription.id))?, partition))
        })
    }

    fn latest_partition(&self) -> Option<(Option<Millis>, Arc<Partition>)> {
        self.ready_partitions().max_by_key(|(at, _)| *at)
    }

    /// Leases a message that has not been tried, or else the one tried longest ago.
    async fn fetch_least_tried(&mut self) -> Awaiting {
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
            Some((_, leased)) => self.load(std::future::ready(leased), 1, true),
            None => Awaiting::Messages,
        }
    }
}

async fn search(
    subscription: &Subscription,
    partition: &Arc<Partition>,
    sought: Sought,
    terms: Terms,
) -> Option<Grant> {
    partition.update_if_open(|machine| machine.seek(subscription.id, sought))?;
    let deadline = Instant::now() + SEARCH_TIME;
    while Instant::now() < deadline {
        {
            let _leasing = subscription.leasing.lock();
            if subscription.room() == 0 {
                return None;
            }
            if let Poll::Ready(grant) = partition.lease_sought(subscription.id, terms) {
                return grant;
            }
        }
        // The pump may be waiting for a spill map, with no read to make.
        let pause = tokio::time::sleep(Duration::from_millis(1));
        tokio::join!(catch_up(std::slice::from_ref(partition)), pause);
    }
    None
}
