//! Resends: starting one, and removing it once it is done.
//!
//! A resend is a replay's record with no range, so that every node gives it a lane. The owners of
//! its messages' partitions put those in that lane, whose ledger is then all that says which they are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use penstock_core::api::{Counted, ErrorKind, Event, EventType, Replay, ReplayInfo, Resend};
use penstock_core::delivery::{LaneId, page_of};
use serde_json::json;

use super::resend_rpcs::{OnePage, ResendPage, SurveyResend};
use super::rpcs::Gather;
use super::{Replays, new_id};
use crate::base::clock::timestamp;
use crate::base::error::{Error, Result};
use crate::base::ids::Position;
use crate::base::keyspace;
use crate::base::records::ReplayRecord;
use crate::placement::wire::AsJson;
use crate::runtime::events::ActionEvent;
use crate::runtime::replay::ReplayRun;
use crate::settings::SettingsLock;
use crate::store::{PartitionId, TopicId, WriteBatch};

/// Each lease of a subscription's looks at all its resends.
const UNFINISHED_PER_SUBSCRIPTION: usize = 32;
/// No delivery waits for these looks, and a resend may wait for days, so they become rare.
const FIRST_LOOK: Duration = Duration::from_millis(100);
const RAREST_LOOK: Duration = Duration::from_secs(10);

/// What a resend would do.
#[derive(Default)]
struct Survey {
    counted: Counted,
    /// The messages that the subscription has had.
    matched: Vec<Position>,
    /// The topics on which it needs a lane.
    topics: BTreeSet<TopicId>,
}

impl Replays {
    pub async fn resend(self: &Arc<Self>, name: &str, resend: &Resend) -> Result<Counted> {
        resend.validate()?;
        let owner = self.catalog.subscription(name)?.id;
        let mut ids = BTreeMap::new();
        for id in &resend.ids {
            match self.controls.message(id).await {
                Ok(message) => drop(ids.insert(message.position(), id.as_str())),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        let survey = self.survey(owner, &ids).await?;
        // Another tenant's message and one that does not exist must look the same, in any mix.
        let own = BTreeSet::from_iter(survey.matched.iter().filter_map(|at| ids.get(at).copied()));
        if let Some(id) = resend.ids.iter().find(|id| !own.contains(id.as_str())) {
            return Err(Error::not_found("message", id));
        }
        if resend.dry_run && !survey.topics.is_empty() {
            self.ensure_room(name, owner).await?;
        }
        if resend.dry_run || survey.counted.count == 0 {
            return Ok(survey.counted);
        }

        // Until its messages are in it, a lane looks finished. Removing one takes this lock too.
        let mut lock = self.settings.lock().await?;
        if self.catalog.subscription(name)?.id != owner {
            return Err(Error::conflict(format!("subscription {name} was made again meanwhile")));
        }
        let mut lane = None;
        if !survey.topics.is_empty() {
            lane = Some(self.add_resend(&mut lock, name, owner, survey.topics).await?);
        }
        let detail = json!({"ids": Vec::from_iter(ids.values())});
        let events = &self.controls.events;
        let mut event =
            events.begin_action(Event::new(EventType::MessagesResent, detail).about(name));
        let mut counted = Counted::default();
        let outcome = self.resend_pages(owner, lane, by_page(&ids), &mut event, &mut counted).await;
        drop(lock);
        events.end_action(&event, &outcome);
        match outcome.and(self.flusher.flush().await) {
            Err(error) if counted.count == 0 => Err(error),
            Err(error) => Err(error.at(format_args!("stopped after {} messages", counted.count))),
            Ok(()) => Ok(counted),
        }
    }

    async fn survey(
        self: &Arc<Self>,
        owner: LaneId,
        ids: &BTreeMap<Position, &str>,
    ) -> Result<Survey> {
        let mut survey = Survey::default();
        let outcomes = self.router.run_at_owners(self, &SurveyResend { owner }, by_page(ids)).await;
        for outcome in outcomes {
            for (id, found) in outcome? {
                for sequence in found.matched {
                    survey.matched.push(Position {
                        topic: id.topic,
                        partition: id.partition,
                        sequence,
                    });
                }
                survey.counted.add(&found.counted.0);
                survey.topics.extend(found.needs_lane.then_some(id.topic));
            }
        }
        Ok(survey)
    }

    async fn resend_pages(
        self: &Arc<Self>,
        owner: LaneId,
        lane: Option<LaneId>,
        pages: Vec<(PartitionId, OnePage)>,
        event: &mut ActionEvent,
        total: &mut Counted,
    ) -> Result<()> {
        for page in pages {
            let step = ResendPage { owner, lane, event: AsJson(event.so_far()) };
            for outcome in self.router.run_at_owners(self, &step, vec![page]).await {
                let AsJson(counted) = outcome?;
                event.add(counted.count);
                total.add(&counted);
            }
        }
        Ok(())
    }

    async fn add_resend(
        &self,
        lock: &mut SettingsLock<'_>,
        name: &str,
        owner: LaneId,
        topics: BTreeSet<TopicId>,
    ) -> Result<LaneId> {
        let mut batch = WriteBatch::default();
        for finished in self.ensure_room(name, owner).await? {
            delete_resend(finished, &mut batch);
        }
        let now_ms = self.services.clock.wall_ms();
        let id = new_id(now_ms);
        let never = Timestamp::UNIX_EPOCH;
        let no_range = Replay::new(name, never).to(never).include_acked(true);
        let record = ReplayRecord {
            id,
            owner,
            topics: Vec::from_iter(topics),
            created_in: lock.next_revision(),
            is_resend: true,
            info: ReplayInfo::new(format!("p{id:016x}"), no_range, timestamp(now_ms)),
        };
        batch.writes.extend(record.to_batch(&self.services.root).writes);
        lock.commit_change(batch, None).await?;
        Ok(id)
    }

    /// Checks that a subscription may have another resend. Returns the finished ones that must go first.
    async fn ensure_room(&self, name: &str, owner: LaneId) -> Result<Vec<LaneId>> {
        let mut runs = self.catalog.all_replays();
        runs.retain(|run| run.range.is_resend && run.range.owner == owner);
        let mut finished = Vec::new();
        if runs.len() < UNFINISHED_PER_SUBSCRIPTION {
            return Ok(finished);
        }
        for run in runs {
            finished.extend(self.is_finished(&run).await?.then_some(run.id));
        }
        if finished.is_empty() {
            return Err(Error::conflict(format!(
                "subscription {name} has {UNFINISHED_PER_SUBSCRIPTION} unfinished resends already: \
                 try again once the messages of one are acked or are dead letters"
            )));
        }
        Ok(finished)
    }

    /// The leader's task for a resend. It leaves nothing of it but its event.
    pub(super) async fn remove_when_finished(self: &Arc<Self>, run: &Arc<ReplayRun>) -> Result<()> {
        let mut wait = FIRST_LOOK;
        while self.catalog.replay(run.id).is_some() {
            tokio::time::sleep(wait).await;
            wait = RAREST_LOOK.min(wait * 2);
            if !self.has_messages(run).await? {
                let (replays, run) = (Arc::clone(self), Arc::clone(run));
                let change = async move { replays.remove_if_finished(&run).await };
                self.settings.run_change("system".into(), change).await?;
            }
        }
        Ok(())
    }

    async fn remove_if_finished(&self, run: &ReplayRun) -> Result<()> {
        let mut lock = self.settings.lock().await?;
        if self.catalog.replay(run.id).is_none() || !self.is_finished(run).await? {
            return Ok(());
        }
        let mut batch = WriteBatch::default();
        delete_resend(run.id, &mut batch);
        lock.commit_change(batch, None).await
    }

    /// A partition that seems done can lose that with its owner, so it is asked again once stored.
    async fn is_finished(&self, run: &ReplayRun) -> Result<bool> {
        if self.has_messages(run).await? {
            return Ok(false);
        }
        self.flusher.flush_topics(&self.topics_of(run)).await?;
        Ok(!self.has_messages(run).await?)
    }

    async fn has_messages(&self, run: &ReplayRun) -> Result<bool> {
        let gather = Gather { replay: run.id, takes_permits: false };
        let answers = self.router.query(&self.catalog, &gather, &self.topics_of(run)).await?;
        Ok(answers.iter().any(|(_, (_, progress))| progress.remaining > 0))
    }
}

/// Its counts go in the same write, since nothing would find them after a crash.
fn delete_resend(id: LaneId, batch: &mut WriteBatch) {
    batch.delete(keyspace::replays().and(id).bytes());
    batch.delete_range(keyspace::subscription_counts().and(id).all());
}

/// The pages come in order, so that a key's messages are resent in theirs.
fn by_page(ids: &BTreeMap<Position, &str>) -> Vec<(PartitionId, OnePage)> {
    let mut pages = BTreeMap::<_, OnePage>::new();
    for position in ids.keys() {
        let page = (position.partition_id(), page_of(position.sequence));
        pages.entry(page).or_default().push(position.sequence);
    }
    pages.into_iter().map(|((id, _), sequences)| (id, sequences)).collect()
}
