//! CloudEvents in, by each mode of the HTTP binding, and out again by webhook.

use penstock_client::WebhookFormat;
use serde_json::{Value, json};

use crate::fixtures::quick;
use crate::harness::{Reply, Server, TOKEN};
use crate::receiver::Receiver;

const PATH: &str = "/v1/topics/orders/messages";
const STRUCTURED: (&str, &str) = ("content-type", "Application/CloudEvents+JSON; charset=utf-8");
const BATCH: (&str, &str) = ("content-type", "application/cloudevents-batch+json");
const TIME: &str = "2026-01-02T03:04:05.678+01:00";

async fn post(server: &Server, query: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    let authorization = format!("Bearer {TOKEN}");
    let headers = [headers, &[("authorization", &authorization)]].concat();
    server.request_with("POST", &format!("{PATH}{query}"), &headers, body.to_owned()).await
}

async fn binary(server: &Server, id: &str, more: &[(&str, &str)], body: &str) -> Reply {
    let required = [
        ("ce-specversion", "1.0"),
        ("ce-id", id),
        ("ce-source", "/shop"),
        ("ce-type", "paid"),
        ("ce-time", TIME),
    ];
    post(server, "", &[&required, more].concat(), body).await
}

fn event(id: &str, more: Value) -> Value {
    let mut event =
        json!({"specversion": "1.0", "id": id, "source": "/shop", "type": "paid", "time": TIME});
    event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    event
}

async fn structured(server: &Server, event: &Value) -> Reply {
    post(server, "", &[STRUCTURED], &event.to_string()).await
}

async fn pushing() -> (Receiver, Server) {
    let hook = Receiver::start();
    let settings = quick().webhook(hook.settings().format(WebhookFormat::CloudEvents));
    (hook, Server::in_memory().with_orders(settings).await)
}

/// What the webhook got for a publish that has just been answered.
async fn pushed(hook: &Receiver, number: usize, reply: Reply) -> Value {
    assert_eq!(reply.status, 200, "{reply:?}");
    hook.wait(number + 1).await[number].json()
}

#[tokio::test]
async fn each_mode_gives_the_same_message_with_the_data_byte_for_byte() {
    const DATA: &str = r#"{"z": 9007199254740993,  "a": 1.10}"#;
    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let server = Server::in_memory().with_orders(quick()).await;
    let more = json!({"partitionkey": "k", "subject": "7", "count": 5, "traceparent": PARENT,
        "unset": null, "data": "DATA"});
    let text = |id| event(id, more.clone()).to_string().replace(r#""DATA""#, DATA);
    let headers = [
        ("ce-partitionkey", "k"),
        ("Ce-Subject", "7"),
        ("ce-count", "5"),
        ("ce-traceparent", PARENT),
    ];
    assert_eq!(binary(&server, "0", &headers, DATA).await.json()["sequence"], 0);
    assert_eq!(post(&server, "", &[STRUCTURED], &text("1")).await.json()["sequence"], 1);
    let batch = format!("\u{feff}[{}, {}]", text("2"), text("3"));
    assert_eq!(post(&server, "", &[BATCH], &batch).await.json()["results"][1]["sequence"], 3);
    assert_eq!(post(&server, "", &[BATCH], "[]").await.json(), json!({"results": []}));

    for (id, delivery) in server.take(4).await.into_iter().enumerate() {
        let message = delivery.message;
        assert_eq!(
            (message.payload(), &*message.content_type),
            (DATA.as_bytes(), "application/json")
        );
        assert_eq!(
            (message.key.as_deref(), message.event_type.as_deref()),
            (Some("k"), Some("paid"))
        );
        assert_eq!(message.traceparent.as_deref(), Some(PARENT));
        let kept = json!({"ce-specversion": "1.0", "ce-id": id.to_string(), "ce-source": "/shop",
            "ce-time": TIME, "ce-subject": "7", "ce-count": "5", "ce-traceparent": PARENT});
        assert_eq!(json!(message.headers), kept);
    }
}

#[tokio::test]
async fn attributes_are_equal_after_a_round_trip_whether_or_not_the_sender_encodes_them() {
    let (hook, server) = pushing().await;
    let meant = |id| {
        let more = json!({"share": "100%", "subject": "a b", "partitionkey": "€", "data": 1,
            "datacontenttype": "application/json"});
        event(id, more)
    };
    let plain = [("ce-share", "100%"), ("ce-subject", "a b"), ("ce-partitionkey", "€")];
    let encoded =
        [("ce-share", "100%25"), ("ce-subject", "a%20b"), ("ce-partitionkey", "%E2%82%AC")];
    assert_eq!(pushed(&hook, 0, binary(&server, "a", &plain, "1").await).await, meant("a"));
    assert_eq!(pushed(&hook, 1, binary(&server, "b", &encoded, "1").await).await, meant("b"));
    assert_eq!(pushed(&hook, 2, structured(&server, &meant("c")).await).await, meant("c"));
}

#[tokio::test]
async fn every_kind_of_data_and_none_is_equal_after_a_round_trip() {
    let (hook, server) = pushing().await;
    let kinds = [
        json!({"datacontenttype": "application/json", "data": null}),
        json!({"datacontenttype": "application/vnd.shop+json", "data": "{\"a\": 1}"}),
        json!({"datacontenttype": "text/plain; charset=utf-8", "data": "a \"€\"\n"}),
        json!({"datacontenttype": "application/xml", "data": "<a b=\"c\"/>"}),
        json!({"datacontenttype": "image/png", "data_base64": "AP8="}),
        json!({"datacontenttype": "application/json"}),
        json!({}),
    ];
    for (number, more) in kinds.iter().enumerate() {
        let sent = event(&number.to_string(), more.clone());
        assert_eq!(pushed(&hook, number, structured(&server, &sent).await).await, sent);
    }
    let json_type = [("content-type", "application/json")];
    let empty = pushed(&hook, 7, binary(&server, "empty", &json_type, "").await).await;
    assert_eq!(empty, event("empty", kinds[5].clone()));
    let untyped = pushed(&hook, 8, binary(&server, "untyped", &[], "hi").await).await;
    let opaque = json!({"datacontenttype": "application/octet-stream", "data_base64": "aGk="});
    assert_eq!(untyped, event("untyped", opaque));
}

#[tokio::test]
async fn source_and_id_together_make_a_duplicate_in_any_mode() {
    let server = Server::in_memory().with_orders(quick()).await;
    let first = binary(&server, "17", &[], "1").await.json();
    let again = structured(&server, &event("17", json!({}))).await.json();
    assert_eq!((&again["id"], &again["duplicate"]), (&first["id"], &json!(true)));
    let long = "7".repeat(2000);
    for (source, id) in [("/shop1", "7"), ("/till", "17"), ("/shop", &long)] {
        let reply = structured(&server, &event(id, json!({"source": source}))).await;
        assert_eq!(reply.json()["duplicate"], false, "{reply:?}");
    }
}

#[tokio::test]
async fn the_query_fills_in_a_key_but_may_not_contradict_one() {
    let server = Server::in_memory().with_orders(quick()).await;
    let send = async |more| {
        post(&server, "?key=q&ttl=1h", &[STRUCTURED], &event("1", more).to_string()).await
    };
    let refused = send(json!({"partitionkey": "k"})).await.json();
    assert!(refused["detail"].as_str().unwrap().contains("query's key"), "{refused}");
    assert_eq!(send(json!({})).await.status, 200);
    let message = server.take(1).await.remove(0).message;
    assert_eq!((message.key.as_deref(), message.expires_at.is_some()), (Some("q"), true));
}

#[tokio::test]
async fn an_invalid_event_is_named_and_stores_nothing_of_its_batch() {
    let server = Server::in_memory().with_orders(quick()).await;
    let assert_refused = |reply: Reply, status, phrase: &str| {
        let detail = reply.json()["detail"].as_str().unwrap_or_default().to_owned();
        assert!(reply.status == status && detail.contains(phrase), "{phrase}: {reply:?}");
    };
    for (more, phrase) in [
        (json!({"source": null}), r#""source" is missing"#),
        (json!({"id": ""}), r#""id" is empty"#),
        (json!({"id": 7}), "must be a string"),
        (json!({"specversion": "0.3"}), "must be 1.0"),
        (json!({"time": "2026-01-02"}), "RFC 3339"),
        (json!({"myField": "x"}), r#""myField" is not a name"#),
        (json!({"extra": {"a": 1}}), "an integer or a boolean"),
        (json!({"data": 1, "data_base64": "AA=="}), "data or data_base64"),
        (json!({"data_base64": "!"}), "data_base64"),
        (json!({"datacontenttype": "text/plain", "data": {}}), "must be a string"),
    ] {
        let bad = event("1", more);
        assert_refused(structured(&server, &bad).await, 400, phrase);
        let batch = json!([event("0", json!({})), bad]).to_string();
        assert_refused(post(&server, "", &[BATCH], &batch).await, 400, "messages[1]");
    }
    assert_refused(post(&server, "", &[("ce-id", "1")], "1").await, 400, "is missing");
    assert_refused(binary(&server, "1", &[("ce-id", "2")], "1").await, 400, "given twice");
    assert_refused(binary(&server, "%C0%A0", &[], "1").await, 400, "not UTF-8");
    assert_refused(post(&server, "", &[BATCH], "{}").await, 400, "an array of CloudEvents");
    assert_refused(
        post(&server, "", &[BATCH], &json!(vec![0; 10_001]).to_string()).await,
        413,
        "10000",
    );
    let large = event("1", json!({"data": "x".repeat(1 << 20)}));
    assert_refused(structured(&server, &large).await, 413, "the payload");
    assert_eq!(server.stored().await, 0);
}

#[tokio::test]
async fn data_of_any_json_type_is_json_but_a_plain_publish_of_that_type_is_not() {
    let (hook, server) = pushing().await;
    let meant = |id| event(id, json!({"datacontenttype": "text/json", "data": {"n": 1}}));
    let typed = [("content-type", "text/json")];
    assert_eq!(pushed(&hook, 0, structured(&server, &meant("a")).await).await, meant("a"));
    let reply = binary(&server, "b", &typed, r#"{"n": 1}"#).await;
    assert_eq!(pushed(&hook, 1, reply).await, meant("b"));
    let plain = pushed(&hook, 2, post(&server, "", &typed, "1").await).await;
    assert_eq!(plain["data_base64"], "MQ==");

    let exported = server.cli(&["tail", "orders", "--no-follow", "--json"]).succeeded().stdout;
    server.cli_with_input(&["publish", "orders", "--messages"], exported).succeeded();
    let stored = server.items("/v1/topics/orders/messages").await;
    assert_eq!(stored.iter().filter(|it| it["payload"]["n"] == 1).count(), 4);
}

#[tokio::test]
async fn an_event_of_64_kib_passes_whatever_its_attributes_hold() {
    let (hook, server) = pushing().await;
    let mut sent = event("1", json!({"note": "\u{0}\n", "count": "4294967296", "subject": ""}));
    sent["subject"] = "x".repeat((64 << 10) - sent.to_string().len()).into();
    let as_number = sent.to_string().replace(r#""4294967296""#, "4294967296");
    assert_eq!(pushed(&hook, 0, post(&server, "", &[STRUCTURED], &as_number).await).await, sent);
    let long = "x".repeat(60_000);
    let reply = binary(&server, "2", &[("ce-subject", &long)], "").await;
    assert_eq!(pushed(&hook, 1, reply).await["subject"], long);
    sent["more"] = "x".repeat(100).into();
    structured(&server, &sent).await.refused(400, "over 64 KiB");
}

#[tokio::test]
async fn attributes_too_long_for_a_variable_do_not_stop_a_command() {
    let server = Server::in_memory().with_orders(quick()).await;
    structured(&server, &event("1", json!({"note": "\u{0}".repeat(60_000)}))).await.is(200);
    let echo = "echo $PENSTOCK_HEADER_CE_ID ${PENSTOCK_HEADERS-unset}";
    let ended = server.cli(&["consume", "s", "--count", "1", "--", "sh", "-c", echo]).succeeded();
    assert_eq!(ended.stdout, "1 unset\n");
}

#[tokio::test]
async fn the_handshake_allows_its_origin_with_no_token_and_says_nothing_of_the_topic() {
    let server = Server::in_memory();
    let origin = [("webhook-request-origin", "events.example.test")];
    let reply = server.request_with("OPTIONS", &format!("{PATH}?key=k"), &origin, "").await.is(200);
    assert_eq!(reply.header("webhook-allowed-origin"), Some("events.example.test"));
    assert_eq!(reply.header("webhook-allowed-rate"), Some("*"));
    assert_eq!(
        reply.header("allow"),
        server.request("PUT", PATH, "").await.is(405).header("allow")
    );
    let plain = server.request_with("OPTIONS", PATH, &[], "").await.is(200);
    assert_eq!(plain.header("webhook-allowed-origin"), None);
}
