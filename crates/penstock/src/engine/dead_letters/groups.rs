//! The groups of dead letters, and what has been learnt of their causes. Both are bounded, so both
//! stay in memory.

use std::collections::{BTreeMap, HashMap, HashSet};

use penstock_core::api::{Category, DeadLetterFilter, Result};
use penstock_core::causes::History;
use penstock_core::delivery::{LaneId, Millis};
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use crate::engine::keyspace::{self, last_numbers};
use crate::engine::services::{Services, pack, unpack};
use crate::seal::{self, Sealer};
use crate::store::{TopicId, WriteBatch};

/// How many causes a subscription may have before further reasons are lumped together.
const CAUSES_PER_SUBSCRIPTION: usize = 50;
/// How many causes' histories a subscription keeps, with or without dead letters.
const HISTORIES_PER_SUBSCRIPTION: usize = 100;
const OTHER_REASONS: &str = "(other reasons)";

pub(crate) type CauseId = u64;

/// What the entries of a group have in common. It keeps the names of what may be deleted.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub lane: LaneId,
    pub subscription: String,
    pub subscriber: String,
    pub topic: TopicId,
    pub topic_name: String,
    pub category: Category,
    /// With ids and numbers masked.
    pub reason: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Group {
    pub cause: Cause,
    /// Shared by the groups that differ only in topic or subscriber.
    pub cause_id: CauseId,
    pub count: u64,
    pub retrying: u64,
    /// The entries that wait for the reprocessor, by how often they have been retried.
    pub waiting: BTreeMap<u32, Waiting>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Waiting {
    count: u64,
    /// None of them failed before this.
    pub oldest: Millis,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Learnt {
    history: History,
    updated_at: Millis,
}

#[derive(Default)]
pub(crate) struct Groups {
    by_id: HashMap<u64, Group>,
    by_cause: HashMap<Cause, u64>,
    changed: HashSet<u64>,
    learnt: BTreeMap<(LaneId, CauseId), Learnt>,
    learnt_changed: HashSet<(LaneId, CauseId)>,
    /// The subscriptions and causes that are past their alert depth, and have said so.
    pub(super) alerted: HashSet<(LaneId, Option<CauseId>)>,
    pub last_ordinal: u64,
}

pub(crate) fn cause_text(id: CauseId) -> String {
    format!("c{id:016x}")
}

impl Group {
    pub fn passes(&self, filter: &DeadLetterFilter) -> bool {
        filter.subscription.as_ref().is_none_or(|name| *name == self.cause.subscription)
            && filter.topic.as_ref().is_none_or(|name| *name == self.cause.topic_name)
            && filter.category.is_none_or(|category| category == self.cause.category)
            && filter.cause.as_ref().is_none_or(|id| *id == cause_text(self.cause_id))
    }
}

impl Groups {
    pub async fn load(services: &Services) -> Result<Self> {
        let mut groups = Self::default();
        let add = |key: &[u8], value| {
            let group: Group = services.root.open_json("group of dead letters", key, value)?;
            let [id] = last_numbers(key);
            groups.by_cause.insert(group.cause.clone(), id);
            groups.by_id.insert(id, group);
            Ok(())
        };
        services.scan_all(keyspace::groups().all(), add).await?;
        let learn = |key: &[u8], value: bytes::Bytes| {
            groups.learnt.insert(last_numbers::<2>(key).into(), unpack("history", &value)?);
            Ok(())
        };
        services.scan_all(keyspace::histories().all(), learn).await?;
        if let Some(Some(stored)) =
            services.get(vec![keyspace::last_ordinal().bytes()]).await?.pop()
        {
            groups.last_ordinal = unpack("ordinal", &stored)?;
        }
        Ok(groups)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Group)> {
        self.by_id.iter().map(|(id, group)| (*id, group))
    }

    pub fn ids(&self, wanted: impl Fn(&Group) -> bool) -> Vec<u64> {
        self.iter().filter(|(_, group)| wanted(group)).map(|(id, _)| id).collect()
    }

    pub fn get(&self, id: u64) -> Option<&Group> {
        self.by_id.get(&id)
    }

    pub fn history(&self, group: &Group) -> History {
        self.learnt
            .get(&(group.cause.lane, group.cause_id))
            .map_or(History::default(), |it| it.history)
    }

    /// The group for a cause, which is made if need be.
    pub(super) fn group_for(&mut self, mut cause: Cause, root: &Sealer) -> u64 {
        if let Some(id) = self.by_cause.get(&cause) {
            return *id;
        }
        let id_of =
            |cause: &Cause| root.fingerprint(&pack(&(cause.lane, cause.category, &cause.reason)));
        let siblings = self.by_id.values().filter(|group| group.cause.lane == cause.lane);
        let siblings: HashSet<_> = siblings.map(|group| group.cause_id).collect();
        if siblings.len() >= CAUSES_PER_SUBSCRIPTION && !siblings.contains(&id_of(&cause)) {
            cause.reason = OTHER_REASONS.to_owned();
        }
        let id = *self.by_cause.entry(cause.clone()).or_insert_with(seal::random_id);
        let new = || Group {
            cause_id: id_of(&cause),
            cause,
            count: 0,
            retrying: 0,
            waiting: BTreeMap::new(),
        };
        self.by_id.entry(id).or_insert_with(new);
        self.changed.insert(id);
        id
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        let Some(group) = self.by_id.get_mut(&entry.group) else { return };
        self.changed.insert(entry.group);
        group.count += 1;
        group.retrying += u64::from(entry.retrying);
        if entry.is_scheduled() {
            let waiting = group
                .waiting
                .entry(entry.retries)
                .or_insert(Waiting { count: 0, oldest: Millis::MAX });
            *waiting =
                Waiting { count: waiting.count + 1, oldest: waiting.oldest.min(entry.failed_at) };
        }
    }

    pub(super) fn remove(&mut self, entry: &Entry) {
        let Some(group) = self.by_id.get_mut(&entry.group) else { return };
        self.changed.insert(entry.group);
        group.count = group.count.saturating_sub(1);
        group.retrying = group.retrying.saturating_sub(entry.retrying.into());
        if let Some(waiting) =
            group.waiting.get_mut(&entry.retries).filter(|_| entry.is_scheduled())
        {
            waiting.count = waiting.count.saturating_sub(1);
            group.waiting.retain(|_, waiting| waiting.count > 0);
        }
    }

    /// Notes when the first of some waiting entries failed, so that they are not read until due.
    pub(super) fn found_oldest(&mut self, group: u64, retries: u32, failed_at: Millis) {
        if let Some(waiting) =
            self.by_id.get_mut(&group).and_then(|it| it.waiting.get_mut(&retries))
        {
            waiting.oldest = failed_at;
        }
    }

    pub(super) fn learn(&mut self, group: u64, succeeded: bool, now: Millis) {
        let Some(key @ (lane, _)) = self.by_id.get(&group).map(|it| (it.cause.lane, it.cause_id))
        else {
            return;
        };
        let own = self.learnt.range((lane, 0)..=(lane, CauseId::MAX));
        if !self.learnt.contains_key(&key)
            && own.clone().count() >= HISTORIES_PER_SUBSCRIPTION
            && let Some((&stalest, _)) = own.min_by_key(|(_, learnt)| learnt.updated_at)
        {
            self.learnt.remove(&stalest);
            self.learnt_changed.insert(stalest);
        }
        let learnt = self.learnt.entry(key).or_default();
        learnt.history.record(succeeded);
        learnt.updated_at = now;
        self.learnt_changed.insert(key);
    }

    pub fn forget_subscription(&mut self, lane: LaneId, batch: &mut WriteBatch) {
        self.learnt.retain(|(owner, _), _| *owner != lane);
        self.alerted.retain(|(owner, _)| *owner != lane);
        batch.delete_range(keyspace::histories().and(lane).all());
    }

    pub(super) fn write_changed(&mut self, root: &Sealer, batch: &mut WriteBatch) {
        for id in self.changed.drain() {
            let key = keyspace::groups().and(id).bytes();
            if let Some(group) = self.by_id.get(&id).filter(|group| group.count > 0) {
                root.put_json(batch, key, group);
            } else if let Some(group) = self.by_id.remove(&id) {
                self.by_cause.remove(&group.cause);
                batch.delete(key);
            }
        }
        for (lane, cause) in self.learnt_changed.drain() {
            let key = keyspace::histories().and(lane).and(cause).bytes();
            match self.learnt.get(&(lane, cause)) {
                Some(learnt) => batch.put(key, pack(learnt)),
                None => batch.delete(key),
            }
        }
        batch.put(keyspace::last_ordinal().bytes(), pack(&self.last_ordinal));
    }
}
