//! A message on lease to a worker.

use std::ops::Deref;

use penstock_core::delivery::Replayed;

use super::StoredMessage;
use crate::base::ids::Receipt;

/// A message on lease to a worker. It derefs to the [`StoredMessage`].
#[derive(Debug, Clone)]
pub struct Delivery {
    pub(crate) message: StoredMessage,
    pub(crate) token: u64,
    pub(crate) attempt: u32,
    pub(crate) replayed: Option<Replayed>,
}

impl Delivery {
    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether a replay delivers it.
    pub fn replay(&self) -> bool {
        self.replayed.is_some()
    }

    /// What acks, nacks, extends or releases this delivery, until its lease ends.
    pub fn receipt(&self) -> String {
        self.lease().text()
    }

    /// The `webhook-id` of a request that carries only this delivery.
    #[cfg(feature = "webhooks")]
    pub(crate) fn webhook_id(&self) -> String {
        // A receiver drops ids that it has seen, so a message that it acked needs a new one.
        match self.replayed.filter(|replayed| replayed.was_acked) {
            Some(replayed) => format!("{}_p{:016x}", self.id(), replayed.lane),
            None => self.id(),
        }
    }

    pub(crate) fn lease(&self) -> Receipt {
        Receipt { position: self.position(), token: self.token }
    }
}

impl Deref for Delivery {
    type Target = StoredMessage;

    fn deref(&self) -> &StoredMessage {
        &self.message
    }
}
