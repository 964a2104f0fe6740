//! A dead letter as it is stored.

use penstock_core::api::{Category, Result};
use penstock_core::causes::is_retried_unasked;
use penstock_core::delivery::Millis;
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
    /// How many of its retries have failed.
    pub retries: u32,
    /// When it last failed, on the monotonic clock.
    pub failed_at: Millis,
    pub category: Category,
    pub reason: String,
    pub failures: u32,
    pub first_failed_ms: u64,
    pub last_failed_ms: u64,
    pub dead_lettered_ms: u64,
}

impl Entry {
    /// Whether it waits for the reprocessor, which may yet leave it be.
    pub fn is_scheduled(&self) -> bool {
        !self.retrying && is_retried_unasked(self.category)
    }

    /// The keys of the lists that it is in.
    pub fn listings(&self, partition: u16) -> Vec<Vec<u8>> {
        let member = keyspace::group_members(self.group).and(self.ordinal);
        let scheduled = keyspace::scheduled(self.group, partition, self.retries)
            .and(self.failed_at)
            .and(self.ordinal);
        [member]
            .into_iter()
            .chain(self.is_scheduled().then_some(scheduled))
            .map(keyspace::Key::bytes)
            .collect()
    }

    pub fn seal(&self, log: &TopicLog, key: &[u8]) -> Vec<u8> {
        log.sealer.seal(key, &pack(self))
    }

    pub fn open(log: &TopicLog, key: &[u8], sealed: &[u8]) -> Result<Self> {
        unpack("dead letter", &log.sealer.open(key, sealed).map_err(|it| it.at("a dead letter"))?)
    }
}

impl TopicLog {
    pub async fn dead_letter(&self, id: EntryId) -> Result<Option<Entry>> {
        let key = keyspace::dead_letter(id);
        let sealed = self.services.get_one(&key[..]).await?;
        sealed.map(|sealed| Entry::open(self, &key, &sealed)).transpose()
    }

    /// A dead letter's copy of its message; `None` if the dead letter is gone.
    pub async fn dead_letter_copy(&self, id: EntryId) -> Result<Option<StoredMessage>> {
        let key = keyspace::dead_letter_copy(id);
        let sealed = self.services.get_one(&key[..]).await?;
        sealed.map(|sealed| self.open_copy(id, &key, &sealed)).transpose()
    }

    /// Both, in one read.
    pub async fn dead_letter_with_copy(
        &self,
        id: EntryId,
    ) -> Result<Option<(Entry, StoredMessage)>> {
        let keys = [keyspace::dead_letter(id), keyspace::dead_letter_copy(id)];
        let [Some(entry), Some(copy)] = &self.services.get(keys.to_vec()).await?[..] else {
            return Ok(None);
        };
        Ok(Some((Entry::open(self, &keys[0], entry)?, self.open_copy(id, &keys[1], copy)?)))
    }

    fn open_copy(&self, id: EntryId, key: &[u8], sealed: &[u8]) -> Result<StoredMessage> {
        let copy = self.sealer.open(key, sealed).map_err(|error| error.at("a dead letter"))?;
        let message = StoredMessage::from_copy(&copy, id.position, self.name.clone());
        message.ok_or_else(|| malformed("dead letter"))
    }
}
