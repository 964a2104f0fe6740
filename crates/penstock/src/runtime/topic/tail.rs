//! The end of a topic's log: appending to it, and knowing what it holds after a failure.

use std::sync::Arc;

use penstock_core::delivery::Revision;

use super::{Dedup, Topic};
use crate::base::error::{Error, Result};
use crate::base::message::Batch;
use crate::runtime::partition::Partition;

#[derive(Default)]
pub(crate) struct Tail {
    pub dedup: Dedup,
    /// Whether the last append failed, so that the log may or may not hold it.
    in_doubt: bool,
    /// Whether the log has gone back, as a database can after a failover.
    pub has_lost_messages: bool,
}

impl Tail {
    /// Makes sure that the topic's extent is right, so that sequences can be assigned from it.
    pub async fn prepare(&mut self, topic: &Topic) -> Result<()> {
        let has_limit = topic.config().record.settings.max_bytes.is_some();
        // Whoever else writes to the store adds to the topic's size.
        self.in_doubt |= has_limit && topic.log.services.is_shared;
        self.resolve_doubt(topic).await
    }

    /// Stores batches with one fsync, and has their partitions route them. The batches come by
    /// partition and then in order. Returns how many bytes the log has gained.
    pub async fn append(
        &mut self,
        topic: &Topic,
        batches: &[Arc<Batch>],
        revision: Revision,
    ) -> Result<u64> {
        let services = &topic.log.services;
        let mut runs: Vec<(Arc<Partition>, &[Arc<Batch>])> = Vec::new();
        let mut records = Vec::with_capacity(batches.len());
        for run in batches.chunk_by(|a, b| a.partition == b.partition) {
            let partition = topic.partition(run[0].partition).ok_or(Error::Moved)?;
            records.extend(run.iter().map(|batch| topic.log.key().seal(batch, partition.epoch)));
            runs.push((partition, run));
        }
        let bytes = records.iter().map(|it| (it.index.len() + it.bodies.len()) as u64).sum();
        self.in_doubt = true;
        services.log()?.append(topic.log.id, records, Some(revision)).await?;
        self.in_doubt = false;

        let mut extent = topic.extent.lock();
        extent.usage.bytes += bytes;
        for batch in batches {
            extent.usage.messages += batch.len() as u64;
            let partition = &mut extent.partitions[usize::from(batch.partition)];
            if batch.published_at_ms < partition.last_published_at_ms {
                partition.ordered_from = batch.first;
            }
            partition.sequences.end = batch.sequences().end;
            partition.last_published_at_ms = batch.published_at_ms;
        }
        drop(extent);
        // With no subscription, nothing is about to read them.
        let is_read = topic.lanes.len() > 0;
        for batch in batches {
            if is_read {
                services.cache.insert(batch);
            }
            self.dedup.appended(batch);
        }
        for (partition, run) in runs {
            partition.route_appended(run);
        }
        Ok(bytes)
    }

    /// Finds out what a failed append stored, if there was one.
    pub async fn resolve_doubt(&mut self, topic: &Topic) -> Result<()> {
        if self.in_doubt {
            self.reload_extent(topic).await?;
        }
        Ok(())
    }

    /// Asks the log what it holds, which shows the outcome of a failed append or of a trim.
    pub async fn reload_extent(&mut self, topic: &Topic) -> Result<()> {
        let extent = topic.log.services.log()?.extent(topic.log.id).await?;
        for partition in topic.partitions() {
            let end = extent.partitions[usize::from(partition.number)].sequences.end;
            let head = partition.peek(|machine| machine.head());
            if end < head {
                self.in_doubt = true;
                self.has_lost_messages = true;
                let name = topic.name();
                return Err(Error::unavailable(format!(
                    "the store has lost messages of topic {name}"
                )));
            }
            if end > head {
                partition.update(|machine| machine.set_head(end));
            }
        }
        self.in_doubt = false;
        *topic.extent.lock() = extent;
        Ok(())
    }
}
