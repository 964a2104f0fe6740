//! All of a record but its bytes, and how that is stored.

use std::fmt;

use serde::de::{Error, SeqAccess, Visitor};
use serde::ser::SerializeTuple;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::store::{Epoch, Part, Record, SEQUENCE_LIMIT, Thinning, Usage};

/// Set in the stored partition when a thinning follows the other fields. Format 1 never sets it.
const THINNED: u16 = 1 << 15;

#[derive(Debug, Clone, Copy)]
pub(super) struct Head {
    pub partition: u16,
    pub epoch: Epoch,
    pub first_sequence: u64,
    pub count: u32,
    pub published_at_ms: u64,
    pub index_len: u32,
    pub bodies_len: u32,
    pub index_crc: u32,
    pub bodies_crc: u32,
    pub thinning: Thinning,
}

impl Head {
    pub fn of(record: &Record) -> Head {
        let Record { partition, epoch, first_sequence, count, published_at_ms, thinning, .. } =
            *record;
        Head {
            partition,
            epoch,
            first_sequence,
            count,
            published_at_ms,
            index_len: record.index.len() as u32,
            bodies_len: record.bodies.len() as u32,
            index_crc: crc32fast::hash(&record.index),
            bodies_crc: crc32fast::hash(&record.bodies),
            thinning,
        }
    }

    pub fn with_bytes(self, index: bytes::Bytes, bodies: bytes::Bytes) -> Record {
        let Head { partition, epoch, first_sequence, count, published_at_ms, thinning, .. } = self;
        Record { partition, epoch, first_sequence, count, published_at_ms, index, bodies, thinning }
    }

    pub fn end(&self) -> u64 {
        self.first_sequence + u64::from(self.count)
    }

    /// Whether it could be a record's, and the first of that record's sequences is this one.
    pub fn follows(&self, end: u64) -> bool {
        self.first_sequence == end
            && end < SEQUENCE_LIMIT
            && self.count > 0
            && self.thinning.fits(self.count, self.size(Part::Whole))
    }

    pub fn size(&self, part: Part) -> u64 {
        match part {
            Part::Index => self.index_len.into(),
            Part::Whole => u64::from(self.index_len) + u64::from(self.bodies_len),
        }
    }

    pub fn usage(&self) -> Usage {
        self.thinning.usage(self.count, self.size(Part::Whole))
    }
}

/// The fields of format 1, in their order.
type Fields = (u16, Epoch, u64, u32, u64, [u32; 4]);

impl Serialize for Head {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_thinned = self.thinning != Thinning::default();
        let partition = if is_thinned { self.partition | THINNED } else { self.partition };
        let checks = [self.index_len, self.bodies_len, self.index_crc, self.bodies_crc];
        let fields: Fields =
            (partition, self.epoch, self.first_sequence, self.count, self.published_at_ms, checks);
        let mut tuple = serializer.serialize_tuple(1 + usize::from(is_thinned))?;
        tuple.serialize_element(&fields)?;
        if is_thinned {
            tuple.serialize_element(&self.thinning)?;
        }
        tuple.end()
    }
}

impl<'de> Deserialize<'de> for Head {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple(2, HeadVisitor)
    }
}

struct HeadVisitor;

impl<'de> Visitor<'de> for HeadVisitor {
    type Value = Head;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the head of a record")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Head, A::Error> {
        let cut_short = || A::Error::invalid_length(0, &self);
        let (partition, epoch, first_sequence, count, published_at_ms, checks): Fields =
            parts.next_element()?.ok_or_else(cut_short)?;
        let [index_len, bodies_len, index_crc, bodies_crc] = checks;
        let thinning = match partition & THINNED {
            0 => Thinning::default(),
            _ => parts.next_element()?.ok_or_else(cut_short)?,
        };
        Ok(Head {
            partition: partition & !THINNED,
            epoch,
            first_sequence,
            count,
            published_at_ms,
            index_len,
            bodies_len,
            index_crc,
            bodies_crc,
            thinning,
        })
    }
}
