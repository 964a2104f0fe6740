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
    /// asked for next, so that the ones close by come in the same read.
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
        self.batches = match self.log.batches(self.partition, sequence..last + 1).await {
            // The damage may be in a batch that was only read along with it.
            Err(Error::Damaged(_)) if last > sequence => {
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
}
