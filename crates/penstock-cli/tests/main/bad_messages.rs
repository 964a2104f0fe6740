//! Bad messages are not an outage, and an endpoint's waits end with the endpoint.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use penstock_client::{
    BreakerState, DeadLetterFilter, Message, Paging, RetrySettings, SubscriptionSettings,
};
use serde_json::json;

use crate::fixtures::quick;
use crate::harness::{Server, eventually};
use crate::outages::pushing;
use crate::receiver::{Answer, Receiver};

const HOUR: Duration = Duration::from_secs(3600);

/// It takes only the payload `"good"`.
fn picky(status: u16) -> Receiver {
    Receiver::answering(move |call| if call.text() == r#""good""# { 200 } else { status }.into())
}

fn keyed(payload: &str, number: usize) -> Message {
    Message::json(payload).unwrap().key(format!("{payload}{number}"))
}

fn patient(receiver: &Receiver) -> SubscriptionSettings {
    let retry = RetrySettings::default().initial_backoff(HOUR).max_backoff(HOUR);
    quick().retry(retry).webhook(receiver.settings())
}

#[tokio::test]
async fn rejections_cost_attempts_and_never_open_the_breaker() {
    let statuses = [400, 409, 413, 415, 422];
    let receiver = Receiver::answering(move |call| statuses[call.number % 5].into());
    let server = Server::in_memory().with_orders(pushing(receiver.settings())).await;
    server.publish_numbers(100, None).await;
    assert_eq!(server.stats_when("s", |it| it.dead_letters == 100).await.failed, 300);
    let opened = server.request("GET", "/v1/events?type=breaker_opened", "").await.json();
    assert_eq!(opened["items"], json!([]));
}

#[tokio::test]
async fn a_good_message_behind_thousands_of_bad_ones_is_among_the_next_three_probes() {
    for status in [404, 500, 504] {
        let receiver = picky(status);
        let mut settings = pushing(receiver.settings()).max_in_flight(10);
        settings.retry = settings.retry.max_attempts(100).max_backoff(Duration::from_millis(200));
        let server = Server::in_memory().with_orders(settings).await;
        let bad = Vec::from_iter((0..5000).map(|number| keyed("bad", number)));
        server.client.publish_all("orders", &bad).await.unwrap();
        server.stats_when("s", |it| it.breaker == BreakerState::Open).await;
        // While it is paused, no probe is on its way as the count is taken.
        server.client.pause("s").await.unwrap();
        server.stats_when("s", |it| it.in_flight == 0).await;
        server.client.publish("orders", &keyed("good", 0)).await.unwrap();
        let before = receiver.calls().len();
        server.client.resume("s").await.unwrap();
        let calls = receiver.wait(before + 3).await;
        assert!(
            calls[before..before + 3].iter().any(|call| call.text() == r#""good""#),
            "{status}"
        );
    }
}

#[tokio::test]
async fn good_messages_between_bursts_of_bad_ones_all_arrive() {
    let receiver = picky(500);
    let server = Server::in_memory().with_orders(pushing(receiver.settings())).await;
    let message = |number| keyed(if number % 50 == 25 { "good" } else { "bad" }, number);
    server.client.publish_all("orders", &Vec::from_iter((0..1000).map(message))).await.unwrap();
    server.stats_when("s", |it| it.processed == 20).await;
}

#[tokio::test]
async fn each_probe_has_a_new_connection() {
    let receiver = Receiver::answering(|_| 502.into());
    let server = Server::in_memory().with_orders(pushing(receiver.settings())).await;
    server.publish_numbers(20, None).await;
    server.stats_when("s", |it| it.breaker == BreakerState::Open && it.in_flight <= 1).await;
    let before = receiver.calls().len() + 1;
    let calls = receiver.wait(before + 5).await;
    assert!(calls[before..].iter().all(|call| call.sent_after.is_none()));
    assert_eq!(server.stats_when("s", |_| true).await.failed, 0);
}

#[tokio::test]
async fn a_new_url_ends_every_wait_even_across_a_crash() {
    let old = Receiver::answering(|call| match call.text() {
        "0" => 422.into(),
        _ => Answer::reply(503, &[("retry-after", "3600")], ""),
    });
    let mut server = Server::start().with_orders(patient(&old)).await;
    server.publish_numbers(1, None).await;
    server.stats_when("s", |it| it.failed == 1).await;
    server.client.publish("orders", &keyed("later", 0)).await.unwrap();
    old.wait(2).await;
    server.stats_when("s", |it| it.in_flight == 0).await;
    server.client.pause("s").await.unwrap();

    let new = Receiver::start();
    server.client.put_subscription("s", &patient(&new), false).await.unwrap();
    server.restart();
    server.client.resume("s").await.unwrap();
    server.stats_when("s", |it| it.processed == 2).await;
}

#[tokio::test]
async fn a_lowered_max_backoff_shortens_the_waits_that_have_begun() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = Arc::clone(&is_mended);
    let receiver = Receiver::answering(move |_| if mended.load(SeqCst) { 200 } else { 422 }.into());
    let server = Server::in_memory().with_orders(patient(&receiver)).await;
    server.publish_numbers(30, None).await;
    server.stats_when("s", |it| it.failed == 30).await;
    is_mended.store(true, SeqCst);
    server.client.put_subscription("s", &pushing(receiver.settings()), false).await.unwrap();
    server.stats_when("s", |it| it.processed == 30).await;
}

#[tokio::test]
async fn dead_letters_are_due_at_scattered_times_and_at_once_for_a_new_url() {
    let (old, new) = (picky(422), Receiver::start());
    let settings = |receiver: &Receiver| {
        let mut settings = pushing(receiver.settings());
        settings.dead_letter.retry_after = HOUR;
        settings
    };
    let server = Server::in_memory().with_orders(settings(&old)).await;
    server.publish_numbers(40, None).await;
    let mut waits = Vec::new();
    eventually("the dead letters", async || {
        let (filter, paging) = (DeadLetterFilter::default(), Paging::default());
        let entries = server.client.dead_letters(&filter, &paging).await.unwrap().items;
        let wait = |it: &penstock_client::DeadLetter<_>| {
            it.next_retry_at.unwrap().as_second() - it.last_failed_at.as_second()
        };
        waits = entries.iter().map(wait).collect();
        waits.len() == 40
    })
    .await;
    waits.sort_unstable();
    assert!(waits[0] >= 3600 && waits[39] <= 4501 && waits[39] - waits[0] > 300, "{waits:?}");
    server.client.put_subscription("s", &settings(&new), false).await.unwrap();
    server.stats_when("s", |it| it.processed == 40).await;
}
