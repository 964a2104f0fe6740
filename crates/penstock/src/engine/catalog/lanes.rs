//! Keeping each topic's lanes in line with the subscriptions and replays.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use penstock_core::api::{Result, Start};
use penstock_core::delivery::{LaneId, LaneOrigin, LaneSpec};

use crate::clock::unix_ms;
use crate::engine::Engine;
use crate::engine::matching::Matcher;
use crate::engine::ownership::delete_lane_records;
use crate::engine::partition::Lane;
use crate::engine::replay::ReplayRun;
use crate::engine::subscription::Subscription;
use crate::engine::topic::Topic;
use crate::store::WriteBatch;

/// Where the new lanes of each partition begin.
pub(in crate::engine) type Origins = HashMap<u16, HashMap<LaneId, LaneOrigin>>;

/// What a change does to lanes.
#[derive(Default)]
pub(super) struct LaneNews {
    /// The subscriptions that are new or changed.
    pub changed: Vec<Arc<Subscription>>,
    pub created: HashSet<LaneId>,
    pub started: Vec<Arc<ReplayRun>>,
    /// The subscriptions and replays that are over.
    pub ended: Vec<LaneId>,
}

impl Engine {
    /// Returns the topics whose lanes have changed.
    pub(super) async fn update_lanes(&self, news: &LaneNews) -> Vec<Arc<Topic>> {
        let mut touched = Vec::new();
        for topic in self.all_topics() {
            let covering: Vec<_> =
                news.changed.iter().filter(|it| topic.is_covered_by(it)).collect();
            let mut known = news.changed.iter().map(|it| &it.id).chain(&news.ended);
            if !covering.is_empty()
                || known.any(|lane| topic.has_lane(*lane))
                || news.started.iter().any(|run| run.runs_on(topic.log.id))
            {
                let origins = origins(&topic, news).await;
                self.sync_lanes(&topic, |it| covering.iter().any(|new| new.id == it.id), origins);
                touched.push(topic);
            }
        }
        touched
    }

    /// Brings a topic's lanes into line with the subscriptions, adding those that are `wanted`.
    pub(in crate::engine) fn sync_lanes(
        &self,
        topic: &Topic,
        wanted: impl Fn(&Subscription) -> bool,
        origins: Origins,
    ) {
        let old = topic.lanes();
        let old: HashMap<_, _> = old.iter().map(|lane| (lane.spec.id, lane)).collect();
        let catalog = self.catalog.read();
        let divisor = catalog.lane_memory.divisor(topic.log.id);
        let lane = |subscription: &Arc<Subscription>| {
            let config = subscription.config();
            let policy = self.services.budget.policy(&config.record.settings, divisor);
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
            Arc::new(Lane { subscription: Arc::clone(subscription), matcher, spec })
        };
        let ordered = catalog.graph.order().filter_map(|name| catalog.subscriptions.get(name));
        let mut lanes: Vec<_> =
            ordered.filter(|it| old.contains_key(&it.id) || wanted(it)).map(lane).collect();
        for run in catalog.replays.values().filter(|run| run.runs_on(topic.log.id)) {
            let owner = lanes.iter().find(|lane| lane.spec.id == run.range.owner);
            lanes.extend(owner.map(|owner| Arc::new(owner.for_replay(run, topic.name()))));
        }
        drop(catalog);
        topic.set_lanes(lanes.into(), origins);
    }

    /// Deletes what subscriptions or replays had stored, once their lanes are gone. Every node does
    /// this for its own partitions.
    pub(super) async fn clear_lanes(&self, lanes: &[LaneId], topics: &[Arc<Topic>]) -> Result<()> {
        if lanes.is_empty() {
            return Ok(());
        }
        self.services.flush().await?;
        let mut batch = WriteBatch::default();
        for &lane in lanes {
            for partition in topics.iter().flat_map(|topic| topic.partitions()) {
                delete_lane_records(partition.fence(), lane, &mut batch);
            }
            self.counts.lock().forget_subscription(lane, &mut batch);
            self.groups.lock().forget_subscription(lane, &mut batch);
        }
        self.services.commit(batch).await
    }
}

impl Topic {
    /// By any version of its tests, since messages that were published under one may be unrouted.
    pub(super) fn is_covered_by(&self, subscription: &Subscription) -> bool {
        !self.is_deleted() && subscription.config().ever_covers(self.name())
    }
}

/// Where the lanes that begin in the past do so.
async fn origins(topic: &Topic, news: &LaneNews) -> Origins {
    let mut since = HashMap::new();
    let created = news.changed.iter().filter(|it| news.created.contains(&it.id));
    for subscription in created.filter(|it| topic.is_covered_by(it)) {
        match subscription.config().record.settings.start {
            Start::Earliest => since.insert(subscription.id, 0),
            Start::At(time) => since.insert(subscription.id, unix_ms(time)),
            _ => None,
        };
    }
    let mut origins = Origins::new();
    for partition in topic.partitions() {
        let (number, head) = (partition.number, partition.peek(|machine| machine.head()));
        let runs = news.started.iter().filter(|run| run.runs_on(topic.log.id));
        let replays =
            Vec::from_iter(runs.filter_map(|it| Some((it.id, it.range.since_ms(&partition)?))));
        for (lane, since_ms) in since.clone().into_iter().chain(replays) {
            // Routing from the log's start is slower, and has the same effect.
            let start = topic.extent.lock().partitions[usize::from(number)].sequences.start;
            let first = topic.log.seek(number, since_ms).await.unwrap_or(start);
            // The log can be ahead of the machine, while an append is being taken in.
            origins.entry(number).or_default().insert(lane, LaneOrigin::at(first.min(head)));
        }
    }
    origins
}
