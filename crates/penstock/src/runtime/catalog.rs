//! The topics, subscriptions and replays that exist. Only applying stored settings changes it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use penstock_core::api::{Page, Paging};
use penstock_core::delivery::{LaneId, Revision};
use penstock_core::limits::check_name;
use penstock_core::routing::Graph;
use tokio::sync::watch;

use super::partition::Partition;
use super::replay::ReplayRun;
use super::selector::Selector;
use super::subscription::Subscription;
use super::topic::Topic;
use crate::base::error::{Error, Result};
use crate::store::{PartitionId, TopicId};

#[derive(Default)]
pub(crate) struct Catalog {
    tables: RwLock<Tables>,
    /// What new batches are stamped with. It moves only after every partition knows the change.
    revision: watch::Sender<Revision>,
}

#[derive(Default)]
pub(crate) struct Tables {
    pub topics: BTreeMap<String, Arc<Topic>>,
    /// This includes deleted topics that still have dead letters.
    pub topics_by_id: HashMap<TopicId, Arc<Topic>>,
    pub subscriptions: BTreeMap<String, Arc<Subscription>>,
    pub subscriptions_by_id: HashMap<LaneId, Arc<Subscription>>,
    pub graph: Graph,
    pub replays: BTreeMap<LaneId, Arc<ReplayRun>>,
}

impl Catalog {
    pub fn read(&self) -> RwLockReadGuard<'_, Tables> {
        self.tables.read()
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Tables> {
        self.tables.write()
    }

    pub fn revision(&self) -> Revision {
        *self.revision.borrow()
    }

    pub fn set_revision(&self, revision: Revision) {
        self.revision.send_replace(revision);
    }

    pub fn revisions(&self) -> watch::Receiver<Revision> {
        self.revision.subscribe()
    }

    pub fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        find(&self.read().topics, "topic", name)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<Arc<Topic>> {
        self.read().topics_by_id.get(&id).cloned()
    }

    pub fn has_topic(&self, id: TopicId) -> bool {
        self.read().topics_by_id.contains_key(&id)
    }

    /// Every topic, with those that are deleted and still have dead letters.
    pub fn all_topics(&self) -> Vec<Arc<Topic>> {
        self.read().topics_by_id.values().cloned().collect()
    }

    /// What all logs hold.
    pub fn log_bytes(&self) -> u64 {
        self.all_topics().iter().map(|topic| topic.extent.lock().usage.all_bytes()).sum()
    }

    /// The topics on which a subscription has a lane, by name.
    pub fn topics_of(&self, lane: LaneId) -> Vec<Arc<Topic>> {
        self.read().topics.values().filter(|topic| topic.has_lane(lane)).cloned().collect()
    }

    /// The topics whose names a selector matches, by name.
    pub fn topics_covered_by(&self, selector: &Selector) -> Vec<Arc<Topic>> {
        self.read().topics.values().filter(|topic| selector.covers(topic.name())).cloned().collect()
    }

    pub fn topic_page(
        &self,
        paging: &Paging,
        shown: impl Fn(&str) -> bool,
    ) -> Result<Page<Arc<Topic>>> {
        page(&self.read().topics, paging, shown)
    }

    /// A partition, if this node runs it.
    pub fn partition(&self, id: PartitionId) -> Option<Arc<Partition>> {
        self.read().topics_by_id.get(&id.topic)?.partition(id.partition)
    }

    pub fn subscription(&self, name: &str) -> Result<Arc<Subscription>> {
        find(&self.read().subscriptions, "subscription", name)
    }

    pub fn subscription_by_id(&self, id: LaneId) -> Option<Arc<Subscription>> {
        self.read().subscriptions_by_id.get(&id).cloned()
    }

    /// Every subscription, by name.
    pub fn all_subscriptions(&self) -> Vec<Arc<Subscription>> {
        self.read().subscriptions.values().cloned().collect()
    }

    pub fn subscription_page(
        &self,
        paging: &Paging,
        shown: impl Fn(&str) -> bool,
    ) -> Result<Page<Arc<Subscription>>> {
        page(&self.read().subscriptions, paging, shown)
    }

    pub fn replay(&self, id: LaneId) -> Option<Arc<ReplayRun>> {
        self.read().replays.get(&id).cloned()
    }

    /// Every replay, oldest first.
    pub fn all_replays(&self) -> Vec<Arc<ReplayRun>> {
        self.read().replays.values().cloned().collect()
    }
}

fn find<T>(named: &BTreeMap<String, Arc<T>>, what: &str, name: &str) -> Result<Arc<T>> {
    if let Some(found) = named.get(name) {
        return Ok(Arc::clone(found));
    }
    check_name(what, name)?;
    Err(Error::not_found(what, name))
}

/// A page of things in the order of their names. The cursor is the last name, in base64.
fn page<T>(
    named: &BTreeMap<String, Arc<T>>,
    paging: &Paging,
    shown: impl Fn(&str) -> bool,
) -> Result<Page<Arc<T>>> {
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
