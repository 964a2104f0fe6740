//! A message as a structured CloudEvent.

use base64::prelude::{BASE64_STANDARD, Engine};
use penstock_core::payload::media_type;
use penstock_core::units::is_rfc_3339;

use crate::base::message::StoredMessage;

pub(super) const MEDIA_TYPE: &str = "application/cloudevents+json";
/// The `type` of a message that has no event type.
const UNTYPED: &str = "penstock.message";

/// A message that was published as a CloudEvent has its attributes in `ce-*` headers.
pub(super) fn write(message: &StoredMessage) -> Vec<u8> {
    let body = message.body();
    let (id, source) = (message.id(), format!("/topics/{}", message.topic()));
    let given: Vec<_> = body.headers().filter_map(attribute).collect();
    let was_event = given.iter().any(|(name, value)| name == "specversion" && *value == "1.0");
    let has_data = !(was_event && body.payload.is_empty());
    // An event with no data may still have had a content type, which is then a header.
    let is_typed = has_data || media_type(message.content_type()) != "application/octet-stream";
    let own = [
        ("specversion", Some("1.0")),
        ("datacontenttype", is_typed.then_some(message.content_type())),
        ("type", body.event_type),
        ("partitionkey", body.key),
    ];
    let time = message.published_at_text();
    let fallbacks = [("id", &*id), ("source", &source), ("type", UNTYPED), ("time", time)];
    let [tracestate, baggage] = body.trace_lists();
    // A state belongs to its own parent, and not to another that the event names.
    let has_other_parent =
        given.iter().any(|(name, value)| name == "traceparent" && Some(*value) != body.traceparent);
    let context = [
        ("traceparent", body.traceparent),
        ("tracestate", tracestate.filter(|_| !has_other_parent)),
        ("baggage", baggage),
    ];

    let mut attributes = Vec::<(&str, &str)>::new();
    let own = own.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let context = context.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let given = given.iter().map(|(name, value)| (name.as_str(), *value));
    for (name, value) in own.chain(given).chain(fallbacks).chain(context) {
        if attributes.iter().all(|(earlier, _)| *earlier != name) {
            attributes.push((name, value));
        }
    }

    let mut out = Vec::with_capacity(message.stored_bytes() + 256);
    out.push(b'{');
    for (name, value) in attributes {
        out.extend_from_slice(&[b"\"", name.as_bytes(), b"\":"].concat());
        serde_json::to_writer(&mut out, value).expect("writing text to memory cannot fail");
        out.push(b',');
    }
    let is_text = was_event && is_text_type(message.content_type());
    if !has_data {
        out.pop();
    } else if body.is_json {
        out.extend_from_slice(br#""data":"#);
        out.extend_from_slice(body.payload);
    } else if is_text && let Ok(text) = std::str::from_utf8(body.payload) {
        out.extend_from_slice(br#""data":"#);
        serde_json::to_writer(&mut out, text).expect("writing text to memory cannot fail");
    } else {
        out.extend_from_slice(br#""data_base64":""#);
        out.extend_from_slice(BASE64_STANDARD.encode(body.payload).as_bytes());
        out.push(b'"');
    }
    out.push(b'}');
    out
}

/// The attribute that a header stands for, unless it would make the event invalid.
fn attribute<'a>((name, value): (&str, &'a str)) -> Option<(String, &'a str)> {
    let name = name.to_ascii_lowercase().strip_prefix("ce-")?.to_owned();
    let is_valid = match name.as_str() {
        "" | "data" => false,
        "time" => is_rfc_3339(value),
        "id" | "source" | "type" | "subject" | "dataschema" | "datacontenttype"
        | "partitionkey" => !value.is_empty(),
        other => other.bytes().all(|byte| byte.is_ascii_alphanumeric()),
    };
    is_valid.then_some((name, value))
}

/// Whether receivers expect such data as a string.
fn is_text_type(content_type: &str) -> bool {
    let media_type = media_type(content_type).to_ascii_lowercase();
    (media_type.starts_with("text/") && media_type != "text/json")
        || media_type.ends_with("/xml")
        || media_type.ends_with("+xml")
}
