use std::time::Duration;

use super::rig::*;

async fn level_becomes(rig: &Rig, level: PressureLevel, buffered: u64) {
    eventually(&format!("pressure is {level} at {buffered}"), async || {
        let pressure = rig.stats("s").await.pressure;
        (pressure.level, pressure.buffered) == (level, buffered)
    })
    .await;
}

#[tokio::test]
async fn overflow_returns_in_order_for_every_key_across_a_power_cut() {
    let settings = on_t().max_buffer(20).hold_key(false);
    let mut rig = Rig::on_disk(TopicSettings::default()).await.with("s", settings).await;
    rig.send_all((0..300).map(|n| keyed(&format!("k{}", n % 7), n))).await;
    let entries = rig.dead("s", 300 - 18).await;
    assert!(
        entries
            .iter()
            .all(|it| it.category == Category::Backpressure && it.next_retry_at.is_none())
    );
    level_becomes(&rig, PressureLevel::Critical, 18).await;

    let mut done = rig.complete("s", 100).await;
    rig.cut_power(3).await;
    rig.send_all((300..350).map(|n| keyed(&format!("k{}", n % 7), n))).await;
    done.extend(rig.complete("s", 250).await);
    for key in 0..7 {
        assert!(
            done.iter().copied().filter(|n| n % 7 == key).eq((key..350).step_by(7)),
            "{done:?}"
        );
    }
    rig.dead("s", 0).await;
    level_becomes(&rig, PressureLevel::Normal, 0).await;
    assert!(rig.stats("s").await.pressure.diverted >= 282);
}

#[tokio::test]
async fn each_change_of_level_is_an_event() {
    let rig = Rig::new(topic()).await.with("s", on_t().max_buffer(100)).await;
    let mut levels = Vec::new();
    for (count, level) in [(75, "moderate"), (15, "critical"), (0, "normal")] {
        rig.send_all((0..count).map(number)).await;
        if count == 0 {
            rig.pause("s").await.unwrap();
            rig.put_subscription("s", on_t()).await.unwrap();
        }
        levels.push(level);
        let events = rig.events_of(EventType::PressureChanged, levels.len()).await;
        assert!(
            events.iter().map(|event| event.detail["level"].as_str().unwrap()).eq(levels.clone())
        );
    }
    assert!(rig.stats("s").await.pressure.adjusted_at.is_some());
}

#[tokio::test]
async fn what_waits_for_something_else_takes_no_room() {
    let rig = Rig::new(topic()).await.with("s", on_t().max_buffer(10)).await;
    let rig = rig.with("next", on_t().after(["s"]).max_buffer(10)).await;
    rig.send(keyed("stuck", 0)).await;
    rig.reject_next("s").await;
    rig.send_all((1..50).map(|n| keyed("stuck", n))).await;
    rig.send_all((50..100).map(|n| number(n).delay(DAY))).await;
    for (name, dead_letters) in [("s", 1), ("next", 0)] {
        let stats = rig.stats(name).await;
        assert_eq!((stats.pressure.buffered, stats.dead_letters), (0, dead_letters));
    }
    assert_eq!(rig.stats("s").await.held, 49);
}

#[tokio::test]
async fn history_that_a_new_subscription_reads_does_not_overflow() {
    let rig = Rig::new(topic()).await;
    rig.send_all((0..50).map(number)).await;
    let rig = rig.with("s", on_t().start(Start::Earliest).max_buffer(10)).await;
    level_becomes(&rig, PressureLevel::Critical, 50).await;
    assert_eq!(rig.stats("s").await.dead_letters, 0);
}

#[tokio::test]
async fn overflow_that_expires_is_not_delivered_and_holds_nothing() {
    let rig = Rig::new(topic()).await.with("s", on_t().max_buffer(1)).await;
    rig.send_all([keyed("k", 0), keyed("k", 1).ttl(MINUTE), keyed("k", 2)]).await;
    rig.dead("s", 2).await;
    rig.pass(2 * MINUTE).await;
    assert_eq!(rig.complete("s", 2).await, [0, 2]);
    assert_eq!(rig.dead("s", 1).await[0].category, Category::Expired);
}

#[tokio::test]
async fn reject_refuses_only_what_matches_and_only_while_critical() {
    let settings = on_t().event_types(["a"]).max_buffer(10).on_overflow(Overflow::Reject);
    let rig = Rig::new(topic()).await.with("s", settings).await;
    rig.send_all((0..9).map(|n| number(n).event_type("a"))).await;
    level_becomes(&rig, PressureLevel::Critical, 9).await;
    refused(
        rig.publish("t", number(9).event_type("a")).await,
        ErrorKind::Overloaded,
        "subscription s",
    );
    rig.send(number(10).event_type("b")).await;
    rig.complete("s", 1).await;
    rig.send(number(11).event_type("a")).await;
    assert_eq!(rig.retained().await, 11);
}

#[tokio::test]
async fn a_repeat_is_confirmed_though_the_buffer_is_full() {
    let settings = on_t().max_buffer(10).on_overflow(Overflow::Reject);
    let rig = Rig::new(topic()).await.with("s", settings).await;
    let message = |n| number(n).idempotency_key(format!("id-{n}"));
    rig.send_all((0..9).map(message)).await;
    level_becomes(&rig, PressureLevel::Critical, 9).await;
    let repeats = rig.publish_batch("t", [message(8), message(2)]).await.unwrap();
    assert!(repeats.iter().all(|it| it.duplicate) && repeats[0].id != repeats[1].id);
    let mixed = rig.publish_batch("t", [message(8), message(9)]).await;
    refused(mixed, ErrorKind::Overloaded, "subscription s");
    assert_eq!(rig.retained().await, 9);
}

#[tokio::test]
async fn a_publisher_waits_for_memory_and_is_then_refused_while_acks_go_on() {
    let rig = Rig::new(topic()).await.with("s", on_t()).await;
    rig.send(number(0)).await;
    let mut everything = Reservation::default();
    rig.reserve(&mut everything, Purpose::Publish, 1 << 30).await.unwrap();
    let (refusal, ()) = tokio::join!(rig.publish("t", number(1)), async {
        rig.complete("s", 1).await;
        rig.pass(Duration::from_secs(6)).await;
    });
    refused(refusal, ErrorKind::Overloaded, "memory budget");

    let (waited, ()) = tokio::join!(rig.publish("t", number(2)), async { drop(everything) });
    assert_eq!(waited.unwrap().sequence, 1);
}

#[tokio::test]
async fn a_budget_must_be_positive_and_fit_the_machine() {
    for bytes in [0, usize::MAX] {
        let opened = Options::default().memory_budget(bytes).in_memory().await;
        refused(opened, ErrorKind::InvalidArgument, "memory budget");
    }
}

#[tokio::test]
async fn bodies_of_unknown_length_that_outgrow_their_memory_take_turns() {
    let rig = Rig::new(topic()).await;
    let upload = async || {
        let mut memory = Reservation::default();
        for mib in 1..=32 {
            rig.reserve(&mut memory, Purpose::Publish, mib << 20).await?;
            tokio::task::yield_now().await;
        }
        Ok::<_, Error>(())
    };
    tokio::try_join!(upload(), upload(), upload()).unwrap();
}
