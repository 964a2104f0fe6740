//! Replays: starting, reading and ending them. The state machine delivers them, as lanes.

mod errands;
mod progress;
mod range;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::api::{
    Error, Event, EventType, Page, Paging, Replay, ReplayInfo, ReplayState, Result,
};
use penstock_core::delivery::{LaneId, Revision};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;

pub(super) use errands::{Count, Gather, Permit};
pub(super) use progress::run_all;
pub(crate) use range::ReplayRange;

use super::catalog::SettingsLock;
use super::cluster::AsJson;
use super::services::Services;
use super::topic::Topic;
use super::{Engine, keyspace};
use crate::clock::timestamp;
use crate::seal;
use crate::store::{TopicId, WriteBatch};

/// How long starting waits for the count of messages, before it answers with a part of it.
const SELECTION_PATIENCE: Duration = Duration::from_secs(5);
const RUNNING_PER_SUBSCRIPTION: usize = 16;
/// How many replays that have ended stay in the list.
const KEPT: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReplayRecord {
    /// Its lane. Ids rise with time.
    pub id: LaneId,
    pub owner: LaneId,
    pub topics: Vec<TopicId>,
    pub created_in: Revision,
    /// Its counts are filled in when selection ends, and when it does.
    pub info: ReplayInfo,
}

pub(crate) struct ReplayRun {
    pub id: LaneId,
    pub range: Arc<ReplayRange>,
    record: Mutex<ReplayRecord>,
    selected: watch::Sender<bool>,
}

impl ReplayRecord {
    fn to_batch(&self, services: &Services) -> WriteBatch {
        let mut batch = WriteBatch::default();
        services.root.put_json(&mut batch, keyspace::replays().and(self.id).bytes(), self);
        batch
    }
}

impl ReplayRun {
    pub fn new(record: ReplayRecord) -> Arc<Self> {
        let range =
            Arc::new(ReplayRange::new(record.owner, &record.info.request, record.created_in));
        let selected = watch::Sender::new(!record.info.selecting);
        Arc::new(Self { id: record.id, range, record: Mutex::new(record), selected })
    }

    pub fn update(&self, record: ReplayRecord) {
        let is_selected = !record.info.selecting;
        *self.record.lock() = record;
        self.selected.send_replace(is_selected);
    }

    pub fn is_running(&self) -> bool {
        self.record.lock().info.state == ReplayState::Running
    }

    pub fn runs_on(&self, topic: TopicId) -> bool {
        self.is_running() && self.record.lock().topics.contains(&topic)
    }
}

impl Engine {
    pub(crate) async fn start_replay(self: &Arc<Self>, mut request: Replay) -> Result<ReplayInfo> {
        let mut lock = self.lock_settings().await?;
        let (now_ms, name) = (self.services.clock.wall_ms(), request.subscription.clone());
        request.validate(timestamp(now_ms + 1))?;
        let config = self.subscription(&name)?.config();
        let allowed = config.record.settings.replay_rate.ok_or_else(|| {
            Error::conflict(format!(
                "subscription {name} has not opted in to replays: set its replay_rate"
            ))
        })?;
        request.rate = Some(request.rate.map_or(allowed, |rate| rate.min(allowed)));
        let (id, topics) = (now_ms << 20 | seal::random_id() >> 44, self.covered_topics(&config));
        let record = ReplayRecord {
            id,
            owner: config.record.id,
            topics: topics.iter().map(|topic| topic.log.id).collect(),
            created_in: lock.next_revision(),
            info: ReplayInfo::new(format!("p{id:016x}"), request.clone(), timestamp(now_ms)),
        };
        if request.dry_run {
            drop(lock);
            return self.count_replay(record, &topics).await;
        }
        self.add_replay(&mut lock, &record).await?;
        let run = self.find_replay(&record.info.id)?;
        drop(lock);
        self.spread_settings().await;
        let mut selected = run.selected.subscribe();
        let _ = tokio::time::timeout(SELECTION_PATIENCE, selected.wait_for(|it| *it)).await;
        self.describe_replay(&run).await
    }

    async fn count_replay(
        &self,
        record: ReplayRecord,
        topics: &[Arc<Topic>],
    ) -> Result<ReplayInfo> {
        let ReplayRecord { owner, created_in: before, mut info, .. } = record;
        let count = Count { owner, request: AsJson(info.request.clone()), before };
        for outcome in self.run_at_owners(&count, Topic::each_place(topics)).await {
            let (selected, skipped) = outcome?;
            info.message_count += selected;
            info.skipped += skipped;
        }
        (info.state, info.selecting) = (ReplayState::Completed, false);
        Ok(info)
    }

    async fn add_replay(&self, lock: &mut SettingsLock<'_>, record: &ReplayRecord) -> Result<()> {
        let Replay { subscription, from, to, rate, include_acked, .. } = &record.info.request;
        if self.running_replays(record.owner) >= RUNNING_PER_SUBSCRIPTION {
            return Err(Error::conflict(format!(
                "subscription {subscription} has 16 replays running already"
            )));
        }
        let mut batch = record.to_batch(&self.services);
        let ended = self
            .catalog
            .read()
            .replays
            .values()
            .rev()
            .filter(|it| !it.is_running())
            .map(|it| it.id)
            .skip(KEPT)
            .collect::<Vec<_>>();
        ended.iter().for_each(|id| batch.delete(keyspace::replays().and(*id).bytes()));
        let detail = json!({"id": record.info.id, "from": from, "to": to, "rate": rate, "include_acked": include_acked});
        lock.enact(batch, Some(Event::new(EventType::ReplayStarted, detail).about(subscription)))
            .await
    }

    fn running_replays(&self, owner: LaneId) -> usize {
        self.catalog
            .read()
            .replays
            .values()
            .filter(|it| it.range.owner == owner && it.is_running())
            .count()
    }

    fn replay_topics(&self, run: &ReplayRun) -> Vec<Arc<Topic>> {
        let ids = run.record.lock().topics.clone();
        ids.into_iter().filter_map(|id| self.topic_by_id(id)).collect()
    }

    async fn describe_replay(&self, run: &ReplayRun) -> Result<ReplayInfo> {
        if !run.is_running() {
            return Ok(run.record.lock().info.clone());
        }
        let mut remaining = 0;
        if !*run.selected.borrow() {
            let gather = Gather { replay: run.id, takes_permits: false };
            let progress = self.ask(&gather, &self.replay_topics(run)).await?;
            remaining = progress.iter().map(|(_, (_, it))| it.remaining).sum();
        }
        // Read before the record: ending a replay fills the record in, and then drops these.
        let tally = self.counts_of(&[run.id]).await?.pop().unwrap_or_default().tally;
        let mut info = run.record.lock().info.clone();
        if info.state == ReplayState::Running {
            (info.acked, info.skipped, info.failed) = (tally.processed, tally.skipped, tally.spent);
            if info.selecting {
                info.message_count = info.skipped + remaining;
            }
        }
        Ok(info)
    }

    pub(super) async fn describe_replays(
        &self,
        runs: &[Arc<ReplayRun>],
    ) -> Result<Vec<ReplayInfo>> {
        let mut described = Vec::with_capacity(runs.len());
        for run in runs {
            described.push(self.describe_replay(run).await?);
        }
        Ok(described)
    }

    fn find_replay(&self, text: &str) -> Result<Arc<ReplayRun>> {
        let id = text.strip_prefix('p').and_then(|digits| u64::from_str_radix(digits, 16).ok());
        id.and_then(|id| self.catalog.read().replays.get(&id).cloned())
            .ok_or_else(|| Error::not_found("replay", text))
    }

    pub(crate) async fn replay(&self, id: &str) -> Result<ReplayInfo> {
        self.describe_replay(&*self.find_replay(id)?).await
    }

    pub(crate) async fn replays(&self, paging: &Paging) -> Result<Page<ReplayInfo>> {
        let page = paging.page_of(self.catalog.read().replays.values().cloned().collect())?;
        Ok(Page::new(self.describe_replays(&page.items).await?, page.next))
    }

    pub(crate) async fn cancel_replay(&self, id: &str) -> Result<()> {
        self.store_progress(&*self.find_replay(id)?, Some(ReplayState::Cancelled)).await
    }

    /// Stores a replay's counts as its selection ends, or as it does itself, in `state`. It does
    /// nothing to one that has ended.
    async fn store_progress(&self, run: &ReplayRun, state: Option<ReplayState>) -> Result<()> {
        let mut lock = self.lock_settings().await?;
        if !run.is_running() {
            return Ok(());
        }
        self.flush_topics(&self.replay_topics(run)).await?;
        let mut info = self.describe_replay(run).await?;
        (info.state, info.selecting) = (state.unwrap_or(ReplayState::Running), false);
        let kind = state.map(|state| match state {
            ReplayState::Completed => EventType::ReplayCompleted,
            _ => EventType::ReplayCancelled,
        });
        let ReplayInfo { id, message_count, acked, skipped, failed, .. } = &info;
        let detail = json!({"id": id, "message_count": message_count, "acked": acked, "skipped": skipped, "failed": failed});
        let event = kind.map(|kind| Event::new(kind, detail).about(&info.request.subscription));
        let record = ReplayRecord { info, ..run.record.lock().clone() };
        lock.enact(record.to_batch(&self.services), event).await
    }
}
