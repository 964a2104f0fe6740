//! CloudEvents: lines of `name:value`, an empty line and a body; or else a structured event or a
//! batch. Whatever one mode accepts is written in the others, which must give the same message.

#[path = "../../../crates/penstock-server/src/routes/cloudevents/binary.rs"]
mod binary;
#[path = "../../../crates/penstock-server/src/routes/cloudevents/event.rs"]
mod event;
#[path = "../../../crates/penstock-server/src/routes/cloudevents/structured.rs"]
mod structured;

use std::collections::BTreeMap;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use penstock::{Message, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::value::RawValue;

use self::event::{OPAQUE_TYPE, PREFIX};
use super::assert_clear;

pub fn seeds() -> Vec<Vec<u8>> {
    let head = "ce-specversion:1.0\nce-id:1\nce-source:/shop\nce-type:paid\n";
    let members = r#""specversion":"1.0","id":"1","source":"/shop","type":"paid""#;
    super::owned(&[
        &format!(
            "{head}content-type:application/json\nce-subject:Euro%20%e2%82%ac\n\n{{\"a\": 1}}"
        ),
        &format!("{head}ce-time:2026-01-31T23:59:59Z\nce-partitionkey:\"a \\\"b\\\"\"\n\nbytes"),
        &format!("{head}ce-datacontenttype:text/plain\nce-traceparent:100%\n\n"),
        &format!(r#"{{{members},"count":-5,"ok":true,"gone":null,"data":{{"a": [1.10]}}}}"#),
        &format!(r#"{{{members},"datacontenttype":"text/xml","data":"<a>\u00e9</a>"}}"#),
        &format!(r#"[{{{members},"data_base64":"AP8="}}, {{{members}}}]"#),
    ])
}

pub fn check(input: &[u8]) {
    let body = Bytes::copy_from_slice(input);
    let messages = match input.first() {
        Some(b'[') => structured::read_batch(&body, &request()),
        Some(b'{') => {
            read_structured(&body).inspect(|it| check_members(input, it)).map(|it| vec![it])
        }
        _ => read_request(body).map(|it| vec![it]),
    };
    messages.inspect_err(assert_clear).into_iter().flatten().for_each(check_other_modes);
}

/// A request with no query or headers of its own.
fn request() -> Message {
    Message::bytes("", OPAQUE_TYPE).unwrap()
}

fn read_structured(body: &Bytes) -> Result<Message> {
    structured::read(body)?.into_message(&request())
}

fn read_request(mut rest: Bytes) -> Result<Message> {
    let mut headers = HeaderMap::new();
    while let Some(end) = rest.iter().position(|byte| *byte == b'\n') {
        let line = rest.split_to(end + 1);
        let Some(colon) = line.iter().position(|byte| *byte == b':') else { break };
        let value = HeaderValue::from_bytes(&line[colon + 1..end]);
        if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(&line[..colon]), value) {
            headers.append(name, value);
        }
    }
    binary::read(&headers, rest)?.into_message(&request())
}

/// The attributes that a message stands for.
fn attributes(message: &Message) -> BTreeMap<&str, &str> {
    let kept = message.headers.iter();
    let mut all: BTreeMap<_, _> =
        kept.map(|(name, value)| (name.strip_prefix(PREFIX).unwrap(), value.as_str())).collect();
    assert_eq!(all.len(), message.headers.len());
    all.insert("type", message.event_type.as_deref().unwrap());
    all.extend(message.key.as_deref().map(|key| ("partitionkey", key)));
    all
}

/// Every member of a structured event reaches the message, and JSON data keeps its bytes.
fn check_members(json: &[u8], message: &Message) {
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(json).unwrap();
    let mut attributes = attributes(message);
    attributes.entry("datacontenttype").or_insert(message.content_type());
    for (name, value) in members.iter().filter(|(_, value)| value.get() != "null") {
        let text = serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
        let payload = message.payload();
        match name.as_str() {
            "data" if payload == value.get().as_bytes() => {}
            "data" => assert!(!message.is_json() && payload == text.as_bytes()),
            "data_base64" => assert!(BASE64_STANDARD.decode(text).unwrap().ends_with(payload)),
            name => assert_eq!(attributes[name], text),
        }
    }
}

fn check_other_modes(message: Message) {
    let sorted = |mut message: Message| {
        message.headers.sort();
        message
    };
    let message = sorted(message);
    let mut attributes = attributes(&message);
    assert_eq!(attributes["specversion"], "1.0");
    let data = BASE64_STANDARD.encode(message.payload());
    let has_data = !attributes.contains_key("datacontenttype");
    attributes.entry("datacontenttype").or_insert(message.content_type());
    if attributes.len() > penstock_core::limits::HEADERS {
        return;
    }

    // Binary mode cannot tell empty data from none.
    if has_data != data.is_empty() {
        let line = |(name, value): (&&str, &&str)| {
            format!("{PREFIX}{name}:{}\n", utf8_percent_encode(value, NON_ALPHANUMERIC))
        };
        let head: String = attributes.iter().map(line).collect();
        let request = [head.as_bytes(), b"\n", message.payload()].concat();
        assert_eq!(sorted(read_request(request.into()).unwrap()), message);
    }

    attributes.extend(has_data.then_some(("data_base64", data.as_str())));
    let json = serde_json::to_string(&attributes).unwrap();
    let batch = structured::read_batch(&format!("[{json}]").into(), &request()).unwrap();
    assert_eq!(Vec::from_iter(batch.into_iter().map(sorted)), std::slice::from_ref(&message));
    assert_eq!(sorted(read_structured(&json.into()).unwrap()), message);
}
