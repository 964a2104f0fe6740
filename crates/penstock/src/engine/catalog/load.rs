//! Reading the catalog back, and finishing what a crash interrupted.

use std::collections::HashSet;
use std::sync::Arc;

use penstock_core::api::{Error, Result};
use penstock_core::delivery::LaneId;

use super::{Origins, SubscriptionRecord, TopicRecord};
use crate::engine::matching::SubscriptionConfig;
use crate::engine::services::malformed;
use crate::engine::subscription::Subscription;
use crate::engine::topic::{Topic, TopicConfig};
use crate::engine::{Engine, keyspace};
use crate::store::WriteBatch;
use crate::webhook::Targets;

impl Engine {
    pub(in crate::engine) async fn load_catalog(&self) -> Result<()> {
        self.load_subscriptions().await?;
        self.load_replays().await?;
        let mut records = Vec::new();
        let read = |key: &[u8], value| {
            records.push(self.services.root.open_json::<TopicRecord>("topic", key, value)?);
            Ok(())
        };
        self.services.scan_all(keyspace::topics().all(), read).await?;
        let mut leftovers = WriteBatch::default();
        for record in records {
            let name = format!("topic {}", record.name);
            self.load_topic(record, &mut leftovers).await.map_err(|error| error.at(name))?;
        }
        self.share_memory();
        if !leftovers.writes.is_empty() {
            self.services.commit(leftovers).await?;
        }
        self.remove_stray_logs().await
    }

    async fn load_subscriptions(&self) -> Result<()> {
        let read = |key: &[u8], value| {
            let record: SubscriptionRecord =
                self.services.root.open_json("subscription", key, value)?;
            let targets = Targets::new(&record.settings, &self.target_guard, &[])?;
            let subscription = Subscription::new(SubscriptionConfig::compile(record, targets)?);
            self.catalog.write().subscriptions.insert(subscription.name.clone(), subscription);
            Ok(())
        };
        self.services.scan_all(keyspace::subscriptions().all(), read).await?;
        let catalog = &mut *self.catalog.write();
        // Every name must be known before any edge can be added.
        for with_edges in [false, true] {
            for (name, subscription) in &catalog.subscriptions {
                let config = subscription.config();
                let after = if with_edges { &config.record.settings.after[..] } else { &[] };
                catalog.graph.set(name, after).map_err(|_| malformed("prerequisite"))?;
            }
        }
        Ok(())
    }

    async fn load_topic(&self, record: TopicRecord, leftovers: &mut WriteBatch) -> Result<()> {
        let extent = self.services.log()?.extent(record.id).await?;
        let topic = Topic::new(&self.services, TopicConfig::compile(record)?, extent.clone());
        let mut origins = Origins::new();
        for (partition, stored) in topic.partitions.iter().zip(&extent.partitions) {
            origins.push(partition.stored_lanes(stored.sequences.start).await?);
        }
        let stored: HashSet<LaneId> = origins.iter().flat_map(|it| it.keys().copied()).collect();
        let mut wanted = HashSet::new();
        for subscription in self.catalog.read().subscriptions.values() {
            let covers = !topic.is_deleted() && subscription.config().ever_covers(topic.name());
            if covers || stored.contains(&subscription.id) {
                wanted.insert(subscription.id);
            }
        }
        for run in self.catalog.read().replays.values() {
            if run.runs_on(topic.log.id) && wanted.contains(&run.range.owner) {
                wanted.insert(run.id);
            }
        }
        // A lane that was never stored routes the log from its start, to the same effect.
        for (origins, stored) in origins.iter_mut().zip(&extent.partitions) {
            for lane in &wanted {
                let from_start = || penstock_core::delivery::LaneOrigin::at(stored.sequences.start);
                origins.entry(*lane).or_insert_with(from_start);
            }
        }
        stored.difference(&wanted).for_each(|lane| topic.delete_lane_records(*lane, leftovers));
        self.sync_lanes(&topic, |subscription| wanted.contains(&subscription.id), origins);

        let mut catalog = self.catalog.write();
        if topic.is_deleted() {
            topic.abandon();
        } else {
            catalog.topics.insert(topic.name().to_owned(), Arc::clone(&topic));
        }
        catalog.topics_by_id.insert(topic.log.id, topic);
        Ok(())
    }

    /// A log is made before its topic's record and removed after it, and is empty at both times.
    async fn remove_stray_logs(&self) -> Result<()> {
        let log = self.services.log()?;
        for id in log.topics().await? {
            if self.topic_by_id(id).is_some() {
                continue;
            }
            if log.extent(id).await?.bytes > 0 {
                let detail =
                    format!("the log of topic {id:016x} has messages, but its settings are gone");
                return Err(Error::unavailable(detail));
            }
            log.remove(id).await?;
        }
        Ok(())
    }
}
