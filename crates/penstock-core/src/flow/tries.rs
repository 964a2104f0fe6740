//! What is remembered of the messages that failed lately.

use std::hash::Hash;

use foldhash::fast::FixedState;

/// At least this many of the latest failing messages are remembered, and at most twice as many.
pub(super) const REMEMBERED: usize = 10_000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Tried {
    pub failures: u32,
    /// Whether it has failed in a request of its own.
    pub alone: bool,
    /// How many requests had succeeded when it last failed.
    pub successes: u64,
    /// Greater for a later failure.
    pub turn: u64,
}

type Map<K> = std::collections::HashMap<K, Tried, FixedState>;

/// A message that is forgotten looks new, which never costs it an attempt that it would not owe.
#[derive(Debug)]
pub(super) struct Tries<K> {
    newer: Map<K>,
    older: Map<K>,
}

impl<K: Hash + Eq> Tries<K> {
    pub fn new() -> Self {
        Self { newer: Map::default(), older: Map::default() }
    }

    pub fn get(&self, message: &K) -> Option<&Tried> {
        self.newer.get(message).or_else(|| self.older.get(message))
    }

    pub fn take(&mut self, message: &K) -> Option<Tried> {
        [&mut self.newer, &mut self.older].into_iter().filter(|map| !map.is_empty()).find_map(
            |map| {
                let tried = map.remove(message);
                if map.is_empty() {
                    map.shrink_to(64);
                }
                tried
            },
        )
    }

    /// The message must have been taken first.
    pub fn put(&mut self, message: K, tried: Tried) {
        if self.newer.len() >= REMEMBERED {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(message, tried);
    }
}
