//! Leases through stops, crashes and hand-overs, and the terms that workers set.

use std::sync::mpsc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_client::{
    Client, Delivery, ErrorKind, Message, Pull, Settle, SubscriptionSettings, Timestamp,
    TopicSettings,
};

use crate::harness::{PATIENCE, Server, eventually};
use crate::postgres::Cluster;
use crate::receiver::Receiver;

const HOUR: Duration = Duration::from_secs(3600);
const BRIEF: Duration = Duration::from_millis(300);

fn patient() -> SubscriptionSettings {
    SubscriptionSettings::new(["orders"]).ack_timeout(HOUR)
}

/// Publishes 1 and then 2 with each of some keys.
async fn prepare(client: &Client, settings: &SubscriptionSettings, keys: usize) {
    client.create_topic("orders", &TopicSettings::default().partitions(6)).await.unwrap();
    client.create_subscription("s", settings).await.unwrap();
    let pair = |key: usize| [1, 2].map(|n| Message::json(&n).unwrap().key(key.to_string()));
    client.publish_batch("orders", &Vec::from_iter((0..keys).flat_map(pair))).await.unwrap();
}

async fn lease_by(client: &Client, pull: Pull, count: usize) -> Vec<Delivery> {
    let mut leased = Vec::new();
    eventually("the messages come", async || {
        let pull = pull.clone().max(count - leased.len()).wait(BRIEF);
        leased.extend(client.pull("s", &pull).await.unwrap().messages);
        leased.len() == count
    })
    .await;
    leased
}

async fn lease(client: &Client, count: usize) -> Vec<Delivery> {
    lease_by(client, Pull::default(), count).await
}

fn acks(deliveries: &[Delivery]) -> Settle {
    deliveries.iter().fold(Settle::default(), |all, it| all.ack(&it.receipt))
}

fn extensions(deliveries: &[Delivery]) -> Settle {
    deliveries.iter().fold(Settle::default(), |all, it| all.extend(&it.receipt))
}

/// Checks that the keys are held, that the receipts work, and that each key's next message follows.
async fn assert_survived(client: &Client, held: &[Delivery]) {
    let in_flight = async || client.subscription("s").await.map(|it| it.stats.in_flight).ok();
    eventually("they are in flight", async || in_flight().await == Some(held.len() as u64)).await;
    let pulled = client.pull("s", &Pull::default().wait(Duration::ZERO)).await.unwrap();
    assert!(pulled.messages.is_empty(), "a key went to a second worker");
    assert_eq!(client.settle("s", &acks(held)).await.unwrap().applied, held.len());
    assert!(lease(client, held.len()).await.iter().all(|it| it.message.payload() == b"2"));
}

#[tokio::test]
async fn leases_survive_a_stop_and_then_a_crash() {
    let mut server = Server::start();
    prepare(&server.client, &patient(), 20).await;
    let held = lease(&server.client, 20).await;
    server.terminate().succeeded();
    server.restart();
    server.restart();
    assert_survived(&server.client, &held).await;
}

#[tokio::test]
async fn a_lease_that_is_extended_or_durable_survives_a_crash_at_once() {
    for is_durable in [false, true] {
        let mut server = Server::start();
        prepare(&server.client, &patient().durable_leases(is_durable), 3).await;
        let held = lease(&server.client, 3).await;
        if !is_durable {
            server.client.settle("s", &extensions(&held)).await.unwrap();
        }
        server.restart();
        assert_survived(&server.client, &held).await;
    }
}

#[tokio::test]
async fn a_surviving_lease_counts_against_the_limit_and_runs_out_at_no_cost() {
    let mut server = Server::start();
    prepare(&server.client, &patient().durable_leases(true).max_in_flight(1), 2).await;
    let held = lease(&server.client, 1).await;
    server.restart();
    let pulled = server.client.pull("s", &Pull::default().wait(Duration::ZERO)).await.unwrap();
    assert!(pulled.messages.is_empty());
    server.client.settle("s", &acks(&held)).await.unwrap();

    let short = Pull::default().ack_timeout(Duration::from_secs(2));
    lease_by(&server.client, short, 1).await;
    server.restart();
    assert_eq!(lease(&server.client, 1).await[0].attempt, 1);
    assert_eq!(server.client.subscription("s").await.unwrap().stats.failed, 0);
}

#[tokio::test]
async fn a_worker_sets_the_terms_of_its_own_leases() {
    let server = Server::in_memory();
    prepare(&server.client, &patient().ack_timeout(BRIEF), 2).await;
    let asked = Timestamp::now();
    let held = lease_by(&server.client, Pull::default().ack_timeout(HOUR), 2).await;
    let ends = held[0].lease_expires_at.unwrap();
    assert!(asked + HOUR - BRIEF <= ends && ends <= Timestamp::now() + HOUR, "{ends}");

    server.client.settle("s", &extensions(&held[..1])).await.unwrap();
    let shortened = extensions(&held[1..]).extend_by(2 * BRIEF);
    server.client.settle("s", &shortened).await.unwrap();
    let again = lease(&server.client, 1).await.remove(0);
    assert_eq!((&again.message.id, again.attempt), (&held[1].message.id, 2));
    assert_eq!(server.client.settle("s", &acks(&held[..1])).await.unwrap().applied, 1);

    for body in [r#"{"ack_timeout": "13h"}"#, r#"{"ack_timeout": "0s"}"#] {
        assert_eq!(server.request("POST", "/v1/subscriptions/s/pull", body).await.status, 400);
    }
    let too_long = server.client.settle("s", &extensions(&held).extend_by(13 * HOUR)).await;
    assert_eq!(too_long.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[tokio::test]
async fn a_repeated_ack_is_told_from_a_lost_lease_even_after_a_crash() {
    let mut server = Server::start();
    prepare(&server.client, &patient(), 1).await;
    let lost = lease_by(&server.client, Pull::default().ack_timeout(BRIEF), 1).await;
    let kept = lease(&server.client, 1).await;
    server.client.settle("s", &acks(&kept)).await.unwrap();
    let both = server.client.settle("s", &acks(&lost).ack(&kept[0].receipt)).await.unwrap();
    assert_eq!((both.stale.len(), both.already_acked), (2, vec![kept[0].receipt.clone()]));

    server.client.settle("s", &acks(&lease(&server.client, 1).await)).await.unwrap();
    server.restart();
    let pull = Pull::default().wait(Duration::ZERO).ack([&kept[0].receipt]);
    let pulled = server.client.pull("s", &pull).await.unwrap();
    assert_eq!(
        [pulled.stale, pulled.already_acked],
        [[kept[0].receipt.clone()], [kept[0].receipt.clone()]]
    );
}

/// A webhook that answers each request once it is told to.
fn gated_webhook() -> (Receiver, mpsc::Sender<()>) {
    let (open, gate) = mpsc::channel();
    let gate = Mutex::new(gate);
    let hook = Receiver::answering(move |_| {
        let _ = gate.lock().recv_timeout(PATIENCE);
        200.into()
    });
    (hook, open)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_request_that_a_stop_cuts_short_holds_its_key() {
    let ((hook, _open), mut server) =
        (gated_webhook(), Server::start_with(&["--drain-timeout", "10ms"]));
    prepare(&server.client, &patient().webhook(hook.settings()), 1).await;
    hook.wait(1).await;
    server.terminate().succeeded();
    server.restart();
    let other = Message::json(&3).unwrap().key("other");
    server.client.publish("orders", &other).await.unwrap();
    let in_flight = async || server.client.subscription("s").await.unwrap().stats.in_flight;
    eventually("the other key is sent", async || in_flight().await == 2).await;
    assert_eq!(hook.wait(2).await[1].text(), "3");
}

#[tokio::test]
async fn a_drain_delay_fails_readiness_and_goes_on_serving() {
    let server = Server::start_with(&["--drain-delay", "1h"]);
    prepare(&server.client, &patient(), 1).await;
    server.signal("TERM");
    let is_unready = async || server.request("GET", "/readyz", "").await.status == 503;
    eventually("it is not ready", is_unready).await;
    let held = lease(&server.client, 1).await;
    assert_survived(&server.client, &held).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: scripts/test runs it"]
async fn cluster_leases_survive_a_rolling_restart_and_a_lost_node() {
    let mut cluster = Cluster::start(3).await;
    prepare(&cluster.nodes[0].client, &patient(), 30).await;
    let short = Pull::default().ack_timeout(HOUR / 2);
    let held = lease_by(&cluster.nodes[1].client, short, 30).await;
    assert!(held.iter().all(|it| it.lease_expires_at.unwrap() <= Timestamp::now() + HOUR / 2));
    cluster.nodes[0].terminate().succeeded();
    cluster.nodes[0].restart();
    cluster.nodes[1].kill();
    // This waits for a new owner of each partition.
    eventually("the leases are extended", async || {
        let extended = cluster.nodes[2].client.settle("s", &extensions(&held)).await;
        extended.is_ok_and(|it| {
            assert_eq!(it.stale, [""; 0]);
            true
        })
    })
    .await;
    assert_survived(&cluster.nodes[0].client, &held).await;
    let again = cluster.nodes[2].client.settle("s", &acks(&held)).await.unwrap();
    assert_eq!(again.already_acked.len(), held.len());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: scripts/test runs it"]
async fn cluster_webhook_requests_that_outlast_a_hand_over_are_acked_at_the_new_owner() {
    let ((hook, open), mut cluster) = (gated_webhook(), Cluster::start(1).await);
    let settings = patient().webhook(hook.settings()).adaptive(false);
    prepare(&cluster.nodes[0].client, &settings, 12).await;
    hook.wait(12).await;
    cluster.nodes.push(cluster.key.node(&cluster.database.url(), &[]));
    cluster.settled().await;
    drop(open);
    let stats = async || cluster.nodes[1].client.subscription("s").await.unwrap().stats;
    eventually("all are acked", async || stats().await.processed == 24).await;
    assert_eq!(hook.calls().len(), 24);
}
