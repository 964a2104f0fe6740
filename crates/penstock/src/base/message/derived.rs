//! Deliveries that carry something other than a stored message as it is.

use std::sync::Arc;

use penstock_core::api::Message;

use super::{BatchBuilder, Body, Delivery, Hashes, IndexEntry, LeaseEnd, Stamp, StoredMessage};
use crate::base::ids::Position;
use crate::base::seal::random_id;

impl Delivery {
    /// A first attempt at a message that is in no log.
    pub(crate) fn unstored(message: &Message, topic: &str, now_ms: u64) -> Self {
        let mut body = Vec::new();
        Body::write(message, &mut body);
        let mut batch = BatchBuilder::new(Stamp::default(), 1, body.len());
        batch.push(&IndexEntry::of(message, Hashes::default()), &body);
        // No topic has this id, and each such message gets an id of its own.
        let position = Position { topic: random_id(), partition: 0, sequence: 0 };
        let message =
            StoredMessage::new(&Arc::new(batch.finish(position, topic.into(), now_ms)), 0);
        Self { message, token: 0, attempt: 1, replayed: None, lease_end: LeaseEnd::at(now_ms) }
    }
}

impl StoredMessage {
    /// The same message with only some of its headers. `tracestate` and `baggage` count as headers.
    pub(crate) fn keeping_headers(&self, keep: impl Fn(&str) -> bool) -> Self {
        let Some(body) = self.body().keeping_headers(keep) else { return self.clone() };
        let copy = self.copy_with(&[&(body.len() as u32).to_le_bytes()[..], &body].concat());
        let topic = Arc::clone(&self.batch.topic_name);
        let mut kept = Self::from_copy(&copy, self.position(), topic).expect("it was just written");
        kept.results.clone_from(&self.results);
        kept
    }
}
