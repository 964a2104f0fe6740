//! Deleting a topic: first its name, then its messages, and the rest once it has no dead letters.

use std::sync::Arc;

use penstock_core::api::{Error, Event, EventType, Result};
use penstock_core::delivery::{LaneId, Millis};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{SettingsLock, TopicRecord};
use crate::engine::Engine;
use crate::engine::cluster::{Errand, Work, caught_up};
use crate::engine::keyspace::{self, LaneRecord};
use crate::engine::partition::Machine;
use crate::engine::topic::Topic;
use crate::store::{TopicId, Trim, WriteBatch};

/// How long publishes are refused while a topic's messages are counted, should the count never end.
const CLOSED_FOR: Millis = 30_000;

impl Engine {
    pub(crate) async fn delete_topic(&self, name: &str, force: bool) -> Result<()> {
        let mut lock = self.lock_settings().await?;
        let topic = self.topic(name)?;
        let unsettled = match force {
            true => self.count_unsettled(&topic).await?,
            false => self.close_if_settled(&mut lock, &topic).await.map(|()| 0)?,
        };
        let mut record = TopicRecord { deleted: true, ..topic.config().record.clone() };
        record.settings.schema = None;
        let event = Event::new(EventType::TopicDeleted, json!({"topic": name, "count": unsettled}));
        lock.enact(record.to_batch(&self.services), Some(event)).await?;
        drop(lock);
        if let Err(error) = self.clear_deleted_topic(&topic).await {
            tracing::warn!(topic = name, "cannot free a deleted topic's storage yet: {error}");
        }
        Ok(())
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
        lock.enact(record.to_batch(&self.services), None).await
    }

    async fn refuse_if_unsettled(&self, topic: &Arc<Topic>) -> Result<()> {
        match (self.count_unsettled(topic).await?, topic.name()) {
            (0, _) => Ok(()),
            (unsettled, name) => Err(Error::conflict(format!(
                "topic {name} has {unsettled} unsettled messages, counted for each subscription; \
                 use force to drop them"
            ))),
        }
    }

    async fn count_unsettled(&self, topic: &Arc<Topic>) -> Result<u64> {
        let places = Topic::each_place(std::slice::from_ref(topic));
        self.run_at_owners(&CountUnsettled(topic.log.id), places).await.into_iter().sum()
    }

    /// Does whatever can be done now. Retention comes back for the rest.
    pub(in crate::engine) async fn clear_deleted_topic(&self, topic: &Arc<Topic>) -> Result<()> {
        self.empty_partitions(topic).await?;
        if !self.is_leader() || self.is_still_needed(topic).await? {
            return Ok(());
        }
        let (mut lock, id) = (self.lock_settings().await?, topic.log.id);
        self.flush_topics(std::slice::from_ref(topic)).await?;
        if self.topic_by_id(id).is_none() || self.is_still_needed(topic).await? {
            return Ok(());
        }
        let mut batch = WriteBatch::default();
        batch.delete(keyspace::topics().and(id).bytes());
        lock.enact(batch, None).await?;
        // Other nodes must first give up their partitions, so the leader comes back to it.
        if !self.services.is_shared {
            self.services.flush().await?;
            self.remove_log_if_stray(id).await?;
        }
        Ok(())
    }

    async fn empty_partitions(&self, topic: &Topic) -> Result<()> {
        let _admin = self.admin.lock().await;
        let mut writer = topic.writer.state.lock().await;
        let (mut keep_from, mut is_empty) = (vec![0; topic.log.partitions.into()], true);
        for number in topic.partitions().iter().map(|it| usize::from(it.number)) {
            keep_from[number] = u64::MAX;
            is_empty &= topic.extent.lock().partitions[number].sequences.is_empty();
        }
        if is_empty || self.is_backing_up() {
            return Ok(());
        }
        // Dead letters that are not stored yet take their copies from the log.
        self.services.flush().await?;
        let everything = Trim {
            keep_from,
            epochs: topic.epochs(),
            keep_since_ms: u64::MAX,
            roll_before_ms: u64::MAX,
        };
        self.services.log()?.trim(topic.log.id, everything).await?;
        writer.reload_extent(topic).await
    }

    async fn is_still_needed(&self, topic: &Topic) -> Result<bool> {
        let groups = &mut keyspace::groups().and(topic.log.id).all();
        Ok(self.is_backing_up()
            || !self.services.scan(groups, 1).await?.is_empty()
            || topic.current_extent().await?.bytes > 0)
    }

    /// A log is made before its topic's record and removed after it, and is empty at both times.
    pub(in crate::engine) async fn remove_log_if_stray(&self, id: TopicId) -> Result<()> {
        if self.topic_by_id(id).is_some() {
            return Ok(());
        }
        let log = self.services.log()?;
        if log.extent(id).await?.bytes > 0 {
            let detail =
                format!("the log of topic {id:016x} has messages, but its settings are gone");
            return Err(Error::unavailable(detail));
        }
        let mut batch = WriteBatch::default();
        LaneRecord::ALL.iter().for_each(|kind| batch.delete_range(kind.of_topic(id).all()));
        self.services.commit(batch).await?;
        Ok(log.remove(id).await?)
    }
}

/// Counts a topic's unsettled messages, once for each subscription.
#[derive(Serialize, Deserialize)]
pub(in crate::engine) struct CountUnsettled(TopicId);

impl Errand for CountUnsettled {
    const NAME: &'static str = "count unsettled";
    const IS_REPEATABLE: bool = true;
    type Item = ();
    type Done = u64;

    async fn run(&self, engine: &Arc<Engine>, work: Work<'_, ()>) -> Result<u64> {
        if let Some(topic) = engine.topic_by_id(self.0) {
            // This waits for an append that is on its way.
            topic.writer.state.lock().await.resolve_doubt(&topic).await?;
        }
        let partitions = caught_up(work).await;
        let replays = Vec::from_iter(engine.catalog.read().replays.keys().copied());
        Ok(partitions.iter().map(|it| it.peek(|machine| unsettled(machine, &replays))).sum())
    }
}

/// What is not routed yet may match, so it counts.
fn unsettled(machine: &Machine, replays: &[LaneId]) -> u64 {
    let subscriptions = machine.lanes().filter(|(lane, _)| !replays.contains(lane));
    let unrouted = subscriptions.map(|(_, routed)| machine.head() - routed);
    unrouted.chain(machine.statuses().map(|status| status.backlog)).sum()
}

impl Topic {
    pub(super) fn abandon(&self) {
        self.partitions().iter().for_each(|partition| partition.with(Machine::abandon));
    }
}
