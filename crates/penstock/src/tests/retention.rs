use super::rig::*;

/// Returns after retention has looked at every topic, which it shows by emptying one of its own.
async fn after_a_pass(rig: &Rig) {
    rig.put_topic("witness", topic().retention(MINUTE)).await.unwrap();
    // The second emptying is in a later pass than the first.
    for _ in 0..2 {
        rig.publish("witness", number(0)).await.unwrap();
        rig.pass(2 * MINUTE).await;
        let is_empty = async || rig.topic("witness").await.unwrap().stats.message_count == 0;
        eventually("retention runs", is_empty).await;
    }
}

#[tokio::test]
async fn only_what_is_both_old_and_settled_is_freed_and_sequences_are_not_reused() {
    let mut rig = Rig::on_disk(topic().retention(HOUR)).await.with("s", on_t()).await;
    let id = rig.send(number(0)).await;
    rig.complete("s", 1).await;
    after_a_pass(&rig).await;
    assert_eq!(rig.retained().await, 1);

    rig.pass(HOUR).await;
    rig.until_retained(0).await;
    refused(rig.trace(&id).await, ErrorKind::NotFound, &id);
    rig.cut_power(1).await;
    assert_eq!(rig.publish("t", number(1)).await.unwrap().sequence, 1);
    rig.put_subscription("late", on_t().start(Start::Earliest)).await.unwrap();
    for name in ["s", "late"] {
        assert_eq!(rig.complete(name, 1).await, [1]);
    }
}

#[tokio::test]
async fn a_paused_subscription_gets_everything_after_retention_has_passed() {
    let mut rig = Rig::on_disk(topic().retention(HOUR)).await.with("s", on_t()).await;
    rig.pause("s").await.unwrap();
    rig.send_all((0..10).map(number)).await;
    rig.pass(DAY).await;
    after_a_pass(&rig).await;
    rig.restart().await;
    rig.resume("s").await.unwrap();
    assert_eq!(rig.complete("s", 10).await, Vec::from_iter(0..10));
    rig.pass(2 * MINUTE).await;
    rig.until_retained(0).await;
}

#[tokio::test]
async fn a_dead_letter_outlives_retention_and_still_holds_its_key() {
    let mut rig = Rig::on_disk(topic().retention(HOUR)).await.with("s", on_t()).await;
    rig.send(keyed("k", 0).header("Origin", "web")).await;
    rig.reject_next("s").await;
    rig.pass(DAY).await;
    rig.until_retained(0).await;
    rig.cut_power(1).await;

    rig.send_all([keyed("k", 1), keyed("other", 2)]).await;
    assert_eq!(rig.complete("s", 1).await, [2]);
    rig.nothing_for("s").await;
    assert_eq!(rig.dead("s", 1).await[0].message.header("origin"), Some("web"));
    assert_eq!(rig.retry_dead_letters(&every_dead_letter_of("s")).await, Ok(1));
    assert_eq!(rig.complete("s", 2).await, [0, 1]);
}

#[tokio::test]
async fn a_topic_at_max_bytes_refuses_publishes_until_retention_makes_room() {
    let rig = Rig::on_disk(topic().retention(HOUR).max_bytes(10_000)).await;
    let message = || Message::bytes(vec![0; 3000], "image/png").unwrap();
    rig.send_all([message().idempotency_key("first"), message()]).await;
    refused(
        rig.publish_batch("t", [message(), message()]).await,
        ErrorKind::DiskFull,
        "max_bytes of 10000",
    );
    assert_eq!(rig.publish("t", message()).await.unwrap().sequence, 2);
    refused(rig.publish("t", message()).await, ErrorKind::DiskFull, "max_bytes");
    assert!(rig.publish("t", message().idempotency_key("first")).await.unwrap().duplicate);
    assert!(rig.topic("t").await.unwrap().stats.bytes <= 10_000);

    rig.pass(DAY).await;
    rig.until_retained(0).await;
    rig.send(message()).await;
}

#[tokio::test]
async fn an_idempotency_key_outlasts_a_retention_that_is_shorter_than_its_window() {
    let mut rig = Rig::on_disk(topic().retention(MINUTE).dedup_window(DAY)).await;
    let id = rig.send(number(0).idempotency_key("once")).await;
    after_a_pass(&rig).await;
    rig.restart().await;
    assert_eq!(rig.send(number(0).idempotency_key("once")).await, id);
    rig.pass(DAY).await;
    rig.until_retained(0).await;
}
