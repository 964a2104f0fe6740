//! Frees what is both older than its topic's retention and settled by every subscription.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::api::Result;
use penstock_core::delivery::{Millis, Sequence, page_of};
use penstock_core::units::millis;

use super::Engine;
use super::keyspace::LaneRecord;
use super::partition::{Machine, Partition};
use super::topic::Topic;
use crate::store::{TopicId, Trim, WriteBatch};

const TICK: Duration = Duration::from_millis(500);
/// A topic is looked at this many times in its retention, and at least once a minute.
const PASSES_PER_RETENTION: u64 = 16;

pub(super) async fn run(engine: Arc<Engine>) {
    let mut last_pass: HashMap<TopicId, Millis> = HashMap::new();
    loop {
        tokio::time::sleep(TICK).await;
        let now = engine.services.clock.now();
        for topic in engine.all_topics() {
            let retention = millis(topic.config().record.settings.retention);
            let interval = (retention / PASSES_PER_RETENTION).min(60_000);
            let last = last_pass.entry(topic.log.id).or_insert(0);
            if now < *last + interval {
                continue;
            }
            *last = now;
            if let Err(error) = engine.tidy(&topic).await {
                tracing::warn!(topic = topic.name(), "retention cannot run: {error}");
            }
        }
        last_pass.retain(|_, last| now < *last + 120_000);
    }
}

impl Engine {
    async fn tidy(&self, topic: &Topic) -> Result<()> {
        // No subscription may begin in the past while that is being freed.
        let _admin = self.admin.lock().await;
        if topic.is_deleted() {
            let is_cleared = self.topic_by_id(topic.log.id).is_none();
            return if is_cleared { Ok(()) } else { self.clear_deleted_topic(topic).await };
        }
        let before = topic.extent.lock().clone();
        if before.bytes == 0 {
            return Ok(());
        }
        let trim = self.plan_trim(topic).await?;
        // What made those messages settled must not be lost in a crash.
        self.services.flush().await?;
        let after = self.services.log()?.trim(topic.log.id, trim).await?;
        let mut batch = WriteBatch::default();
        for (partition, (old, new)) in
            topic.partitions.iter().zip(before.partitions.iter().zip(after.partitions))
        {
            if new.sequences.start > old.sequences.start {
                forget_before(partition, new.sequences.start, &mut batch);
            }
        }
        topic.writer.state.lock().await.reload_extent(topic).await?;
        if batch.writes.is_empty() {
            return Ok(());
        }
        // Nor must what closed those pages.
        self.services.flush().await?;
        self.services.commit(batch).await
    }

    async fn plan_trim(&self, topic: &Topic) -> Result<Trim> {
        let config = topic.config();
        let (retention, dedup_window) =
            (config.record.settings.retention, config.record.settings.dedup_window);
        let mut keep_from: Vec<_> =
            topic.partitions.iter().map(|it| it.peek(lowest_checkpoint)).collect();
        let mut writer = topic.writer.state.lock().await;
        writer.forget_old_keys(topic);
        if dedup_window > retention {
            for (keep, floor) in keep_from.iter_mut().zip(writer.dedup_floors(topic).await?) {
                *keep = floor.min(*keep);
            }
        }
        let (now, retention) = (self.services.clock.cautious_ms(), millis(retention));
        let roll_before_ms = now.saturating_sub((retention / 4).max(1000));
        Ok(Trim { keep_from, keep_since_ms: now.saturating_sub(retention), roll_before_ms })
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
