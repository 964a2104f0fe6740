use serde::Deserialize;
use serde_json::value::RawValue;

use super::*;

fn read_text(text: &str) -> Option<Vec<Message>> {
    read(&Bytes::copy_from_slice(text.as_bytes()))
}

fn batch(item: &str) -> String {
    format!(r#"{{"messages":[{item}]}}"#)
}

#[test]
fn it_reads_what_the_client_writes() {
    let payload = serde_json::json!({"a": [1, -2.5e30, null, {}], "note": "Zoë said \"no\"\n"});
    let bare = Message::json(&payload).unwrap();
    let full = bare.clone().key("ключ").event_type("e").idempotency_key("i").traceparent("t");
    let full = full.tracestate("s=1").baggage("b=2");
    let messages = vec![bare, full.header("b", "1").header("a", "")];
    let mut items = Vec::new();
    for message in &messages {
        message.write_json(&mut items);
        items.push(b',');
    }
    items.pop();
    assert_eq!(read_text(&batch(str::from_utf8(&items).unwrap())), Some(messages));
}

#[test]
fn it_leaves_everything_unusual_to_the_full_parser() {
    let too_deep = format!(r#"{{"payload":{}{}}}"#, "[".repeat(101), "]".repeat(101));
    let too_many_headers =
        format!(r#"{{"payload":1,"headers":{{{}}}}}"#, [r#""a":"b""#; 65].join(","));
    for item in [
        "",
        "{}",
        r#"{"key":"k"}"#,
        r#"{"payload":1,"payload":2}"#,
        r#"{"payload":1,"key":"a","key":"b"}"#,
        r#"{"payload":1,"key":"a\n"}"#,
        r#"{"payload":1,"key":null}"#,
        r#"{"payload":1,"ttl":"1s"}"#,
        r#"{"payload":1}],"other":[1"#,
        &too_deep,
        &too_many_headers,
        &[r#"{"payload":1}"#; 10_001].join(","),
    ] {
        assert_eq!(read_text(&batch(item)), None, "{item:.80}");
    }
}

#[test]
fn it_agrees_with_serde_json_on_damaged_requests() {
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
    }

    const PAYLOADS: [&str; 5] = [
        r#"{"a": [1, -0.5e+10, 20E3, true], "b": {"c": null, "": [[], {}, false]}}"#,
        r#""a long text that crosses chunks, é🙂 \" \\ \/ \b\f\n\r\t \u00e9 \ud800 and ends""#,
        "[ 0 ,\t-1\r\n, 1.0 ]",
        "-10.01e-1",
        "null",
    ];
    const BYTES: &[u8] = b"{}[]\",:\\ \t\n\x0c\x00\x1f\x7f\xc3\xff-+.0019eEutfnx/";
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..60_000 {
        let [a, b] = [(); 2].map(|()| PAYLOADS[random.usize(..PAYLOADS.len())]);
        let mut body =
            batch(&format!(r#"{{"payload": {a} }}, {{"key":"k","payload":{b}}}"#)).into_bytes();
        for _ in 0..random.u8(1..=2) {
            let (at, byte) = (random.usize(..body.len()), BYTES[random.usize(..BYTES.len())]);
            match random.u8(..10) {
                0 => body.truncate(at + 1),
                1..4 if body.len() > 1 => _ = body.remove(at),
                4..7 => body.insert(at, byte),
                _ => body[at] = byte,
            }
        }
        let shown = body.escape_ascii();
        let full = serde_json::from_slice::<Batch>(&body).ok().map(|batch| {
            let message = |item: Item| {
                let mut message = Message::raw_json(&item.payload);
                message.key = item.key;
                message
            };
            batch.messages.into_iter().map(message).collect::<Vec<_>>()
        });
        match read(&Bytes::copy_from_slice(&body)) {
            Some(quick) => {
                assert_eq!(Some(quick), full, "{shown}");
                accepted += 1;
            }
            None => assert!(full.is_none_or(|it| it.iter().any(has_odd_key)), "{shown}"),
        }
    }
    assert!(accepted > 3000, "{accepted}");
}

/// Whether damage may have put an escape in its key.
fn has_odd_key(message: &Message) -> bool {
    message.key.as_ref().is_some_and(|key| key != "k")
}
