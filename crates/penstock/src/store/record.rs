//! What a log is made of, and how much of it there is.

use std::ops::{AddAssign, SubAssign};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Epoch;

/// Consecutive sequences of one partition, with the messages that are left of them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub partition: u16,
    pub epoch: Epoch,
    pub first_sequence: u64,
    /// At least 1.
    pub count: u32,
    /// Unix time. It decreases within a partition only when a wrong clock is put right.
    pub published_at_ms: u64,
    /// A few bytes per message: all that scheduling needs. Readable without the bodies.
    #[serde(with = "super::raw_bytes")]
    pub index: Bytes,
    #[serde(with = "super::raw_bytes")]
    pub bodies: Bytes,
    /// A backup holds this beside the record, since its first format had no place for it.
    #[serde(skip)]
    pub thinning: Thinning,
}

/// What retention has done to a record that it carried forward. A new record has the default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Thinning {
    /// How many of its messages are gone.
    pub freed: u32,
    /// How many are no longer retained, and are there only for dead letters.
    pub dead: u32,
    /// Their share of the record's size.
    pub dead_bytes: u32,
}

impl Thinning {
    /// Whether a record of this many sequences and bytes could have it.
    pub fn fits(self, count: u32, bytes: u64) -> bool {
        u64::from(self.freed) + u64::from(self.dead) <= count.into()
            && u64::from(self.dead_bytes) <= bytes
    }

    /// What such a record counts for.
    pub fn usage(self, count: u32, bytes: u64) -> Usage {
        let (dead_messages, dead_bytes) = (self.dead.into(), self.dead_bytes.into());
        let messages = u64::from(count) - u64::from(self.freed) - dead_messages;
        Usage { messages, bytes: bytes - dead_bytes, dead_messages, dead_bytes }
    }
}

impl Record {
    /// Takes the place of messages that are all gone, so that a log never has a hole.
    pub fn gap(partition: u16, first_sequence: u64, count: u32, published_at_ms: u64) -> Self {
        Self {
            partition,
            epoch: 0,
            first_sequence,
            count,
            published_at_ms,
            index: Bytes::new(),
            bodies: Bytes::new(),
            thinning: Thinning { freed: count, ..Thinning::default() },
        }
    }

    pub fn is_gap(&self) -> bool {
        self.thinning.freed == self.count
    }

    pub fn is_thinned(&self) -> bool {
        self.thinning != Thinning::default()
    }

    /// The sequence after its last message.
    pub fn end(&self) -> u64 {
        self.first_sequence + u64::from(self.count)
    }

    /// What it counts toward a read's `max_bytes`.
    pub fn size(&self, part: Part) -> usize {
        match part {
            Part::Index => self.index.len(),
            Part::Whole => self.index.len() + self.bodies.len(),
        }
    }

    /// It must have been read whole.
    pub fn usage(&self) -> Usage {
        self.thinning.usage(self.count, self.size(Part::Whole) as u64)
    }
}

/// How much of each record a read returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    /// Leaves `bodies` empty, and costs far less than reading them.
    Index,
    Whole,
}

/// The messages in some records, and the length of their indexes and bodies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Usage {
    /// These two are of the retained messages.
    pub messages: u64,
    pub bytes: u64,
    /// These two are of the messages that are there only for dead letters.
    pub dead_messages: u64,
    pub dead_bytes: u64,
}

impl Usage {
    pub fn all_bytes(self) -> u64 {
        self.bytes + self.dead_bytes
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.messages += more.messages;
        self.bytes += more.bytes;
        self.dead_messages += more.dead_messages;
        self.dead_bytes += more.dead_bytes;
    }
}

impl SubAssign for Usage {
    fn sub_assign(&mut self, part: Self) {
        self.messages -= part.messages;
        self.bytes -= part.bytes;
        self.dead_messages -= part.dead_messages;
        self.dead_bytes -= part.dead_bytes;
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}
