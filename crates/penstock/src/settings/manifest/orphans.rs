//! Finding what a manifest leaves out, and choosing what `prune` deletes of it.
//!
//! An orphan stays if a subscription that stays names it. So deleting orphans, dependents first,
//! changes no other subscription and releases no message.

use std::collections::HashSet;
use std::sync::Arc;

use penstock_core::access::{Kind, Rights};
use penstock_core::api::{Action, Applied, ErrorKind, Manifest, Orphan, SubscriptionSettings};
use penstock_core::delivery::LaneId;
use penstock_core::routing::Graph;

use super::about;
use crate::base::error::{Error, Result};
use crate::runtime::subscription::Subscription;
use crate::runtime::topic::Topic;
use crate::settings::{Settings, SettingsLock};

/// The orphans to delete, in order. Each has its place in the report's list.
#[derive(Default)]
pub(super) struct Doomed {
    pub subscriptions: Vec<(usize, Arc<Subscription>)>,
    pub topics: Vec<(usize, Arc<Topic>)>,
}

pub(super) struct Search<'a> {
    pub settings: &'a Settings,
    pub lock: &'a SettingsLock<'a>,
    pub manifest: &'a Manifest,
    pub rights: &'a Rights,
    /// Whether to answer as if the token might delete whatever it may inspect.
    pub only_inspects: bool,
}

/// What the subscriptions that stay name.
#[derive(Default)]
struct Needed {
    topics: HashSet<String>,
    subscriptions: HashSet<String>,
}

impl Needed {
    fn add(&mut self, settings: &SubscriptionSettings) {
        self.topics.extend(settings.topics.iter().cloned());
        self.subscriptions.extend(settings.after.iter().cloned());
    }
}

impl Search<'_> {
    /// Adds the orphans to a report. `graph` is as the manifest leaves it.
    pub async fn run(&self, graph: &Graph, report: &mut Applied) -> Result<Doomed> {
        let mut doomed = Doomed::default();
        let mut needed = Needed::default();
        self.manifest.subscriptions.values().for_each(|settings| needed.add(settings));
        report.orphaned_subscriptions = self.subscriptions(graph, &mut needed, &mut doomed).await?;
        report.orphaned_topics = self.topics(&needed, &mut doomed);
        self.refuse_to_delete_most(&doomed)?;

        let pruned = HashSet::from_iter(doomed.subscriptions.iter().map(|(_, it)| it.id));
        for (place, topic) in &doomed.topics {
            let unsettled = self.check_unsettled(topic, &pruned).await;
            let unsettled = unsettled.map_err(about("topic", topic.name()))?;
            let loss = self.settings.loss_of_topic(topic, unsettled).await?;
            report.orphaned_topics[*place].backlog = Some(loss.backlog);
            report.orphaned_topics[*place].warnings = loss.warnings;
        }
        Ok(doomed)
    }

    async fn subscriptions(
        &self,
        graph: &Graph,
        needed: &mut Needed,
        doomed: &mut Doomed,
    ) -> Result<Vec<Orphan>> {
        let mut left_out = Vec::from_iter(graph.order());
        left_out.retain(|name| !self.manifest.subscriptions.contains_key(*name));
        let mut orphans = Vec::new();
        let mut shown = Vec::new();
        // Dependents come first, so that all that needs a subscription is known by its turn.
        for name in left_out.into_iter().rev() {
            let subscription = self.settings.catalog.subscription(name)?;
            let mut stays = true;
            if self.rights.allows(Action::Inspect, Kind::Subscription, name) {
                let may_go = self.manifest.prune && self.may_delete(&subscription).await?;
                let orphan = orphan(name, may_go, &needed.subscriptions);
                if orphan.deleted {
                    stays = false;
                    doomed.subscriptions.push((orphans.len(), Arc::clone(&subscription)));
                }
                orphans.push(orphan);
                shown.push(Arc::clone(&subscription));
            }
            if stays && self.manifest.prune {
                needed.add(&subscription.config().record.settings);
            }
        }
        for (orphan, loss) in orphans.iter_mut().zip(self.settings.losses_of(&shown).await) {
            orphan.backlog = Some(loss.backlog);
            if orphan.deleted {
                orphan.warnings = loss.warnings;
            }
        }
        Ok(orphans)
    }

    async fn may_delete(&self, subscription: &Subscription) -> Result<bool> {
        if self.only_inspects {
            return Ok(true);
        }
        if !self.rights.allows(Action::Subscribe, Kind::Subscription, &subscription.name) {
            return Ok(false);
        }
        match self.settings.check_control(self.lock, subscription, self.rights).await {
            Err(error) if error.kind() == ErrorKind::Forbidden => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn topics(&self, needed: &Needed, doomed: &mut Doomed) -> Vec<Orphan> {
        let mut orphans = Vec::new();
        for (name, topic) in &self.settings.catalog.read().topics {
            let allows = |action| self.rights.allows(action, Kind::Topic, name);
            if self.manifest.topics.contains_key(name) || !allows(Action::Inspect) {
                continue;
            }
            let may_go = self.manifest.prune && (self.only_inspects || allows(Action::Admin));
            let orphan = orphan(name, may_go, &needed.topics);
            if orphan.deleted {
                doomed.topics.push((orphans.len(), Arc::clone(topic)));
            }
            orphans.push(orphan);
        }
        orphans
    }

    /// A file that was cut short is still valid, and shows only by how much it leaves out.
    fn refuse_to_delete_most(&self, doomed: &Doomed) -> Result<()> {
        let count = doomed.topics.len() + doomed.subscriptions.len();
        let named = self.manifest.topics.len() + self.manifest.subscriptions.len();
        if count <= named || self.manifest.force {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "prune would delete {count} topics and subscriptions, and only {named} would be kept \
             by name; if the list is complete, use force"
        )))
    }

    /// Counts a topic's unsettled messages. Without `force`, only pruned subscriptions may have any.
    async fn check_unsettled(&self, topic: &Arc<Topic>, pruned: &HashSet<LaneId>) -> Result<u64> {
        let unsettled = self.settings.count_unsettled(topic).await?;
        if unsettled == 0 || self.manifest.force {
            return Ok(unsettled);
        }
        let mut staying = topic.lanes.all();
        staying.retain(|lane| lane.replay.is_none() && !pruned.contains(&lane.id));
        for lane in staying {
            let progress =
                self.settings.stats.progress(lane.id, std::slice::from_ref(topic)).await?;
            if progress.iter().any(|(_, it)| it.has_unsettled || it.routed < it.head) {
                return Err(Error::conflict(format!(
                    "prune would drop {unsettled} unsettled messages, and a subscription that \
                     stays has some of them; use force to drop them"
                )));
            }
        }
        Ok(unsettled)
    }
}

fn orphan(name: &str, may_go: bool, needed: &HashSet<String>) -> Orphan {
    let mut orphan = Orphan::default();
    orphan.name = name.to_owned();
    orphan.deleted = may_go && !needed.contains(name);
    if may_go && !orphan.deleted {
        orphan.warnings.push("it is not pruned, since a subscription that stays names it".into());
    }
    orphan
}
