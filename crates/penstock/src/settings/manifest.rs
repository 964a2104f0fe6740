//! Saving several topics and subscriptions, once all of them have been checked.
//!
//! Each is then saved as it would be alone, prerequisites first. Every step leaves a bus that
//! makes sense and is safe to repeat, so any number of callers may apply one manifest at once.

use std::sync::Arc;

use penstock_core::access::{Kind, Rights};
use penstock_core::api::{
    Action, Applied, Change, ChangeAction, Manifest, SubscriptionSettings, TopicSettings,
};
use penstock_core::limits::check_name;
use penstock_core::routing::{Graph, Schema, TopicPattern};

use super::differences::change;
use super::topics::check_partitions;
use super::{Settings, SettingsLock, edges, secrets};
use crate::base::error::{Error, Result};
use crate::base::records::SelectorRecord;
use crate::runtime::selector::Selector;
use crate::runtime::subscription::Subscription;
use crate::webhook::Targets;

impl Settings {
    pub async fn apply_manifest(
        self: &Arc<Self>,
        manifest: &Manifest,
        rights: &Rights,
    ) -> Result<Applied> {
        let (plan, targets) = self.plan(manifest, rights).await?;
        for (name, targets) in targets.iter().filter(|(_, targets)| targets.has_new()) {
            let vetted = self.services.tasks.unless_draining(targets.vet_new()).await?;
            vetted.map_err(about("subscription", name))?;
        }
        if manifest.dry_run {
            return Ok(plan);
        }
        for name in changed(&plan.topics) {
            let saved = self.edit_topic(name, |_| Ok(manifest.topics[name].clone())).await;
            saved.map_err(midway).map_err(about("topic", name))?;
        }
        for name in changed(&plan.subscriptions) {
            let edit = |_| Ok(manifest.subscriptions[name].clone());
            let saved = self.edit_subscription(name, manifest.force, rights, edit).await;
            saved.map_err(midway).map_err(about("subscription", name))?;
        }
        Ok(plan)
    }

    /// Makes every check that does not wait on the network.
    async fn plan<'a>(
        self: &Arc<Self>,
        manifest: &'a Manifest,
        rights: &Rights,
    ) -> Result<(Applied, Vec<(&'a str, Targets)>)> {
        // Rights come first, so that no other error tells of what the caller may not see.
        for name in manifest.topics.keys() {
            check_name("topic", name)
                .and_then(|()| rights.check(Action::Admin, Kind::Topic, name))
                .map_err(about("topic", name))?;
        }
        for (name, settings) in &manifest.subscriptions {
            check_name("subscription", name)
                .and_then(|()| rights.check(Action::Subscribe, Kind::Subscription, name))
                .and_then(|()| settings.validate())
                .map_err(about("subscription", name))?;
        }
        let lock = self.lock().await?;
        let mut plan = Applied::default();
        let mut all_targets = Vec::new();
        for (name, settings) in &manifest.topics {
            plan.topics.push(self.plan_topic(name, settings).map_err(about("topic", name))?);
        }
        for name in manifest.subscriptions.keys() {
            let planned = self.plan_subscription(&lock, name, manifest, rights).await;
            let (change, targets) = planned.map_err(about("subscription", name))?;
            plan.subscriptions.push(change);
            all_targets.push((name.as_str(), targets));
        }
        let graph = self.graph_after(manifest)?;
        plan.subscriptions.sort_by_key(|change| graph.position(&change.name));
        Ok((plan, all_targets))
    }

    fn plan_topic(&self, name: &str, settings: &TopicSettings) -> Result<Change> {
        settings.validate()?;
        settings.schema.as_ref().map(Schema::compile).transpose()?;
        let config = self.catalog.topic(name).ok().map(|topic| topic.config());
        let record = config.as_ref().map(|config| &config.record);
        record.map(|record| check_partitions(record, settings)).transpose()?;
        Ok(change(name, record.map(|it| &it.settings), &TopicSettings::default(), settings))
    }

    async fn plan_subscription(
        &self,
        lock: &SettingsLock<'_>,
        name: &str,
        manifest: &Manifest,
        rights: &Rights,
    ) -> Result<(Change, Targets)> {
        let existing = self.catalog.subscription(name).ok();
        if let Some(existing) = &existing {
            self.check_control(lock, existing, rights).await?;
        }
        let config = existing.as_ref().map(|it| it.config());
        let record = config.as_ref().map(|config| &config.record);
        let old = record.map(|record| &record.settings);

        let mut settings = manifest.subscriptions[name].clone();
        rights.check_new_settings(&settings, old)?;
        let secret = secrets::separate(&mut settings, record)?;
        settings.subscriber.get_or_insert_with(|| name.to_owned());
        match old {
            Some(old) => settings.start = old.start,
            None => settings.secret = secret,
        }
        let selector = Selector::compile(&SelectorRecord::new(&settings, 0))?;
        for topic in selector.topics.iter().filter_map(TopicPattern::literal) {
            let was_named = old.is_some_and(|old| old.topics.iter().any(|it| it == topic));
            if !was_named && !manifest.topics.contains_key(topic) {
                self.catalog.topic(topic).map_err(|error| error.at("topics"))?;
            }
        }
        if let Some(existing) = existing.filter(|_| !manifest.force) {
            self.check_lost_edges(&existing, &settings.after).await?;
        }
        let known: Vec<_> = config.iter().map(|config| &config.targets).collect();
        let targets = Targets::new(&settings, &self.target_guard, &known)?;
        let blank = SubscriptionSettings::default().subscriber(name);
        Ok((change(name, old, &blank, &settings), targets))
    }

    async fn check_lost_edges(&self, subscription: &Subscription, after: &[String]) -> Result<()> {
        let config = subscription.config();
        let edges = config.record.settings.after.iter().zip(&config.record.edges);
        let lost = edges.filter(|(name, _)| !after.contains(name));
        let lost: Vec<_> = lost.map(|(_, edge)| edge.lane).collect();
        let dependents = std::slice::from_ref(&config.record);
        self.refuse_if_waiting(dependents, &lost).await.map_err(|error| error.at("after"))
    }

    /// The graph as the manifest leaves it. Saving in its order never passes through a cycle,
    /// since all that a saved subscription waits for has its final edges too.
    fn graph_after(&self, manifest: &Manifest) -> Result<Graph> {
        let mut graph = self.catalog.read().graph.clone();
        let bare = manifest.subscriptions.keys().map(|name| (name, &[][..]));
        let full = manifest.subscriptions.iter().map(|(name, it)| (name, &it.after[..]));
        for (name, after) in bare.chain(full) {
            edges::set(&mut graph, name, after).map_err(about("subscription", name))?;
        }
        Ok(graph)
    }
}

fn changed(changes: &[Change]) -> impl Iterator<Item = &str> {
    changes.iter().filter(|it| it.action != ChangeAction::Keep).map(|it| it.name.as_str())
}

fn about<E: Into<Error>>(kind: &str, name: &str) -> impl FnOnce(E) -> Error {
    // A name that is refused can be of any length.
    move |error| error.into().at(format_args!("{kind} {}", &name[..name.floor_char_boundary(300)]))
}

fn midway(error: Error) -> Error {
    error.at("stopped here, with the earlier changes made")
}
