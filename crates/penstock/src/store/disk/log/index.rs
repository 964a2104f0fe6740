//! A closed segment's index file: a summary that stays in memory, then for each partition a block
//! of entries, loaded when needed, and a copy of its records' indexes.
//!
//! In the segment the indexes lie between the bodies, where reading them with a cold cache would
//! cost nearly as much as reading everything.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::segment::{Active, RecordLocation, encode, segment_name};
use crate::store::disk::dir::Dir;
use crate::store::disk::frames::u32_at;
use crate::store::{Part, StoreResult, TopicId};

/// The summary's length and checksum.
const PREFIX: u64 = 8;

pub(super) fn index_name(number: u64) -> String {
    format!("{number:010}.idx")
}

#[derive(Serialize, Deserialize)]
pub(super) struct ClosedSegment {
    topic: TopicId,
    pub number: u64,
    /// Where the segment's confirmed frames end.
    pub len: u64,
    pub bytes: u64,
    pub spans: Vec<Span>,
    #[serde(skip)]
    blocks_offset: u64,
}

/// One partition's share of a closed segment.
#[derive(Serialize, Deserialize)]
pub(super) struct Span {
    pub sequences: Range<u64>,
    /// The time of the partition's last record, in this segment or before it.
    pub last_published_at_ms: u64,
    /// Counted from the end of the summary. The copies of the indexes follow it.
    block: Range<u32>,
    block_crc: u32,
}

/// One partition's entries in a closed segment.
pub(super) struct Block {
    pub entries: Vec<RecordLocation>,
    /// For each entry, where the copy of its index begins in the index file.
    pub copies: Vec<u64>,
}

/// An index file that is ready to write.
pub(super) struct Draft {
    closed: ClosedSegment,
    blocks: Vec<u8>,
}

impl Draft {
    pub fn of(topic: TopicId, active: &Active, len: u64) -> Draft {
        let (mut spans, mut blocks) = (Vec::with_capacity(active.tips.len()), Vec::new());
        for (partition, tip) in active.tips.iter().enumerate() {
            let block = encode(&active.entries[partition]);
            spans.push(Span {
                sequences: active.start(partition)..tip.end,
                last_published_at_ms: tip.published_at_ms,
                block: blocks.len() as u32..(blocks.len() + block.len()) as u32,
                block_crc: crc32fast::hash(&block),
            });
            blocks.extend(block);
            blocks.extend_from_slice(&active.indexes[partition]);
        }
        let Active { number, bytes, .. } = *active;
        Draft {
            closed: ClosedSegment { topic, number, len, bytes, spans, blocks_offset: 0 },
            blocks,
        }
    }

    /// Writes the file and syncs it, but not its directory.
    pub fn write(self, dir: &Dir) -> StoreResult<ClosedSegment> {
        let summary = encode(&self.closed);
        let prefix = [summary.len() as u32, crc32fast::hash(&summary)].map(u32::to_le_bytes);
        let file = dir.create(&index_name(self.closed.number))?;
        file.write(0, [prefix.as_flattened(), &summary, &self.blocks])?;
        file.sync()?;
        Ok(ClosedSegment { blocks_offset: PREFIX + summary.len() as u64, ..self.closed })
    }
}

impl ClosedSegment {
    /// Reads the summary, and checks that the segment is there in full.
    pub fn open(dir: &Dir, topic: TopicId, number: u64) -> StoreResult<ClosedSegment> {
        let segment = dir.open(&segment_name(number))?;
        let (closed, len) = (Self::read(dir, topic, number)?, segment.len()?);
        if len < closed.len {
            return Err(segment.damaged(len, "the file is cut short"));
        }
        Ok(closed)
    }

    pub fn read(dir: &Dir, topic: TopicId, number: u64) -> StoreResult<ClosedSegment> {
        let file = dir.open(&index_name(number))?;
        let prefix = file.read(0, PREFIX as usize)?;
        let summary_len = u64::from(u32_at(&prefix, 0));
        let damaged = || file.damaged(0, "the summary fails its checksum");
        if PREFIX + summary_len > file.len()? {
            return Err(damaged());
        }
        let summary = file.read(PREFIX, summary_len as usize)?;
        let closed: ClosedSegment = decode(&summary, u32_at(&prefix, 4)).ok_or_else(damaged)?;
        if (closed.topic, closed.number) != (topic, number) {
            return Err(file.damaged(0, "it belongs to another topic or has another number"));
        }
        let runs_backwards = |span: &Span| span.sequences.start > span.sequences.end;
        if closed.bytes > closed.len || closed.spans.iter().any(runs_backwards) {
            return Err(file.damaged(0, "the summary contradicts itself"));
        }
        Ok(ClosedSegment { blocks_offset: PREFIX + summary_len, ..closed })
    }

    pub fn load(&self, dir: &Dir, partition: usize) -> StoreResult<Block> {
        let Span { block, block_crc, .. } = &self.spans[partition];
        let offset = self.blocks_offset + u64::from(block.start);
        let file = dir.open(&index_name(self.number))?;
        if self.blocks_offset + u64::from(block.end) > file.len()? {
            return Err(file.damaged(offset, "the file is cut short"));
        }
        let entries: Vec<RecordLocation> = decode(&file.read(offset, block.len())?, *block_crc)
            .ok_or_else(|| file.damaged(offset, "a block of the index fails its checksum"))?;
        if !self.agrees_with(partition, &entries) {
            return Err(file.damaged(offset, "a block of the index contradicts the summary"));
        }
        let copies = entries.iter().scan(offset + block.len() as u64, |next, entry| {
            Some(std::mem::replace(next, *next + u64::from(entry.head.index_len)))
        });
        Ok(Block { copies: copies.collect(), entries })
    }

    /// Whether entries are all of a partition's span, and lie one after another in the segment.
    fn agrees_with(&self, partition: usize, entries: &[RecordLocation]) -> bool {
        let Range { start, end } = self.spans[partition].sequences;
        let step = |(next, free), &RecordLocation { head, offset }| {
            let past = offset.checked_add(head.size(Part::Whole))?;
            let is_placed = free <= offset && past <= self.len;
            (usize::from(head.partition) == partition && head.follows(next) && is_placed)
                .then(|| (head.end(), past))
        };
        entries.iter().try_fold((start, 0), step).is_some_and(|(next, _)| next == end)
    }
}

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8], crc: u32) -> Option<T> {
    (crc32fast::hash(bytes) == crc).then(|| postcard::from_bytes(bytes).ok())?
}
