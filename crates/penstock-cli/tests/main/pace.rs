//! How much a webhook is sent, and when.

use std::time::Duration;

use penstock_client::Message;

use crate::harness::Server;
use crate::outages::{gated, pushing};
use crate::receiver::{Answer, Receiver};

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
