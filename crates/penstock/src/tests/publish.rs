use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn concurrent_publishers_get_gapless_sequences_and_keyless_messages_spread() {
    let rig = Rig::new(TopicSettings::default()).await;
    // With no budget to run out, all are queued before the writer takes any, so no run is cut short.
    let all = join_all((0..200).map(|n| rig.publish("t", number(n))));
    let published = tokio::task::unconstrained(all).await;
    let places: BTreeSet<_> =
        published.into_iter().flatten().map(|it| (it.partition, it.sequence)).collect();
    assert_eq!(places.len(), 200);
    for partition in 0..4 {
        let sequences: Vec<_> =
            places.iter().filter(|it| it.0 == partition).map(|it| it.1).collect();
        assert!((32..=64).contains(&sequences.len()), "{partition} has {}", sequences.len());
        assert!(sequences.iter().copied().eq(0..sequences.len() as u64));
    }
}

#[tokio::test]
async fn one_bad_message_refuses_its_whole_batch() {
    let rig = Rig::new(topic().ordered(true)).await;
    for (bad, phrase) in [
        (number(2), "messages[2]: topic t is ordered"),
        (keyed("k", 2).delay(MINUTE), "messages[2]: delay cannot go with a key"),
    ] {
        let batch = [keyed("k", 0), keyed("k", 1), bad];
        refused(rig.publish_batch("t", batch).await, ErrorKind::InvalidArgument, phrase);
    }
    assert_eq!(rig.retained().await, 0);
}

#[tokio::test]
async fn a_repeat_returns_the_first_result_for_the_window_and_through_a_power_cut() {
    let mut rig = Rig::on_disk(TopicSettings::default().dedup_window(HOUR)).await;
    let repeats = || [keyed("a", 0), keyed("b", 1), number(2)].map(|it| it.idempotency_key("same"));
    let first = rig.publish_batch("t", repeats()).await.unwrap();
    assert!(first.iter().all(|it| !it.duplicate));
    let mut expected = first.clone();
    expected.iter_mut().for_each(|it| it.duplicate = true);
    assert_eq!(rig.publish_batch("t", repeats()).await.unwrap(), expected);

    rig.pass(50 * MINUTE).await;
    rig.cut_power(1).await;
    assert_eq!(rig.publish_batch("t", repeats()).await.unwrap(), expected);
    rig.pass(11 * MINUTE).await;
    assert!(rig.publish_batch("t", repeats()).await.unwrap().iter().all(|it| !it.duplicate));
    assert_eq!(rig.retained().await, 6);
}

#[tokio::test]
async fn repeats_in_one_batch_or_at_one_moment_store_one_message() {
    let rig = Rig::new(TopicSettings::default()).await;
    let repeat = || number(0).idempotency_key("same");
    let results = join_all((0..10).map(|_| rig.publish_batch("t", [repeat(), repeat()]))).await;
    let results: Vec<_> = results.into_iter().flat_map(Result::unwrap).collect();
    assert_eq!(results.iter().filter(|it| !it.duplicate).count(), 1);
    assert!(results.iter().all(|it| it.id == results[0].id));
    assert_eq!(rig.retained().await, 1);
}

#[tokio::test]
async fn a_dedup_window_of_zero_remembers_nothing() {
    let rig = Rig::new(topic().dedup_window(Duration::ZERO)).await;
    for _ in 0..2 {
        rig.send_all([0, 1].map(|n| number(n).idempotency_key("same"))).await;
    }
    assert_eq!(rig.retained().await, 4);
}

#[tokio::test]
async fn a_schema_refuses_a_payload_and_names_the_path() {
    let rig = Rig::new(topic().schema(json!({"properties": {"total": {"type": "integer"}}}))).await;
    rig.send(Message::json(&json!({"total": 1})).unwrap()).await;
    let wrong = Message::json(&json!({"total": "1"})).unwrap();
    refused(rig.publish("t", wrong).await, ErrorKind::SchemaViolation, "/total");
    let opaque = Message::bytes("{}", "text/plain").unwrap();
    refused(rig.publish("t", opaque).await, ErrorKind::SchemaViolation, "not JSON");
    assert_eq!(rig.retained().await, 1);
}

#[tokio::test]
async fn a_new_schema_dead_letters_undelivered_messages_that_break_it_and_a_retry_delivers_them() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    rig.send_all([number(1), number(20)]).await;
    rig.put_topic("t", topic().schema(json!({"minimum": 10}))).await.unwrap();
    rig.cut_power(1).await;
    assert_eq!(rig.complete("s", 1).await, [20]);
    assert_eq!(rig.dead("s", 1).await[0].category, Category::Schema);
    assert_eq!(rig.retry_dead_letters(&every_dead_letter_of("s")).await, Ok(1));
    assert_eq!(rig.complete("s", 1).await, [1]);
}

/// An entry that is not stored yet is in memory.
#[tokio::test]
async fn a_backlog_that_breaks_a_new_schema_is_dead_lettered_no_faster_than_it_is_stored() {
    let rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    rig.send_all((0..1000).map(number).chain([Message::json("good").unwrap()])).await;
    rig.put_topic("t", topic().schema(json!({"type": "string"}))).await.unwrap();
    let watch = async {
        loop {
            let decided = rig.stats("s").await.dead_letters;
            let written = rig.subscriber("s").await.unwrap().dead_letters;
            assert!(decided <= written + 50, "{decided} are dead, and {written} written");
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        good = rig.some("s", 50) => assert_eq!(good[0].sequence(), 1000),
        _ = watch => {}
    }
}

#[tokio::test]
async fn a_schema_too_deep_to_read_back_is_refused() {
    let rig = Rig::new(topic()).await;
    let deep = (0..130).fold(json!(1), |inner, _| json!([inner]));
    refused(
        rig.put_topic("t", topic().schema(json!({"const": deep}))).await,
        ErrorKind::InvalidArgument,
        "deep",
    );
}

#[tokio::test]
async fn reading_idempotency_keys_after_a_restart_holds_up_no_other_publish() {
    const COUNT: u64 = 60_000;
    let once = |n: u64| keyed("k", n).idempotency_key(n.to_string());
    let mut rig = Rig::on_disk(topic()).await;
    rig.send_all((0..COUNT).map(once)).await;
    rig.restart().await;

    let samples = [0, 9_999, 10_000, COUNT / 2, COUNT - 1, COUNT];
    let mut repeats = std::pin::pin!(rig.publish_batch("t", samples.map(once)));
    for _ in 0..2 {
        tokio::select! {
            biased;
            _ = &mut repeats => panic!("a publish with no idempotency key waited for the index"),
            _ = rig.send(number(0)) => {}
        }
    }
    let published = repeats.await.unwrap();
    let found = published.iter().map(|it| (it.sequence, it.duplicate));
    let expected = samples.map(|n| if n < COUNT { (n, true) } else { (COUNT + 2, false) });
    assert_eq!(Vec::from_iter(found), expected);
}

#[tokio::test]
async fn reading_idempotency_keys_catches_up_with_publishers_that_never_rest() {
    let once = |n: u64| number(n).idempotency_key(n.to_string());
    let mut rig = Rig::on_disk(topic()).await;
    rig.send_all((0..40_000).map(once)).await;
    rig.restart().await;

    let flood = || async {
        for _ in 0..20 {
            rig.send_all((0..10_000).map(number)).await;
        }
    };
    tokio::select! {
        repeat = rig.publish("t", once(39_999)) => assert!(repeat.unwrap().duplicate),
        _ = async { tokio::join!(flood(), flood(), flood()) } => panic!("it fell ever further behind"),
    }
}
