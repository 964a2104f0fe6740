//! One key's sequences in order, of which only the two ends are in memory.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Sequence;

/// How many positions go to the spill map together. Tests use few, to exercise the spill map.
pub(super) const BLOCK_LEN: usize = if cfg!(test) { 3 } else { 256 };

/// Where one key's blocks go, to be moved to and from the spill map later.
pub(super) trait Blocks {
    fn put(&mut self, slot: u64, block: Vec<u8>);

    /// Asks for a block to be passed to [`Positions::take_in`].
    fn want(&mut self, slot: u64);
}

/// The answer lies in a block that has been asked for.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Spilled;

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
    pub fn insert(&mut self, sequence: Sequence, blocks: &mut impl Blocks) {
        if self.is_empty() {
            self.only = Some(sequence);
            return;
        }
        if let Some(only) = self.only.take() {
            self.front.push_back(only);
        }
        let follows_front = self.front.back().is_none_or(|last| sequence > *last);
        match &mut self.tail {
            Some(tail) if sequence > tail.last => tail.push(sequence, blocks),
            None if follows_front && self.front.len() >= 2 * BLOCK_LEN => {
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
        blocks: &mut impl Blocks,
    ) -> Result<Option<Sequence>, Spilled> {
        if self.only.is_some() {
            return Ok(self.only.filter(|_| index == 0));
        }
        if let Some(tail) = &self.tail {
            let is_beyond = self.front.get(index).is_none_or(|found| *found >= tail.floor);
            // Asking early lets a key that is being worked off go on without a pause.
            if !tail.blocks.is_empty() && (is_beyond || self.front.len() < BLOCK_LEN) {
                blocks.want(tail.blocks.start);
            }
            if is_beyond && !tail.blocks.is_empty() {
                return Err(Spilled);
            }
            if is_beyond {
                let back = self.tail.take().map(|tail| tail.back).unwrap_or_default();
                self.merge(back);
            }
        }
        Ok(self.front.get(index).copied())
    }

    /// Takes in the block that was asked for.
    pub fn take_in(&mut self, block: &[u8]) {
        let (Some(tail), block) = (&mut self.tail, decode(block)) else { return };
        tail.blocks.start += 1;
        tail.floor = block.last().map_or(tail.floor, |last| last + 1);
        self.merge(block);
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
    fn push(&mut self, sequence: Sequence, blocks: &mut impl Blocks) {
        self.last = sequence;
        self.back.push(sequence);
        if self.back.len() >= BLOCK_LEN {
            blocks.put(self.blocks.end, encode(&self.back));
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

/// The spill map checks what it reads, so these are the bytes that `encode` made.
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

    #[derive(Default)]
    struct SpilledBlocks {
        blocks: HashMap<u64, Vec<u8>>,
        wanted: Option<u64>,
    }

    impl Blocks for SpilledBlocks {
        fn put(&mut self, slot: u64, block: Vec<u8>) {
            self.blocks.insert(slot, block);
        }

        fn want(&mut self, slot: u64) {
            self.wanted = Some(slot);
        }
    }

    fn get(
        positions: &mut Positions,
        index: usize,
        spilled: &mut SpilledBlocks,
    ) -> Option<Sequence> {
        loop {
            if let Ok(found) = positions.get(index, spilled) {
                return found;
            }
            positions.take_in(&spilled.blocks.remove(&spilled.wanted.take().unwrap()).unwrap());
        }
    }

    #[test]
    fn positions_behave_as_a_sorted_set() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut positions, mut model) = (Positions::default(), BTreeSet::new());
            let (mut spilled, mut highest) = (SpilledBlocks::default(), 0);
            for _ in 0..300 {
                let index = random.usize(..5);
                if random.u8(..3) > 0 {
                    highest += random.u64(1..4);
                    let sequence = if index == 0 { random.u64(..highest) } else { highest };
                    positions.insert(sequence, &mut spilled);
                    model.insert(sequence);
                    continue;
                }
                assert_eq!(
                    get(&mut positions, index, &mut spilled),
                    model.iter().nth(index).copied()
                );
                assert_eq!(get(&mut positions, 0, &mut spilled), model.pop_first());
                positions.pop();
            }
        }
    }
}
