//! A request's messages in their stored form.
//!
//! The publisher's own task makes this, so that the topic's one writer has only to copy bytes.

use std::cell::LazyCell;
use std::ops::Range;

use penstock_core::api::Message;
use serde::{Deserialize, Serialize};

use super::partition_of;
use crate::engine::topic::Topic;
use crate::message::{Body, Entry};

/// The most that the log takes for a message beyond its body: its length, and its part of the index.
const FRAMING_BYTES: usize = 48;

/// Messages that have passed every check.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::engine) struct Prepared {
    pub(super) messages: Vec<PreparedMessage>,
    #[serde(with = "crate::store::raw_bytes")]
    bodies: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct PreparedMessage {
    pub partition: u16,
    pub entry: Entry,
    body: Range<usize>,
}

impl PreparedMessage {
    pub fn body_bytes(&self) -> usize {
        self.body.len()
    }

    /// At least what it takes in the log, its batch's own few bytes aside.
    pub fn stored_bytes(&self) -> usize {
        self.body_bytes() + FRAMING_BYTES
    }
}

/// At least the length of a message's body.
pub(super) fn most_body_bytes(message: &Message) -> usize {
    let text = |text: &Option<String>| text.as_ref().map_or(0, |text| text.len() + 2);
    let headers = message.headers.iter().map(|(name, value)| name.len() + value.len() + 6);
    let labels = text(&message.key) + text(&message.event_type) + text(&message.traceparent);
    6 + message.payload().len() + message.content_type().len() + labels + headers.sum::<usize>()
}

impl Prepared {
    pub fn new(topic: &Topic, messages: &[Message], body_bytes: usize) -> Self {
        let (count, partitions) = (messages.len(), usize::from(topic.log.partitions));
        // Keyless messages go in runs, since a record costs the same however few it holds. With several
        // nodes, a run may cost a call and a commit too.
        let runs = match topic.log.services.is_shared {
            true => count.div_ceil(128),
            false => count.min((count / 32).max(8)),
        }
        .min(partitions);
        let first_run = LazyCell::new(|| topic.writer.first_run(runs));
        let mut bodies = Vec::with_capacity(body_bytes);
        let prepare = |(index, message): (usize, &Message)| {
            let (key, idempotency_key) =
                (message.key.as_deref(), message.idempotency_key.as_deref());
            let partition = match key.or(idempotency_key) {
                Some(key) => partition_of(key, partitions as u16),
                None => (first_run.wrapping_add(index * runs / count) % partitions) as u16,
            };
            let start = bodies.len();
            Body::write(message, &mut bodies);
            let entry = Entry::of(message, topic.log.hashes(key, idempotency_key));
            PreparedMessage { partition, entry, body: start..bodies.len() }
        };
        Self { messages: messages.iter().enumerate().map(prepare).collect(), bodies }
    }

    /// Adds a message of another's.
    pub(super) fn push(&mut self, from: &Self, message: &PreparedMessage) {
        let start = self.bodies.len();
        self.bodies.extend_from_slice(from.body(message));
        self.messages.push(PreparedMessage { body: start..self.bodies.len(), ..*message });
    }

    pub(super) fn body(&self, message: &PreparedMessage) -> &[u8] {
        &self.bodies[message.body.clone()]
    }

    /// About how much they will take in the log.
    pub fn stored_bytes(&self) -> usize {
        self.bodies.len() + FRAMING_BYTES * self.messages.len()
    }

    pub fn has_idempotency_keys(&self) -> bool {
        self.messages.iter().any(|it| it.entry.hashes.idempotency.is_some())
    }
}
