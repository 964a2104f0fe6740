//! Structured and batch mode, in the JSON event format. JSON data is never parsed into a tree.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use penstock::{Error, ErrorKind, Message, Result};
use penstock_core::limits::{self, quote};
use penstock_core::payload::is_json_event_type;
use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::event::{Event, OPAQUE_TYPE, bad_attribute};
use crate::request::{parse, shorten};

pub(super) fn read(body: &Bytes) -> Result<Event> {
    event(parse(body)?, body)
}

/// The text of each event in a batch.
pub(super) fn split_batch(body: &[u8]) -> Result<Vec<&RawValue>> {
    // Here and below, Serde's own error would repeat a string of any length.
    if !body.trim_ascii_start().starts_with(b"[") {
        return Err(Error::invalid("the body must be an array of CloudEvents"));
    }
    let Events(events) = serde_json::from_slice(body).map_err(|error| shorten(&error))?;
    if events.len() > limits::BATCH_MESSAGES {
        return Err(Error::new(ErrorKind::TooLarge, "a batch holds at most 10000 events"));
    }
    Ok(events)
}

pub(super) fn read_batch(body: &Bytes, request: &Message) -> Result<Vec<Message>> {
    let message = |(index, text): (usize, &RawValue)| {
        let members = if text.get().starts_with('{') {
            serde_json::from_str(text.get()).map_err(|error| shorten(&error))
        } else {
            Err(Error::invalid("a CloudEvent must be a JSON object"))
        };
        let message = members.and_then(|it| event(it, body)?.into_message(request));
        message.map_err(|error| error.at_entry("messages", index))
    };
    split_batch(body)?.into_iter().enumerate().map(message).collect()
}

fn event(Members(members): Members, body: &Bytes) -> Result<Event> {
    let mut event = Event::default();
    let mut data = None;
    let is_encoded = members.iter().any(|(name, it)| name == "data_base64" && it.get() != "null");
    for (name, value) in members {
        match name.as_str() {
            // Null is unset, except as the only data.
            name if (name != "data" || is_encoded) && value.get() == "null" => {}
            "data" | "data_base64" => {
                if data.replace((name, value)).is_some() {
                    return Err(Error::invalid("a CloudEvent has data or data_base64, and once"));
                }
            }
            name => event.set(name, canonical(name, value)?)?,
        }
    }
    event.data = match (data, event.get("datacontenttype")) {
        (None, _) => None,
        (Some((name, value)), content_type) if name == "data_base64" => {
            let bytes = BASE64_STANDARD.decode(string(&name, value)?);
            let bytes = bytes.map_err(|error| Error::invalid(format!("data_base64: {error}")))?;
            Some(Message::event_data(bytes, content_type.unwrap_or(OPAQUE_TYPE))?)
        }
        (Some((_, value)), None) => Some(Message::raw_json_within(body, value)),
        (Some((_, value)), Some(content_type)) if is_json_event_type(content_type) => {
            Some(Message::event_data(body.slice_ref(value.get().as_bytes()), content_type)?)
        }
        (Some((_, value)), Some(_)) if value.get() == "null" => None,
        (Some((_, value)), Some(content_type)) => {
            let what = format!("with the datacontenttype {}, data", quote(content_type));
            Some(Message::bytes(string(&what, value)?, content_type)?)
        }
    };
    Ok(event)
}

fn string(what: &str, value: &RawValue) -> Result<String> {
    serde_json::from_str(value.get())
        .map_err(|_| Error::invalid(format!("{what} must be a string, not {}", quote(value.get()))))
}

/// An attribute's value as text, which is how it would travel in binary mode.
fn canonical(name: &str, value: &RawValue) -> Result<String> {
    const STRINGS: [&str; 9] = [
        "specversion",
        "id",
        "source",
        "type",
        "subject",
        "time",
        "dataschema",
        "datacontenttype",
        "partitionkey",
    ];
    let text = value.get();
    let is_extension = !STRINGS.contains(&name);
    let is_integer = text.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
    if is_extension && (is_integer || matches!(text, "true" | "false")) {
        return Ok(text.to_owned());
    }
    serde_json::from_str(text).map_err(|_| {
        let types = if is_extension { "a string, an integer or a boolean" } else { "a string" };
        bad_attribute(name, &format!("must be {types}, not {}", quote(text)))
    })
}

/// Keeps order and repeats, which a map would hide.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a CloudEvent, as a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            // Twice the limit leaves room for those that are null.
            if self.0.len() == 2 * limits::HEADERS {
                return Err(de::Error::custom("a CloudEvent has at most 64 attributes"));
            }
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Keeps one event more than a batch may have, and only skims any others.
struct Events<'a>(Vec<&'a RawValue>);

impl<'de> Deserialize<'de> for Events<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Events<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array of CloudEvents")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut events: A) -> Result<Self, A::Error> {
        while self.0.len() <= limits::BATCH_MESSAGES {
            let Some(event) = events.next_element()? else { return Ok(self) };
            self.0.push(event);
        }
        while events.next_element::<IgnoredAny>()?.is_some() {}
        Ok(self)
    }
}
