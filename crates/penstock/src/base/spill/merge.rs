//! Merges runs in steps, keeping no buffer between them.

use std::io;
use std::sync::Arc;

use super::disk::Disk;
use super::run::{self, Run};

/// About how much of its inputs a merge reads in a step.
pub(super) const STEP_BYTES: u64 = if cfg!(test) { 8 << 10 } else { 256 << 10 };

/// A merge under way. Until it is done, its inputs answer for it.
pub(super) struct Merge {
    /// Oldest first.
    pub inputs: Vec<Run>,
    pub output: Run,
    /// Whether an older run could hold a value that a removal in these must go on hiding.
    pub keep_removals: bool,
}

pub(super) enum StepError {
    Read(io::Error),
    /// Nothing is lost, and the step can be tried again.
    Write(io::Error),
}

impl Merge {
    /// A run that is large enough for the output.
    pub(super) fn room_for<'a>(
        disk: &Arc<Disk>,
        inputs: impl Iterator<Item = &'a Run>,
    ) -> io::Result<Run> {
        let (records, bytes) =
            inputs.fold((0, 0), |sum, run| (sum.0 + run.records, sum.1 + run.bytes));
        Run::new(disk, records, bytes)
    }

    pub(super) fn is_done(&self) -> bool {
        self.output.written_slots == self.output.slots
    }

    pub(super) fn step(&mut self) -> Result<(), StepError> {
        let output = &mut self.output;
        let input_bytes: u64 = self.inputs.iter().map(|run| run.bytes).sum();
        let count = (STEP_BYTES / (input_bytes / output.slots).max(1)).max(1);
        let slots = output.written_slots..output.slots.min(output.written_slots + count);

        // The slots of each input that cover the same share of the key space, and a little more.
        let read = |run: &Run| {
            let scale = |slot| u128::from(slot) * u128::from(run.slots);
            let whole = u128::from(output.slots);
            run.read_slots(
                (scale(slots.start) / whole) as u64..scale(slots.end).div_ceil(whole) as u64,
            )
        };
        let newest_first = self.inputs.iter().rev().map(read);
        let data: Vec<_> = newest_first.collect::<Result<_, _>>().map_err(StepError::Read)?;

        let records = data.iter().flat_map(|data| run::records(data));
        let mut records: Vec<_> =
            records.filter(|(key, _)| slots.contains(&output.slot_of(*key))).collect();
        // The sort is stable, so the newest record of a key is the one kept.
        records.sort_by_key(|(key, _)| *key);
        records.dedup_by_key(|(key, _)| *key);
        records.retain(|(_, value)| self.keep_removals || value.is_some());
        output.append(slots.end, &records).map_err(StepError::Write)
    }
}
