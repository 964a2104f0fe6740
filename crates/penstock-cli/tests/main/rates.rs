//! A webhook's `rate`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_client::{Message, TopicSettings, WebhookFormat, WebhookSettings};

use crate::harness::Server;
use crate::outages::pushing;
use crate::postgres::Cluster;
use crate::receiver::Receiver;

/// It refuses every third request, and notes when each came.
fn timing() -> (Receiver, Arc<Mutex<Vec<Instant>>>) {
    let times = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&times);
    let receiver = Receiver::answering(move |call| {
        noted.lock().push(Instant::now());
        if call.number % 3 == 0 { 422 } else { 200 }.into()
    });
    (receiver, times)
}

/// A busy machine can make any request seem late, so this counts from before the first could go.
#[track_caller]
fn assert_within(rate: u32, began: Instant, times: &[Instant]) {
    for (count, at) in (0..).zip(times) {
        assert!(
            *at >= began + Duration::from_secs((count / rate).into()),
            "request {count} is early"
        );
    }
}

async fn past_the_first_second(server: &Server) {
    server.publish_numbers(1, None).await;
    server.stats_when("s", |it| it.processed == 1).await;
}

#[tokio::test]
async fn a_rate_counts_requests_and_retries() {
    let (receiver, times) = timing();
    let webhook = receiver.settings().rate(10).format(WebhookFormat::Envelope).batch(2);
    let mut settings = pushing(webhook);
    settings.retry.max_attempts = 100;
    let server = Server::in_memory().with_orders(settings).await;
    past_the_first_second(&server).await;
    let (before, began) = (times.lock().len(), Instant::now());
    server.publish_numbers(24, None).await;
    server.stats_when("s", |it| it.processed == 25).await;
    assert!(times.lock().len() > before + 20);
    assert_within(10, began, &times.lock()[before..]);
}

#[tokio::test]
async fn a_slow_rate_leases_nothing_while_it_waits_and_can_be_raised() {
    let receiver = Receiver::start();
    let server = Server::in_memory().with_orders(pushing(receiver.settings().rate(0.001))).await;
    server.publish_numbers(50, None).await;
    server.stats_when("s", |it| it.processed == 1 && it.in_flight == 0).await;
    assert!(server.cli(&["sub", "show", "s"]).succeeded().stdout.contains("0.001/s"));
    assert_eq!(receiver.calls().len(), 1);
    server.cli(&["sub", "update", "s", "--webhook-rate", "500"]).succeeded();
    server.stats_when("s", |it| it.processed == 50).await;
    let shown = server.request("GET", "/v1/subscriptions/s", "").await.json();
    assert_eq!(shown["webhook"]["rate"].to_string(), "500");
    server.cli(&["sub", "update", "s", "--webhook-rate", "0"]).failed(1, &["webhook.rate must be"]);
    for rate in [f64::NAN, f64::INFINITY, -1.0] {
        let settings = pushing(WebhookSettings::new(&receiver.url).rate(rate));
        assert!(server.client.put_subscription("s", &settings, false).await.is_err(), "{rate}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_cluster_shares_one_rate_and_keeps_it_when_the_leader_goes() {
    let (mut cluster, (receiver, times)) = (Cluster::start(3).await, timing());
    let client = cluster.nodes[0].client.clone();
    client.create_topic("orders", &TopicSettings::default().partitions(6)).await.unwrap();
    cluster.settled().await;
    let mut settings = pushing(receiver.settings().rate(20));
    settings.retry.max_attempts = 100;
    client.create_subscription("s", &settings).await.unwrap();
    past_the_first_second(&cluster.nodes[0]).await;
    let (before, began) = (times.lock().len(), Instant::now());
    let keyed = |number: u32| Message::json(&number).unwrap().key(number.to_string());
    client.publish_all("orders", &Vec::from_iter((0..60).map(keyed))).await.unwrap();
    receiver.wait(before + 45).await;
    let info = client.cluster().await.unwrap();
    let leader = info.nodes.iter().find(|node| node.id == info.leader).unwrap();
    let place = cluster.nodes.iter().position(|it| Some(&it.address) == leader.address.as_ref());
    cluster.nodes.remove(place.unwrap()).terminate();
    cluster.nodes[0].stats_when("s", |it| it.processed == 61).await;
    assert_within(20, began, &times.lock()[before..]);
}
