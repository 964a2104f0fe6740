//! Which subscriptions a partition serves, and how their progress is read back.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use penstock_core::api::{Event, Overflow, PressureLevel};
use penstock_core::delivery::{
    LaneId, LaneOrigin, LaneSpec, LaneStatus, PageNumber, Policy, Sequence, Verdict,
};

use super::{Inner, LaneTotals, Machine, Partition, Phase, Reported};
use crate::base::error::{Error, Result};
use crate::base::keyspace::{LaneRecord, last_numbers};
use crate::base::message::Batch;
use crate::base::records::SubscriptionRecord;
use crate::runtime::matcher::Matcher;
use crate::runtime::replay::ReplayRun;
use crate::runtime::topic_log::TopicLog;

/// A subscription on a topic. The topic's partitions share it.
pub(crate) struct Lane {
    /// Those of its subscription.
    pub totals: Arc<LaneTotals>,
    pub matcher: Matcher,
    pub spec: LaneSpec,
}

impl Lane {
    /// The subscription that it delivers to. A replay's lane has an id of its own.
    pub fn subscription(&self) -> &SubscriptionRecord {
        &self.matcher.config.record
    }

    /// The lane of one of this subscription's replays.
    pub fn for_replay(&self, run: &ReplayRun, topic: &str) -> Self {
        let (id, replay) = (run.id, Some(run.range.spec()));
        let policy = Policy { exact_buffer: false, ..self.spec.policy };
        Self {
            totals: Arc::clone(&self.totals),
            matcher: Matcher::new(
                Arc::clone(&self.matcher.config),
                topic,
                Some(Arc::clone(&run.range)),
            ),
            spec: LaneSpec { id, policy, prerequisites: Vec::new(), replay },
        }
    }

    /// How many messages one partition may have buffered, given what the others have.
    pub(super) fn buffer_limit(&self, here: &Reported) -> Option<u64> {
        let settings = &self.subscription().settings;
        let diverts = settings.on_overflow == Overflow::DeadLetter && self.spec.replay.is_none();
        let limit = PressureLevel::Critical.threshold(settings.max_buffer.filter(|_| diverts)?);
        Some(
            limit
                .saturating_add(here.status.buffered)
                .saturating_sub(self.totals.everywhere().buffered),
        )
    }

    pub(super) fn route(
        &self,
        machine: &mut Machine,
        batch: &Batch,
        buffer_limit: Option<u64>,
        verdict: impl Fn(usize) -> Verdict,
    ) {
        let index = &batch.index;
        // History that a new subscription reads is not newly published, so it never overflows.
        let is_new = index.stamp.revision >= self.subscription().created_in;
        machine.limit_buffer(self.spec.id, buffer_limit.filter(|_| is_new));
        machine.route(self.spec.id, batch.first, &index.metas, index.stamp.revision, verdict);
    }
}

impl Partition {
    pub fn lanes(&self) -> Arc<[Arc<Lane>]> {
        Arc::clone(&self.inner.lock().lanes)
    }

    /// Replaces the lanes, given prerequisites first. A new one with no origin begins at the head.
    pub fn set_lanes(&self, lanes: &Arc<[Arc<Lane>]>, mut origins: HashMap<LaneId, LaneOrigin>) {
        let specs: Vec<_> = lanes.iter().map(|lane| lane.spec.clone()).collect();
        self.update_inner(|inner| {
            // A lane that goes takes its unstored changes with it, and those may hold acks.
            inner.set_changes_aside();
            let old = inner.lanes.iter().zip(inner.reported.drain(..));
            let mut old: HashMap<_, _> = old.map(|(lane, it)| (lane.spec.id, (lane, it))).collect();
            let reported =
                |spec: &LaneSpec| old.remove(&spec.id).map_or(Reported::default(), |it| it.1);
            inner.reported = specs.iter().map(reported).collect();
            for (lane, reported) in old.into_values() {
                lane.totals.lane_changed(reported.status, LaneStatus::default(), None);
            }
            let head = inner.machine.head();
            let origin = |id| origins.remove(&id).unwrap_or_else(|| LaneOrigin::at(head));
            inner.machine.set_lanes(&specs, origin);
            inner.lanes = Arc::clone(lanes);
        });
    }

    /// Runs the machine with a page of a lane's ledger in memory.
    pub async fn update_with_page<T>(
        &self,
        lane: LaneId,
        page: PageNumber,
        work: impl FnOnce(&mut Machine) -> T,
    ) -> Result<T> {
        self.update_inner_with_page(lane, page, |inner| work(&mut inner.machine)).await
    }

    /// The same, for work that may give an event. That is stored only if the changes are.
    pub async fn update_and_record(
        &self,
        lane: LaneId,
        page: PageNumber,
        work: impl FnOnce(&mut Machine) -> Option<Event>,
    ) -> Result<()> {
        let work = |inner: &mut Inner| {
            if inner.phase == Phase::Closed {
                return Err(Error::Moved);
            }
            inner.events.extend(work(&mut inner.machine));
            Ok(())
        };
        self.update_inner_with_page(lane, page, work).await?
    }

    pub(super) async fn update_inner_with_page<T>(
        &self,
        lane: LaneId,
        page: PageNumber,
        mut work: impl FnOnce(&mut Inner) -> T,
    ) -> Result<T> {
        let _loading = self.loading.lock().await;
        let mut stored = HashMap::<LaneId, Option<Bytes>>::new();
        // The lane's family can grow while pages are read.
        loop {
            let outcome = self.update_inner(|inner| {
                let unread =
                    inner.machine.lacking(lane, page).filter(|it| !stored.contains_key(it));
                let unread: Vec<_> = unread.collect();
                if !unread.is_empty() {
                    return Err((work, unread));
                }
                let installed =
                    inner.machine.install_page(lane, page, |it| stored.get(&it)?.as_deref());
                Ok(installed.map(|()| work(inner)))
            });
            let unread;
            (work, unread) = match outcome {
                Ok(done) => return done.map_err(|error| damage(&self.log, self.number, error)),
                Err(not_yet) => not_yet,
            };
            let keys = unread.iter().flat_map(|lane| {
                [true, false].map(|live| {
                    LaneRecord::page(live).of_page(self.log.id, self.number, *lane, page)
                })
            });
            let values = self.log.services.get(keys.collect()).await?;
            let pages = values.chunks(2).map(|pair| pair.iter().flatten().next().cloned());
            stored.extend(unread.into_iter().zip(pages));
        }
    }
}

/// Reads every lane that has anything stored in a partition, given what its log retains.
pub(crate) async fn stored_lanes(
    log: &TopicLog,
    number: u16,
    retained: Range<Sequence>,
) -> Result<HashMap<LaneId, LaneOrigin>> {
    let records = |kind: LaneRecord| kind.of_topic(log.id).and(number).all();
    let mut origins = HashMap::new();
    let add_lane = |key: &[u8], summary: Bytes| {
        let origin = LaneOrigin::stored(&summary, retained.start);
        let origin = origin.map_err(|error| damage(log, number, error))?;
        let (seen, head) = (origin.routed(), retained.end);
        if seen > head {
            let problem = format!("{seen} messages were stored, but its log has {head}");
            return Err(damage(log, number, problem));
        }
        let [lane] = last_numbers(key);
        origins.insert(lane, origin);
        Ok(())
    };
    log.services.scan_all(records(LaneRecord::Summary), add_lane).await?;
    let add_page = |key: &[u8], page: Bytes| {
        let [lane, page_number] = last_numbers(key);
        let origin = origins.get_mut(&lane);
        let origin = origin.ok_or_else(|| damage(log, number, "a page has no lane"))?;
        origin.add_page(page_number, &page).map_err(|error| damage(log, number, error))
    };
    log.services.scan_all(records(LaneRecord::LivePage), add_page).await?;
    Ok(origins)
}

fn damage(log: &TopicLog, number: u16, problem: impl std::fmt::Display) -> Error {
    Error::Damaged(format!("topic {}, partition {number}: {problem}", log.name))
}
