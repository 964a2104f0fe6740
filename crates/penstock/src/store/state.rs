//! The state store: an ordered map with atomic, durable write batches.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;

use super::{Epoch, PartitionId, StoreResult, TopicId};

/// Keys from `start` up to, and not including, `end`, in byte order.
pub(crate) type KeyRange = Range<Vec<u8>>;

/// A key and its value.
pub(crate) type Row = (Vec<u8>, Bytes);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Write {
    Put(Vec<u8>, Bytes),
    Delete(Vec<u8>),
    DeleteRange(KeyRange),
}

/// A claim to own a partition, checked in the same step as the writes that rely on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fence {
    pub topic: TopicId,
    pub partition: u16,
    pub epoch: Epoch,
}

impl Fence {
    pub fn partition_id(&self) -> PartitionId {
        PartitionId { topic: self.topic, partition: self.partition }
    }
}

/// Writes that take effect in order, and all together or not at all.
#[derive(Debug, Clone, Default)]
pub(crate) struct WriteBatch {
    pub fences: Vec<Fence>,
    pub writes: Vec<Write>,
    /// Set by a change of settings. A store that nodes share refuses the batch as outdated unless
    /// this is above every revision announced before.
    pub announces: Option<u64>,
}

impl WriteBatch {
    pub fn put(&mut self, key: Vec<u8>, value: impl Into<Bytes>) {
        self.writes.push(Write::Put(key, value.into()));
    }

    pub fn delete(&mut self, key: Vec<u8>) {
        self.writes.push(Write::Delete(key));
    }

    pub fn delete_range(&mut self, keys: KeyRange) {
        self.writes.push(Write::DeleteRange(keys));
    }
}

#[async_trait]
pub(crate) trait State: Send + Sync + 'static {
    /// Applies a batch, and returns once it would survive a power cut. Reads see it from then on.
    /// Commits may be made concurrently, and a failed one may be tried again.
    async fn commit(&self, batch: WriteBatch) -> StoreResult<()>;

    /// The value of each key, in the order given.
    async fn get(&self, keys: Vec<Vec<u8>>) -> StoreResult<Vec<Option<Bytes>>>;

    /// The first `limit` entries of a range, in key order. Fewer means that there are no more.
    async fn scan(&self, keys: KeyRange, limit: usize) -> StoreResult<Vec<Row>>;

    /// Every entry as it is now, whatever is committed while it is read.
    async fn snapshot(&self) -> StoreResult<Box<dyn Snapshot>>;

    /// Waits until a large commit would hold up no other. Work that can wait calls this first.
    async fn until_calm(&self) {}

    /// Gives back the space of deleted entries, if there is enough of it. Commits go on meanwhile.
    async fn tidy(&self) -> StoreResult<()> {
        Ok(())
    }

    /// Rids the store's files of every value that has been deleted or replaced so far. Commits go on
    /// meanwhile. Returns false if it is too busy, and must be asked again.
    async fn scrub(&self) -> StoreResult<bool> {
        Ok(true)
    }
}

#[async_trait]
pub(crate) trait Snapshot: Send {
    /// The next entries in key order, until there are `max_bytes` of them. None means the end.
    async fn next(&mut self, max_bytes: usize) -> StoreResult<Vec<Row>>;
}
