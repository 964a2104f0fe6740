//! Results, from a prerequisite's ack to its dependents.

use std::time::Duration;

use penstock_client::{
    Client, DeadLetterFilter, Delivery, ErrorKind, Message, Nack, Paging, Pull, RawJson, Settle,
    SubscriptionSettings, TopicSettings, WebhookFormat,
};
use serde_json::json;

use crate::harness::{Server, eventually};
use crate::postgres::Cluster;
use crate::receiver::{Answer, Receiver};

/// No parser would write this back as it is.
const PAYMENT: &str = r#"{"id": 1180591620717411303424, "amount":1.50}"#;

fn orders() -> SubscriptionSettings {
    SubscriptionSettings::new(["orders"])
}

fn raw(text: &str) -> RawJson {
    RawJson::from_text(text).unwrap()
}

/// Makes `charge`, then `pack` after it, then `ship` after that, and publishes some numbers.
async fn chain(client: &Client, [charge, ship]: [SubscriptionSettings; 2], count: u32) {
    client.create_topic("orders", &TopicSettings::default()).await.unwrap();
    client.create_subscription("charge", &charge).await.unwrap();
    client.create_subscription("pack", &orders().after(["charge"])).await.unwrap();
    client.create_subscription("ship", &ship.after(["pack"])).await.unwrap();
    let messages = (0..count).map(|n| Message::json(&n).unwrap().key(n.to_string()));
    client.publish_batch("orders", &Vec::from_iter(messages)).await.unwrap();
}

/// Takes so many messages, and acks each with the result that it is given.
async fn work(
    client: &Client,
    name: &str,
    count: usize,
    result: impl Fn(&Delivery) -> Option<RawJson>,
) -> Vec<Delivery> {
    let mut done = Vec::new();
    eventually("the messages come", async || {
        let pull = Pull::default().max(1000).wait(Duration::from_secs(1));
        let leased = client.pull(name, &pull).await.unwrap().messages;
        let add = |all: Settle, it: &Delivery| match result(it) {
            Some(result) => all.ack_with(&it.receipt, result),
            None => all.ack(&it.receipt),
        };
        client.settle(name, &leased.iter().fold(Settle::default(), add)).await.unwrap();
        done.extend(leased);
        done.len() == count
    })
    .await;
    done
}

async fn one(client: &Client, name: &str) -> Delivery {
    client.pull(name, &Pull::default().max(1)).await.unwrap().messages.remove(0)
}

fn own_number(delivery: &Delivery) -> Option<RawJson> {
    let number = delivery.message.json::<u32>().unwrap();
    (!number.is_multiple_of(3)).then(|| RawJson::of(&number).unwrap())
}

#[tokio::test]
async fn results_reach_indirect_dependents_and_dead_letters_byte_for_byte_after_a_crash() {
    let mut server = Server::start();
    chain(&server.client, [orders(), orders()], 1).await;
    work(&server.client, "charge", 1, |_| Some(raw(PAYMENT))).await;
    work(&server.client, "pack", 1, |_| Some(raw("null"))).await;
    server.restart();
    let expected = [("charge".into(), raw(PAYMENT)), ("pack".into(), raw("null"))].into();
    let delivery = one(&server.client, "ship").await;
    assert_eq!(delivery.results, expected);

    let reject = Settle::default().nack(Nack::new(&delivery.receipt).dead_letter(true));
    server.client.settle("ship", &reject).await.unwrap();
    let all = DeadLetterFilter::default().subscription("ship");
    let listed = server.client.dead_letters(&all, &Paging::default()).await.unwrap();
    assert_eq!(listed.items[0].results, expected);
    server.client.retry_dead_letters(&all).await.unwrap();
    assert_eq!(one(&server.client, "ship").await.results, expected);
}

async fn each_message_gets_its_own(clients: [&Client; 3]) {
    chain(clients[0], [orders(), orders()], 700).await;
    work(clients[0], "charge", 700, own_number).await;
    work(clients[1], "pack", 700, |_| None).await;
    for delivery in work(clients[2], "ship", 700, |_| None).await {
        let expected = own_number(&delivery).map(|result| ("charge".to_owned(), result));
        assert_eq!(delivery.results, expected.into_iter().collect());
    }
}

#[tokio::test]
async fn each_of_many_messages_gets_its_own_result() {
    each_message_gets_its_own([&Server::start().client; 3]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: scripts/test runs it"]
async fn cluster_results_travel_through_any_node() {
    let cluster = Cluster::start(3).await;
    each_message_gets_its_own([0, 1, 2].map(|node| &cluster.nodes[node].client)).await;
}

#[tokio::test]
async fn a_bad_result_refuses_the_whole_request() {
    let server = Server::in_memory();
    chain(&server.client, [orders(), orders()], 1).await;
    let receipt = one(&server.client, "charge").await.receipt;
    let (long, deep) =
        (json!("x".repeat(16 << 10)).to_string(), "[".repeat(101) + &"]".repeat(101));
    let mut unacked = Settle::default().ack(&receipt);
    unacked.results.insert("other".into(), raw("1"));
    let with = |result: &str| Settle::default().ack_with(&receipt, raw(result));
    for (settle, cause) in [(with(&long), "16384"), (with(&deep), "deep"), (unacked, "in ack")] {
        let error = server.client.settle("charge", &settle).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidArgument && error.detail().contains(cause),
            "{error}"
        );
    }
    assert_eq!(server.client.settle("charge", &with("1")).await.unwrap().applied, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhooks_reply_is_a_result_and_a_dependent_webhook_gets_it() {
    let charge = Receiver::answering(|call| match call.text() {
        "0" => Answer::reply(200, &[], PAYMENT),
        "1" => Answer::reply(200, &[], "thanks"),
        _ => Answer::reply(200, &[], &json!("x".repeat(40 << 10)).to_string()),
    });
    let (ship, server) = (Receiver::start(), Server::in_memory());
    let giver = orders().webhook(charge.settings().keep_result(true));
    let taker = orders().webhook(ship.settings().format(WebhookFormat::Envelope));
    chain(&server.client, [giver, taker], 3).await;
    work(&server.client, "pack", 3, |_| None).await;
    for call in ship.wait(3).await {
        let is_first = call.json()["messages"][0]["payload"] == 0;
        let results = if is_first { format!(r#"{{"charge":{PAYMENT}}}"#) } else { "{}".into() };
        assert!(call.text().contains(&format!(r#""results":{results}"#)), "{}", call.text());
    }
    assert_eq!(charge.calls().len(), 3);
}

#[tokio::test]
async fn consume_gives_and_takes_results_and_rejects_by_a_code() {
    let server = Server::in_memory();
    chain(&server.client, [orders(), orders()], 3).await;
    let script = r#"case $(cat) in 0) echo '{"paid": true}';; 1) echo oops;; *) echo no card >&2; exit 65;; esac"#;
    let flags = ["consume", "charge", "-n", "3", "--result", "--reject-code", "65"];
    server
        .cli(&[&flags[..], &["--", "sh", "-c", script]].concat())
        .failed(1, &["is no result", "now a dead letter"]);
    let dead = server.client.dead_letters(&Default::default(), &Paging::default()).await.unwrap();
    assert_eq!(dead.items.len(), 2);
    assert!(dead.items.iter().any(|it| it.reason == "no card"));

    let taker = ["consume", "pack", "-n", "1", "--", "sh", "-c", r#"echo "$PENSTOCK_RESULTS""#];
    assert_eq!(server.cli(&taker).succeeded().json(), json!({"charge": {"paid": true}}));
}
