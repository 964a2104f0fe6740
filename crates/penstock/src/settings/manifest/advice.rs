//! The warnings that a subscription's description would have once a manifest is applied.

use std::collections::BTreeSet;
use std::ops::Bound;

use penstock_core::access::{Kind, Rights};
use penstock_core::api::{Action, Manifest, SubscriptionInfo, SubscriptionSettings};
use penstock_core::routing::{EventTypes, TopicPattern};

use crate::runtime::catalog::Catalog;

pub(super) struct Advisor<'a> {
    catalog: &'a Catalog,
    manifest: &'a Manifest,
    rights: &'a Rights,
    /// The topics that exist or are to be made, of those that the caller may know of.
    topics: BTreeSet<String>,
}

impl<'a> Advisor<'a> {
    pub fn new(catalog: &'a Catalog, manifest: &'a Manifest, rights: &'a Rights) -> Self {
        let mut topics = BTreeSet::from_iter(manifest.topics.keys().cloned());
        let tables = catalog.read();
        topics.extend(tables.topics.keys().filter(|it| may_know(rights, Kind::Topic, it)).cloned());
        Self { catalog, manifest, rights, topics }
    }

    pub fn advise(&self, settings: &SubscriptionSettings) -> Vec<String> {
        let mut info = SubscriptionInfo::default();
        if !settings.topics.iter().any(|pattern| self.may_match_a_topic(pattern)) {
            info.warnings.push(format!("no topic matches {} yet", settings.topics.join(", ")));
        }
        let prerequisites = settings.after.iter();
        info.warnings
            .extend(prerequisites.filter_map(|name| self.warn_if_disjoint(settings, name)));
        info.settings = settings.clone();
        info.warn_of_settings();
        info.warnings
    }

    fn may_match_a_topic(&self, text: &str) -> bool {
        let Some((prefix, _)) = text.split_once('*') else {
            return self.topics.contains(text) || !may_know(self.rights, Kind::Topic, text);
        };
        let later = self.topics.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let mut candidates = later.take_while(|name| name.starts_with(prefix));
        TopicPattern::parse(text).is_ok_and(|it| candidates.any(|name| it.matches(name)))
    }

    fn warn_if_disjoint(&self, own: &SubscriptionSettings, prerequisite: &str) -> Option<String> {
        let apart = match self.manifest.subscriptions.get(prerequisite) {
            Some(theirs) => what_is_apart(own, theirs)?,
            None if may_know(self.rights, Kind::Subscription, prerequisite) => {
                let theirs = self.catalog.subscription(prerequisite).ok()?.config();
                what_is_apart(own, &theirs.record.settings)?
            }
            None => return None,
        };
        Some(format!(
            "prerequisite {prerequisite} has no {apart} in common with it, so every message is skipped"
        ))
    }
}

fn may_know(rights: &Rights, kind: Kind, name: &str) -> bool {
    [Action::Inspect, Action::Subscribe].into_iter().any(|action| rights.allows(action, kind, name))
}

fn what_is_apart(
    own: &SubscriptionSettings,
    theirs: &SubscriptionSettings,
) -> Option<&'static str> {
    let [own_topics, their_topics] = [own, theirs]
        .map(|it| Vec::from_iter(it.topics.iter().flat_map(|text| TopicPattern::parse(text))));
    if !own_topics.iter().any(|a| their_topics.iter().any(|b| a.overlaps(b))) {
        return Some("topic");
    }
    let [own_types, their_types] =
        [own, theirs].map(|it| it.event_types.as_ref().map(EventTypes::new));
    (!own_types?.overlaps(&their_types?)).then_some("event type")
}
