//! A message on lease to a worker.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use penstock_core::api::RawJson;
use penstock_core::delivery::Replayed;

use super::StoredMessage;
use crate::base::clock::timestamp;
use crate::base::ids::Receipt;

/// When some leases run out. They share its text, which is slow to write.
#[derive(Debug)]
pub(crate) struct LeaseEnd {
    at_ms: u64,
    text: OnceLock<String>,
}

impl LeaseEnd {
    pub fn at(at_ms: u64) -> Arc<Self> {
        Arc::new(Self { at_ms, text: OnceLock::new() })
    }

    pub(super) fn text(&self) -> &str {
        self.text.get_or_init(|| format!("{:.3}", timestamp(self.at_ms)))
    }
}

/// A message on lease to a worker. It derefs to the [`StoredMessage`].
#[derive(Debug, Clone)]
pub struct Delivery {
    pub(crate) message: StoredMessage,
    pub(crate) token: u64,
    pub(crate) attempt: u32,
    pub(crate) replayed: Option<Replayed>,
    pub(crate) lease_end: Arc<LeaseEnd>,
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

    /// When its lease runs out, unless it is extended. The bus may be a moment later, and never earlier.
    pub fn lease_expires_at(&self) -> Timestamp {
        timestamp(self.lease_end.at_ms)
    }

    /// The result that a direct or indirect prerequisite gave with its ack of this message.
    pub fn result(&self, prerequisite: &str) -> Option<&RawJson> {
        self.message.results.as_ref()?.get(prerequisite)
    }

    /// All such results, with their subscriptions' names.
    pub fn results(&self) -> impl Iterator<Item = (&str, &RawJson)> {
        let results = self.message.results.iter().flat_map(|results| results.iter());
        results.map(|(name, result)| (name.as_str(), result))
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
