//! Reading messages by their sequences.

use std::sync::Arc;

use penstock_core::delivery::Sequence;

use super::TopicLog;
use crate::base::error::{Error, Result};
use crate::base::message::{Batch, StoredMessage};

/// Reads messages one by one, and cheaply when they are near each other.
pub(crate) struct MessageReader<'a> {
    log: &'a Arc<TopicLog>,
    partition: u16,
    batches: Vec<Arc<Batch>>,
}

impl<'a> MessageReader<'a> {
    pub(super) fn new(log: &'a Arc<TopicLog>, partition: u16) -> Self {
        Self { log, partition, batches: Vec::new() }
    }

    /// A message that came with an earlier read.
    pub fn find(&self, sequence: Sequence) -> Option<StoredMessage> {
        let place = self.batches.partition_point(|batch| batch.sequences().end <= sequence);
        let batch = self.batches.get(place).filter(|batch| batch.first <= sequence)?;
        Some(StoredMessage::new(batch, sequence))
    }

    /// Reads the first of some messages, which the log must have. The others are those that will be
    /// asked for next, so that some of them come in the same read.
    pub async fn get(&mut self, sequences: &[Sequence]) -> Result<StoredMessage> {
        const NEAR: u64 = 64;
        let sequence = sequences[0];
        if let Some(message) = self.find(sequence) {
            return Ok(message);
        }
        let mut last = sequence;
        for &next in sequences.iter().take(2048) {
            if !(sequence..=last + NEAR).contains(&next) {
                break;
            }
            last = last.max(next);
        }
        let scattered = if last == sequence { self.uncached_in_order(sequences) } else { &[] };
        let read = if scattered.len() > 1 {
            self.log.scattered_batches(self.partition, scattered.to_vec()).await
        } else {
            self.log.batches(self.partition, sequence..last + 1).await
        };
        self.batches = match read {
            // The damage may be in a batch that was only read along with it.
            Err(Error::Damaged(_)) if last > sequence || scattered.len() > 1 => {
                self.log.batches(self.partition, sequence..sequence + 1).await?
            }
            read => read?,
        };
        self.find(sequence).ok_or_else(|| {
            let (name, partition) = (&self.log.name, self.partition);
            Error::Damaged(format!(
                "topic {name} has no message {sequence} in partition {partition}"
            ))
        })
    }

    /// The first of some sequences, as far as they rise and the cache lacks them.
    fn uncached_in_order<'s>(&self, sequences: &'s [Sequence]) -> &'s [Sequence] {
        const MOST: usize = 64;
        let cache = &self.log.services.cache;
        let is_next = |place: &usize| {
            (*place == 0 || sequences[place - 1] < sequences[*place])
                && cache.get(self.log.position(self.partition, sequences[*place])).is_none()
        };
        &sequences[..(0..sequences.len().min(MOST)).take_while(is_next).count()]
    }
}
