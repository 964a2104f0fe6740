//! Each limit of the HTTP API, at its value and just past it.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Map, Value, json};

use crate::harness::{Server, TOKEN};

const PUBLISH: &str = "POST /v1/topics/t/messages";
const BATCH: &str = "POST /v1/topics/t/batch";
const OPAQUE: &[(&str, &str)] = &[("content-type", "image/png")];

fn batch_with(field: &str, value: Value) -> Value {
    json!({"messages": [{"payload": 1, field: value}]})
}

#[tokio::test]
async fn a_name_has_its_alphabet_and_255_bytes() {
    let server = Server::with_t().await;
    for (kind, settings) in [("topics", json!({})), ("subscriptions", json!({"topics": ["t"]}))] {
        for name in ["Z", "a.0_-", &"n".repeat(255)] {
            server.send(&format!("PUT /v1/{kind}/{name}"), settings.clone()).await.is(201);
        }
        for name in ["0a", "a..b", "a.", "a%20b", "a%2Fb", "%C3%A9", "a*", &"n".repeat(256)] {
            server
                .send(&format!("PUT /v1/{kind}/{name}"), settings.clone())
                .await
                .refused(400, "name");
        }
    }
}

#[tokio::test]
async fn a_payload_has_1_mib_or_what_the_flag_says() {
    for (flags, limit) in
        [(&["--memory"][..], 1 << 20), (&["--memory", "--max-message", "2KiB"], 2048)]
    {
        let server = Server::start_with(flags);
        server.create_t().await;
        let in_batch =
            |bytes: usize| format!(r#"{{"messages":[{{"payload":"{}"}}]}}"#, "x".repeat(bytes - 2));
        server.send_bytes(PUBLISH, OPAQUE, vec![0; limit]).await.is(200);
        server
            .send_bytes(PUBLISH, OPAQUE, vec![0; limit + 1])
            .await
            .refused(413, &limit.to_string());
        server.send_bytes(BATCH, &[], in_batch(limit)).await.is(200);
        server.send_bytes(BATCH, &[], in_batch(limit + 1)).await.refused(413, "messages[0]");
    }
}

#[tokio::test]
async fn a_request_has_32_mib_and_a_batch_10_000_messages() {
    let server = Server::with_t().await;
    let padded = |bytes: usize| {
        let mut body = br#"{"messages":[{"payload":1}]}"#.to_vec();
        body.extend(b" ".repeat(bytes - body.len()));
        body
    };
    server.send_bytes(BATCH, &[], padded(32 << 20)).await.is(200);
    server.send_bytes(BATCH, &[], padded((32 << 20) + 1)).await.refused(413, "33554432");
    let batch = |count| json!({"messages": vec![json!({"payload": 1}); count]});
    server.send(BATCH, batch(10_000)).await.is(200);
    server.send(BATCH, batch(10_001)).await.refused(413, "10000");
    assert_eq!(server.ask("GET /v1/topics/t").await.json()["stats"]["message_count"], 10_001);
}

/// Python's clients, among others, read nothing until they have written everything.
#[tokio::test]
async fn a_client_that_sends_its_whole_body_first_still_reads_the_refusal() {
    let (server, body) = (Server::with_t().await, vec![b'1'; 16 << 20]);
    let length = format!("content-length: {}\r\n\r\n", body.len());
    let chunked = format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n", body.len());
    for (token, framing, status) in
        [(TOKEN, &length, 413), (TOKEN, &chunked, 413), ("wrong", &length, 401)]
    {
        let mut stream = TcpStream::connect(&server.address).unwrap();
        let head =
            format!("{PUBLISH} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {token}\r\n{framing}");
        stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(&body)).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{reply}");
    }
}

#[tokio::test]
async fn a_key_event_type_or_idempotency_key_has_1_to_1024_bytes() {
    let server = Server::with_t().await;
    let longest = "🙂".repeat(256);
    for field in ["key", "event_type", "idempotency_key"] {
        server.send(BATCH, batch_with(field, json!(longest))).await.is(200);
        for bad in [String::new(), format!("{longest}x")] {
            server.send(BATCH, batch_with(field, json!(bad))).await.refused(400, field);
        }
    }
    let in_query = format!("{PUBLISH}?key={}", "%F0%9F%99%82".repeat(256));
    server.send(&in_query, json!(1)).await.is(200);
    server.send(&format!("{in_query}x"), json!(1)).await.refused(400, "key");
}

#[tokio::test]
async fn headers_are_64_with_16_kib_and_distinct_plain_names() {
    let server = Server::with_t().await;
    let many =
        |count| (0..count).map(|n| (format!("h{n}"), json!("v"))).collect::<Map<_, _>>().into();
    let large = |bytes: usize| json!({"h": "v".repeat(bytes - 1)});
    for good in [many(64), large(16 << 10), json!({"A_b.9-": "\u{0}\r\n€"})] {
        server.send(BATCH, batch_with("headers", good)).await.is(200);
    }
    for (bad, phrase) in [
        (many(65), "64"),
        (large((16 << 10) + 1), "16 KiB"),
        (json!({"a b": ""}), "a b"),
        (json!({"": ""}), "header name"),
        (json!({"Id": "", "id": ""}), "twice"),
    ] {
        server.send(BATCH, batch_with("headers", bad)).await.refused(400, phrase);
    }
}

#[tokio::test]
async fn too_many_request_headers_get_the_apis_own_error() {
    let server = Server::with_t().await;
    let names: Vec<_> = (0..200).map(|n| format!("penstock-header-h{n}")).collect();
    let headers: Vec<_> = names.iter().map(|name| (name.as_str(), "v")).collect();
    server.send_bytes(PUBLISH, &headers[..64], "1").await.is(200);
    for count in [65, 200] {
        server.send_bytes(PUBLISH, &headers[..count], "1").await.refused(400, "limit of 64");
    }
}

#[tokio::test]
async fn json_nests_100_deep() {
    let server = Server::with_t().await;
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    let in_batch = |depth| format!(r#"{{"messages":[{{"payload":{}}}]}}"#, nested(depth));
    server.send_bytes(PUBLISH, &[], nested(100)).await.is(200);
    server.send_bytes(BATCH, &[], in_batch(100)).await.is(200);
    server.ask("GET /v1/topics/t/messages").await.is(200);
    for depth in [101, 200_000] {
        server.send_bytes(PUBLISH, &[], nested(depth)).await.refused(400, "100 deep");
        server.send_bytes(BATCH, &[], in_batch(depth)).await.refused(400, "100 deep");
        let schema = format!(r#"{{"schema":{}}}"#, nested(depth));
        server.send_bytes("PUT /v1/topics/u", &[], schema).await.refused(400, "100 deep");
    }
}

#[tokio::test]
async fn settings_have_their_limits() {
    let server = Server::with_t().await;
    for partitions in [0, 257] {
        server
            .send("PUT /v1/topics/wide", json!({"partitions": partitions}))
            .await
            .refused(400, "256");
    }
    server.send("PUT /v1/topics/wide", json!({"partitions": 256})).await.is(201);

    let names: Vec<_> = (0..101).map(|n| format!("p{n}")).collect();
    for name in &names {
        server
            .send(&format!("PUT /v1/subscriptions/{name}"), json!({"topics": ["t"]}))
            .await
            .is(201);
    }
    let filter = |bytes: usize| format!("key == '{}'", "x".repeat(bytes - 9));
    for (field, most, over) in [
        ("after", json!(names[..100]), json!(names)),
        ("filter", json!(filter(2048)), json!(filter(2049))),
        ("body_pattern", json!("é".repeat(500)), json!("é".repeat(501))),
    ] {
        server.send("PATCH /v1/subscriptions/s", json!({field: most})).await.is(200);
        server.send("PATCH /v1/subscriptions/s", json!({field: over})).await.refused(400, field);
    }
}

#[tokio::test]
async fn a_pull_has_10_000_messages_and_a_minute_and_a_page_1000_items() {
    let (server, pull) = (Server::with_t().await, "POST /v1/subscriptions/s/pull");
    server.send(PUBLISH, json!(1)).await.is(200);
    for (bad, phrase) in [
        (json!({"max": 0}), "max"),
        (json!({"max": 10_001}), "max"),
        (json!({"wait": "60001ms"}), "wait"),
    ] {
        server.send(pull, bad).await.refused(400, phrase);
    }
    server.send(pull, json!({"max": 10_000, "wait": "60s"})).await.is(200);
    for list in [
        "topics",
        "subscriptions",
        "topics/t/messages",
        "subscriptions/s/checkpoints",
        "dead-letters",
    ] {
        server.ask(&format!("GET /v1/{list}?limit=1000")).await.is(200);
        for limit in ["0", "1001", "-1"] {
            server.ask(&format!("GET /v1/{list}?limit={limit}")).await.refused(400, "limit");
        }
    }
}
