//! Fills new stores in large writes, so that copying a bus takes few syncs.

use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;

use super::{Log, Part, Record, Start, State, StoreResult, TopicId, WriteBatch};

const APPEND_BYTES: usize = 4 << 20;
const APPEND_RECORDS: usize = 4096;
const COMMIT_BYTES: usize = 1 << 20;

pub(crate) struct Loader {
    pub log: Arc<dyn Log>,
    pub state: Arc<dyn State>,
    topic: TopicId,
    records: Vec<Record>,
    record_bytes: usize,
    batch: WriteBatch,
    batch_bytes: usize,
}

impl Loader {
    pub fn new(log: Arc<dyn Log>, state: Arc<dyn State>) -> Self {
        let (records, batch) = Default::default();
        Self { log, state, topic: 0, records, record_bytes: 0, batch, batch_bytes: 0 }
    }

    pub async fn create(&mut self, topic: TopicId, starts: Vec<Start>) -> StoreResult<()> {
        self.log.create_from(topic, starts).await
    }

    pub async fn append(&mut self, topic: TopicId, record: Record) -> StoreResult<()> {
        let is_full = self.record_bytes >= APPEND_BYTES || self.records.len() >= APPEND_RECORDS;
        if is_full || topic != self.topic {
            self.flush_records().await?;
        }
        self.topic = topic;
        self.record_bytes += record.size(Part::Whole);
        self.records.push(record);
        Ok(())
    }

    pub async fn put(&mut self, key: Vec<u8>, value: Bytes) -> StoreResult<()> {
        if self.batch_bytes >= COMMIT_BYTES {
            self.flush_entries().await?;
        }
        self.batch_bytes += key.len() + value.len();
        self.batch.put(key, value);
        Ok(())
    }

    /// Makes everything given so far durable.
    pub async fn flush(&mut self) -> StoreResult<()> {
        self.flush_records().await?;
        self.flush_entries().await
    }

    async fn flush_records(&mut self) -> StoreResult<()> {
        if self.records.is_empty() {
            return Ok(());
        }
        self.record_bytes = 0;
        self.log.append(self.topic, take(&mut self.records), None).await
    }

    async fn flush_entries(&mut self) -> StoreResult<()> {
        self.batch_bytes = 0;
        self.state.commit(take(&mut self.batch)).await
    }
}
