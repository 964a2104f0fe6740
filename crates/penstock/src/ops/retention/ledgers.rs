//! Deleting what lanes have recorded of messages that are no longer retained.

use std::ops::Range;

use penstock_core::delivery::{PAGE_LEN, Sequence, page_of};
use roaring::RoaringTreemap;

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

/// Durably deletes every lane's failures and results of some messages, however scattered those are.
pub(crate) async fn forget_outcomes(partition: &Partition, gone: &RoaringTreemap) -> Result<()> {
    const ROWS_PER_READ: usize = 128;
    const DELETES_PER_WRITE: usize = 2048;
    let Some((first, last)) = gone.min().zip(gone.max()) else { return Ok(()) };
    let Partition { log, number, .. } = partition;
    let new_batch = || WriteBatch { fences: vec![partition.fence()], ..WriteBatch::default() };
    let mut batch = new_batch();
    for kind in [LaneRecord::Failure, LaneRecord::Result] {
        for (lane, _) in lanes_with_records(log, kind, Some(*number)).await? {
            let records = kind.of_lane(log.id, *number, lane);
            let mut keys = records.clone().between(first..last + 1);
            let mut reached = first;
            while !keys.is_empty() {
                for (key, _) in log.services.scan(&mut keys, ROWS_PER_READ).await? {
                    (_, _, reached) = LaneRecord::parts(&key);
                    if gone.contains(reached) {
                        batch.delete(key);
                    }
                }
                let mut later = gone.iter();
                later.advance_to(reached);
                let next = later.next().unwrap_or(last + 1);
                keys.start = keys.start.max(records.clone().and(next).bytes());
                if batch.writes.len() >= DELETES_PER_WRITE {
                    log.services.commit(std::mem::replace(&mut batch, new_batch())).await?;
                }
            }
        }
    }
    if batch.writes.is_empty() { Ok(()) } else { log.services.commit(batch).await }
}
