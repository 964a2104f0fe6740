//! Reading a whole message, as `tail --json` and `consume --json` write it or a batch request has it.

use std::collections::BTreeMap;
use std::sync::Once;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use penstock_client::{Message, Timestamp};
use penstock_core::limits::{self, quote};
use penstock_core::trace_context::LIST_BYTES;
use penstock_core::units::parse_duration;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::failure::{Failure, Outcome};
use crate::output;

const FORM: &str =
    "--messages reads what `penstock tail --json` writes; for bare payloads, leave it out";
/// What the bus says of a message that it has stored. A new message gets its own.
const ASSIGNED: [&str; 7] =
    ["id", "topic", "partition", "sequence", "published_at", "expires_at", "trace_id"];

/// How long the text of a message can be, with a payload of this size in base64 and every character
/// of its headers and labels escaped.
pub fn most_bytes(payload_bytes: usize) -> usize {
    payload_bytes.div_ceil(3) * 4
        + 6 * (limits::HEADER_BYTES
            + limits::ATTRIBUTE_BYTES
            + 8 * limits::LABEL_BYTES
            + 2 * LIST_BYTES)
}

pub fn read(json: &RawValue) -> Outcome<Message> {
    let fields = serde_json::from_str(json.get());
    let mut fields =
        Fields(fields.map_err(|_| Failure::new("a message must be an object").hint(FORM))?);
    let mut message = fields.take_payload()?;
    message.key = fields.take("key")?;
    message.event_type = fields.take("event_type")?;
    message.headers = fields.take_headers()?;
    message.traceparent = fields.take("traceparent")?;
    message.tracestate = fields.take("tracestate")?;
    message.baggage = fields.take("baggage")?;
    message.idempotency_key = fields.take("idempotency_key")?;
    message.ttl = fields.take_duration("ttl")?;
    message.delay = fields.take_duration("delay")?;
    message.deliver_at = fields.take::<Timestamp>("deliver_at")?;
    fields.check_rest()?;
    Ok(message)
}

/// Says, once, that a message which was to expire will not.
pub fn warn_if_expiry_is_lost(json: &RawValue, message: &Message) {
    #[derive(serde::Deserialize)]
    struct Expiry {
        expires_at: Option<Timestamp>,
    }

    static WARNED: Once = Once::new();
    let had_expiry =
        || serde_json::from_str(json.get()).is_ok_and(|it: Expiry| it.expires_at.is_some());
    if message.ttl.is_none() && !WARNED.is_completed() && had_expiry() {
        let warning = "expires_at is not carried over; --ttl gives the messages a new expiry";
        WARNED.call_once(|| output::warn(warning));
    }
}

/// The fields that have not been read yet.
struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl Fields<'_> {
    /// A field that is null counts as missing.
    fn take<T: DeserializeOwned>(&mut self, name: &str) -> Outcome<Option<T>> {
        self.0.remove(name).map_or(Ok(None), |json| parse(json).map_err(|it| it.at(name)))
    }

    fn take_duration(&mut self, name: &str) -> Outcome<Option<Duration>> {
        let duration = self.take::<String>(name)?.map(|text| parse_duration(&text));
        duration.transpose().map_err(|error| Failure::new(error).at(name))
    }

    fn take_headers(&mut self) -> Outcome<Vec<(String, String)>> {
        let headers = self.take::<BTreeMap<String, Box<RawValue>>>("headers")?;
        let header = |(name, value): (String, Box<RawValue>)| {
            let value =
                parse(&value).map_err(|it| it.at(format_args!("header {}", quote(&name))))?;
            Ok((name, value))
        };
        headers.into_iter().flatten().map(header).collect()
    }

    fn take_payload(&mut self) -> Outcome<Message> {
        let content_type = self.take::<String>("content_type")?;
        let encoded = self.take::<String>("payload_base64")?;
        // `null` is a payload like any other, unless there is a `payload_base64`.
        let payload = self.0.remove("payload").filter(|it| encoded.is_none() || it.get() != "null");
        match (payload, encoded) {
            (Some(json), None) => {
                let Some(content_type) = content_type else { return Ok(Message::raw_json(json)) };
                let message = Message::event_data(json.get().to_owned(), &content_type)?;
                if !message.is_json() {
                    return Err(Failure::new(format!(
                        "payload is JSON; for the content_type {}, use payload_base64",
                        quote(&content_type)
                    )));
                }
                Ok(message)
            }
            (None, Some(text)) => {
                let bytes = BASE64_STANDARD.decode(text);
                let bytes = bytes.map_err(|error| Failure::new(error).at("payload_base64"))?;
                let content_type = content_type.as_deref().unwrap_or("application/octet-stream");
                Ok(Message::bytes(bytes, content_type)?)
            }
            (Some(_), Some(_)) => Err(Failure::new("it has both payload and payload_base64")),
            (None, None) => Err(Failure::new("it has no payload or payload_base64").hint(FORM)),
        }
    }

    /// Refuses an unknown field, since a misspelt `key` would lose the order. What a bus wrote is
    /// let through, since deliveries and later releases have more fields.
    fn check_rest(&self) -> Outcome {
        let is_from_a_bus = ["id", "published_at"].iter().all(|name| self.0.contains_key(*name));
        match self.0.keys().find(|name| !ASSIGNED.contains(&name.as_str())) {
            Some(name) if !is_from_a_bus => {
                Err(Failure::new(format!("a message has no field {}", quote(name))).hint(FORM))
            }
            _ => Ok(()),
        }
    }
}

fn parse<T: DeserializeOwned>(json: &RawValue) -> Outcome<T> {
    serde_json::from_str(json.get()).map_err(|error| {
        // The parser's position is within the field, and would be taken for the file's.
        let text = error.to_string();
        let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
        Failure::new(output::excerpt(cause))
    })
}
