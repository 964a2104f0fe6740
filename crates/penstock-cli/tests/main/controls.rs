//! An operator's controls, through the command line and through any node.

use std::time::Duration;

use penstock_client::{Client, Message, Nack, Pull, Settle, SubscriptionSettings, TopicSettings};
use serde_json::{Value, json};

use crate::harness::{Server, eventually};
use crate::postgres::Cluster;

/// Takes so many payloads, in order of their numbers, and settles each in one way.
async fn take(
    client: &Client,
    name: &str,
    count: usize,
    settle: fn(Settle, String) -> Settle,
) -> Vec<Value> {
    let mut taken = Vec::new();
    eventually("the messages come", async || {
        let pull = Pull::default().max(count - taken.len()).wait(Duration::from_secs(1));
        let leased = client.pull(name, &pull).await.unwrap().messages;
        let receipts = leased.iter().map(|it| it.receipt.clone());
        client.settle(name, &receipts.fold(Settle::default(), settle)).await.unwrap();
        taken.extend(
            leased.iter().map(|it| json!([it.message.json::<Value>().unwrap(), it.results])),
        );
        taken.len() == count
    })
    .await;
    taken.sort_by_key(|it| it[0].as_u64());
    taken
}

fn reject(all: Settle, receipt: String) -> Settle {
    all.nack(Nack::new(receipt).dead_letter(true))
}

async fn use_each_control(nodes: [&Server; 3]) {
    let (client, orders) = (&nodes[0].client, SubscriptionSettings::new(["orders"]));
    client.create_topic("orders", &TopicSettings::default().partitions(6)).await.unwrap();
    client.create_subscription("charge", &orders).await.unwrap();
    client.create_subscription("ship", &orders.after(["charge"])).await.unwrap();
    let keyed = |n: u64| Message::json(&n).unwrap().key(format!("k{}", n % 3));
    client.publish_batch("orders", &Vec::from_iter((0..6).map(keyed))).await.unwrap();
    let said = |node: usize, args: &[&str]| nodes[node].cli(args).succeeded().stdout;

    for node in 0..3 {
        let timer = Message::json(&9).unwrap().delay(Duration::from_secs(3600));
        let id = client.publish("orders", &timer).await.unwrap().id;
        assert_eq!(said(node, &["cancel", &id]), format!("Cancelled {id}.\n"));
    }
    take(client, "charge", 3, reject).await;
    let skip = ["sub", "skip", "charge", "--key", "k0"];
    assert!(
        said(1, &[&skip[..], &["--dry-run"]].concat())
            .starts_with("Would skip 1 message.\nPassed over 1 message: among the dead")
    );
    assert!(said(2, &skip).starts_with("Skipped 1 message."));
    assert_eq!(said(1, &["dlq", "discard", "--key", "k0"]), "Discarded 1 dead letter.\n");

    let dead_letter = |key| {
        let listed = nodes[2].cli(&["dlq", "list", "--key", key, "--json"]).succeeded().json();
        listed[0]["id"].as_str().unwrap().to_owned()
    };
    said(1, &["dlq", "retry", &dead_letter("k1"), "--payload", "0"]);
    said(2, &["dlq", "resolve", &dead_letter("k2"), "--result", r#""by hand""#]);
    let ack = |all: Settle, receipt| all.ack(receipt);
    assert_eq!(take(&nodes[1].client, "charge", 3, ack).await, [0, 4, 5].map(|n| json!([n, {}])));
    let shipped =
        [json!([1, {}]), json!([2, {"charge": "by hand"}]), json!([4, {}]), json!([5, {}])];
    assert_eq!(take(&nodes[2].client, "ship", 4, ack).await, shipped);
    let backlog = async || client.subscription("ship").await.unwrap().stats.backlog;
    eventually("nothing is left", async || backlog().await == 0).await;

    let id = client.publish("orders", &keyed(7)).await.unwrap().id;
    nodes[1].cli(&["cancel", &id]).failed(1, &["has no delay"]);
    nodes[1].cli(&["sub", "skip", "charge"]).failed(2, &["--key"]);
}

#[tokio::test]
async fn each_control_works_from_the_command_line() {
    use_each_control([&Server::start(); 3]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: scripts/test runs it"]
async fn cluster_controls_work_through_any_node() {
    let cluster = Cluster::start(3).await;
    use_each_control([0, 1, 2].map(|node| &cluster.nodes[node])).await;
}
