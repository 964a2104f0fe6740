//! Keeping each topic's lanes in line with the subscriptions and replays.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use penstock_core::api::Start;
use penstock_core::delivery::{LaneId, LaneOrigin, LaneSpec};

use super::LayoutLock;
use crate::base::clock::unix_ms;
use crate::base::error::Result;
use crate::base::keyspace::LaneRecord;
use crate::runtime::matcher::Matcher;
use crate::runtime::partition::Lane;
use crate::runtime::replay::ReplayRun;
use crate::runtime::subscription::Subscription;
use crate::runtime::topic::{Origins, Topic};
use crate::store::{Fence, WriteBatch};

/// What a change of settings does to lanes.
#[derive(Default)]
pub(crate) struct LaneDiff {
    /// The subscriptions that are new or changed.
    pub changed: Vec<Arc<Subscription>>,
    pub created: HashSet<LaneId>,
    pub started: Vec<Arc<ReplayRun>>,
    /// The subscriptions and replays that are over.
    pub ended: Vec<LaneId>,
}

impl LayoutLock<'_> {
    /// Returns the topics whose lanes have changed.
    pub async fn update_lanes(&self, diff: &LaneDiff) -> Vec<Arc<Topic>> {
        let mut touched = Vec::new();
        for topic in self.layout.catalog.all_topics() {
            let covering = diff.changed.iter().filter(|it| is_covered(&topic, it));
            let covering: HashSet<_> = covering.map(|subscription| subscription.id).collect();
            let mut known = diff.changed.iter().map(|it| &it.id).chain(&diff.ended);
            if !covering.is_empty()
                || known.any(|lane| topic.has_lane(*lane))
                || diff.started.iter().any(|run| run.runs_on(topic.log.id))
            {
                let origins = origins(&topic, diff).await;
                self.sync_lanes(&topic, |it| covering.contains(&it.id), origins);
                touched.push(topic);
            }
        }
        touched
    }

    /// Brings a topic's lanes into line with the subscriptions, adding those that are `wanted`.
    pub(super) fn sync_lanes(
        &self,
        topic: &Topic,
        wanted: impl Fn(&Subscription) -> bool,
        origins: Origins,
    ) {
        let old = topic.lanes();
        let old: HashMap<_, _> = old.iter().map(|lane| (lane.spec.id, lane)).collect();
        let divisor = self.memory.divisor(topic.log.id);
        let lane_of = |subscription: &Arc<Subscription>| {
            let config = subscription.config();
            let policy = self.layout.services.budget.policy(&config.record.settings, divisor);
            if let Some(&lane) = old.get(&subscription.id)
                && Arc::ptr_eq(&lane.matcher.config, &config)
                && lane.spec.policy == policy
            {
                return Arc::clone(lane);
            }
            let spec = LaneSpec {
                id: subscription.id,
                policy,
                prerequisites: config.record.edges.clone(),
                replay: None,
            };
            let matcher = Matcher::new(config, topic.name(), None);
            Arc::new(Lane { totals: Arc::clone(&subscription.totals), matcher, spec })
        };
        let catalog = self.layout.catalog.read();
        let ordered = catalog.graph.order().filter_map(|name| catalog.subscriptions.get(name));
        let mut lanes: Vec<_> =
            ordered.filter(|it| old.contains_key(&it.id) || wanted(it)).map(lane_of).collect();
        for run in catalog.replays.values().filter(|run| run.runs_on(topic.log.id)) {
            let owner = lanes.iter().find(|lane| lane.spec.id == run.range.owner);
            lanes.extend(owner.map(|owner| Arc::new(owner.for_replay(run, topic.name()))));
        }
        drop(catalog);
        topic.set_lanes(lanes.into(), origins);
    }

    /// Deletes what subscriptions or replays had stored, once their lanes are gone. Every node does
    /// this for its own partitions.
    pub async fn clear_lanes(&self, lanes: &[LaneId], topics: &[Arc<Topic>]) -> Result<()> {
        if lanes.is_empty() {
            return Ok(());
        }
        lanes.iter().for_each(|lane| self.layout.stats.drop_meters(*lane));
        self.layout.commits.flush().await?;
        let mut batch = WriteBatch::default();
        for &lane in lanes {
            for partition in topics.iter().flat_map(|topic| topic.partitions()) {
                delete_lane_records(partition.fence(), lane, &mut batch);
            }
            self.layout.stats.forget_lane(lane, &mut batch);
            self.layout.dead_letters.groups.lock().forget_subscription(lane, &mut batch);
        }
        self.layout.services.commit(batch).await
    }
}

/// Only a partition's owner may do this: another node may not have heard yet that the lane is gone.
pub(super) fn delete_lane_records(owned: Fence, lane: LaneId, batch: &mut WriteBatch) {
    batch.fences.push(owned);
    for kind in LaneRecord::ALL {
        batch.delete_range(kind.of_lane(owned.topic, owned.partition, lane).all());
    }
}

/// Any version of its selector counts, since messages that were published under one may be unrouted.
pub(super) fn is_covered(topic: &Topic, by: &Subscription) -> bool {
    !topic.is_deleted() && by.config().ever_covers(topic.name())
}

/// Where the lanes that begin in the past do so.
async fn origins(topic: &Topic, diff: &LaneDiff) -> Origins {
    let mut subscriptions = Vec::new();
    let created = diff.changed.iter().filter(|it| diff.created.contains(&it.id));
    for subscription in created.filter(|it| is_covered(topic, it)) {
        match subscription.config().record.settings.start {
            Start::Earliest => subscriptions.push((subscription.id, 0)),
            Start::At(time) => subscriptions.push((subscription.id, unix_ms(time))),
            _ => {}
        }
    }
    let mut origins = Origins::new();
    for partition in topic.partitions() {
        let number = partition.number;
        let head = partition.peek(|machine| machine.head());
        let mut starts = subscriptions.clone();
        for run in &diff.started {
            if run.runs_on(topic.log.id) && run.range.reads(number, topic.log.partitions) {
                starts.push((run.id, run.range.published_ms.start));
            }
        }
        for (lane, since_ms) in starts {
            // Routing from the log's start is slower, and has the same effect.
            let log_start = topic.extent.lock().partitions[usize::from(number)].sequences.start;
            let first = topic.log.seek(number, 0, since_ms).await.unwrap_or(log_start);
            // The log can be ahead of the machine, while an append is being taken in.
            origins.entry(number).or_default().insert(lane, LaneOrigin::at(first.min(head)));
        }
    }
    origins
}
