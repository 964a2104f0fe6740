//! Applying stored settings. A start, a change made here and a change made on another node all come
//! this way.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use penstock_core::delivery::{LaneId, Revision};
use penstock_core::routing::Graph;
use serde::de::DeserializeOwned;

use super::Settings;
use crate::base::error::{Error, Result};
use crate::base::keyspace::{Setting, last_numbers};
use crate::base::records::{ReplayRecord, SettingWrite, SubscriptionRecord};
use crate::layout::{LaneDiff, LayoutLock};
use crate::runtime::partition::Machine;
use crate::runtime::replay::ReplayRun;
use crate::runtime::selector::SubscriptionConfig;
use crate::runtime::source::Source;
use crate::runtime::subscription::Subscription;
use crate::runtime::tokens::Token;
use crate::runtime::topic::{Topic, TopicConfig};
use crate::store::TopicId;
use crate::webhook::Targets;

const FEW_REMOVALS: usize = 64;

/// Records by id, ready to use; `None` for one that is gone.
type Changed<T> = Vec<(u64, Option<T>)>;

#[derive(Default)]
struct Diff {
    tokens: Changed<Token>,
    topics: Changed<Arc<TopicConfig>>,
    subscriptions: Changed<Arc<SubscriptionConfig>>,
    replays: Changed<ReplayRecord>,
    sources: Changed<Source>,
}

impl Settings {
    /// Only at its end are new batches stamped with `revision`. If it fails, all that it has done is
    /// done in full, and the same writes can be given again.
    pub(super) async fn apply_stored(
        self: &Arc<Self>,
        layout: &LayoutLock<'_>,
        revision: Revision,
        writes: Vec<SettingWrite>,
        vetted: &Targets,
    ) -> Result<()> {
        let diff = self.open_records(writes, vetted)?;
        let apply = Box::pin(self.apply_diff(layout, revision, diff));
        self.services.tasks.supervise("a change of settings", apply).await?
    }

    async fn apply_diff(
        self: &Arc<Self>,
        layout: &LayoutLock<'_>,
        revision: Revision,
        diff: Diff,
    ) -> Result<()> {
        for (number, token) in diff.tokens {
            self.tokens.set(number, token);
        }
        self.catalog.write().sources.update(diff.sources);
        let new_topics = self.update_topics(diff.topics).await;
        let mut lanes = LaneDiff::default();
        self.update_subscriptions(diff.subscriptions, &mut lanes)?;
        self.update_replays(diff.replays, &mut lanes);
        let ended = ended_by_topics(&lanes);
        layout.update_lanes(&lanes).await;
        for subscription in &lanes.changed {
            self.pusher.follow_webhook(subscription, Arc::<Self>::clone(self));
        }
        for subscription in &lanes.deleted {
            self.pusher.stop_webhook(subscription.id);
        }
        for config in new_topics {
            let name = format!("topic {}", config.record.name);
            self.add_topic(layout, config).await.map_err(|error| error.at(name))?;
        }
        self.catalog.set_revision(revision);
        for (topics, ended) in ended {
            let topics =
                Vec::from_iter(topics.iter().filter_map(|id| self.catalog.topic_by_id(*id)));
            // Starting a partition does this if it fails now.
            if let Err(error) = layout.clear_lanes(&ended, &topics).await {
                tracing::warn!("cannot free what a subscription or a replay had stored: {error}");
            }
        }
        Ok(())
    }

    fn open_records(&self, writes: Vec<SettingWrite>, vetted: &Targets) -> Result<Diff> {
        let mut diff = Diff::default();
        for write in writes {
            let [id] = last_numbers(&write.key);
            match Setting::of(&write.key) {
                Some(Setting::Token) => {
                    let record = self.open_record("token", write)?;
                    diff.tokens.push((id, record.map(Token::compile).transpose()?));
                }
                Some(Setting::Topic) => {
                    let record = self.open_record("topic", write)?;
                    diff.topics.push((id, record.map(TopicConfig::compile).transpose()?));
                }
                Some(Setting::Subscription) => {
                    let record = self.open_record("subscription", write)?;
                    let config = record.map(|record| self.compile_subscription(record, vetted));
                    diff.subscriptions.push((id, config.transpose()?));
                }
                Some(Setting::Replay) => {
                    diff.replays.push((id, self.open_record("replay", write)?))
                }
                Some(Setting::Source) => {
                    let record = self.open_record("source", write)?;
                    diff.sources.push((id, record.map(Source::compile).transpose()?));
                }
                None => {}
            }
        }
        Ok(diff)
    }

    fn open_record<T: DeserializeOwned>(
        &self,
        what: &str,
        write: SettingWrite,
    ) -> Result<Option<T>> {
        let open = |sealed| self.services.root.open_json(what, &write.key, Bytes::from(sealed));
        write.sealed.map(open).transpose()
    }

    fn compile_subscription(
        &self,
        record: SubscriptionRecord,
        vetted: &Targets,
    ) -> Result<Arc<SubscriptionConfig>> {
        let old = self.catalog.subscription_by_id(record.id).map(|it| it.config());
        if let Some(old) = old.as_ref().filter(|old| old.record == record) {
            return Ok(Arc::clone(old));
        }
        let known: Vec<_> = old.iter().map(|it| &it.targets).chain([vetted]).collect();
        let targets = Targets::new(&record.settings, &self.egress, &known)?;
        SubscriptionConfig::compile(record, targets)
    }

    /// Returns those that are new.
    async fn update_topics(&self, topics: Changed<Arc<TopicConfig>>) -> Vec<Arc<TopicConfig>> {
        let mut new = Vec::new();
        for (id, config) in topics {
            let Some(topic) = self.catalog.topic_by_id(id) else {
                new.extend(config);
                continue;
            };
            // An append that is on its way must not arrive after the topic's messages are dropped.
            let _no_publishes = topic.tail.lock().await;
            self.relabel_topic(&topic, config.as_deref());
            if !topic.is_deleted() && config.as_ref().is_none_or(|it| it.record.deleted) {
                self.catalog.write().topics.remove(topic.name());
                for partition in topic.partitions() {
                    partition.update(Machine::abandon);
                }
            }
            if let Some(config) = config {
                topic.set_config(config);
                continue;
            }
            self.catalog.write().topics_by_id.remove(&id);
            self.stats.forget_topic(id);
            for partition in topic.partitions() {
                topic.remove_partition(partition.number);
                partition.close();
            }
            topic.lanes.all().iter().for_each(|lane| _ = topic.lanes.set(id, lane.id, None));
        }
        new
    }

    /// A topic that is deleted leaves the index, since another may take its name.
    fn relabel_topic(&self, topic: &Topic, new: Option<&TopicConfig>) {
        let index = &mut self.catalog.write().topic_labels;
        if !topic.is_deleted() {
            index.remove(topic.name(), &topic.config().record.settings.labels);
        }
        if let Some(new) = new.filter(|it| !it.record.deleted) {
            index.add(topic.name(), &new.record.settings.labels);
        }
    }

    fn update_subscriptions(
        &self,
        subscriptions: Changed<Arc<SubscriptionConfig>>,
        lanes: &mut LaneDiff,
    ) -> Result<()> {
        if subscriptions.is_empty() {
            return Ok(());
        }
        // One of several nodes leases nothing until it is granted a share of `max_in_flight`.
        let share = if self.services.is_shared { 0 } else { u32::MAX };
        let catalog = &mut *self.catalog.write();
        // Removals come first, since a name may have passed from one subscription to another.
        for (id, _) in subscriptions.iter().filter(|(_, config)| config.is_none()) {
            if let Some(deleted) = catalog.subscriptions_by_id.remove(id) {
                catalog.subscriptions.remove(&deleted.name);
                catalog.index_subscription(&deleted.config(), false);
                deleted.mark_deleted();
                self.pressure.note(*id);
                lanes.deleted.push(deleted);
            }
        }
        for (id, config) in subscriptions {
            let Some(config) = config else { continue };
            let subscription = match catalog.subscriptions_by_id.get(&id).cloned() {
                Some(known) if Arc::ptr_eq(&known.config(), &config) => continue,
                Some(known) => {
                    catalog.index_subscription(&known.config(), false);
                    known.set_config(config);
                    self.pressure.note(id);
                    known
                }
                None => {
                    lanes.created.insert(id);
                    Subscription::new(config, share)
                }
            };
            catalog.index_subscription(&subscription.config(), true);
            catalog.subscriptions_by_id.insert(id, Arc::clone(&subscription));
            catalog.subscriptions.insert(subscription.name.clone(), Arc::clone(&subscription));
            lanes.changed.push(subscription);
        }
        // Each removal is a pass over the graph, so for many it is quicker to build it again.
        let has_few_removals = lanes.deleted.len() <= FEW_REMOVALS;
        if has_few_removals {
            for deleted in &lanes.deleted {
                catalog.graph.remove(&deleted.name);
            }
        }
        let is_up_to_date = match &lanes.changed[..] {
            _ if !has_few_removals => false,
            [] => true,
            [one] => catalog.graph.set(&one.name, &one.config().record.settings.after).is_ok(),
            _ => false,
        };
        if !is_up_to_date {
            catalog.graph =
                graph_of(catalog.subscriptions.values().map(|it| it.config()).collect())?;
        }
        Ok(())
    }

    fn update_replays(&self, replays: Changed<ReplayRecord>, lanes: &mut LaneDiff) {
        let runs = &mut self.catalog.write().replays;
        for (id, record) in replays {
            let running = runs.get(&id).filter(|run| run.is_running()).cloned();
            match (runs.get(&id), record) {
                (Some(run), Some(record)) => run.update(record),
                (None, Some(record)) => _ = runs.insert(id, ReplayRun::new(record)),
                (_, None) => _ = runs.remove(&id),
            }
            match runs.get(&id).filter(|run| run.is_running()) {
                Some(run) if running.is_none() => lanes.started.push(Arc::clone(run)),
                None => lanes.finished.extend(running),
                _ => {}
            }
        }
    }

    async fn add_topic(&self, layout: &LayoutLock<'_>, config: Arc<TopicConfig>) -> Result<()> {
        let topic = Topic::new(&self.services, config);
        layout.open_topic(&topic, self.epoch).await?;
        let mut catalog = self.catalog.write();
        if !topic.is_deleted() {
            catalog.topic_labels.add(topic.name(), &topic.config().record.settings.labels);
            catalog.topics.insert(topic.name().to_owned(), Arc::clone(&topic));
        }
        catalog.topics_by_id.insert(topic.log.id, topic);
        Ok(())
    }
}

/// The lanes that end, by the topics that they are on. Clearing each lane on every topic that a
/// change touches would take the square of its size.
fn ended_by_topics(lanes: &LaneDiff) -> BTreeMap<Vec<TopicId>, Vec<LaneId>> {
    let deleted = lanes.deleted.iter().map(|it| (it.totals.topics(), it.id));
    let finished = lanes.finished.iter().map(|it| (it.topics(), it.id));
    let mut ended = BTreeMap::<_, Vec<_>>::new();
    for (topics, lane) in deleted.chain(finished) {
        ended.entry(topics).or_default().push(lane);
    }
    ended
}

fn graph_of(mut configs: Vec<Arc<SubscriptionConfig>>) -> Result<Graph> {
    // Most prerequisites are older than their dependents, and then adding an edge is cheap.
    configs.sort_by_key(|config| config.record.created_in);
    let mut graph = Graph::default();
    // Every name must be known before any edge can be added.
    for with_edges in [false, true] {
        for SubscriptionRecord { name, settings, .. } in configs.iter().map(|it| &it.record) {
            let after = if with_edges { &settings.after[..] } else { &[] };
            graph.set(name, after).map_err(|_| Error::malformed("prerequisite"))?;
        }
    }
    Ok(graph)
}
