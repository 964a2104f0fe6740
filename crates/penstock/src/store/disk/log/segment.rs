//! A segment file: an opening frame, then one frame for each append.

use serde::{Deserialize, Serialize};

use super::head::Head;
use super::names::SegmentName;
use crate::store::disk::dir::{Dir, Handle};
use crate::store::disk::frames::{Frames, Tail};
use crate::store::rules::Tip;
use crate::store::{Part, Record, SEQUENCE_LIMIT, StoreError, StoreResult, TopicId, Usage};

/// A byte held in memory weighs as much as this many that must be scanned at start-up.
const MEMORY_WEIGHT: u64 = 16;

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("numbers and lists of known length always serialize")
}

/// Carries the tips forward, so that they outlive every record. From format 2 on, a list of their
/// `ordered_from` follows it.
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
        let (mut opening, rest) = postcard::take_from_bytes::<Opening>(&body)
            .ok()
            .filter(|(opening, _)| (opening.topic, opening.number) == (topic, number))
            .ok_or_else(|| file.damaged(0, "it belongs to another topic or has another number"))?;
        if opening.tips.iter().any(|tip| tip.end >= SEQUENCE_LIMIT) {
            return Err(file.damaged(0, "it begins at an impossible sequence"));
        }
        let ordered_from: Vec<u64> = postcard::from_bytes(rest).unwrap_or_default();
        opening.tips.iter_mut().zip(ordered_from).for_each(|(tip, from)| tip.ordered_from = from);
        Ok((opening, frames))
    }

    fn encode(&self) -> Vec<u8> {
        encode(&(self, Vec::from_iter(self.tips.iter().map(|tip| tip.ordered_from))))
    }
}

/// A record's head, and where the rest of it is.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct RecordLocation {
    pub head: Head,
    /// Where the record's index begins in its segment. Its bodies follow.
    pub offset: u64,
}

/// What is known of a segment that is being written.
pub(super) struct Active {
    pub name: SegmentName,
    pub tips: Vec<Tip>,
    /// For each partition, in sequence order.
    pub entries: Vec<Vec<RecordLocation>>,
    /// For each partition, its records' indexes end to end, ready for the index file.
    pub indexes: Vec<Vec<u8>>,
    pub records: u64,
    pub usage: Usage,
    pub index_bytes: u64,
}

impl Active {
    fn empty(name: SegmentName, tips: Vec<Tip>) -> Active {
        let (entries, indexes) = (vec![Vec::new(); tips.len()], vec![Vec::new(); tips.len()]);
        Active { name, tips, entries, indexes, records: 0, usage: Usage::default(), index_bytes: 0 }
    }

    /// Makes a segment and syncs it, but not its directory.
    pub fn create(
        dir: &Dir,
        topic: TopicId,
        name: SegmentName,
        tips: Vec<Tip>,
    ) -> StoreResult<(Active, Tail)> {
        let opening = Opening { topic, number: name.first, tips };
        let tail = Tail::start(&dir.create(&name.log())?, &opening.encode())?;
        Ok((Active::empty(name, opening.tips), tail))
    }

    pub fn recover(dir: &Dir, topic: TopicId, number: u64) -> StoreResult<(Active, Tail)> {
        let name = SegmentName::appended(number);
        let file = dir.open(&name.log())?;
        let (opening, mut frames) = Opening::read(&file, topic, number)?;
        let mut active = Active::empty(name, opening.tips);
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
        let Head { partition, count, epoch, published_at_ms, .. } = entry.head;
        let partition = usize::from(partition);
        self.tips[partition] = self.tips[partition].after(count, epoch, published_at_ms);
        self.entries[partition].push(entry);
        self.indexes[partition].extend_from_slice(index);
        self.records += 1;
        self.usage += entry.head.usage();
        self.index_bytes += index.len() as u64;
    }

    /// The first sequence that this segment holds, or would hold, for a partition.
    pub fn start(&self, partition: usize) -> u64 {
        let first = self.entries[partition].first();
        first.map_or(self.tips[partition].end, |entry| entry.head.first_sequence)
    }

    /// What the segment costs in memory and start-up time until it is closed.
    pub fn weight(&self) -> u64 {
        self.usage.all_bytes()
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
    let file = dir.open(&SegmentName::appended(number).log())?;
    match Frames::open(&file) {
        Ok((mut frames, _)) => Ok(frames.next()?.is_some()),
        Err(StoreError::Damaged { .. }) => Ok(false),
        Err(error) => Err(error),
    }
}
