//! The flags that give each message its key, event type, headers and times.

use std::time::Duration;

use penstock_client::{Message, Timestamp};
use penstock_core::limits;
use penstock_core::trace_context::{LIST_BYTES, entries_within, is_traceparent};
use serde_json::value::RawValue;

use crate::failure::{Failure, Outcome};
use crate::input::FieldPath;
use crate::input::parse_header;
use crate::times::parse_time;
use crate::units::parse_duration;

#[derive(clap::Args)]
pub struct Metadata {
    /// The key of every message; messages that share a key complete in order
    #[arg(long, short)]
    key: Option<String>,
    /// Take each message's key from this field, such as customer.id
    #[arg(long, value_name = "PATH", conflicts_with = "key")]
    key_field: Option<FieldPath>,
    /// The event type of every message
    #[arg(long, value_name = "TYPE")]
    event_type: Option<String>,
    /// Take each message's event type from this field
    #[arg(long, value_name = "PATH", conflicts_with = "event_type")]
    event_type_field: Option<FieldPath>,
    /// A header for every message; repeat it for more
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// Dead-letter a message that is still unsettled after this long, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// Keep each message back for this long; it cannot have a key
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    #[arg(conflicts_with_all = ["key", "key_field"])]
    delay: Option<Duration>,
    /// Keep each message back until this time: '2026-12-25 14:00' (local) or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_delivery_time)]
    #[arg(conflicts_with_all = ["key", "key_field", "delay"])]
    deliver_at: Option<Timestamp>,
    /// Make the command safe to repeat: the messages get KEY, KEY#2, KEY#3 and so on
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Take each message's idempotency key from this field
    #[arg(long, value_name = "PATH", conflicts_with = "idempotency_key")]
    idempotency_key_field: Option<FieldPath>,
    #[arg(skip = TraceContext::of_environment())]
    context: TraceContext,
}

/// The trace that this command runs in, under the names that OpenTelemetry gives its variables.
struct TraceContext {
    traceparent: Option<String>,
    tracestate: Option<String>,
    baggage: Option<String>,
}

impl TraceContext {
    fn of_environment() -> Self {
        let variable = |name| Some(std::env::var(name).ok()?.trim().to_owned());
        let list = |name| Some(entries_within(&variable(name)?, LIST_BYTES)?.into_owned());
        Self {
            traceparent: variable("TRACEPARENT").filter(|text| is_traceparent(text)),
            tracestate: list("TRACESTATE"),
            baggage: list("BAGGAGE"),
        }
    }

    /// A message that is in a trace already stays as it is.
    fn add_to(&self, message: &mut Message) {
        if message.traceparent.is_some() {
            return;
        }
        if self.traceparent.is_some() {
            message.traceparent.clone_from(&self.traceparent);
            message.tracestate.clone_from(&self.tracestate);
        }
        if message.baggage.is_none() {
            message.baggage.clone_from(&self.baggage);
        }
    }
}

/// Other commands read `2h` as two hours ago, which here would deliver at once.
fn parse_delivery_time(text: &str) -> Result<Timestamp, String> {
    const FORMS: &str = "write '2026-12-25 14:00' or 2026-12-25T14:00:00Z";
    if parse_duration(text.trim()).is_ok() {
        return Err(format!("this is a duration: give it to --delay, or {FORMS}"));
    }
    parse_time(text).map_err(|problem| problem.replace("2h (ago), ", ""))
}

impl Metadata {
    pub fn has_key(&self) -> bool {
        self.key.is_some() || self.key_field.is_some()
    }

    /// Checks the flags alone, so that their mistakes are not blamed on a line of the input.
    pub fn validate(&self) -> Outcome {
        let message = self.add_fixed(Message::raw_json(RawValue::NULL), 1);
        message.validate(limits::REQUEST_BYTES).map_err(Failure::usage)
    }

    /// Completes and checks the input's `number`th message, from 1. `json` is its payload, if that
    /// is JSON. A flag replaces what the message has.
    pub fn add_to(
        &self,
        message: Message,
        json: Option<&RawValue>,
        number: u64,
    ) -> Outcome<Message> {
        let mut message = self.add_fixed(message, number);
        for (label, path) in [
            (&mut message.key, &self.key_field),
            (&mut message.event_type, &self.event_type_field),
            (&mut message.idempotency_key, &self.idempotency_key_field),
        ] {
            if let Some(path) = path {
                let json = json
                    .ok_or_else(|| Failure::new("the payload is not JSON, so it has no fields"))?;
                *label = Some(path.text_in(json)?);
            }
        }
        message.validate(limits::REQUEST_BYTES)?;
        Ok(message)
    }

    fn add_fixed(&self, mut message: Message, number: u64) -> Message {
        message.key = self.key.clone().or(message.key);
        message.event_type = self.event_type.clone().or(message.event_type);
        let is_replaced =
            |name: &str| self.headers.iter().any(|it| it.0.eq_ignore_ascii_case(name));
        message.headers.retain(|(name, _)| !is_replaced(name));
        message.headers.extend_from_slice(&self.headers);
        self.context.add_to(&mut message);
        message.ttl = self.ttl.or(message.ttl);
        if self.delay.is_some() || self.deliver_at.is_some() {
            message.delay = self.delay;
            message.deliver_at = self.deliver_at;
        }
        // With one key for all, every message after the first would be dropped as its duplicate.
        message.idempotency_key = match (&self.idempotency_key, number) {
            (Some(key), 2..) => Some(format!("{key}#{number}")),
            (key, _) => key.clone().or(message.idempotency_key),
        };
        message
    }
}
