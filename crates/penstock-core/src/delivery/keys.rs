//! The queue of each key that has admitted messages. Idle queues move to a spill map.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use foldhash::fast::FixedState;
use serde::{Deserialize, Serialize};

use super::positions::{BLOCK_LEN, Positions};
use super::spill::{Item, KeyBlocks, Outbox, QUEUE_SLOT};
use super::{KeyHash, Sequence, State};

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

/// An admitted message's change of state, as its key's queue must hear of it.
#[derive(Debug, Clone, Copy)]
pub(super) struct QueueChange {
    pub sequence: Sequence,
    pub old: State,
    pub new: State,
}

#[derive(Default)]
pub(super) struct Keys {
    /// Keys are hashed with a secret seed already, so a fixed one is safe here.
    hot: std::collections::HashMap<KeyHash, KeyQueue, FixedState>,
    hot_bytes: usize,
    /// What could not be spilled last time, so that trying again stays cheap on average.
    pinned_bytes: usize,
    /// How many queues are on the spill map, or on their way there or back.
    spilled: u64,
    /// The keys that were last looked up. They stay in memory, so any that has no queue here has none.
    looked_up: foldhash::HashSet<KeyHash>,
    /// The keys that are to move on once they have been looked up, and what happened meanwhile.
    waiting: BTreeMap<KeyHash, Vec<QueueChange>>,
    pub outbox: Outbox,
    /// Deliverable messages behind each kind of [`Stop`].
    behind: [u64; 2],
}

impl Keys {
    /// Whether a key's queue is in memory, or is known not to exist.
    pub fn is_at_hand(&self, key: KeyHash) -> bool {
        self.spilled == 0 || self.hot.contains_key(&key) || self.looked_up.contains(&key)
    }

    /// Has those of some keys looked up that are not at hand.
    pub fn look_up(&mut self, keys: impl IntoIterator<Item = KeyHash>) {
        for key in keys {
            if !self.is_at_hand(key) {
                self.outbox.want((key, QUEUE_SLOT));
            }
        }
    }

    /// Keeps changes for a key that is not at hand, until it is.
    pub fn put_off(&mut self, key: KeyHash, changes: &[QueueChange]) {
        self.waiting.entry(key).or_default().extend(changes);
        self.look_up([key]);
    }

    /// Takes in what an exchange has brought. Returns the keys that can move on, with their changes.
    pub fn take_in(
        &mut self,
        taken: Vec<(Item, Option<Vec<u8>>)>,
    ) -> BTreeMap<KeyHash, Vec<QueueChange>> {
        (self.outbox.under_way, self.outbox.taking) = Default::default();
        if taken.iter().any(|((_, slot), _)| *slot == QUEUE_SLOT) {
            self.looked_up.clear();
        }
        let mut arrived = BTreeMap::new();
        for ((key, slot), bytes) in taken {
            if slot != QUEUE_SLOT {
                self.with(key, |queue, _| queue.positions.take_in(&bytes.unwrap_or_default()));
                arrived.insert(key, Vec::new());
                continue;
            }
            self.looked_up.insert(key);
            if let Some(queue) = bytes.and_then(|it| postcard::from_bytes::<KeyQueue>(&it).ok()) {
                self.spilled -= 1;
                self.hot_bytes += queue.bytes();
                self.hot.insert(key, queue);
            }
            arrived.extend(self.waiting.remove_entry(&key));
        }
        if self.spilled == 0 {
            self.outbox.takes.retain(|_, slot| *slot != QUEUE_SLOT);
            arrived.append(&mut self.waiting);
        }
        arrived
    }

    /// Works on the queue of a key that is at hand. It is made if need be, and dropped if it ends up
    /// empty.
    pub fn with<T>(
        &mut self,
        key: KeyHash,
        work: impl FnOnce(&mut KeyQueue, &mut KeyBlocks) -> T,
    ) -> T {
        debug_assert!(self.is_at_hand(key));
        let mut entry = match self.hot.entry(key) {
            Entry::Occupied(entry) => {
                self.hot_bytes -= entry.get().bytes();
                entry
            }
            Entry::Vacant(entry) => entry.insert_entry(KeyQueue::default()),
        };
        let queue = entry.get_mut();
        if let Some(stop) = queue.stop {
            let behind = &mut self.behind[stop as usize];
            *behind = behind.saturating_sub(queue.deliverable);
        }
        let result = work(queue, &mut KeyBlocks { key, outbox: &mut self.outbox });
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
    pub fn shed(&mut self, limit_bytes: usize, ready_keys: impl Iterator<Item = KeyHash>) {
        self.pinned_bytes = self.pinned_bytes.min(self.hot_bytes);
        if self.hot_bytes <= limit_bytes.max(self.pinned_bytes * 2) {
            return;
        }
        let ready_keys: foldhash::HashSet<_> = ready_keys.collect();
        let is_idle = |key: &KeyHash, queue: &mut KeyQueue| {
            // A long front would cost more to move back and forth than to keep.
            queue.leased == 0
                && queue.positions.capacity() <= 8 * BLOCK_LEN
                && !(ready_keys.contains(key)
                    || self.looked_up.contains(key)
                    || self.outbox.awaits(*key))
        };
        let idle: Vec<_> = self.hot.extract_if(is_idle).collect();
        for (key, queue) in idle {
            let bytes = postcard::to_stdvec(&queue).expect("plain data always encodes");
            self.outbox.puts.push(((key, QUEUE_SLOT), bytes));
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

    /// How many keys stay in memory for the sake of an exchange.
    #[cfg(test)]
    pub fn looking_up(&self) -> usize {
        self.looked_up.len() + self.outbox.takes.len() + self.outbox.taking.len()
    }

    pub fn has_spilled(&self) -> bool {
        self.spilled > 0
    }
}
