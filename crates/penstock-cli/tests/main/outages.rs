//! What a webhook's failures cost, and how delivery recovers from them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::RwLock;
use penstock_client::{
    BreakerState, Category, DeadLetterFilter, Message, Paging, SubscriptionSettings,
    SubscriptionStats, WebhookFormat, WebhookSettings,
};
use serde_json::json;

use crate::fixtures::quick;
use crate::harness::{Server, eventually};
use crate::receiver::{Answer, Call, Receiver};

/// Settings with three attempts, and no wait longer than 20 ms.
pub fn pushing(webhook: WebhookSettings) -> SubscriptionSettings {
    let retry = quick().retry.max_backoff(Duration::from_millis(20));
    quick().retry(retry).webhook(webhook)
}

pub fn number(call: &Call) -> u32 {
    call.text().parse().unwrap()
}

/// A receiver that leaves each call unanswered while the lock is held for writing.
pub fn gated() -> (Receiver, Arc<RwLock<()>>) {
    let gate = Arc::new(RwLock::new(()));
    let passing = Arc::clone(&gate);
    let answer = move |_: &Call| {
        drop(passing.read());
        200.into()
    };
    (Receiver::answering(answer), gate)
}

/// A receiver that answers with `status` until the flag is set.
fn failing(status: u16) -> (Receiver, Arc<AtomicBool>) {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = Arc::clone(&is_mended);
    (Receiver::answering(move |_| if mended.load(SeqCst) { 200 } else { status }.into()), is_mended)
}

impl Server {
    /// Waits until a subscription's stats pass a test, and returns them.
    pub async fn stats_when(
        &self,
        name: &str,
        test: impl Fn(&SubscriptionStats) -> bool,
    ) -> SubscriptionStats {
        let mut stats = SubscriptionStats::default();
        eventually(&format!("the stats of {name}"), async || {
            stats = self.client.subscription(name).await.unwrap().stats;
            test(&stats)
        })
        .await;
        stats
    }

    /// Waits for `count` dead letters, and gives each one's payload, category and failure count.
    async fn dead(&self, count: usize) -> Vec<(String, Category, u32)> {
        let (filter, mut entries) = (DeadLetterFilter::default(), Vec::new());
        eventually("dead letters", async || {
            entries = self.client.dead_letters(&filter, &Paging::default()).await.unwrap().items;
            entries.len() >= count
        })
        .await;
        let text = |payload: &[u8]| String::from_utf8_lossy(payload).into_owned();
        entries
            .iter()
            .map(|it| (text(it.message.payload()), it.category, it.failure_count))
            .collect()
    }

    async fn has_event(&self, kind: &str) -> bool {
        let events = self.request("GET", &format!("/v1/events?type={kind}"), "").await.json();
        events["items"][0]["subscription"] == "s"
    }
}

#[tokio::test]
async fn an_outage_with_ten_thousand_queued_leaves_no_dead_letter_and_keeps_order() {
    // It refuses connections until it listens, and meanwhile nothing else can take its port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    let webhook =
        WebhookSettings::new(url).check_reachable(false).format(WebhookFormat::Envelope).batch(25);
    let server = Server::start().with_orders(pushing(webhook.clone())).await;
    let keyed = |n: u32| Message::json(&n).unwrap().key(format!("k{}", n % 100));
    server.client.publish_all("orders", &(0..10_000).map(keyed).collect::<Vec<_>>()).await.unwrap();
    server.stats_when("s", |it| it.breaker == BreakerState::Open).await;

    // With no breaker, the same outage spends twenty attempts: far more than `s` has.
    let mut bare = pushing(webhook.breaker(false)).body_pattern("10000");
    bare.retry.max_attempts = 20;
    server.client.create_subscription("bare", &bare).await.unwrap();
    server.client.publish("orders", &keyed(10_000)).await.unwrap();
    assert_eq!(server.dead(1).await, [("10000".to_owned(), Category::Connection, 20)]);

    let listener = socket.listen(1024).unwrap().into_std().unwrap();
    listener.set_nonblocking(false).unwrap();
    let receiver = Receiver::on(listener, None, |_| 200.into());
    let stats = server.stats_when("s", |it| it.processed == 10_001).await;
    assert_eq!((stats.failed, stats.dead_letters, stats.breaker), (0, 0, BreakerState::Closed));
    let mut next: HashMap<_, _> = (0..100).map(|key| (key, key)).collect();
    for n in receiver.calls().iter().flat_map(batch_of) {
        assert_eq!(next.insert(n % 100, n + 100), Some(n));
    }
}

#[tokio::test]
async fn the_breaker_spares_attempts_while_every_call_fails() {
    let (receiver, is_mended) = failing(500);
    let mut settings = pushing(receiver.settings());
    settings.retry.max_attempts = 50;
    let server = Server::in_memory().with_orders(settings).await;
    server.publish_numbers(30, None).await;
    server.stats_when("s", |it| it.breaker == BreakerState::Open).await;
    assert!(server.cli(&["sub", "show", "s"]).succeeded().stdout.contains(" open\n"));
    eventually("the probes reach every message", async || {
        let probed = receiver.calls().into_iter().skip(40).map(|call| number(&call));
        BTreeSet::from_iter(probed).len() == 30
    })
    .await;

    is_mended.store(true, SeqCst);
    let stats = server.stats_when("s", |it| it.processed == 30).await;
    assert!((10..40).contains(&stats.failed), "{} attempts were spent", stats.failed);
    for kind in ["breaker_opened", "breaker_closed"] {
        eventually(kind, async || server.has_event(kind).await).await;
    }
}

#[tokio::test]
async fn poison_messages_neither_starve_healthy_ones_nor_escape_their_dead_letters() {
    let receiver = Receiver::answering(|call| if number(call) < 12 { 404 } else { 200 }.into());
    // There is room for so few that the search for a probe has to look past the cap.
    let settings = pushing(receiver.settings()).max_in_flight(2);
    let server = Server::in_memory().with_orders(settings).await;
    server.publish_numbers(12, None).await;
    server.stats_when("s", |it| it.breaker == BreakerState::Open).await;
    receiver.wait(50).await;
    server.client.publish("orders", &Message::json(&12).unwrap()).await.unwrap();
    server.stats_when("s", |it| it.processed == 1).await;
    let dead = server.dead(12).await;
    assert!(dead.iter().all(|it| (it.1, it.2) == (Category::Http4xx, 3)), "{dead:?}");
}

#[tokio::test]
async fn a_503_costs_attempts_only_while_other_messages_succeed() {
    let receiver = Receiver::answering(|call| if number(call) == 0 { 503 } else { 200 }.into());
    let server = Server::in_memory().with_orders(pushing(receiver.settings())).await;
    server.publish_numbers(1, None).await;
    let calls = receiver.wait(8).await;
    assert!(calls.iter().all(|call| call.header("penstock-attempt") == Some("1")));

    for failed in 1..=3 {
        server.client.publish("orders", &Message::json(&1).unwrap()).await.unwrap();
        server.stats_when("s", |it| it.failed == failed).await;
    }
    assert_eq!(server.dead(1).await, [("0".to_owned(), Category::Http5xx, 3)]);
}

#[tokio::test]
async fn a_429_costs_attempts_only_without_the_breaker() {
    let (receiver, _) = failing(429);
    let server = Server::in_memory().with_orders(pushing(receiver.settings())).await;
    server.publish_numbers(1, None).await;
    let calls = receiver.wait(8).await;
    assert!(calls.iter().all(|call| call.header("penstock-attempt") == Some("1")));

    let patch = json!({"webhook": {"breaker": false}});
    server.client.patch_subscription("s", &patch, false).await.unwrap();
    assert_eq!(server.dead(1).await, [("0".to_owned(), Category::Http4xx, 3)]);
}

#[tokio::test]
async fn a_410_pauses_across_a_restart_and_costs_no_attempt() {
    let (receiver, is_mended) = failing(410);
    let mut server = Server::start().with_orders(pushing(receiver.settings())).await;
    server.publish_numbers(1, None).await;
    eventually("a pause", async || server.has_event("subscription_paused").await).await;
    server.restart();
    assert!(server.client.subscription("s").await.unwrap().paused);

    is_mended.store(true, SeqCst);
    server.client.resume("s").await.unwrap();
    assert_eq!(server.stats_when("s", |it| it.processed == 1).await.failed, 0);
    assert_eq!(receiver.calls().len(), 2);
}

fn batch_of(call: &Call) -> Vec<u64> {
    let messages = call.json()["messages"].take();
    messages.as_array().unwrap().iter().map(|it| it["payload"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn a_failed_batch_is_retried_message_by_message_and_only_the_poison_dies() {
    let receiver =
        Receiver::answering(|call| if batch_of(call).contains(&7) { 500 } else { 200 }.into());
    let mut settings = pushing(receiver.settings().format(WebhookFormat::Envelope).batch(50));
    settings.retry.max_attempts = 1;
    let server = Server::in_memory().with_orders(settings).await;
    server.client.pause("s").await.unwrap();
    server.publish_numbers(40, None).await;
    server.client.resume("s").await.unwrap();
    server.stats_when("s", |it| it.processed == 39).await;
    assert_eq!(server.dead(1).await, [("7".to_owned(), Category::Http5xx, 1)]);
    let sizes: Vec<_> = receiver.calls().iter().map(|call| batch_of(call).len()).collect();
    assert_eq!(sizes, [&[40][..], &[1; 40]].concat());
}

#[tokio::test]
async fn a_keys_run_stays_in_order_through_failed_batches() {
    let fails = |call: &Call| call.number % 7 == 1;
    let receiver = Receiver::answering(move |call| if fails(call) { 500 } else { 200 }.into());
    let webhook = receiver.settings().format(WebhookFormat::Envelope).batch(10);
    let server = Server::in_memory().with_orders(pushing(webhook).max_per_key(25)).await;
    server.publish_numbers(200, Some("k")).await;
    server.stats_when("s", |it| it.processed == 200).await;
    let acked: Vec<_> = receiver.calls().iter().filter(|it| !fails(it)).map(batch_of).collect();
    assert_eq!(acked.concat(), Vec::from_iter(0..200));
    assert_eq!(acked.iter().map(Vec::len).max(), Some(10));
}

#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "the lock is what makes the receiver hang")]
async fn a_restart_in_mid_delivery_repeats_it_at_no_cost_and_in_order() {
    let (receiver, gate) = gated();
    let shut = gate.write();
    let mut server = Server::start().with_orders(pushing(receiver.settings())).await;
    server.publish_numbers(5, Some("k")).await;
    receiver.wait(1).await;
    server.restart();
    drop(shut);
    assert_eq!(server.stats_when("s", |it| it.processed == 5).await.failed, 0);
    assert_eq!(Vec::from_iter(receiver.calls().iter().map(number)), [0, 0, 1, 2, 3, 4]);
}

#[tokio::test]
async fn a_new_url_ends_the_old_ones_retry_after_and_no_webhook_allows_pulls() {
    let old = Receiver::answering(|_| Answer::reply(500, &[("retry-after", "3000")], ""));
    let server = Server::in_memory().with_orders(pushing(old.settings())).await;
    server.publish_numbers(1, None).await;
    server.stats_when("s", |it| it.failed == 1).await;

    let new = Receiver::start();
    server.client.put_subscription("s", &pushing(new.settings()), false).await.unwrap();
    server.stats_when("s", |it| it.processed == 1).await;
    server.client.put_subscription("s", &quick(), false).await.unwrap();
    server.publish_numbers(1, None).await;
    server.take(1).await;
    server.client.put_subscription("s", &pushing(new.settings()), false).await.unwrap();
    server.publish_numbers(1, None).await;
    server.stats_when("s", |it| it.processed == 3).await;
    assert_eq!((old.calls().len(), new.calls().len()), (1, 2));
}
