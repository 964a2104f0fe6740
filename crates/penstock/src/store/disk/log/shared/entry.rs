//! One append as the shared log holds it: its topic, its records' heads, and then their bytes.

use crate::store::disk::log::head::Head;
use crate::store::disk::log::segment::{RecordLocation, encode};
use crate::store::{Part, Record, TopicId};

pub(in crate::store::disk::log) struct Entry {
    pub topic: TopicId,
    pub heads: Vec<Head>,
    /// Where the first record's index begins, from the start of the entry.
    table_len: u64,
}

impl Entry {
    /// Also returns its stored form.
    pub fn of(topic: TopicId, records: &[Record]) -> (Self, Vec<u8>) {
        let heads = Vec::from_iter(records.iter().map(Head::of));
        let mut bytes = encode(&(topic, &heads));
        let table_len = bytes.len() as u64;
        bytes.reserve_exact(records.iter().map(|it| it.size(Part::Whole)).sum());
        for record in records {
            bytes.extend_from_slice(&record.index);
            bytes.extend_from_slice(&record.bodies);
        }
        (Self { topic, heads, table_len }, bytes)
    }

    /// Reads the first entry of some bytes, if they hold a whole one.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let ((topic, heads), rest) = postcard::take_from_bytes(bytes).ok()?;
        let entry = Self { topic, heads, table_len: (bytes.len() - rest.len()) as u64 };
        (entry.len() <= bytes.len() as u64).then_some(entry)
    }

    pub fn len(&self) -> u64 {
        self.table_len + self.heads.iter().map(|head| head.size(Part::Whole)).sum::<u64>()
    }

    /// Where its records are, if it begins at an offset.
    pub fn locations(&self, offset: u64) -> impl Iterator<Item = RecordLocation> {
        self.heads.iter().scan(offset + self.table_len, |next, &head| {
            let offset = std::mem::replace(next, *next + head.size(Part::Whole));
            Some(RecordLocation { head, offset })
        })
    }
}
