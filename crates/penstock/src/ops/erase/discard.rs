//! Removing all that the state store has of some messages, while the log still has them.

use std::ops::Range;
use std::sync::Arc;

use penstock_core::api::Event;
use penstock_core::delivery::{Effect, EffectKind, KeyHash, LaneId, Sequence, page_of};
use serde::{Deserialize, Serialize};

use super::Eraser;
use super::find::{Choice, lanes_with_dead_letters};
use crate::base::error::Result;
use crate::base::ids::DeadLetterId;
use crate::base::keyspace;
use crate::ops::retention::forget_outcomes;
use crate::placement::wire::AsJson;
use crate::placement::{PartitionRpc, Work};
use crate::runtime::events::with_more;
use crate::runtime::partition::{Machine, Partition};

/// How many messages are discarded before that is stored. Every ack waits for that write.
const STEP_MESSAGES: usize = 1024;

type Chosen = (Sequence, Option<KeyHash>);

/// Finds and discards the next of a partition's chosen messages. The newest go first, since discarding
/// one that holds its key would let those behind it be delivered.
#[derive(Serialize, Deserialize)]
pub(super) struct Discard {
    pub choice: Choice,
    /// `None` in a dry run.
    pub event: Option<AsJson<Event>>,
}

impl PartitionRpc for Discard {
    const NAME: &'static str = "erase-discard";
    // A repeat finds the same messages, and so gives the event the same count.
    const IS_REPEATABLE: bool = true;
    type Handler = Eraser;
    /// The sequences that are left, after the first step.
    type Item = Option<Range<Sequence>>;
    /// The messages that it found, in order, and the sequences that are left.
    type Done = (Vec<Sequence>, Range<Sequence>);

    async fn run(&self, eraser: &Arc<Eraser>, work: Work<'_, Self::Item>) -> Result<Self::Done> {
        let Some((partition, left)) = work.first() else { return Ok((Vec::new(), 0..0)) };
        let mut left = (*left).clone().unwrap_or_else(|| 0..partition.peek(Machine::head));
        let found = Vec::from_iter(self.choice.find(partition, &mut left).await?);
        let sequences = Vec::from_iter(found.iter().map(|(sequence, _)| *sequence));
        if let Some(AsJson(event)) = &self.event {
            let mut count = 0;
            for step in found.rchunks(STEP_MESSAGES) {
                eraser.discard(partition, step, event, &mut count).await?;
            }
            // With every lease ended and that stored, no more of these can come.
            forget_outcomes(partition, &sequences.iter().collect()).await?;
        }
        Ok((sequences, left))
    }
}

impl Eraser {
    async fn discard(
        &self,
        partition: &Partition,
        messages: &[Chosen],
        event: &Event,
        count: &mut u64,
    ) -> Result<()> {
        self.commits.health()?;
        self.services.state()?.until_calm().await;
        // An action that has read a dead letter could otherwise copy it, or hand it to an heir, later.
        let has_dead_letters = !lanes_with_dead_letters(partition).await?.is_empty();
        let _no_actions =
            if has_dead_letters { Some(self.actions.redirecting.write().await) } else { None };
        for on_page in messages.chunk_by(|a, b| page_of(a.0) == page_of(b.0)).rev() {
            *count += on_page.len() as u64;
            discard_in_lanes(partition, on_page, with_more(event, *count)).await?;
        }
        self.store_changes(partition).await?;
        for lane in lanes_with_dead_letters(partition).await? {
            if !partition.lanes.contains(lane) {
                self.remove_orphans(partition, lane, messages).await?;
            }
        }
        Ok(())
    }

    /// A deleted subscription has no ledger, so its dead letters themselves are looked up.
    async fn remove_orphans(
        &self,
        partition: &Partition,
        lane: LaneId,
        messages: &[Chosen],
    ) -> Result<()> {
        let key = |&(sequence, _): &Chosen| {
            let position = partition.log.position(partition.number, sequence);
            keyspace::dead_letter(DeadLetterId { lane, position })
        };
        let records = self.services.get(messages.iter().map(key).collect()).await?;
        if records.iter().all(Option::is_none) {
            return Ok(());
        }
        let at = self.services.clock.now();
        let stored = messages.iter().zip(records).filter(|(_, record)| record.is_some());
        let removal = |(&(sequence, _), _)| Effect {
            lane,
            sequence,
            at,
            kind: EffectKind::Removed { acked: false },
        };
        partition.add_effects(stored.map(removal), || None)?;
        self.store_changes(partition).await
    }

    async fn store_changes(&self, partition: &Partition) -> Result<()> {
        self.commits.flush().await?;
        // A partition that was dropped meanwhile had no part in the flush.
        partition.ensure_open()
    }
}

async fn discard_in_lanes(
    partition: &Partition,
    on_page: &[Chosen],
    mut event: Option<Event>,
) -> Result<()> {
    let (first, mut is_done) = (on_page[0].0, false);
    let page = page_of(first);
    // More lanes can come to have the messages while pages are read.
    while !is_done {
        let lanes = partition.peek(|machine| machine.lanes_live_on(page));
        let discard = |machine: &mut Machine| {
            let has_page = |lane| machine.resident_state(lane, first).is_some();
            is_done = machine.lanes_live_on(page).into_iter().all(has_page);
            if !is_done {
                return None;
            }
            on_page.iter().rev().for_each(|(sequence, key)| machine.erase(*sequence, *key));
            event.take()
        };
        partition.update_and_record(&lanes, page, discard).await?;
    }
    Ok(())
}
