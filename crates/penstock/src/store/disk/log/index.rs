//! A closed segment's index file: a summary that stays in memory, then for each partition a block
//! of entries, loaded when needed, and a copy of its records' indexes.
//!
//! In the segment the indexes lie between the bodies, where reading them with a cold cache would
//! cost nearly as much as reading everything.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::names::SegmentName;
use super::segment::{Active, RecordLocation, encode};
use crate::store::disk::dir::Dir;
use crate::store::disk::frames::u32_at;
use crate::store::{Part, StoreResult, TopicId, Usage};

/// The summary's length and checksum.
const PREFIX: u64 = 8;

pub(super) struct ClosedSegment {
    pub name: SegmentName,
    /// Where the segment's confirmed frames end.
    pub len: u64,
    pub usage: Usage,
    pub spans: Vec<Span>,
    blocks_offset: u64,
}

/// The summary as format 1 stores it.
#[derive(Serialize, Deserialize)]
struct Summary {
    topic: TopicId,
    number: u64,
    len: u64,
    bytes: u64,
    spans: Vec<Span>,
}

/// One partition's share of a closed segment.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Span {
    pub sequences: Range<u64>,
    /// No record of the span has a later time.
    pub latest_ms: u64,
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
    topic: TopicId,
    closed: ClosedSegment,
    blocks: Vec<u8>,
}

impl Draft {
    pub fn of(topic: TopicId, active: &Active, len: u64) -> Draft {
        let (mut spans, mut blocks) = (Vec::with_capacity(active.tips.len()), Vec::new());
        for (partition, tip) in active.tips.iter().enumerate() {
            let block = encode(&active.entries[partition]);
            let times = active.entries[partition].iter().map(|entry| entry.head.published_at_ms);
            spans.push(Span {
                sequences: active.start(partition)..tip.end,
                latest_ms: times.max().unwrap_or(0),
                block: blocks.len() as u32..(blocks.len() + block.len()) as u32,
                block_crc: crc32fast::hash(&block),
            });
            blocks.extend(block);
            blocks.extend_from_slice(&active.indexes[partition]);
        }
        let Active { name, usage, .. } = *active;
        Draft { topic, closed: ClosedSegment { name, len, usage, spans, blocks_offset: 0 }, blocks }
    }

    /// Writes the file and syncs it, but not its directory.
    pub fn write(self, dir: &Dir, file_name: &str) -> StoreResult<ClosedSegment> {
        let ClosedSegment { name, len, usage, ref spans, .. } = self.closed;
        let (topic, number, bytes) = (self.topic, name.first, usage.all_bytes());
        let summary = encode(&(Summary { topic, number, len, bytes, spans: spans.clone() }, usage));
        let prefix = [summary.len() as u32, crc32fast::hash(&summary)].map(u32::to_le_bytes);
        let file = dir.create(file_name)?;
        file.write(0, [prefix.as_flattened(), &summary, &self.blocks])?;
        file.sync()?;
        Ok(ClosedSegment { blocks_offset: PREFIX + summary.len() as u64, ..self.closed })
    }
}

impl Summary {
    /// Format 2 stores the usage after the summary. In format 1 every sequence has its message.
    fn decode(bytes: &[u8]) -> Option<(Summary, Option<Usage>)> {
        let (summary, rest) = postcard::take_from_bytes(bytes).ok()?;
        let usage = (!rest.is_empty()).then(|| postcard::from_bytes(rest)).transpose().ok()?;
        Some((summary, usage))
    }

    /// `None` if the numbers contradict each other.
    fn usage(&self, stored: Option<Usage>) -> Option<Usage> {
        let count = |sum: u64, span: &Span| {
            sum.checked_add(span.sequences.end.checked_sub(span.sequences.start)?)
        };
        let sequences = self.spans.iter().try_fold(0, count)?;
        let usage =
            stored.unwrap_or(Usage { messages: sequences, bytes: self.bytes, ..Usage::default() });
        let is_possible = self.bytes <= self.len
            && usage.bytes.checked_add(usage.dead_bytes)? == self.bytes
            && usage.messages.checked_add(usage.dead_messages)? <= sequences;
        is_possible.then_some(usage)
    }
}

impl ClosedSegment {
    /// Reads the summary, and checks that the segment is there in full.
    pub fn open(dir: &Dir, topic: TopicId, name: SegmentName) -> StoreResult<ClosedSegment> {
        let segment = dir.open(&name.log())?;
        let (closed, len) = (Self::read(dir, topic, name)?, segment.len()?);
        if len < closed.len {
            return Err(segment.damaged(len, "the file is cut short"));
        }
        Ok(closed)
    }

    pub fn read(dir: &Dir, topic: TopicId, name: SegmentName) -> StoreResult<ClosedSegment> {
        let file = dir.open(&name.index())?;
        let prefix = file.read(0, PREFIX as usize)?;
        let summary_len = u64::from(u32_at(&prefix, 0));
        let damaged = || file.damaged(0, "the summary fails its checksum");
        if PREFIX + summary_len > file.len()? {
            return Err(damaged());
        }
        let bytes = file.read(PREFIX, summary_len as usize)?;
        let checked = Some(&bytes[..]).filter(|it| crc32fast::hash(it) == u32_at(&prefix, 4));
        let (summary, usage) = checked.and_then(Summary::decode).ok_or_else(damaged)?;
        if (summary.topic, summary.number) != (topic, name.first) {
            return Err(file.damaged(0, "it belongs to another topic or has another number"));
        }
        let usage = summary.usage(usage);
        let usage = usage.ok_or_else(|| file.damaged(0, "the summary contradicts itself"))?;
        let Summary { len, spans, .. } = summary;
        Ok(ClosedSegment { name, len, usage, spans, blocks_offset: PREFIX + summary_len })
    }

    pub fn load(&self, dir: &Dir, partition: usize) -> StoreResult<Block> {
        let Span { block, block_crc, .. } = &self.spans[partition];
        let offset = self.blocks_offset + u64::from(block.start);
        let file = dir.open(&self.name.index())?;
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
