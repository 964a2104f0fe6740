//! The task that serves a partition's reads and timers.

use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::delivery::{Meta, Millis, Need, Sequence, Verdict, page_of};

use super::{Inner, Machine, Partition};
use crate::base::error::{Error, Result};
use crate::base::message::Batch;

const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) async fn run(partition: Arc<Partition>) {
    let mut index = LastIndex::default();
    loop {
        let next = partition.update_inner(|inner| {
            inner.pump_sleeps_until = None;
            inner.machine.poll_need().ok_or_else(|| inner.machine.next_deadline())
        });
        match next {
            Ok(need) => {
                // Boxed, so that the thousands of pumps that are idle stay small.
                if let Err(error) = Box::pin(serve(&partition, need, &mut index)).await {
                    let (topic, number) = (&*partition.log.name, partition.number);
                    tracing::error!(topic, partition = number, "cannot read: {error}");
                    tokio::time::sleep(RETRY_AFTER).await;
                }
                tokio::task::consume_budget().await;
            }
            Err(deadline) => sleep(&partition, deadline, &mut index).await,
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

/// The part of the log's index that was read last. Admission takes a page a little at a time.
#[derive(Default)]
struct LastIndex {
    first: Sequence,
    metas: Vec<Meta>,
}

impl LastIndex {
    async fn read(&mut self, partition: &Partition, sequences: Range<Sequence>) -> Result<()> {
        self.metas = partition.log.metas(partition.number, sequences.clone()).await?;
        self.first = sequences.start;
        Ok(())
    }

    fn has(&self, sequence: Sequence) -> bool {
        (self.first..self.first + self.metas.len() as u64).contains(&sequence)
    }
}

async fn serve(partition: &Partition, need: Need, index: &mut LastIndex) -> Result<()> {
    match need {
        Need::Page(page) => partition.update_with_page(page, |_| ()).await,
        Need::Route(sequences) => route(partition, sequences).await,
        Need::Admit(sequences) => {
            let page = page_of(sequences.start);
            if !index.has(sequences.start) {
                index.read(partition, sequences).await?;
            }
            partition
                .update_with_page(page, |machine| machine.admit(index.first, &index.metas))
                .await
        }
        Need::Review(sequences) => {
            let page = page_of(sequences.start);
            index.read(partition, sequences).await?;
            partition
                .update_with_page(page, |machine| _ = machine.review(index.first, &index.metas))
                .await
        }
    }
}

async fn route(partition: &Partition, sequences: Range<Sequence>) -> Result<()> {
    let batches = partition.log.batches(partition.number, sequences.clone()).await?;
    if batches.first().is_none_or(|batch| batch.first > sequences.start) {
        return Err(Error::Damaged(format!("the log lacks message {}", sequences.start)));
    }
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
        let judged: Vec<_> = unrouted.map(|batch| (batch, judge(batch))).collect();
        let route_all = |inner: &mut Inner| {
            let mut lanes = inner.lanes.iter().zip(&inner.reported);
            let limit = lanes
                .find(|(it, _)| it.spec.id == lane.spec.id)
                .and_then(|(it, here)| it.buffer_limit(here));
            for (batch, verdicts) in &judged {
                lane.route(&mut inner.machine, batch, limit, |place| verdicts[place]);
            }
        };
        partition.update_inner_with_page(page_of(routed), route_all).await?;
    }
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
