//! Unsealed batches, so that each is read and opened once however many subscriptions want it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::base::ids::Position;
use crate::base::message::Batch;

/// What is being read is in memory before anybody has counted it, so few reads run at once.
const READS_AT_ONCE: usize = 8;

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
}

impl BatchCache {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, misses: Semaphore::new(READS_AT_ONCE), inner: Mutex::default() }
    }

    /// The batch that holds a message.
    pub fn get(&self, position: Position) -> Option<Arc<Batch>> {
        let inner = self.inner.lock();
        let first = Position { sequence: 0, ..position };
        let (_, batch) = inner.batches.range(first..=position).next_back()?;
        batch.sequences().contains(&position.sequence).then(|| Arc::clone(batch))
    }

    pub fn clear(&self) {
        *self.inner.lock() = Inner::default();
    }

    pub fn insert(&self, batch: &Arc<Batch>) {
        let inner = &mut *self.inner.lock();
        if inner.batches.insert(batch.position(0), Arc::clone(batch)).is_some() {
            return;
        }
        inner.order.push_back(batch.position(0));
        inner.bytes += batch.memory_bytes();
        while inner.bytes > self.limit_bytes
            && let Some(oldest) = inner.order.pop_front()
        {
            let freed = inner.batches.remove(&oldest).map_or(0, |batch| batch.memory_bytes());
            inner.bytes = inner.bytes.saturating_sub(freed);
        }
    }
}
