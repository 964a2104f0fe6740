//! The log in memory.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::store::rules::{Coverage, Tip, advance, check_partition};
use crate::store::{
    Epoch, Extent, Log, Part, Record, Rewrite, Start, StoreError, StoreResult, Stretch, TopicId,
    Trim, Usage,
};

/// A stretch ends once it has this many bytes.
const STRETCH_BYTES: u64 = 4 << 20;

/// Clones share their topics.
#[derive(Default, Clone)]
pub(crate) struct MemoryLog {
    topics: Arc<Mutex<BTreeMap<TopicId, Topic>>>,
}

struct Topic {
    tips: Vec<Tip>,
    /// For each partition, by where they end.
    records: Vec<BTreeMap<u64, Record>>,
    usage: Usage,
}

impl Topic {
    fn extent(&self) -> Extent {
        let partitions = self.tips.iter().zip(&self.records).map(|(tip, records)| {
            tip.extent_from(records.values().next().map_or(tip.end, |it| it.first_sequence))
        });
        Extent { partitions: partitions.collect(), usage: self.usage }
    }

    fn add(&mut self, record: Record) {
        self.usage += record.usage();
        self.records[usize::from(record.partition)].insert(record.end(), record);
    }

    /// Drops the records that lie within some sequences.
    fn remove(&mut self, partition: usize, sequences: Range<u64>) {
        let gone =
            self.records[partition].extract_if(sequences.start + 1..=sequences.end, |_, _| true);
        gone.for_each(|(_, record)| self.usage -= record.usage());
    }

    /// The records that end after a sequence.
    fn after(&self, partition: usize, sequence: u64) -> impl Iterator<Item = &Record> {
        self.records[partition].range((Excluded(sequence), Unbounded)).map(|(_, record)| record)
    }
}

impl MemoryLog {
    fn with<T>(
        &self,
        topic: TopicId,
        action: impl FnOnce(&mut Topic) -> StoreResult<T>,
    ) -> StoreResult<T> {
        action(self.topics.lock().get_mut(&topic).ok_or(StoreError::NoLog { topic })?)
    }
}

#[async_trait]
impl Log for MemoryLog {
    async fn create_from(&self, topic: TopicId, starts: Vec<Start>) -> StoreResult<()> {
        let mut topics = self.topics.lock();
        if topics.contains_key(&topic) {
            return Err(StoreError::LogExists { topic });
        }
        let records = vec![BTreeMap::new(); starts.len()];
        let tips = starts.into_iter().map(Tip::from).collect();
        topics.insert(topic, Topic { tips, records, usage: Usage::default() });
        Ok(())
    }

    async fn remove(&self, topic: TopicId) -> StoreResult<()> {
        self.topics.lock().remove(&topic);
        Ok(())
    }

    async fn topics(&self) -> StoreResult<Vec<TopicId>> {
        Ok(self.topics.lock().keys().copied().collect())
    }

    async fn extent(&self, topic: TopicId) -> StoreResult<Extent> {
        self.with(topic, |log| Ok(log.extent()))
    }

    async fn append(
        &self,
        topic: TopicId,
        records: Vec<Record>,
        _: Option<u64>,
    ) -> StoreResult<()> {
        self.with(topic, |log| {
            log.tips = advance(topic, &log.tips, &records)?;
            records.into_iter().for_each(|record| log.add(record));
            Ok(())
        })
    }

    async fn read(
        &self,
        topic: TopicId,
        partition: u16,
        sequences: Range<u64>,
        part: Part,
        max_bytes: usize,
    ) -> StoreResult<Vec<Record>> {
        self.with(topic, |log| {
            let partition = check_partition(topic, partition, log.tips.len())?;
            let (mut found, mut bytes) = (Vec::new(), 0);
            for record in log.after(partition, sequences.start) {
                let enough = bytes >= max_bytes.max(1);
                if enough || sequences.is_empty() || record.first_sequence >= sequences.end {
                    break;
                }
                bytes += record.size(part);
                found.push(match part {
                    Part::Index => Record { bodies: Bytes::new(), ..record.clone() },
                    Part::Whole => record.clone(),
                });
            }
            Ok(found)
        })
    }

    async fn seek(
        &self,
        topic: TopicId,
        partition: u16,
        from: u64,
        since_ms: u64,
    ) -> StoreResult<u64> {
        self.with(topic, |log| {
            let partition = check_partition(topic, partition, log.tips.len())?;
            let first = log.after(partition, from).find(|it| it.published_at_ms >= since_ms);
            Ok(first.map_or(log.tips[partition].end, |record| record.first_sequence))
        })
    }

    async fn trim(&self, topic: TopicId, trim: Trim) -> StoreResult<Extent> {
        self.with(topic, |log| {
            for partition in (0..log.tips.len()).filter(|it| trim.cut(*it) > 0) {
                log.remove(partition, 0..trim.cut(partition));
            }
            Ok(log.extent())
        })
    }

    async fn stretches(&self, topic: TopicId, young_from: Vec<u64>) -> StoreResult<Vec<Stretch>> {
        self.with(topic, |log| {
            let mut stretches = Vec::<Stretch>::new();
            for ((partition, records), young_from) in (0..).zip(&log.records).zip(young_from) {
                for (place, (&end, record)) in records.range(..=young_from).enumerate() {
                    match stretches.last_mut() {
                        Some(last) if place > 0 && last.usage.all_bytes() < STRETCH_BYTES => {
                            last.spans[0].1.end = end;
                            last.usage += record.usage();
                        }
                        _ => stretches.push(Stretch {
                            id: record.first_sequence << 8 | u64::from(partition),
                            spans: vec![(partition, record.first_sequence..end)],
                            usage: record.usage(),
                            // Stretches are cut afresh each time, so joining two would gain nothing.
                            joins_previous: false,
                        }),
                    }
                }
            }
            Ok(stretches)
        })
    }

    async fn rewrite(
        &self,
        topic: TopicId,
        stretches: Vec<Stretch>,
        _: Vec<Epoch>,
    ) -> StoreResult<Box<dyn Rewrite>> {
        let coverage = Coverage::of(topic, &stretches);
        Ok(Box::new(MemoryRewrite { log: self.clone(), topic, coverage }))
    }
}

struct MemoryRewrite {
    log: MemoryLog,
    topic: TopicId,
    coverage: Coverage,
}

#[async_trait]
impl Rewrite for MemoryRewrite {
    async fn push(&mut self, records: Vec<Record>) -> StoreResult<()> {
        self.coverage.add(&records)?;
        let Some((first, last)) = records.first().zip(records.last()) else { return Ok(()) };
        let (partition, sequences) = (first.partition.into(), first.first_sequence..last.end());
        self.log.with(self.topic, |log| {
            log.remove(partition, sequences);
            records.into_iter().for_each(|record| log.add(record));
            Ok(())
        })
    }

    async fn finish(self: Box<Self>) -> StoreResult<()> {
        self.coverage.ensure_whole()
    }
}
