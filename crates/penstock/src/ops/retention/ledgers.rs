//! Deleting what lanes have recorded of messages that are no longer retained.

use std::ops::Range;

use penstock_core::delivery::{PAGE_LEN, Sequence, page_of};

use crate::base::error::Result;
use crate::base::keyspace::LaneRecord;
use crate::runtime::partition::{Machine, Partition, lanes_with_records};
use crate::store::WriteBatch;

/// Deletes the failures, results and cancellings of some sequences, and the pages that lie wholly among them.
pub(super) async fn forget(
    partition: &Partition,
    gaps: &[Range<Sequence>],
    batch: &mut WriteBatch,
) -> Result<()> {
    // Retrying a dead letter reads its prerequisites' states, so every lane keeps its page.
    let kept = partition.peek(Machine::live_pages);
    let mut pages = Vec::new();
    for gap in gaps {
        let (mut from, end) = (gap.start.div_ceil(PAGE_LEN), page_of(gap.end));
        for &to in kept.range(from.min(end)..end).chain([&end]) {
            pages.extend((from < to).then_some(from..to));
            from = to + 1;
        }
    }
    partition.update(|machine| gaps.iter().for_each(|gap| machine.forget_cancelled(gap.clone())));
    batch.fences.push(partition.fence());
    let of_messages =
        [LaneRecord::Failure, LaneRecord::Result, LaneRecord::Cancelled].map(|kind| (kind, gaps));
    for (kind, ranges) in of_messages.into_iter().chain([(LaneRecord::ClosedPage, &pages[..])]) {
        if ranges.is_empty() {
            continue;
        }
        for (lane, first) in
            lanes_with_records(&partition.log, kind, Some(partition.number)).await?
        {
            let records = kind.of_lane(partition.log.id, partition.number, lane);
            let ranges = ranges.iter().filter(|range| first < range.end);
            ranges.for_each(|it| batch.delete_range(records.clone().between(it.clone())));
        }
    }
    Ok(())
}
