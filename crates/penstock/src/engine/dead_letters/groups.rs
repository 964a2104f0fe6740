//! The groups of dead letters, and what has been learnt of their causes. Both are bounded, so both
//! stay in memory.
//!
//! A group is counted in parts, one for each partition, so that its counts move with the partition.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use bytes::Bytes;
use penstock_core::api::{Category, DeadLetterFilter, Result};
use penstock_core::causes::History;
use penstock_core::delivery::{LaneId, Millis};
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use crate::engine::keyspace::{self, Key, last_numbers};
use crate::engine::numbering::Numbering;
use crate::engine::services::{Services, pack, unpack};
use crate::ids::Place;
use crate::seal::Sealer;
use crate::store::roster::Seat;
use crate::store::{TopicId, WriteBatch};

/// How many causes a subscription may have before further reasons are lumped together.
const CAUSES_PER_SUBSCRIPTION: usize = 50;
/// How many causes' histories a subscription keeps, with or without dead letters.
const HISTORIES_PER_SUBSCRIPTION: usize = 100;
const OTHER_REASONS: &str = "(other reasons)";

pub(crate) type CauseId = u64;
/// A group's id, and a partition's number.
pub(crate) type PartId = (u64, u16);

/// What the entries of a group have in common. It keeps the names of what may be deleted.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub lane: LaneId,
    pub subscription: String,
    pub subscriber: String,
    pub topic: TopicId,
    /// The one thing in which the parts of a group differ.
    pub partition: u16,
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
    /// No entry has a higher ordinal.
    pub newest: u64,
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
pub(super) struct Learnt {
    pub history: History,
    updated_at: Millis,
}

pub(super) type Histories = BTreeMap<(LaneId, CauseId), Learnt>;

/// Reads the histories whose keys start with `keys`.
pub(super) async fn read_histories(services: &Services, keys: Key) -> Result<Histories> {
    let mut histories = Histories::new();
    let add = |key: &[u8], value: Bytes| {
        histories.insert(last_numbers::<2>(key).into(), unpack("history", &value)?);
        Ok(())
    };
    services.scan_all(keys.all(), add).await.map(|()| histories)
}

#[derive(Default)]
pub(crate) struct Groups {
    parts: HashMap<PartId, Group>,
    by_cause: HashMap<Cause, u64>,
    changed: HashSet<PartId>,
    learnt: Histories,
    learnt_changed: HashSet<(LaneId, CauseId)>,
    /// The subscriptions and causes that are past their alert depth, and have said so.
    pub(super) alerted: HashSet<(LaneId, Option<CauseId>)>,
    pub ordinals: Numbering,
}

pub(crate) fn cause_text(id: CauseId) -> String {
    format!("c{id:016x}")
}

impl Group {
    pub(super) fn open(root: &Sealer, key: &[u8], sealed: Bytes) -> Result<Self> {
        root.open_json("group of dead letters", key, sealed)
    }

    pub(super) fn history_in(&self, histories: &Histories) -> History {
        histories.get(&(self.cause.lane, self.cause_id)).map(|it| it.history).unwrap_or_default()
    }

    pub fn passes(&self, filter: &DeadLetterFilter) -> bool {
        filter.subscription.as_ref().is_none_or(|name| *name == self.cause.subscription)
            && filter.topic.as_ref().is_none_or(|name| *name == self.cause.topic_name)
            && filter.category.is_none_or(|category| category == self.cause.category)
            && filter.cause.as_ref().is_none_or(|id| *id == cause_text(self.cause_id))
    }
}

impl Groups {
    /// What has been learnt, and no groups yet.
    pub async fn load(services: &Services, seat: Seat) -> Result<Self> {
        let learnt = read_histories(services, keyspace::histories()).await?;
        Ok(Self { learnt, ordinals: Numbering { seat, last: 0 }, ..Self::default() })
    }

    pub(super) async fn read(services: &Services, keys: Key) -> Result<Vec<(u64, Group)>> {
        let mut parts = Vec::new();
        let add = |key: &[u8], value| {
            let [id] = last_numbers(key);
            parts.push((id, Group::open(&services.root, key, value)?));
            Ok(())
        };
        services.scan_all(keys.all(), add).await.map(|()| parts)
    }

    pub async fn read_partition(services: &Services, place: Place) -> Result<Vec<(u64, Group)>> {
        Self::read(services, keyspace::groups_of(place)).await
    }

    pub fn take_on(&mut self, parts: Vec<(u64, Group)>) {
        for (id, group) in parts {
            self.ordinals.last = self.ordinals.last.max(group.newest);
            self.by_cause.insert(group.cause.clone(), id);
            self.parts.insert((id, group.cause.partition), group);
        }
    }

    /// Forgets some partitions' parts, which must be stored.
    pub fn let_go(&mut self, places: &[Place]) {
        let places: HashSet<_> = places.iter().map(|it| (it.topic, it.partition)).collect();
        let stays = |cause: &Cause| !places.contains(&(cause.topic, cause.partition));
        self.parts.retain(|_, group| stays(&group.cause));
        self.by_cause.retain(|cause, _| stays(cause));
    }

    /// Each part, with its group's id.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &Group)> {
        self.parts.iter().map(|((id, _), group)| (*id, group))
    }

    pub fn ids(&self, wanted: impl Fn(&Group) -> bool) -> Vec<u64> {
        let ids = self.iter().filter(|(_, group)| wanted(group)).map(|(id, _)| id);
        BTreeSet::from_iter(ids).into_iter().collect()
    }

    /// How many of a subscription's dead letters are being retried.
    pub(super) fn retrying(&self, lane: LaneId) -> u64 {
        self.parts.values().filter(|it| it.cause.lane == lane).map(|it| it.retrying).sum()
    }

    pub fn history(&self, group: &Group) -> History {
        group.history_in(&self.learnt)
    }

    /// The group for a cause, which is made if need be.
    pub(super) fn group_for(&mut self, mut cause: Cause, root: &Sealer) -> u64 {
        if let Some(id) = self.by_cause.get(&cause) {
            return *id;
        }
        let id_of =
            |cause: &Cause| root.fingerprint(&pack(&(cause.lane, cause.category, &cause.reason)));
        let siblings = self.parts.values().filter(|group| group.cause.lane == cause.lane);
        let siblings: HashSet<_> = siblings.map(|group| group.cause_id).collect();
        if siblings.len() >= CAUSES_PER_SUBSCRIPTION && !siblings.contains(&id_of(&cause)) {
            cause.reason = OTHER_REASONS.to_owned();
        }
        // Every node arrives at the same id.
        let id = root.fingerprint(&pack(&Cause { partition: 0, ..cause.clone() }));
        let part = (id, cause.partition);
        self.by_cause.insert(cause.clone(), id);
        let new = || Group {
            cause_id: id_of(&cause),
            cause,
            count: 0,
            retrying: 0,
            newest: 0,
            waiting: BTreeMap::new(),
        };
        self.parts.entry(part).or_insert_with(new);
        self.changed.insert(part);
        id
    }

    pub(super) fn add(&mut self, entry: &Entry, partition: u16) {
        let Some(group) = self.parts.get_mut(&(entry.group, partition)) else { return };
        self.changed.insert((entry.group, partition));
        group.count += 1;
        group.newest = group.newest.max(entry.ordinal);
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

    pub(super) fn remove(&mut self, entry: &Entry, partition: u16) {
        let Some(group) = self.parts.get_mut(&(entry.group, partition)) else { return };
        self.changed.insert((entry.group, partition));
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
    pub(super) fn found_oldest(&mut self, group: PartId, retries: u32, failed_at: Millis) {
        if let Some(waiting) =
            self.parts.get_mut(&group).and_then(|it| it.waiting.get_mut(&retries))
        {
            waiting.oldest = failed_at;
        }
    }

    pub(super) fn learn(&mut self, group: PartId, succeeded: bool, now: Millis) {
        let Some(key @ (lane, _)) = self.parts.get(&group).map(|it| (it.cause.lane, it.cause_id))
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
        for part @ (id, partition) in self.changed.drain() {
            let Some(group) = self.parts.get(&part) else { continue };
            let key =
                keyspace::groups_of(Place { topic: group.cause.topic, partition }).and(id).bytes();
            if group.count > 0 {
                root.put_json(batch, key, group);
            } else {
                self.by_cause.remove(&group.cause);
                self.parts.remove(&part);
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
    }
}
