//! One key's sequences in order, of which only the two ends are in memory.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{KeyHash, Sequence};
use crate::spill_map::{SpillKey, SpillMap};

/// How many positions go to the spill map together. Tests use few, to exercise the spill map.
pub(super) const BLOCK_LEN: usize = if cfg!(test) { 3 } else { 256 };

pub(super) fn spill_key(key: KeyHash, slot: u64) -> SpillKey {
    u128::from(key.get()) << 64 | u128::from(slot)
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Positions {
    /// The one position, while there are no others. Most keys have one, and so allocate nothing.
    only: Option<Sequence>,
    /// The lowest, sorted. A dead letter that returns is put here, whatever its sequence.
    front: VecDeque<Sequence>,
    tail: Option<Box<Tail>>,
}

/// What follows a full front.
#[derive(Debug, Serialize, Deserialize)]
struct Tail {
    /// Nothing in the tail is below this.
    floor: Sequence,
    /// The highest position ever pushed.
    last: Sequence,
    /// The slots of the blocks on the spill map, which come before `back`.
    blocks: Range<u64>,
    back: Vec<Sequence>,
}

impl Positions {
    /// Adds a position, unless it is there already.
    pub fn insert(&mut self, sequence: Sequence, key: KeyHash, spill_map: &mut dyn SpillMap) {
        if self.is_empty() {
            self.only = Some(sequence);
            return;
        }
        if let Some(only) = self.only.take() {
            self.front.push_back(only);
        }
        let follows_front = self.front.back().is_none_or(|last| sequence > *last);
        match &mut self.tail {
            Some(tail) if sequence > tail.last => tail.push(sequence, key, spill_map),
            None if follows_front && self.front.len() >= BLOCK_LEN => {
                let tail =
                    Tail { floor: sequence, last: sequence, blocks: 0..0, back: vec![sequence] };
                self.tail = Some(Box::new(tail));
            }
            _ if follows_front => self.front.push_back(sequence),
            _ => {
                if let Err(place) = self.front.binary_search(&sequence) {
                    self.front.insert(place, sequence);
                }
            }
        }
    }

    /// The position that has `index` others below it.
    pub fn get(
        &mut self,
        index: usize,
        key: KeyHash,
        spill_map: &mut dyn SpillMap,
    ) -> Option<Sequence> {
        if self.only.is_some() {
            return self.only.filter(|_| index == 0);
        }
        while let Some(tail) = &mut self.tail
            && self.front.get(index).is_none_or(|found| *found >= tail.floor)
        {
            let block = match tail.blocks.next() {
                Some(slot) => decode(&spill_map.take(spill_key(key, slot)).unwrap_or_default()),
                None => self.tail.take().map(|tail| tail.back).unwrap_or_default(),
            };
            if let (Some(tail), Some(last)) = (&mut self.tail, block.last()) {
                tail.floor = last + 1;
            }
            self.merge(block);
        }
        self.front.get(index).copied()
    }

    /// The lowest position in memory, which is the lowest of all after a `get`.
    pub fn peek(&self) -> Option<Sequence> {
        self.only.or_else(|| self.front.front().copied())
    }

    /// Removes the position that `get(0)` returned.
    pub fn pop(&mut self) {
        if self.only.take().is_none() {
            self.front.pop_front();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.only.is_none() && self.front.is_empty() && self.tail.is_none()
    }

    /// How many positions it has room for in memory.
    pub fn capacity(&self) -> usize {
        self.front.capacity() + self.tail.as_ref().map_or(0, |tail| tail.back.capacity())
    }

    fn merge(&mut self, block: Vec<Sequence>) {
        let overlaps = block.first().is_some_and(|first| self.front.back() >= Some(first));
        self.front.extend(block);
        if overlaps {
            let mut all = Vec::from(std::mem::take(&mut self.front));
            all.sort();
            all.dedup();
            self.front = all.into();
        }
    }
}

impl Tail {
    fn push(&mut self, sequence: Sequence, key: KeyHash, spill_map: &mut dyn SpillMap) {
        self.last = sequence;
        self.back.push(sequence);
        if self.back.len() >= BLOCK_LEN {
            spill_map.put(spill_key(key, self.blocks.end), &encode(&self.back));
            self.blocks.end += 1;
            self.back.clear();
        }
    }
}

/// Writes each gap as a varint, which is mostly one byte.
fn encode(block: &[Sequence]) -> Vec<u8> {
    let mut previous = 0;
    let gaps: Vec<u64> =
        block.iter().map(|at| at - std::mem::replace(&mut previous, *at)).collect();
    postcard::to_stdvec(&gaps).expect("plain data always encodes")
}

/// A spill map that gives bad bytes reports itself broken, and the queues are then built again.
fn decode(bytes: &[u8]) -> Vec<Sequence> {
    let mut block: Vec<u64> = postcard::from_bytes(bytes).unwrap_or_default();
    for index in 1..block.len() {
        block[index] += block[index - 1];
    }
    block
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeSet, HashMap};

    use super::*;

    #[test]
    fn positions_behave_as_a_sorted_set() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut positions, mut model) = (Positions::default(), BTreeSet::new());
            let (key, mut spill_map, mut highest) = (KeyHash::MIN, HashMap::new(), 0);
            for _ in 0..300 {
                let index = random.usize(..5);
                if random.u8(..3) > 0 {
                    highest += random.u64(1..4);
                    let sequence = if index == 0 { random.u64(..highest) } else { highest };
                    positions.insert(sequence, key, &mut spill_map);
                    model.insert(sequence);
                    continue;
                }
                assert_eq!(
                    positions.get(index, key, &mut spill_map),
                    model.iter().nth(index).copied()
                );
                assert_eq!(positions.get(0, key, &mut spill_map), model.pop_first());
                positions.pop();
            }
        }
    }
}
