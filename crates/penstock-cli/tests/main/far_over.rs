//! Requests far past each limit, several at once, to a server under a memory cap.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::harness::{Reply, Server, TOKEN};
use crate::memory_cap::Capped;

const MIB: usize = 1 << 20;
const MILLION: usize = 1_000_000;
/// Each comes after five seconds of waiting for memory.
const RETRIES: usize = 40;
const PUBLISH: &str = "POST /v1/topics/t/messages";
const BATCH: &str = "POST /v1/topics/t/batch";
const PULL: &str = "POST /v1/subscriptions/s/pull";
const ACK: &str = "POST /v1/subscriptions/s/ack";
const SUBSCRIBE: &str = "PUT /v1/subscriptions/u";
const ONE_EVENT: (&str, &str) = ("content-type", "application/cloudevents+json");
const EVENTS: (&str, &str) = ("content-type", "application/cloudevents-batch+json");
const REQUIRED: &str = r#""specversion":"1.0","id":"1","source":"s","type":"t""#;

/// Every route that takes settings or the like, with a body that has a place `@` for any value.
const SETTINGS: [(&str, &str); 12] = [
    ("PUT /v1/topics/u", r#"{"schema":@}"#),
    ("PATCH /v1/topics/t", r#"{"schema":@}"#),
    (SUBSCRIBE, r#"{"topics":["t"],"after":@}"#),
    ("PATCH /v1/subscriptions/s", r#"{"event_types":@}"#),
    ("POST /v1/subscriptions/s/secret/rotate", r#"{"secret":@}"#),
    ("POST /v1/apply", r#"{"topics":{"u":{"schema":@}}}"#),
    ("POST /v1/tokens", r#"{"name":"n","rules":@}"#),
    ("POST /v1/replays", r#"{"subscription":@}"#),
    ("POST /v1/dead-letters/retry", r#"{"ids":@}"#),
    ("POST /v1/dead-letters/resolve", r#"{"ids":@}"#),
    ("POST /v1/dead-letters/discard", r#"{"ids":@}"#),
    ("POST /v1/dead-letters/redirect", r#"{"to":"t","ids":@}"#),
];
const RECEIPTS: [(&str, &str); 2] = [(PULL, r#"{"ack":@}"#), (ACK, r#"{"extend":@}"#)];

fn array(item: &str, count: usize) -> String {
    format!("[{}{item}]", format!("{item},").repeat(count - 1))
}

fn text(bytes: usize) -> String {
    format!(r#""{}""#, "x".repeat(bytes))
}

/// Requests that are in progress together.
struct Crowd {
    server: Arc<Capped>,
    requests: JoinSet<()>,
}

impl Crowd {
    async fn start() -> Self {
        Self { server: Arc::new(Capped::start().await), requests: JoinSet::new() }
    }

    /// Sends a request, and again whenever it is told to wait, and checks its last reply.
    fn send(
        &mut self,
        line: &str,
        headers: &[(&str, &str)],
        body: impl Into<Bytes>,
        check: impl FnOnce(Reply) + Send + 'static,
    ) {
        let (server, line, body) = (Arc::clone(&self.server), line.to_owned(), body.into());
        let headers = Vec::from_iter(headers.iter().map(|it| (it.0.to_owned(), it.1.to_owned())));
        self.requests.spawn(async move {
            let headers = Vec::from_iter(headers.iter().map(|it| (&*it.0, &*it.1)));
            for _ in 0..=RETRIES {
                let reply = server.send_bytes(&line, &headers, body.clone()).await;
                if reply.status != 429 {
                    return check(reply);
                }
                assert_eq!(reply.header("retry-after"), Some("1"));
            }
            panic!("{line} was only ever told to wait");
        });
    }

    fn refuse(&mut self, line: &str, body: impl Into<Bytes>, status: u16, phrase: &'static str) {
        self.send(line, &[], body, move |reply| drop(reply.refused(status, phrase)));
    }

    fn refuse_as(&mut self, mode: (&str, &str), body: String, status: u16, phrase: &'static str) {
        self.send(PUBLISH, &[mode], body, move |reply| drop(reply.refused(status, phrase)));
    }

    async fn wait(&mut self) {
        std::mem::take(&mut self.requests).join_all().await;
    }

    /// Waits for every reply, and checks that nothing was stored and that the server still serves.
    async fn finish(mut self) -> Arc<Capped> {
        self.wait().await;
        assert_eq!(self.server.ok(PUBLISH, json!("after")).await["sequence"], 0);
        self.server.ack("s", &[self.server.pull_one().await]).await;
        self.server
    }
}

/// Sends `start`, and then `more` again and again until the reply has come.
async fn endless(server: &Server, start: &str, more: &str) -> String {
    let (mut reader, mut writer) = TcpStream::connect(&server.address).await.unwrap().into_split();
    let (start, more, mut reply) = (start.to_owned(), more.to_owned(), String::new());
    let writing = tokio::spawn(async move {
        writer.write_all(start.as_bytes()).await.unwrap();
        while writer.write_all(more.as_bytes()).await.is_ok() {
            tokio::task::yield_now().await;
        }
    });
    let read = tokio::time::timeout(Duration::from_secs(60), reader.read_to_string(&mut reply));
    read.await.expect("no reply").unwrap();
    writing.abort();
    reply
}

fn head(line: &str, headers: &str) -> String {
    format!("{line} HTTP/1.1\r\nauthorization: Bearer {TOKEN}\r\n{headers}\r\n\r\n")
}

#[tokio::test]
async fn a_body_with_no_end_or_a_huge_declared_length_is_413_on_every_route() {
    let (crowd, mut requests) = (Crowd::start().await, JoinSet::new());
    let mut routes = vec![(PUBLISH, "accept: */*".to_owned(), MIB)];
    routes.push((PUBLISH, "ce-id: 1".to_owned(), MIB));
    routes.extend([ONE_EVENT, EVENTS].map(|it| (PUBLISH, format!("{}: {}", it.0, it.1), 32 * MIB)));
    routes.extend([BATCH, PULL, ACK].map(|line| (line, "accept: */*".to_owned(), 32 * MIB)));
    let limit_of = |line| if line == "POST /v1/apply" { 4 * MIB } else { 2 * MIB };
    routes.extend(SETTINGS.map(|(line, _)| (line, "accept: */*".to_owned(), limit_of(line))));
    for (line, header, limit) in routes {
        let server = Arc::clone(&crowd.server);
        requests.spawn(async move {
            let chunk = format!("10000\r\n{}\r\n", " ".repeat(0x10000));
            for framing in ["content-length: 9000000000000000000", "transfer-encoding: chunked"] {
                let start = head(line, &format!("{header}\r\n{framing}"));
                let mut reply = endless(&server, &start, &chunk).await;
                for _ in 0..RETRIES {
                    if reply.starts_with("HTTP/1.1 429") {
                        reply = endless(&server, &start, &chunk).await;
                    }
                }
                let cause = format!("over the limit of {limit} bytes");
                assert!(
                    reply.starts_with("HTTP/1.1 413") && reply.contains(&cause),
                    "{line}: {reply}"
                );
            }
        });
    }
    requests.join_all().await;
    crowd.finish().await;
}

#[tokio::test]
async fn a_head_with_no_end_is_cut_off_and_a_long_one_is_told_its_fault() {
    let mut crowd = Crowd::start().await;
    let (name, headers) = ("n".repeat(4096), "penstock-header-a: b\r\n".repeat(200));
    for (start, more) in [
        ("PUT /v1/topics/", &name),
        ("POST /v1/topics/t/messages?key=", &name),
        ("POST /v1/topics/t/messages HTTP/1.1\r\nidempotency-key: ", &name),
        ("POST /v1/topics/t/messages HTTP/1.1\r\n", &headers),
    ] {
        let reply = endless(&crowd.server, start, more).await;
        assert!(reply.starts_with("HTTP/1.1 431") || reply.starts_with("HTTP/1.1 414"), "{reply}");
    }
    let long = "n".repeat(60_000);
    crowd.refuse(&format!("PUT /v1/topics/{long}"), "{}", 400, "255 bytes");
    crowd.refuse(&format!("PUT /v1/subscriptions/{long}"), r#"{"topics":["t"]}"#, 400, "255 bytes");
    crowd.refuse(&format!("{PUBLISH}?key={long}"), "1", 400, "key");
    crowd.refuse(&format!("{PUBLISH}?event_type={long}"), "1", 400, "event_type");
    crowd.refuse(&format!("GET /v1/topics?cursor=&limit={long}"), "", 400, "limit");
    crowd.refuse_as(("idempotency-key", &long), "1".into(), 400, "idempotency_key");
    crowd.refuse_as(("penstock-header-a", &long), "1".into(), 400, "16 KiB");
    crowd.refuse_as(("content-type", &long), "1".into(), 400, "content_type");
    crowd.finish().await.assert_within_budget();
}

#[tokio::test]
async fn a_huge_string_in_a_batch_is_named() {
    let mut crowd = Crowd::start().await;
    let message = |fields: &str, bytes| {
        format!(r#"{{"messages":[{{{}}}]}}"#, fields.replace('@', &text(bytes)))
    };
    crowd.refuse(BATCH, message(r#""payload":1,"key":@"#, 30 * MIB), 400, "key");
    crowd.refuse(BATCH, message(r#""payload":@"#, 30 * MIB), 413, "payload");
    for (fields, status, phrase) in [
        (r#""payload":1,"event_type":@"#, 400, "event_type"),
        (r#""payload":1,"idempotency_key":@"#, 400, "idempotency_key"),
        (r#""payload":1,"headers":{"a":@}"#, 400, "16 KiB"),
        (r#""payload":1,"headers":{@:"a"}"#, 400, "16 KiB"),
        (r#""payload":1,"ttl":@"#, 400, "ttl"),
        (r#""payload_base64":"","content_type":@"#, 400, "content_type"),
        (r#""payload_base64":@"#, 413, "payload"),
    ] {
        crowd.refuse(BATCH, message(fields, 3 * MIB), status, phrase);
    }
    let event = format!(r#"{{{REQUIRED},"partitionkey":{}}}"#, text(30 * MIB));
    crowd.refuse_as(ONE_EVENT, event, 400, "key");
    crowd.refuse_as(
        EVENTS,
        format!(r#"[{{{REQUIRED},"data":{}}}]"#, text(3 * MIB)),
        413,
        "payload",
    );
    crowd.finish().await;
}

#[tokio::test]
async fn a_huge_string_in_the_wrong_place_is_not_repeated_in_its_error() {
    let mut crowd = Crowd::start().await;
    // An error would show each of these as six characters.
    let huge = format!(r#""{}""#, "\x7f".repeat(30 * MIB));
    crowd.refuse(BATCH, format!(r#"{{"messages":{huge}}}"#), 400, "an array of messages");
    crowd.refuse(BATCH, format!(r#"{{"messages":[{{{huge}:1}}]}}"#), 400, "unknown field");
    crowd.refuse_as(EVENTS, format!("[{huge}]"), 400, "must be a JSON object");
    crowd.refuse_as(EVENTS, huge.clone(), 400, "an array of CloudEvents");
    crowd.wait().await;
    crowd.refuse(PULL, format!(r#"{{"max":{huge}}}"#), 400, "max");
    crowd.refuse(ACK, format!(r#"{{"nack":[{huge}]}}"#), 400, "nack[0]");
    crowd.finish().await;
}

#[tokio::test]
async fn a_huge_setting_is_named() {
    let mut crowd = Crowd::start().await;
    let subscription =
        |fields: &str, value: &str| format!(r#"{{"topics":["t"],{fields}}}"#).replace('@', value);
    crowd.refuse(SUBSCRIBE, subscription(r#""filter":@"#, &text(30 * MIB)), 413, "2097152");
    crowd.refuse(
        SUBSCRIBE,
        subscription(r#""after":@"#, &array(r#""s""#, MILLION)),
        413,
        "2097152",
    );
    crowd.refuse(SUBSCRIBE, subscription(r#""after":@"#, &array(r#""s""#, 50_000)), 400, "after");
    let long = text(MIB);
    for (fields, phrase) in [
        (r#""filter":@"#, "filter"),
        (r#""body_pattern":@"#, "body_pattern"),
        (r#""subscriber":@"#, "255 bytes"),
        (r#""event_types":[@]"#, "event type"),
        (r#""notify_url":@"#, "notify_url"),
        (r#""webhook":{"url":@}"#, "url"),
    ] {
        crowd.refuse(SUBSCRIBE, subscription(fields, &long), 400, phrase);
    }
    let brackets = format!(r#""{}true{}""#, "(".repeat(1000), ")".repeat(1000));
    crowd.refuse(SUBSCRIBE, subscription(r#""filter":@"#, &brackets), 400, "filter");
    crowd.refuse(SUBSCRIBE, format!(r#"{{"topics":[{long}]}}"#), 400, "255 bytes");
    crowd.refuse("POST /v1/apply", format!(r#"{{"topics":{{{long}:{{}}}}}}"#), 400, "255 bytes");
    crowd.refuse("POST /v1/tokens", format!(r#"{{"name":{long}}}"#), 400, "name");
    crowd.refuse("PUT /v1/topics/u", format!(r#"{{"schema":{{"title":{long}}}}}"#), 400, "65536");
    crowd.refuse("PUT /v1/topics/u", r#"{"partitions":1000000}"#, 400, "partitions");
    crowd.finish().await.assert_within_budget();
}

#[tokio::test]
async fn a_million_messages_headers_or_receipts_are_refused() {
    let mut crowd = Crowd::start().await;
    let pairs = r#""a":"b","#.repeat(MILLION);
    let tiny = format!(r#"{{"messages":{}}}"#, array(r#"{"payload":1}"#, MILLION));
    crowd.refuse(BATCH, tiny, 413, "10000 messages");
    let headers = format!(r#"{{"messages":[{{"headers":{{{pairs}"c":"d"}}}}]}}"#);
    crowd.refuse(BATCH, headers, 400, "64 headers");
    crowd.refuse_as(EVENTS, array("{}", MILLION), 413, "10000 events");
    crowd.refuse_as(ONE_EVENT, format!("{{{pairs}{REQUIRED}}}"), 400, "64 attributes");
    for (line, body) in RECEIPTS {
        crowd.refuse(line, body.replace('@', &array(r#""a""#, MILLION)), 413, "200000 JSON values");
    }
    crowd.finish().await;
}

#[tokio::test]
async fn nesting_a_million_deep_is_refused_wherever_json_comes_in() {
    let mut crowd = Crowd::start().await;
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let (deep, deepest_payload) = (nested(MILLION), nested(MIB / 2));
    for (line, body) in SETTINGS.into_iter().chain(RECEIPTS) {
        crowd.refuse(line, body.replace('@', &deep), 400, "100 deep");
    }
    crowd.refuse(PUBLISH, deep.clone(), 413, "payload");
    crowd.refuse(PUBLISH, deepest_payload.clone(), 400, "100 deep");
    for (payload, status, phrase) in [(deep, 413, "payload"), (deepest_payload, 400, "100 deep")] {
        crowd.refuse(BATCH, format!(r#"{{"messages":[{{"payload":{payload}}}]}}"#), status, phrase);
        let event = format!(r#"{{{REQUIRED},"data":{payload}}}"#);
        crowd.refuse_as(EVENTS, format!("[{event}]"), status, phrase);
        crowd.refuse_as(ONE_EVENT, event, status, phrase);
    }
    crowd.finish().await.assert_within_budget();
}

#[tokio::test]
async fn json_that_would_grow_a_hundredfold_as_a_tree_is_refused_unparsed() {
    let mut crowd = Crowd::start().await;
    let chain = r#"{"":"#.repeat(50) + "0" + &"}".repeat(50);
    for (line, body) in SETTINGS.into_iter().chain(RECEIPTS) {
        crowd.refuse(line, body.replace('@', &array(&chain, 3000)), 413, "20000 JSON objects");
    }
    crowd.refuse(SETTINGS[0].0, SETTINGS[0].1.replace('@', &array("0", MILLION)), 413, "values");
    crowd.finish().await.assert_within_budget();
}

#[tokio::test]
async fn the_largest_trees_that_are_parsed_take_turns() {
    let mut crowd = Crowd::start().await;
    let (objects, arrays) = (array(r#"{"":0}"#, 19_000), array("[0]", 80_000));
    for (line, body) in &SETTINGS[..7] {
        crowd.refuse(line, body.replace('@', &format!("[{objects},{arrays}]")), 400, "");
    }
    crowd.finish().await;
}

#[tokio::test]
async fn the_headers_that_each_event_of_a_batch_copies_count_towards_its_size() {
    let mut crowd = Crowd::start().await;
    let events = Bytes::from(array(&format!("{{{REQUIRED}}}"), 10_000));
    for (name, bytes, status, phrase) in [
        ("penstock-header-a", 16_000, 413, "each of its 10000 events"),
        ("penstock-header-a", 60_000, 400, "16 KiB"),
        ("traceparent", 60_000, 413, "each of its 10000 events"),
    ] {
        let check = move |reply: Reply| drop(reply.refused(status, phrase));
        crowd.send(PUBLISH, &[EVENTS, (name, &"x".repeat(bytes))], events.clone(), check);
    }
    let server = crowd.finish().await;
    server.assert_within_budget();
    let fitting = [EVENTS, ("penstock-header-a", &"x".repeat(3000))];
    server.send_bytes(PUBLISH, &fitting, events).await.is(200);
}

#[tokio::test]
async fn pulls_do_not_wait_with_masses_of_stale_receipts() {
    let mut crowd = Crowd::start().await;
    for (receipts, count) in [(array(r#""a""#, 20_000), 20_000), (array(&text(8 * MIB), 1), 1)] {
        let body = Bytes::from(format!(r#"{{"wait":"60s","ack":{receipts}}}"#));
        // The harness gives up on a reply before that wait would end.
        for _ in 0..4 {
            crowd.send(PULL, &[], body.clone(), move |reply| {
                assert_eq!(reply.is(200).json()["stale"].as_array().unwrap().len(), count);
            });
        }
    }
    crowd.finish().await;
}

#[tokio::test]
async fn stalled_uploads_of_acks_and_settings_hold_up_no_ordinary_one() {
    let server = Capped::start_with(&["--client-timeout", "5m"]).await;
    let mut stalled = Vec::new();
    for line in [ACK, SUBSCRIBE] {
        let mut peer =
            server.send_raw(&head(line, "content-length: 2000000\r\nexpect: 100-continue")).await;
        // It is asked for its body once it has taken all the memory for its kind.
        assert_eq!(peer.status().await, "100");
        stalled.push(peer);
    }
    server.subscribe("other", json!({})).await;
    server.ok(PUBLISH, json!(1)).await;
    server.ack("s", &[server.pull_one().await]).await;
}

#[tokio::test]
async fn a_flood_of_publishes_stays_inside_the_budget_and_each_is_stored_once() {
    let mut crowd = Crowd::start().await;
    let message = format!(r#"{{"payload":{}}}"#, text(10_000));
    let batch = Bytes::from(format!(r#"{{"messages":{}}}"#, array(&message, 50)));
    // Together they are more than the budget.
    for _ in 0..300 {
        crowd.send(BATCH, &[], batch.clone(), |reply| drop(reply.is(200)));
    }
    crowd.wait().await;
    let checkpoints: Vec<Value> = crowd.server.items("/v1/subscriptions/s/checkpoints").await;
    assert_eq!(checkpoints[0]["head"], 15_000);
    crowd.server.assert_within_budget();
}

#[tokio::test]
async fn full_batches_sent_together_are_stored_one_at_a_time() {
    let mut crowd = Crowd::start().await;
    let message = format!(r#"{{"payload":{}}}"#, text(MIB - 15));
    let batch = Bytes::from(format!(r#"{{"messages":{}}}"#, array(&message, 31)));
    for _ in 0..3 {
        crowd.send(BATCH, &[], batch.clone(), |reply| drop(reply.is(200)));
    }
    crowd.wait().await;
    assert_eq!(crowd.server.items("/v1/subscriptions/s/checkpoints").await[0]["head"], 93);
}
