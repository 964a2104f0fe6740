//! Dead letters and their groups, as they are stored.

use std::collections::BTreeMap;

use bytes::Bytes;
use penstock_core::api::{Category, DeadLetterFilter};
use penstock_core::causes::{History, is_retried_unasked};
use penstock_core::delivery::{LaneId, Millis};
use penstock_core::stored;
use serde::{Deserialize, Serialize};

use super::{pack, unpack};
use crate::base::error::Result;
use crate::base::ids::cause_text;
use crate::base::keyspace;
use crate::base::seal::Sealer;
use crate::store::TopicId;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DeadLetterRecord {
    pub group: u64,
    /// Its place among all dead letters, oldest first. A failed retry keeps it.
    pub ordinal: u64,
    pub retrying: bool,
    /// How many of its retries have failed.
    pub retries: u32,
    /// When it last failed, on the monotonic clock.
    pub failed_at: Millis,
    #[serde(with = "stored::Category")]
    pub category: Category,
    pub reason: String,
    pub failures: u32,
    pub first_failed_ms: u64,
    pub last_failed_ms: u64,
    pub dead_lettered_ms: u64,
}

impl DeadLetterRecord {
    /// Whether it waits for the reprocessor, which may yet leave it be.
    pub fn is_scheduled(&self) -> bool {
        !self.retrying && is_retried_unasked(self.category)
    }

    /// The keys of the lists that it is in.
    pub fn listings(&self, partition: u16) -> Vec<Vec<u8>> {
        let mut keys = vec![keyspace::group_members(self.group).and(self.ordinal).bytes()];
        if self.is_scheduled() {
            let list = keyspace::scheduled(self.group, partition, self.retries);
            keys.push(list.and(self.failed_at).and(self.ordinal).bytes());
        }
        keys
    }

    /// Seals it under its topic's key.
    pub fn seal(&self, sealer: &Sealer, key: &[u8]) -> Vec<u8> {
        sealer.seal(key, &pack(self))
    }

    pub fn open(sealer: &Sealer, key: &[u8], sealed: &[u8]) -> Result<Self> {
        let packed = sealer.open(key, sealed).map_err(|error| error.at("a dead letter"))?;
        unpack("dead letter", &packed)
    }
}

pub(crate) type CauseId = u64;

/// What the dead letters of a group have in common. It keeps the names of what may be deleted.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub lane: LaneId,
    pub subscription: String,
    pub subscriber: String,
    pub topic: TopicId,
    /// The one thing in which the parts of a group differ.
    pub partition: u16,
    pub topic_name: String,
    #[serde(with = "stored::Category")]
    pub category: Category,
    /// Its ids and numbers are masked.
    pub reason: String,
}

impl Cause {
    /// The id that groups share if they differ only in topic or subscriber.
    pub fn id(&self, root: &Sealer) -> CauseId {
        #[derive(Serialize)]
        struct Identity<'a>(LaneId, #[serde(with = "stored::Category")] Category, &'a str);
        root.fingerprint(&pack(&Identity(self.lane, self.category, &self.reason)))
    }

    /// The id of its group, which is the same in every partition and on every node.
    pub fn group_id(&self, root: &Sealer) -> u64 {
        root.fingerprint(&pack(&Self { partition: 0, ..self.clone() }))
    }
}

/// One partition's part of a group of dead letters with one cause.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Group {
    pub cause: Cause,
    pub cause_id: CauseId,
    pub count: u64,
    pub retrying: u64,
    /// None of its dead letters has a higher ordinal.
    pub newest: u64,
    /// The dead letters that wait for the reprocessor, by how often they have been retried.
    pub waiting: BTreeMap<u32, Waiting>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Waiting {
    pub count: u64,
    /// None of them failed before this.
    pub oldest: Millis,
}

/// How the retries of one cause have fared.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct HistoryRecord {
    pub history: History,
    pub updated_at: Millis,
}

impl Group {
    pub fn open(root: &Sealer, key: &[u8], sealed: Bytes) -> Result<Self> {
        root.open_json("group of dead letters", key, sealed)
    }

    pub fn passes(&self, filter: &DeadLetterFilter) -> bool {
        filter.subscription.as_ref().is_none_or(|name| *name == self.cause.subscription)
            && filter.topic.as_ref().is_none_or(|name| *name == self.cause.topic_name)
            && filter.category.is_none_or(|category| category == self.cause.category)
            && filter.cause.as_ref().is_none_or(|id| *id == cause_text(self.cause_id))
    }
}
