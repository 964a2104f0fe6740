//! The log: each topic's messages, as batches in sequence order per partition.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Epoch, StoreResult, TopicId};

/// Consecutive messages of one partition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub partition: u16,
    pub epoch: Epoch,
    pub first_sequence: u64,
    /// At least 1.
    pub count: u32,
    /// Unix time. It never decreases within a partition.
    pub published_at_ms: u64,
    /// A few bytes per message: all that scheduling needs. Readable without the bodies.
    #[serde(with = "super::raw_bytes")]
    pub index: Bytes,
    #[serde(with = "super::raw_bytes")]
    pub bodies: Bytes,
}

impl Record {
    /// The sequence after its last message.
    pub fn end(&self) -> u64 {
        self.first_sequence + u64::from(self.count)
    }

    /// What it counts toward a read's `max_bytes`.
    pub fn size(&self, part: Part) -> usize {
        match part {
            Part::Index => self.index.len(),
            Part::Whole => self.index.len() + self.bodies.len(),
        }
    }
}

/// How much of each record a read returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    /// Leaves `bodies` empty, and costs far less than reading them.
    Index,
    Whole,
}

/// What a topic's log holds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Extent {
    pub partitions: Vec<PartitionExtent>,
    /// The total length of `index` and `bodies` over the retained records.
    pub bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct PartitionExtent {
    /// The retained sequences. `end` is the next to be written, even when nothing is retained.
    pub sequences: Range<u64>,
    /// The time of the last record ever written, trimmed or not; 0 before the first.
    pub last_published_at_ms: u64,
}

/// Where a partition of a new log begins.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Start {
    pub sequence: u64,
    /// No record may be older than this.
    pub not_before_ms: u64,
}

/// What retention may free.
#[derive(Debug, Clone)]
pub(crate) struct Trim {
    /// For each partition, the first sequence that must stay.
    pub keep_from: Vec<u64>,
    /// The caller's epoch for each partition. A store that nodes share leaves alone any that has a
    /// newer owner.
    pub epochs: Vec<Epoch>,
    /// Records published at or after this time must stay.
    pub keep_since_ms: u64,
    /// A store that frees whole files starts a new one when the current one holds a record from
    /// before this time, so that a slow topic's records do not outstay their retention by much.
    pub roll_before_ms: u64,
}

#[async_trait]
pub(crate) trait Log: Send + Sync + 'static {
    /// Durably makes an empty log.
    async fn create(&self, topic: TopicId, partitions: u16) -> StoreResult<()> {
        self.create_from(topic, vec![Start::default(); partitions.into()]).await
    }

    /// Durably makes an empty log that carries on from another, with a start for each partition.
    async fn create_from(&self, topic: TopicId, starts: Vec<Start>) -> StoreResult<()>;

    /// Durably deletes a log, if it exists.
    async fn remove(&self, topic: TopicId) -> StoreResult<()>;

    /// Every topic that has a log.
    async fn topics(&self) -> StoreResult<Vec<TopicId>>;

    /// What is durably stored. After a failed append, this says where the next one must begin.
    async fn extent(&self, topic: TopicId) -> StoreResult<Extent>;

    /// Stores records, and returns once they would survive a power cut. Each must begin where its
    /// partition ends. A topic has one append at a time; reads and trims may run beside it.
    ///
    /// `under` is the revision of the settings that they were made under, if that matters. A store
    /// that nodes share refuses them as outdated, and stores none, if a later one has been announced.
    async fn append(
        &self,
        topic: TopicId,
        records: Vec<Record>,
        under: Option<u64>,
    ) -> StoreResult<()>;

    /// The retained records that overlap `sequences`, in order and without gaps. It stops early
    /// once it has `max_bytes`, but returns at least one record if there is any.
    async fn read(
        &self,
        topic: TopicId,
        partition: u16,
        sequences: Range<u64>,
        part: Part,
        max_bytes: usize,
    ) -> StoreResult<Vec<Record>>;

    /// The first retained sequence published at or after a time, or else the partition's end.
    async fn seek(&self, topic: TopicId, partition: u16, since_ms: u64) -> StoreResult<u64>;

    /// Frees records from the front. It may keep more than asked, but frees everything when
    /// nothing must stay.
    async fn trim(&self, topic: TopicId, trim: Trim) -> StoreResult<Extent>;
}
