//! The bounds on open files and on index entries in memory, shared by all topics.

use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use super::index::Block;
use super::names::SegmentName;
use crate::store::disk::Tuning;
use crate::store::disk::dir::Handle;
use crate::store::{StoreResult, TopicId};

/// A topic and one of its segments.
pub(super) type SegmentId = (TopicId, SegmentName);

/// What a cached block costs beyond its entries, counted in entries.
const BLOCK_OVERHEAD: usize = 4;

pub(super) struct Caches {
    tuning: Tuning,
    files: Mutex<LruCache<SegmentId, Arc<Handle>>>,
    blocks: Mutex<Blocks>,
}

struct Blocks {
    by_partition: LruCache<(SegmentId, usize), Arc<Block>>,
    entries: usize,
}

impl Caches {
    pub fn new(tuning: Tuning) -> Self {
        let blocks = Blocks { by_partition: LruCache::unbounded(), entries: 0 };
        Caches { tuning, files: Mutex::new(LruCache::unbounded()), blocks: Mutex::new(blocks) }
    }

    pub fn file(
        &self,
        segment: SegmentId,
        open: impl FnOnce() -> StoreResult<Handle>,
    ) -> StoreResult<Arc<Handle>> {
        if let Some(file) = self.files.lock().get(&segment) {
            return Ok(file.clone());
        }
        let file = Arc::new(open()?);
        let mut files = self.files.lock();
        files.put(segment, file.clone());
        if files.len() > self.tuning.open_segments {
            files.pop_lru();
        }
        Ok(file)
    }

    pub fn block(
        &self,
        segment: SegmentId,
        partition: usize,
        load: impl FnOnce() -> StoreResult<Block>,
    ) -> StoreResult<Arc<Block>> {
        if let Some(block) = self.blocks.lock().by_partition.get(&(segment, partition)) {
            return Ok(block.clone());
        }
        let block = Arc::new(load()?);
        let mut blocks = self.blocks.lock();
        if blocks.by_partition.put((segment, partition), block.clone()).is_none() {
            blocks.entries += block.entries.len() + BLOCK_OVERHEAD;
        }
        while blocks.entries > self.tuning.cached_entries {
            let Some((_, oldest)) = blocks.by_partition.pop_lru() else { break };
            blocks.entries -= oldest.entries.len() + BLOCK_OVERHEAD;
        }
        Ok(block)
    }

    /// Drops all that is held of a segment: an open file would keep its space from being freed.
    pub fn forget(&self, segment: SegmentId, partitions: usize) {
        self.files.lock().pop(&segment);
        let mut blocks = self.blocks.lock();
        for partition in 0..partitions {
            if let Some(block) = blocks.by_partition.pop(&(segment, partition)) {
                blocks.entries -= block.entries.len() + BLOCK_OVERHEAD;
            }
        }
    }
}
