//! `penstock check`, on folders that are damaged by hand.

use std::fs;
use std::path::{Path, PathBuf};

use penstock_client::{Message, Nack, Pull, Settle, TopicSettings};
use serde_json::{Value, json};

use crate::fixtures::quick;
use crate::folders::files;
use crate::harness::Server;

const CHECK: [&str; 3] = ["check", "--data", "data"];
const PAYLOAD_BYTES: usize = 2000;

/// One ordered partition with six messages of one key, each in a frame of its own.
async fn six_messages() -> Server {
    let server = Server::start();
    let topic = TopicSettings::default().partitions(1).ordered(true);
    server.client.create_topic("orders", &topic).await.unwrap();
    server.client.create_subscription("s", &quick().hold_key(false)).await.unwrap();
    for _ in 0..6 {
        let message = Message::json(&"x".repeat(PAYLOAD_BYTES)).unwrap().key("k");
        server.client.publish("orders", &message).await.unwrap();
    }
    server
}

async fn dead_letter_next(server: &Server) {
    let pulled = server.client.pull("s", &Pull::default().max(1)).await.unwrap().messages;
    let nack = Nack::new(&pulled[0].receipt).dead_letter(true);
    server.client.settle("s", &Settle::default().nack(nack)).await.unwrap();
}

fn segment(server: &Server) -> PathBuf {
    files(&server.path("data/log"))
        .into_keys()
        .find(|it| it.extension() == Some("log".as_ref()))
        .unwrap()
}

/// Where each frame of a segment or journal begins, the opening first.
fn frames(file: &Path) -> Vec<usize> {
    let bytes = fs::read(file).unwrap();
    let len = |at: usize| u32::from_le_bytes(bytes[at + 4..at + 8].try_into().unwrap()) as usize;
    let all = std::iter::successors(Some(16), |at| Some(at + 16 + len(*at).next_multiple_of(16)));
    all.take_while(|at| len(*at) > 0).collect()
}

fn spoil(file: &Path, at: usize, len: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes[at..at + len].iter_mut().for_each(|byte| *byte ^= 0x5a);
    fs::write(file, bytes).unwrap();
}

/// Salvages a damaged folder, leaving it as it was, and serves the copy. Returns the losses.
fn salvage(server: &mut Server, damaged: &str) -> Vec<Value> {
    let before = files(&server.path("data"));
    let said = server.cli(&CHECK).failed(1, &["is damaged"]).stdout;
    assert!(said.contains(damaged), "{said}");
    let report = server.cli(&[&CHECK[..], &["--salvage", "new", "--json"]].concat()).succeeded();
    assert!(files(&server.path("data")) == before);
    server.cli(&["check", "--data", "new"]).succeeded();
    server.switch_to("new");
    report.json()["losses"].as_array().unwrap().clone()
}

async fn take_all(server: &Server) -> Vec<u64> {
    let backlog = server.client.subscription("s").await.unwrap().stats.backlog;
    server.take(backlog as usize).await.iter().map(|it| it.message.sequence).collect()
}

async fn next_sequence(server: &Server) -> u64 {
    server.publish_numbers(1, Some("k")).await;
    server.take(1).await[0].message.sequence
}

fn lost(kind: &str, first: u64, last: u64) -> Value {
    json!({"kind": kind, "topic": "orders", "partition": 0, "first": first, "last": last})
}

#[tokio::test]
async fn a_folder_that_was_killed_is_sound_and_checking_it_changes_nothing() {
    let mut server = six_messages().await;
    dead_letter_next(&server).await;
    server.cli(&CHECK).failed(1, &["another process"]);
    server.kill();
    let before = files(&server.path("data"));
    assert!(server.cli(&CHECK).succeeded().stdout.contains("sound: 1 topic and 6 messages"));
    server.cli(&["key", "generate", "k"]).succeeded();
    server.cli(&[&CHECK[..], &["--key-file", "k"]].concat()).failed(1, &["not the master key"]);
    server.cli(&[&CHECK[..], &["--salvage", "data/new"]].concat()).failed(1, &["outside"]);
    assert!(files(&server.path("data")) == before);
}

#[tokio::test]
async fn lost_messages_are_named_and_hold_nothing_up() {
    let mut server = six_messages().await;
    dead_letter_next(&server).await;
    server.terminate();
    let (file, frames) = (segment(&server), frames(&segment(&server)));
    spoil(&file, frames[1] + 500, 1);
    spoil(&file, frames[3], 200);
    // Neither the salt nor a frame's header is needed to read what follows it.
    spoil(&file, 8, 8);
    spoil(&file, frames[5], 16);
    spoil(&file, frames[6] + 500, 1);
    let losses =
        salvage(&mut server, &format!("0000000000.log is damaged at offset {}", frames[3]));
    assert_eq!(losses, [0, 2, 5].map(|at| lost("messages", at, at)));

    assert_eq!(take_all(&server).await, [1, 3, 4]);
    let listed = server.request("GET", "/v1/topics/orders/messages", "").await.json();
    assert_eq!(listed["items"].as_array().unwrap().len(), 3);
    let dead = server.request("GET", "/v1/dead-letters", "").await.json();
    assert_eq!(dead["items"][0]["message"]["sequence"], 0, "{dead}");
    assert_eq!(next_sequence(&server).await, 6);

    let late = quick().start(penstock::Start::Earliest);
    server.client.delete_subscription("s", true).await.unwrap();
    server.client.create_subscription("s", &late).await.unwrap();
    let sequences = server.take(4).await.into_iter().map(|it| it.message.sequence);
    assert_eq!(sequences.collect::<Vec<_>>(), [1, 3, 4, 6]);
}

#[tokio::test]
async fn sequences_are_not_reused_when_the_size_of_the_last_write_is_unknown() {
    let mut server = six_messages().await;
    server.client.delete_subscription("s", true).await.unwrap();
    server.publish_numbers(100, Some("k")).await;
    server.terminate();
    spoil(&segment(&server), frames(&segment(&server))[7], 100);
    let losses = salvage(&mut server, "0000000000.log");
    server.client.create_subscription("s", &quick()).await.unwrap();
    let next = next_sequence(&server).await;
    assert!(next >= 106);
    // The partition's cursor shows that a hundred were there, but not that they were the last.
    assert_eq!(losses, [lost("messages", 6, 105), lost("possible_messages", 106, next - 1)]);
}

#[tokio::test]
async fn a_missing_segment_is_reported_and_the_topic_carries_on() {
    let mut server = six_messages().await;
    server.terminate();
    fs::remove_file(segment(&server)).unwrap();
    let losses = salvage(&mut server, "it is missing");
    assert_eq!(
        losses,
        [lost("possible_messages", 0, 5), json!({"kind": "newest_messages", "topic": "orders"})]
    );
    assert_eq!(next_sequence(&server).await, 6);
}

#[tokio::test]
async fn whichever_commit_is_lost_the_salvage_serves_every_unacked_message_or_says_why_not() {
    let mut server = six_messages().await;
    server.client.create_subscription("next", &quick().after(["s"])).await.unwrap();
    server.take(1).await;
    dead_letter_next(&server).await;
    server.terminate();
    let (whole, journal) = (files(&server.path("data")), server.path("data/state/journal.1"));
    for frame in frames(&journal) {
        server.kill();
        fs::remove_dir_all(server.path("data")).unwrap();
        for (path, bytes) in &whole {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        spoil(&journal, frame + 16, 1);
        let losses = salvage(&mut server, "journal.1");
        let has = |kind: &str| losses.iter().any(|loss| loss["kind"] == kind);
        assert!(has("changes"));
        assert_eq!(server.client.topic("orders").await.is_err(), has("topic"));
        if server.client.subscription("s").await.is_err() {
            assert!(
                has("subscription") && server.client.subscription("next").await.unwrap().paused
            );
        } else if !has("topic") {
            server.request("POST", "/v1/dead-letters/retry", r#"{"subscription": "s"}"#).await;
            let mut missing = vec![1, 2, 3, 4, 5];
            while !missing.is_empty() {
                let sequence = server.take(1).await[0].message.sequence;
                missing.retain(|it| *it != sequence);
            }
            assert_eq!(next_sequence(&server).await, 6, "{losses:?}");
        }
    }
}
