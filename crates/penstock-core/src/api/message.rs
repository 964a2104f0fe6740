//! A message on its way to a topic.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::ser::{Error as _, SerializeMap};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Error, ErrorKind, Result};
use crate::limits::{self, quote};
use crate::{payload, units};

/// A message to publish. Its payload is stored and delivered byte for byte.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    payload: Bytes,
    /// `None` is `application/json`.
    content_type: Option<String>,
    /// Whether the payload is known to be valid JSON.
    is_json: bool,
    /// Messages that share a key complete in publish order.
    pub key: Option<String>,
    /// What kind of event it is, for subscriptions to select by.
    pub event_type: Option<String>,
    /// Names and values that travel with it.
    pub headers: Vec<(String, String)>,
    /// How long after publishing it is dead-lettered wherever it is still unsettled.
    pub ttl: Option<Duration>,
    /// How long it is kept back. It cannot be combined with a key.
    pub delay: Option<Duration>,
    /// Publishing the same key and idempotency key again stores nothing.
    pub idempotency_key: Option<String>,
    /// A W3C trace context to carry to its deliveries. A malformed one is ignored.
    pub traceparent: Option<String>,
}

impl Message {
    fn new(payload: Bytes, content_type: Option<String>, is_json: bool) -> Self {
        Self {
            payload,
            content_type,
            is_json,
            key: None,
            event_type: None,
            headers: Vec::new(),
            ttl: None,
            delay: None,
            idempotency_key: None,
            traceparent: None,
        }
    }

    /// A message whose payload is a value written as JSON.
    pub fn json(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        let text = serde_json::to_vec(value)
            .map_err(|error| Error::invalid(format!("the payload cannot be JSON: {error}")))?;
        Ok(Self::new(text.into(), None, true))
    }

    /// A message whose payload is JSON text that is already parsed.
    pub fn raw_json(value: &RawValue) -> Self {
        Self::new(Bytes::copy_from_slice(value.get().as_bytes()), None, true)
    }

    /// A message of any content type. With a JSON type the payload must parse, and a byte-order
    /// mark is dropped.
    pub fn bytes(payload: impl Into<Bytes>, content_type: &str) -> Result<Self> {
        let is_json = payload::is_json_type(content_type);
        let payload = if is_json { payload::checked_json(payload.into())? } else { payload.into() };
        let content_type = (content_type != payload::JSON_TYPE).then(|| content_type.to_owned());
        Ok(Self::new(payload, content_type, is_json))
    }

    setters!(
        key: impl Into<String> => Some,
        event_type: impl Into<String> => Some,
        ttl: Duration => Some,
        delay: Duration => Some,
        idempotency_key: impl Into<String> => Some,
        traceparent: impl Into<String> => Some,
    );

    /// Adds a header.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The payload.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// The payload's media type.
    pub fn content_type(&self) -> &str {
        self.content_type.as_deref().unwrap_or(payload::JSON_TYPE)
    }

    /// Whether the payload is JSON.
    pub fn is_json(&self) -> bool {
        self.is_json
    }

    /// Checks every limit that does not depend on the topic.
    #[doc(hidden)]
    pub fn validate(&self, max_payload_bytes: usize) -> Result<()> {
        let size = self.payload.len();
        if size > max_payload_bytes {
            let detail = format!("the payload is {size} bytes; the limit is {max_payload_bytes}");
            return Err(Error::new(ErrorKind::TooLarge, detail));
        }
        if self.is_json {
            payload::check_depth(&self.payload)?;
        }
        for (field, label) in [
            ("key", &self.key),
            ("event_type", &self.event_type),
            ("idempotency_key", &self.idempotency_key),
            ("content_type", &self.content_type),
        ] {
            label.as_deref().map_or(Ok(()), |label| limits::check_label(field, label))?;
        }
        // It becomes an HTTP header of a webhook.
        if let Some(text) = &self.content_type
            && !text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        {
            return Err(Error::invalid(format!("content_type {} is not plain ASCII", quote(text))));
        }
        self.validate_times()?;
        self.validate_headers()
    }

    fn validate_times(&self) -> Result<()> {
        self.ttl.map_or(Ok(()), |ttl| limits::check_positive("ttl", ttl))?;
        let Some(delay) = self.delay.filter(|delay| !delay.is_zero()) else { return Ok(()) };
        limits::check_duration("delay", delay, Duration::ZERO, limits::DURATION)?;
        if self.key.is_some() {
            return Err(Error::invalid("delay cannot go with a key, whose order it would stall"));
        }
        Ok(())
    }

    fn validate_headers(&self) -> Result<()> {
        let count = self.headers.len();
        if count > limits::HEADERS {
            return Err(Error::invalid(format!("{count} headers are over the limit of 64")));
        }
        let size: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        if size > limits::HEADER_BYTES {
            return Err(Error::invalid(format!("headers of {size} bytes are over 16 KiB")));
        }
        for (position, (name, _)) in self.headers.iter().enumerate() {
            let earlier = &self.headers[..position];
            let problem = if name.is_empty() || !name.bytes().all(limits::is_name_byte) {
                "must be one or more letters, digits, '_', '.' or '-'"
            } else if earlier.iter().any(|(other, _)| other.eq_ignore_ascii_case(name)) {
                "is given twice, ignoring case"
            } else {
                continue;
            };
            return Err(Error::invalid(format!("header name {} {problem}", quote(name))));
        }
        Ok(())
    }
}

/// Writes the message as an element of a batch request.
impl Serialize for Message {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        struct Headers<'a>(&'a [(String, String)]);
        impl Serialize for Headers<'_> {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_map(self.0.iter().map(|(name, value)| (name, value)))
            }
        }

        let mut map = to.serialize_map(None)?;
        // Space around embedded JSON would be lost.
        if self.is_json && self.payload.trim_ascii().len() == self.payload.len() {
            let raw: &RawValue = serde_json::from_slice(&self.payload).map_err(S::Error::custom)?;
            map.serialize_entry("payload", raw)?;
        } else {
            map.serialize_entry("payload_base64", &BASE64_STANDARD.encode(&self.payload))?;
        }
        let content_type = self.content_type();
        if self.content_type.is_some() || self.payload.trim_ascii().len() != self.payload.len() {
            map.serialize_entry("content_type", content_type)?;
        }
        for (field, text) in [
            ("key", &self.key),
            ("event_type", &self.event_type),
            ("idempotency_key", &self.idempotency_key),
            ("traceparent", &self.traceparent),
            ("ttl", &self.ttl.map(units::format_duration)),
            ("delay", &self.delay.map(units::format_duration)),
        ] {
            text.as_ref().map_or(Ok(()), |text| map.serialize_entry(field, text))?;
        }
        if !self.headers.is_empty() {
            map.serialize_entry("headers", &Headers(&self.headers))?;
        }
        map.end()
    }
}

/// The confirmation that a message is on disk.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Published {
    /// The message's id.
    pub id: String,
    /// Its partition.
    pub partition: u16,
    /// Its place in that partition.
    pub sequence: u64,
    /// Whether its idempotency key was seen before, so that this describes the first message.
    pub duplicate: bool,
}
