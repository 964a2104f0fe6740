//! Taking stored settings into the catalog. A start, a change made here and a change made on another
//! node all come this way.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use penstock_core::api::Result;
use penstock_core::delivery::Revision;
use penstock_core::routing::Graph;
use serde::de::DeserializeOwned;

use super::change::Stored;
use super::lanes::LaneNews;
use super::{Origins, SubscriptionRecord, TopicRecord};

use crate::engine::Engine;
use crate::engine::keyspace::{LaneRecord, Setting, last_numbers};
use crate::engine::matching::SubscriptionConfig;

use crate::engine::replay::{ReplayRecord, ReplayRun};
use crate::engine::services::malformed;
use crate::engine::subscription::Subscription;
use crate::engine::tokens::Token;
use crate::engine::topic::{Topic, TopicConfig};
use crate::store::Fence;
use crate::webhook::Targets;

/// Records by id, ready to use; `None` for one that is gone.
type Changed<T> = Vec<(u64, Option<T>)>;

#[derive(Default)]
struct News {
    tokens: Changed<Token>,
    topics: Changed<Arc<TopicConfig>>,
    subscriptions: Changed<Arc<SubscriptionConfig>>,
    replays: Changed<ReplayRecord>,
}

impl Engine {
    /// Only at its end are new batches stamped with `revision`. If it fails, all that it has done is
    /// done in full, and the same records can be given again. The caller holds the `admin` lock.
    pub(super) async fn absorb(
        &self,
        revision: Revision,
        records: Vec<Stored>,
        vetted: &Targets,
    ) -> Result<()> {
        let news = self.open_records(records, vetted)?;
        for (number, token) in news.tokens {
            self.tokens.write().set(number, token);
        }
        let new_topics = self.update_topics(news.topics).await;
        let mut lanes = LaneNews::default();
        self.update_subscriptions(news.subscriptions, &mut lanes)?;
        self.update_replays(news.replays, &mut lanes);
        let touched = self.update_lanes(&lanes).await;
        let engine = self.handle_on_self()?;
        lanes.changed.iter().for_each(|subscription| engine.follow_webhook(subscription));
        for config in new_topics {
            let name = format!("topic {}", config.record.name);
            self.add_topic(config).await.map_err(|error| error.at(name))?;
        }
        self.share_memory();
        self.revision.send_replace(revision);
        // Starting a partition does this if it fails now.
        if let Err(error) = self.clear_lanes(&lanes.ended, &touched).await {
            tracing::warn!("cannot free what a subscription or a replay had stored: {error}");
        }
        Ok(())
    }

    fn open_records(&self, records: Vec<Stored>, vetted: &Targets) -> Result<News> {
        let mut news = News::default();
        for Stored { key, sealed } in records {
            let ([id], sealed) = (last_numbers(&key), sealed.map(Bytes::from));
            match Setting::of(&key) {
                Some(Setting::Token) => {
                    let token = sealed.map(|it| Token::open(&self.services, &key, it));
                    news.tokens.push((id, token.transpose()?));
                }
                Some(Setting::Topic) => {
                    let record: Option<TopicRecord> = self.open_record("topic", &key, sealed)?;
                    news.topics.push((id, record.map(TopicConfig::compile).transpose()?));
                }
                Some(Setting::Subscription) => {
                    let record = self.open_record("subscription", &key, sealed)?;
                    let config = record.map(|record| self.compile_subscription(record, vetted));
                    news.subscriptions.push((id, config.transpose()?));
                }
                Some(Setting::Replay) => {
                    news.replays.push((id, self.open_record("replay", &key, sealed)?))
                }
                None => {}
            }
        }
        Ok(news)
    }

    fn open_record<T: DeserializeOwned>(
        &self,
        what: &str,
        key: &[u8],
        sealed: Option<Bytes>,
    ) -> Result<Option<T>> {
        sealed.map(|sealed| self.services.root.open_json(what, key, sealed)).transpose()
    }

    fn compile_subscription(
        &self,
        record: SubscriptionRecord,
        vetted: &Targets,
    ) -> Result<Arc<SubscriptionConfig>> {
        let old = self.subscription_by_id(record.id).map(|it| it.config());
        if let Some(old) = old.as_ref().filter(|old| old.record == record) {
            return Ok(Arc::clone(old));
        }
        let known: Vec<_> = old.iter().map(|it| &it.targets).chain([vetted]).collect();
        let targets = Targets::new(&record.settings, &self.target_guard, &known)?;
        SubscriptionConfig::compile(record, targets)
    }

    /// Returns those that are new.
    async fn update_topics(&self, topics: Changed<Arc<TopicConfig>>) -> Vec<Arc<TopicConfig>> {
        let mut new = Vec::new();
        for (id, config) in topics {
            let Some(topic) = self.topic_by_id(id) else {
                new.extend(config);
                continue;
            };
            // An append that is on its way must not arrive after the topic's messages are dropped.
            let _no_publishes = topic.writer.state.lock().await;
            if !topic.is_deleted() && config.as_ref().is_none_or(|it| it.record.deleted) {
                self.catalog.write().topics.remove(topic.name());
                topic.abandon();
            }
            if let Some(config) = config {
                *topic.config.write() = config;
                continue;
            }
            self.catalog.write().topics_by_id.remove(&id);
            for partition in topic.partitions() {
                topic.remove_partition(partition.number);
                partition.close();
            }
        }
        new
    }

    fn update_subscriptions(
        &self,
        subscriptions: Changed<Arc<SubscriptionConfig>>,
        lanes: &mut LaneNews,
    ) -> Result<()> {
        if subscriptions.is_empty() {
            return Ok(());
        }
        let share = if self.services.is_shared { 0 } else { u32::MAX };
        let catalog = &mut *self.catalog.write();
        // Removals first, since a name may have passed from one to another.
        for (id, _) in subscriptions.iter().filter(|(_, config)| config.is_none()) {
            if let Some(deleted) = catalog.subscriptions_by_id.remove(id) {
                catalog.subscriptions.remove(&deleted.name);
                deleted.mark_deleted();
                lanes.ended.push(*id);
            }
        }
        for (id, config) in subscriptions.into_iter().filter_map(|(id, it)| Some((id, it?))) {
            let subscription = catalog.subscriptions_by_id.entry(id).or_insert_with(|| {
                lanes.created.insert(id);
                Subscription::new(Arc::clone(&config), share)
            });
            if !lanes.created.contains(&id) {
                if Arc::ptr_eq(&subscription.config(), &config) {
                    continue;
                }
                subscription.set_config(config);
                self.services.pressure.note(subscription);
            }
            catalog.subscriptions.insert(subscription.name.clone(), Arc::clone(subscription));
            lanes.changed.push(Arc::clone(subscription));
        }
        catalog.graph = graph_of(catalog.subscriptions.values().map(|it| it.config()).collect())?;
        Ok(())
    }

    fn update_replays(&self, replays: Changed<ReplayRecord>, lanes: &mut LaneNews) {
        let runs = &mut self.catalog.write().replays;
        for (id, record) in replays {
            let was_running = runs.get(&id).is_some_and(|run| run.is_running());
            match (runs.get(&id), record) {
                (Some(run), Some(record)) => run.update(record),
                (None, Some(record)) => _ = runs.insert(id, ReplayRun::new(record)),
                (_, None) => _ = runs.remove(&id),
            }
            match runs.get(&id).filter(|run| run.is_running()) {
                Some(run) if !was_running => lanes.started.push(Arc::clone(run)),
                None if was_running => lanes.ended.push(id),
                _ => {}
            }
        }
    }

    async fn add_topic(&self, config: Arc<TopicConfig>) -> Result<()> {
        let (topic, mut stored) = (Topic::new(&self.services, config), HashSet::new());
        if self.services.is_shared {
            // A subscription that has stopped reading the topic may still have a backlog there.
            let add = |key: &[u8], _| {
                stored.extend(last_numbers::<1>(key));
                Ok(())
            };
            self.services.scan_all(LaneRecord::Summary.of_topic(topic.log.id).all(), add).await?;
        }
        let wanted = |it: &Subscription| topic.is_covered_by(it) || stored.contains(&it.id);
        self.sync_lanes(&topic, wanted, Origins::new());
        if !self.services.is_shared {
            let claim =
                |partition| Fence { topic: topic.log.id, partition, epoch: self.lone_epoch };
            self.adopt(&topic, &Vec::from_iter((0..topic.log.partitions).map(claim))).await?;
        }
        let mut catalog = self.catalog.write();
        if !topic.is_deleted() {
            catalog.topics.insert(topic.name().to_owned(), Arc::clone(&topic));
        }
        catalog.topics_by_id.insert(topic.log.id, topic);
        Ok(())
    }
}

fn graph_of(mut configs: Vec<Arc<SubscriptionConfig>>) -> Result<Graph> {
    // Most prerequisites are older than their dependents, and then adding an edge is cheap.
    configs.sort_by_key(|config| config.record.created_in);
    let mut graph = Graph::default();
    // Every name must be known before any edge can be added.
    for with_edges in [false, true] {
        for SubscriptionRecord { name, settings, .. } in configs.iter().map(|it| &it.record) {
            let after = if with_edges { &settings.after[..] } else { &[] };
            graph.set(name, after).map_err(|_| malformed("prerequisite"))?;
        }
    }
    Ok(graph)
}
