//! Frees what is both older than its topic's retention and settled by every subscription.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use penstock_core::api::{Event, EventType, TopicSettings};
use penstock_core::delivery::{LaneId, Millis, Sequence, page_of};
use penstock_core::units::{format_duration, millis};
use serde_json::json;

use crate::base::error::Result;
use crate::base::keyspace::LaneRecord;
use crate::base::services::Services;
use crate::layout::Layout;
use crate::placement::Placement;
use crate::runtime::backup_gate::BackupGate;
use crate::runtime::catalog::Catalog;
use crate::runtime::events::Events;
use crate::runtime::partition::{CommitQueue, Machine, Partition};
use crate::runtime::topic::Topic;
use crate::settings::Settings;
use crate::store::{Extent, TopicId, Trim, WriteBatch};

/// A topic is looked at this many times in its retention, and at least once a minute.
const PASSES_PER_RETENTION: u64 = 16;

/// How often to say again that a subscription blocks retention.
const REMIND_AFTER: Millis = 3_600_000;

pub(crate) struct Retention {
    pub services: Arc<Services>,
    pub catalog: Arc<Catalog>,
    pub commits: Arc<CommitQueue>,
    pub events: Arc<Events>,
    pub backups: BackupGate,
    pub placement: Arc<dyn Placement>,
    pub layout: Arc<Layout>,
    pub settings: Arc<Settings>,
    pub schedule: Schedule,
}

#[derive(Default)]
pub(crate) struct Schedule {
    last_pass: HashMap<TopicId, Millis>,
    /// When each subscription was last said to block each topic's retention.
    reported: HashMap<(TopicId, LaneId), Millis>,
}

impl Retention {
    pub async fn pass(&mut self) {
        if self.placement.ensure_ownership().is_err() {
            return;
        }
        let now = self.services.clock.now();
        for topic in self.catalog.all_topics() {
            let retention = millis(topic.config().record.settings.retention);
            let interval =
                if topic.is_deleted() { 0 } else { (retention / PASSES_PER_RETENTION).min(60_000) };
            let last = self.schedule.last_pass.entry(topic.log.id).or_insert(0);
            if now < *last + interval {
                continue;
            }
            *last = now;
            if let Err(error) = self.tidy(&topic).await.and(self.report_blockers(&topic).await) {
                tracing::warn!(topic = topic.name(), "retention cannot run: {error}");
            }
        }
        self.schedule.last_pass.retain(|_, last| now < *last + 120_000);
        self.schedule.reported.retain(|_, at| now < *at + REMIND_AFTER);
    }

    async fn report_blockers(&mut self, topic: &Topic) -> Result<()> {
        let clock = &self.services.clock;
        let retention = topic.config().record.settings.retention;
        // With a very short retention, a message that is merely on its way is not news.
        let cutoff = clock.cautious_ms().saturating_sub(millis(retention).max(1000));
        for partition in topic.partitions() {
            if partition.peek(|machine| lowest_checkpoint(machine) == machine.head()) {
                continue;
            }
            let first_fresh = topic.log.seek(partition.number, cutoff).await?;
            for lane in partition.lanes().iter() {
                let first = partition.peek(|machine| machine.first_unsettled(lane.spec.id));
                if first.is_some_and(|first| first < first_fresh)
                    && let Entry::Vacant(unreported) =
                        self.schedule.reported.entry((topic.log.id, lane.spec.id))
                {
                    unreported.insert(clock.now());
                    let detail =
                        json!({"topic": topic.name(), "retention": format_duration(retention)});
                    self.events.record(
                        Event::new(EventType::RetentionBlocked, detail)
                            .about(&lane.subscription().name),
                    );
                }
            }
        }
        Ok(())
    }

    async fn tidy(&self, topic: &Arc<Topic>) -> Result<()> {
        if topic.is_deleted() {
            return self.settings.clear_deleted_topic(topic).await;
        }
        let TopicSettings { retention, dedup_window, .. } = topic.config().record.settings;
        if dedup_window > retention {
            // Nothing is freed before it is indexed. That can take long, so it comes before the lock.
            topic.index_idempotency_keys(|_| true).await?;
        }
        // No subscription may begin in the past while that is being freed.
        let _layout = self.layout.lock().await;
        let partitions = topic.partitions();
        let before = topic.extent.lock().clone();
        if before.bytes == 0 || partitions.is_empty() || self.backups.is_backing_up() {
            return Ok(());
        }
        let trim = self.plan_trim(topic).await?;
        // What made those messages settled must not be lost in a crash.
        if !partitions.iter().all(|partition| partition.is_stored()) {
            self.commits.flush().await?;
        }
        let after = self.services.log()?.trim(topic.log.id, trim).await?;
        let starts =
            |extent: &Extent| Vec::from_iter(extent.partitions.iter().map(|it| it.sequences.start));
        if starts(&after) == starts(&before) {
            return Ok(());
        }
        let mut batch = WriteBatch::default();
        for partition in &partitions {
            let [old, new] =
                [&before, &after].map(|it| &it.partitions[usize::from(partition.number)]);
            if new.sequences.start > old.sequences.start {
                forget_before(partition, new.sequences.start, &mut batch);
            }
        }
        topic.tail.lock().await.reload_extent(topic).await?;
        if batch.writes.is_empty() {
            return Ok(());
        }
        // The changes that closed these pages must be stored before the pages are deleted, or a
        // crash would bring back messages that the log no longer has.
        self.commits.flush().await?;
        self.services.commit(batch).await
    }

    async fn plan_trim(&self, topic: &Topic) -> Result<Trim> {
        let config = topic.config();
        let TopicSettings { retention, dedup_window, .. } = config.record.settings;
        // Each owner frees its own partitions.
        let keep = |number| {
            topic.partition(number).map_or(0, |partition| partition.peek(lowest_checkpoint))
        };
        let mut keep_from: Vec<_> = (0..topic.log.partitions).map(keep).collect();
        topic.tail.lock().await.dedup.expire(self.services.clock.now());
        if dedup_window > retention {
            // The log is where idempotency keys are stored.
            let tail = topic.tail.lock().await;
            for (partition, keep) in (0..).zip(&mut keep_from) {
                *keep = tail.dedup.floor(partition).min(*keep);
            }
        }
        let now = self.services.clock.cautious_ms();
        let retention = millis(retention);
        let roll_before_ms = now.saturating_sub((retention / 4).max(1000));
        Ok(Trim {
            keep_from,
            epochs: topic.epochs(),
            keep_since_ms: now.saturating_sub(retention),
            roll_before_ms,
        })
    }
}

fn lowest_checkpoint(machine: &Machine) -> Sequence {
    let checkpoints = machine.lanes().filter_map(|(lane, _)| machine.checkpoint(lane));
    checkpoints.fold(machine.head(), Sequence::min)
}

/// Deletes the routing record and the failures of messages that the log has dropped.
fn forget_before(partition: &Partition, start: Sequence, batch: &mut WriteBatch) {
    // Retrying a dead letter reads its prerequisites' states, so every lane keeps its page.
    let kept = partition.peek(Machine::live_pages);
    batch.fences.push(partition.fence());
    let end = page_of(start);
    for lane in partition.lanes().iter() {
        let records =
            |kind: LaneRecord| kind.of_lane(partition.log.id, partition.number, lane.spec.id);
        batch.delete_range(records(LaneRecord::Failure).between(0..start));
        let mut from = 0;
        for &to in kept.range(..end).chain([&end]) {
            if from < to {
                batch.delete_range(records(LaneRecord::ClosedPage).between(from..to));
            }
            from = to + 1;
        }
    }
}
