//! The topics and subscriptions that exist, and which subscription has a lane on which topic.
//!
//! Every change takes one path: [`change`] stores it, [`absorb`] takes it in, and [`lanes`] passes it
//! on to the partitions. The other files work out what to change.

mod absorb;
mod change;
mod differences;
mod edges;
mod lane_memory;
mod lanes;
mod manifest;
mod records;
mod removal;
mod secrets;
mod subscriptions;
mod topics;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use penstock_core::api::{Error, Page, Paging, Result};
use penstock_core::delivery::LaneId;
use penstock_core::limits::check_name;
use penstock_core::routing::Graph;

pub(super) use change::SettingsLock;
pub(super) use edges::CountWaiting;
pub(super) use lanes::Origins;
pub(crate) use records::{Meta, SubscriptionRecord, TestsRecord, TopicRecord};
pub(super) use removal::CountUnsettled;

use super::Engine;

use super::replay::ReplayRun;
use super::subscription::Subscription;
use super::topic::Topic;
use crate::store::TopicId;

#[derive(Default)]
pub(crate) struct Catalog {
    pub topics: BTreeMap<String, Arc<Topic>>,
    /// Includes deleted topics that still have dead letters.
    pub topics_by_id: HashMap<TopicId, Arc<Topic>>,
    pub subscriptions: BTreeMap<String, Arc<Subscription>>,
    subscriptions_by_id: HashMap<LaneId, Arc<Subscription>>,
    pub graph: Graph,
    pub replays: BTreeMap<LaneId, Arc<ReplayRun>>,
    lane_memory: lane_memory::LaneMemory,
}

fn find<T>(named: &BTreeMap<String, Arc<T>>, what: &str, name: &str) -> Result<Arc<T>> {
    named
        .get(name)
        .cloned()
        .ok_or_else(|| check_name(what, name).err().unwrap_or_else(|| Error::not_found(what, name)))
}

/// A page of things in the order of their names. The cursor is the last name, in base64.
fn page<T>(
    named: &BTreeMap<String, Arc<T>>,
    paging: &Paging,
    shown: impl Fn(&str) -> bool,
) -> Result<Page<Arc<T>>> {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    use std::ops::Bound;

    paging.validate()?;
    let decode = |cursor: &String| {
        let name =
            BASE64_URL_SAFE_NO_PAD.decode(cursor).ok().and_then(|it| String::from_utf8(it).ok());
        name.filter(|name| check_name("", name).is_ok()).ok_or_else(|| Error::bad_cursor(cursor))
    };
    let after = paging.cursor.as_ref().map(decode).transpose()?;
    let rest = named.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
    let mut rest = rest.filter(|(name, _)| shown(name));
    let found: Vec<_> = rest.by_ref().take(paging.limit).collect();
    let next = rest.next().and(found.last()).map(|(name, _)| BASE64_URL_SAFE_NO_PAD.encode(name));
    Ok(Page::new(found.into_iter().map(|(_, item)| Arc::clone(item)).collect(), next))
}

impl Engine {
    pub(crate) fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        find(&self.catalog.read().topics, "topic", name)
    }

    pub(crate) fn subscription(&self, name: &str) -> Result<Arc<Subscription>> {
        find(&self.catalog.read().subscriptions, "subscription", name)
    }

    pub(crate) fn topic_page(
        &self,
        paging: &Paging,
        shown: impl Fn(&str) -> bool,
    ) -> Result<Page<Arc<Topic>>> {
        page(&self.catalog.read().topics, paging, shown)
    }

    pub(crate) fn subscription_page(
        &self,
        paging: &Paging,
        shown: impl Fn(&str) -> bool,
    ) -> Result<Page<Arc<Subscription>>> {
        page(&self.catalog.read().subscriptions, paging, shown)
    }

    pub(super) fn topic_by_id(&self, id: TopicId) -> Option<Arc<Topic>> {
        self.catalog.read().topics_by_id.get(&id).cloned()
    }

    /// Every topic, with those that are deleted and still have dead letters.
    pub(super) fn all_topics(&self) -> Vec<Arc<Topic>> {
        self.catalog.read().topics_by_id.values().cloned().collect()
    }

    /// The topics on which a subscription has a lane, by name.
    pub(super) fn topics_of(&self, lane: LaneId) -> Vec<Arc<Topic>> {
        let catalog = self.catalog.read();
        catalog.topics.values().filter(|topic| topic.has_lane(lane)).cloned().collect()
    }

    pub(super) fn subscription_by_id(&self, id: LaneId) -> Option<Arc<Subscription>> {
        self.catalog.read().subscriptions_by_id.get(&id).cloned()
    }

    /// By name.
    pub(super) fn all_subscriptions(&self) -> Vec<Arc<Subscription>> {
        self.catalog.read().subscriptions.values().cloned().collect()
    }

    pub(super) fn wake_workers(&self) {
        self.all_subscriptions().iter().for_each(|subscription| subscription.wake_all());
    }
}
