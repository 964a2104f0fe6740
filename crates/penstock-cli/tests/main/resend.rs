//! Resends, and what traces and views show of results, through the command line and any node.

use std::time::Duration;

use penstock_client::{
    Client, Delivery, Message, Nack, Pull, RawJson, Resend, Settle, SubscriptionSettings,
    TopicSettings,
};

use crate::fixtures::quick;
use crate::harness::{Server, eventually};
use crate::postgres::Cluster;
use crate::receiver::Receiver;

async fn take(
    client: &Client,
    name: &str,
    count: usize,
    settle: impl Fn(Settle, String) -> Settle,
) -> Vec<Delivery> {
    let mut taken = Vec::new();
    eventually("the messages come", async || {
        let pull = Pull::default().wait(Duration::from_secs(1));
        let leased = client.pull(name, &pull).await.unwrap().messages;
        let receipts = leased.iter().map(|it| it.receipt.clone());
        client.settle(name, &receipts.fold(Settle::default(), &settle)).await.unwrap();
        taken.extend(leased);
        taken.len() >= count
    })
    .await;
    taken
}

fn ack_with(result: &str) -> impl Fn(Settle, String) -> Settle {
    move |all, receipt| all.ack_with(receipt, RawJson::from_text(result).unwrap())
}

async fn resend_and_trace(nodes: [&Server; 3]) {
    let (client, orders) = (&nodes[0].client, SubscriptionSettings::new(["orders"]));
    client.create_topic("orders", &TopicSettings::default().partitions(6)).await.unwrap();
    client.create_subscription("charge", &orders).await.unwrap();
    let keyed = |n: u64| Message::json(&n).unwrap().key(format!("k{n}"));
    let published = client.publish_batch("orders", &Vec::from_iter((0..24).map(keyed))).await;
    let ids = Vec::from_iter(published.unwrap().into_iter().map(|it| it.id));
    take(client, "charge", 24, ack_with(r#"{"payment": "pay_42"}"#)).await;
    let said = |node: usize, args: &[&str]| nodes[node].cli(args).succeeded().stdout;

    for (node, chosen) in ids.chunks(8).enumerate() {
        assert!(said(node, &["trace", &chosen[0]]).contains(r#"result: {"payment": "pay_42"}"#));
        let mut chosen = Vec::from_iter(chosen.iter().map(String::as_str));
        let resend = [&["sub", "resend", "charge"], &chosen[..]].concat();
        let dry_run = [&resend[..], &["--dry-run"]].concat();
        assert_eq!(said(node, &dry_run), "Would resend 8 messages.\n");
        assert_eq!(said(node, &resend), "Resent 8 messages.\n");
        assert_eq!(
            said((node + 1) % 3, &resend),
            "Resent 0 messages.\nPassed over 8 messages: waiting to be delivered anyway.\n"
        );
        let again = take(&nodes[(node + 2) % 3].client, "charge", 8, ack_with("null")).await;
        let mut resent = Vec::from_iter(again.iter().map(|it| it.message.id.as_str()));
        resent.sort_unstable();
        chosen.sort_unstable();
        assert_eq!(resent, chosen);
        assert!(again.iter().all(|it| it.replay));
        let result = client.trace(chosen[0]).await.unwrap().steps.remove(0).result;
        assert_eq!(result.unwrap().text(), "null");
    }
    nodes[1].cli(&["sub", "resend", "charge", &ids[0], "m1"]).failed(1, &["m1", "retained"]);

    let timer = Message::json(&9).unwrap().delay(Duration::from_secs(3600));
    let id = client.publish("orders", &timer).await.unwrap().id;
    client.cancel(&id).await.unwrap();
    for node in nodes {
        assert!(node.cli(&["trace", &id]).succeeded().stdout.contains("It was cancelled"));
        assert_eq!(node.cli(&["trace", &id, "--json"]).succeeded().json()["cancelled"], true);
    }
}

#[tokio::test]
async fn a_resend_works_from_the_command_line() {
    resend_and_trace([&Server::start(); 3]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: scripts/test runs it"]
async fn cluster_resends_work_through_any_node() {
    let cluster = Cluster::start(3).await;
    resend_and_trace([0, 1, 2].map(|node| &cluster.nodes[node])).await;
}

#[tokio::test]
async fn each_resend_to_a_webhook_has_a_new_id() {
    let (server, hook) = (Server::in_memory().with_orders(quick()).await, Receiver::start());
    server.client.create_subscription("hook", &quick().webhook(hook.settings())).await.unwrap();
    let resend = Resend::new(server.publish_numbers(1, Some("k")).await);
    for _ in 0..2 {
        let count = async || server.client.resend("hook", &resend).await.unwrap().count;
        eventually("the last delivery is acked", async || count().await == 1).await;
    }
    let calls = hook.wait(3).await;
    let marks = Vec::from_iter(calls.iter().map(|call| call.header("penstock-replay")));
    assert_eq!(marks, [None, Some("true"), Some("true")]);
    let ids = Vec::from_iter(calls.iter().map(|call| call.header("webhook-id").unwrap()));
    assert!(ids[0] != ids[1] && ids[0] != ids[2] && ids[1] != ids[2], "{ids:?}");
}

#[tokio::test]
async fn views_show_the_settings_and_results_as_plain_text() {
    let (server, hook) = (Server::in_memory().with_orders(quick()).await, Receiver::start());
    let client = &server.client;
    let mut ship = quick().after(["s"]);
    (ship.durable_leases, ship.max_age) = (true, Some(Duration::from_secs(7200)));
    client.create_subscription("ship", &ship).await.unwrap();
    let id = server.publish_numbers(1, None).await.remove(0);
    take(client, "s", 1, ack_with("[\"pay\u{202e}\",\r\n1]")).await;
    take(client, "ship", 1, |all, receipt| all.nack(Nack::new(receipt).dead_letter(true))).await;
    let mut webhook = hook.settings();
    webhook.keep_result = true;
    client.create_subscription("hook", &quick().webhook(webhook)).await.unwrap();

    let said = |args: &[&str]| {
        let stdout = server.cli(args).succeeded().stdout;
        stdout.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    };
    let shown = said(&["sub", "show", "ship"]);
    assert!(shown.contains("Durable leases true") && shown.contains("Max age 2h"), "{shown}");
    assert!(said(&["sub", "show", "hook"]).contains("Keep result true"));
    let letters = server.cli(&["dlq", "list", "--json"]).succeeded().json();
    for args in [&["dlq", "show", letters[0]["id"].as_str().unwrap()][..], &["trace", &id]] {
        let shown = said(args);
        assert!(shown.contains(r#"["pay\u202e", 1]"#), "{shown}");
    }
}
