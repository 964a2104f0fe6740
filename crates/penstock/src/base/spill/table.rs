//! The contents of one spill map, and the choice of when to merge its runs.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;

use super::disk::Disk;
use super::merge::{Merge, STEP_BYTES, StepError};
use super::run::{Record, Run, record_bytes};

/// A run is merged with all newer ones once they are this many times its size.
const NEWER_RATIO: u64 = 3;
/// Merges read this many bytes for each byte put or taken, and so end long before the next is due.
const MERGE_PACE: u64 = 8;
/// What the allocator adds to a value, roughly.
const ALLOCATION_BYTES: usize = 16;

#[derive(Default)]
pub(super) struct Table {
    /// Changes that are in no run yet. `None` hides a value in a run.
    recent: HashMap<u128, Option<Box<[u8]>>>,
    value_bytes: usize,
    /// Oldest first.
    tiers: Vec<Tier>,
    /// Bytes put or taken since merges last made a step.
    unpaid_bytes: u64,
    /// Bytes taken from runs since all of them were last merged.
    dead_bytes: u64,
    broken: bool,
}

enum Tier {
    Whole(Run),
    Merging(Merge),
}

impl Tier {
    fn runs(&self) -> &[Run] {
        match self {
            Self::Whole(run) => std::slice::from_ref(run),
            Self::Merging(merge) => &merge.inputs,
        }
    }

    fn whole(&self) -> Option<&Run> {
        if let Self::Whole(run) = self { Some(run) } else { None }
    }
}

impl Table {
    pub(super) fn is_broken(&self) -> bool {
        self.broken
    }

    /// The memory that a flush would free.
    pub(super) fn recent_bytes(&self) -> usize {
        // A hash map keeps an eighth of its buckets empty, and a control byte for each.
        let bucket_bytes = size_of::<(u128, Option<Box<[u8]>>)>() + 1;
        self.recent.capacity() * bucket_bytes * 8 / 7 + self.value_bytes
    }

    pub(super) fn get(&mut self, key: u128) -> Option<Vec<u8>> {
        match self.recent.get(&key) {
            Some(value) => value.as_deref().map(Vec::from),
            None => self.find_in_runs(key),
        }
    }

    pub(super) fn put(&mut self, key: u128, value: &[u8], disk: &Arc<Disk>) {
        self.value_bytes += value.len() + ALLOCATION_BYTES;
        if let Some(Some(old)) = self.recent.insert(key, Some(value.into())) {
            self.value_bytes -= old.len() + ALLOCATION_BYTES;
        }
        self.pay(value, disk);
    }

    pub(super) fn take(&mut self, key: u128, disk: &Arc<Disk>) -> Option<Vec<u8>> {
        let value = match self.recent.get_mut(&key) {
            Some(value) => {
                let value = value.take()?;
                self.value_bytes -= value.len() + ALLOCATION_BYTES;
                value.into_vec()
            }
            None => {
                let value = self.find_in_runs(key)?;
                self.dead_bytes += record_bytes(Some(&value)) as u64;
                value
            }
        };
        if self.tiers.is_empty() {
            self.recent.remove(&key);
        } else {
            self.recent.insert(key, None);
        }
        self.pay(&value, disk);
        Some(value)
    }

    /// Moves the recent changes to a new run. If that fails, they stay where they are.
    pub(super) fn flush(&mut self, disk: &Arc<Disk>) {
        if !disk.is_writable() {
            return;
        }
        match self.write_recent(disk) {
            Ok(run) => self.tiers.extend(run.map(Tier::Whole)),
            Err(error) => return disk.rest(&error),
        }
        (self.recent, self.value_bytes) = Default::default();
        self.start_merge(disk);
        self.step_merges(disk);
    }

    fn write_recent(&self, disk: &Arc<Disk>) -> io::Result<Option<Run>> {
        if self.recent.is_empty() {
            return Ok(None);
        }
        let mut records: Vec<Record> =
            self.recent.iter().map(|(key, value)| (*key, value.as_deref())).collect();
        let bytes: usize = records.iter().map(|(_, value)| record_bytes(*value)).sum();
        let mut run = Run::new(disk, records.len() as u64, bytes as u64)?;
        records.sort_unstable_by_key(|(key, _)| *key);
        run.append(run.slots, &records)?;
        Ok(Some(run))
    }

    fn find_in_runs(&mut self, key: u128) -> Option<Vec<u8>> {
        let mut newest_first = self.tiers.iter().flat_map(Tier::runs).rev();
        newest_first.find_map(|run| run.find(key).transpose())?.unwrap_or_else(|error| {
            self.lose_runs(&error);
            None
        })
    }

    fn lose_runs(&mut self, error: &io::Error) {
        tracing::error!(%error, "cannot read a scratch file");
        self.broken = true;
        self.tiers.clear();
    }

    /// Does the share of merging that putting or taking this value owes.
    fn pay(&mut self, value: &[u8], disk: &Arc<Disk>) {
        self.unpaid_bytes += record_bytes(Some(value)) as u64;
        if self.unpaid_bytes < STEP_BYTES / MERGE_PACE {
            return;
        }
        self.unpaid_bytes = 0;
        if self.is_half_dead() {
            self.flush(disk);
        } else {
            self.step_merges(disk);
        }
    }

    /// Whether merging everything is possible, and would free half of the space. Removals are
    /// small, so a spill map that is being emptied might otherwise never start a merge.
    fn is_half_dead(&self) -> bool {
        let bytes: Option<u64> = self.tiers.iter().map(|tier| Some(tier.whole()?.bytes)).sum();
        bytes.is_some_and(|bytes| bytes > 0 && self.dead_bytes >= bytes / 2)
    }

    /// The oldest tier that should be merged with all after it.
    fn first_to_merge(&self) -> Option<usize> {
        if self.is_half_dead() {
            return Some(0);
        }
        let (mut first, mut newer_bytes) = (None, 0);
        for (index, tier) in self.tiers.iter().enumerate().rev() {
            let Some(run) = tier.whole() else { break };
            // Merging the oldest run sooner bounds the space that replaced values take.
            if newer_bytes >= run.bytes * if index == 0 { 1 } else { NEWER_RATIO } {
                first = Some(index);
            }
            newer_bytes += run.bytes;
        }
        first
    }

    fn start_merge(&mut self, disk: &Arc<Disk>) {
        let Some(first) = self.first_to_merge() else { return };
        let output = match Merge::room_for(disk, self.tiers[first..].iter().flat_map(Tier::runs)) {
            Ok(output) => output,
            Err(error) => return disk.rest(&error),
        };
        let inputs = self.tiers.drain(first..).flat_map(|tier| match tier {
            Tier::Whole(run) => vec![run],
            Tier::Merging(merge) => merge.inputs,
        });
        let merge = Merge { inputs: inputs.collect(), output, keep_removals: first > 0 };
        self.tiers.push(Tier::Merging(merge));
        if first == 0 {
            self.dead_bytes = 0;
        }
    }

    fn step_merges(&mut self, disk: &Disk) {
        for index in (0..self.tiers.len()).rev() {
            let Tier::Merging(merge) = &mut self.tiers[index] else { continue };
            if !disk.is_writable() {
                return;
            }
            match merge.step() {
                Ok(()) if !merge.is_done() => continue,
                Ok(()) => {}
                Err(StepError::Write(error)) => return disk.rest(&error),
                Err(StepError::Read(error)) => return self.lose_runs(&error),
            }
            if let Tier::Merging(Merge { output, .. }) = self.tiers.remove(index)
                && output.records > 0
            {
                self.tiers.insert(index, Tier::Whole(output));
            }
        }
    }

    /// How many runs a lookup may try, and the size of their records.
    #[cfg(test)]
    pub(super) fn inspect(&self) -> (usize, u64) {
        let runs = self.tiers.iter().flat_map(Tier::runs);
        (runs.clone().count(), runs.map(|run| run.bytes).sum())
    }
}
