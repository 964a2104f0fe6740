//! A segment file: an opening frame, then one frame for each append.

use serde::{Deserialize, Serialize};

use crate::store::disk::dir::{Dir, Handle};
use crate::store::disk::frames::{Frames, Tail};
use crate::store::rules::Tip;
use crate::store::{Epoch, Part, Record, SEQUENCE_LIMIT, StoreError, StoreResult, TopicId};

/// A byte held in memory weighs as much as this many that must be scanned at start-up.
const MEMORY_WEIGHT: u64 = 16;

pub(super) fn segment_name(number: u64) -> String {
    format!("{number:010}.log")
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("numbers and lists of known length always serialize")
}

/// Carries the tips forward, so that they outlive every record.
#[derive(Serialize, Deserialize)]
pub(super) struct Opening {
    pub topic: TopicId,
    pub number: u64,
    pub tips: Vec<Tip>,
}

impl Opening {
    /// Checks that a file is the segment that it is named for. Also returns its other frames.
    pub fn read(file: &Handle, topic: TopicId, number: u64) -> StoreResult<(Opening, Frames<'_>)> {
        let (frames, body) = Frames::open(file)?;
        let opening = postcard::from_bytes::<Opening>(&body)
            .ok()
            .filter(|opening| (opening.topic, opening.number) == (topic, number))
            .ok_or_else(|| file.damaged(0, "it belongs to another topic or has another number"))?;
        if opening.tips.iter().any(|tip| tip.end >= SEQUENCE_LIMIT) {
            return Err(file.damaged(0, "it begins at an impossible sequence"));
        }
        Ok((opening, frames))
    }
}

/// All of a record but its bytes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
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
}

impl Head {
    fn of(record: &Record) -> Head {
        let Record { partition, epoch, first_sequence, count, published_at_ms, .. } = *record;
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
        }
    }

    pub fn end(&self) -> u64 {
        self.first_sequence + u64::from(self.count)
    }

    /// Whether it has messages, and the first of them has this sequence.
    pub fn follows(&self, end: u64) -> bool {
        self.first_sequence == end && end < SEQUENCE_LIMIT && self.count > 0
    }

    pub fn size(&self, part: Part) -> u64 {
        match part {
            Part::Index => self.index_len.into(),
            Part::Whole => u64::from(self.index_len) + u64::from(self.bodies_len),
        }
    }
}

/// A record's head, and where the rest of it is.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct RecordLocation {
    pub head: Head,
    /// Where the record's index begins in its segment. Its bodies follow.
    pub offset: u64,
}

/// What is known of the segment that takes appends.
pub(super) struct Active {
    pub number: u64,
    pub tips: Vec<Tip>,
    /// For each partition, in sequence order.
    pub entries: Vec<Vec<RecordLocation>>,
    /// For each partition, its records' indexes end to end, ready for the index file.
    pub indexes: Vec<Vec<u8>>,
    pub records: u64,
    pub bytes: u64,
    pub index_bytes: u64,
}

impl Active {
    fn empty(number: u64, tips: Vec<Tip>) -> Active {
        let (entries, indexes) = (vec![Vec::new(); tips.len()], vec![Vec::new(); tips.len()]);
        Active { number, tips, entries, indexes, records: 0, bytes: 0, index_bytes: 0 }
    }

    /// Makes a segment and syncs it, but not its directory.
    pub fn create(
        dir: &Dir,
        topic: TopicId,
        number: u64,
        tips: Vec<Tip>,
    ) -> StoreResult<(Active, Tail)> {
        let opening = Opening { topic, number, tips };
        let tail = Tail::start(&dir.create(&segment_name(number))?, &encode(&opening))?;
        Ok((Active::empty(number, opening.tips), tail))
    }

    pub fn recover(dir: &Dir, topic: TopicId, number: u64) -> StoreResult<(Active, Tail)> {
        let file = dir.open(&segment_name(number))?;
        let (opening, mut frames) = Opening::read(&file, topic, number)?;
        let mut active = Active::empty(number, opening.tips);
        while let Some((offset, body)) = frames.next()? {
            let replayed = active.replay(offset, body);
            replayed.ok_or_else(|| file.damaged(offset, "a record does not follow the last"))?;
        }
        Ok((active, frames.finish()?))
    }

    fn replay(&mut self, offset: u64, body: &[u8]) -> Option<()> {
        let (heads, mut rest) = postcard::take_from_bytes::<Vec<Head>>(body).ok()?;
        for head in heads {
            if !head.follows(self.tips.get(usize::from(head.partition))?.end) {
                return None;
            }
            let offset = offset + (body.len() - rest.len()) as u64;
            let bytes = rest.split_off(..head.size(Part::Whole) as usize)?;
            self.add(RecordLocation { head, offset }, &bytes[..head.index_len as usize]);
        }
        Some(())
    }

    /// Notes a stored record, which begins where its partition ends.
    pub fn add(&mut self, entry: RecordLocation, index: &[u8]) {
        let Head { partition, epoch, published_at_ms, .. } = entry.head;
        let partition = usize::from(partition);
        self.tips[partition] = Tip { end: entry.head.end(), epoch, published_at_ms };
        self.entries[partition].push(entry);
        self.indexes[partition].extend_from_slice(index);
        self.records += 1;
        self.bytes += entry.head.size(Part::Whole);
        self.index_bytes += index.len() as u64;
    }

    /// The first sequence that this segment holds, or would hold, for a partition.
    pub fn start(&self, partition: usize) -> u64 {
        let first = self.entries[partition].first();
        first.map_or(self.tips[partition].end, |entry| entry.head.first_sequence)
    }

    /// What the segment costs in memory and start-up time until it is closed.
    pub fn weight(&self) -> u64 {
        self.bytes
            + MEMORY_WEIGHT * (self.index_bytes + self.records * size_of::<RecordLocation>() as u64)
    }
}

/// Durably appends records as one frame.
pub(super) fn append(
    file: &Handle,
    tail: &mut Tail,
    records: &[Record],
) -> StoreResult<Vec<RecordLocation>> {
    let heads: Vec<Head> = records.iter().map(Head::of).collect();
    let table = encode(&heads);
    let mut body = Vec::with_capacity(1 + 2 * records.len());
    body.push(&table[..]);
    body.extend(records.iter().flat_map(|record| [&record.index[..], &record.bodies[..]]));
    let mut next = tail.append(file, &body)? + table.len() as u64;
    let entries = heads.into_iter().map(|head| {
        let offset = next;
        next += head.size(Part::Whole);
        RecordLocation { head, offset }
    });
    Ok(entries.collect())
}

/// Whether a segment that no manifest names holds records, and so is not left from a failed roll.
pub(super) fn holds_records(dir: &Dir, number: u64) -> StoreResult<bool> {
    let file = dir.open(&segment_name(number))?;
    match Frames::open(&file) {
        Ok((mut frames, _)) => Ok(frames.next()?.is_some()),
        Err(StoreError::Damaged { .. }) => Ok(false),
        Err(error) => Err(error),
    }
}
