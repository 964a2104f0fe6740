//! `penstock backup`, `restore` and `key`.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock::{Bus, DataFolder, ErrorKind, Options};
use penstock_client::{Client, Message, Nack, Pull, Settle, TopicSettings};
use serde_json::json;

use crate::fixtures::quick;
use crate::folders::files;
use crate::harness::{Process, Server, eventually};

const RESTORE: [&str; 6] = ["restore", "b", "--data", "new/data", "--key-file", "data/master.key"];

/// The ids of what the server has confirmed.
#[derive(Clone, Default)]
struct Confirmed {
    published: BTreeSet<String>,
    acked: BTreeSet<String>,
    dead: BTreeSet<String>,
}

/// Publishes, acks and dead-letters for good, and lets a backlog grow.
async fn load(client: Client, confirmed: Arc<Mutex<Confirmed>>) {
    let messages = vec![Message::json(&"x".repeat(2000)).unwrap(); 20];
    loop {
        let published = client.publish_batch("orders", &messages).await.unwrap();
        confirmed.lock().published.extend(published.into_iter().map(|it| it.id));
        let mut pulled = client.pull("s", &Pull::default().max(10)).await.unwrap().messages;
        let Some(dead) = pulled.pop() else { continue };
        let settle = Settle::default().nack(Nack::new(&dead.receipt).dead_letter(true));
        let settle = pulled.iter().fold(settle, |settle, it| settle.ack(&it.receipt));
        assert!(client.settle("s", &settle).await.unwrap().stale.is_empty());
        confirmed.lock().acked.extend(pulled.into_iter().map(|it| it.message.id));
        confirmed.lock().dead.insert(dead.message.id);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_under_load_restores_all_that_was_confirmed_before_it() {
    let mut server = Server::start().with_orders(quick().filter("topic == 'orders'")).await;
    let settings = server.client.subscription("s").await.unwrap().settings;
    let confirmed = Arc::new(Mutex::new(Confirmed::default()));
    let workers = [(); 3].map(|()| tokio::spawn(load(server.client.clone(), confirmed.clone())));
    eventually("some load", async || confirmed.lock().dead.len() >= 30).await;
    let before = confirmed.lock().clone();
    server.cli(&["backup", "b"]).succeeded();
    for worker in workers {
        worker.abort();
        assert!(worker.await.unwrap_err().is_cancelled());
    }
    let key = fs::read_to_string(server.path("data/master.key")).unwrap();
    let backup = String::from_utf8_lossy(&fs::read(server.path("b")).unwrap()).into_owned();
    assert!(!backup.contains(key.trim()) && !backup.contains("xxxxxxxx"));

    server.cli(&RESTORE).succeeded();
    server.switch_to("new/data");
    assert_eq!(server.client.subscription("s").await.unwrap().settings, settings);
    let dead = server.request("GET", "/v1/dead-letters?limit=1000", "").await.json();
    let ids = dead["items"].as_array().unwrap().iter().map(|it| it["message"]["id"].as_str());
    let dead: BTreeSet<_> = ids.map(|id| id.unwrap().to_owned()).collect();
    assert!(dead.is_superset(&before.dead));

    let (stored, stats) =
        (server.stored().await, server.client.subscription("s").await.unwrap().stats);
    let backlog = server.take((stored - stats.processed) as usize - dead.len()).await;
    let backlog: BTreeSet<_> = backlog.into_iter().map(|it| it.message.id).collect();
    assert!(backlog.is_disjoint(&before.acked) && backlog.is_disjoint(&dead));
    for id in before.published.iter().filter(|id| !backlog.contains(*id) && !dead.contains(*id)) {
        let trace = server.request("GET", &format!("/v1/messages/{id}"), "").await.json();
        assert_eq!(trace["trace"][0]["state"], "acked", "{trace}");
    }
}

#[tokio::test]
async fn a_restored_topic_carries_on_from_sequences_that_retention_freed() {
    let mut server = Server::start();
    let topic = TopicSettings::default().partitions(1).retention(Duration::from_secs(1));
    server.client.create_topic("orders", &topic).await.unwrap();
    server.client.create_subscription("s", &quick()).await.unwrap();
    server.client.patch_topic("orders", &json!({"dedup_window": "1s"})).await.unwrap();
    server.publish_numbers(5, None).await;
    server.take(5).await;
    let is_empty = async || server.client.topic("orders").await.unwrap().stats.message_count == 0;
    eventually("retention", is_empty).await;
    server.cli(&["backup", "b"]).succeeded();
    server.cli(&RESTORE).succeeded();
    server.switch_to("new/data");
    server.publish_numbers(1, None).await;
    assert_eq!(server.take(1).await[0].message.sequence, 5);
}

#[tokio::test]
async fn a_topic_that_is_deleted_during_a_backup_is_whole_in_it_and_freed_after_it() {
    let folder = tempfile::tempdir().unwrap();
    let (data, new) = (folder.path().join("data"), folder.path().join("new"));
    let bus = Bus::open(&data).await.unwrap();
    bus.put_topic("orders", TopicSettings::default()).await.unwrap();
    bus.publish_batch("orders", vec![Message::json(&1).unwrap(); 50]).await.unwrap();
    // It reads only a few chunks ahead, so it has not come to the messages.
    let mut backup = bus.backup().await.unwrap();
    assert_eq!(bus.backup().await.unwrap_err().kind(), ErrorKind::Conflict);
    bus.delete_topic("orders", true).await.unwrap();
    let mut bytes = Vec::new();
    while let Some(chunk) = backup.chunk().await.unwrap() {
        bytes.extend(chunk);
    }
    eventually("freeing", async || fs::read_dir(data.join("log")).unwrap().count() == 0).await;

    let (key, target) = (data.join("master.key"), DataFolder::new(&new));
    let (target, options) = (target.key_file(&key), Options::default().key_file(&key));
    tokio::task::spawn_blocking(move || target.restore(&bytes[..])).await.unwrap().unwrap();
    let restored = options.open(new).await.unwrap();
    assert_eq!(restored.topic("orders").await.unwrap().stats.message_count, 50);
}

#[tokio::test]
async fn a_bad_backup_a_wrong_key_or_a_used_folder_is_refused_and_nothing_is_left() {
    let mut server = Server::start().with_orders(quick()).await;
    server.publish_numbers(200, None).await;
    server.cli(&["backup", "b"]).succeeded();
    server.terminate();
    let whole = fs::read(server.path("b")).unwrap();
    server.cli(&["backup", "b"]).failed(1, &["cannot reach"]);
    assert!(fs::read(server.path("b")).unwrap() == whole);

    let before = files(&server.path(""));
    server.cli(&["restore", "b", "--data", "data"]).failed(1, &["holds a bus already"]);
    server.cli(&["restore", "b", "--data", "new"]).failed(1, &["never holds the master key"]);
    assert!(files(&server.path("")) == before);

    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    for (bytes, problem) in [
        (whole[..whole.len() - 13].to_vec(), "cut short"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (flipped(whole.len() - 100), "damaged at offset"),
        (flipped(23), "damaged at offset"),
        (flipped(18), "has format"),
        (whole.repeat(2), "after its end"),
        (Vec::new(), "not a Penstock backup"),
    ] {
        fs::write(server.path("b"), bytes).unwrap();
        server.cli(&RESTORE).failed(1, &[problem]);
        assert!(!server.path("new").exists(), "{problem}");
    }
    fs::write(server.path("b"), whole).unwrap();
    server.cli(&["key", "rotate", "--data", "data"]).succeeded();
    server.cli(&RESTORE).failed(1, &["not the master key of this backup"]);
    assert!(!server.path("new").exists());
}

#[tokio::test]
async fn a_rotated_key_opens_the_same_data_and_a_wrong_one_changes_nothing() {
    let mut server = Server::start().with_orders(quick()).await;
    server.publish_numbers(3, None).await;
    let rotate = |server: &Server, flags: &[&str]| {
        server.cli(&[&["key", "rotate", "--data", "data"], flags].concat())
    };
    rotate(&server, &[]).failed(1, &["another process"]);
    server.terminate();
    for name in ["a", "b"] {
        server.cli(&["key", "generate", name]).succeeded();
    }
    let before = files(&server.path(""));
    server.cli(&["key", "generate", "a"]).failed(1, &["exists"]);
    server.cli(&["key", "rotate", "--data", "typo"]).failed(1, &["not a Penstock data folder"]);
    rotate(&server, &["--key-file", "a", "--new-key-file", "b"])
        .failed(1, &["a is not the master"]);
    rotate(&server, &["--new-key-file", "data/master.key"]).failed(1, &["the same key"]);
    assert!(files(&server.path("")) == before);

    rotate(&server, &[]).succeeded();
    rotate(&server, &["--new-key-file", "a"]).succeeded();
    assert!(!server.path("data/master.key").exists());
    rotate(&server, &["--key-file", "a", "--new-key-file", "b"]).succeeded();
    server
        .cli(&["serve", "--listen", "127.0.0.1:0", "--data", "data", "--key-file", "a"])
        .failed(1, &["a is not the master"]);
    fs::copy(server.path("b"), server.path("data/master.key")).unwrap();
    server.restart();
    server.take(3).await;
}

#[tokio::test]
async fn a_backup_goes_through_pipes_and_half_of_one_is_a_failure_at_either_end() {
    let mut server = Server::start().with_orders(quick()).await;
    server.publish_numbers(5000, None).await;
    let back_up_to = |stdout: std::process::Stdio| {
        Process::spawn_with(&mut server.command(&["backup", "-"]), |it| it.stdout(stdout)).finish()
    };
    let file = fs::File::create(server.path("b")).unwrap();
    back_up_to(file.into()).failed(0, &["5000 messages", "to stdout"]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    back_up_to(writer.into()).failed(1, &["not a backup"]);

    let backup = fs::read(server.path("b")).unwrap();
    let restore = RESTORE.map(|word| if word == "b" { "-" } else { word });
    server
        .cli_with_input(&restore, &backup[..backup.len() / 2])
        .failed(1, &["cannot restore stdin"]);
    server.cli_with_input(&restore, &backup).succeeded();
    server.switch_to("new/data");
    assert_eq!(server.stored().await, 5000);
}
