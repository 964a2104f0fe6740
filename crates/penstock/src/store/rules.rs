//! The checks that every back end makes before it writes.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{
    Epoch, Fence, Part, PartitionExtent, Record, Start, StoreError, StoreResult, Stretch, TopicId,
};

/// Where a partition's last record left off.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tip {
    pub end: u64,
    pub epoch: Epoch,
    pub published_at_ms: u64,
    /// As in [`PartitionExtent`]. Format 1 has no place for it here, so it is stored apart.
    #[serde(skip)]
    pub ordered_from: u64,
}

impl Tip {
    /// The tip after a record that begins here.
    pub fn after(self, count: u32, epoch: Epoch, published_at_ms: u64) -> Self {
        let has_stepped_back = published_at_ms < self.published_at_ms;
        let ordered_from = if has_stepped_back { self.end } else { self.ordered_from };
        Self { end: self.end + u64::from(count), epoch, published_at_ms, ordered_from }
    }

    pub fn extent_from(self, start: u64) -> PartitionExtent {
        PartitionExtent {
            sequences: start..self.end,
            last_published_at_ms: self.published_at_ms,
            ordered_from: self.ordered_from,
        }
    }
}

impl From<Start> for Tip {
    fn from(start: Start) -> Self {
        Self { end: start.sequence, published_at_ms: start.last_published_at_ms, ..Self::default() }
    }
}

/// The partition as an index, if the topic has it.
pub(super) fn check_partition(topic: TopicId, partition: u16, count: usize) -> StoreResult<usize> {
    let index = usize::from(partition);
    if index >= count {
        return Err(invalid(topic, partition, format!("the topic has {count} partitions")));
    }
    Ok(index)
}

/// The tips after `records`, or the reason that they cannot be appended.
pub(super) fn advance(topic: TopicId, tips: &[Tip], records: &[Record]) -> StoreResult<Vec<Tip>> {
    let mut tips = tips.to_vec();
    let partitions = tips.len();
    for record in records {
        let tip = &mut tips[check_partition(topic, record.partition, partitions)?];
        *tip = follow(topic, *tip, record)?;
    }
    Ok(tips)
}

/// A partition's tip after one more record.
pub(super) fn follow(topic: TopicId, tip: Tip, record: &Record) -> StoreResult<Tip> {
    let Record { partition, epoch, first_sequence, published_at_ms, .. } = *record;
    if epoch < tip.epoch {
        return Err(StoreError::Fenced { topic, partition, epoch });
    }
    if first_sequence != tip.end {
        let problem = format!("it ends at {}, but a record begins at {first_sequence}", tip.end);
        return Err(invalid(topic, partition, problem));
    }
    if record.count == 0 {
        return Err(invalid(topic, partition, "a record has no messages".into()));
    }
    if !record.thinning.fits(record.count, record.size(Part::Whole) as u64) {
        return Err(invalid(topic, partition, "a record has lost more than it had".into()));
    }
    Ok(tip.after(record.count, epoch, published_at_ms))
}

pub(super) fn invalid(topic: TopicId, partition: u16, problem: String) -> StoreError {
    StoreError::Invalid { topic, partition, problem }
}

/// Checks that the records of a rewrite cover its stretches, and nothing else.
pub(super) struct Coverage {
    topic: TopicId,
    /// What is left to cover in each partition.
    rest: BTreeMap<u16, Range<u64>>,
}

impl Coverage {
    pub fn of(topic: TopicId, stretches: &[Stretch]) -> Self {
        Self { topic, rest: Stretch::joined_spans(stretches).into_iter().collect() }
    }

    pub fn add(&mut self, records: &[Record]) -> StoreResult<()> {
        for record in records {
            let rest = self.rest.entry(record.partition).or_default();
            rest.start = follow(self.topic, Tip { end: rest.start, ..Tip::default() }, record)?.end;
            if rest.start > rest.end || record.partition != records[0].partition {
                let problem = "a record lies outside the rewrite".into();
                return Err(invalid(self.topic, record.partition, problem));
            }
        }
        Ok(())
    }

    pub fn ensure_whole(&self) -> StoreResult<()> {
        let Some((&partition, rest)) = self.rest.iter().find(|(_, rest)| !rest.is_empty()) else {
            return Ok(());
        };
        Err(invalid(self.topic, partition, format!("a rewrite leaves out {}", rest.start)))
    }
}

/// The newest epoch that has committed for each partition.
#[derive(Default)]
pub(super) struct Fences(HashMap<(TopicId, u16), Epoch>);

impl Fences {
    pub fn check(&self, fences: &[Fence]) -> StoreResult<()> {
        for &Fence { topic, partition, epoch } in fences {
            if self.0.get(&(topic, partition)).is_some_and(|&newest| epoch < newest) {
                return Err(StoreError::Fenced { topic, partition, epoch });
            }
        }
        Ok(())
    }

    pub fn raise(&mut self, fences: &[Fence]) {
        for fence in fences {
            let newest = self.0.entry((fence.topic, fence.partition)).or_default();
            *newest = fence.epoch.max(*newest);
        }
    }
}
