//! `penstock publish`.

use std::fs::{self, File};
use std::io::Write;

use serde_json::json;

use crate::fixtures::{gzip, payloads, quick};
use crate::harness::{Ended, Process, Server, eventually};

async fn server() -> Server {
    Server::in_memory().with_orders(quick().max_per_key(10_000).max_in_flight(10_000)).await
}

fn publish_file(server: &Server, content: impl AsRef<[u8]>, flags: &[&str]) -> Ended {
    fs::write(server.path("my orders.json"), content).unwrap();
    server.cli(&[&["publish", "orders", "--file", "my orders.json"], flags].concat())
}

fn lines(count: usize) -> String {
    (0..count).map(|n| format!("{{\"k\": {}, \"n\": {n}}}\n", n % 7)).collect()
}

#[tokio::test]
async fn one_message_gets_its_metadata_and_prints_its_id() {
    let server = server().await;
    let payload = r#"{"id": 90071992547409931.10, "type": "paid"}"#;
    let flags = "--key-field id --event-type-field type --header A=b=c -H Z:y --ttl 1h";
    let args: Vec<_> = ["publish", "orders", payload].into_iter().chain(flags.split(' ')).collect();
    let printed = server.cli(&args).succeeded().stdout;
    let message = server.take(1).await.remove(0).message;
    assert_eq!((printed.trim(), message.payload()), (&*message.id, payload.as_bytes()));
    assert_eq!(message.key.as_deref(), Some("90071992547409931.10"));
    assert_eq!(message.event_type.as_deref(), Some("paid"));
    assert_eq!(json!(message.headers), json!({"A": "b=c", "Z": "y"}));
    assert!(message.expires_at.is_some());
}

#[tokio::test]
async fn an_indented_utf16_array_arrives_as_it_was_written() {
    let server = server().await;
    let elements = ["{\r\n  \"name\": \"Zoë\", \"n\": 1.10\r\n}", "{\"name\":\"Zo\\u00eb\"}"];
    let text = format!("\u{feff}[\r\n{}\r\n]\r\n", elements.join(",\r\n"));
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    publish_file(&server, bytes, &["--key-field", "name"]).succeeded();
    assert_eq!(payloads(&server.take(2).await), elements);
}

#[tokio::test]
async fn each_key_keeps_file_order_across_batches() {
    let server = server().await;
    let ended = publish_file(&server, lines(21_000), &["--key-field", "k"]).succeeded();
    assert_eq!(ended.stderr, "Published 21,000 messages to orders.\n");
    let mut next: Vec<u64> = (0..7).collect();
    for delivery in server.take(21_000).await {
        let key: usize = delivery.message.key.as_ref().unwrap().parse().unwrap();
        assert_eq!(delivery.message.json::<serde_json::Value>().unwrap()["n"], next[key]);
        next[key] += 7;
    }
}

#[tokio::test]
async fn a_bad_line_beyond_the_first_batch_is_named_and_nothing_is_published() {
    let server = server().await;
    for (bad, cause) in [
        (b"{\"k\": oops}".to_vec(), "not JSON"),
        (b"{\"k\": \"Zo\xeb\"}".to_vec(), "not valid UTF-8"),
        (b"{}".to_vec(), "\"k\" is missing"),
        (json!({"k": "x".repeat(1025)}).to_string().into(), "1024"),
        (json!({"k": 1, "x": "x".repeat(1 << 20)}).to_string().into(), "over the limit"),
        (format!("{{\"k\": 1, \"x\": {}{}}}", "[".repeat(100), "]".repeat(100)).into(), "nested"),
    ] {
        let content = [lines(10_001).into_bytes(), bad].concat();
        let phrases = ["my orders.json: line 10002: ", cause, "Nothing was published"];
        publish_file(&server, content, &["--key-field", "k"]).failed(1, &phrases);
    }
    assert_eq!(server.stored().await, 0);
}

#[tokio::test]
async fn a_file_redirected_to_stdin_is_checked_first_too() {
    let server = server().await;
    fs::write(server.path("input"), "1\n2\noops\n").unwrap();
    let (input, mut command) =
        (File::open(server.path("input")), server.command(&["publish", "orders"]));
    Process::spawn_with(&mut command, |it| it.stdin(input.unwrap()))
        .finish()
        .failed(1, &["line 3"]);
    assert_eq!(server.stored().await, 0);
}

#[tokio::test]
async fn an_ordered_topic_asks_for_a_key() {
    let server = server().await;
    server.cli(&["topic", "update", "orders", "--ordered"]).succeeded();
    publish_file(&server, "\n{}\n", &[]).failed(1, &["line 2", "ordered", "--key-field"]);
    server.cli(&["publish", "orders", "{}"]).failed(1, &["ordered", "--key-field"]);
}

#[tokio::test]
async fn a_refusal_midway_names_its_line_and_how_many_were_published() {
    let server = server().await;
    server.client.patch_topic("orders", &json!({"schema": {"type": "object"}})).await.unwrap();
    let phrases = ["line 10007: ", "Published 10,000 messages before that, up to line 10000"];
    publish_file(&server, lines(10_005) + "\n7\n{}\n", &[]).failed(1, &phrases);
    assert_eq!(server.stored().await, 10_000);
}

#[tokio::test]
async fn a_pipe_is_published_as_it_arrives_until_a_bad_line() {
    for args in [&["publish", "orders"][..], &["publish", "orders", "--file", "/dev/stdin"]] {
        let server = server().await;
        let mut process = server.spawn(args);
        for line in ["{\"n\": 0}", "1"] {
            writeln!(process.stdin(), "{line}").unwrap();
            assert_eq!(payloads(&server.take(1).await), [line]);
        }
        process.stdin().write_all(b"2\n12 apples\n4\n").unwrap();
        process.finish().failed(1, &["line 4", "Published 3 messages"]);
        assert_eq!(server.stored().await, 3);
    }
}

#[tokio::test]
async fn an_interrupted_pipe_says_how_many_were_published() {
    let server = server().await;
    let mut process = server.spawn(&["publish", "orders"]);
    process.stdin().write_all(b"1\n2\n").unwrap();
    eventually("both are stored", async || server.stored().await == 2).await;
    process.signal("INT");
    eventually("it stops with its input still open", async || !process.stderr().is_empty()).await;
    process.finish().failed(1, &["interrupted", "Published 2 messages"]);
}

#[tokio::test]
async fn with_an_idempotency_key_a_second_run_stores_only_what_is_new() {
    let server = server().await;
    let args = ["publish", "orders", "--idempotency-key", "import", "--json"];
    server.cli_with_input(&args, lines(2)).succeeded();
    let printed = server.cli_with_input(&args, lines(3)).succeeded().stdout;
    let duplicates: Vec<_> =
        printed.lines().map(|line| line.contains("\"duplicate\":true")).collect();
    assert_eq!((duplicates, server.stored().await), (vec![true, true, false], 3));
}

#[tokio::test]
async fn a_pipe_outlives_a_restart_of_the_server() {
    let mut server = Server::start().with_orders(quick()).await;
    let mut process = server.spawn(&["publish", "orders", "--key", "k", "--json"]);
    writeln!(process.stdin(), "1").unwrap();
    eventually("the first is confirmed", async || !process.stdout().is_empty()).await;
    server.restart();
    writeln!(process.stdin(), "2").unwrap();
    process.finish().succeeded();
    assert_eq!(payloads(&server.take(2).await), ["1", "2"]);
}

#[tokio::test]
async fn a_kafka_dump_is_refused_until_its_keys_are_asked_for() {
    let server = server().await;
    let keys = ["PAR1", "BZh9", "ARROW1", "PGDMP", "order-7", "null", r#"{"id":1}"#, "[1]", "7"];
    for key in keys {
        let dump = format!("{key}\t{{\"op\": \"c\"}}\n");
        publish_file(&server, &dump, &[]).failed(1, &["line 1", "--keyed"]);
        let split = ["publish", "orders", "--arrays", "split"];
        server.cli_with_input(&split, &dump).failed(1, &["--keyed", "Nothing was published"]);
        publish_file(&server, &dump, &["--keyed"]).succeeded();
        let taken = server.take(1).await;
        assert_eq!(payloads(&taken), [r#"{"op": "c"}"#]);
        assert_eq!(taken[0].message.key.as_deref(), Some(key).filter(|key| *key != "null"));
    }
    for (line, cause) in [
        ("trace:1,b:2\tk\t{}", "more columns"),
        ("trace:1\tnull\t{}", "more columns"),
        ("NO_HEADERS\t{}", "is not a key"),
        ("CreateTime:1700000000000\tk\t{}", "is not a key"),
        ("{}", "no tab"),
        ("k\tplain text", "not JSON"),
    ] {
        publish_file(&server, format!("k\t1\n{line}\n"), &["--keyed"])
            .failed(1, &["line 2", cause]);
    }
    assert_eq!(server.stored().await, keys.len() as u64);
}

#[tokio::test]
async fn gzip_is_read_and_other_exports_are_named() {
    let server = server().await;
    let whole = [gzip("1\n2"), gzip("2\n")].concat();
    publish_file(&server, &whole, &["--key", "k"]).succeeded();
    server.cli_with_input(&["publish", "orders", "--keyed"], gzip("k\t3\n")).succeeded();
    assert_eq!(payloads(&server.take(3).await), ["1", "22", "3"]);
    let tar = gzip([&[b'a'; 257][..], b"ustar\0"].concat());
    for (content, name) in [
        (&whole[..whole.len() - 1], "gzip"),
        (&tar, "tar archive"),
        (b"\x28\xb5\x2f\xfd\x04", "zstd"),
        (b"BZh91AY&SY\x01", "bzip2"),
        (b"PK\x03\x04\x14\0", "zip"),
        (b"PAR1\x15\x04", "Parquet"),
        (b"ARROW1\0\0\xff", "Arrow"),
        (b"PGDMP\x01\x0f", "pg_dump"),
        (b"id,total\n7,19\n", "CSV"),
        (b"\"id\";\"total\"\n", "CSV"),
    ] {
        publish_file(&server, content, &[]).failed(1, &[name, "Nothing was published"]);
    }
    assert_eq!(server.stored().await, 3);
}
