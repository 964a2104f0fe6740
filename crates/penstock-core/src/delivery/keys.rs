//! The queue of each key that has admitted messages. Idle queues move to a spill map.

use std::collections::hash_map::Entry;

use foldhash::fast::FixedState;
use serde::{Deserialize, Serialize};

use super::positions::{BLOCK_LEN, Positions, spill_key};
use super::{KeyHash, Sequence};
use crate::spill_map::SpillMap;

/// The spill map slot of a whole queue; the lower ones are its blocks.
const QUEUE_SLOT: u64 = u64::MAX;
/// About what a queue costs in the map, without its positions.
const QUEUE_BYTES: usize = 144;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct KeyQueue {
    /// Includes messages that have since been settled, until they reach the front.
    pub positions: Positions,
    /// How many of them a worker has.
    pub leased: u32,
    /// How many of them are deliverable.
    pub deliverable: u64,
    /// What the first waits for, if not for a worker.
    pub stop: Option<Stop>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Stop {
    DeadLetter,
    Prerequisite,
}

impl KeyQueue {
    fn bytes(&self) -> usize {
        QUEUE_BYTES + self.positions.capacity() * size_of::<Sequence>()
    }
}

pub(super) struct Keys {
    /// Keys are hashed with a secret seed already, so a fixed one is safe here.
    hot: std::collections::HashMap<KeyHash, KeyQueue, FixedState>,
    hot_bytes: usize,
    /// What could not be spilled last time, so that trying again stays cheap on average.
    pinned_bytes: usize,
    spill_map: Box<dyn SpillMap>,
    spilled: u64,
    /// Deliverable messages behind each kind of [`Stop`].
    behind: [u64; 2],
}

impl Keys {
    pub fn new(spill_map: Box<dyn SpillMap>) -> Self {
        Self {
            hot: Default::default(),
            hot_bytes: 0,
            pinned_bytes: 0,
            spill_map,
            spilled: 0,
            behind: [0; 2],
        }
    }

    /// Works on a key's queue, which is created if need be and dropped if it ends up empty.
    pub fn with<T>(
        &mut self,
        key: KeyHash,
        work: impl FnOnce(&mut KeyQueue, &mut dyn SpillMap) -> T,
    ) -> T {
        let mut entry = match self.hot.entry(key) {
            Entry::Occupied(entry) => {
                self.hot_bytes -= entry.get().bytes();
                entry
            }
            Entry::Vacant(entry) => {
                let cold =
                    (self.spilled > 0).then(|| self.spill_map.take(spill_key(key, QUEUE_SLOT)));
                let cold = cold.flatten().and_then(|bytes| postcard::from_bytes(&bytes).ok());
                self.spilled -= u64::from(cold.is_some());
                entry.insert_entry(cold.unwrap_or_default())
            }
        };
        let queue = entry.get_mut();
        if let Some(stop) = queue.stop {
            let behind = &mut self.behind[stop as usize];
            *behind = behind.saturating_sub(queue.deliverable);
        }
        let result = work(queue, self.spill_map.as_mut());
        if queue.positions.is_empty() && queue.leased == 0 {
            entry.remove();
        } else {
            if let Some(stop) = queue.stop {
                self.behind[stop as usize] += queue.deliverable;
            }
            self.hot_bytes += queue.bytes();
        }
        result
    }

    /// Spills the queues that are not about to be used, if memory is over the limit.
    pub fn shed(&mut self, limit_bytes: usize, is_ready: impl Fn(Sequence) -> bool) {
        self.pinned_bytes = self.pinned_bytes.min(self.hot_bytes);
        if self.hot_bytes <= limit_bytes.max(self.pinned_bytes * 2) {
            return;
        }
        let is_idle = |_: &KeyHash, queue: &mut KeyQueue| {
            // A long front would cost more to move back and forth than to keep.
            queue.leased == 0
                && queue.positions.capacity() <= 8 * BLOCK_LEN
                && !queue.positions.peek().is_some_and(&is_ready)
        };
        for (key, queue) in self.hot.extract_if(is_idle) {
            let bytes = postcard::to_stdvec(&queue).expect("plain data always encodes");
            self.spill_map.put(spill_key(key, QUEUE_SLOT), &bytes);
            self.spilled += 1;
            self.hot_bytes -= queue.bytes();
        }
        self.pinned_bytes = self.hot_bytes;
    }

    /// How many deliverable messages are behind a dead letter.
    pub fn held(&self) -> u64 {
        self.behind[Stop::DeadLetter as usize]
    }

    /// How many deliverable messages no worker can reach.
    pub fn stopped(&self) -> u64 {
        self.behind.iter().sum()
    }

    #[cfg(test)]
    pub fn hot_bytes(&self) -> usize {
        self.hot.values().map(KeyQueue::bytes).sum()
    }

    pub fn has_spilled(&self) -> bool {
        self.spilled > 0
    }

    pub fn is_broken(&self) -> bool {
        self.spill_map.is_broken()
    }
}
