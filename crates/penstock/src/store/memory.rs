//! Stores that keep everything in memory, and lose it when dropped.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::rules::{Fences, Tip, advance, check_partition};
use super::{
    Extent, KeyRange, Log, Part, PartitionExtent, Record, Row, Snapshot, Start, State, StoreError,
    StoreResult, TopicId, Trim, Write, WriteBatch,
};

#[derive(Default)]
pub(crate) struct MemoryLog {
    topics: Mutex<BTreeMap<TopicId, Topic>>,
}

struct Topic {
    tips: Vec<Tip>,
    records: Vec<VecDeque<Record>>,
    bytes: u64,
}

impl Topic {
    fn extent(&self) -> Extent {
        let partitions = self.tips.iter().zip(&self.records).map(|(tip, records)| {
            let start = records.front().map_or(tip.end, |record| record.first_sequence);
            PartitionExtent { sequences: start..tip.end, last_published_at_ms: tip.published_at_ms }
        });
        Extent { partitions: partitions.collect(), bytes: self.bytes }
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
        let records = vec![VecDeque::new(); starts.len()];
        let tips = starts.into_iter().map(Tip::from).collect();
        topics.insert(topic, Topic { tips, records, bytes: 0 });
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
            for record in records {
                log.bytes += record.size(Part::Whole) as u64;
                log.records[usize::from(record.partition)].push_back(record);
            }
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
            let records = &log.records[check_partition(topic, partition, log.tips.len())?];
            let first = records.partition_point(|record| record.end() <= sequences.start);
            let (mut found, mut bytes) = (Vec::new(), 0);
            for record in records.range(first..) {
                let enough = bytes >= max_bytes && !found.is_empty();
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

    async fn seek(&self, topic: TopicId, partition: u16, since_ms: u64) -> StoreResult<u64> {
        self.with(topic, |log| {
            let partition = check_partition(topic, partition, log.tips.len())?;
            let records = &log.records[partition];
            let first = records.partition_point(|record| record.published_at_ms < since_ms);
            Ok(records.get(first).map_or(log.tips[partition].end, |record| record.first_sequence))
        })
    }

    async fn trim(&self, topic: TopicId, trim: Trim) -> StoreResult<Extent> {
        self.with(topic, |log| {
            for (records, &keep_from) in log.records.iter_mut().zip(&trim.keep_from) {
                let free = records.partition_point(|record| {
                    record.end() <= keep_from && record.published_at_ms < trim.keep_since_ms
                });
                for record in records.drain(..free) {
                    log.bytes -= record.size(Part::Whole) as u64;
                }
            }
            Ok(log.extent())
        })
    }
}

#[derive(Default)]
pub(crate) struct MemoryState {
    inner: Mutex<(Fences, BTreeMap<Vec<u8>, Bytes>)>,
}

#[async_trait]
impl State for MemoryState {
    async fn commit(&self, batch: WriteBatch) -> StoreResult<()> {
        let (fences, entries) = &mut *self.inner.lock();
        fences.check(&batch.fences)?;
        fences.raise(&batch.fences);
        for write in batch.writes {
            match write {
                Write::Put(key, value) => drop(entries.insert(key, value)),
                Write::Delete(key) => drop(entries.remove(&key)),
                Write::DeleteRange(keys) if keys.is_empty() => {}
                Write::DeleteRange(keys) => entries.extract_if(keys, |_, _| true).for_each(drop),
            }
        }
        Ok(())
    }

    async fn get(&self, keys: Vec<Vec<u8>>) -> StoreResult<Vec<Option<Bytes>>> {
        let (_, entries) = &*self.inner.lock();
        Ok(keys.iter().map(|key| entries.get(key).cloned()).collect())
    }

    async fn scan(&self, keys: KeyRange, limit: usize) -> StoreResult<Vec<(Vec<u8>, Bytes)>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let (_, entries) = &*self.inner.lock();
        let found = entries.range(keys).take(limit);
        Ok(found.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    async fn snapshot(&self) -> StoreResult<Box<dyn Snapshot>> {
        Ok(Box::new(self.inner.lock().1.clone()))
    }
}

#[async_trait]
impl Snapshot for BTreeMap<Vec<u8>, Bytes> {
    async fn next(&mut self, max_bytes: usize) -> StoreResult<Vec<Row>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while bytes < max_bytes
            && let Some((key, value)) = self.pop_first()
        {
            bytes += key.len() + value.len();
            rows.push((key, value));
        }
        Ok(rows)
    }
}
