//! The idempotency keys of a topic's last `dedup_window`.
//!
//! The log is their durable home. This index is built from a partition's tail when a key is first
//! used there, and lives in spill maps, which move to temporary files when they are large.

use penstock_core::delivery::{Millis, Sequence};
use penstock_core::spill_map::SpillMap;
use penstock_core::units::millis;
use serde::{Deserialize, Serialize};

use super::Topic;
use crate::base::error::{Error, Result};
use crate::base::message::{Batch, Index, Indexed};
use crate::base::records::{pack, unpack};
use crate::base::spill::Spill;

/// About how many messages one step of indexing reads. Publishes to the topic wait for a step.
const STEP_MESSAGES: u64 = 8192;
/// A step also makes up for what was appended since the last, or it might never catch up. This is
/// more than one group of publishes can hold.
const MOST_GROWTH: u64 = 1 << 18;

/// Where a message was stored.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Placed {
    pub partition: u16,
    pub sequence: Sequence,
    pub published_at_ms: u64,
    pub duplicate: bool,
}

#[derive(Default)]
pub(crate) struct Dedup {
    built: Option<Built>,
}

struct Built {
    window: Millis,
    spill: Spill,
    /// For each partition, the next sequence to index.
    indexed: Vec<Sequence>,
    /// Each partition's head at the last step.
    heads: Vec<Sequence>,
    /// Oldest first. Each spans a window, and is dropped whole.
    buckets: Vec<Bucket>,
}

struct Bucket {
    keys: Box<dyn SpillMap>,
    first_at: Millis,
    last_at: Millis,
    /// For each partition, the first sequence that has a key here.
    floors: Vec<Sequence>,
}

/// A key's partition, sequence, publish time and monotonic time.
type KeyLocation = (u16, Sequence, u64, Millis);

impl Dedup {
    /// Takes one step towards indexing all that the log has in the wanted partitions. Returns those
    /// of them that are still behind, whose keys must not be looked up yet.
    pub async fn index_some(
        &mut self,
        topic: &Topic,
        is_wanted: impl Fn(u16) -> bool,
    ) -> Result<Vec<u16>> {
        let log = &topic.log;
        let window = millis(topic.config().record.settings.dedup_window);
        let extents = topic.extent.lock().partitions.clone();
        let heads: Vec<_> = extents.iter().map(|it| it.sequences.end).collect();
        self.built.take_if(|built| built.window != window);
        let built = self.built.get_or_insert_with(|| Built {
            window,
            spill: log.services.spill.clone(),
            indexed: vec![0; heads.len()],
            heads: heads.clone(),
            buckets: Vec::new(),
        });
        let mut behind = Vec::new();
        let mut left = STEP_MESSAGES;
        for (partition, head) in (0..).zip(heads) {
            let indexed = built.indexed[usize::from(partition)];
            if indexed == head || !topic.runs(partition) || !is_wanted(partition) {
                continue;
            }
            if left == 0 {
                behind.push(partition);
                continue;
            }
            let since = log.services.clock.now().saturating_sub(window);
            let extent = &extents[usize::from(partition)];
            let first = log.first_since(partition, extent, indexed, since).await?;
            let last_head = std::mem::replace(&mut built.heads[usize::from(partition)], head);
            let growth = head.saturating_sub(last_head).min(MOST_GROWTH);
            let end = head.min(first + left + growth);
            let mut next = first;
            while next < end {
                let records = log.indexes(partition, next..end).await?;
                next = records.last().map_or(end, Indexed::end);
                for record in records {
                    built.insert(partition, record.first, record.published_at_ms, &record.index);
                }
            }
            built.indexed[usize::from(partition)] = next;
            left = left.saturating_sub(next - first);
            if next < head {
                behind.push(partition);
            }
        }
        Ok(behind)
    }

    pub fn appended(&mut self, batch: &Batch) {
        if let Some(built) = &mut self.built
            && built.indexed[usize::from(batch.partition)] == batch.first
        {
            built.insert(batch.partition, batch.first, batch.published_at_ms, &batch.index);
        }
    }

    /// Where a key was stored, if that was inside the window.
    pub fn find(&mut self, hash: u128, now: Millis) -> Option<Placed> {
        let built = self.built.as_mut().filter(|built| built.window > 0)?;
        built.buckets.iter_mut().rev().find_map(|bucket| {
            let entry: KeyLocation = unpack("key", &bucket.keys.get(hash)?).ok()?;
            let (partition, sequence, published_at_ms, at) = entry;
            let placed = Placed { partition, sequence, published_at_ms, duplicate: true };
            (now <= at + built.window).then_some(placed)
        })
    }

    /// Fails if a key may have been missed. The next use builds the index again.
    pub fn check(&mut self) -> Result<()> {
        let is_broken = |built: &mut Built| built.buckets.iter().any(|it| it.keys.is_broken());
        match self.built.take_if(is_broken) {
            Some(_) => {
                Err(Error::unavailable("cannot read the temporary file of idempotency keys"))
            }
            None => Ok(()),
        }
    }

    pub fn expire(&mut self, now: Millis) {
        if let Some(built) = &mut self.built {
            built.buckets.retain(|bucket| now <= bucket.last_at + built.window);
        }
    }

    /// A partition's first message that has an idempotency key to remember, or is not indexed yet.
    pub fn floor(&self, partition: u16) -> Sequence {
        let Some(built) = &self.built else { return 0 };
        let floors = built.buckets.iter().map(|it| it.floors[usize::from(partition)]);
        floors.fold(built.indexed[usize::from(partition)], Sequence::min)
    }
}

impl Built {
    fn insert(&mut self, partition: u16, first: Sequence, published_at_ms: u64, index: &Index) {
        self.indexed[usize::from(partition)] = first + index.metas.len() as u64;
        if index.idempotency.is_empty() || self.window == 0 {
            return;
        }
        // A short window would otherwise make buckets faster than they are expired.
        let span = self.window.max(1000);
        let at = index.stamp.at;
        if self.buckets.last().is_none_or(|newest| at > newest.first_at + span) {
            let floors = vec![Sequence::MAX; self.indexed.len()];
            let keys = self.spill.new_map();
            self.buckets.push(Bucket { keys, first_at: at, last_at: at, floors });
        }
        let Some(newest) = self.buckets.last_mut() else { return };
        newest.last_at = newest.last_at.max(at);
        let floor = &mut newest.floors[usize::from(partition)];
        *floor = first.min(*floor);
        for (place, hash) in &index.idempotency {
            let entry: KeyLocation = (partition, first + u64::from(*place), published_at_ms, at);
            newest.keys.put(*hash, &pack(&entry));
        }
    }
}
