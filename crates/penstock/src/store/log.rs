//! The log: each topic's messages, as batches in sequence order per partition.

use std::collections::BTreeMap;
use std::ops::Range;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Epoch, Part, Record, StoreResult, TopicId, Usage};

/// What a topic's log holds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Extent {
    pub partitions: Vec<PartitionExtent>,
    pub usage: Usage,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct PartitionExtent {
    /// The sequences that have records. `end` is the next to be written, even when none has.
    pub sequences: Range<u64>,
    /// The time of the last record ever written, trimmed or not; 0 before the first.
    pub last_published_at_ms: u64,
    /// The first sequence of the last record whose time was before its predecessor's, or else 0.
    pub ordered_from: u64,
}

/// Where a partition of a new log begins.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Start {
    pub sequence: u64,
    /// The time of the record before that.
    pub last_published_at_ms: u64,
}

/// What retention may free.
#[derive(Debug, Clone)]
pub(crate) struct Trim {
    /// For each partition, the first sequence that must stay.
    pub keep_from: Vec<u64>,
    /// The caller's epoch for each partition. A store that nodes share leaves alone any that has a
    /// newer owner.
    pub epochs: Vec<Epoch>,
    /// For each partition, the first sequence that is inside its retention. It and all after it stay.
    pub young_from: Vec<u64>,
    /// A store that frees whole files starts a new one when the current one holds a record from
    /// before this time or before `young_from`, so that a slow topic's records do not outstay their
    /// retention by much.
    pub roll_before_ms: u64,
}

impl Trim {
    /// The sequence before which a partition's records may go.
    pub fn cut(&self, partition: usize) -> u64 {
        let bound = |bounds: &[u64]| bounds.get(partition).copied().unwrap_or(0);
        bound(&self.keep_from).min(bound(&self.young_from))
    }
}

/// Records that a store can only rewrite together, such as those of one file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Stretch {
    /// Tells it from the topic's other stretches, for as long as it is not rewritten.
    pub id: u64,
    /// Each partition that it has records of, in order, with their sequences.
    pub spans: Vec<(u16, Range<u64>)>,
    /// The bytes may be an estimate.
    pub usage: Usage,
    /// Whether one rewrite can take it with the stretch that is listed before it, and make one of both.
    pub joins_previous: bool,
}

impl Stretch {
    /// The spans of stretches that join, as those of one.
    pub fn joined_spans(stretches: &[Self]) -> Vec<(u16, Range<u64>)> {
        let mut joined = BTreeMap::<u16, Range<u64>>::new();
        for (partition, span) in stretches.iter().flat_map(|stretch| &stretch.spans) {
            joined.entry(*partition).or_insert(span.clone()).end = span.end;
        }
        joined.into_iter().collect()
    }
}

/// New records for some stretches. A store may put those of each `push` in place at once, or all at
/// `finish`. Either way, a crash or a drop leaves each sequence in its old record or in its new one.
#[async_trait]
pub(crate) trait Rewrite: Send {
    /// Adds records of one partition. They begin where its last ones ended, or where its first span
    /// does, and end where an old record does.
    async fn push(&mut self, records: Vec<Record>) -> StoreResult<()>;

    /// Returns once the records, which must cover every span, would survive a power cut.
    async fn finish(self: Box<Self>) -> StoreResult<()>;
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

    /// The records that overlap `sequences`, in order and without gaps. It stops early
    /// once it has `max_bytes`, but returns at least one record if there is any.
    async fn read(
        &self,
        topic: TopicId,
        partition: u16,
        sequences: Range<u64>,
        part: Part,
        max_bytes: usize,
    ) -> StoreResult<Vec<Record>>;

    /// The records that hold the first of some sequences, which are in order, and as many of the
    /// others as are cheap to read with it, up to `max_bytes`.
    async fn read_scattered(
        &self,
        topic: TopicId,
        partition: u16,
        sequences: Vec<u64>,
        max_bytes: usize,
    ) -> StoreResult<Vec<Record>> {
        let first = sequences.first().map_or(0..0, |first| *first..first + 1);
        self.read(topic, partition, first, Part::Whole, max_bytes).await
    }

    /// Where the first record begins that ends after `from` and was published at or after a time,
    /// or else the partition's end.
    async fn seek(
        &self,
        topic: TopicId,
        partition: u16,
        from: u64,
        since_ms: u64,
    ) -> StoreResult<u64>;

    /// Frees records from the front. It may keep more than asked, but frees everything when
    /// nothing must stay.
    async fn trim(&self, topic: TopicId, trim: Trim) -> StoreResult<Extent>;

    /// The stretches that lie wholly before each partition's `young_from`, in each partition's order.
    async fn stretches(&self, topic: TopicId, young_from: Vec<u64>) -> StoreResult<Vec<Stretch>>;

    /// Begins to replace stretches, each of which joins the one before. `epochs` are as for a trim.
    /// A topic has one rewrite or trim at a time.
    async fn rewrite(
        &self,
        topic: TopicId,
        stretches: Vec<Stretch>,
        epochs: Vec<Epoch>,
    ) -> StoreResult<Box<dyn Rewrite>>;

    /// False while something on another node forbids rewrites. The store then lists no stretches.
    async fn may_rewrite(&self) -> StoreResult<bool> {
        Ok(true)
    }

    /// Rids the store of every copy of the records that have been trimmed or rewritten so far, or
    /// durably arranges for that. Returns false if it is too busy, and must be asked again.
    async fn scrub(&self) -> StoreResult<bool> {
        Ok(true)
    }
}
