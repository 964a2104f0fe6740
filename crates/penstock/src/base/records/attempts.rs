//! What is kept of a webhook's requests.

use penstock_core::delivery::Millis;
use serde::{Deserialize, Serialize};

use crate::base::ids::MessageId;

/// A request in a delivery log. A stored value is a list of these, sealed.
#[derive(Serialize, Deserialize)]
pub(crate) struct RequestRecord {
    pub is_test: bool,
    pub status: Option<u16>,
    pub duration_ms: u64,
    /// `None` if it succeeded.
    pub error: Option<String>,
    pub reply: Option<String>,
    pub messages: Vec<AttemptRecord>,
}

/// One of the messages that a request carried.
#[derive(Serialize, Deserialize)]
pub(crate) struct AttemptRecord {
    /// It has the time at which the request ended, and no other attempt has it.
    pub number: u64,
    pub id: MessageId,
    pub attempt: u32,
    pub key: Option<String>,
    pub event_type: Option<String>,
}

impl RequestRecord {
    /// Drops the words that may quote a message.
    pub fn forget_reply(&mut self) {
        self.reply = None;
        if let Some((error, status)) = self.error.as_mut().zip(self.status) {
            *error = format!("HTTP {status}");
        }
    }
}

/// A run of failed requests. It is not removed when a success ends it, since the counts show that.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct StreakRecord {
    pub began_at: Millis,
    pub last_failed_at: Millis,
}
