//! A batch's index and bodies are sealed apart, under its topic's key.

use bytes::Bytes;

use super::Batch;
use crate::base::error::Result;
use crate::base::seal::Sealer;
use crate::store::{Epoch, Part, Record, TopicId};

/// Binds a part of a record to where and when it was written.
fn place(topic: TopicId, record: &Record, part: Part) -> [[u8; 8]; 6] {
    let Record { partition, first_sequence, count, published_at_ms, .. } = *record;
    [topic, partition.into(), first_sequence, count.into(), published_at_ms, part as u64]
        .map(u64::to_le_bytes)
}

pub(crate) fn seal_batch(sealer: &Sealer, batch: &Batch, epoch: Epoch) -> Record {
    let mut record = Record {
        partition: batch.partition,
        epoch,
        first_sequence: batch.first,
        count: batch.len() as u32,
        published_at_ms: batch.published_at_ms,
        index: Bytes::new(),
        bodies: Bytes::new(),
    };
    let seal = |part, plain| sealer.seal(place(batch.topic, &record, part).as_flattened(), plain);
    let index = batch.index.encode();
    let (index, bodies) = (seal(Part::Index, &index), seal(Part::Whole, &batch.bodies));
    (record.index, record.bodies) = (index.into(), bodies.into());
    record
}

pub(crate) fn open_part(
    sealer: &Sealer,
    topic: TopicId,
    record: &Record,
    part: Part,
) -> Result<Vec<u8>> {
    let sealed = if part == Part::Index { &record.index } else { &record.bodies };
    sealer.open(place(topic, record, part).as_flattened(), &sealed[..])
}
