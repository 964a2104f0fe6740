//! A segment file: an opening frame, then one frame for each append.

use serde::{Deserialize, Serialize};

use crate::store::disk::dir::{Dir, Handle};
use crate::store::disk::frames::{Frames, Tail};
use crate::store::rules::Tip;
use crate::store::{Epoch, Part, Record, StoreResult, TopicId};

/// Makes an entry's memory comparable with the time to scan bytes at start-up.
const RECORD_WEIGHT: u64 = 1024;

pub(super) fn segment_name(number: u64) -> String {
    format!("{number:010}.log")
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("numbers and lists of known length always serialize")
}

/// Carries the tips forward, so that they outlive every record.
#[derive(Serialize, Deserialize)]
struct Opening {
    topic: TopicId,
    number: u64,
    tips: Vec<Tip>,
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

    pub fn size(&self, part: Part) -> u64 {
        match part {
            Part::Index => self.index_len.into(),
            Part::Whole => u64::from(self.index_len) + u64::from(self.bodies_len),
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Entry {
    pub head: Head,
    /// Where the record's index begins in its segment. Its bodies follow.
    pub offset: u64,
}

/// What is known of the segment that takes appends.
pub(super) struct Active {
    pub number: u64,
    pub tips: Vec<Tip>,
    /// For each partition, in sequence order.
    pub entries: Vec<Vec<Entry>>,
    pub records: u64,
    pub bytes: u64,
}

impl Active {
    fn empty(number: u64, tips: Vec<Tip>) -> Active {
        Active { number, entries: vec![Vec::new(); tips.len()], tips, records: 0, bytes: 0 }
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
        let (mut frames, opening) = Frames::open(&file)?;
        let opening = postcard::from_bytes::<Opening>(&opening)
            .ok()
            .filter(|opening| (opening.topic, opening.number) == (topic, number))
            .ok_or_else(|| file.damaged(0, "it belongs to another topic or has another number"))?;
        let mut active = Active::empty(number, opening.tips);
        while let Some((offset, body)) = frames.next()? {
            let continued =
                postcard::take_from_bytes::<Vec<Head>>(body).is_ok_and(|(heads, rest)| {
                    active.add(&heads, offset + (body.len() - rest.len()) as u64)
                });
            if !continued {
                return Err(file.damaged(offset, "a record does not follow the one before it"));
            }
        }
        Ok((active, frames.finish()?))
    }

    /// Notes records whose bytes lie end to end from `offset`. False if they leave a gap.
    pub fn add(&mut self, heads: &[Head], mut offset: u64) -> bool {
        for &head in heads {
            let partition = usize::from(head.partition);
            if self.tips.get(partition).is_none_or(|tip| tip.end != head.first_sequence) {
                return false;
            }
            let Head { epoch, published_at_ms, .. } = head;
            self.tips[partition] = Tip { end: head.end(), epoch, published_at_ms };
            self.entries[partition].push(Entry { head, offset });
            self.records += 1;
            self.bytes += head.size(Part::Whole);
            offset += head.size(Part::Whole);
        }
        true
    }

    /// The first sequence that this segment holds, or would hold, for a partition.
    pub fn start(&self, partition: usize) -> u64 {
        let first = self.entries[partition].first();
        first.map_or(self.tips[partition].end, |entry| entry.head.first_sequence)
    }

    /// What the segment costs in memory and start-up time until it is sealed.
    pub fn weight(&self) -> u64 {
        self.bytes + self.records * RECORD_WEIGHT
    }
}

/// Durably appends records as one frame. Returns the arguments for [`Active::add`].
pub(super) fn append(
    file: &Handle,
    tail: &mut Tail,
    records: &[Record],
) -> StoreResult<(Vec<Head>, u64)> {
    let heads: Vec<Head> = records.iter().map(Head::of).collect();
    let table = encode(&heads);
    let mut body = Vec::with_capacity(1 + 2 * records.len());
    body.push(&table[..]);
    body.extend(records.iter().flat_map(|record| [&record.index[..], &record.bodies[..]]));
    let offset = tail.append(file, &body)?;
    Ok((heads, offset + table.len() as u64))
}

/// Whether a segment that no manifest names holds records, and so is not left from a failed roll.
pub(super) fn holds_records(dir: &Dir, number: u64) -> StoreResult<bool> {
    let file = dir.open(&segment_name(number))?;
    match Frames::open(&file) {
        Ok((mut frames, _)) => Ok(frames.next()?.is_some()),
        Err(crate::store::StoreError::Damaged { .. }) => Ok(false),
        Err(error) => Err(error),
    }
}
