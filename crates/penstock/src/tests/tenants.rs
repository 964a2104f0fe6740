//! Many subscriptions, most of which a message is not for.

use super::rig::*;

fn tenant(n: u64) -> SubscriptionSettings {
    on_t().filter(format!("headers.tenant == 't{n}'"))
}

#[tokio::test]
async fn each_of_many_tenants_gets_its_own_messages_and_a_trace_explains_the_misses() {
    let mut rig = Rig::on_disk(topic()).await;
    for n in 0..300 {
        rig.put_subscription(&format!("s{n}"), tenant(n)).await.unwrap();
    }
    let id = rig.send(number(1000).header("tenant", "t7")).await;
    rig.send_all((0..600).map(|n| number(n).header("tenant", format!("t{}", n % 300)))).await;
    assert_eq!(sorted(rig.complete("s7", 3).await), [7, 307, 1000]);
    rig.cut_power(1).await;
    for n in (0..300).filter(|n| *n != 7) {
        assert_eq!(sorted(rig.complete(&format!("s{n}"), 2).await), [n, n + 300]);
    }
    rig.nothing_for("s7").await;
    rig.traced(&id, "s8", TraceState::NotMatched, "the filter is false").await;
    let trace = rig.trace(&id).await.unwrap();
    assert_eq!((trace.steps.len(), trace.unmatched[0].count), (1, 299));
}

#[tokio::test]
async fn a_subscription_that_falls_behind_within_a_batch_misses_nothing() {
    let rig = Rig::new(topic()).await;
    // No index serves these, so one batch takes several steps of dispatch.
    for n in 0..200 {
        let filter = format!("payload < -{n}");
        rig.put_subscription(&format!("idle{n}"), on_t().filter(filter)).await.unwrap();
    }
    for round in 0..10 {
        rig.send_all((0..500).map(number)).await;
        let (name, late) = (format!("late{round}"), on_t().filter("payload % 50 == 0"));
        rig.put_subscription(&name, late.start(Start::Earliest)).await.unwrap();
        assert_eq!(rig.complete(&name, 10 * (round + 1)).await.len(), 10 * (round + 1));
    }
}

#[tokio::test]
async fn a_restart_delivers_nothing_again_from_a_topic_that_was_added_later() {
    let mut rig = Rig::on_disk(topic()).await;
    rig.put_topic("u", topic()).await.unwrap();
    let settings =
        |topics: &[&str]| SubscriptionSettings::new(topics.to_vec()).start(Start::Earliest);
    rig.put_subscription("s", settings(&["t"])).await.unwrap();
    rig.put_subscription("s", settings(&["t", "u"])).await.unwrap();
    rig.publish("u", number(1)).await.unwrap();
    assert_eq!(rig.complete("s", 1).await, [1]);
    rig.restart().await;
    rig.publish("u", number(2)).await.unwrap();
    assert_eq!(rig.complete("s", 1).await, [2]);
    rig.nothing_for("s").await;
}

#[tokio::test]
async fn a_dependents_dead_letter_can_be_retried_after_its_topic_has_gone_and_a_restart() {
    let rig = Rig::on_disk(topic()).await.with("first", on_t()).await;
    let mut rig = rig.with("second", on_t().after(["first"])).await;
    rig.send(number(1)).await;
    rig.complete("first", 1).await;
    rig.reject_next("second").await;
    rig.dead("second", 1).await;
    rig.delete_topic("t", true).await.unwrap();
    rig.restart().await;
    assert_eq!(rig.retry_dead_letters(&every_dead_letter_of("second")).await, Ok(1));
    assert_eq!(rig.complete("second", 1).await, [1]);
}
