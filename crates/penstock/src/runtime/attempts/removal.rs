//! Taking attempts out of delivery logs, as they expire or their messages are erased.

use std::collections::HashMap;
use std::time::Duration;

use penstock_core::delivery::LaneId;

use super::{Attempts, chunk_key, number_at};
use crate::base::error::Result;
use crate::base::keyspace::{self, last_numbers};
use crate::base::records::{AttemptRecord, RequestRecord};
use crate::store::{KeyRange, WriteBatch};

const SWEEP_EVERY: Duration = Duration::from_secs(600);
const FIRST_SWEEP_AFTER: Duration = Duration::from_secs(60);
/// What is this new may be of a log that another node knows of, and this one not yet.
const UNKNOWN_KEPT_MS: u64 = 60_000;
const TRIMS_AT_ONCE: usize = 256;

fn older_than(subscription: LaneId, unix_ms: u64) -> KeyRange {
    chunk_key(subscription, number_at(unix_ms))..keyspace::attempts().and(subscription).all().end
}

impl Attempts {
    /// A busy log is trimmed as it is written, so that it stays near its size between sweeps.
    pub(super) fn trim_if_due(
        &self,
        subscription: LaneId,
        trimmed: &mut HashMap<LaneId, u64>,
        batch: &mut WriteBatch,
    ) {
        let Some(kept_ms) = self.kept_ms(subscription) else { return };
        let now_ms = self.services.clock.cautious_ms();
        let last_ms = trimmed.entry(subscription).or_insert(now_ms);
        if now_ms >= *last_ms + (kept_ms / 8).max(1000) {
            *last_ms = now_ms;
            batch.delete_range(older_than(subscription, now_ms.saturating_sub(kept_ms)));
        }
    }

    /// Trims every log, while `is_leader` says that no other node does.
    pub async fn keep_swept(&self, is_leader: impl Fn() -> bool) {
        tokio::time::sleep(FIRST_SWEEP_AFTER).await;
        loop {
            *self.storing.lock().await = HashMap::new();
            if is_leader()
                && let Err(error) = self.sweep().await
            {
                tracing::warn!("cannot delete old attempts: {error}");
            }
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    }

    async fn sweep(&self) -> Result<()> {
        let (mut keys, mut batch) = (keyspace::attempts().all(), WriteBatch::default());
        while let Some(subscription) = self.next_log(&mut keys).await? {
            let kept_ms = self.kept_ms(subscription).unwrap_or(UNKNOWN_KEPT_MS);
            let old =
                older_than(subscription, self.services.clock.cautious_ms().saturating_sub(kept_ms));
            if !self.services.scan(&mut old.clone(), 1).await?.is_empty() {
                batch.delete_range(old);
            }
            if batch.writes.len() == TRIMS_AT_ONCE {
                self.services.commit(std::mem::take(&mut batch)).await?;
            }
        }
        if batch.writes.is_empty() { Ok(()) } else { self.services.commit(batch).await }
    }

    /// The next subscription that has attempts among some keys, which then begin after its log.
    pub async fn next_log(&self, keys: &mut KeyRange) -> Result<Option<LaneId>> {
        let Some((key, _)) = self.services.scan(keys, 1).await?.pop() else { return Ok(None) };
        let [subscription, _] = last_numbers(&key);
        keys.start = keyspace::attempts().and(subscription).all().end;
        Ok(Some(subscription))
    }

    /// Reads the next few chunks of a log, and returns the keys of those that have a chosen attempt.
    pub async fn find_chunks(
        &self,
        keys: &mut KeyRange,
        is_chosen: &(impl Fn(&AttemptRecord) -> bool + Sync),
    ) -> Result<Vec<Vec<u8>>> {
        let mut found = Vec::new();
        for (key, sealed) in self.services.scan(keys, 64).await? {
            let requests = self.open_chunk(&key, &sealed)?;
            if requests.iter().flat_map(|request| &request.messages).any(is_chosen) {
                found.push(key);
            }
        }
        Ok(found)
    }

    /// Stores chunks again without the chosen attempts, or any reply to those. No other call may be
    /// doing so, on any node.
    pub async fn rewrite_without(
        &self,
        keys: Vec<Vec<u8>>,
        is_chosen: &(impl Fn(&AttemptRecord) -> bool + Sync),
    ) -> Result<()> {
        let mut batch = WriteBatch::default();
        for (sealed, key) in self.services.get(keys.clone()).await?.into_iter().zip(keys) {
            let Some(sealed) = sealed else { continue };
            let mut requests = self.open_chunk(&key, &sealed)?;
            for request in &mut requests {
                if request.messages.extract_if(.., |it| is_chosen(it)).count() > 0 {
                    request.forget_reply();
                }
            }
            let kept: Vec<&RequestRecord> =
                requests.iter().filter(|it| !it.messages.is_empty()).collect();
            if kept.is_empty() {
                batch.delete(key);
            } else {
                let sealed = self.seal_chunk(&key, &kept);
                batch.put(key, sealed);
            }
        }
        self.services.commit(batch).await
    }
}
