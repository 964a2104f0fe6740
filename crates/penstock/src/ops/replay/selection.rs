//! Finding and counting the messages that a replay selects.

use std::ops::Range;
use std::sync::Arc;

use penstock_core::delivery::{Selection, Sequence, Verdict, page_of};

use crate::base::error::Result;
use crate::base::message::Batch;
use crate::runtime::partition::{Machine, Partition};
use crate::runtime::replay::ReplayRange;
use crate::runtime::selector::Selector;

/// A replay's part of a partition, found through the log's index of times.
pub(super) async fn sequences(
    range: &ReplayRange,
    partition: &Partition,
) -> Result<Range<Sequence>> {
    let Partition { log, number, .. } = partition;
    if !range.reads(*number, log.partitions) {
        return Ok(0..0);
    }
    let head = partition.peek(Machine::head);
    let start = log.seek(*number, 0, range.published_ms.start).await?;
    // Where times have gone back, a record that is too late does not end the range.
    let extent = log.services.log()?.extent(log.id).await?;
    let ordered_from = extent.partitions[usize::from(*number)].ordered_from;
    let end = log.seek(*number, ordered_from, range.published_ms.end).await?;
    Ok(start.min(head)..end.min(head))
}

/// How many messages a replay would select, and how many of those it would skip.
pub(super) async fn count(
    range: &ReplayRange,
    selector: &Selector,
    partitions: &[Arc<Partition>],
) -> Result<(u64, u64)> {
    let mut selected = 0;
    let mut skipped = 0;
    for partition in partitions {
        let mut unread = sequences(range, partition).await?;
        while !unread.is_empty() {
            let batches = partition.log.batches(partition.number, unread.clone()).await?;
            unread.start = batches.last().map_or(unread.end, |batch| batch.sequences().end);
            for selection in select(range, selector, partition, &batches).await? {
                selected += u64::from(selection != Selection::PassOver);
                skipped += u64::from(selection == Selection::Skip);
            }
        }
    }
    Ok((selected, skipped))
}

async fn select(
    range: &ReplayRange,
    selector: &Selector,
    partition: &Partition,
    batches: &[Arc<Batch>],
) -> Result<Vec<Selection>> {
    let mut matching = Vec::new();
    for batch in batches.iter().filter(|batch| batch.is_on_offer() && range.covers(batch)) {
        for (index, sequence) in batch.sequences().enumerate() {
            if range.judge(selector, batch, index) == Verdict::Match {
                matching.push((sequence, batch.index.stamp.revision));
            }
        }
    }
    let mut selections = Vec::new();
    for messages in matching.chunk_by(|a, b| page_of(a.0) == page_of(b.0)) {
        let select_all = |machine: &mut Machine| {
            for &(sequence, revision) in messages {
                selections.push(machine.select(
                    range.owner,
                    sequence,
                    revision,
                    range.include_acked,
                ));
            }
        };
        partition.update_with_page(range.owner, page_of(messages[0].0), select_all).await?;
    }
    Ok(selections)
}
