//! Creating, changing, pausing and deleting subscriptions.

use std::sync::Arc;

use penstock_core::access::{Kind, Rights};
use penstock_core::api::{Action, Event, EventType, Result, Secret, SubscriptionSettings};
use penstock_core::limits::check_name;
use penstock_core::routing::TopicPattern;
use serde_json::json;

use super::{SettingsLock, SubscriptionRecord, TestsRecord, secrets};
use crate::clock::timestamp;
use crate::engine::events::changed_fields;
use crate::engine::matching::SubscriptionConfig;
use crate::engine::services::closed;
use crate::engine::subscription::Subscription;
use crate::engine::topic::Topic;
use crate::engine::{Engine, keyspace};
use crate::seal;
use crate::store::WriteBatch;
use crate::webhook::{Secrets, Targets};

/// How many versions of a subscription's tests stay once routing needs none of the older ones.
const KEPT_VERSIONS: usize = 4;

impl Engine {
    /// Returns the subscription and, if it was created, its secret.
    pub(crate) async fn edit_subscription(
        self: &Arc<Self>,
        name: &str,
        force: bool,
        rights: &Rights,
        mut edit: impl FnMut(Option<SubscriptionSettings>) -> Result<SubscriptionSettings>,
    ) -> Result<(Arc<Subscription>, Option<Secret>)> {
        check_name("subscription", name)?;
        let mut vetted = Targets::default();
        loop {
            let mut lock = self.lock_settings().await?;
            let existing = self.subscription(name).ok();
            if let Some(existing) = &existing {
                self.check_control(existing, rights).await?;
            }
            let config = existing.as_ref().map(|it| it.config());
            let old = config.as_ref().map(|it| &it.record.settings);
            let mut settings = edit(old.cloned())?;
            settings.validate()?;
            rights.check_new_settings(&settings, old)?;
            let secret = secrets::separate(&mut settings, config.as_ref().map(|it| &it.record))?;
            settings.subscriber.get_or_insert_with(|| name.to_owned());
            self.check_topics(&settings, old)?;
            self.graph_with(name, &settings.after)?;
            let known: Vec<_> = config.iter().map(|it| &it.targets).chain([&vetted]).collect();
            let targets = Targets::new(&settings, &self.target_guard, &known)?;
            if targets.has_new() {
                // A slow endpoint must not hold up other changes, so this one begins again after.
                drop(lock);
                let vetting = self.services.draining.run_until_cancelled(targets.vet_new());
                vetting.await.ok_or_else(closed)??;
                vetted = targets;
            } else if let Some(existing) = existing {
                self.change_subscription(&mut lock, &existing, settings, targets, force).await?;
                return Ok((existing, None));
            } else {
                let secrets = Secrets::new(secret);
                let secret = secrets.current.clone();
                self.create_subscription(&mut lock, name, settings, secrets, targets).await?;
                return Ok((self.subscription(name)?, Some(secret)));
            }
        }
    }

    /// Refuses to touch a subscription that reaches what the caller may not. The caller holds the
    /// settings' lock, so the settings that are checked are the ones that are replaced.
    pub(super) async fn check_control(
        &self,
        subscription: &Subscription,
        rights: &Rights,
    ) -> Result<()> {
        rights.check_old_settings(&subscription.config().record.settings)?;
        // It still delivers the backlog of a topic that it has stopped reading.
        let what = "a topic whose messages the subscription still has";
        for topic in self.topics_of(subscription.id) {
            let allowed = rights.check_unnamed(Action::Subscribe, Kind::Topic, topic.name(), what);
            if allowed.is_err() {
                let progress = self.progress(subscription.id, &[topic]).await?;
                if progress.iter().any(|(_, it)| it.has_unsettled) {
                    return allowed;
                }
            }
        }
        Ok(())
    }

    /// A name that is new to the list must be a topic's. One that was there may have been deleted.
    fn check_topics(
        &self,
        new: &SubscriptionSettings,
        old: Option<&SubscriptionSettings>,
    ) -> Result<()> {
        let patterns = new.topics.iter().map(|pattern| TopicPattern::parse(pattern));
        for pattern in patterns.collect::<Result<Vec<_>>>()? {
            if let Some(name) = pattern.literal()
                && old.is_none_or(|old| old.topics.iter().all(|known| known != name))
            {
                self.topic(name)?;
            }
        }
        Ok(())
    }

    async fn create_subscription(
        &self,
        lock: &mut SettingsLock<'_>,
        name: &str,
        settings: SubscriptionSettings,
        secrets: Secrets,
        targets: Targets,
    ) -> Result<()> {
        let record = SubscriptionRecord {
            id: seal::random_id(),
            name: name.to_owned(),
            created_at: timestamp(self.services.clock.wall_ms()),
            created_in: lock.next_revision(),
            paused: false,
            secrets,
            // What it starts with applies to earlier messages too, if it reads those.
            versions: vec![TestsRecord::new(&settings, 0)],
            edges: self.edges_for(&settings.after, &[], 0)?,
            settings,
        };
        let event =
            Event::new(EventType::SubscriptionCreated, json!({"topics": record.settings.topics}));
        self.save_subscription(lock, record, targets, event).await
    }

    async fn save_subscription(
        &self,
        lock: &mut SettingsLock<'_>,
        record: SubscriptionRecord,
        targets: Targets,
        event: Event,
    ) -> Result<()> {
        // Nothing is stored that could not be taken in.
        let config = SubscriptionConfig::compile(record, targets)?;
        let (batch, event) =
            (config.record.to_batch(&self.services), event.about(&config.record.name));
        lock.enact_vetted(batch, Some(event), &config.targets).await
    }

    async fn change_subscription(
        &self,
        lock: &mut SettingsLock<'_>,
        subscription: &Arc<Subscription>,
        mut settings: SubscriptionSettings,
        targets: Targets,
        force: bool,
    ) -> Result<()> {
        let (mut record, revision) = (subscription.config().record.clone(), lock.next_revision());
        settings.start = record.settings.start;
        if settings == record.settings {
            return Ok(());
        }
        let edges = self.edges_for(&settings.after, &record.edges, revision)?;
        if !force {
            let lost = record.edges.iter().filter(|edge| !edges.contains(edge));
            let lost = Vec::from_iter(lost.map(|edge| edge.lane));
            self.refuse_if_waiting(std::slice::from_ref(&record), &lost).await?;
        }
        if TestsRecord::new(&settings, 0) != TestsRecord::new(&record.settings, 0) {
            self.drop_old_versions(&mut record).await?;
            record.versions.push(TestsRecord::new(&settings, revision));
        }
        let changed = changed_fields(&record.settings, &settings);
        let event = Event::new(EventType::SubscriptionUpdated, json!({"changed": changed}));
        (record.settings, record.edges) = (settings, edges);
        self.save_subscription(lock, record, targets, event).await
    }

    async fn drop_old_versions(&self, record: &mut SubscriptionRecord) -> Result<()> {
        let Some(surplus @ 1..) = record.versions.len().checked_sub(KEPT_VERSIONS) else {
            return Ok(());
        };
        let topics = self.topics_of(record.id);
        if self.progress(record.id, &topics).await?.iter().all(|(_, it)| it.routed == it.head) {
            self.flush_topics(&topics).await?;
            record.versions.drain(..surplus);
        }
        Ok(())
    }

    pub(in crate::engine) fn covered_topics(&self, config: &SubscriptionConfig) -> Vec<Arc<Topic>> {
        let catalog = self.catalog.read();
        catalog.topics.values().filter(|it| config.tests().covers(it.name())).cloned().collect()
    }

    pub(crate) async fn set_paused(
        &self,
        name: &str,
        paused: bool,
        reason: Option<&str>,
    ) -> Result<Arc<Subscription>> {
        let mut lock = self.lock_settings().await?;
        let subscription = self.subscription(name)?;
        let record = subscription.config().record.clone();
        if record.paused != paused {
            let batch = SubscriptionRecord { paused, ..record }.to_batch(&self.services);
            let kind =
                if paused { EventType::SubscriptionPaused } else { EventType::SubscriptionResumed };
            let event = Event::new(kind, json!({"reason": reason})).about(name);
            lock.enact(batch, Some(event)).await?;
        }
        Ok(subscription)
    }

    pub(crate) async fn delete_subscription(
        &self,
        name: &str,
        force: bool,
        rights: &Rights,
    ) -> Result<()> {
        let mut lock = self.lock_settings().await?;
        let subscription = self.subscription(name)?;
        self.check_control(&subscription, rights).await?;
        let dependents = self.dependents_without(&subscription);
        if !force {
            self.refuse_if_waiting(&dependents, &[subscription.id]).await?;
        }
        let mut batch = WriteBatch::default();
        batch.delete(keyspace::subscriptions().and(subscription.id).bytes());
        dependents.iter().for_each(|record| record.put(&self.services, &mut batch));
        self.refresh_reports().await;
        let detail = json!({"count": subscription.total().backlog});
        lock.enact(batch, Some(Event::new(EventType::SubscriptionDeleted, detail).about(name)))
            .await
    }
}
