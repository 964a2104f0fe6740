//! Unsealed batches, so that each is read and opened once however many subscriptions want it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::base::ids::Position;
use crate::base::message::Batch;

pub(crate) struct BatchCache {
    limit_bytes: usize,
    /// A read of what this lacks takes a permit.
    pub misses: Semaphore,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    batches: BTreeMap<Position, Arc<Batch>>,
    /// Oldest first. Logs are read front to back, so recency would predict no better.
    order: VecDeque<Position>,
    bytes: usize,
    /// Counts the calls of `forget`.
    version: u64,
}

impl BatchCache {
    pub fn new(limit_bytes: usize, max_message_bytes: usize) -> Self {
        // A read's size is not known beforehand, so each counts as the largest that it can be.
        let reads_at_once = (limit_bytes / max_message_bytes.max(1)).clamp(2, 8);
        Self { limit_bytes, misses: Semaphore::new(reads_at_once), inner: Mutex::default() }
    }

    /// The batch that holds a message.
    pub fn get(&self, position: Position) -> Option<Arc<Batch>> {
        let inner = self.inner.lock();
        let first = Position { sequence: 0, ..position };
        let (_, batch) = inner.batches.range(first..=position).next_back()?;
        batch.sequences().contains(&position.sequence).then(|| Arc::clone(batch))
    }

    /// Drops the batches that begin in a range, since the log may no longer have them as they are.
    pub fn forget(&self, positions: Range<Position>) {
        let Inner { batches, order, bytes, version } = &mut *self.inner.lock();
        *version += 1;
        let before = batches.len();
        let gone = batches.extract_if(positions.clone(), |_, _| true);
        gone.for_each(|(_, batch)| *bytes -= batch.memory_bytes());
        if batches.len() < before {
            order.retain(|position| !positions.contains(position));
        }
    }

    /// Whoever reads the log takes this first, and passes it to [`Self::insert_read`].
    pub fn version(&self) -> u64 {
        self.inner.lock().version
    }

    /// Adds a batch that was read from the log, unless it may have been forgotten meanwhile.
    pub fn insert_read(&self, batch: &Arc<Batch>, version: u64) {
        let inner = &mut *self.inner.lock();
        if inner.version == version {
            inner.insert(batch, self.limit_bytes);
        }
    }

    /// Adds a batch that has just been appended.
    pub fn insert(&self, batch: &Arc<Batch>) {
        self.inner.lock().insert(batch, self.limit_bytes);
    }
}

impl Inner {
    fn insert(&mut self, batch: &Arc<Batch>, limit_bytes: usize) {
        match self.batches.insert(batch.position(0), Arc::clone(batch)) {
            Some(replaced) => self.bytes -= replaced.memory_bytes(),
            None => self.order.push_back(batch.position(0)),
        }
        self.bytes += batch.memory_bytes();
        while self.bytes > limit_bytes
            && let Some(oldest) = self.order.pop_front()
        {
            self.bytes -= self.batches.remove(&oldest).map_or(0, |batch| batch.memory_bytes());
        }
    }
}
