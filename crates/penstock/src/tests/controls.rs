//! Skipping, cancelling, corrections, `max_age`, and results in the library.

use std::convert::Infallible;
use std::time::Duration;

use super::rig::*;

async fn charge_then_ship() -> Rig {
    let rig = Rig::on_disk(topic()).await.with("charge", on_t()).await;
    rig.with("ship", on_t().after(["charge"])).await
}

async fn events_of(rig: &Rig, kind: EventType) -> Vec<Event> {
    rig.events(&EventFilter::default().kind(kind), &Paging::default()).await.unwrap().items
}

fn only(entry: &DeadLetter<StoredMessage>) -> DeadLetterFilter {
    DeadLetterFilter::default().ids([&entry.id])
}

#[tokio::test]
async fn a_skip_passes_over_what_it_must_and_its_dry_run_says_the_same() {
    let mut rig = charge_then_ship().await;
    let dead = rig.send(keyed("a", 0)).await;
    rig.reject_next("charge").await;
    let leased = rig.send(keyed("b", 1)).await;
    let in_flight = rig.one("charge").await;
    rig.send_all([keyed("a", 2), keyed("b", 3), number(4).delay(DAY)]).await;
    rig.pass(MINUTE).await;
    let kept = rig.send(keyed("b", 5)).await;
    let skip = Skip::default().before(rig.trace(&kept).await.unwrap().message.published_at());

    let counted = rig.skip("charge", &skip.clone().dry_run(true)).await.unwrap();
    let passed_over = [("dead_letter".into(), 1), ("in_flight".into(), 1)].into();
    assert_eq!((counted.count, &counted.passed_over), (3, &passed_over));
    assert!(events_of(&rig, EventType::MessagesSkipped).await.is_empty());
    assert_eq!(rig.acting_as("ann").skip("charge", &skip).await.unwrap(), counted);
    rig.ack("charge", &in_flight).await;
    let by_id = rig.skip("charge", &Skip::default().ids([&dead, &leased])).await.unwrap();
    assert_eq!(by_id.passed_over, [("dead_letter".into(), 1), ("settled".into(), 1)].into());
    refused(rig.skip("charge", &Skip::default().ids(["m1"])).await, ErrorKind::NotFound, "m1");
    refused(rig.skip("charge", &skip.key("a")).await, ErrorKind::InvalidArgument, "exactly one");

    rig.cut_power(1).await;
    assert_eq!(rig.complete("charge", 1).await, [5]);
    assert_eq!(rig.complete("ship", 2).await, [1, 5]);
    let [event] = &events_of(&rig, EventType::MessagesSkipped).await[..] else { panic!() };
    assert_eq!((&*event.actor, &event.detail["count"]), ("ann", &3.into()));
}

#[tokio::test]
async fn a_skip_that_a_crash_cuts_short_has_the_true_count_and_ends() {
    // The skip runs on other threads, and now and then ends before the power is cut.
    for _ in 0..10 {
        if is_cut_short_by_a_crash().await {
            return;
        }
    }
    panic!("no crash fell inside a skip");
}

async fn is_cut_short_by_a_crash() -> bool {
    const COUNT: u64 = 150_000;
    let mut rig = charge_then_ship().await;
    rig.send_all((0..COUNT).map(|n| keyed("k", n))).await;
    let bus = rig.bus.clone();
    let skipping = tokio::spawn(async move { bus.skip("charge", &Skip::default().key("k")).await });
    while events_of(&rig, EventType::MessagesSkipped).await.is_empty() {
        tokio::task::yield_now().await;
    }
    rig.cut_power(1).await;
    assert_eq!(skipping.await.unwrap().unwrap().count, COUNT);

    let [event] = &events_of(&rig, EventType::MessagesSkipped).await[..] else { panic!() };
    let skipped = event.detail["count"].as_u64().unwrap();
    assert_eq!(event.detail["in_progress"], false);
    assert!(skipped == COUNT || event.detail["interrupted"] == true, "{event:?}");
    assert_eq!(rig.skip("charge", &Skip::default().key("k")).await.unwrap().count, COUNT - skipped);
    assert_eq!(rig.stats("ship").await.skipped, COUNT);
    skipped < COUNT
}

#[tokio::test]
async fn a_cancelled_message_reaches_no_subscription_even_a_later_one() {
    let mut rig = charge_then_ship().await;
    let (cancelled, due) =
        (rig.send(number(0).delay(HOUR)).await, rig.send(number(1).delay(HOUR)).await);
    rig.cancel(&cancelled).await.unwrap();
    rig.cut_power(1).await;
    rig.put_subscription("late", on_t().start(Start::Earliest)).await.unwrap();
    rig.pass(2 * HOUR).await;
    rig.cancel(&cancelled).await.unwrap();
    refused(rig.cancel(&due).await, ErrorKind::Conflict, "already due");
    refused(rig.cancel("m1").await, ErrorKind::NotFound, "m1");
    for name in ["charge", "ship", "late"] {
        assert_eq!(rig.complete(name, 1).await, [1]);
        assert_eq!(rig.stats(name).await.backlog, 0);
    }
    assert_eq!(events_of(&rig, EventType::MessageCancelled).await.len(), 1);
}

#[tokio::test]
async fn a_correction_keeps_its_place_and_is_only_its_own_subscriptions() {
    let mut rig = charge_then_ship().await;
    rig.put_topic("t", topic().schema(serde_json::json!({"type": "integer"}))).await.unwrap();
    rig.send_all([keyed("k", 1).header("h", "v"), keyed("k", 2)]).await;
    rig.reject_next("charge").await;
    let entry = only(&rig.dead("charge", 1).await[0]);
    let corrected = |filter: DeadLetterFilter, text| {
        let bus = rig.bus.clone();
        async move { bus.retry_dead_letter_with(&filter, RawJson::from_text(text).unwrap()).await }
    };
    refused(corrected(entry.clone(), "[]").await, ErrorKind::SchemaViolation, "integer");
    refused(
        corrected(every_dead_letter_of("charge"), "1").await,
        ErrorKind::InvalidArgument,
        "one id",
    );
    assert_eq!(corrected(entry.clone(), "10").await.unwrap(), 1);

    rig.cut_power(1).await;
    rig.reject_next("charge").await;
    assert_eq!(rig.dead("charge", 1).await[0].message.payload(), b"10");
    let id = rig.dead("charge", 1).await[0].message.id();
    rig.resend("charge", &Resend::new([id])).await.unwrap();
    let resent = rig.one("charge").await;
    assert_eq!(resent.payload(), b"10");
    let refusal = Nack::new(resent.receipt()).dead_letter(true);
    rig.settle("charge", Settle::default().nack(refusal)).await.unwrap();
    rig.retry_dead_letters(&entry).await.unwrap();
    let first = rig.one("charge").await;
    assert_eq!(
        (first.payload(), first.key(), first.header("h")),
        (&b"10"[..], Some("k"), Some("v"))
    );
    rig.ack("charge", &first).await;
    assert_eq!(rig.complete("charge", 1).await, [2]);
    assert_eq!(rig.complete("ship", 2).await, [1, 2]);
}

#[tokio::test]
async fn a_subscription_that_is_made_again_retries_the_dead_letters_of_the_old_one() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t().hold_key(false)).await;
    rig.send_all([keyed("k", 0), keyed("k", 1), keyed("other", 2)]).await;
    for _ in 0..3 {
        rig.reject_next("s").await;
    }
    let second = only(&rig.dead("s", 3).await[1]);
    rig.retry_dead_letter_with(&second, RawJson::of(&10).unwrap()).await.unwrap();
    rig.reject_next("s").await;
    rig.delete_subscription("s", false).await.unwrap();
    let of_key = every_dead_letter_of("s").key("k");
    refused(rig.retry_dead_letters(&of_key).await, ErrorKind::Conflict, "was deleted");

    rig.put_subscription("audit", on_t()).await.unwrap();
    rig.put_subscription("s", on_t().after(["audit"])).await.unwrap();
    assert_eq!(rig.retry_dead_letters(&of_key).await.unwrap(), 0, "audit has not acked them");
    rig.put_subscription("s", on_t()).await.unwrap();
    assert_eq!(rig.retry_dead_letters(&of_key.clone().dry_run(true)).await.unwrap(), 2);
    assert_eq!(rig.retry_dead_letters(&of_key).await.unwrap(), 2);
    assert_eq!(rig.complete("s", 1).await, [0]);
    rig.send(keyed("k", 3)).await;
    rig.cut_power(1).await;
    assert_eq!(rig.complete("s", 2).await, [10, 3]);
    assert_eq!(rig.dead("s", 1).await[0].message.key(), Some("other"));
}

#[tokio::test]
async fn max_age_counts_from_when_a_message_is_due_and_applies_to_the_backlog() {
    let mut rig = charge_then_ship().await.with("audit", on_t()).await;
    rig.send_all([number(0), number(1).delay(2 * HOUR)]).await;
    rig.put_subscription("charge", on_t().max_age(HOUR)).await.unwrap();
    rig.cut_power(1).await;
    rig.pass(2 * HOUR + Duration::from_secs(1)).await;
    let entry = &rig.dead("charge", 1).await[0];
    assert!(entry.category == Category::Expired && entry.reason.contains("max_age"), "{entry:?}");
    assert_eq!(rig.complete("charge", 1).await, [1]);
    assert_eq!(rig.complete("ship", 1).await, [1]);
    assert_eq!(sorted(rig.complete("audit", 2).await), [0, 1]);
}

#[tokio::test]
async fn a_handlers_result_is_sealed_and_is_freed_with_its_message() {
    let rig = charge_then_ship().await;
    rig.put_topic("t", topic().retention(HOUR).dedup_window(MINUTE)).await.unwrap();
    let charge = async |_| Ok::<_, Infallible>(Some(RawJson::of("pay_4242").unwrap()));
    let _worker = rig.handle_with_results("charge", charge);
    rig.send(number(0)).await;
    let delivery = rig.one("ship").await;
    assert_eq!(delivery.result("charge").unwrap().json::<String>().unwrap(), "pay_4242");
    rig.ack("ship", &delivery).await;

    let key = crate::base::keyspace::result(
        rig.parts().catalog.subscription("charge").unwrap().id,
        delivery.position(),
    );
    let stored = async || rig.parts().services.get_one(key.clone()).await.unwrap();
    assert!(!stored().await.unwrap().windows(4).any(|it| it == b"4242"));
    rig.pass(2 * HOUR).await;
    rig.while_time_passes("the result is freed", async || stored().await.is_none()).await;
}

#[tokio::test]
async fn a_dead_letter_keeps_its_results_past_retention() {
    let rig = charge_then_ship().await;
    rig.put_topic("t", topic().retention(HOUR).dedup_window(MINUTE)).await.unwrap();
    rig.send_all((0..100).map(number)).await;
    let (paid, result) = (rig.one("charge").await, RawJson::of("pay_1").unwrap());
    rig.apply("charge", Settle::default().ack_with(paid.receipt(), result.clone())).await;
    rig.reject_next("ship").await;
    rig.complete("charge", 99).await;
    rig.complete("ship", 99).await;
    rig.pass(2 * HOUR).await;
    rig.until_retained(0).await;
    rig.pass(HOUR).await;
    rig.retry_dead_letters(&every_dead_letter_of("ship")).await.unwrap();
    assert_eq!(rig.one("ship").await.result("charge"), Some(&result));
}
