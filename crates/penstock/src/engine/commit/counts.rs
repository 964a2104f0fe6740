//! The cumulative counts of subscriptions and subscribers, stored with the acks that they count.

use std::collections::{HashMap, HashSet};

use penstock_core::api::Result;
use penstock_core::delivery::{LaneId, Tally};
use serde::{Deserialize, Serialize};

use crate::engine::keyspace::{self, last_numbers};
use crate::engine::matching::SubscriptionConfig;
use crate::engine::services::{Services, pack, unpack};
use crate::store::WriteBatch;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Count {
    pub tally: Tally,
    pub last_ack_ms: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Counts {
    subscriptions: HashMap<LaneId, Count>,
    subscribers: HashMap<String, Count>,
    changed: HashSet<(LaneId, String)>,
    changed_replays: HashSet<LaneId>,
}

impl Counts {
    pub async fn load(services: &Services) -> Result<Self> {
        let mut counts = Self::default();
        let add_subscription = |key: &[u8], value: bytes::Bytes| {
            let [id] = last_numbers(key);
            counts.subscriptions.insert(id, unpack("count", &value)?);
            Ok(())
        };
        services.scan_all(keyspace::subscription_counts().all(), add_subscription).await?;
        let add_subscriber = |key: &[u8], value: bytes::Bytes| {
            let name = String::from_utf8_lossy(&key[1..]).into_owned();
            counts.subscribers.insert(name, unpack("count", &value)?);
            Ok(())
        };
        services.scan_all(keyspace::subscriber_counts("").all(), add_subscriber).await?;
        Ok(counts)
    }

    pub fn of_subscription(&self, id: LaneId) -> Count {
        self.subscriptions.get(&id).copied().unwrap_or_default()
    }

    pub fn of_subscriber(&self, name: &str) -> Option<Count> {
        self.subscribers.get(name).copied()
    }

    pub(super) fn add(&mut self, config: &SubscriptionConfig, tally: Tally, wall_ms: u64) {
        let (id, subscriber) = (config.record.id, config.subscriber());
        if tally == Tally::default() && self.subscribers.contains_key(subscriber) {
            return;
        }
        let subscriber_count = self.subscribers.entry(subscriber.to_owned()).or_default();
        for count in [self.subscriptions.entry(id).or_default(), subscriber_count] {
            count.tally += tally;
            if tally.processed > 0 {
                count.last_ack_ms = Some(wall_ms);
            }
        }
        self.changed.insert((id, subscriber.to_owned()));
    }

    /// Returns the part that is its subscription's too. Acks get there through the owner's lane.
    pub(super) fn add_to_replay(&mut self, id: LaneId, tally: Tally) -> Tally {
        self.subscriptions.entry(id).or_default().tally += tally;
        self.changed_replays.insert(id);
        Tally { failed: tally.failed, ..Tally::default() }
    }

    pub(super) fn write_changed(&mut self, batch: &mut WriteBatch) {
        for id in std::mem::take(&mut self.changed_replays) {
            batch.put(
                keyspace::subscription_counts().and(id).bytes(),
                pack(&self.of_subscription(id)),
            );
        }
        for (id, subscriber) in std::mem::take(&mut self.changed) {
            let key = keyspace::subscription_counts().and(id).bytes();
            batch.put(key, pack(&self.of_subscription(id)));
            let key = keyspace::subscriber_counts(&subscriber).bytes();
            batch.put(key, pack(&self.of_subscriber(&subscriber).unwrap_or_default()));
        }
    }

    pub fn forget_subscription(&mut self, id: LaneId, batch: &mut WriteBatch) {
        self.subscriptions.remove(&id);
        batch.delete(keyspace::subscription_counts().and(id).bytes());
    }
}
