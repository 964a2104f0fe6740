//! What a webhook's receiver gets.

use std::time::Duration;

use penstock::Options;
use penstock_client::{
    Category, DeadLetter, DeadLetterFilter, ErrorKind, Message, Paging, Rotation, StoredMessage,
    TlsVersion, TopicSettings, WebhookFormat, WebhookSettings,
};
use rustls::version::{TLS12, TLS13};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::fixtures::quick;
use crate::harness::{Server, eventually};
use crate::receiver::{Answer, Identity, Receiver};

const AWKWARD: &str = "{\"z\": 9007199254740993,\n \"a\": 1.10, \"s\": \"\u{2028}🙂\"}";
const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00";

fn awkward() -> Message {
    Message::raw_json(&RawValue::from_string(AWKWARD.to_owned()).unwrap())
}

async fn pushing(webhook: WebhookSettings) -> Server {
    Server::in_memory().with_orders(quick().webhook(webhook)).await
}

async fn publish(server: &Server, message: Message) -> String {
    server.client.publish("orders", &message).await.unwrap().id
}

async fn processed(server: &Server, count: u64) {
    let stats = async || server.client.subscription("s").await.unwrap().stats;
    eventually("the acks are counted", async || stats().await.processed == count).await;
}

async fn dead_letter(server: &Server) -> DeadLetter<StoredMessage> {
    let (all, paging) = (DeadLetterFilter::default(), Paging::default());
    let first = async || server.client.dead_letters(&all, &paging).await.unwrap().items.pop();
    eventually("a dead letter", async || first().await.is_some()).await;
    first().await.unwrap()
}

#[tokio::test]
async fn every_format_keeps_the_payloads_bytes_and_verifies_with_the_official_library() {
    for (format, content_type, before) in [
        (WebhookFormat::Raw, "application/json", ""),
        (WebhookFormat::Envelope, "application/json", "\"payload\":"),
        (WebhookFormat::CloudEvents, "application/cloudevents+json", "\"data\":"),
    ] {
        let hook = Receiver::answering(|call| if call.number == 0 { 500 } else { 200 }.into());
        let server = pushing(hook.settings().format(format)).await;
        let (id, secret) = (publish(&server, awkward()).await, server.client.secret("s").await);
        for (call, attempt) in hook.wait(2).await.iter().zip(["1", "2"]) {
            assert!(call.is_signed_by(secret.as_ref().unwrap()), "{call:?}");
            assert!(call.text().contains(&format!("{before}{AWKWARD}")), "{}", call.text());
            assert!(format != WebhookFormat::Raw || call.text() == AWKWARD);
            assert_eq!(call.header("webhook-id"), Some(&*id));
            assert_eq!(call.header("penstock-attempt"), Some(attempt));
            assert_eq!(call.header("content-type"), Some(content_type));
        }
        processed(&server, 1).await;
    }
}

#[tokio::test]
async fn a_raw_request_has_the_metadata_percent_encoded() {
    let hook = Receiver::start();
    let webhook = WebhookSettings::new(format!("{}?to=a%20b", hook.url)).header("X-Team", "a b");
    let server = pushing(webhook).await;
    let mut message = Message::bytes(vec![0, 255], "image/png").unwrap().key("100% €+");
    message.traceparent = Some(TRACEPARENT.to_owned());
    let message = message.event_type("order.paid").header("Note", " a\r\nHost: b");
    let partition = server.client.publish("orders", &message).await.unwrap().partition;
    let call = hook.wait(1).await.remove(0);
    assert_eq!((&*call.line, &*call.body), ("POST /hook?to=a%20b HTTP/1.1", &[0, 255][..]));
    for (name, value) in [
        ("host", &*hook.address.to_string()),
        ("content-type", "image/png"),
        ("x-team", "a b"),
        ("traceparent", TRACEPARENT),
        ("penstock-topic", "orders"),
        ("penstock-key", "100%25%20%E2%82%AC%2B"),
        ("penstock-event-type", "order.paid"),
        ("penstock-partition", &partition.to_string()),
        ("penstock-sequence", "0"),
        ("penstock-header-note", "%20a%0D%0AHost:%20b"),
    ] {
        assert_eq!(call.header(name), Some(value), "{name}");
    }

    let id = publish(&server, Message::bytes("", "text/plain").unwrap()).await;
    let stored = server.request("GET", &format!("/v1/messages/{id}"), "").await.json();
    let bare = hook.wait(2).await.remove(1);
    let traceparent = bare.header("traceparent").unwrap();
    assert_eq!((traceparent.len(), &stored["trace_id"]), (55, &json!(traceparent[3..35])));
    assert_eq!((bare.header("penstock-key"), bare.text()), (None, ""));
}

#[tokio::test]
async fn an_envelope_holds_a_batch_under_an_id_of_its_own() {
    let hook = Receiver::start();
    let server = pushing(hook.settings().format(WebhookFormat::Envelope).batch(10)).await;
    let mut ids = server.publish_numbers(100, None).await;
    ids.push(publish(&server, Message::bytes(vec![255], "image/png").unwrap()).await);
    processed(&server, 101).await;
    let (secret, calls) = (server.client.secret("s").await.unwrap(), hook.calls());
    let mut seen = Vec::new();
    for call in &calls {
        let messages = call.json()["messages"].as_array().unwrap().clone();
        let has_own_id = ids.iter().all(|id| call.header("webhook-id") != Some(id));
        assert!(call.is_signed_by(&secret) && messages.len() <= 10);
        assert_eq!(has_own_id, messages.len() > 1);
        seen.extend(messages);
    }
    assert!(calls.len() < 101 && seen.len() == 101);
    assert!(ids.iter().all(|id| seen.iter().any(|message| message["id"] == *id)));
    let binary = seen.iter().find(|message| message["payload_base64"] == "/w==").unwrap();
    assert_eq!((&binary["attempt"], &binary["replay"]), (&json!(1), &json!(false)));
    assert_eq!(binary.get("receipt"), None);
}

#[tokio::test]
async fn a_cloudevent_takes_valid_attributes_from_headers_and_stays_valid() {
    let hook = Receiver::start();
    let server = pushing(hook.settings().format(WebhookFormat::CloudEvents)).await;
    let with = |message: Message, headers: &[(&str, &str)]| {
        headers.iter().fold(message, |message, (name, value)| message.header(*name, *value))
    };
    let time = "2020-01-02T03:04:05+01:00";
    let valid = [("ce-id", "7"), ("CE-Source", "/shop"), ("ce-time", time), ("ce-n", "100% \"€\"")];
    publish(&server, with(Message::json(&1).unwrap().key("k").event_type("paid"), &valid)).await;
    let expected = json!({"specversion": "1.0", "id": "7", "source": "/shop", "type": "paid",
        "time": time, "n": "100% \"€\"", "partitionkey": "k",
        "datacontenttype": "application/json", "data": 1});
    assert_eq!(hook.wait(1).await[0].json(), expected);

    let invalid = [
        ("ce-id", ""),
        ("ce-time", "2020-01-02 03:04Z"),
        ("ce-specversion", "0.3"),
        ("ce-data", "x"),
        ("ce-data_base64", "x"),
        ("ce-a-b", "x"),
        ("region", "eu"),
    ];
    let id = publish(&server, with(Message::bytes("hi", "text/plain").unwrap(), &invalid)).await;
    let stored = server.request("GET", &format!("/v1/messages/{id}"), "").await.json();
    let expected = json!({"specversion": "1.0", "id": id, "source": "/topics/orders",
        "type": "penstock.message", "time": stored["published_at"],
        "datacontenttype": "text/plain", "data_base64": "aGk="});
    assert_eq!(hook.wait(2).await[1].json(), expected);
}

#[tokio::test]
async fn header_values_and_both_secrets_survive_a_put_back_and_a_restart() {
    let hook = Receiver::start();
    let settings = quick().webhook(hook.settings().header("Authorization", "Bearer hunter2"));
    let mut server = Server::start().with_orders(settings).await;
    let old = server.client.secret("s").await.unwrap();
    let new = server.client.rotate_secret("s", &Rotation::default()).await.unwrap();
    let mut read = server.request("GET", "/v1/subscriptions/s", "").await.json();
    assert_eq!(read["webhook"]["headers"], json!({"Authorization": "[redacted]"}));
    read["webhook"]["format"] = Value::from("envelope");
    assert_eq!(server.request("PUT", "/v1/subscriptions/s", read.to_string()).await.status, 200);
    server.restart();

    publish(&server, awkward()).await;
    let call = hook.wait(1).await.remove(0);
    assert_eq!(call.header("authorization"), Some("Bearer hunter2"));
    assert!(call.is_signed_by(&old) && call.is_signed_by(&new));

    let at_once = Rotation::default().overlap(Duration::ZERO);
    let newest = server.client.rotate_secret("s", &at_once).await.unwrap();
    publish(&server, awkward()).await;
    let call = hook.wait(2).await.remove(1);
    assert_eq!([&old, &new, &newest].map(|it| call.is_signed_by(it)), [false, false, true]);
}

#[tokio::test]
async fn the_connection_made_on_saving_outlasts_other_changes_and_delivers() {
    let hook = Receiver::start();
    let server = pushing(hook.settings()).await;
    eventually("it connects", async || hook.connections() == 1).await;
    server.client.pause("s").await.unwrap();
    server.client.resume("s").await.unwrap();
    server.client.rotate_secret("s", &Rotation::default()).await.unwrap();
    server.client.patch_subscription("s", &json!({"max_in_flight": 9}), false).await.unwrap();
    assert!(hook.calls().is_empty());
    server.publish_numbers(1, None).await;
    processed(&server, 1).await;
    assert_eq!(hook.connections(), 1);

    hook.close_connections();
    server.publish_numbers(50, Some("k")).await;
    processed(&server, 51).await;
    assert!(hook.connections() < 25, "connections are not used again");
    assert_eq!(server.client.subscription("s").await.unwrap().stats.failed, 0);
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_its_dead_letter_shows_where_to() {
    let hook = Receiver::answering(|_| Answer::reply(308, &[("location", "/hook/")], ""));
    let server = pushing(hook.settings()).await;
    publish(&server, awkward()).await;
    let entry = dead_letter(&server).await;
    assert_eq!(entry.reason, "HTTP 308: the redirect to /hook/ is not followed.");
    assert_eq!((entry.category, entry.message.payload()), (Category::Http3xx, AWKWARD.as_bytes()));
    assert!(hook.calls().iter().all(|call| call.line == "POST /hook HTTP/1.1"));
}

#[tokio::test]
async fn an_endless_reply_holds_nothing_up_and_its_first_kib_is_the_reason() {
    let hook = Receiver::answering(|call| {
        let status = if call.text() == "0" { 500 } else { 200 };
        Answer::SendWithoutEnd(format!("HTTP/1.1 {status} \r\n\r\n"))
    });
    let server = pushing(hook.settings()).await;
    server.publish_numbers(2, None).await;
    assert_eq!(dead_letter(&server).await.reason, format!("HTTP 500: {}", "x".repeat(1024)));
    processed(&server, 1).await;
    eventually("it hangs up", async || hook.open_connections() == 0).await;
}

#[tokio::test]
async fn a_receiver_that_hangs_up_costs_attempts() {
    let hook = Receiver::answering(|_| Answer::SendAndClose(String::new()));
    let server = pushing(hook.settings()).await;
    publish(&server, awkward()).await;
    let entry = dead_letter(&server).await;
    assert_eq!((entry.category, entry.failure_count), (Category::Connection, 3));
}

#[tokio::test]
async fn tls_delivers_by_name_with_a_private_authority_and_any_of_the_pins() {
    let (identity, other) = (Identity::new("localhost"), Identity::new("localhost"));
    for (version, min_tls) in [(&TLS13, TlsVersion::Tls13), (&TLS12, TlsVersion::Tls12)] {
        let hook = Receiver::with_tls(&identity, version);
        let webhook = WebhookSettings::new(hook.url.replace("127.0.0.1", "localhost"));
        let webhook = webhook.ca_pem(format!("{}{}", other.ca_pem, identity.ca_pem));
        let server = pushing(webhook.pin(&other.pin).pin(&identity.pin).min_tls(min_tls)).await;
        // Enough at once to need more connections, which resume the first one's session.
        server.publish_numbers(20, None).await;
        processed(&server, 20).await;
        assert!(hook.calls()[0].is_signed_by(&server.client.secret("s").await.unwrap()));
    }
}

#[tokio::test]
async fn a_server_that_fails_a_tls_check_is_refused_on_saving_and_is_sent_nothing() {
    let (own, other) = (Identity::new("127.0.0.1"), Identity::new("localhost"));
    for (identity, version, ca_pem, pin, cause) in [
        (&own, &TLS13, &own.ca_pem, &other.pin, "is not in pins"),
        (&own, &TLS13, &other.ca_pem, &own.pin, "invalid peer certificate"),
        (&other, &TLS13, &other.ca_pem, &other.pin, "not valid for name"),
        (&own, &TLS12, &own.ca_pem, &own.pin, "min_tls"),
    ] {
        let hook = Receiver::with_tls(identity, version);
        let webhook = hook.settings().ca_pem(ca_pem).pin(pin).breaker(false);
        let server = pushing(webhook.clone().check_reachable(false)).await;
        let checked = quick().webhook(webhook);
        let refusal = server.client.create_subscription("checked", &checked).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::EndpointUnreachable);
        assert!(refusal.detail().contains(cause), "{refusal}");
        publish(&server, awkward()).await;
        let reason = dead_letter(&server).await.reason;
        assert!(reason.contains(cause) && hook.calls().is_empty(), "{reason}");
    }
}

#[tokio::test]
async fn loopback_is_refused_by_address_or_by_name_unless_a_range_allows_it() {
    let (hook, strict) = (Receiver::start(), Options::default().allow_loopback_webhooks(false));
    let urls = ["127.0.0.1", "[::ffff:127.0.0.1]", "localhost"];
    let urls = urls.map(|host| hook.url.replace("127.0.0.1", host));
    let bus = strict.clone().in_memory().await.unwrap();
    bus.put_topic("orders", TopicSettings::default()).await.unwrap();
    let unchecked = quick().webhook(hook.settings().check_reachable(false));
    let each = |url| [quick().webhook(WebhookSettings::new(url)), quick().notify_url(url)];
    for settings in urls.iter().flat_map(each).chain([unchecked]) {
        let refusal = bus.put_subscription("s", settings).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidArgument);
        assert!(refusal.detail().contains("--webhook-allow"), "{refusal}");
    }
    assert_eq!(hook.connections(), 0);

    let bus = strict.webhook_allow("127.0.0.1/32").in_memory().await.unwrap();
    bus.put_topic("orders", TopicSettings::default()).await.unwrap();
    bus.put_subscription("s", quick().webhook(WebhookSettings::new(&urls[2]))).await.unwrap();
    bus.publish("orders", awkward()).await.unwrap();
    assert_eq!(hook.wait(1).await[0].text(), AWKWARD);
}

#[tokio::test]
async fn a_stored_target_that_is_no_longer_allowed_loads_and_is_refused_when_connecting() {
    let (hook, folder) = (Receiver::start(), tempfile::TempDir::new().unwrap());
    let bus = Options::default().open(folder.path()).await.unwrap();
    bus.put_topic("orders", TopicSettings::default()).await.unwrap();
    for (name, host) in [("address", "127.0.0.1"), ("name", "localhost")] {
        let webhook = WebhookSettings::new(hook.url.replace("127.0.0.1", host));
        let settings = quick().webhook(webhook.check_reachable(false).breaker(false));
        bus.put_subscription(name, settings).await.unwrap();
    }
    bus.close().await.unwrap();

    let bus = Options::default().allow_loopback_webhooks(false).open(folder.path()).await.unwrap();
    bus.publish("orders", awkward()).await.unwrap();
    let (all, paging) = (DeadLetterFilter::default(), Paging::default());
    let entries = async || bus.dead_letters(&all, &paging).await.unwrap().items;
    eventually("two dead letters", async || entries().await.len() == 2).await;
    assert!(entries().await.iter().all(|entry| entry.reason.contains("--webhook-allow")));
    assert_eq!(hook.connections(), 0);
    bus.close().await.unwrap();
}
