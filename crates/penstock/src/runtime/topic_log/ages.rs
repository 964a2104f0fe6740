//! Messages' ages, and finding messages by them.
//!
//! Ages go by the monotonic stamps in the sealed indexes, so that no step of the wall clock makes a
//! message look older or younger. The store's search by wall time only gives the first guess.

use std::ops::Range;

use penstock_core::delivery::{Millis, Sequence};

use super::TopicLog;
use crate::base::error::{Error, Result};
use crate::base::message::Index;
use crate::store::{Part, PartitionExtent};

/// When a message was published, and when it is due.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Timing {
    pub published_ms: u64,
    /// The wall time at which its delay ends, or else that of its publishing.
    pub due_ms: u64,
    /// The monotonic time at which its delay ends, or 0.
    pub not_before: Millis,
}

impl Timing {
    fn of(index: &Index, place: u64, published_ms: u64) -> Option<Self> {
        let not_before = index.metas.get(place as usize)?.not_before;
        let due_ms = published_ms.saturating_add(not_before.saturating_sub(index.stamp.at));
        Some(Self { published_ms, due_ms, not_before })
    }
}

impl TopicLog {
    /// The timings of the first of some ascending sequences, and of as many more as one read gives.
    /// A message that is not retained has `None`.
    pub async fn timings(
        &self,
        partition: u16,
        sequences: &[Sequence],
    ) -> Result<Vec<Option<Timing>>> {
        let cached = sequences.iter().map_while(|at| {
            let batch = self.services.cache.get(self.position(partition, *at))?;
            Some(Timing::of(&batch.index, at - batch.first, batch.published_at_ms))
        });
        let cached = Vec::from_iter(cached);
        let (true, Some(first), Some(last)) =
            (cached.is_empty(), sequences.first(), sequences.last())
        else {
            return Ok(cached);
        };
        let records = match self.indexes(partition, *first..last + 1).await {
            // The stats must still be readable, and the store has the time outside the sealed index.
            Err(Error::Damaged(_)) => {
                let records = self.read(partition, *first..first + 1, Part::Index).await?;
                let undelayed = |ms| Timing { published_ms: ms, due_ms: ms, not_before: 0 };
                return Ok(vec![records.first().map(|record| undelayed(record.published_at_ms))]);
            }
            records => records?,
        };
        let end = records.last().map_or(last + 1, |record| record.end().max(first + 1));
        let timing = |at: &Sequence| {
            let record = records.get(records.partition_point(|record| record.end() <= *at))?;
            Timing::of(&record.index, at.checked_sub(record.first)?, record.published_at_ms)
        };
        Ok(sequences.iter().take_while(|at| **at < end).map(timing).collect())
    }

    /// The first sequence from `from` on that was stamped at or after a monotonic time, or else the
    /// extent's end.
    pub async fn first_since(
        &self,
        partition: u16,
        extent: &PartitionExtent,
        from: Sequence,
        since: Millis,
    ) -> Result<Sequence> {
        let Range { start, end } = extent.sequences;
        let unknown = from.clamp(start, end)..end;
        let mut search = Search { log: self, partition, since, unknown, young_from: end };
        match search.run(extent.ordered_from).await {
            // One damaged index must not keep everything else from growing old.
            Err(Error::Damaged(_)) => search.guess().await,
            outcome => outcome.map(|()| search.young_from),
        }
    }
}

struct Search<'a> {
    log: &'a TopicLog,
    partition: u16,
    since: Millis,
    /// All before these is older, and all after them is not.
    unknown: Range<Sequence>,
    /// Only gaps lie between the end of `unknown` and this.
    young_from: Sequence,
}

impl Search<'_> {
    async fn run(&mut self, ordered_from: Sequence) -> Result<()> {
        // A start with a clock that was far ahead leaves stamps that look young, before older ones.
        self.probe(ordered_from).await?;
        // Most often nothing is that old.
        self.probe(self.unknown.start).await?;
        if !self.unknown.is_empty() {
            let guess = self.guess().await?;
            self.probe(guess.saturating_sub(1)).await?;
            self.probe(guess).await?;
        }
        while !self.unknown.is_empty() {
            self.probe(self.unknown.start.midpoint(self.unknown.end)).await?;
        }
        Ok(())
    }

    async fn guess(&self) -> Result<Sequence> {
        let clock = &self.log.services.clock;
        let since_ms = (self.since + clock.cautious_ms()).saturating_sub(clock.now());
        let found = self.log.seek(self.partition, self.unknown.start, since_ms).await?;
        Ok(found.clamp(self.unknown.start, self.unknown.end))
    }

    /// Narrows the search by the record at a sequence. A gap has no stamp, and an erase can leave
    /// one among young messages, so it says nothing of what precedes it.
    async fn probe(&mut self, sequence: Sequence) -> Result<()> {
        if !self.unknown.contains(&sequence) {
            return Ok(());
        }
        let (log, rest) = (self.log.services.log()?, sequence..self.unknown.end);
        let records = log.read(self.log.id, self.partition, rest, Part::Index, 1).await?;
        let Some((first, last)) = records.first().zip(records.last()) else {
            self.unknown.start = self.unknown.end;
            return Ok(());
        };
        let start = first.first_sequence.clamp(self.unknown.start, sequence);
        match self.log.key().stamp(last)? {
            Some(stamp) if stamp.at < self.since => {
                self.unknown.start = last.end().min(self.unknown.end);
            }
            Some(_) => (self.unknown.end, self.young_from) = (start, start),
            None => self.unknown.end = start,
        }
        Ok(())
    }
}
