//! Each limit of the HTTP API, at its value and just past it, on a server under a memory cap.

use std::io::{Read, Write};
use std::net::TcpStream;

use penstock_client::Pull;
use serde_json::{Map, Value, json};

use crate::harness::TOKEN;
use crate::memory_cap::Capped;

const PUBLISH: &str = "POST /v1/topics/t/messages";
const BATCH: &str = "POST /v1/topics/t/batch";
const ACK: &str = "POST /v1/subscriptions/s/ack";
const OPAQUE: &[(&str, &str)] = &[("content-type", "image/png")];

fn batch_with(field: &str, value: Value) -> Value {
    json!({"messages": [{"payload": 1, field: value}]})
}

#[tokio::test]
async fn a_name_has_its_alphabet_and_255_bytes() {
    let server = Capped::start().await;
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
    let longest = "n".repeat(255);
    let (path, settings) = (
        format!("/v1/subscriptions/{longest}"),
        json!({"topics": [longest], "subscriber": longest}),
    );
    server.ok(&format!("PUT {path}"), settings).await;
    server.ok(&format!("POST /v1/topics/{longest}/messages"), json!(1)).await;
    server.ack(&longest, &server.lease(&longest, 1).await).await;
    assert_eq!(server.get(&format!("/v1/subscribers/{longest}")).await["processed"], 1);
    let subscriber = json!({"subscriber": format!("{longest}n")});
    server.send(&format!("PATCH {path}"), subscriber).await.refused(400, "255 bytes");
}

#[tokio::test]
async fn a_payload_has_1_mib_or_what_the_flag_says() {
    for (flags, limit) in [(&[][..], 1 << 20), (&["--max-message", "2KiB"], 2048)] {
        let server = Capped::start_with(flags).await;
        let in_batch =
            |bytes: usize| format!(r#"{{"messages":[{{"payload":"{}"}}]}}"#, "x".repeat(bytes - 2));
        server.send_bytes(PUBLISH, OPAQUE, vec![0; limit]).await.is(200);
        server
            .send_bytes(PUBLISH, OPAQUE, vec![0; limit + 1])
            .await
            .refused(413, &limit.to_string());
        server.send_bytes(BATCH, &[], in_batch(limit)).await.is(200);
        server.send_bytes(BATCH, &[], in_batch(limit + 1)).await.refused(413, "messages[0]");
        for _ in 0..2 {
            let pulled = server.client.pull("s", &Pull::default().max(1)).await.unwrap();
            assert_eq!(pulled.messages[0].message.payload().len(), limit);
        }
    }
}

#[tokio::test]
async fn a_request_has_32_mib_and_a_batch_10_000_messages() {
    let server = Capped::start().await;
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

    let event =
        |id: usize| json!({"specversion": "1.0", "id": id.to_string(), "source": "s", "type": "t"});
    let events = |count| Value::from_iter((0..count).map(event)).to_string();
    let as_events = [("content-type", "application/cloudevents-batch+json")];
    server.send_bytes(PUBLISH, &as_events, events(10_000)).await.is(200);
    server.send_bytes(PUBLISH, &as_events, events(10_001)).await.refused(413, "10000");
}

/// Python's clients, among others, read nothing until they have written everything.
#[tokio::test]
async fn a_client_that_sends_its_whole_body_first_still_reads_the_refusal() {
    let (server, body) = (Capped::start().await, vec![b'1'; 16 << 20]);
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
    let server = Capped::start().await;
    let longest = "🙂".repeat(256);
    for field in ["key", "event_type", "idempotency_key"] {
        server.send(BATCH, batch_with(field, json!(longest))).await.is(200);
        for bad in [String::new(), format!("{longest}x")] {
            server.send(BATCH, batch_with(field, json!(bad))).await.refused(400, field);
        }
    }
    let stored = server.items("/v1/topics/t/messages").await;
    assert_eq!([&stored[0]["key"], &stored[1]["event_type"]], [&json!(longest); 2]);
    let again = server.ok(BATCH, batch_with("idempotency_key", json!(longest))).await;
    assert_eq!(again["results"][0]["duplicate"], true);
    let in_query = format!("{PUBLISH}?key={}", "%F0%9F%99%82".repeat(256));
    server.send(&in_query, json!(1)).await.is(200);
    server.send(&format!("{in_query}x"), json!(1)).await.refused(400, "key");
    server.send_bytes(PUBLISH, &[("idempotency-key", &longest)], "1").await.is(200);
    let over = [("idempotency-key", &*format!("{longest}x"))];
    server.send_bytes(PUBLISH, &over, "1").await.refused(400, "idempotency_key");
}

#[tokio::test]
async fn headers_are_64_with_16_kib_and_distinct_plain_names() {
    let server = Capped::start().await;
    let many =
        |count| (0..count).map(|n| (format!("h{n}"), json!("v"))).collect::<Map<_, _>>().into();
    let large = |bytes: usize| json!({"h": "v".repeat(bytes - 1)});
    for good in [many(64), large(16 << 10), json!({"A_b.9-": "\u{0}\r\n€"})] {
        server.send(BATCH, batch_with("headers", good.clone())).await.is(200);
        assert_eq!(server.pull_one().await["headers"], good);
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
    let server = Capped::start().await;
    let names: Vec<_> = (0..200).map(|n| format!("penstock-header-h{n}")).collect();
    let headers: Vec<_> = names.iter().map(|name| (name.as_str(), "v")).collect();
    server.send_bytes(PUBLISH, &headers[..64], "1").await.is(200);
    for count in [65, 90] {
        server.send_bytes(PUBLISH, &headers[..count], "1").await.refused(400, "limit of 64");
    }
    server.send_bytes(PUBLISH, &headers, "1").await.is(431);
}

#[tokio::test]
async fn json_nests_100_deep() {
    let server = Capped::start().await;
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    let in_batch = |depth| format!(r#"{{"messages":[{{"payload":{}}}]}}"#, nested(depth));
    server.send_bytes(PUBLISH, &[], nested(100)).await.is(200);
    server.send_bytes(BATCH, &[], in_batch(100)).await.is(200);
    assert_eq!(server.pull_one().await["payload"].to_string(), nested(100));
    for depth in [101, 200_000] {
        server.send_bytes(PUBLISH, &[], nested(depth)).await.refused(400, "100 deep");
        server.send_bytes(BATCH, &[], in_batch(depth)).await.refused(400, "100 deep");
        let schema = format!(r#"{{"schema":{}}}"#, nested(depth));
        server.send_bytes("PUT /v1/topics/u", &[], schema).await.refused(400, "100 deep");
    }
}

#[tokio::test]
async fn settings_have_their_limits() {
    let server = Capped::start().await;
    for partitions in [0, 257] {
        server
            .send("PUT /v1/topics/wide", json!({"partitions": partitions}))
            .await
            .refused(400, "256");
    }
    server.send("PUT /v1/topics/wide", json!({"partitions": 256})).await.is(201);
    server.ok("PUT /v1/subscriptions/wide", json!({"topics": ["wide"]})).await;
    let keyed = Value::from_iter((0..1000).map(|n| json!({"payload": n, "key": n.to_string()})));
    server.ok("POST /v1/topics/wide/batch", json!({"messages": keyed})).await;
    assert!(server.lease("wide", 1000).await.iter().any(|it| it["partition"] == 255));

    let names: Vec<_> = (0..101).map(|n| format!("p{n}")).collect();
    for name in &names {
        server
            .send(&format!("PUT /v1/subscriptions/{name}"), json!({"topics": ["t"]}))
            .await
            .is(201);
    }
    let filter = |bytes: usize| format!("key != '{}'", "x".repeat(bytes - 9));
    for (field, most, over) in [
        ("after", json!(names[..100]), json!(names)),
        ("ack_timeout", json!("12h"), json!("43200001ms")),
        ("max_in_flight", json!(1_000_000), json!(1_000_001)),
        ("topics", json!(vec!["t"; 1000]), json!(vec!["t"; 1001])),
        ("event_types", json!(vec!["e"; 1000]), json!(vec!["e"; 1001])),
        ("filter", json!(filter(2048)), json!(filter(2049))),
        ("body_pattern", json!(format!(".{}.", "é".repeat(498))), json!("é".repeat(501))),
    ] {
        server.send("PATCH /v1/subscriptions/s", json!({field: most})).await.is(200);
        server.send("PATCH /v1/subscriptions/s", json!({field: over})).await.refused(400, field);
    }

    // With all of those at their limits, it gets a message once the last prerequisite has acked.
    server.ok(&format!("{PUBLISH}?key=k&event_type=e"), json!("é".repeat(498))).await;
    for name in &names[..100] {
        assert_eq!(server.pull_now("s", 1).await.len(), 0);
        server.ack(name, &server.lease(name, 1).await).await;
    }
    assert_eq!(server.pull_one().await["key"], "k");
}

#[tokio::test]
async fn settings_have_2_mib_and_other_bodies_200_000_values() {
    let server = Capped::start().await;
    let padded = |bytes: usize| format!("{{{}}}", " ".repeat(bytes - 2));
    server.send_bytes("PATCH /v1/topics/t", &[], padded(2 << 20)).await.is(200);
    server
        .send_bytes("PATCH /v1/topics/t", &[], padded((2 << 20) + 1))
        .await
        .refused(413, "2097152");
    let acks = |values: usize| json!({"ack": vec![""; values - 1]});
    server.send(ACK, acks(200_000)).await.is(200);
    server.send(ACK, acks(200_001)).await.refused(413, "200000 JSON values");
}

#[tokio::test]
async fn the_largest_pull_can_be_nacked_in_one_request_whatever_its_reasons_hold() {
    let server = Capped::start().await;
    server.ok("PATCH /v1/subscriptions/s", json!({"max_in_flight": 10_000})).await;
    server.ok(BATCH, json!({"messages": vec![json!({"payload": 1}); 10_000]})).await;
    let leased = server.lease("s", 10_000).await;
    let nack =
        |it: &Value| json!({"receipt": it["receipt"], "reason": "{,".repeat(101), "delay": "1h"});
    let nacks = Value::from_iter(leased.iter().map(nack));
    assert_eq!(server.ok(ACK, json!({"nack": nacks})).await["applied"], 10_000);
    assert_eq!(server.items("/v1/topics/t/messages?limit=1000").await.len(), 1000);
    assert_eq!(server.items("/v1/topics/t/messages").await.len(), 100);
}

#[tokio::test]
async fn a_pull_has_10_000_messages_and_a_minute_and_a_page_1000_items() {
    let (server, pull) = (Capped::start().await, "POST /v1/subscriptions/s/pull");
    server.send(PUBLISH, json!(1)).await.is(200);
    for (bad, phrase) in [
        (json!({"max": 0}), "max"),
        (json!({"max": 10_001}), "max"),
        (json!({"max": 1e300}), "max"),
        (json!({"wait": "60001ms"}), "wait"),
        (json!({"wait": "99999999999999999999d"}), "wait"),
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
        "dead-letters/causes",
        "replays",
        "tokens",
        "events",
    ] {
        server.ask(&format!("GET /v1/{list}?limit=1000")).await.is(200);
        for limit in ["0", "1001", "-1", &"9".repeat(1000)] {
            server.ask(&format!("GET /v1/{list}?limit={limit}")).await.refused(400, "limit");
        }
    }
}
