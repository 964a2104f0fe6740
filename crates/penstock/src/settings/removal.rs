//! Deleting a topic: first its name, then its messages, and the rest once it has no dead letters.
//! While it has some, retention frees the messages that they do not need.

use std::sync::Arc;

use penstock_core::api::{Deleted, Event, EventType};
use penstock_core::delivery::Millis;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Settings, SettingsLock, warnings};
use crate::base::error::{Error, Result};
use crate::base::etag::IfMatch;
use crate::base::keyspace::{self, LaneRecord};
use crate::base::records::TopicRecord;
use crate::dead_letters::has_stored_groups;
use crate::placement::{PartitionRpc, Work, caught_up};
use crate::runtime::catalog::Catalog;
use crate::runtime::partition::Partition;
use crate::runtime::topic::Topic;
use crate::store::{TopicId, Trim, WriteBatch};

/// How long publishes are refused while a topic's messages are counted, should the count never end.
const CLOSED_FOR: Millis = 30_000;

impl Settings {
    pub async fn delete_topic(
        self: &Arc<Self>,
        name: &str,
        force: bool,
        if_match: &IfMatch,
    ) -> Result<Deleted> {
        let lock = self.lock().await?;
        let topic = self.catalog.topic(name)?;
        if_match.check("topic", name, Some(topic.config().record.etag(&self.services.root)))?;
        self.delete_found_topic(lock, &topic, force).await
    }

    /// Deletes a topic that was looked up under the lock.
    pub(super) async fn delete_found_topic(
        self: &Arc<Self>,
        mut lock: SettingsLock<'_>,
        topic: &Arc<Topic>,
        force: bool,
    ) -> Result<Deleted> {
        let name = topic.name();
        let stranded = self.stranded_sources(name, force)?;
        let unsettled = if force {
            self.count_unsettled(topic).await?
        } else {
            self.close_if_settled(&mut lock, topic).await?;
            0
        };
        let mut loss = self.loss_of_topic(topic, unsettled).await?;
        loss.warnings.extend(stranded);
        let mut record = TopicRecord { deleted: true, ..topic.config().record.clone() };
        record.settings.schema = None;
        let event = Event::new(EventType::TopicDeleted, json!({"topic": name, "count": unsettled}));
        lock.commit_change(record.to_batch(&self.services.root), Some(event)).await?;
        drop(lock);
        if let Err(error) = self.clear_deleted_topic(topic).await {
            tracing::warn!(topic = name, "cannot free a deleted topic's storage yet: {error}");
        }
        Ok(loss)
    }

    /// What deleting a topic would lose just now.
    pub(super) async fn loss_of_topic(&self, topic: &Topic, unsettled: u64) -> Result<Deleted> {
        let mut loss = Deleted::default();
        loss.backlog = unsettled;
        loss.warnings
            .extend(warnings::dropped_messages(topic.current_extent().await?.usage.messages));
        loss.warnings.extend(warnings::dropped_backlog(unsettled));
        loss.warnings.extend(self.replays_cut_short(topic.log.id));
        loss.warnings.extend(self.dropped_resends(|run| run.runs_on(topic.log.id)));
        Ok(loss)
    }

    /// Stops publishes on every node, unless there are unsettled messages.
    async fn close_if_settled(
        &self,
        lock: &mut SettingsLock<'_>,
        topic: &Arc<Topic>,
    ) -> Result<()> {
        self.refuse_if_unsettled(topic).await?;
        let until = self.services.clock.now() + CLOSED_FOR;
        self.close_until(lock, topic, until).await?;
        // A publish may have come between.
        let mut outcome = self.refuse_if_unsettled(topic).await;
        if self.services.clock.now() + CLOSED_FOR / 2 > until {
            outcome = outcome.and(Err(Error::unavailable("counting its messages took too long")));
        }
        if outcome.is_err() {
            self.close_until(lock, topic, 0).await?;
        }
        outcome
    }

    async fn close_until(
        &self,
        lock: &mut SettingsLock<'_>,
        topic: &Topic,
        closed_until: Millis,
    ) -> Result<()> {
        let record = TopicRecord { closed_until, ..topic.config().record.clone() };
        lock.commit_change(record.to_batch(&self.services.root), None).await
    }

    async fn refuse_if_unsettled(&self, topic: &Arc<Topic>) -> Result<()> {
        let name = topic.name();
        match self.count_unsettled(topic).await? {
            0 => Ok(()),
            unsettled => Err(Error::conflict(format!(
                "topic {name} has {unsettled} unsettled messages, counted for each subscription; \
                 use force to drop them"
            ))),
        }
    }

    pub(super) async fn count_unsettled(&self, topic: &Arc<Topic>) -> Result<u64> {
        let count = CountUnsettled(topic.log.id);
        let topics = std::slice::from_ref(topic);
        Ok(self.router.run_on_topics(&self.catalog, &count, topics).await?.into_iter().sum())
    }

    /// Does whatever can be done now. Retention comes back for the rest.
    pub async fn clear_deleted_topic(self: &Arc<Self>, topic: &Arc<Topic>) -> Result<()> {
        self.empty_partitions(topic).await?;
        if !self.router.placement.is_leader() || self.is_still_needed(topic).await? {
            return Ok(());
        }
        let id = topic.log.id;
        let mut lock = self.lock().await?;
        self.flusher.flush_topics(std::slice::from_ref(topic)).await?;
        if self.catalog.topic_by_id(id).is_none() || self.is_still_needed(topic).await? {
            return Ok(());
        }
        let mut batch = WriteBatch::default();
        batch.delete(keyspace::topics().and(id).bytes());
        lock.commit_change(batch, None).await?;
        // Other nodes must first give up their partitions, so the leader comes back to it.
        if !self.services.is_shared {
            self.flusher.flush().await?;
            self.remove_log_if_stray(id).await?;
        }
        Ok(())
    }

    /// Frees the log at once if no dead letter needs any of it.
    async fn empty_partitions(&self, topic: &Topic) -> Result<()> {
        let _layout = self.layout.lock().await;
        let mut tail = topic.tail.lock().await;
        let mut everything = vec![0; topic.log.partitions.into()];
        let mut is_empty = true;
        for number in topic.partitions().iter().map(|it| usize::from(it.number)) {
            everything[number] = u64::MAX;
            is_empty &= topic.extent.lock().partitions[number].sequences.is_empty();
        }
        if is_empty || self.backups.is_backing_up() || self.has_dead_letters(topic).await? {
            return Ok(());
        }
        // Some may not have been stored yet.
        self.flusher.flush().await?;
        if self.has_dead_letters(topic).await? {
            return Ok(());
        }
        let trim = Trim {
            keep_from: everything.clone(),
            young_from: everything,
            epochs: topic.epochs(),
            roll_before_ms: u64::MAX,
        };
        self.services.log()?.trim(topic.log.id, trim).await?;
        tail.reload_extent(topic).await
    }

    async fn has_dead_letters(&self, topic: &Topic) -> Result<bool> {
        has_stored_groups(&self.services, keyspace::groups().and(topic.log.id)).await
    }

    async fn is_still_needed(&self, topic: &Topic) -> Result<bool> {
        Ok(self.backups.is_backing_up()
            || self.has_dead_letters(topic).await?
            || topic.current_extent().await?.usage.all_bytes() > 0)
    }

    /// A log is made before its topic's record and removed after it, and is empty at both times.
    pub async fn remove_log_if_stray(&self, id: TopicId) -> Result<()> {
        if self.catalog.topic_by_id(id).is_some() {
            return Ok(());
        }
        let log = self.services.log()?;
        if log.extent(id).await?.usage.all_bytes() > 0 {
            let detail =
                format!("the log of topic {id:016x} has messages, but its settings are gone");
            return Err(Error::Damaged(detail));
        }
        let mut batch = WriteBatch::default();
        LaneRecord::ALL.iter().for_each(|kind| batch.delete_range(kind.of_topic(id).all()));
        self.services.commit(batch).await?;
        Ok(log.remove(id).await?)
    }
}

/// Counts a topic's unsettled messages, once for each subscription.
#[derive(Serialize, Deserialize)]
pub(super) struct CountUnsettled(TopicId);

impl PartitionRpc for CountUnsettled {
    const NAME: &'static str = "count unsettled";
    const IS_REPEATABLE: bool = true;
    type Handler = Catalog;
    type Item = ();
    type Done = u64;

    async fn run(&self, catalog: &Arc<Catalog>, work: Work<'_, ()>) -> Result<u64> {
        if let Some(topic) = catalog.topic_by_id(self.0) {
            // This waits for an append that is on its way.
            topic.tail.lock().await.resolve_doubt(&topic).await?;
        }
        let partitions = caught_up(work).await;
        Ok(partitions.iter().map(|partition| unsettled(partition)).sum())
    }
}

/// What is not routed yet may match, so it counts.
fn unsettled(partition: &Partition) -> u64 {
    let mut lanes = partition.lanes.all();
    lanes.retain(|lane| lane.replay.is_none());
    partition.peek(|machine| {
        let unrouted = lanes.iter().map(|lane| machine.head() - machine.routed(lane.id));
        unrouted.chain(machine.statuses().map(|status| status.backlog)).sum()
    })
}
