//! What a resend asks of the owners of its messages' partitions.

use std::sync::Arc;

use penstock_core::api::{Counted, Event};
use penstock_core::delivery::{LaneId, Meta, Resending, Revision, Sequence, page_of};
use serde::{Deserialize, Serialize};

use super::Replays;
use crate::base::error::{Error, Result};
use crate::placement::wire::AsJson;
use crate::placement::{PartitionRpc, Work};
use crate::runtime::events::with_more;
use crate::runtime::partition::{Machine, Partition, catch_up};
use crate::store::PartitionId;

/// Some sequences of one ledger page, in order.
pub(super) type OnePage = Vec<Sequence>;

/// Asks what resending would do, and changes nothing.
#[derive(Serialize, Deserialize)]
pub(super) struct SurveyResend {
    pub owner: LaneId,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Surveyed {
    /// The messages that are retained, and that the subscription has had.
    pub matched: Vec<Sequence>,
    pub counted: AsJson<Counted>,
    pub needs_lane: bool,
}

impl PartitionRpc for SurveyResend {
    const NAME: &'static str = "survey resend";
    const IS_REPEATABLE: bool = true;
    type Handler = Replays;
    type Item = OnePage;
    type Done = Vec<(PartitionId, Surveyed)>;

    async fn run(&self, _: &Arc<Replays>, work: Work<'_, OnePage>) -> Result<Self::Done> {
        let mut answers = Vec::new();
        for (partition, sequences) in work {
            let Some(&last) = sequences.last() else { continue };
            if !partition.lanes.contains(self.owner) {
                continue;
            }
            until_routed(&partition, self.owner, last).await?;
            let messages = retained(&partition, sequences).await?;
            let survey = |machine: &mut Machine| self.survey(machine, &messages);
            let found = partition.update_with_page(self.owner, page_of(last), survey).await?;
            partition.ensure_open()?;
            answers.push((partition.id(), found));
        }
        Ok(answers)
    }
}

impl SurveyResend {
    fn survey(&self, machine: &Machine, messages: &[Retained]) -> Surveyed {
        let (mut matched, mut counted, mut needs_lane) = (Vec::new(), Counted::default(), false);
        for Retained { sequence, meta, revision } in messages {
            let resending = machine.resending(self.owner, *sequence, meta, *revision);
            matched.extend((resending != Resending::Unmatched).then_some(*sequence));
            needs_lane |= resending == Resending::Replays;
            count(resending, &mut counted);
        }
        Surveyed { matched, counted: AsJson(counted), needs_lane }
    }
}

/// Resends one page's messages, and stores that together with the event.
#[derive(Serialize, Deserialize)]
pub(super) struct ResendPage {
    pub owner: LaneId,
    /// `None` if the survey found only backoffs to end.
    pub lane: Option<LaneId>,
    pub event: AsJson<Event>,
}

impl PartitionRpc for ResendPage {
    const NAME: &'static str = "resend";
    const IS_REPEATABLE: bool = false;
    type Handler = Replays;
    type Item = OnePage;
    type Done = AsJson<Counted>;

    async fn run(&self, replays: &Arc<Replays>, work: Work<'_, OnePage>) -> Result<Self::Done> {
        let mut counted = Counted::default();
        let Some((partition, sequences)) = work.first() else { return Ok(AsJson(counted)) };
        let Some(&last) = sequences.last() else { return Ok(AsJson(counted)) };
        replays.controls.commits.health()?;
        until_routed(partition, self.owner, last).await?;

        // Retention frees nothing while this is held, and afterwards it sees the new need.
        let layout = replays.settings.layout.lock().await;
        let topic = replays.catalog.topic_by_id(partition.log.id).filter(|it| !it.is_deleted());
        let mut messages = Vec::new();
        if let Some(topic) = topic {
            topic.note_rewind();
            messages = retained(partition, sequences).await?;
        }
        counted.pass_over(GONE, (sequences.len() - messages.len()) as u64);
        let resend = |machine: &mut Machine| {
            for Retained { sequence, meta, revision } in &messages {
                let resending = machine.resend(self.owner, self.lane, *sequence, meta, *revision);
                // One that has come to need a lane since the survey was being delivered then.
                count(resending.unwrap_or(Resending::InFlight), &mut counted);
            }
            with_more(&self.event.0, counted.count)
        };
        let lanes = Vec::from_iter([self.owner].into_iter().chain(self.lane));
        partition.update_and_record(&lanes, page_of(last), resend).await?;
        drop(layout);

        partition.until_stored(partition.peek(Machine::barrier)).await?;
        Ok(AsJson(counted))
    }
}

/// The reason for a message that was freed after the survey had found it.
const GONE: &str = "not_retained";

fn count(resending: Resending, counted: &mut Counted) {
    match resending {
        Resending::Replays | Resending::EndsBackoff => counted.count += 1,
        Resending::InFlight => counted.pass_over("in_flight", 1),
        Resending::Waiting => counted.pass_over("waiting", 1),
        Resending::Discarded => counted.pass_over("discarded", 1),
        Resending::LacksAck => counted.pass_over("prerequisite", 1),
        Resending::Unmatched => counted.pass_over(GONE, 1),
    }
}

struct Retained {
    sequence: Sequence,
    meta: Meta,
    revision: Revision,
}

/// The cache can outlast retention, so this asks the log, which it does once for each batch.
async fn retained(partition: &Partition, sequences: &[Sequence]) -> Result<Vec<Retained>> {
    let (mut messages, mut batches) = (Vec::new(), Vec::new());
    let mut read_to = 0;
    for &sequence in sequences {
        if sequence >= read_to {
            batches = partition.log.indexes(partition.number, sequence..sequence + 1).await?;
            read_to = batches.last().map_or(0, |batch| batch.end());
        }
        if let Some(batch) = batches.iter().find(|it| (it.first..it.end()).contains(&sequence)) {
            let meta = batch.index.metas[(sequence - batch.first) as usize];
            messages.push(Retained { sequence, meta, revision: batch.index.stamp.revision });
        }
    }
    Ok(messages)
}

async fn until_routed(partition: &Arc<Partition>, lane: LaneId, sequence: Sequence) -> Result<()> {
    let is_routed = || partition.peek(|machine| sequence < machine.routed(lane));
    if !is_routed() {
        catch_up(std::slice::from_ref(partition)).await;
        partition.ensure_open()?;
    }
    if is_routed() {
        return Ok(());
    }
    Err(Error::unavailable("the subscription has yet to route its latest messages"))
}
