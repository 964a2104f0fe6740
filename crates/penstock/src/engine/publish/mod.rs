//! Publishing: checking messages, choosing their partitions, and handing them to the writer.

mod dedup;
mod group;
mod writer;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use penstock_core::api::{Error, ErrorKind, Message, Published, Result};
use penstock_core::limits;
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use writer::Writer;

use super::topic::{Topic, TopicConfig};
use super::{Engine, Reservation};
use crate::message::Hashes;

/// A message that has passed every check.
struct Prepared {
    message: Message,
    partition: u16,
    hashes: Hashes,
}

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

impl TopicConfig {
    pub fn admit(&self, message: &Message) -> Result<()> {
        if self.record.settings.ordered && message.key.is_none() {
            let name = &self.record.name;
            return Err(Error::invalid(format!(
                "topic {name} is ordered, so a message needs a key"
            )));
        }
        self.check_schema(message.is_json(), message.payload())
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
        let messages = prepare(&topic, messages);
        topic.writer.submit(self, &topic, messages, config, shape, reserved).await
    }
}

fn prepare(topic: &Topic, messages: Vec<Message>) -> Vec<Prepared> {
    let (count, partitions) = (messages.len(), topic.partitions.len());
    // Keyless messages go in runs, since a record costs the same however few it holds.
    let runs = partitions.min(count).min((count / 32).max(8));
    let first_run = topic.writer.next_partition.fetch_add(runs, Ordering::Relaxed);
    let prepare = |(index, message): (usize, Message)| {
        let (key, idempotency_key) = (message.key.as_deref(), message.idempotency_key.as_deref());
        let partition = match key.or(idempotency_key) {
            Some(key) => partition_of(key, partitions as u16),
            None => (first_run.wrapping_add(index * runs / count) % partitions) as u16,
        };
        Prepared { partition, hashes: topic.log.hashes(key, idempotency_key), message }
    };
    messages.into_iter().enumerate().map(prepare).collect()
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
