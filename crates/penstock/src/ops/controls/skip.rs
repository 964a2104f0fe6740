//! Discarding some of a subscription's backlog, a few ledger pages at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use penstock_core::api::{Counted, Event, EventType, Skip};
use penstock_core::delivery::{KeyHash, LaneId, Sequence, Skipping, page_of, page_range};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Controls;
use crate::base::clock::unix_ms;
use crate::base::error::{Error, Result};
use crate::base::ids::partition_of;
use crate::placement::wire::AsJson;
use crate::placement::{PartitionRpc, Work};
use crate::runtime::events::{ActionEvent, with_more};
use crate::runtime::partition::{Machine, Partition, catch_up};
use crate::store::PartitionId;

/// How many pages one call to a partition's owner goes through.
const STEP_PAGES: usize = 16;

/// Which of one partition's messages are chosen.
#[derive(Clone, Serialize, Deserialize)]
enum Choice {
    Sequences(BTreeSet<Sequence>),
    Key(KeyHash),
    /// Those published before this time.
    Before(u64),
}

#[derive(Serialize, Deserialize)]
pub(super) struct SkipStep {
    lane: LaneId,
    /// Whether the lane is that of one of the subscription's resends.
    is_resend: bool,
    choice: Choice,
    /// `None` in a dry run.
    event: Option<AsJson<Event>>,
}

impl Controls {
    pub async fn skip(self: &Arc<Self>, name: &str, skip: &Skip) -> Result<Counted> {
        skip.validate()?;
        let lane = self.catalog.subscription(name)?.id;
        let choices = self.choices(lane, skip).await?;
        let mut resends = self.catalog.all_replays();
        resends.retain(|run| run.range.is_resend && run.range.owner == lane);
        let ids = skip.ids.as_ref().map(|ids| &ids[..ids.len().min(20)]);
        // An event outlives an erase, so it has no key.
        let detail = match (ids, skip.before) {
            (Some(ids), _) => json!({"ids": ids}),
            (_, Some(before)) => json!({"before": before}),
            _ => json!({"by_key": true}),
        };
        let mut event =
            self.events.begin_action(Event::new(EventType::MessagesSkipped, detail).about(name));
        let mut counted = Counted::default();
        let all = async {
            for (id, choice) in choices {
                let mut met = 0;
                let resends = resends.iter().filter(|run| run.runs_on(id.topic));
                for of in resends.map(|run| run.id).chain([lane]) {
                    let step = SkipStep {
                        lane: of,
                        is_resend: of != lane,
                        choice: choice.clone(),
                        event: None,
                    };
                    let event = Some(&mut event).filter(|_| !skip.dry_run);
                    met += self.skip_partition(id, step, event, &mut counted).await?;
                }
                if let Choice::Sequences(chosen) = &choice {
                    counted.pass_over("settled", (chosen.len() as u64).saturating_sub(met));
                }
            }
            Ok(())
        };
        let outcome: Result<()> = all.await;
        self.events.end_action(&event, &outcome);
        let stored = if skip.dry_run { Ok(()) } else { self.commits.flush().await };
        match outcome.and(stored) {
            Err(error) if counted.count == 0 || skip.dry_run => Err(error),
            Err(error) => Err(error.at(format_args!("stopped after {} messages", counted.count))),
            Ok(()) => Ok(counted),
        }
    }

    async fn choices(&self, lane: LaneId, skip: &Skip) -> Result<Vec<(PartitionId, Choice)>> {
        let mut by_id = BTreeMap::<PartitionId, BTreeSet<Sequence>>::new();
        for id in skip.ids.iter().flatten() {
            let position = self.message(id).await.map(|message| message.position())?;
            // Whoever may operate this subscription must learn nothing of other topics.
            if !self.catalog.topic_by_id(position.topic).is_some_and(|it| it.has_lane(lane)) {
                return Err(Error::not_found("message", id));
            }
            by_id.entry(position.partition_id()).or_default().insert(position.sequence);
        }
        let mut choices =
            Vec::from_iter(by_id.into_iter().map(|(id, it)| (id, Choice::Sequences(it))));
        for topic in self.catalog.topics_of(lane) {
            let (log, at) =
                (&topic.log, |partition| PartitionId { topic: topic.log.id, partition });
            if let Some(key) = &skip.key {
                choices
                    .push((at(partition_of(key, log.partitions)), Choice::Key(log.key_hash(key))));
            } else if let Some(before) = skip.before {
                // Times are stored in whole milliseconds.
                let before_ms =
                    unix_ms(before) + u64::from(before.subsec_nanosecond() % 1_000_000 > 0);
                choices.extend((0..log.partitions).map(|it| (at(it), Choice::Before(before_ms))));
            }
        }
        Ok(choices)
    }

    /// Returns how many messages it skipped or passed over.
    async fn skip_partition(
        self: &Arc<Self>,
        id: PartitionId,
        mut step: SkipStep,
        mut event: Option<&mut ActionEvent>,
        total: &mut Counted,
    ) -> Result<u64> {
        let mut left = None;
        let mut met = 0;
        while left.as_ref().is_none_or(|left: &Range<_>| !left.is_empty()) {
            step.event = event.as_ref().map(|event| AsJson(event.so_far()));
            let outcome = self.router.run_at_owners(self, &step, vec![(id, left)]).await.pop();
            let Some((AsJson(counted), rest)) = outcome.transpose()? else { break };
            event.iter_mut().for_each(|event| event.add(counted.count));
            met += counted.count + counted.passed_over.values().sum::<u64>();
            total.add(&counted);
            left = Some(rest);
        }
        Ok(met)
    }
}

impl PartitionRpc for SkipStep {
    const NAME: &'static str = "skip";
    const IS_REPEATABLE: bool = false;
    type Handler = Controls;
    /// The sequences that are left, after the first step.
    type Item = Option<Range<Sequence>>;
    /// What it did, and the sequences that are left.
    type Done = (AsJson<Counted>, Range<Sequence>);

    async fn run(
        &self,
        controls: &Arc<Controls>,
        work: Work<'_, Self::Item>,
    ) -> Result<Self::Done> {
        let mut counted = Counted::default();
        let Some((partition, left)) = work.first() else { return Ok((AsJson(counted), 0..0)) };
        controls.commits.health()?;
        let head = partition.peek(Machine::head);
        let mut left = match (left, &self.choice) {
            (Some(left), _) => left.clone(),
            (None, Choice::Before(ms)) => {
                0..partition.log.seek(partition.number, 0, *ms).await?.min(head)
            }
            (None, _) => 0..head,
        };
        for _ in 0..STEP_PAGES {
            let page = match self.next_page(partition, &mut left).await {
                Ok(Some(page)) => {
                    self.skip_page(partition, page.clone(), &mut counted).await.map(|()| page)
                }
                Ok(None) => break,
                Err(error) => Err(error),
            };
            match page {
                Ok(page) => left.start = page.end,
                // What was done must be counted, and the next step meets the error again.
                Err(_) if counted != Counted::default() => break,
                Err(error) => return Err(error),
            }
        }
        if self.event.is_some() && counted.count > 0 {
            partition.until_stored(partition.peek(Machine::barrier)).await?;
        }
        Ok((AsJson(counted), left))
    }
}

impl SkipStep {
    /// Moves on to the next sequences, all on one page, among which a chosen message may be live.
    async fn next_page(
        &self,
        partition: &Arc<Partition>,
        left: &mut Range<Sequence>,
    ) -> Result<Option<Range<Sequence>>> {
        loop {
            if let Choice::Sequences(chosen) = &self.choice {
                left.start =
                    chosen.range(left.start..).next().map_or(left.end, |it| left.end.min(*it));
            }
            let (live, routed) =
                partition.peek(|it| (it.next_live(self.lane, left.start), it.routed(self.lane)));
            // A resend has only the messages that it was given, and routes no more.
            if self.is_resend {
                left.end = left.end.min(routed);
            }
            left.start = live.unwrap_or(routed).clamp(left.start.min(left.end), left.end);
            if left.is_empty() {
                return Ok(None);
            }
            if left.start < routed {
                return Ok(Some(
                    left.start..page_range(page_of(left.start)).end.min(left.end).min(routed),
                ));
            }
            catch_up(std::slice::from_ref(partition)).await;
            partition.ensure_open()?;
            if partition.peek(|machine| machine.routed(self.lane)) <= routed {
                return Err(Error::unavailable(
                    "the subscription has yet to route its latest messages",
                ));
            }
        }
    }

    async fn skip_page(
        &self,
        partition: &Partition,
        sequences: Range<Sequence>,
        counted: &mut Counted,
    ) -> Result<()> {
        let (first, metas) =
            (sequences.start, partition.log.metas(partition.number, sequences.clone()).await?);
        let chosen = sequences.zip(&metas).filter(|(sequence, meta)| match &self.choice {
            Choice::Sequences(chosen) => chosen.contains(sequence),
            Choice::Key(key) => meta.key == Some(*key),
            Choice::Before(_) => true,
        });
        let skip = |machine: &mut Machine| {
            let before = counted.count;
            for (sequence, meta) in chosen {
                let skipping = match self.event {
                    Some(_) => machine.skip(self.lane, sequence, meta),
                    None => machine.skipping(self.lane, sequence),
                };
                match skipping {
                    Skipping::Discards => counted.count += 1,
                    Skipping::InFlight => counted.pass_over("in_flight", 1),
                    Skipping::DeadLetter => counted.pass_over("dead_letter", 1),
                    Skipping::Settled => {}
                }
            }
            with_more(&self.event.as_ref().filter(|_| counted.count > before)?.0, counted.count)
        };
        partition.update_and_record(&[self.lane], page_of(first), skip).await
    }
}
