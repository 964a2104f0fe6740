//! A real data folder: its lock, its master key, and damage to its files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::rig::*;

const SECRET: &str = "card-4111-1111-1111-1111";

/// A closed folder with twenty messages, written one at a time, and a dead letter.
async fn filled(options: Options) -> TempDir {
    let folder = TempDir::new().unwrap();
    let bus = options.open(folder.path()).await.unwrap();
    bus.put_topic("t", topic()).await.unwrap();
    bus.put_subscription("s", on_t()).await.unwrap();
    for _ in 0..20 {
        bus.publish("t", Message::json(SECRET).unwrap().key(SECRET).header("card", SECRET))
            .await
            .unwrap();
    }
    let receipt = bus.pull("s", Pull::default()).await.unwrap().messages[0].receipt();
    let nack = Nack::new(receipt).reason(SECRET).dead_letter(true);
    bus.settle("s", Settle::default().nack(nack)).await.unwrap();
    bus.close().await.unwrap();
    folder
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => files.extend(contents(&path)),
            false => drop(files.insert(path.clone(), fs::read(path).unwrap())),
        }
    }
    files
}

async fn assert_whole(options: Options, folder: &Path) {
    let bus = options.open(folder).await.unwrap();
    assert_eq!(
        bus.browse("t", &Browse::default(), &Paging::default()).await.unwrap().items.len(),
        20
    );
    assert_eq!(bus.subscription("s").await.unwrap().stats.dead_letters, 1);
    bus.close().await.unwrap();
}

#[tokio::test]
async fn no_file_shows_a_payload_key_header_or_reason() {
    let folder = filled(Options::default()).await;
    for (path, bytes) in contents(folder.path()) {
        assert!(!String::from_utf8_lossy(&bytes).contains(SECRET), "{path:?}");
    }
}

#[tokio::test]
async fn a_wrong_or_missing_master_key_is_refused_and_changes_nothing() {
    let keys = TempDir::new().unwrap();
    let with_key = |name: &str, text: String| {
        fs::write(keys.path().join(name), text).unwrap();
        Options::default().key_file(keys.path().join(name))
    };
    let folder = filled(with_key("right", "ab".repeat(32))).await;
    let before = contents(folder.path());
    for (options, phrase) in [
        (with_key("wrong", "cd".repeat(32)), "is not the master key"),
        (with_key("short", "ab".repeat(31)), "64 hex digits"),
        (Options::default().key_file(keys.path().join("absent")), "cannot read the key file"),
        (Options::default(), "is missing"),
    ] {
        refused(options.open(folder.path()).await, ErrorKind::InvalidArgument, phrase);
        assert!(contents(folder.path()) == before, "{phrase}");
    }
    assert_whole(with_key("edited", format!("\u{feff}{}\r\n", "AB".repeat(32))), folder.path())
        .await;
}

#[tokio::test]
async fn a_flipped_bit_in_the_log_or_the_settings_is_a_named_error_and_drops_nothing() {
    let folder = filled(Options::default()).await;
    for name in [".log", "journal.1"] {
        let mut files = contents(folder.path());
        let (path, bytes) =
            files.iter_mut().find(|(path, _)| path.to_string_lossy().ends_with(name)).unwrap();
        let (path, whole) = (path.clone(), bytes.clone());
        // Frames are padded with zeros, which hold nothing.
        let middle = bytes.iter().rposition(|byte| *byte != 0).unwrap() / 2;
        *bytes[middle..].iter_mut().find(|byte| **byte != 0).unwrap() ^= 4;
        fs::write(&path, bytes).unwrap();

        let damaged = format!("{} is damaged at offset", path.display());
        refused(Bus::open(folder.path()).await, ErrorKind::Unavailable, &damaged);
        fs::write(&path, whole).unwrap();
        assert_whole(Options::default(), folder.path()).await;
    }
}

#[tokio::test]
async fn a_folder_is_locked_until_its_bus_is_closed_or_dropped() {
    let folder = TempDir::new().unwrap();
    let first = Bus::open(folder.path()).await.unwrap();
    first.put_topic("t", topic()).await.unwrap();
    first.put_subscription("s", on_t()).await.unwrap();
    refused(Bus::open(folder.path()).await, ErrorKind::Unavailable, "another process is using");
    first.close().await.unwrap();
    refused(first.publish("t", number(0)).await, ErrorKind::Unavailable, "shutting down");

    let second = Bus::open(folder.path()).await.unwrap();
    second.handle("s", |_| async { Ok::<_, Error>(()) });
    second.publish("t", number(0)).await.unwrap();
    drop(second);
    eventually("the folder is free", async || Bus::open(folder.path()).await.is_ok()).await;
}

#[tokio::test]
async fn closing_again_finishes_a_close_that_was_interrupted() {
    let folder = TempDir::new().unwrap();
    let bus = Bus::open(folder.path()).await.unwrap();
    tokio::select! {
        biased;
        () = bus.parts().services.tasks.stopped.cancelled() => {}
        _ = bus.close() => panic!("it was not interrupted"),
    }
    bus.close().await.unwrap();
    Bus::open(folder.path()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn closing_waits_for_a_file_call_whose_caller_has_gone() {
    let folder = TempDir::new().unwrap();
    let bus = Bus::open(folder.path()).await.unwrap();
    // Such a call has a share in its store until it returns.
    let share = bus.parts().services.log().unwrap();
    tokio::spawn(async move {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        drop(share);
    });
    bus.close().await.unwrap();
    Bus::open(folder.path()).await.unwrap();
}
