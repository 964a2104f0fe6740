//! Confirming a repeated publish for which there is no room.
//!
//! A repeat stores nothing, so it needs no room. If it were refused, its publisher would keep
//! sending it, and it would be stored a second time once the `dedup_window` had passed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Publisher;
use super::prepared::Prepared;
use crate::base::error::{Error, Result};
use crate::placement::{PartitionRpc, Work};
use crate::runtime::topic::{Placed, Topic};
use crate::store::{PartitionId, TopicId};

/// Looks up idempotency keys by their hashes, and answers with those that are stored.
#[derive(Serialize, Deserialize)]
pub(super) struct FindRepeats(TopicId);

impl PartitionRpc for FindRepeats {
    const NAME: &'static str = "find_repeats";
    const IS_REPEATABLE: bool = true;
    type Handler = Publisher;
    type Item = Vec<u128>;
    type Done = Vec<(u128, Placed)>;

    async fn run(
        &self,
        publisher: &Arc<Publisher>,
        work: Work<'_, Vec<u128>>,
    ) -> Result<Self::Done> {
        let topic = publisher.catalog.topic_by_id(self.0).ok_or(Error::Moved)?;
        let wanted = Vec::from_iter(work.iter().map(|(partition, _)| partition.id().partition));
        topic.index_idempotency_keys(|partition| wanted.contains(&partition)).await?;
        let mut tail = topic.tail.lock().await;
        let now = publisher.services.clock.now();
        let hashes = work.iter().flat_map(|(_, hashes)| hashes.iter().copied());
        // One new message is enough to refuse them all.
        Ok(hashes.map_while(|hash| Some((hash, tail.dedup.find(hash, now)?))).collect())
    }
}

impl Publisher {
    /// Where the messages were stored before, if they all were.
    pub(super) async fn find_repeats(
        self: &Arc<Self>,
        topic: &Topic,
        prepared: &Prepared,
    ) -> Option<Vec<Placed>> {
        let mut parts = BTreeMap::<_, Vec<u128>>::new();
        for message in &prepared.messages {
            let id = PartitionId { topic: topic.log.id, partition: message.partition };
            parts.entry(id).or_default().push(message.entry.hashes.idempotency?);
        }
        let rpc = FindRepeats(topic.log.id);
        let mut found = HashMap::new();
        for outcome in self.router.run_at_owners(self, &rpc, parts.into_iter().collect()).await {
            found.extend(outcome.ok()?);
        }
        let hashes = prepared.messages.iter().map(|message| message.entry.hashes.idempotency);
        hashes.map(|hash| found.get(&hash?).copied()).collect()
    }
}
