//! Three nodes under load, while nodes and the database fail.

use std::time::{Duration, Instant};

use penstock_client::{ErrorKind, Message, TopicSettings};
use test_postgres::{Bouncer, Relay};

use crate::harness::{Server, eventually};
use crate::load::{Load, STEADY_PAIR, impatient};
use crate::postgres::{Cluster, KeyFile, Postgres, settled};

/// What the documentation promises.
const TAKEOVER: Duration = Duration::from_secs(10);
const PROMPTLY: Duration = Duration::from_secs(5);

/// Enough keys to reach every partition.
fn probes() -> Vec<Message> {
    (0..60).map(|key| Message::json(&key).unwrap().key(key.to_string())).collect()
}

async fn with_probes(nodes: &[Server]) -> Load {
    nodes[0].client.create_topic("probes", &TopicSettings::default().partitions(6)).await.unwrap();
    let clients: Vec<_> =
        nodes.iter().map(|it| impatient(&it.url, Duration::from_secs(3))).collect();
    let load = Load::start(&clients, STEADY_PAIR, 1).await;
    load.progress().await;
    settled(&nodes.iter().map(|it| it.client.clone()).collect::<Vec<_>>()).await;
    load
}

/// Checks how soon every partition takes a publish through this node.
async fn is_served_again(node: &Server) {
    let (since, client) = (Instant::now(), impatient(&node.url, TAKEOVER));
    eventually("a publish", async || client.publish_batch("probes", &probes()).await.is_ok()).await;
    assert!(since.elapsed() < TAKEOVER, "it took {:?}", since.elapsed());
}

async fn is_refused_promptly(node: &Server) {
    let since = Instant::now();
    let error =
        impatient(&node.url, TAKEOVER).publish_batch("probes", &probes()).await.unwrap_err();
    assert!(since.elapsed() < PROMPTLY, "{error} took {:?}", since.elapsed());
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    let is_unready = async || node.request("GET", "/readyz", "").await.status == 503;
    eventually("it says that it is not ready", is_unready).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn nothing_is_lost_or_out_of_order_as_nodes_are_killed_frozen_and_stopped() {
    let mut cluster = Cluster::start(3).await;
    let load = with_probes(&cluster.nodes).await;

    cluster.nodes[0].kill();
    is_served_again(&cluster.nodes[1]).await;
    load.progress().await;
    cluster.nodes[0].restart();
    cluster.settled().await;

    cluster.nodes[1].signal("STOP");
    is_served_again(&cluster.nodes[2]).await;
    cluster.nodes[1].signal("CONT");
    cluster.settled().await;
    load.progress().await;

    cluster.nodes[2].terminate().succeeded();
    assert_eq!(cluster.database.sql("SELECT count(*) FROM penstock.members"), "2");
    is_served_again(&cluster.nodes[1]).await;
    load.progress().await;
    load.check(&cluster.nodes[1].client).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn requests_get_503_while_the_database_is_down_or_silent_and_nodes_recover_unaided() {
    let (mut database, key) = (Postgres::start(), KeyFile::new('a'));
    let relay = Relay::start(database.port());
    let nodes = key.nodes(3, &relay.url(), &[]);
    let load = with_probes(&nodes).await;

    database.crash();
    for node in &nodes {
        is_refused_promptly(node).await;
    }
    database.resume();
    is_served_again(&nodes[0]).await;
    load.progress().await;

    // What was held back arrives late, when the nodes have given it up.
    relay.stall_all();
    for node in &nodes {
        is_refused_promptly(node).await;
    }
    database.wait_for("SELECT bool_and(due_at < now()) FROM penstock.members");
    relay.release();
    is_served_again(&nodes[1]).await;
    load.progress().await;
    load.check(&nodes[2].client).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn everything_holds_through_pgbouncer_in_transaction_mode() {
    let (database, key) = (Postgres::start(), KeyFile::new('a'));
    let bouncer = Bouncer::start(&database);
    let mut nodes = key.nodes(3, &bouncer.url(), &[]);
    let load = with_probes(&nodes).await;
    nodes[1].cli(&["backup", "b"]).succeeded();
    nodes[0].kill();
    is_served_again(&nodes[1]).await;
    load.progress().await;
    load.check(&nodes[2].client).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn nothing_is_lost_when_a_synchronous_standby_is_promoted() {
    let (mut primary, key) = (Postgres::start(), KeyFile::new('a'));
    let standby = primary.synchronous_standby();
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", standby.port(), primary.port());
    let nodes = key.nodes(3, &format!("postgres://postgres@{hosts}/postgres"), &[]);
    let load = with_probes(&nodes).await;
    primary.crash();
    is_refused_promptly(&nodes[0]).await;
    standby.promote();
    is_served_again(&nodes[1]).await;
    load.progress().await;
    load.check(&nodes[2].client).await;
}
