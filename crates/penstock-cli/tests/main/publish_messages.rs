//! `penstock publish --messages`.

use std::fs;

use penstock_client::{Message, TopicSettings};
use serde_json::{Value, json};

use crate::fixtures::quick;
use crate::harness::{Ended, Server};

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

async fn server() -> Server {
    let server = Server::in_memory().with_orders(quick()).await;
    for name in ["from", "to"] {
        server.client.create_topic(name, &TopicSettings::default().partitions(1)).await.unwrap();
    }
    server
}

fn tail(server: &Server, topic: &str) -> String {
    server.cli(&["tail", topic, "--no-follow", "--json"]).succeeded().stdout
}

fn import(server: &Server, topic: &str, text: &str, flags: &[&str]) -> Ended {
    fs::write(server.path("m.jsonl"), text).unwrap();
    server.cli(&[&["publish", topic, "--messages", "--file", "m.jsonl"], flags].concat())
}

#[tokio::test]
async fn what_tail_wrote_is_published_again_with_all_that_its_publisher_gave() {
    let server = server().await;
    let json = |text: &'static str| Message::bytes(text, "application/json").unwrap();
    let messages = [
        json(r#"{"n": 90071992547409931.10, "é": "\u00e9"}"#).key("k").event_type("paid"),
        json("null").header("Mixed-Case", "Zoë\n").header("b", "").traceparent(TRACEPARENT),
        Message::bytes("[1, 2]", "application/vnd.order+json; v=2").unwrap(),
        Message::bytes("a\r\nb", "text/plain").unwrap(),
        Message::bytes("", "application/octet-stream").unwrap(),
        Message::bytes(vec![0xff; 1 << 20], "image/png").unwrap().header("a", "\0".repeat(16_000)),
    ];
    server.client.publish_batch("from", &messages).await.unwrap();
    let exported = tail(&server, "from");
    server.cli_with_input(&["publish", "to", "--messages"], &exported).succeeded();

    // This is the part of a line from its key to its payload, as text, so that no digit is lost.
    let given = |line: &str| {
        line[line.find(r#""key""#).unwrap()..line.rfind(r#""published_at""#).unwrap()].to_owned()
    };
    let imported = tail(&server, "to");
    assert!(imported.lines().map(given).eq(exported.lines().map(given)));
    assert_eq!(imported.lines().count(), messages.len());
    assert!(imported.lines().nth(1).unwrap().contains(TRACEPARENT));
}

#[tokio::test]
async fn flags_replace_what_a_delivery_had_and_a_lost_expiry_is_told() {
    let server = server().await;
    let publish = r#"publish orders {"id":7} --key old --event-type paid -H a=1 -H b=2 --ttl 1h"#;
    server.cli(&Vec::from_iter(publish.split(' '))).succeeded();
    let delivery = server.cli(&["consume", "s", "--count", "1", "--json"]).succeeded().stdout;
    let flags = ["--key-field", "id", "-H", "A=3", "--idempotency-key", "once"];
    for _ in 0..2 {
        import(&server, "to", &delivery, &flags).failed(0, &["expires_at is not carried over"]);
    }
    let copy: Value = serde_json::from_str(&tail(&server, "to")).unwrap();
    let fields = ["key", "event_type", "headers", "expires_at"].map(|name| &copy[name]);
    assert_eq!(json!(fields), json!(["7", "paid", {"A": "3", "b": "2"}, null]));
}

#[tokio::test]
async fn a_bad_message_is_named_with_its_line_and_nothing_is_published() {
    let server = server().await;
    server.cli(&["topic", "update", "orders", "--ordered"]).succeeded();
    let large = json!({"key": "k", "payload": "x".repeat(1 << 20)}).to_string();
    for (bad, cause) in [
        ("7", "must be an object"),
        (r#"{"id": 7}"#, "no payload"),
        (r#"{"payload": 1}"#, "is ordered"),
        (r#"{"payload": 1, "Key": "k"}"#, r#"no field "Key""#),
        (r#"{"payload": 1, "key": 7}"#, "key: invalid type"),
        (r#"{"payload": 1, "key": ""}"#, "key"),
        (r#"{"payload": 1, "headers": {"a": 1}}"#, r#"header "a""#),
        (r#"{"payload": 1, "payload_base64": ""}"#, "both"),
        (r#"{"payload_base64": "?"}"#, "payload_base64: "),
        (r#"{"payload_base64": "ew==", "content_type": "application/json"}"#, "not JSON"),
        (r#"{"payload": "a", "content_type": "text/plain"}"#, "use payload_base64"),
        (r#"{"payload": 1, "ttl": "soon"}"#, "ttl: "),
        (r#"{"payload": 1, "key": "k"#, "ends inside"),
        (&large, "--max-message"),
    ] {
        let text = format!("{{\"payload\": 1, \"key\": \"k\"}}\n{bad}");
        import(&server, "orders", &text, &[])
            .failed(1, &["m.jsonl: line 2: ", cause, "Nothing was"]);
    }
    let binary = r#"{"payload_base64": "AA=="}"#;
    import(&server, "orders", binary, &["--key-field", "id"]).failed(1, &["line 1", "not JSON"]);
    assert_eq!(server.stored().await, 0);
}
