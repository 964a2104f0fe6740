//! One topic's log, seen through its key and the cache: batches in, batches out.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use penstock_core::delivery::{KeyHash, Meta, Sequence};
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use crate::base::error::{Error, Result};
use crate::base::ids::Position;
use crate::base::message::{
    Batch, Hashes, Index, Stamp, StoredMessage, TopicName, open_part, seal_batch,
};
use crate::base::records::TopicRecord;
use crate::base::seal::Sealer;
use crate::base::services::Services;
use crate::store::{Epoch, Part, Record, TopicId};

const READ_BYTES: usize = 512 << 10;

pub(crate) struct TopicLog {
    pub id: TopicId,
    pub name: TopicName,
    pub partitions: u16,
    pub sealer: Sealer,
    /// Secret, so that nobody can choose keys that collide.
    hash_seed: u64,
    pub services: Arc<Services>,
    /// How many of its messages have been leased lately.
    pub leases: AtomicUsize,
}

/// A record's index, without its bodies.
pub(crate) struct Indexed {
    pub first: Sequence,
    pub published_at_ms: u64,
    pub index: Index,
}

impl TopicLog {
    pub fn new(record: &TopicRecord, services: Arc<Services>) -> Self {
        let TopicRecord { id, ref name, key, hash_seed, ref settings, .. } = *record;
        Self {
            id,
            name: name.as_str().into(),
            partitions: settings.partitions,
            sealer: Sealer::new(key),
            hash_seed,
            services,
            leases: AtomicUsize::new(0),
        }
    }

    pub fn position(&self, partition: u16, sequence: Sequence) -> Position {
        Position { topic: self.id, partition, sequence }
    }

    pub fn key_hash(&self, key: &str) -> KeyHash {
        KeyHash::new(xxh3_64_with_seed(key.as_bytes(), self.hash_seed)).unwrap_or(KeyHash::MIN)
    }

    pub fn hashes(&self, key: Option<&str>, idempotency_key: Option<&str>) -> Hashes {
        let wide = |text: &str, seed| xxh3_128_with_seed(text.as_bytes(), seed);
        let idempotency = idempotency_key.map(|text| {
            let parts = [wide(key.unwrap_or_default(), self.hash_seed), wide(text, self.hash_seed)];
            xxh3_128_with_seed(parts.map(u128::to_le_bytes).as_flattened(), self.hash_seed)
        });
        Hashes { key: key.map(|key| self.key_hash(key)), idempotency }
    }

    pub fn seal(&self, batch: &Batch, epoch: Epoch) -> Record {
        seal_batch(&self.sealer, batch, epoch)
    }

    fn open(&self, record: &Record, part: Part) -> Result<Vec<u8>> {
        open_part(&self.sealer, self.id, record, part).map_err(|error| {
            let Record { partition, first_sequence, .. } = record;
            error.at(format!(
                "topic {}, partition {partition}, sequence {first_sequence}",
                self.name
            ))
        })
    }

    fn open_index(&self, record: &Record) -> Result<Index> {
        Index::decode(&self.open(record, Part::Index)?).ok_or_else(|| Error::malformed("batch"))
    }

    fn open_batch(&self, record: &Record) -> Result<Arc<Batch>> {
        let first = self.position(record.partition, record.first_sequence);
        let (index, bodies) = (self.open_index(record)?, self.open(record, Part::Whole)?);
        let batch =
            Batch::new(first, Arc::clone(&self.name), record.published_at_ms, index, bodies);
        batch.map(Arc::new).ok_or_else(|| Error::malformed("batch"))
    }

    /// Stands in for a damaged batch. If its index is sound, the messages keep their ids.
    async fn placeholders_at(&self, partition: u16, sequence: Sequence) -> Batch {
        let indexes = self.indexes(partition, sequence..sequence + 1).await.unwrap_or_default();
        let (first, count, published_at_ms) = indexes
            .first()
            .map_or((sequence, 1, 0), |it| (it.first, it.index.metas.len(), it.published_at_ms));
        let first = self.position(partition, first);
        Batch::placeholders(first, count, published_at_ms, Stamp::default())
    }

    async fn read(
        &self,
        partition: u16,
        sequences: Range<Sequence>,
        part: Part,
    ) -> Result<Vec<Record>> {
        Ok(self.services.log()?.read(self.id, partition, sequences, part, READ_BYTES).await?)
    }

    /// The first retained batches that overlap some sequences; none if all are gone.
    pub async fn batches(
        self: &Arc<Self>,
        partition: u16,
        sequences: Range<Sequence>,
    ) -> Result<Vec<Arc<Batch>>> {
        let cached = self.cached_batches(partition, sequences.clone());
        if !cached.is_empty() {
            return Ok(cached);
        }
        // It is a task, so that a caller that stops polling cannot keep the permit from others.
        let log = Arc::clone(self);
        let read = tokio::spawn(async move {
            let _permit = log.services.cache.misses.acquire().await;
            log.batches_at_once(partition, sequences).await
        });
        match AbortOnDropHandle::new(read).await {
            Ok(batches) => batches,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => Err(Error::Closed),
        }
    }

    /// The same, without waiting for a turn to read.
    async fn batches_at_once(
        &self,
        partition: u16,
        sequences: Range<Sequence>,
    ) -> Result<Vec<Arc<Batch>>> {
        // Many subscriptions ask for the same batch at once, and one has likely read it meanwhile.
        let mut batches = self.cached_batches(partition, sequences.clone());
        if batches.is_empty() {
            for record in self.read(partition, sequences, Part::Whole).await? {
                let batch = self.open_batch(&record)?;
                self.services.cache.insert(&batch);
                batches.push(batch);
            }
        }
        Ok(batches)
    }

    fn cached_batches(&self, partition: u16, sequences: Range<Sequence>) -> Vec<Arc<Batch>> {
        let mut batches = Vec::new();
        let mut next = sequences.start;
        let mut bytes = 0;
        while next < sequences.end
            && bytes < READ_BYTES
            && let Some(batch) = self.services.cache.get(self.position(partition, next))
        {
            next = batch.sequences().end;
            bytes += batch.bodies.len();
            batches.push(batch);
        }
        batches
    }

    /// The indexes of the first retained batches that overlap some sequences.
    pub async fn indexes(
        &self,
        partition: u16,
        sequences: Range<Sequence>,
    ) -> Result<Vec<Indexed>> {
        let open = |record: &Record| {
            let (first, published_at_ms) = (record.first_sequence, record.published_at_ms);
            Ok(Indexed { first, published_at_ms, index: self.open_index(record)? })
        };
        self.read(partition, sequences, Part::Index).await?.iter().map(open).collect()
    }

    /// A meta for each sequence; those that retention has freed get the default.
    pub async fn metas(&self, partition: u16, sequences: Range<Sequence>) -> Result<Vec<Meta>> {
        let mut metas = Vec::with_capacity((sequences.end - sequences.start) as usize);
        let extend = |metas: &mut Vec<Meta>, first: Sequence, more: &[Meta]| {
            let from = first.max(sequences.start + metas.len() as u64);
            let to = (first + more.len() as u64).min(sequences.end);
            metas.resize((from - sequences.start) as usize, Meta::default());
            metas.extend_from_slice(&more[(from - first) as usize..(to - first) as usize]);
        };
        loop {
            let next = sequences.start + metas.len() as u64;
            if next >= sequences.end {
                return Ok(metas);
            }
            if let Some(batch) = self.services.cache.get(self.position(partition, next)) {
                extend(&mut metas, batch.first, &batch.index.metas);
                continue;
            }
            let records = self.indexes(partition, next..sequences.end).await?;
            if records.is_empty() {
                extend(&mut metas, sequences.end, &[]);
            }
            records.iter().for_each(|it| extend(&mut metas, it.first, &it.index.metas));
        }
    }

    /// A message, if it is retained.
    pub async fn message(
        self: &Arc<Self>,
        partition: u16,
        sequence: Sequence,
    ) -> Result<Option<StoredMessage>> {
        let batches = self.batches(partition, sequence..sequence + 1).await?;
        Ok(batches
            .first()
            .filter(|batch| !batch.is_placeholder())
            .map(|batch| StoredMessage::new(batch, sequence)))
    }

    /// When a message was published, if it is retained.
    pub async fn published_at_ms(&self, partition: u16, sequence: Sequence) -> Result<Option<u64>> {
        if let Some(batch) = self.services.cache.get(self.position(partition, sequence)) {
            return Ok(Some(batch.published_at_ms));
        }
        let records = self.read(partition, sequence..sequence + 1, Part::Index).await?;
        Ok(records.first().map(|record| record.published_at_ms))
    }

    pub async fn seek(&self, partition: u16, since_ms: u64) -> Result<Sequence> {
        Ok(self.services.log()?.seek(self.id, partition, since_ms).await?)
    }

    pub fn reader(self: &Arc<Self>, partition: u16) -> MessageReader<'_> {
        MessageReader { log: self, partition, takes_turns: true, batches: Vec::new(), damage: None }
    }

    /// A reader for the commit task. Every ack waits for that, so it waits for no other reader.
    pub fn urgent_reader(self: &Arc<Self>, partition: u16) -> MessageReader<'_> {
        MessageReader { takes_turns: false, ..self.reader(partition) }
    }
}

/// Reads messages one by one, and cheaply when they are near each other.
pub(crate) struct MessageReader<'a> {
    log: &'a Arc<TopicLog>,
    partition: u16,
    takes_turns: bool,
    batches: Vec<Arc<Batch>>,
    /// The placeholders of the last damaged batch that was met, and what is wrong with it.
    damage: Option<(Arc<Batch>, Error)>,
}

impl MessageReader<'_> {
    /// A message that came with an earlier read.
    pub fn find(&self, sequence: Sequence) -> Option<StoredMessage> {
        let place = self.batches.partition_point(|batch| batch.sequences().end <= sequence);
        let batch = self.batches.get(place).filter(|batch| batch.first <= sequence)?;
        Some(StoredMessage::new(batch, sequence))
    }

    /// As [`Self::get`], but a damaged message is a placeholder, with what is wrong with it.
    pub async fn get_or_placeholder(
        &mut self,
        sequences: &[Sequence],
    ) -> Result<(StoredMessage, Option<Error>)> {
        let Self { log, partition, .. } = *self;
        let sequence = sequences[0];
        let (batch, error) = match self.damage.take() {
            Some(known) if known.0.sequences().contains(&sequence) => known,
            _ => match self.get(sequences).await {
                Ok(message) => return Ok((message, None)),
                // The damage may be in a batch that was only read along with it.
                Err(Error::Damaged(_)) => match self.get(&[sequence]).await {
                    Ok(message) => return Ok((message, None)),
                    Err(damage @ Error::Damaged(_)) => {
                        (log.placeholders_at(partition, sequence).await.into(), damage)
                    }
                    Err(error) => return Err(error),
                },
                Err(error) => return Err(error),
            },
        };
        let message = StoredMessage::new(&batch, sequence);
        self.damage = Some((batch, error.clone()));
        Ok((message, Some(error)))
    }

    /// Reads the first of some messages, which must be retained. The others are those that will be
    /// asked for next, so that the ones close by come in the same read.
    pub async fn get(&mut self, sequences: &[Sequence]) -> Result<StoredMessage> {
        const NEAR: u64 = 64;
        let sequence = sequences[0];
        if let Some(message) = self.find(sequence) {
            return Ok(message);
        }
        let mut last = sequence;
        for &next in sequences.iter().take(2048) {
            if !(sequence..=last + NEAR).contains(&next) {
                break;
            }
            last = last.max(next);
        }
        self.batches = if self.takes_turns {
            self.log.batches(self.partition, sequence..last + 1).await?
        } else {
            self.log.batches_at_once(self.partition, sequence..last + 1).await?
        };
        self.find(sequence).ok_or_else(|| {
            let (name, partition) = (&self.log.name, self.partition);
            Error::Damaged(format!(
                "topic {name} has no message {sequence} in partition {partition}"
            ))
        })
    }
}
