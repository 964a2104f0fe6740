//! The idempotency keys of a topic's last `dedup_window`.
//!
//! The log is their durable home. This index is built from its tail when a key is first used, and
//! lives in spill maps, which move to temporary files when they are large.

use penstock_core::delivery::{Millis, Sequence};
use penstock_core::spill_map::SpillMap;
use penstock_core::units::millis;
use serde::{Deserialize, Serialize};

use super::Topic;
use crate::base::error::{Error, Result};
use crate::base::message::{Batch, Index};
use crate::base::records::{pack, unpack};
use crate::base::spill::Spill;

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
    /// Indexes whatever the log has that this lacks.
    pub async fn catch_up(&mut self, topic: &Topic) -> Result<()> {
        let log = &topic.log;
        let window = millis(topic.config().record.settings.dedup_window);
        let heads: Vec<_> =
            topic.extent.lock().partitions.iter().map(|it| it.sequences.end).collect();
        self.built.take_if(|built| built.window != window);
        let built = self.built.get_or_insert_with(|| Built {
            window,
            spill: log.services.spill.clone(),
            indexed: vec![0; heads.len()],
            buckets: Vec::new(),
        });
        for (partition, head) in (0..).zip(heads) {
            if built.indexed[usize::from(partition)] == head || topic.partition(partition).is_none()
            {
                continue;
            }
            let since = log.services.clock.cautious_ms().saturating_sub(window);
            let mut next =
                log.seek(partition, since).await?.max(built.indexed[usize::from(partition)]);
            while next < head {
                let records = log.indexes(partition, next..head).await?;
                next = records.last().map_or(head, |it| it.first + it.index.metas.len() as u64);
                for record in records {
                    built.insert(partition, record.first, record.published_at_ms, &record.index);
                }
            }
            built.indexed[usize::from(partition)] = head;
        }
        Ok(())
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

    /// For each partition, the first message whose idempotency key must still be remembered.
    pub fn floors(&self) -> Vec<Sequence> {
        let Some(built) = &self.built else { return Vec::new() };
        let floor = |(partition, head): (usize, &Sequence)| {
            built.buckets.iter().map(|it| it.floors[partition]).fold(*head, Sequence::min)
        };
        built.indexed.iter().enumerate().map(floor).collect()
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
