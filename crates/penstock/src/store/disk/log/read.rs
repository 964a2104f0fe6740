//! Finding records by sequence or time, and reading them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLockReadGuard;

use super::head::Head;
use super::index::{Block, ClosedSegment};
use super::names::SegmentName;
use super::segment::RecordLocation;
use super::topic::Topic;
use crate::store::disk::dir::Handle;
use crate::store::rules::check_partition;
use crate::store::{Part, Record, StoreError, StoreResult};

/// Reading across a gap this small is cheaper than another system call.
const MAX_GAP: u64 = 4 << 10;
/// The most that one read gathers, unless a single record is larger.
const MAX_RUN: u64 = 256 << 10;

/// What a read still wants.
struct Wanted {
    sequences: Range<u64>,
    part: Part,
    bytes: u64,
}

impl Wanted {
    fn is_done(&self) -> bool {
        self.sequences.is_empty() || self.bytes == 0
    }

    /// The positions of the entries that are wanted next.
    fn take(&mut self, entries: &[RecordLocation]) -> Range<usize> {
        let first = entries.partition_point(|entry| entry.head.end() <= self.sequences.start);
        let mut taken = first..first;
        for entry in &entries[first..] {
            if self.is_done() || entry.head.first_sequence >= self.sequences.end {
                break;
            }
            self.sequences.start = entry.head.end();
            self.bytes = self.bytes.saturating_sub(entry.head.size(self.part));
            taken.end += 1;
        }
        taken
    }
}

/// The file that some entries' offsets refer to.
enum Source {
    Segment(SegmentName),
    IndexFile(SegmentName),
    /// The shared log, in this cycle.
    Shared(u64),
}

impl Topic {
    pub fn read(
        &self,
        partition: u16,
        sequences: Range<u64>,
        part: Part,
        max_bytes: usize,
    ) -> StoreResult<Vec<Record>> {
        let (_reading, partition) = self.begin_reading(partition)?;
        let mut wanted = Wanted { sequences, part, bytes: max_bytes.max(1) as u64 };
        let mut records = Vec::new();
        while !wanted.is_done() {
            let (source, entries) = self.next_entries(partition, &mut wanted)?;
            if entries.is_empty() {
                break;
            }
            let file = match source {
                Source::Segment(name) => self.file(name)?,
                Source::IndexFile(name) => Arc::new(self.dir.open(&name.index())?),
                Source::Shared(cycle) => self.shared.log_file(cycle)?,
            };
            read_entries(&file, &entries, part, &mut records)?;
        }
        Ok(records)
    }

    pub fn read_scattered(
        &self,
        partition: u16,
        sequences: &[u64],
        max_bytes: usize,
    ) -> StoreResult<Vec<Record>> {
        let (mut records, mut bytes) = (Vec::<Record>::new(), 0);
        for &sequence in sequences {
            if records.last().is_none_or(|last| last.end() <= sequence && bytes < max_bytes) {
                for record in self.read(partition, sequence..sequence + 1, Part::Whole, 1)? {
                    bytes += record.size(Part::Whole);
                    records.push(record);
                }
            }
        }
        Ok(records)
    }

    /// The caller holds the writer, so that they stay where they are.
    pub fn read_unflushed(&self) -> StoreResult<Vec<Record>> {
        let mut by_cycle = BTreeMap::<u64, Vec<RecordLocation>>::new();
        {
            let view = self.view.lock();
            for partition in 0..view.active.tips.len() {
                let mut from = 0;
                while let Some((cycle, entries)) = view.unflushed.first_cycle_after(partition, from)
                {
                    from = entries[entries.len() - 1].head.end();
                    by_cycle.entry(cycle).or_default().extend(entries);
                }
            }
        }
        let mut records = Vec::new();
        for (cycle, mut entries) in by_cycle {
            entries.sort_unstable_by_key(|entry| entry.offset);
            read_entries(&*self.shared.log_file(cycle)?, &entries, Part::Whole, &mut records)?;
        }
        Ok(records)
    }

    /// Times can go back, so it looks at each span and then at each entry, and not by halves.
    pub fn seek(&self, partition: u16, mut from: u64, since_ms: u64) -> StoreResult<u64> {
        let (_reading, partition) = self.begin_reading(partition)?;
        let find = |entries: &[RecordLocation], from: u64| {
            let rest = &entries[entries.partition_point(|entry| entry.head.end() <= from)..];
            let found = rest.iter().find(|entry| entry.head.published_at_ms >= since_ms);
            found.map(|entry| entry.head.first_sequence)
        };
        loop {
            let view = self.view.lock();
            let passed =
                view.closed.partition_point(|it| it.spans[partition].sequences.end <= from);
            let may_have_it = |segment: &&Arc<ClosedSegment>| {
                let span = &segment.spans[partition];
                !span.sequences.is_empty() && span.latest_ms >= since_ms
            };
            let Some(segment) = view.closed.range(passed..).find(may_have_it).cloned() else {
                let found = find(&view.active.entries[partition], from);
                let found = found.or_else(|| find(view.unflushed.of(partition), from));
                return Ok(found.unwrap_or_else(|| view.tips()[partition].end));
            };
            drop(view);
            if let Some(found) = find(&self.block(&segment, partition)?.entries, from) {
                return Ok(found);
            }
            from = segment.spans[partition].sequences.end;
        }
    }

    fn begin_reading(&self, partition: u16) -> StoreResult<(RwLockReadGuard<'_, bool>, usize)> {
        let readable = self.readable.read();
        if !*readable {
            return Err(StoreError::NoLog { topic: self.id });
        }
        let partitions = self.view.lock().active.tips.len();
        Ok((readable, check_partition(self.id, partition, partitions)?))
    }

    /// The wanted entries of the first segment that can have any.
    fn next_entries(
        &self,
        partition: usize,
        wanted: &mut Wanted,
    ) -> StoreResult<(Source, Vec<RecordLocation>)> {
        let view = self.view.lock();
        // A span that ends at the oldest retained sequence is empty, and must be passed over too.
        let oldest = view.closed.front().map_or(0, |first| first.spans[partition].sequences.start);
        let from = wanted.sequences.start.max(oldest);
        let position =
            view.closed.partition_point(|segment| segment.spans[partition].sequences.end <= from);
        let Some(segment) = view.closed.get(position).cloned() else {
            let shared = view.unflushed.first_cycle_after(partition, from);
            let is_flushed =
                view.active.start(partition).max(from) < view.active.tips[partition].end;
            let (source, entries) = match shared.filter(|_| !is_flushed) {
                Some((cycle, entries)) => (Source::Shared(cycle), entries),
                None => (Source::Segment(view.active.name), &view.active.entries[partition][..]),
            };
            return Ok((source, entries[wanted.take(entries)].to_vec()));
        };
        drop(view);
        let Block { entries, copies } = &*self.block(&segment, partition)?;
        let taken = wanted.take(entries);
        Ok(match wanted.part {
            Part::Whole => (Source::Segment(segment.name), entries[taken].to_vec()),
            Part::Index => {
                let copied = taken.map(|at| RecordLocation { offset: copies[at], ..entries[at] });
                (Source::IndexFile(segment.name), copied.collect())
            }
        })
    }

    fn block(&self, segment: &ClosedSegment, partition: usize) -> StoreResult<Arc<Block>> {
        let load = || segment.load(&self.dir, partition);
        self.shared.caches.block((self.id, segment.name), partition, load)
    }
}

/// Reads each run of nearby records with one call.
fn read_entries(
    file: &Handle,
    mut entries: &[RecordLocation],
    part: Part,
    records: &mut Vec<Record>,
) -> StoreResult<()> {
    let end = |entry: &RecordLocation| entry.offset + entry.head.size(part);
    while let Some(first) = entries.first() {
        let joined = entries.windows(2).take_while(|pair| {
            pair[1].offset - end(&pair[0]) <= MAX_GAP && end(&pair[1]) - first.offset <= MAX_RUN
        });
        let (run, rest) = entries.split_at(1 + joined.count());
        let len = end(&run[run.len() - 1]) - first.offset;
        let buffer = Bytes::from(file.read(first.offset, len as usize)?);
        // A slice would keep the whole buffer alive, so records that fill little of it are copied.
        let sparse = run.iter().map(|entry| entry.head.size(part)).sum::<u64>() * 4 < len * 3;
        for entry in run {
            let range =
                (entry.offset - first.offset) as usize..(end(entry) - first.offset) as usize;
            let bytes =
                if sparse { Bytes::copy_from_slice(&buffer[range]) } else { buffer.slice(range) };
            records.push(checked_record(file, entry, part, bytes)?);
        }
        entries = rest;
    }
    Ok(())
}

fn checked_record(
    file: &Handle,
    entry: &RecordLocation,
    part: Part,
    bytes: Bytes,
) -> StoreResult<Record> {
    let Head { partition, first_sequence, .. } = entry.head;
    let mut index = bytes;
    let bodies = index.split_off(entry.head.index_len as usize);
    let damaged = |offset, what| {
        let place = format!("partition {partition}, sequence {first_sequence}");
        Err(file.damaged(offset, format!("the checksum fails for the {what} at {place}")))
    };
    if crc32fast::hash(&index) != entry.head.index_crc {
        return damaged(entry.offset, "index");
    }
    if part == Part::Whole && crc32fast::hash(&bodies) != entry.head.bodies_crc {
        return damaged(entry.offset + index.len() as u64, "bodies");
    }
    Ok(entry.head.with_bytes(index, bodies))
}
