//! What is left in the stores, their files and their backups.

use std::collections::BTreeSet;
use std::fs;

use tempfile::TempDir;

use super::traces::*;
use super::*;
use crate::store::disk::Tuning;

pub(super) const SHARING: Tuning = Tuning {
    always_shares: true,
    journal_bytes: 32 << 10,
    reserve_bytes: 0,
    fold_in_background: false,
    ..Tuning::DEFAULT
};

#[tokio::test]
async fn no_file_has_an_erased_byte_once_the_scrub_has_run_even_after_a_restart() {
    let tuning = Tuning { fold_in_background: true, ..SHARING };
    let mut rig = Rig::on_tuned_disk(tuning, topic().partitions(2)).await;
    let mut traces = leave_traces(&rig).await;
    let is_in = |traces: &Traces, rig: &Rig, part: &str| {
        traces.files(rig.disk()).iter().any(|it| it.to_str().unwrap().contains(part))
    };
    let is_folded = async || is_in(&traces, &rig, "state/tree");
    rig.while_time_passes("the tree has the secret", is_folded).await;
    traces.look(&rig).await;

    assert_eq!(erase(&rig, by_key()).await, 3);
    rig.cut_power(1).await;
    for part in ["shared/journal", "state/journal", "state/tree"] {
        assert!(is_in(&traces, &rig, part), "the search finds nothing in {part}");
    }
    rig.while_time_passes("the scrub has run", async || is_scrubbed(&rig).await).await;
    assert_eq!(traces.files(rig.disk()), Vec::<std::path::PathBuf>::new());
    rig.cut_power(2).await;
    assert!(traces.files(rig.disk()).is_empty());
    assert_only_neighbours_are_left(&rig).await;
}

#[tokio::test]
async fn a_bus_in_memory_keeps_nothing_of_them() {
    let rig = Rig::new(topic().partitions(2)).await;
    leave_traces(&rig).await;
    assert_eq!(erase(&rig, by_key()).await, 3);
    assert_only_neighbours_are_left(&rig).await;
    let replay = &rig.replays(&Paging::default()).await.unwrap().items[0];
    assert_eq!(replay.request.key.as_deref(), Some("(erased)"));
    let filter = EventFilter::default().kind(EventType::BreakerOpened);
    let events = rig.events(&filter, &Paging::default()).await.unwrap().items;
    assert!(events.iter().map(|it| &it.detail["reason"]).eq(["HTTP 503: (erased)"; 2]));
}

#[tokio::test]
async fn health_stops_quoting_them_and_says_the_same_otherwise() {
    let rig = Rig::new(topic()).await;
    rig.put_topic("u", topic()).await.unwrap();
    let refusal = format!("HTTP 410: {SECRET} has left");
    for (name, topic) in [("gone", "t"), ("unrelated", "u")] {
        rig.put_subscription(name, SubscriptionSettings::new([topic])).await.unwrap();
        rig.pass(MINUTE).await;
        rig.parts().settings.set_paused(name, true, Some(&refusal)).await.unwrap();
    }
    let rig = rig.with("s", on_t()).await.with("idle", on_t()).await;
    rig.send_all([number(1), secret(2)]).await;
    rig.reject_next("s").await;
    rig.nack("s", &rig.one("s").await, SECRET).await;
    let health = async || {
        let mut all = Vec::new();
        for name in ["gone", "s", "unrelated", "idle"] {
            let Health { state, reason, .. } = rig.stats(name).await.health;
            all.push((state, reason));
        }
        all
    };
    let before = health().await;
    assert!(before[..3].iter().all(|(_, reason)| reason.contains(SECRET)), "{before:?}");

    assert_eq!(erase(&rig, by_key()).await, 1);
    let after = health().await;
    for ((state, reason), (state_before, _)) in after.iter().zip(&before).take(2) {
        assert!(reason.contains("(erased)") && !reason.contains(SECRET), "{reason}");
        assert_eq!(state, state_before);
    }
    assert_eq!(after[2..], before[2..]);
    let filter = EventFilter::default().kind(EventType::SubscriptionPaused);
    let events = rig.events(&filter, &Paging::default()).await.unwrap().items;
    assert!(events.iter().map(|it| &it.detail["reason"]).eq(["HTTP 410: (erased)", &refusal]));
}

#[cfg(feature = "postgres")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn no_row_in_postgres_has_an_erased_byte_once_the_scrub_has_run() {
    let (server, folder) = (test_postgres::Postgres::start(), TempDir::new().unwrap());
    let key_file = folder.path().join("master.key");
    fs::write(&key_file, "a".repeat(64)).unwrap();
    // It is the only node, so nothing calls this address.
    let node = Node::new(format!("127.0.0.1:{}", test_postgres::free_port()));
    let options = Options::default().key_file(key_file);
    let rig = Rig::around(options.open_postgres(&server.url(), node).await.unwrap());
    rig.put_topic("t", topic().partitions(2)).await.unwrap();
    // With this in the table, what the erase frees is far too little for retention to drop it.
    rig.put_topic("large", topic()).await.unwrap();
    rig.publish("large", Message::json(&"x".repeat(200_000)).unwrap()).await.unwrap();
    let traces = leave_traces(&rig).await;
    let tables_with_traces = || {
        let tables = server.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'penstock'");
        let has_trace = |table: &&str| {
            let rows = server.sql(&format!("SELECT it::text FROM penstock.{table} AS it"));
            let hex = |bytes: &[u8]| String::from_iter(bytes.iter().map(|it| format!("{it:02x}")));
            let pieces = traces.pieces.iter().map(|it| &it[..]).chain([SECRET.as_bytes()]);
            pieces.map(hex).any(|piece| rows.contains(&piece))
        };
        BTreeSet::from_iter(tables.lines().filter(has_trace).map(|it| it[..5].to_owned()))
    };
    assert!(tables_with_traces().iter().eq(["segme", "state"]));

    server.sql("INSERT INTO penstock.turns SELECT 'backup', id FROM penstock.members");
    refused(rig.erase("t", &by_key()).await, ErrorKind::Conflict, "backup");
    server.sql("DELETE FROM penstock.turns WHERE name = 'backup'");
    assert_eq!(erase(&rig, by_key()).await, 3);
    assert_only_neighbours_are_left(&rig).await;
    eventually("the scrub has run", async || is_scrubbed(&rig).await).await;
    server.wait_for("SELECT NOT EXISTS (SELECT FROM penstock.segments WHERE is_condemned)");
    assert_eq!(tables_with_traces(), BTreeSet::new());
    rig.send(secret(7)).await;
    assert_eq!(stored_numbers(&rig).await, [2, 4, 6, 7]);
    assert_eq!(
        rig.browse("large", &Browse::default(), &Paging::default()).await.unwrap().items.len(),
        1
    );
    rig.close().await.unwrap();
}

#[tokio::test]
async fn a_later_backup_has_none_of_them_and_a_running_one_refuses_the_erase() {
    let (folder, restored) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let rig = Rig::around(Bus::open(folder.path()).await.unwrap());
    rig.put_topic("t", topic().partitions(2)).await.unwrap();
    let traces = leave_traces(&rig).await;
    let read = async |mut backup: Backup| {
        let mut bytes = Vec::new();
        while let Some(chunk) = backup.chunk().await.unwrap() {
            bytes.extend(chunk);
        }
        bytes
    };
    let running = rig.backup().await.unwrap();
    refused(rig.erase("t", &by_key()).await, ErrorKind::Conflict, "backup");
    assert!(traces.are_in(&read(running).await));

    assert_eq!(erase(&rig, by_key()).await, 3);
    let backup = read(rig.backup().await.unwrap()).await;
    assert!(!traces.are_in(&backup));
    rig.close().await.unwrap();
    fs::copy(folder.path().join("master.key"), restored.path().join("master.key")).unwrap();
    let [old, new] = [&folder, &restored].map(|it| DataFolder::new(it.path()));
    let offline = tokio::task::spawn_blocking(move || (old.check(), new.restore(&backup[..])));
    let (report, contents) = offline.await.unwrap();
    assert!(report.as_ref().unwrap().is_sound(), "{report:?}");
    assert_eq!(contents.unwrap().messages, 3);
    assert_only_neighbours_are_left(&Rig::around(Bus::open(restored.path()).await.unwrap())).await;
}

#[tokio::test]
async fn a_deleted_topic_is_erased_along_with_the_one_that_has_its_name() {
    let rig = Rig::on_tuned_disk(SHARING, topic()).await;
    let traces = leave_traces(&rig).await;
    rig.delete_topic("t", true).await.unwrap();
    let is_freed = async || rig.erase("t", &by_key().dry_run(true)).await.unwrap().count == 2;
    rig.while_time_passes("only its dead letters are left", is_freed).await;
    rig.put_topic("t", topic()).await.unwrap();
    rig.send_all([secret(7), number(8)]).await;

    assert_eq!(erase(&rig, by_key()).await, 3);
    assert_eq!(Traces::of(&rig).await.kinds, BTreeSet::new());
    assert_eq!(rig.dead("old", 1).await[0].message.payload(), b"2");
    assert_eq!(rig.complete("charge", 1).await, [8]);
    rig.while_time_passes("the scrub has run", async || is_scrubbed(&rig).await).await;
    assert!(traces.files(rig.disk()).is_empty());
}

#[tokio::test]
async fn retention_leaves_no_failure_behind_that_an_erase_could_not_find() {
    let rig = Rig::on_disk(topic().retention(HOUR)).await.with("s", on_t()).await;
    rig.send_all((0..20).flat_map(|n| [number(n).delay(DAY), secret(n)])).await;
    for _ in 0..20 {
        rig.nack("s", &rig.one("s").await, SECRET).await;
        rig.complete("s", 1).await;
    }
    rig.pass(2 * HOUR).await;
    rig.until_retained(20).await;
    eventually("the failures go", async || Traces::of(&rig).await.kinds.is_empty()).await;
}

#[tokio::test]
async fn an_erase_with_no_room_to_rewrite_says_so_and_can_be_finished_later() {
    let rig = Rig::on_tuned_disk(SHARING, topic()).await.with("s", on_t()).await;
    rig.send_all([secret(1), number(2)]).await;
    rig.publish("t", Message::json(&"x".repeat(900_000)).unwrap()).await.unwrap();
    rig.disk().leave_free((8 << 20) + 500_000);
    refused(rig.erase("t", &by_key()).await, ErrorKind::DiskFull, "must be repeated");
    assert_eq!(erase_events(&rig).await[0].detail["interrupted"], true);
    assert_eq!(rig.stats("s").await.backlog, 2);
    rig.disk().leave_free(16 << 20);
    assert_eq!((erase(&rig, by_key()).await, rig.retained().await), (1, 2));
}
