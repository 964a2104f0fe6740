//! A dead letter as it is stored.

use penstock_core::api::{Category, Result};
use serde::{Deserialize, Serialize};

use crate::engine::keyspace;
use crate::engine::services::{malformed, pack, unpack};
use crate::engine::topic_log::TopicLog;
use crate::ids::EntryId;
use crate::message::StoredMessage;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub group: u64,
    /// Its place among all dead letters, oldest first. A failed retry keeps it.
    pub ordinal: u64,
    pub retrying: bool,
    pub category: Category,
    pub reason: String,
    pub failures: u32,
    pub first_failed_ms: u64,
    pub last_failed_ms: u64,
    pub dead_lettered_ms: u64,
}

impl Entry {
    pub fn seal(&self, log: &TopicLog, key: &[u8]) -> Vec<u8> {
        log.sealer.seal(key, &pack(self))
    }

    pub fn open(log: &TopicLog, key: &[u8], sealed: &[u8]) -> Result<Self> {
        unpack("dead letter", &log.sealer.open(key, sealed).map_err(|it| it.at("a dead letter"))?)
    }
}

impl TopicLog {
    /// A dead letter's copy of its message; `None` if the dead letter is gone.
    pub async fn dead_letter_copy(&self, id: EntryId) -> Result<Option<StoredMessage>> {
        let key = keyspace::dead_letter_copy(id);
        let Some(Some(sealed)) = self.services.get(vec![key.clone()]).await?.pop() else {
            return Ok(None);
        };
        let copy = self.sealer.open(&key, sealed).map_err(|error| error.at("a dead letter"))?;
        let message = StoredMessage::from_copy(&copy, id.position, self.name.clone());
        message.map(Some).ok_or_else(|| malformed("dead letter"))
    }
}
