//! A message that the bus has stored.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use penstock_core::api::{Error, RawJson, Result};
use penstock_core::delivery::Meta;
use penstock_core::payload::JSON_TYPE;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_128;

use super::body::Body;
use super::wire::{Reader, put_varint};
use super::{Batch, Index, TopicName};
use crate::base::clock::timestamp;
use crate::base::ids::{MessageId, Position};

/// What a subscription's prerequisites have given with their acks of one message, by their names.
pub(crate) type Results = BTreeMap<String, RawJson>;

/// A published message. Cloning it is cheap; it shares memory with those published beside it.
#[derive(Clone)]
pub struct StoredMessage {
    pub(crate) batch: Arc<Batch>,
    place: usize,
    /// These are set when it is read for a subscription that has prerequisites.
    pub(crate) results: Option<Arc<Results>>,
}

impl StoredMessage {
    /// The message with this sequence, which must be in the batch.
    pub(crate) fn new(batch: &Arc<Batch>, sequence: u64) -> Self {
        Self { batch: Arc::clone(batch), place: (sequence - batch.first) as usize, results: None }
    }

    /// Its id, which is unique across topics and data folders.
    pub fn id(&self) -> String {
        self.message_id().text()
    }

    /// Its topic's name.
    pub fn topic(&self) -> &str {
        &self.batch.topic_name
    }

    /// Its partition.
    pub fn partition(&self) -> u16 {
        self.batch.partition
    }

    /// Its place in that partition.
    pub fn sequence(&self) -> u64 {
        self.position().sequence
    }

    /// Its key.
    pub fn key(&self) -> Option<&str> {
        self.body().key
    }

    /// Its event type.
    pub fn event_type(&self) -> Option<&str> {
        self.body().event_type
    }

    /// Its headers' names and values, as they were published.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.body().headers()
    }

    /// The value of the header with this name, ignoring case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// The payload's media type.
    pub fn content_type(&self) -> &str {
        self.body().content_type.unwrap_or(JSON_TYPE)
    }

    /// The payload, byte for byte.
    pub fn payload(&self) -> &[u8] {
        self.body().payload
    }

    /// Parses the payload as JSON.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(self.payload())
            .map_err(|error| Error::invalid(format!("cannot read the payload: {error}")))
    }

    /// When it was published. Within a partition this decreases only after a wrong clock is put right.
    pub fn published_at(&self) -> Timestamp {
        timestamp(self.batch.published_at_ms)
    }

    /// The same, as the API writes it.
    pub(crate) fn published_at_text(&self) -> &str {
        self.batch.published_at_text()
    }

    /// When its `ttl` runs out.
    pub fn expires_at(&self) -> Option<Timestamp> {
        let ttl = self.meta().expires_at?.get() - self.batch.index.stamp.at - 1;
        Some(timestamp(self.batch.published_at_ms + ttl))
    }

    /// The W3C trace id that it was published with, or else one made from its id.
    pub fn trace_id(&self) -> String {
        self.trace_id_digits(&self.body()).iter().copied().map(char::from).collect()
    }

    /// The W3C `traceparent` that it was published with, if that was well formed.
    pub fn traceparent(&self) -> Option<&str> {
        self.body().traceparent
    }

    /// The W3C `tracestate` that came with its `traceparent`.
    pub fn tracestate(&self) -> Option<&str> {
        let [tracestate, _] = self.body().trace_lists();
        tracestate
    }

    /// The W3C `baggage` that it was published with.
    pub fn baggage(&self) -> Option<&str> {
        let [_, baggage] = self.body().trace_lists();
        baggage
    }

    pub(super) fn trace_id_digits(&self, body: &Body) -> [u8; 32] {
        let given = body.traceparent.and_then(|text| text.as_bytes().get(3..35)?.try_into().ok());
        given.unwrap_or_else(|| {
            let Position { topic, partition, sequence } = self.position();
            let words = [topic, partition.into(), sequence, self.batch.published_at_ms];
            let hash = xxh3_128(words.map(u64::to_le_bytes).as_flattened()).to_be_bytes();
            let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
            let mut digits = [0; 32];
            for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(hash) {
                *pair = [digit(byte >> 4), digit(byte & 15)];
            }
            digits
        })
    }

    pub(crate) fn position(&self) -> Position {
        self.batch.position(self.place)
    }

    pub(crate) fn message_id(&self) -> MessageId {
        MessageId::new(self.position(), self.batch.published_at_ms)
    }

    pub(crate) fn meta(&self) -> &Meta {
        &self.batch.index.metas[self.place]
    }

    pub(crate) fn body(&self) -> Body<'_> {
        self.batch.body(self.place)
    }

    pub(crate) fn stored_bytes(&self) -> usize {
        let results = self.results.iter().flat_map(|results| results.iter());
        let results_bytes = results.map(|(name, json)| name.len() + json.text().len() + 4);
        self.batch.framed_body(self.place).len() + results_bytes.sum::<usize>()
    }

    /// The message as a batch of one. In format 1, each dead letter has such a copy.
    pub(crate) fn to_copy(&self) -> Vec<u8> {
        self.copy_with(self.batch.framed_body(self.place))
    }

    /// The same with another body, which has its length before it.
    pub(crate) fn copy_with(&self, framed_body: &[u8]) -> Vec<u8> {
        let (stamp, metas) = (self.batch.index.stamp, vec![*self.meta()]);
        let index = Index { stamp, metas, idempotency: Vec::new() }.encode();
        let mut copy = Vec::with_capacity(16 + index.len() + framed_body.len());
        put_varint(&mut copy, self.batch.published_at_ms);
        put_varint(&mut copy, index.len() as u64);
        copy.extend(index);
        copy.extend_from_slice(framed_body);
        copy
    }

    pub(crate) fn from_copy(copy: &[u8], position: Position, topic: TopicName) -> Option<Self> {
        let mut reader = Reader(copy);
        let published_at_ms = reader.varint()?;
        let index = Index::decode(reader.counted()?).filter(|index| index.metas.len() == 1)?;
        let batch = Batch::new(position, topic, published_at_ms, index, reader.0.to_vec())?;
        Some(Self { batch: Arc::new(batch), place: 0, results: None })
    }

    /// The same message, holding no memory but its own.
    pub(crate) fn detached(self) -> Self {
        // A large message has a batch to itself, which every subscription can share.
        if self.batch.len() == 1 {
            return self;
        }
        let topic = Arc::clone(&self.batch.topic_name);
        match Self::from_copy(&self.to_copy(), self.position(), topic) {
            Some(copy) => Self { results: self.results, ..copy },
            None => self,
        }
    }
}

/// Leaves out the payload and headers, which do not belong in logs.
impl fmt::Debug for StoredMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredMessage")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("sequence", &self.sequence())
            .finish_non_exhaustive()
    }
}
