//! Consecutive messages of one partition: built, sealed, read and shared as one.
//!
//! A batch is an *index*, which holds all that scheduling and deduplication need, and *bodies*.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use penstock_core::api::Message;
use penstock_core::delivery::{KeyHash, Meta, Millis, Revision, Sequence};
use penstock_core::units::millis;

use super::body::{Body, PLACEHOLDER};
use super::wire::{Reader, put_varint};
use crate::base::ids::Position;
use crate::store::TopicId;

const KEY: u8 = 1;
const DELAY: u8 = 1 << 1;
const TTL: u8 = 1 << 2;
const IDEMPOTENCY: u8 = 1 << 3;

/// Its flags in the index, and its length and flags among the bodies.
pub(crate) const SMALLEST_MESSAGE_BYTES: u64 = 6;
const FRAMED_PLACEHOLDER: [u8; 5] = [1, 0, 0, 0, PLACEHOLDER];

pub(crate) type TopicName = Arc<str>;

/// What the messages of a batch have in common.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// The settings that they were published under.
    pub revision: Revision,
    /// The monotonic time that their delays and ttls count from.
    pub at: Millis,
}

/// A message's keys, hashed with its topic's secret seed.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Hashes {
    pub key: Option<KeyHash>,
    pub idempotency: Option<u128>,
}

#[derive(Debug)]
pub(crate) struct Index {
    pub stamp: Stamp,
    pub metas: Vec<Meta>,
    /// The messages that have idempotency keys, by their place in the batch.
    pub idempotency: Vec<(u32, u128)>,
}

impl Index {
    pub(super) fn new(stamp: Stamp) -> Self {
        Self { stamp, metas: Vec::new(), idempotency: Vec::new() }
    }

    /// Adds the messages at some places of another index.
    pub(super) fn extend_from(&mut self, other: &Self, places: Range<usize>) {
        let from = |place: usize| other.idempotency.partition_point(|it| (it.0 as usize) < place);
        let (old_first, new_first) = (places.start as u32, self.metas.len() as u32);
        let keys = &other.idempotency[from(places.start)..from(places.end)];
        self.idempotency.extend(keys.iter().map(|(at, hash)| (at - old_first + new_first, *hash)));
        self.metas.extend_from_slice(&other.metas[places]);
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(16 + 9 * self.metas.len() + 16 * self.idempotency.len());
        put_varint(&mut out, self.stamp.revision);
        put_varint(&mut out, self.stamp.at);
        let mut idempotency = self.idempotency.iter().peekable();
        for (place, meta) in (0..).zip(&self.metas) {
            let flags_at = out.len();
            out.push(0);
            if let Some(key) = meta.key {
                out[flags_at] |= KEY;
                out.extend(key.get().to_le_bytes());
            }
            for (flag, time) in [(DELAY, NonZeroU64::new(meta.not_before)), (TTL, meta.expires_at)]
            {
                if let Some(time) = time {
                    out[flags_at] |= flag;
                    put_varint(&mut out, time.get() - self.stamp.at);
                }
            }
            if let Some((_, hash)) = idempotency.next_if(|(owner, _)| *owner == place) {
                out[flags_at] |= IDEMPOTENCY;
                out.extend(hash.to_le_bytes());
            }
        }
        out
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let mut index = Self::new(Stamp { revision: reader.varint()?, at: reader.varint()? });
        let at = index.stamp.at;
        let time = |reader: &mut Reader| reader.varint()?.checked_add(at);
        while let Some(flags) = reader.byte() {
            let key = reader.flagged(flags & KEY, Reader::array)?.map(u64::from_le_bytes);
            let meta = Meta {
                key: key.and_then(KeyHash::new),
                stamped_at: at,
                not_before: reader.flagged(flags & DELAY, time)?.unwrap_or(0),
                expires_at: reader.flagged(flags & TTL, time)?.and_then(NonZeroU64::new),
            };
            if let Some(hash) = reader.flagged(flags & IDEMPOTENCY, Reader::array)? {
                index.idempotency.push((index.metas.len() as u32, u128::from_le_bytes(hash)));
            }
            index.metas.push(meta);
        }
        Some(index)
    }
}

#[derive(Debug)]
pub(crate) struct Batch {
    pub topic: TopicId,
    pub topic_name: TopicName,
    pub partition: u16,
    pub first: Sequence,
    pub published_at_ms: u64,
    /// False once it is past its retention, and only dead letters can reach it.
    pub is_retained: bool,
    pub index: Index,
    /// Each body follows its length, as four bytes.
    pub bodies: Vec<u8>,
    /// Where each body ends.
    ends: Vec<u32>,
    published_at_text: OnceLock<String>,
}

impl Batch {
    /// `None` if the bodies are not those of the index.
    pub fn new(
        first: Position,
        topic_name: TopicName,
        published_at_ms: u64,
        index: Index,
        bodies: Vec<u8>,
    ) -> Option<Self> {
        let mut reader = Reader(&bodies);
        let mut ends = Vec::with_capacity(index.metas.len());
        while let Some(length) = reader.array() {
            reader.bytes(u32::from_le_bytes(length) as usize)?;
            ends.push((bodies.len() - reader.0.len()) as u32);
        }
        let is_whole = ends.len() == index.metas.len();
        is_whole.then(|| {
            BatchBuilder { index, bodies, ends }.finish(first, topic_name, published_at_ms)
        })
    }

    /// Stands in for messages that a salvage could not read, and keeps their sequences taken.
    pub fn placeholders(first: Position, count: usize, published_at_ms: u64, stamp: Stamp) -> Self {
        let index = Index { metas: vec![Meta::default(); count], ..Index::new(stamp) };
        Self::new(first, "".into(), published_at_ms, index, FRAMED_PLACEHOLDER.repeat(count))
            .expect("there is a body for each meta")
    }

    pub fn are_placeholders(bodies: &[u8]) -> bool {
        bodies.starts_with(&FRAMED_PLACEHOLDER)
    }

    pub fn is_placeholder(&self) -> bool {
        Self::are_placeholders(&self.bodies)
    }

    /// Whether subscriptions, replays and readers of the topic may be given its messages.
    pub fn is_on_offer(&self) -> bool {
        self.is_retained && !self.is_placeholder()
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn sequences(&self) -> Range<Sequence> {
        self.first..self.first + self.len() as u64
    }

    pub fn position(&self, place: usize) -> Position {
        Position {
            topic: self.topic,
            partition: self.partition,
            sequence: self.first + place as u64,
        }
    }

    /// A message's body with its length before it.
    pub fn framed_body(&self, place: usize) -> &[u8] {
        self.framed_bodies(place..place + 1)
    }

    /// The same for one or more messages, end to end.
    pub(super) fn framed_bodies(&self, places: Range<usize>) -> &[u8] {
        let start = places.start.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bodies[start as usize..self.ends[places.end - 1] as usize]
    }

    #[inline]
    pub fn body(&self, place: usize) -> Body<'_> {
        // The bytes were authenticated, so they are what `Body::write` wrote.
        Body::read(&self.framed_body(place)[4..]).unwrap_or_default()
    }

    pub fn published_at_text(&self) -> &str {
        let format = || format!("{:.3}", crate::base::clock::timestamp(self.published_at_ms));
        self.published_at_text.get_or_init(format)
    }

    /// About how much memory it takes.
    pub fn memory_bytes(&self) -> usize {
        400 + self.bodies.capacity() + 40 * (self.len() + self.index.idempotency.len())
    }
}

/// What the index will say of a message, once its batch has a stamp.
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(crate) struct IndexEntry {
    pub hashes: Hashes,
    /// These two count from the stamp.
    delay: Option<NonZeroU64>,
    ttl: Option<NonZeroU64>,
}

impl IndexEntry {
    pub fn of(message: &Message, hashes: Hashes) -> Self {
        // The clock is rounded down, so one more tick keeps a time from coming early.
        let ticks = |duration| NonZeroU64::new(millis(duration) + 1);
        let delay = message.delay.filter(|delay| !delay.is_zero()).and_then(ticks);
        Self { hashes, delay, ttl: message.ttl.and_then(ticks) }
    }
}

pub(crate) struct BatchBuilder {
    index: Index,
    bodies: Vec<u8>,
    ends: Vec<u32>,
}

impl BatchBuilder {
    /// It has room for this many messages, whose bodies take this many bytes.
    pub fn new(stamp: Stamp, count: usize, body_bytes: usize) -> Self {
        Self {
            index: Index { metas: Vec::with_capacity(count), ..Index::new(stamp) },
            bodies: Vec::with_capacity(body_bytes + 4 * count),
            ends: Vec::with_capacity(count),
        }
    }

    pub fn bytes(&self) -> usize {
        self.bodies.len()
    }

    /// Whether its last few messages are all due at different times.
    pub fn has_mixed_delays(&self) -> bool {
        let last = self.index.metas.last_chunk::<4>();
        last.is_some_and(|last| last.windows(2).all(|it| it[0].not_before != it[1].not_before))
    }

    /// Adds a message, given what [`Body::write`] made of it.
    pub fn push(&mut self, entry: &IndexEntry, body: &[u8]) {
        let (at, place) = (self.index.stamp.at, self.ends.len() as u32);
        self.index.idempotency.extend(entry.hashes.idempotency.map(|hash| (place, hash)));
        self.index.metas.push(Meta {
            key: entry.hashes.key,
            stamped_at: at,
            not_before: entry.delay.map_or(0, |delay| at + delay.get()),
            expires_at: entry.ttl.map(|ttl| ttl.saturating_add(at)),
        });
        self.bodies.extend_from_slice(&(body.len() as u32).to_le_bytes());
        self.bodies.extend_from_slice(body);
        self.ends.push(self.bodies.len() as u32);
    }

    pub fn finish(mut self, first: Position, topic_name: TopicName, published_at_ms: u64) -> Batch {
        if self.bodies.len() < self.bodies.capacity() / 4 {
            self.bodies.shrink_to_fit();
            self.index.metas.shrink_to_fit();
        }
        Batch {
            topic: first.topic,
            topic_name,
            partition: first.partition,
            first: first.sequence,
            published_at_ms,
            is_retained: true,
            index: self.index,
            bodies: self.bodies,
            ends: self.ends,
            published_at_text: OnceLock::new(),
        }
    }
}
