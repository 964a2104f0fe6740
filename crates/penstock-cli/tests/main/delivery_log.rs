//! The delivery log, and test requests.

use std::collections::BTreeSet;
use std::time::Duration;

use penstock_client::{
    Attempt, AttemptFilter, Erase, ErrorKind, Message, Paging, RawJson, TopicSettings,
    WebhookFormat, WebhookSettings, WebhookTest,
};
use serde_json::json;

use crate::fixtures::quick;
use crate::harness::{Server, eventually};
use crate::outages::{gated, pushing};
use crate::postgres::Cluster;
use crate::receiver::{Answer, Receiver};

const DAY: Duration = Duration::from_secs(86_400);

impl Server {
    /// Reads every page, a few at a time.
    async fn attempts(&self, filter: &AttemptFilter) -> Vec<Attempt> {
        let (mut all, mut paging) = (Vec::new(), Paging::default().limit(37));
        loop {
            let page = self.client.attempts("s", filter, &paging).await.unwrap();
            all.extend(page.items);
            let Some(next) = page.next else { return all };
            paging.cursor = Some(next);
        }
    }

    async fn until_attempts(&self, count: usize) -> Vec<Attempt> {
        let mut all = Vec::new();
        eventually(&format!("{count} attempts"), async || {
            all = self.attempts(&AttemptFilter::default()).await;
            all.len() == count
        })
        .await;
        all
    }
}

fn echoing() -> Receiver {
    Receiver::answering(|call| Answer::reply(200, &[], &format!("got {}", call.text())))
}

#[tokio::test]
async fn every_kind_of_attempt_is_logged_and_outlives_a_restart() {
    let receiver = Receiver::answering(|call| match call.number {
        0 => Answer::reply(429, &[], "slow \u{1b}[2J down"),
        1 => Answer::SendAndClose("nonsense\r\n\r\n".into()),
        2 => Answer::reply(500, &[], &"é".repeat(2000)),
        _ => Answer::reply(201, &[], "thanks"),
    });
    let mut server = Server::start().with_orders(pushing(receiver.settings().log(DAY))).await;
    let message = Message::json(&1).unwrap().key("k").event_type("order.placed");
    let id = server.client.publish("orders", &message).await.unwrap().id;
    server.stats_when("s", |it| it.processed == 1).await;
    server.terminate().succeeded();
    server.restart();

    let all = server.attempts(&AttemptFilter::default()).await;
    let seen =
        Vec::from_iter(all.iter().map(|it| (it.attempt, it.ok, it.status, it.error.is_some())));
    let expected = [
        (3, true, Some(201), false),
        (2, false, Some(500), true),
        (1, false, None, true),
        (1, false, Some(429), true),
    ];
    assert_eq!(seen, expected);
    assert_eq!([&all[1].reply, &all[2].reply], [&Some("é".repeat(512)), &None]);
    let labels = |it: &Attempt| (it.message_id.clone(), it.key.clone(), it.event_type.clone());
    assert!(
        all.iter()
            .all(|it| labels(it) == (id.clone(), message.key.clone(), message.event_type.clone()))
    );
    let shown = server.cli(&["sub", "attempts", "s", "--failed"]).succeeded().stdout;
    assert!(shown.lines().count() == 4 && shown.contains(r"slow \u001b[2J"), "{shown}");
}

#[tokio::test]
async fn a_log_is_narrowed_and_paged_with_a_line_for_each_message_of_a_batch() {
    let receiver = Receiver::answering(|call| if call.number == 0 { 422 } else { 200 }.into());
    let webhook = receiver.settings().log(DAY).format(WebhookFormat::Envelope).batch(50);
    let server = Server::in_memory().with_orders(pushing(webhook)).await;
    let ids = server.publish_numbers(600, None).await;
    let failed = server.stats_when("s", |it| it.processed == 600).await.failed as usize;
    let all = server.until_attempts(600 + failed).await;
    assert!(all.is_sorted_by(|a, b| a.at >= b.at));
    let filter = AttemptFilter::default;
    let acked = server.attempts(&filter().ok(true)).await;
    assert_eq!(
        BTreeSet::from_iter(acked.iter().map(|it| &it.message_id)),
        BTreeSet::from_iter(&ids)
    );
    let refused = server.attempts(&filter().ok(false)).await;
    assert_eq!(refused.len(), failed);
    assert_eq!(server.attempts(&filter().message(&refused[0].message_id)).await.len(), 2);
    let middle = all[300].at;
    let halves = [
        server.attempts(&filter().since(middle)).await,
        server.attempts(&filter().until(middle)).await,
    ];
    assert_eq!(halves.concat(), all);
    for query in ["message=nonsense", "cursor=x", "ok=maybe", "limit=0"] {
        let reply =
            server.request("GET", &format!("/v1/subscriptions/s/attempts?{query}"), "").await;
        assert_eq!(reply.status, 400, "{query}");
    }
}

#[tokio::test]
async fn an_ack_does_not_wait_for_the_reply_that_is_logged() {
    let head = "HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\nso far";
    let receiver = Receiver::answering(move |_| Answer::Send(head.into()));
    let server = Server::in_memory().with_orders(pushing(receiver.settings().log(DAY))).await;
    // If each ack waited out the second that a body gets, these would take too long.
    server.publish_numbers(100, Some("k")).await;
    assert!(
        server.until_attempts(100).await.iter().all(|it| it.reply.as_deref() == Some("so far"))
    );
}

#[tokio::test]
async fn attempts_expire_and_are_not_inherited_by_name() {
    let receiver = echoing();
    let settings = |kept| pushing(receiver.settings().log(kept));
    let server = Server::in_memory().with_orders(settings(DAY)).await;
    server.publish_numbers(3, None).await;
    server.until_attempts(3).await;
    server.client.put_subscription("s", &settings(Duration::from_secs(1)), false).await.unwrap();
    server.until_attempts(0).await;
    server.client.put_subscription("s", &settings(DAY), false).await.unwrap();
    server.client.delete_subscription("s", false).await.unwrap();
    server.client.create_subscription("s", &settings(DAY)).await.unwrap();
    assert_eq!(server.attempts(&AttemptFilter::default()).await, []);
}

#[tokio::test]
async fn an_erase_takes_its_messages_out_of_the_log_even_while_they_are_in_flight() {
    let (receiver, (hanging, gate)) = (echoing(), gated());
    let server = Server::in_memory().with_orders(pushing(receiver.settings().log(DAY))).await;
    server.publish_numbers(2, Some("forget me")).await;
    let kept = server.publish_numbers(3, Some("stays")).await;
    server.until_attempts(5).await;
    server
        .client
        .put_subscription("s", &pushing(hanging.settings().log(DAY)), false)
        .await
        .unwrap();
    let shut = std::mem::ManuallyDrop::new(gate.write());
    server.publish_numbers(1, Some("forget me")).await;
    hanging.wait(1).await;
    server.client.erase("orders", &Erase::default().key("forget me")).await.unwrap();
    server.client.erase("orders", &Erase::default().ids([&kept[1]])).await.unwrap();
    drop(std::mem::ManuallyDrop::into_inner(shut));
    let left = server.until_attempts(3).await;
    let left = Vec::from_iter(left.iter().map(|it| (it.key.as_deref(), it.reply.as_deref())));
    assert_eq!(
        left,
        [(None, None), (Some("stays"), Some("got 2")), (Some("stays"), Some("got 0"))]
    );
}

#[tokio::test]
async fn a_test_request_is_signed_in_the_webhooks_format_and_stores_no_message() {
    let receiver = echoing();
    let server =
        Server::in_memory().with_orders(pushing(receiver.settings().log(DAY).rate(0.001))).await;
    server.client.pause("s").await.unwrap();
    let test =
        WebhookTest::default().event_type("ping").payload(RawJson::from_text("[1,  2]").unwrap());
    let attempt = server.client.test_webhook("s", &test).await.unwrap();
    assert_eq!(
        (attempt.ok, attempt.test, attempt.reply.as_deref()),
        (true, true, Some("got [1,  2]"))
    );
    let call = &receiver.calls()[0];
    assert!(call.is_signed_by(&server.client.secret("s").await.unwrap()));
    let headers = ["webhook-id", "penstock-event-type", "penstock-test"]
        .map(|name| call.header(name).unwrap());
    assert_eq!(headers, [&attempt.message_id, "ping", "true"]);
    assert_eq!((server.until_attempts(1).await, server.stored().await), (vec![attempt], 0));

    server.cli(&["sub", "update", "s", "--webhook-format", "cloudevents"]).succeeded();
    assert!(server.cli(&["sub", "test", "s"]).succeeded().stdout.contains("200"));
    let event = receiver.calls()[1].json();
    assert_eq!((&event["type"], &event["data"]), (&json!("penstock.test"), &json!({"test": true})));
    drop(receiver);
    server.cli(&["sub", "test", "s"]).failed(1, &["cannot connect"]);
    for (body, status) in [
        (r#"{"paylod": 1}"#.to_owned(), 400),
        (json!({"payload": "x".repeat(70_000)}).to_string(), 413),
    ] {
        assert_eq!(server.request("POST", "/v1/subscriptions/s/test", body).await.status, status);
    }
    server.client.put_subscription("s", &quick(), false).await.unwrap();
    assert_eq!(
        server.client.test_webhook("s", &test).await.unwrap_err().kind(),
        ErrorKind::Conflict
    );
}

#[tokio::test]
async fn an_endpoint_gets_only_the_headers_that_are_forwarded_in_every_format() {
    let server = Server::in_memory();
    server.client.create_topic("orders", &TopicSettings::default()).await.unwrap();
    let formats = [WebhookFormat::Raw, WebhookFormat::Envelope, WebhookFormat::CloudEvents];
    let receivers = formats.map(|_| Receiver::start());
    for (format, receiver) in formats.into_iter().zip(&receivers) {
        let webhook =
            WebhookSettings::new(&receiver.url).format(format).forward_headers(["CE-Subject"]);
        server.client.create_subscription(&format.to_string(), &pushing(webhook)).await.unwrap();
    }
    let mut message =
        Message::json(&1).unwrap().header("ce-subject", "shown").header("ce-cost", "hidden");
    message.baggage = Some("user=hidden".into());
    server.client.publish("orders", &message.header("tenant", "hidden")).await.unwrap();
    for receiver in &receivers {
        let call = receiver.wait(1).await.remove(0);
        let all = format!("{:?} {}", call.headers, call.text());
        assert!(all.contains("shown") && !all.contains("hidden"), "{all}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_node_of_a_cluster_lists_the_attempts_of_all_in_one_order() {
    let (cluster, receiver) = (Cluster::start(3).await, echoing());
    let first = &cluster.nodes[0];
    first.client.create_topic("orders", &TopicSettings::default().partitions(6)).await.unwrap();
    cluster.settled().await;
    first.client.create_subscription("s", &pushing(receiver.settings().log(DAY))).await.unwrap();
    let keyed = |number: u32| Message::json(&number).unwrap().key((number % 30).to_string());
    first.client.publish_all("orders", &Vec::from_iter((0..300).map(keyed))).await.unwrap();
    first.stats_when("s", |it| it.processed == 300).await;
    cluster.nodes[1].client.erase("orders", &Erase::default().key("7")).await.unwrap();
    let all = first.attempts(&AttemptFilter::default()).await;
    assert!(all.len() == 290 && all.is_sorted_by(|a, b| a.at >= b.at));
    assert_eq!(cluster.nodes[2].attempts(&AttemptFilter::default()).await, all);
}
