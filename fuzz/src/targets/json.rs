//! The quick reader of batch requests and the checks on payloads, against `serde_json`.

use std::fmt;

use bytes::Bytes;
use penstock::Message;
use penstock_core::{limits, payload, plain_batch};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

pub fn seeds() -> Vec<Vec<u8>> {
    let deep = format!("{}1{}", r#"[{"a":"#.repeat(50), "}]".repeat(50));
    super::owned(&[
        r#"{"messages":[{"payload":{"a":[1,-0.5e+10,true,null]},"key":"k"},{"payload":"é"}]}"#,
        r#"{ "messages": [{"headers": {"a": "1", "b": ""}, "event_type": "e", "payload": []}] }"#,
        r#"{"messages":[{"idempotency_key":"i","traceparent":"t","payload":0}]}"#,
        r#""a text that crosses chunks \" \\ \/ \b\f\n\r\t \u00e9 \ud800 [[{ and ends""#,
        &deep,
    ])
}

/// The input is tried both as a whole request and as one payload.
pub fn check(input: &[u8]) {
    read_batch(input);

    let valid = serde_json::from_slice::<&RawValue>(input).ok();
    let unmarked = input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input);
    match payload::checked_json(Bytes::copy_from_slice(input)) {
        Ok(kept) => {
            assert_eq!(kept, unmarked);
            serde_json::from_slice::<&RawValue>(&kept).unwrap();
        }
        Err(error) => {
            super::assert_clear(&error);
            assert!(serde_json::from_slice::<&RawValue>(unmarked).is_err(), "{error}");
        }
    }

    let quick = read_batch(&[br#"{"messages":[{"payload":"#, input, b"}]}"].concat());
    if let Some(json) = valid {
        let is_shallow = depth(json.get()) <= limits::JSON_DEPTH;
        assert_eq!(payload::check_depth(input).is_ok(), is_shallow);
        // Giving up would be correct, but slow.
        assert_eq!(quick, is_shallow.then(|| vec![Message::raw_json(json)]));
    }
}

/// Whatever the quick reader accepts, the full parser reads the same way.
fn read_batch(body: &[u8]) -> Option<Vec<Message>> {
    let quick = plain_batch::read(&Bytes::copy_from_slice(body))?;
    let full: Batch = serde_json::from_slice(body).unwrap();
    assert_eq!(quick, Vec::from_iter(full.messages.into_iter().map(Item::into_message)));
    Some(quick)
}

/// The nesting of valid JSON, with `serde_json` to say where its strings end.
fn depth(mut json: &str) -> usize {
    let (mut depth, mut deepest) = (0, 0);
    while let Some(next) = json.chars().next() {
        let mut length = next.len_utf8();
        match next {
            '[' | '{' => depth += 1,
            ']' | '}' => depth -= 1,
            '"' => {
                let mut parser = serde_json::Deserializer::from_str(json);
                length = <&RawValue>::deserialize(&mut parser).unwrap().get().len();
            }
            _ => {}
        }
        (json, deepest) = (&json[length..], deepest.max(depth));
    }
    deepest
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Batch {
    messages: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Item {
    payload: Box<RawValue>,
    key: Option<String>,
    event_type: Option<String>,
    idempotency_key: Option<String>,
    traceparent: Option<String>,
    tracestate: Option<String>,
    baggage: Option<String>,
    #[serde(default, deserialize_with = "in_order")]
    headers: Vec<(String, String)>,
}

impl Item {
    fn into_message(self) -> Message {
        let mut message = Message::raw_json(&self.payload);
        (message.key, message.event_type) = (self.key, self.event_type);
        (message.idempotency_key, message.traceparent) = (self.idempotency_key, self.traceparent);
        (message.tracestate, message.baggage) = (self.tracestate, self.baggage);
        message.headers = self.headers;
        message
    }
}

fn in_order<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<(String, String)>, D::Error> {
    struct Members;

    impl<'de> Visitor<'de> for Members {
        type Value = Vec<(String, String)>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    from.deserialize_map(Members)
}
