//! An event as any mode gives it, and the message that it becomes.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use penstock::{Error, Message, Result};
use penstock_core::limits::{self, quote};
use penstock_core::units::is_rfc_3339;
use ring::digest::{SHA256, digest};

pub(super) const PREFIX: &str = "ce-";
pub(super) const OPAQUE_TYPE: &str = "application/octet-stream";
const REQUIRED: [&str; 4] = ["specversion", "id", "source", "type"];

#[derive(Default)]
pub(super) struct Event {
    /// In their canonical text.
    attributes: Vec<(String, String)>,
    /// A message that has only its payload and content type.
    pub data: Option<Message>,
}

impl Event {
    pub fn set(&mut self, name: &str, value: String) -> Result<()> {
        let is_name_byte = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
        let problem = match name {
            _ if name.is_empty() || name == "data" || !name.bytes().all(is_name_byte) => {
                "is not a name: one has only a to z and 0 to 9, and is not data".to_owned()
            }
            _ if self.get(name).is_some() => "is given twice".to_owned(),
            _ if self.attributes.len() >= limits::HEADERS => "is one more than 64".to_owned(),
            "specversion" if value != "1.0" => format!("must be 1.0, not {}", quote(&value)),
            "time" if !is_rfc_3339(&value) => format!("must be RFC 3339, not {}", quote(&value)),
            "id" | "source" | "type" | "subject" | "dataschema" | "datacontenttype"
            | "partitionkey"
                if value.is_empty() =>
            {
                "is empty".to_owned()
            }
            _ => {
                self.attributes.push((name.to_owned(), value));
                return Ok(());
            }
        };
        Err(bad_attribute(name, &problem))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// `request` has the metadata of the HTTP request, which fills in what the event leaves open.
    pub fn into_message(mut self, request: &Message) -> Result<Message> {
        if let Some(name) = REQUIRED.iter().find(|name| self.get(name).is_none()) {
            return Err(bad_attribute(name, "is missing"));
        }
        let has_data = self.data.is_some();
        let mut message = self.data.take().map_or_else(|| Message::bytes("", OPAQUE_TYPE), Ok)?;
        message.key = self.agreed("partitionkey", "key", &request.key)?;
        message.event_type = self.agreed("type", "event_type", &request.event_type)?;
        message.ttl = request.ttl;
        message.delay = request.delay;
        message.deliver_at = request.deliver_at;
        message.idempotency_key = Some(self.identity());
        let own = |name| self.get(name).map(str::to_owned);
        // A state belongs to its parent, so both are the event's or both the request's.
        (message.traceparent, message.tracestate) = match own("traceparent") {
            Some(traceparent) => (Some(traceparent), own("tracestate")),
            None => (request.traceparent.clone(), request.tracestate.clone()),
        };
        message.baggage = own("baggage").or_else(|| request.baggage.clone());
        message.headers.clone_from(&request.headers);
        for (name, value) in self.attributes {
            match name.as_str() {
                "type" | "partitionkey" => {}
                "datacontenttype" if has_data => {}
                _ => message.headers.push((format!("{PREFIX}{name}"), value)),
            }
        }
        Ok(message)
    }

    fn agreed(
        &self,
        name: &str,
        parameter: &str,
        given: &Option<String>,
    ) -> Result<Option<String>> {
        match (self.get(name), given.as_deref()) {
            (Some(own), Some(given)) if own != given => Err(bad_attribute(
                name,
                &format!("is {}, but the query's {parameter} is {}", quote(own), quote(given)),
            )),
            (own, given) => Ok(own.or(given).map(str::to_owned)),
        }
    }

    /// Hashed, since a source and an id together can be longer than an idempotency key.
    fn identity(&self) -> String {
        let [source, id] = ["source", "id"].map(|name| self.get(name).unwrap_or_default());
        let both = format!("{}:{source}{id}", source.len());
        BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, both.as_bytes()))
    }
}

pub(super) fn bad_attribute(name: &str, problem: &str) -> Error {
    Error::invalid(format!("the CloudEvent attribute {} {problem}", quote(name)))
}
