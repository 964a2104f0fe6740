//! Publishing: checking messages, choosing their partitions, and handing them to the writer.

mod dedup;
mod forward;
mod group;
mod prepared;
mod writer;

use std::sync::Arc;

use penstock_core::api::{Error, ErrorKind, Message, Published, Result};
use penstock_core::delivery::Revision;
use penstock_core::limits;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

pub(super) use forward::Append;
pub(crate) use writer::Writer;

use super::services::share_thread;
use super::topic::TopicConfig;
use super::{Engine, Purpose, Reservation};
use prepared::{Prepared, most_body_bytes};

/// Whether errors name the message's index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Single,
    Batch,
}

impl Shape {
    fn locate(self, index: usize, error: Error) -> Error {
        if self == Self::Batch { error.at(format_args!("messages[{index}]")) } else { error }
    }
}

/// The partition of a key. Stored data depends on this never changing.
pub(crate) fn partition_of(key: &str, partitions: u16) -> u16 {
    (xxh3_64(key.as_bytes()) % u64::from(partitions)) as u16
}

/// Stands for the settings that decide whether a topic takes a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Checks {
    ordered: bool,
    schema_since: Revision,
}

impl TopicConfig {
    fn checks(&self) -> Checks {
        Checks { ordered: self.record.settings.ordered, schema_since: self.record.schema_since }
    }

    pub fn admit(&self, message: &Message) -> Result<()> {
        self.check(message.key.is_some(), message.is_json(), message.payload())
    }

    fn check(&self, has_key: bool, is_json: bool, payload: &[u8]) -> Result<()> {
        if self.record.settings.ordered && !has_key {
            let name = &self.record.name;
            return Err(Error::invalid(format!(
                "topic {name} is ordered, so a message needs a key"
            )));
        }
        self.check_schema(is_json, payload)
    }
}

impl Engine {
    pub async fn publish(
        self: &Arc<Self>,
        topic: &str,
        messages: Vec<Message>,
        shape: Shape,
        reserved: Option<Reservation>,
    ) -> Result<Vec<Published>> {
        share_thread().await;
        let topic = self.topic(topic)?;
        if messages.len() > limits::BATCH_MESSAGES {
            let detail = format!("a batch holds at most 10000 messages, not {}", messages.len());
            return Err(Error::new(ErrorKind::TooLarge, detail));
        }
        let config = topic.config();
        for (index, message) in messages.iter().enumerate() {
            let checked =
                message.validate(self.max_message_bytes).and_then(|()| config.admit(message));
            checked.map_err(|error| shape.locate(index, error))?;
        }
        if messages.is_empty() {
            return Ok(Vec::new());
        }
        topic.check_buffers(&messages)?;
        let (bytes, is_reserved) = (messages.iter().map(most_body_bytes).sum(), reserved.is_some());
        let mut memory = reserved.unwrap_or_default();
        if !is_reserved {
            self.intake.reserve(&mut memory, Purpose::Publish, bytes).await?;
        }
        let (prepared, passed) = (Prepared::new(&topic, &messages, bytes), config.checks());
        drop(messages);
        let placed = match self.services.is_shared {
            true => Box::pin(self.append_at_owners(&topic, prepared, passed)).await?,
            false => topic.writer.submit(self, &topic, prepared, passed, shape, memory).await?,
        };
        Ok(placed.into_iter().map(|placed| placed.published(topic.log.id)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::partition_of;

    #[test]
    fn a_key_keeps_its_partition_in_every_release() {
        let partitions = ["a", "order-7", "Zoë", "🙂"].map(|key| partition_of(key, 251));
        assert_eq!(partitions, [150, 15, 24, 178]);
    }
}
