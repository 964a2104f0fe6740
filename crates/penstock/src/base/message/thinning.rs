//! Which messages a record still has, once retention has thinned it out.
//!
//! Such a record's index begins with a list of *runs*. The rest of it, and its bodies, are those of
//! a batch with just the messages of those runs.

use std::ops::Range;

use penstock_core::delivery::Sequence;

use super::wire::{Reader, put_varint};
use crate::store::Record;

/// What retention does with a message, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Keep {
    Nothing,
    ForDeadLetters,
    Retained,
}

/// Consecutive messages that a record has, and that are kept for one reason.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Run {
    pub sequences: Range<Sequence>,
    /// The place of the first among all that the record has.
    pub place: usize,
    pub keep: Keep,
}

impl Run {
    pub fn places(&self) -> Range<usize> {
        self.place..self.place + (self.sequences.end - self.sequences.start) as usize
    }

    pub fn overlaps(&self, wanted: &Range<Sequence>) -> bool {
        self.sequences.start < wanted.end && wanted.start < self.sequences.end
    }
}

/// Each run is the distance from the last, and then twice its length, plus one if it is not retained.
pub(super) fn encode(first: Sequence, runs: &[Run]) -> Vec<u8> {
    let (mut out, mut reached) = (Vec::new(), first);
    put_varint(&mut out, runs.len() as u64);
    for Run { sequences, keep, .. } in runs {
        put_varint(&mut out, sequences.start - reached);
        put_varint(
            &mut out,
            2 * (sequences.end - sequences.start) + u64::from(*keep != Keep::Retained),
        );
        reached = sequences.end;
    }
    out
}

/// A record's runs, and the rest of its opened index.
pub(super) fn decode<'a>(record: &Record, index: &'a [u8]) -> Option<(Vec<Run>, &'a [u8])> {
    if !record.is_thinned() {
        let sequences = record.first_sequence..record.end();
        return Some((vec![Run { sequences, place: 0, keep: Keep::Retained }], index));
    }
    let (mut reader, mut runs) = (Reader(index), Vec::<Run>::new());
    for _ in 0..reader.varint()? {
        let last = runs.last();
        let reached = last.map_or(record.first_sequence, |run| run.sequences.end);
        let (start, code) = (reached.checked_add(reader.varint()?)?, reader.varint()?);
        let end =
            start.checked_add(code / 2).filter(|end| (start + 1..=record.end()).contains(end))?;
        let keep = if code % 2 == 0 { Keep::Retained } else { Keep::ForDeadLetters };
        runs.push(Run { sequences: start..end, place: last.map_or(0, |it| it.places().end), keep });
    }
    Some((runs, reader.0))
}

/// The parts of some runs that are still to be kept. What has stopped being retained stays so.
pub(super) fn narrow(runs: &[Run], wanted: impl Fn(Sequence) -> Keep) -> Vec<Run> {
    let mut kept = Vec::<Run>::new();
    for run in runs {
        for (sequence, place) in run.sequences.clone().zip(run.place..) {
            match (wanted(sequence).min(run.keep), kept.last_mut()) {
                (Keep::Nothing, _) => {}
                (keep, Some(last)) if last.sequences.end == sequence && last.keep == keep => {
                    last.sequences.end += 1;
                }
                (keep, _) => kept.push(Run { sequences: sequence..sequence + 1, place, keep }),
            }
        }
    }
    kept
}
