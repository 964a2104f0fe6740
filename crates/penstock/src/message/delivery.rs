//! A message on lease to a worker.

use std::ops::Deref;

use super::StoredMessage;
use crate::ids::Receipt;

/// A message on lease to a worker. It derefs to the [`StoredMessage`].
#[derive(Debug, Clone)]
pub struct Delivery {
    pub(crate) message: StoredMessage,
    pub(crate) token: u64,
    pub(crate) attempt: u32,
}

impl Delivery {
    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// What acks, nacks, extends or releases this delivery, until its lease ends.
    pub fn receipt(&self) -> String {
        self.lease().text()
    }

    /// The `webhook-id` of a request that carries only this delivery.
    #[cfg(feature = "webhooks")]
    pub(crate) fn webhook_id(&self) -> String {
        self.id()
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
