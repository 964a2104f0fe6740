//! The groups of dead letters, which are few enough to keep in memory.

use std::collections::{HashMap, HashSet};

use penstock_core::api::{Category, DeadLetterFilter, Result};
use penstock_core::delivery::LaneId;
use serde::{Deserialize, Serialize};

use crate::engine::keyspace::{self, last_numbers};
use crate::engine::services::{Services, pack, unpack};
use crate::seal;
use crate::store::{TopicId, WriteBatch};

/// How many groups a subscription may have before further reasons are lumped together.
const GROUPS_PER_SUBSCRIPTION: usize = 50;
const OTHER_REASONS: &str = "(other reasons)";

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
    pub count: u64,
}

#[derive(Default)]
pub(crate) struct Groups {
    by_id: HashMap<u64, Group>,
    by_cause: HashMap<Cause, u64>,
    changed: HashSet<u64>,
    pub last_ordinal: u64,
}

impl Cause {
    pub fn passes(&self, filter: &DeadLetterFilter) -> bool {
        filter.subscription.as_ref().is_none_or(|name| *name == self.subscription)
            && filter.topic.as_ref().is_none_or(|name| *name == self.topic_name)
            && filter.category.is_none_or(|category| category == self.category)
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

    pub fn ids(&self, wanted: impl Fn(&Cause) -> bool) -> Vec<u64> {
        self.iter().filter(|(_, group)| wanted(&group.cause)).map(|(id, _)| id).collect()
    }

    pub fn get(&self, id: u64) -> Option<&Group> {
        self.by_id.get(&id)
    }

    /// Counts an entry into the group of its cause, and returns that group.
    pub(super) fn join(&mut self, mut cause: Cause) -> u64 {
        let siblings = || self.by_cause.keys().filter(|other| other.lane == cause.lane).count();
        if !self.by_cause.contains_key(&cause) && siblings() >= GROUPS_PER_SUBSCRIPTION {
            cause.reason = OTHER_REASONS.to_owned();
        }
        let id = match self.by_cause.get(&cause) {
            Some(id) => *id,
            None => *self.by_cause.entry(cause.clone()).or_insert(seal::random_id()),
        };
        self.by_id.entry(id).or_insert(Group { cause, count: 0 }).count += 1;
        self.changed.insert(id);
        id
    }

    pub(super) fn leave(&mut self, id: u64) {
        if let Some(group) = self.by_id.get_mut(&id) {
            group.count = group.count.saturating_sub(1);
            self.changed.insert(id);
        }
    }

    pub(super) fn write_changed(&mut self, services: &Services, batch: &mut WriteBatch) {
        for id in self.changed.drain() {
            let key = keyspace::groups().and(id).bytes();
            if let Some(group) = self.by_id.get(&id).filter(|group| group.count > 0) {
                services.root.put_json(batch, key, group);
            } else if let Some(group) = self.by_id.remove(&id) {
                self.by_cause.remove(&group.cause);
                batch.delete(key);
            }
        }
        batch.put(keyspace::last_ordinal().bytes(), pack(&self.last_ordinal));
    }
}
