//! The task that serves a partition's reads and timers.

use std::collections::HashMap;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::delivery::{LaneId, Meta, Millis, Need, Sequence, Verdict, page_of};
use penstock_core::spill_map::SpillMap;

use super::{Inner, Machine, Partition};
use crate::base::error::{Error, Result};
use crate::base::ids::Position;
use crate::base::message::Batch;
use crate::store::Part;

const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) async fn run(partition: Arc<Partition>) {
    let (mut index, mut maps) = (LastIndex::default(), SpillMaps::new());
    loop {
        let next = partition.update_inner(|inner| {
            inner.pump_sleeps_until = None;
            inner.machine.poll_need().ok_or_else(|| inner.machine.next_deadline())
        });
        match next {
            Ok(need) => {
                // Boxed, so that the thousands of pumps that are idle stay small.
                if let Err(error) = Box::pin(serve(&partition, need, &mut index, &mut maps)).await {
                    let (topic, number) = (&*partition.log.name, partition.number);
                    tracing::error!(topic, partition = number, "cannot read: {error}");
                    tokio::time::sleep(RETRY_AFTER).await;
                }
                tokio::task::consume_budget().await;
            }
            Err(deadline) => {
                maps.retain(|lane, _| partition.peek(|machine| machine.has_spill_map(*lane)));
                sleep(&partition, deadline, &mut index).await;
            }
        }
    }
}

async fn sleep(partition: &Partition, deadline: Option<Millis>, index: &mut LastIndex) {
    const KEEP_INDEX: Millis = 1000;
    let clock = &partition.log.services.clock;
    let forget_at = (!index.metas.is_empty()).then(|| clock.now() + KEEP_INDEX);
    let deadline = deadline.into_iter().chain(forget_at).min();
    // This wakes the pump at once if a need has arisen since it last looked.
    partition.update_inner(|inner| inner.pump_sleeps_until = Some(deadline.unwrap_or(Millis::MAX)));
    partition.caught_up.notify_waiters();
    let woken = partition.wake_pump.notified();
    match deadline {
        None => woken.await,
        Some(at) => {
            if tokio::time::timeout_at(clock.instant(at), woken).await.is_err()
                && deadline == forget_at
            {
                *index = LastIndex::default();
            }
        }
    }
}

/// The part of the log's index that was read last. Admission takes a page a little at a time, and
/// many lanes review the same one.
#[derive(Default)]
pub(super) struct LastIndex {
    first: Option<Position>,
    metas: Vec<Meta>,
}

impl LastIndex {
    pub async fn exactly(
        &mut self,
        partition: &Partition,
        sequences: Range<Sequence>,
    ) -> Result<&[Meta]> {
        let first = Some(partition.log.position(partition.number, sequences.start));
        if self.first != first || self.metas.len() as u64 != sequences.end - sequences.start {
            self.metas = partition.log.metas(partition.number, sequences).await?;
            self.first = first;
        }
        Ok(&self.metas)
    }

    /// Some of a partition's index that has the first of some sequences, and where that begins.
    async fn around(
        &mut self,
        partition: &Partition,
        sequences: Range<Sequence>,
    ) -> Result<(Sequence, &[Meta])> {
        let known =
            self.first.map_or(0..0, |it| it.sequence..it.sequence + self.metas.len() as u64);
        let read = if known.contains(&sequences.start) { known } else { sequences };
        Ok((read.start, self.exactly(partition, read).await?))
    }
}

/// Each lane's spill map. They are kept here, so that no file is used under the partition's lock.
type SpillMaps = HashMap<LaneId, Box<dyn SpillMap>>;

async fn serve(
    partition: &Partition,
    need: Need,
    index: &mut LastIndex,
    maps: &mut SpillMaps,
) -> Result<()> {
    match need {
        Need::Page(lane, page) => partition.update_with_page(lane, page, |_| ()).await,
        Need::Route(sequences) => route(partition, sequences).await,
        Need::Admit(lane, sequences) => {
            let page = page_of(sequences.start);
            let (first, metas) = index.around(partition, sequences).await?;
            partition.update_with_page(lane, page, |machine| machine.admit(first, metas)).await
        }
        Need::Review(lane, sequences) => {
            let (first, page) = (sequences.start, page_of(sequences.start));
            let metas = index.exactly(partition, sequences).await?;
            // Dead letters are left to the task of expiry, which paces them.
            let review = |machine: &mut Machine| _ = machine.review(lane, first, metas, 0);
            partition.update_with_page(lane, page, review).await
        }
        Need::Exchange(lane) => exchange(partition, lane, maps).await,
    }
}

async fn exchange(partition: &Partition, lane: LaneId, maps: &mut SpillMaps) -> Result<()> {
    let Some(exchange) = partition.update(|machine| machine.begin_exchange(lane)) else {
        return Ok(());
    };
    let (old, spill) = (maps.remove(&lane), partition.log.services.spill.clone());
    let run = tokio::task::spawn_blocking(move || {
        let mut map = old.filter(|_| !exchange.needs_new_map).unwrap_or_else(|| spill.new_map());
        (exchange.run(&mut *map), map)
    });
    let (exchanged, map) = match run.await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => return Err(Error::Closed),
    };
    maps.insert(lane, map);
    partition.update(|machine| machine.end_exchange(exchanged));
    Ok(())
}

async fn route(partition: &Partition, sequences: Range<Sequence>) -> Result<()> {
    let batches = partition.log.batches(partition.number, sequences.clone()).await?;
    let Some(first) = batches.first().map(|batch| batch.first).filter(|it| *it <= sequences.start)
    else {
        return pass_over_gap(partition, sequences.start).await;
    };
    let (lanes, cursors) = partition.update_inner(|inner| {
        let cursors: Vec<_> = inner.machine.lanes().map(|(_, routed)| routed).collect();
        (Arc::clone(&inner.lanes), cursors)
    });
    for (lane, routed) in lanes.iter().zip(cursors).filter(|(_, at)| sequences.contains(at)) {
        // The selector runs outside the lock, since it can be slow.
        let judge = |batch: &Batch| -> Vec<Verdict> {
            let judgement = lane.matcher.judge(batch);
            (0..batch.len()).map(|place| judgement.verdict(batch, place)).collect()
        };
        let unrouted = batches.iter().filter(|batch| batch.sequences().end > routed);
        let passed = batches.iter().map(|batch| batch.sequences().end).filter(|end| *end <= routed);
        let first = passed.max().unwrap_or(first);
        let judged: Vec<_> = unrouted.map(|batch| (batch, judge(batch))).collect();
        let route_all = |inner: &mut Inner| {
            let mut lanes = inner.lanes.iter().zip(&inner.reported);
            let limit = lanes
                .find(|(it, _)| it.spec.id == lane.spec.id)
                .and_then(|(it, here)| it.buffer_limit(here));
            let mut reached = first;
            for (batch, verdicts) in &judged {
                inner.machine.pass_lane_over(lane.spec.id, reached..batch.first);
                reached = batch.sequences().end;
                lane.route(&mut inner.machine, batch, limit, |place| verdicts[place]);
            }
        };
        partition.update_inner_with_page(lane.spec.id, page_of(routed), route_all).await?;
    }
    Ok(())
}

/// Moves lanes past messages that retention has freed, which can be far more than a page.
async fn pass_over_gap(partition: &Partition, from: Sequence) -> Result<()> {
    let (log, head) = (&partition.log, partition.peek(Machine::head));
    if log.read(partition.number, from..head, Part::Index).await?.is_empty() {
        let extent = log.services.log()?.extent(log.id).await?;
        if extent.partitions[usize::from(partition.number)].sequences.end < head {
            return Err(Error::Damaged(format!("the log lacks message {from}")));
        }
    }
    let next = log.indexes(partition.number, from..head).await?.first().map_or(head, |it| it.first);
    partition.update(|machine| machine.pass_over(from..next));
    Ok(())
}

/// Gives routing a moment to reach the head, so that an answer takes in the latest publishes.
pub(crate) async fn catch_up(partitions: &[Arc<Partition>]) {
    const WAIT_LIMIT: Duration = Duration::from_secs(1);
    let all = async {
        for partition in partitions {
            let mut caught_up = pin!(partition.caught_up.notified());
            caught_up.as_mut().enable();
            if partition.update_if_open(Machine::has_need) == Some(true) {
                caught_up.await;
            }
        }
    };
    // Under load the pump may never run out of things to read.
    let _ = tokio::time::timeout(WAIT_LIMIT, all).await;
}
