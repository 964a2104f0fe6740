//! Turning batches into records and back. An index and its bodies are sealed apart.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use penstock_core::delivery::Sequence;

use super::thinning::{self, Keep, Run};
use super::{Batch, Index, Stamp, TopicName};
use crate::base::error::{Error, Result};
use crate::base::ids::Position;
use crate::base::seal::{OVERHEAD_BYTES, Sealer};
use crate::store::{Epoch, Part, Record, Thinning, TopicId};

/// A topic's key, as it is used on that topic's records.
#[derive(Clone, Copy)]
pub(crate) struct RecordKey<'a> {
    pub sealer: &'a Sealer,
    pub topic: TopicId,
    pub topic_name: &'a TopicName,
}

/// A batch without its bodies.
pub(crate) struct Indexed {
    pub first: Sequence,
    pub published_at_ms: u64,
    pub is_retained: bool,
    pub index: Index,
}

impl Indexed {
    pub fn end(&self) -> Sequence {
        self.first + self.index.metas.len() as u64
    }
}

impl RecordKey<'_> {
    pub fn seal(self, batch: &Batch, epoch: Epoch) -> Record {
        let record = Record {
            partition: batch.partition,
            epoch,
            first_sequence: batch.first,
            count: batch.len() as u32,
            published_at_ms: batch.published_at_ms,
            index: Bytes::new(),
            bodies: Bytes::new(),
            thinning: Thinning::default(),
        };
        self.seal_into(record, &batch.index.encode(), &batch.bodies)
    }

    fn seal_into(self, record: Record, index: &[u8], bodies: &[u8]) -> Record {
        let seal = |part, plain| self.with_place(&record, part, |at| self.sealer.seal(at, plain));
        let (index, bodies) = (seal(Part::Index, index).into(), seal(Part::Whole, bodies).into());
        Record { index, bodies, ..record }
    }

    /// Binds a part of a record to where and when it was written, and to how it was thinned.
    fn with_place<T>(self, record: &Record, part: Part, work: impl FnOnce(&[u8]) -> T) -> T {
        let Record { partition, first_sequence, count, published_at_ms, .. } = *record;
        let [freed, dead, dead_bytes] =
            [record.thinning.freed, record.thinning.dead, record.thinning.dead_bytes]
                .map(u64::from);
        let (topic, partition, count) = (self.topic, partition.into(), count.into());
        let place = [
            topic,
            partition,
            first_sequence,
            count,
            published_at_ms,
            part as u64,
            freed,
            dead,
            dead_bytes,
        ];
        let len = if record.is_thinned() { 9 } else { 6 };
        work(place.map(u64::to_le_bytes)[..len].as_flattened())
    }

    pub fn open_part(self, record: &Record, part: Part) -> Result<Vec<u8>> {
        let sealed = if part == Part::Index { &record.index } else { &record.bodies };
        self.with_place(record, part, |place| self.sealer.open(place, &sealed[..])).map_err(
            |error| {
                let (name, Record { partition, first_sequence, .. }) = (self.topic_name, record);
                error.at(format!("topic {name}, partition {partition}, sequence {first_sequence}"))
            },
        )
    }

    /// The record must not be a gap.
    fn open_index(self, record: &Record) -> Result<(Vec<Run>, Index)> {
        let plain = self.open_part(record, Part::Index)?;
        let decode = || {
            let (runs, rest) = thinning::decode(record, &plain)?;
            let index = Index::decode(rest)?;
            (runs.last()?.places().end == index.metas.len()).then_some((runs, index))
        };
        decode().ok_or_else(|| Error::malformed("batch"))
    }

    /// `None` for a gap.
    pub fn stamp(self, record: &Record) -> Result<Option<Stamp>> {
        (!record.is_gap()).then(|| Ok(self.open_index(record)?.1.stamp)).transpose()
    }

    /// The indexes of the record's batches that overlap some sequences. It has one batch until it is
    /// thinned.
    pub fn indexes(self, record: &Record, wanted: &Range<Sequence>) -> Result<Vec<Indexed>> {
        if record.is_gap() {
            return Ok(Vec::new());
        }
        let (runs, index) = self.open_index(record)?;
        let indexed = |run: &Run, index| Indexed {
            first: run.sequences.start,
            published_at_ms: record.published_at_ms,
            is_retained: run.keep == Keep::Retained,
            index,
        };
        if !record.is_thinned() {
            return Ok(vec![indexed(&runs[0], index)]);
        }
        let runs = runs.iter().filter(|run| run.overlaps(wanted));
        Ok(runs.map(|run| indexed(run, part_of(&index, run))).collect())
    }

    /// The same batches, with their bodies.
    pub fn batches(self, record: &Record, wanted: &Range<Sequence>) -> Result<Vec<Batch>> {
        if record.is_gap() {
            return Ok(Vec::new());
        }
        let (runs, index) = self.open_index(record)?;
        let all =
            self.batch(record, record.first_sequence, index, self.open_part(record, Part::Whole)?)?;
        if !record.is_thinned() {
            return Ok(vec![all]);
        }
        let batch_of = |run: &Run| {
            let (index, bodies) = (part_of(&all.index, run), all.framed_bodies(run.places()));
            let mut batch = self.batch(record, run.sequences.start, index, bodies.to_vec())?;
            batch.is_retained = run.keep == Keep::Retained;
            Ok(batch)
        };
        runs.iter().filter(|run| run.overlaps(wanted)).map(batch_of).collect()
    }

    fn batch(
        self,
        record: &Record,
        sequence: Sequence,
        index: Index,
        bodies: Vec<u8>,
    ) -> Result<Batch> {
        let first = Position { topic: self.topic, partition: record.partition, sequence };
        Batch::new(first, Arc::clone(self.topic_name), record.published_at_ms, index, bodies)
            .ok_or_else(|| Error::malformed("batch"))
    }

    /// The record with only the messages that are wanted, or `None` if it has none of those.
    pub fn thin(self, record: Record, wanted: impl Fn(Sequence) -> Keep) -> Result<Option<Record>> {
        if record.is_gap() {
            return Ok(None);
        }
        let (runs, index) = self.open_index(&record)?;
        let kept = thinning::narrow(&runs, wanted);
        if kept.is_empty() || kept == runs {
            return Ok((kept == runs).then_some(record));
        }
        let bodies = self.open_part(&record, Part::Whole)?;
        let all = self.batch(&record, record.first_sequence, index, bodies)?;
        let (mut index, mut bodies) = (Index::new(all.index.stamp), Vec::new());
        let mut thinning = Thinning::default();
        for run in &kept {
            index.extend_from(&all.index, run.places());
            bodies.extend_from_slice(all.framed_bodies(run.places()));
            if run.keep == Keep::ForDeadLetters {
                thinning.dead += run.places().len() as u32;
                thinning.dead_bytes += all.framed_bodies(run.places()).len() as u32;
            }
        }
        thinning.freed = record.count - index.metas.len() as u32;
        let index = [thinning::encode(record.first_sequence, &kept), index.encode()].concat();
        if thinning.freed + thinning.dead == record.count {
            thinning.dead_bytes = (index.len() + bodies.len() + 2 * OVERHEAD_BYTES) as u32;
        }
        Ok(Some(self.seal_into(Record { thinning, ..record }, &index, &bodies)))
    }
}

fn part_of(index: &Index, run: &Run) -> Index {
    let mut part = Index::new(index.stamp);
    part.extend_from(index, run.places());
    part
}
