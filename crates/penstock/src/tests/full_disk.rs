//! A disk that the bus has filled, or that something else has.

use std::sync::atomic::Ordering::Relaxed;

use super::rig::*;
use crate::store::disk::Tuning;

const MIB: usize = 1 << 20;
/// So small that a few thousand acks go through the journals many times.
const TUNING: Tuning = Tuning {
    segment_bytes: 1 << 20,
    journal_bytes: 32 << 10,
    reserve_bytes: 1 << 20,
    shrink_bytes: 64 << 10,
    ..Tuning::DEFAULT
};

fn large(bytes: usize) -> Message {
    Message::bytes(vec![7; bytes], "image/png").unwrap()
}

async fn with_another_topic(rig: Rig, messages: u64) -> Rig {
    rig.put_topic("other", topic()).await.unwrap();
    let rig = rig.with("other", SubscriptionSettings::new(["other"]).ack_timeout(HOUR)).await;
    rig.publish_batch("other", (0..messages).map(number)).await.unwrap();
    rig
}

async fn until_used_is_below(rig: &Rig, bytes: usize) {
    rig.while_time_passes("the space comes back", async || rig.disk().used_bytes() < bytes).await;
}

#[tokio::test]
async fn a_payload_is_stored_once_however_many_subscriptions_it_dies_in_and_its_space_comes_back() {
    let mut rig = Rig::on_tuned_disk(TUNING, topic().retention(HOUR)).await;
    let names = Vec::from_iter((0..20).map(|n| format!("s{n}")));
    for name in &names {
        rig = rig.with(name, on_t()).await;
    }
    let empty = rig.disk().used_bytes();
    rig.send_all((0..10).map(|_| large(MIB / 4).ttl(MINUTE))).await;
    rig.pass(DAY).await;
    rig.until_retained(0).await;
    rig.delete_topic("t", false).await.unwrap();
    rig.delete_subscription("s0", true).await.unwrap();
    rig.cut_power(1).await;
    assert!(rig.disk().used_bytes() < empty + 4 * MIB, "{}", rig.disk().used_bytes() - empty);

    for name in names.iter().rev() {
        let dead = rig.dead(name, 10).await;
        assert!(dead.iter().all(|it| it.message.payload() == large(MIB / 4).payload()));
        assert_eq!(rig.discard_dead_letters(&every_dead_letter_of(name)).await, Ok(10));
        rig.pass(MINUTE).await;
    }
    until_used_is_below(&rig, empty + MIB / 2).await;
}

#[tokio::test]
async fn the_state_file_shrinks_once_its_dead_letters_are_discarded() {
    let rig = Rig::on_tuned_disk(TUNING, topic()).await.with("s", on_t()).await;
    rig.send_all((0..5000).map(|n| number(n).ttl(MINUTE))).await;
    let before = rig.disk().used_bytes();
    rig.pass(HOUR).await;
    rig.while_time_passes("they take space", async || rig.disk().used_bytes() > before + MIB).await;
    eventually("all expire", async || rig.stats("s").await.dead_letters == 5000).await;
    assert_eq!(rig.discard_dead_letters(&every_dead_letter_of("s")).await, Ok(5000));
    until_used_is_below(&rig, before + MIB / 4).await;
}

#[tokio::test]
async fn on_a_disk_that_something_else_has_filled_the_bus_starts_acks_and_frees_space() {
    let rig = Rig::on_tuned_disk(TUNING, topic().retention(HOUR)).await.with("s", on_t()).await;
    let mut rig = with_another_topic(rig, 1500).await;
    rig.send(number(0).delay(30 * DAY)).await;
    for _ in 0..40 {
        rig.send(large(MIB / 4)).await;
    }
    rig.put_topic("doomed", topic()).await.unwrap();
    rig.publish("doomed", large(MIB)).await.unwrap();
    rig.disk().leave_free(0);
    refused(rig.publish("t", number(1)).await, ErrorKind::DiskFull, "kept for acks");

    for n in 0..1500 {
        assert_eq!(rig.complete("other", 1).await, [n]);
        if n % 500 == 0 {
            rig.disk().leave_free(0);
            rig.cut_power(n).await;
        }
    }
    rig.disk().leave_free(0);
    let full = rig.disk().used_bytes();
    rig.delete_topic("doomed", true).await.unwrap();
    until_used_is_below(&rig, full - MIB / 2).await;

    rig.disk().leave_free(0);
    for _ in 0..40 {
        rig.ack("s", &rig.one("s").await).await;
    }
    rig.pass(DAY).await;
    rig.until_retained(1).await;
    rig.while_time_passes("it publishes", async || rig.publish("t", number(1)).await.is_ok()).await;
    assert_eq!(rig.readiness(), Ok(()));
}

#[tokio::test]
async fn dead_letters_wait_for_space_so_that_acks_keep_theirs() {
    let rig = Rig::on_tuned_disk(TUNING, topic()).await.with("s", on_t()).await;
    let rig = with_another_topic(rig, 3).await;
    rig.send_all((0..40_000).map(|n| number(n).ttl(MINUTE))).await;
    rig.disk().leave_free(4 * MIB + MIB / 2);
    rig.pass(HOUR).await;
    eventually("space is short", async || rig.parts().services.space.is_short()).await;

    let leased = rig.lease("other", 2).await;
    let rejection = Nack::new(leased[1].receipt()).dead_letter(true);
    let both = Settle::default().ack(leased[0].receipt()).nack(rejection.clone());
    refused(rig.settle("other", both).await, ErrorKind::DiskFull, "no room for dead letters");
    assert_eq!(rig.complete("other", 1).await, [2]);
    assert_eq!(rig.stats("other").await.processed, 2);
    let waiting = rig.stats("s").await;
    assert!(waiting.backlog > 0 && waiting.backlog + waiting.dead_letters == 40_000, "{waiting:?}");

    rig.disk().leave_free(100 * MIB);
    rig.while_time_passes("all expire", async || rig.stats("s").await.dead_letters == 40_000).await;
    rig.apply("other", Settle::default().nack(rejection)).await;
    rig.dead("other", 1).await;
}

#[tokio::test]
async fn with_no_reserve_left_the_bus_still_starts_and_confirms_nothing_that_it_cannot_store() {
    let rig = Rig::on_tuned_disk(Tuning { reserve_bytes: 0, ..TUNING }, topic()).await;
    let mut rig = with_another_topic(rig, 3000).await;
    rig.disk().set_full(true);
    let mut acked = 0;
    let error = loop {
        match rig.settle("other", Settle::default().ack(rig.one("other").await.receipt())).await {
            Ok(_) => acked += 1,
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), ErrorKind::DiskFull, "{error}");
    assert!(rig.readiness().is_err());
    // Each start takes a little more of the journal, until there is none for the next.
    for seed in 0..4 {
        rig.cut_power(seed).await;
    }
    refused(rig.delete_topic("t", true).await, ErrorKind::DiskFull, "no space left");
    let deletions = EventFilter::default().kind(EventType::TopicDeleted);
    assert_eq!(rig.events(&deletions, &Paging::default()).await.unwrap().items, []);

    rig.disk().set_full(false);
    eventually("it is ready", async || rig.readiness().is_ok()).await;
    assert_eq!(rig.complete("other", 1).await, [acked]);
}

#[tokio::test]
async fn a_copy_that_would_free_nothing_does_not_take_the_last_of_the_disk() {
    let tuning = Tuning { segment_bytes: 64 << 20, ..TUNING };
    let rig = Rig::on_tuned_disk(tuning, topic().retention(HOUR)).await.with("s", on_t()).await;
    rig.send_all((0..12).map(|_| large(MIB).ttl(MINUTE))).await;
    rig.pass(2 * MINUTE).await;
    rig.dead("s", 12).await;
    rig.disk().leave_free(11 * MIB);
    let peak = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let (highest, before) = (peak.clone(), rig.disk().used_bytes());
    rig.disk().watch(move |_, _, disk| _ = highest.fetch_max(disk.used_bytes(), Relaxed));

    // Retention takes the topics in turn, so this one's end shows that it has been round twice.
    rig.put_topic("later", topic().retention(MINUTE)).await.unwrap();
    for _ in 0..2 {
        rig.publish("later", number(0)).await.unwrap();
        rig.pass(DAY).await;
        let is_freed = async || rig.topic("later").await.unwrap().stats.message_count == 0;
        rig.while_time_passes("retention runs", is_freed).await;
    }
    assert!(peak.load(Relaxed) < before + 4 * MIB, "{}", peak.load(Relaxed) - before);
    assert_eq!(rig.retained().await, 12);
    rig.disk().leave_free(100 * MIB);
    rig.until_retained(0).await;
}

#[tokio::test]
async fn what_lies_before_a_dead_letter_is_freed_with_no_space_at_all() {
    let tuning = Tuning { reserve_bytes: 0, ..TUNING };
    let rig = Rig::on_tuned_disk(tuning, topic().retention(HOUR)).await.with("s", on_t()).await;
    for _ in 0..4 {
        rig.send(large(MIB)).await;
        rig.ack("s", &rig.one("s").await).await;
    }
    rig.send(number(0)).await;
    rig.reject_next("s").await;
    let full = rig.disk().used_bytes();
    rig.disk().set_full(true);
    rig.pass(DAY).await;
    until_used_is_below(&rig, full - 3 * MIB).await;
    assert_eq!(rig.dead("s", 1).await[0].message.payload(), b"0");
}
