//! Finding the chosen messages of one partition, in its log and among the copies of dead letters.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use penstock_core::delivery::{KeyHash, LaneId, Meta, PAGE_LEN, Sequence};
use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::ids::{DeadLetterId, MessageId, Position};
use crate::base::keyspace;
use crate::dead_letters::{read, read_groups};
use crate::runtime::partition::Partition;
use crate::store::{Part, Record};

/// How many messages a round takes. It bounds the memory of an erase.
pub(super) const MOST_FOUND: usize = if cfg!(test) { 5000 } else { 100_000 };
/// The log is read forwards, so a search goes back through it by this many sequences at a time.
const WINDOW: u64 = MOST_FOUND as u64 / 4;
/// A search ends after this many reads of the log, so that no call to another node runs long.
const MOST_READS: usize = 1024;
/// A copy can be as large as any message.
const COPIES_PER_READ: usize = 8;

/// Which of one partition's messages are chosen.
#[derive(Serialize, Deserialize)]
pub(super) enum Choice {
    /// Each id with its sequence.
    Ids(BTreeSet<(Sequence, String)>),
    Key(KeyHash),
}

/// Each message's key, by its sequence.
pub(super) type Found = BTreeMap<Sequence, Option<KeyHash>>;

impl Choice {
    /// Finds the last of the chosen messages among some sequences, and moves their end before those.
    pub async fn find(&self, partition: &Partition, left: &mut Range<Sequence>) -> Result<Found> {
        let (mut found, until) = (Found::new(), left.end);
        let mut reads = 0;
        while !left.is_empty() && reads < MOST_READS && found.len() < MOST_FOUND {
            let window = self.last_window(left);
            left.end = window.start;
            reads += self.find_in_log(partition, window, &mut found).await?;
        }
        for lane in lanes_with_dead_letters(partition).await? {
            self.find_copies(partition, lane, left.end..until, &mut found).await?;
        }
        Ok(found)
    }

    fn has(&self, position: Position, published_at_ms: u64, meta: &Meta) -> bool {
        match self {
            Self::Key(key) => meta.key == Some(*key),
            Self::Ids(ids) => {
                ids.contains(&(position.sequence, MessageId::new(position, published_at_ms).text()))
            }
        }
    }

    /// The part of some sequences that ends with the last that may be chosen, and is searched as one.
    fn last_window(&self, sequences: &Range<Sequence>) -> Range<Sequence> {
        let end = match self {
            Self::Key(_) => sequences.end,
            Self::Ids(ids) => {
                let last = ids.range(..(sequences.end, String::new())).next_back();
                last.map_or(0, |(at, _)| at + 1).max(sequences.start)
            }
        };
        end.saturating_sub(WINDOW).max(sequences.start)..end
    }

    /// The part of some sequences that begins with the first that may be chosen, and is worth one read.
    fn narrow(&self, sequences: &Range<Sequence>) -> Range<Sequence> {
        let Self::Ids(ids) = self else { return sequences.clone() };
        let mut later = ids.range((sequences.start, String::new())..).map(|(at, _)| *at);
        let first = later.next().map_or(sequences.end, |it| it.min(sequences.end));
        let last = later.take_while(|it| *it < first + PAGE_LEN).last().unwrap_or(first);
        first..sequences.end.min(last + 1)
    }

    /// Returns how many reads it took.
    async fn find_in_log(
        &self,
        partition: &Partition,
        mut left: Range<Sequence>,
        found: &mut Found,
    ) -> Result<usize> {
        let Partition { log, number, .. } = partition;
        let mut reads = 0;
        loop {
            let wanted = self.narrow(&left);
            if wanted.is_empty() {
                return Ok(reads);
            }
            reads += 1;
            let records = log.read(*number, wanted.clone(), Part::Index).await?;
            left.start = records.last().map_or(wanted.end, Record::end).min(wanted.end);
            for record in &records {
                // These include the messages that are there only for dead letters.
                for batch in log.key().indexes(record, &wanted)? {
                    for (sequence, meta) in (batch.first..).zip(&batch.index.metas) {
                        let position = log.position(*number, sequence);
                        if wanted.contains(&sequence)
                            && self.has(position, batch.published_at_ms, meta)
                        {
                            found.insert(sequence, meta.key);
                        }
                    }
                }
            }
            // A log in memory never makes this task wait.
            tokio::task::yield_now().await;
        }
    }

    /// A dead letter from format 1 has a copy, which may have outlived its message in the log.
    async fn find_copies(
        &self,
        partition: &Partition,
        lane: LaneId,
        sequences: Range<Sequence>,
        found: &mut Found,
    ) -> Result<()> {
        let Partition { log, number, .. } = partition;
        let id = |sequence| DeadLetterId { lane, position: log.position(*number, sequence) };
        let [start, end] = [sequences.start, sequences.end].map(id).map(keyspace::dead_letter_copy);
        let mut keys = start..end;
        while !keys.is_empty() {
            for (key, _) in log.services.scan(&mut keys, COPIES_PER_READ).await? {
                let id = keyspace::dead_letter_id(&key);
                if !found.contains_key(&id.position.sequence)
                    && let Some(copy) = read::copy(log, id).await?
                    && self.has(id.position, copy.batch.published_at_ms, copy.meta())
                {
                    found.insert(id.position.sequence, copy.meta().key);
                }
            }
        }
        Ok(())
    }
}

/// The subscriptions, deleted or not, that have dead letters stored in a partition.
pub(super) async fn lanes_with_dead_letters(partition: &Partition) -> Result<BTreeSet<LaneId>> {
    let groups = read_groups(&partition.log.services, keyspace::groups_of(partition.id())).await?;
    Ok(groups.iter().map(|(_, group)| group.cause.lane).collect())
}
