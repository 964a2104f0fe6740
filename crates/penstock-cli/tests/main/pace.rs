//! How much a webhook is sent, and when.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_client::{Message, Timestamp};

use crate::harness::Server;
use crate::outages::{gated, pushing};
use crate::receiver::{Answer, Receiver};

/// Refuses one message with a `Retry-After`, and then publishes more. Returns when the refusal was
/// made, and when the next call came.
async fn refusal_and_next_call(
    retry_after: impl Fn(Timestamp) -> String + Send + Sync + 'static,
) -> (Timestamp, Timestamp) {
    let times = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&times);
    let receiver = Receiver::answering(move |call| {
        let now = Timestamp::now();
        noted.lock().push(now);
        match call.number {
            0 => Answer::reply(500, &[("retry-after", &retry_after(now))], ""),
            _ => 200.into(),
        }
    });
    let server = Server::in_memory().with_orders(pushing(receiver.settings())).await;
    server.publish_numbers(1, None).await;
    server.stats_when("s", |it| it.failed == 1).await;
    server.publish_numbers(20, None).await;
    server.stats_when("s", |it| it.processed == 21).await;
    let times = times.lock();
    (times[0], times[1])
}

#[tokio::test]
async fn retry_after_in_seconds_stops_the_whole_subscription() {
    let (refused, next) = refusal_and_next_call(|_| "2".to_owned()).await;
    assert!(next >= refused + Duration::from_secs(2));
}

#[tokio::test]
async fn retry_after_as_a_date_is_never_early() {
    let due = |now: Timestamp| Timestamp::from_second(now.as_second() + 3).unwrap();
    let date = move |now| due(now).strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
    let (refused, next) = refusal_and_next_call(date).await;
    assert!(next >= due(refused));
}

#[tokio::test]
async fn retry_after_that_is_junk_is_ignored() {
    for junk in ["-3000", "3000.5", "soon"] {
        let (refused, next) = refusal_and_next_call(|_| junk.to_owned()).await;
        assert!(next < refused + Duration::from_secs(60));
    }
}

#[tokio::test]
async fn retry_after_that_is_huge_stops_only_its_own_subscription() {
    let huge = "9".repeat(40);
    let refusing = Receiver::answering(move |_| Answer::reply(500, &[("retry-after", &huge)], ""));
    let server = Server::in_memory().with_orders(pushing(refusing.settings())).await;
    let healthy = Receiver::start();
    server.client.create_subscription("healthy", &pushing(healthy.settings())).await.unwrap();
    server.publish_numbers(1, None).await;
    server.stats_when("s", |it| it.failed == 1).await;
    server.publish_numbers(200, None).await;
    server.stats_when("healthy", |it| it.processed == 201).await;
    assert_eq!(refusing.calls().len(), 1);
}

#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "the lock is what makes the receiver hang")]
async fn a_hanging_endpoint_holds_little_memory_and_delays_no_other() {
    let (hanging, gate) = gated();
    let shut = gate.write();
    let settings =
        pushing(hanging.settings()).adaptive(false).ack_timeout(Duration::from_secs(600));
    let server = Server::start_with(&["--data", "data", "--memory-budget", "64MiB"]);
    let server = server.with_orders(settings).await;
    let healthy = Receiver::start();
    server.client.create_subscription("healthy", &pushing(healthy.settings())).await.unwrap();
    let big = Message::json(&"x".repeat(256 << 10)).unwrap();
    for _ in 0..40 {
        server.client.publish("orders", &big).await.unwrap();
    }
    server.stats_when("healthy", |it| it.processed == 40).await;
    // Half of an eighth of the budget, with each payload counted twice.
    let in_flight = server.stats_when("s", |it| it.in_flight > 0).await.in_flight;
    assert!(in_flight <= 8, "{in_flight} are in flight");

    drop(shut);
    assert_eq!(server.stats_when("s", |it| it.processed == 40).await.failed, 0);
}

#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "the lock is what makes the receiver hang")]
async fn only_what_the_limit_allows_is_leased() {
    let (receiver, gate) = gated();
    let _shut = gate.write();
    let settings = pushing(receiver.settings()).ack_timeout(Duration::from_secs(600));
    let server = Server::in_memory().with_orders(settings.max_in_flight(30)).await;
    server.publish_numbers(100, None).await;
    receiver.wait(10).await;
    let stats = server.client.subscription("s").await.unwrap().stats;
    assert_eq!((stats.in_flight, stats.in_flight_limit), (10, 10));

    server.cli(&["sub", "update", "s", "--adaptive=false"]).succeeded();
    receiver.wait(30).await;
    let stats = server.client.subscription("s").await.unwrap().stats;
    assert_eq!((stats.in_flight, stats.in_flight_limit), (30, 30));
}

#[tokio::test]
async fn pushes_are_paced_under_pressure_and_the_buffer_still_drains() {
    let receiver = Receiver::answering(|_| {
        std::thread::sleep(Duration::from_millis(10));
        200.into()
    });
    let settings = pushing(receiver.settings()).max_in_flight(2).max_buffer(2000_u64);
    let server = Server::in_memory().with_orders(settings).await;
    server.publish_numbers(1750, None).await;
    let paced = server.stats_when("s", |it| it.pressure.throttle_rate.is_some()).await;
    // Two at a time cannot pass 200 a second, and the headroom is a quarter.
    assert!((10.0..=260.0).contains(&paced.pressure.throttle_rate.unwrap()), "{paced:?}");
    server.stats_when("s", |it| it.pressure.throttle_rate.is_none() && it.processed >= 250).await;
}
