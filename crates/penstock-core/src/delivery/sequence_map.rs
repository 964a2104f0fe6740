//! An ordered map for sequences, which mostly come and go in runs.
//!
//! Neighbours share an allocation, so a run of them costs one cache miss where a hash map would
//! take one each.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::Sequence;

const CHUNK_LEN: u64 = u64::BITS as u64;

#[derive(Debug)]
pub(super) struct SequenceMap<T> {
    /// By `sequence / CHUNK_LEN`. None is empty.
    chunks: BTreeMap<u64, Chunk<T>>,
    len: usize,
}

#[derive(Debug)]
struct Chunk<T> {
    /// A bit for each sequence that has a value.
    present: u64,
    /// Their values, in order.
    values: VecDeque<T>,
}

fn bit(sequence: Sequence) -> u64 {
    1 << (sequence % CHUNK_LEN)
}

impl<T> Chunk<T> {
    /// Where a sequence's value is, or else where it would go.
    fn place(&self, sequence: Sequence) -> Result<usize, usize> {
        let below = (self.present & (bit(sequence) - 1)).count_ones() as usize;
        if self.present & bit(sequence) == 0 { Err(below) } else { Ok(below) }
    }

    fn sequences(&self, number: u64) -> impl Iterator<Item = Sequence> {
        let mut left = self.present;
        std::iter::from_fn(move || {
            let lowest = (left != 0).then(|| number * CHUNK_LEN + u64::from(left.trailing_zeros()));
            left &= left.wrapping_sub(1);
            lowest
        })
    }
}

impl<T> Default for SequenceMap<T> {
    fn default() -> Self {
        Self { chunks: BTreeMap::new(), len: 0 }
    }
}

impl<T> SequenceMap<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    pub fn contains(&self, sequence: Sequence) -> bool {
        self.chunks.get(&(sequence / CHUNK_LEN)).is_some_and(|it| it.present & bit(sequence) != 0)
    }

    pub fn has_any_in(&self, sequences: Range<Sequence>) -> bool {
        let chunks = self.chunks.range(sequences.start / CHUNK_LEN..);
        let mut all = chunks.flat_map(|(number, chunk)| chunk.sequences(*number));
        all.find(|it| *it >= sequences.start).is_some_and(|it| it < sequences.end)
    }

    pub fn get(&self, sequence: Sequence) -> Option<&T> {
        let chunk = self.chunks.get(&(sequence / CHUNK_LEN))?;
        chunk.values.get(chunk.place(sequence).ok()?)
    }

    pub fn get_mut(&mut self, sequence: Sequence) -> Option<&mut T> {
        let chunk = self.chunks.get_mut(&(sequence / CHUNK_LEN))?;
        chunk.values.get_mut(chunk.place(sequence).ok()?)
    }

    /// Adds a value, unless the sequence has one.
    pub fn add(&mut self, sequence: Sequence, value: T) {
        let empty = || Chunk { present: 0, values: VecDeque::new() };
        let chunk = self.chunks.entry(sequence / CHUNK_LEN).or_insert_with(empty);
        let Err(place) = chunk.place(sequence) else { return };
        if place == chunk.values.len() {
            // Once it has a few it is likely to fill, and growing by halves would copy it often.
            if place == chunk.values.capacity() && place > 0 {
                chunk.values.reserve_exact((4 * place).min(CHUNK_LEN as usize) - place);
            }
            chunk.values.push_back(value);
        } else {
            chunk.values.insert(place, value);
        }
        chunk.present |= bit(sequence);
        self.len += 1;
    }

    pub fn remove(&mut self, sequence: Sequence) -> Option<T> {
        self.remove_if(sequence, |_| true)
    }

    pub fn remove_if(&mut self, sequence: Sequence, test: impl FnOnce(&T) -> bool) -> Option<T> {
        let Entry::Occupied(mut entry) = self.chunks.entry(sequence / CHUNK_LEN) else {
            return None;
        };
        let chunk = entry.get_mut();
        let place = chunk.place(sequence).ok().filter(|place| test(&chunk.values[*place]))?;
        let value = if place == 0 { chunk.values.pop_front() } else { chunk.values.remove(place) };
        chunk.present &= !bit(sequence);
        self.len -= 1;
        if chunk.present == 0 {
            entry.remove();
        }
        value
    }

    pub fn pop_first(&mut self) -> Option<(Sequence, T)> {
        let mut entry = self.chunks.first_entry()?;
        let sequence = entry.get().sequences(*entry.key()).next()?;
        let chunk = entry.get_mut();
        let value = chunk.values.pop_front()?;
        chunk.present &= !bit(sequence);
        self.len -= 1;
        if chunk.present == 0 {
            entry.remove();
        }
        Some((sequence, value))
    }

    /// In order.
    pub fn iter(&self) -> impl Iterator<Item = (Sequence, &T)> {
        self.chunks.iter().flat_map(|(number, chunk)| chunk.sequences(*number).zip(&chunk.values))
    }

    pub fn range(&self, sequences: Range<Sequence>) -> impl Iterator<Item = (Sequence, &T)> {
        let chunks =
            self.chunks.range(sequences.start / CHUNK_LEN..sequences.end.div_ceil(CHUNK_LEN));
        let all = chunks.flat_map(|(number, chunk)| chunk.sequences(*number).zip(&chunk.values));
        all.filter(move |(sequence, _)| sequences.contains(sequence))
    }

    pub fn sequences(&self) -> impl Iterator<Item = Sequence> {
        self.chunks.iter().flat_map(|(number, chunk)| chunk.sequences(*number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_as_an_ordered_map() {
        for seed in 0..30 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut map, mut model) = (SequenceMap::default(), BTreeMap::new());
            let (span, churn) = (random.u64(1..300), random.u8(3..30));
            for value in 0..1000 {
                let at = random.u64(..span);
                match random.u8(..churn) {
                    0 => assert_eq!(map.pop_first(), model.pop_first()),
                    1 => assert_eq!(map.remove(at), model.remove(&at)),
                    _ => {
                        map.add(at, value);
                        model.entry(at).or_insert(value);
                    }
                }
                let at = random.u64(..span);
                let range = at..at + random.u64(..20);
                assert_eq!(map.remove_if(at, |_| false), None);
                assert_eq!((map.get(at), map.len()), (model.get(&at), model.len()));
                assert_eq!(map.contains(at), model.contains_key(&at));
                assert!(
                    map.range(range.clone())
                        .map(|it| it.1)
                        .eq(model.range(range.clone()).map(|it| it.1))
                );
                assert_eq!(map.has_any_in(range.clone()), model.range(range).next().is_some());
            }
            assert!(map.iter().eq(model.iter().map(|(at, value)| (*at, value))));
        }
    }
}
