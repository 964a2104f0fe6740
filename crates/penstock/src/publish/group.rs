//! Lays out the messages of several requests as batches, and gives each its sequence.

use std::sync::Arc;

use foldhash::HashMap;
use penstock_core::api::ErrorKind;
use penstock_core::delivery::Sequence;

use super::prepared::{Prepared, PreparedMessage};
use crate::base::error::{Error, Result};
use crate::base::message::{Batch, BatchBuilder, Stamp};
use crate::base::seal;
use crate::runtime::topic::{Dedup, Placed, Topic, TopicConfig};
use crate::store::PartitionExtent;

/// A batch is closed at this size, since reading one message means opening its whole batch.
const BATCH_BYTES: usize = 64 << 10;
/// Messages whose delays differ are read one at a time.
const SCATTERED_BATCH_BYTES: usize = 8 << 10;

/// One partition's share of a group.
struct Share {
    next: Sequence,
    published_at_ms: u64,
    /// How many messages are still to come, and their bodies' bytes, to size buffers by.
    expected_count: usize,
    expected_bytes: usize,
    /// The batch being filled, and its first sequence.
    open: Option<(Sequence, BatchBuilder)>,
}

pub(super) struct AppendGroup<'a> {
    topic: &'a Topic,
    config: &'a TopicConfig,
    stamp: Stamp,
    shares: Vec<Share>,
    batches: Vec<Arc<Batch>>,
    /// What the topic will hold with the requests added so far.
    topic_bytes: u64,
    /// The idempotency keys that this group is the first to store.
    new_keys: HashMap<u128, Placed>,
}

impl<'a> AppendGroup<'a> {
    pub fn new(
        topic: &'a Topic,
        config: &'a TopicConfig,
        stamp: Stamp,
        requests: impl Iterator<Item = &'a Prepared>,
    ) -> Self {
        let stamp_after = topic.log.services.clock.stamper();
        let extent = topic.extent.lock();
        let share = |stored: &PartitionExtent| Share {
            next: stored.sequences.end,
            published_at_ms: stamp_after(stored.last_published_at_ms),
            expected_count: 0,
            expected_bytes: 0,
            open: None,
        };
        let mut shares: Vec<Share> = extent.partitions.iter().map(share).collect();
        for message in requests.flat_map(|request| &request.messages) {
            let share = &mut shares[usize::from(message.partition)];
            share.expected_count += 1;
            share.expected_bytes += message.body_bytes();
        }
        Self {
            topic,
            config,
            stamp,
            shares,
            batches: Vec::new(),
            topic_bytes: extent.usage.bytes,
            new_keys: HashMap::default(),
        }
    }

    /// Adds all of a request's messages, or none.
    pub fn add(&mut self, request: &Prepared, dedup: &mut Dedup) -> Result<Vec<Placed>> {
        if let Some(max_bytes) = self.config.record.settings.max_bytes {
            self.reserve(request, dedup, max_bytes)?;
        }
        let place = |message| {
            self.earlier(message, dedup)
                .unwrap_or_else(|| self.push(message, request.body(message)))
        };
        Ok(request.messages.iter().map(place).collect())
    }

    fn reserve(&mut self, request: &Prepared, dedup: &mut Dedup, max_bytes: u64) -> Result<()> {
        let new = request.messages.iter().filter(|it| self.earlier(it, dedup).is_none());
        let (count, bytes) =
            new.fold((0, 0), |(count, sum), it| (count + 1, sum + it.stored_bytes()));
        let batches = self.shares.len().min(count) + bytes / SCATTERED_BATCH_BYTES;
        let bytes = (bytes + batches * (2 * seal::OVERHEAD_BYTES + 16)) as u64;
        if count > 0 && self.topic_bytes + bytes > max_bytes {
            let name = self.topic.name();
            let held = self.topic_bytes;
            let detail = format!(
                "topic {name} holds {held} bytes, and {bytes} more would pass its max_bytes of {max_bytes}"
            );
            return Err(Error::new(ErrorKind::DiskFull, detail));
        }
        self.topic_bytes += bytes;
        Ok(())
    }

    /// Where the first message with the same idempotency key went.
    fn earlier(&self, message: &PreparedMessage, dedup: &mut Dedup) -> Option<Placed> {
        let hash = message.entry.hashes.idempotency?;
        let first =
            self.new_keys.get(&hash).copied().or_else(|| dedup.find(hash, self.stamp.at))?;
        Some(Placed { duplicate: true, ..first })
    }

    fn push(&mut self, message: &PreparedMessage, body: &[u8]) -> Placed {
        let partition = message.partition;
        let bytes = body.len();
        let open = &self.shares[usize::from(partition)].open;
        let is_full = |batch: &BatchBuilder| {
            let bytes = batch.bytes() + bytes;
            bytes > BATCH_BYTES || (bytes > SCATTERED_BATCH_BYTES && batch.has_mixed_delays())
        };
        if open.as_ref().is_some_and(|(_, batch)| is_full(batch)) {
            self.close(partition);
        }
        let share = &mut self.shares[usize::from(partition)];
        let Share { next: sequence, published_at_ms, .. } = *share;
        let begin = || {
            let room = share.expected_bytes.min(BATCH_BYTES).max(bytes);
            let count = (share.expected_count * room).div_ceil(share.expected_bytes);
            (sequence, BatchBuilder::new(self.stamp, count, room))
        };
        share.open.get_or_insert_with(begin).1.push(&message.entry, body);
        share.expected_count -= 1;
        share.expected_bytes -= bytes;
        share.next += 1;

        let placed = Placed { partition, sequence, published_at_ms, duplicate: false };
        if let Some(hash) = message.entry.hashes.idempotency
            && !self.config.record.settings.dedup_window.is_zero()
        {
            self.new_keys.insert(hash, placed);
        }
        placed
    }

    fn close(&mut self, partition: u16) {
        let share = &mut self.shares[usize::from(partition)];
        if let Some((first, batch)) = share.open.take() {
            let log = &self.topic.log;
            let first = log.position(partition, first);
            let batch = batch.finish(first, Arc::clone(&log.name), share.published_at_ms);
            self.batches.push(Arc::new(batch));
        }
    }

    /// The batches, by partition and then in order.
    pub fn finish(mut self) -> Vec<Arc<Batch>> {
        (0..self.shares.len() as u16).for_each(|partition| self.close(partition));
        self.batches.sort_by_key(|batch| batch.partition);
        self.batches
    }
}
