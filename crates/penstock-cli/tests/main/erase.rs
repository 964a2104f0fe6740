//! Erasing, through the command line and through any node.

use serde_json::{Value, json};

use crate::cluster_calls::{numbers, sorted};
use crate::harness::Server;
use crate::postgres::Cluster;

async fn erase_through(nodes: [&Server; 3]) {
    nodes[0].ok("PUT /v1/topics/t", json!({"partitions": 6})).await;
    nodes[0].subscribe("s", json!({})).await;
    let published = nodes[0].publish_keyed(0..12).await;
    let id = |n: usize| published[n]["id"].as_str().unwrap();
    let leased = nodes[1].lease("s", 12).await;
    let (rejected, in_flight): (Vec<_>, Vec<_>) =
        leased.into_iter().partition(|it| it["payload"].as_u64().unwrap() % 2 == 0);
    nodes[2].reject("s", &rejected).await;
    let stored = async |node: &Server| {
        sorted(numbers(node.get("/v1/topics/t/messages").await["items"].as_array().unwrap()))
    };
    // This fills each node's cache.
    for node in nodes {
        assert_eq!(stored(node).await.len(), 12);
    }

    let said = |node: usize, args: &[&str]| {
        nodes[node].cli(&[&["topic", "erase", "t"], args].concat()).succeeded().stdout
    };
    assert_eq!(said(0, &["--key", "k0", "--dry-run"]), "Would erase 1 message.\n");
    for node in 0..3 {
        assert_eq!(said(node, &["--key", &format!("k{node}")]), "Erased 1 message.\n");
    }
    assert_eq!(
        said(1, &Vec::from_iter((2..10).map(id))),
        "Erased 7 messages.\nPassed over 1 message: erased or freed already.\n"
    );
    nodes[2].cli(&["topic", "erase", "t"]).failed(2, &["--key"]);

    for node in nodes {
        assert_eq!(stored(node).await, [10, 11]);
        let dead_letters = node.get("/v1/dead-letters").await["items"].take();
        assert_eq!(dead_letters.as_array().unwrap().len(), 1);
        node.cli(&["trace", id(3)]).failed(1, &[id(3)]);
    }
    let receipts = Vec::from_iter(in_flight.iter().map(|it| &it["receipt"]));
    let settled = nodes[0].ok("POST /v1/subscriptions/s/ack", json!({"ack": receipts})).await;
    assert_eq!((&settled["applied"], settled["stale"].as_array().unwrap().len()), (&json!(1), 5));
    let events = nodes[1].get("/v1/events?type=messages_erased").await["items"].take();
    let counts = events.as_array().unwrap().iter().map(|it| &it["detail"]["count"]);
    assert_eq!(Vec::from_iter(counts.filter_map(Value::as_u64)), [1, 1, 1, 7]);

    nodes[2].publish_keyed(12..24).await;
    assert_eq!(sorted(numbers(&nodes[0].lease("s", 12).await)), Vec::from_iter(12..24));
}

#[tokio::test]
async fn messages_are_erased_from_the_command_line() {
    erase_through([&Server::start(); 3]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: scripts/test runs it"]
async fn cluster_erases_through_any_node() {
    let cluster = Cluster::start(3).await;
    erase_through([0, 1, 2].map(|node| &cluster.nodes[node])).await;
}
