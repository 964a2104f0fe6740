//! Which old messages are still needed.
//!
//! It goes by what is stored, so that no crash can bring a need back. A need can only end, unless a
//! lane begins in the past.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use penstock_core::api::TopicSettings;
use penstock_core::delivery::{LaneId, LiveCounts, Sequence, live_runs};
use penstock_core::units::millis;
use roaring::RoaringTreemap;

use crate::base::error::{Error, Result};
use crate::base::keyspace::{self, LaneRecord, last_numbers};
use crate::base::message::{Indexed, Keep};
use crate::dead_letters::read_groups;
use crate::runtime::partition::{CommitQueue, Machine, Partition};
use crate::runtime::topic::Topic;

/// How many ledger pages are read at once.
const PAGES_PER_READ: usize = 64;

/// The first message that may have an idempotency key to remember, since the log is where those are.
pub(super) async fn idempotency_floor(topic: &Topic, partition: u16) -> Sequence {
    let TopicSettings { retention, dedup_window, .. } = topic.config().record.settings;
    if dedup_window <= retention || topic.is_deleted() {
        return Sequence::MAX;
    }
    topic.tail.lock().await.dedup.floor(partition)
}

/// The first message that a stored dead letter needs.
pub(super) async fn first_dead_letter(partition: &Partition) -> Result<Sequence> {
    let Partition { log, number, .. } = partition;
    let groups = read_groups(&log.services, keyspace::groups_of(partition.id())).await?;
    let mut first = Sequence::MAX;
    for lane in BTreeSet::from_iter(groups.iter().map(|(_, group)| group.cause.lane)) {
        let mut keys = keyspace::dead_letters(lane, log.id).and(*number).all();
        for (key, _) in log.services.scan(&mut keys, 1).await? {
            first = first.min(keyspace::dead_letter_id(&key).position.sequence);
        }
    }
    Ok(first)
}

/// The needed messages among some sequences of a partition.
#[derive(Default)]
pub(super) struct Needs {
    pub retained: RoaringTreemap,
    /// Those of `retained`, and those that only dead letters need.
    pub all: RoaringTreemap,
}

impl Needs {
    pub fn keep(&self, sequence: Sequence) -> Keep {
        if self.retained.contains(sequence) {
            Keep::Retained
        } else if self.all.contains(sequence) {
            Keep::ForDeadLetters
        } else {
            Keep::Nothing
        }
    }

    fn add(&mut self, sequences: Range<Sequence>, keep: Keep) {
        if keep == Keep::Retained {
            self.retained.insert_range(sequences.clone());
        }
        self.all.insert_range(sequences);
    }
}

/// What is cheap to learn of the needs of some sequences. While it is the same, they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Outline {
    live: LiveCounts,
    orphaned_dead_letters: u64,
    idempotency_floor: Sequence,
    unrouted_from: Sequence,
}

/// One partition, as a pass of retention found it.
pub(super) struct Holder {
    pub topic: Arc<Topic>,
    pub partition: Arc<Partition>,
    /// The subscriptions that had a lane awake, or a dead letter.
    subscriptions: BTreeSet<LaneId>,
    /// How many dead letters belong to subscriptions that are gone.
    orphaned_dead_letters: u64,
    idempotency_floor: Sequence,
}

impl Holder {
    pub async fn of(
        topic: &Arc<Topic>,
        partition: Arc<Partition>,
        commits: &CommitQueue,
    ) -> Result<Self> {
        let mut subscriptions = BTreeSet::from_iter(partition.awake_lanes().iter().map(|it| it.id));
        flush(&partition, commits).await?;
        let mut groups =
            read_groups(&topic.log.services, keyspace::groups_of(partition.id())).await?;
        subscriptions.extend(groups.iter().map(|(_, group)| group.cause.lane));
        groups.retain(|(_, group)| !partition.lanes.contains(group.cause.lane));
        Ok(Self {
            topic: Arc::clone(topic),
            subscriptions,
            orphaned_dead_letters: groups.iter().map(|(_, group)| group.count).sum(),
            idempotency_floor: idempotency_floor(topic, partition.number).await,
            partition,
        })
    }

    pub fn outline(&self, sequences: &Range<Sequence>) -> Outline {
        let look = |machine: &Machine| (machine.live_counts(sequences), machine.unrouted_from());
        let (live, unrouted_from) = self.partition.peek(look);
        Outline {
            live,
            orphaned_dead_letters: self.orphaned_dead_letters,
            idempotency_floor: self.idempotency_floor.clamp(sequences.start, sequences.end),
            unrouted_from: unrouted_from.clamp(sequences.start, sequences.end),
        }
    }

    pub async fn needs(&self, sequences: &Range<Sequence>, commits: &CommitQueue) -> Result<Needs> {
        let mut needs = Needs::default();
        // The order matters: a need passes from routing to a ledger, and from there to an orphan.
        self.add_ledgers(sequences, commits, &mut needs).await?;
        self.add_orphans(sequences, commits, &mut needs).await?;
        self.add_idempotency_keys(sequences, &mut needs).await?;
        self.partition.ensure_open()?;
        for set in [&mut needs.retained, &mut needs.all] {
            set.remove_range(..sequences.start);
            set.remove_range(sequences.end..);
        }
        Ok(needs)
    }

    async fn add_ledgers(
        &self,
        sequences: &Range<Sequence>,
        commits: &CommitQueue,
        needs: &mut Needs,
    ) -> Result<()> {
        let Partition { log, number, .. } = &*self.partition;
        // A deleted topic's backlog is dropped in memory only.
        let is_deleted = self.topic.is_deleted();
        let look = |machine: &Machine| {
            (machine.unrouted_from(), machine.pages_that_may_be_live(sequences))
        };
        let (unrouted_from, pages) = self.partition.peek(look);
        needs.add(unrouted_from.max(sequences.start)..sequences.end, Keep::Retained);
        flush(&self.partition, commits).await?;
        for pages in pages.chunks(PAGES_PER_READ) {
            let keys = pages
                .iter()
                .map(|(lane, page)| LaneRecord::LivePage.of_page(log.id, *number, *lane, *page));
            for ((_, page), stored) in pages.iter().zip(log.services.get(keys.collect()).await?) {
                let Some(stored) = stored else { continue };
                for (run, is_unsettled) in
                    live_runs(*page, &stored).map_err(|_| Error::malformed("page"))?
                {
                    if !is_unsettled {
                        needs.add(run, Keep::ForDeadLetters);
                    } else if !is_deleted {
                        needs.add(run, Keep::Retained);
                    }
                }
            }
        }
        Ok(())
    }

    /// A deleted subscription has no ledger, so its dead letters themselves are read.
    async fn add_orphans(
        &self,
        sequences: &Range<Sequence>,
        commits: &CommitQueue,
        needs: &mut Needs,
    ) -> Result<()> {
        let Partition { log, number, .. } = &*self.partition;
        let mut gone = self.subscriptions.clone();
        gone.retain(|lane| !self.partition.lanes.contains(*lane));
        if !gone.is_empty() {
            flush(&self.partition, commits).await?;
        }
        for lane in gone {
            let keys = keyspace::dead_letters(lane, log.id).and(*number).between(sequences.clone());
            let add = |key: &[u8], _| {
                needs.all.extend(last_numbers::<1>(key));
                Ok(())
            };
            log.services.scan_all(keys, add).await?;
        }
        Ok(())
    }

    async fn add_idempotency_keys(
        &self,
        sequences: &Range<Sequence>,
        needs: &mut Needs,
    ) -> Result<()> {
        let Partition { log, number, .. } = &*self.partition;
        let window = millis(self.topic.config().record.settings.dedup_window);
        let since = log.services.clock.now().saturating_sub(window);
        let mut unread = self.idempotency_floor.max(sequences.start)..sequences.end;
        while !unread.is_empty() {
            let batches = log.indexes(*number, unread.clone()).await?;
            unread.start = batches.last().map_or(unread.end, Indexed::end);
            for batch in batches.iter().filter(|batch| batch.index.stamp.at >= since) {
                let keyed = batch
                    .index
                    .idempotency
                    .iter()
                    .map(|(place, _)| batch.first + u64::from(*place));
                needs.retained.extend(keyed.clone());
                needs.all.extend(keyed);
            }
        }
        Ok(())
    }
}

async fn flush(partition: &Partition, commits: &CommitQueue) -> Result<()> {
    if partition.is_stored() { Ok(()) } else { commits.flush().await }
}
