//! A webhook's delivery log, and its test requests.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Error, ErrorKind, Message, RawJson, Result};
use crate::payload::JSON_TYPE;

const TEST_EVENT_TYPE: &str = "penstock.test";
const TEST_PAYLOAD_BYTES: usize = 64 << 10;

/// One try at sending a message to a webhook.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Attempt {
    /// The message's id. A test request has one that names no stored message.
    pub message_id: String,
    /// The message's event type.
    pub event_type: Option<String>,
    /// The message's key.
    pub key: Option<String>,
    /// When it ended.
    #[cfg_attr(feature = "schemas", schemars(with = "crate::schemas::Time"))]
    pub at: Timestamp,
    /// Which attempt it was, from 1. One that cost nothing has the same number as the next.
    pub attempt: u32,
    /// Whether it succeeded.
    pub ok: bool,
    /// The reply's status, if there was a reply.
    pub status: Option<u16>,
    /// How long it took.
    pub duration_ms: u64,
    /// Why it failed.
    pub error: Option<String>,
    /// The first KiB of the reply's body, if there was a reply.
    pub reply: Option<String>,
    /// Whether it was a test request.
    pub test: bool,
}

/// Which attempts to list: those that pass every test that is set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AttemptFilter {
    /// Those at or after this time.
    pub since: Option<Timestamp>,
    /// Those before this time.
    pub until: Option<Timestamp>,
    /// Those of the message with this id.
    pub message: Option<String>,
    /// Those that succeeded, or those that failed.
    pub ok: Option<bool>,
}

impl AttemptFilter {
    setters!(
        since: Timestamp => Some,
        until: Timestamp => Some,
        message: impl Into<String> => Some,
        ok: bool => Some,
    );
}

/// What a test request carries.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WebhookTest {
    /// Its event type: `penstock.test` by default.
    pub event_type: Option<String>,
    /// Its payload, of up to 64 KiB: `{"test":true}` by default.
    pub payload: Option<RawJson>,
}

impl WebhookTest {
    setters!(event_type: impl Into<String> => Some, payload: RawJson => Some);

    /// The message that it stands for.
    #[doc(hidden)]
    pub fn to_message(&self) -> Result<Message> {
        let payload = self.payload.as_ref().map_or(r#"{"test":true}"#, RawJson::text);
        if payload.len() > TEST_PAYLOAD_BYTES {
            let detail =
                format!("a test's payload is {} bytes; the limit is 64 KiB", payload.len());
            return Err(Error::new(ErrorKind::TooLarge, detail));
        }
        let message = Message::bytes(payload.to_owned(), JSON_TYPE)?
            .event_type(self.event_type.as_deref().unwrap_or(TEST_EVENT_TYPE));
        message.validate(TEST_PAYLOAD_BYTES)?;
        Ok(message)
    }
}
