//! `traceparent`, `tracestate` and `baggage`, by each way in and each way out.

use penstock_client::{Message, WebhookFormat};
use serde_json::{Value, json};

use crate::fixtures::quick;
use crate::harness::{Process, Server};
use crate::receiver::Receiver;

const PUBLISH: &str = "POST /v1/topics/t/messages";
const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const LATER: &str = "01-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01-more";
const STATE: &str = r#"a="1",b=2"#;
const BAGGAGE: &str = "user=Zo%C3%AB;p, tier=gold";

fn context(message: &Value) -> Value {
    json!([message["traceparent"], message["tracestate"], message["baggage"]])
}

fn traced() -> Message {
    Message::json(&1).unwrap().traceparent(PARENT).tracestate(STATE).baggage(BAGGAGE)
}

#[tokio::test]
async fn the_context_outlasts_a_restart_a_dead_letter_a_redirect_and_an_export() {
    let mut server = Server::start();
    server.create_t().await;
    server.client.publish("t", &traced().header("h", "1")).await.unwrap();
    server.restart();
    let whole = json!([PARENT, STATE, BAGGAGE]);
    let delivery = server.pull_one().await;
    assert_eq!((context(&delivery), &delivery["headers"]), (whole.clone(), &json!({"h": "1"})));

    let nack = json!({"nack": [{"receipt": delivery["receipt"], "dead_letter": true}]});
    server.ok("POST /v1/subscriptions/s/ack", nack).await;
    assert_eq!(context(&server.items("/v1/dead-letters").await[0]["message"]), whole);
    server.ok("POST /v1/dead-letters/redirect", json!({"subscription": "s", "to": "t"})).await;
    let exported = server.cli(&["tail", "t", "--no-follow", "--json"]).succeeded().stdout;
    server.cli_with_input(&["publish", "t", "--messages"], exported).succeeded();
    let stored = server.items("/v1/topics/t/messages").await;
    assert_eq!(Vec::from_iter(stored.iter().map(context)), vec![whole; 4]);
}

#[tokio::test]
async fn headers_give_the_context_and_what_is_malformed_is_left_out() {
    let server = Server::with_t().await;
    let long = format!("a=1,b={},c=3", "x".repeat(9000));
    for (headers, kept) in [
        (
            [("traceparent", LATER), ("tracestate", "a=1"), ("tracestate", "b=2")],
            json!([LATER, "a=1,b=2", null]),
        ),
        (
            [("traceparent", "junk"), ("tracestate", "a=1"), ("baggage", "b=2,c=é")],
            json!([null, null, "b=2"]),
        ),
        (
            [("traceparent", PARENT), ("tracestate", ""), ("baggage", &long)],
            json!([PARENT, null, "a=1,c=3"]),
        ),
    ] {
        server.send_bytes(PUBLISH, &headers, "1").await.is(200);
        let delivery = server.pull_one().await;
        assert_eq!((context(&delivery), &delivery["headers"]), (kept, &json!({})));
    }
    assert_eq!(server.items("/v1/topics/t/messages").await[0]["trace_id"], LATER[3..35]);
}

#[tokio::test]
async fn an_event_with_its_own_parent_does_not_take_the_state_of_the_request() {
    let server = Server::with_t().await;
    let headers = [
        ("content-type", "application/cloudevents+json"),
        ("traceparent", PARENT),
        ("tracestate", STATE),
        ("baggage", BAGGAGE),
    ];
    for (id, parent, state, kept) in [
        ("1", None, None, json!([PARENT, STATE, BAGGAGE])),
        ("2", Some(LATER), None, json!([LATER, null, BAGGAGE])),
        ("3", Some(LATER), Some("own=1"), json!([LATER, "own=1", BAGGAGE])),
    ] {
        let event = json!({"specversion": "1.0", "id": id, "source": "/", "type": "t",
            "traceparent": parent, "tracestate": state});
        server.send_bytes(PUBLISH, &headers, event.to_string()).await.is(200);
        assert_eq!(context(&server.pull_one().await), kept);
    }
}

#[tokio::test]
async fn the_command_line_takes_the_context_from_its_environment_and_gives_it_to_commands() {
    let server = Server::with_t().await;
    let variables = [("TRACEPARENT", PARENT), ("TRACESTATE", STATE), ("BAGGAGE", BAGGAGE)];
    let run = |args: &[&str]| Process::spawn(server.command(args).envs(variables)).finish();
    run(&["publish", "t", "1"]).succeeded();
    let own = json!({"payload": 2, "traceparent": LATER}).to_string();
    run(&["publish", "t", "--messages", &own]).succeeded();
    let echo = r#"echo "$TRACEPARENT ${TRACESTATE-none} ${BAGGAGE-none}""#;
    let printed = run(&["consume", "s", "--count", "2", "--", "sh", "-c", echo]).succeeded().stdout;
    assert_eq!(printed, format!("{PARENT} {STATE} {BAGGAGE}\n{LATER} none none\n"));
}

#[tokio::test]
async fn a_webhook_gets_the_context_in_headers_of_a_bounded_size() {
    let entries =
        |count| Vec::from_iter((0..count).map(|n| format!("k{n:03}={:058}", 0))).join(",");
    for format in [WebhookFormat::Raw, WebhookFormat::Envelope, WebhookFormat::CloudEvents] {
        let hook = Receiver::start();
        let settings = quick().webhook(hook.settings().format(format));
        let server = Server::in_memory().with_orders(settings).await;
        let message = traced().tracestate(entries(30)).baggage(entries(100));
        server.client.publish("orders", &message).await.unwrap();
        let call = hook.wait(1).await.remove(0);
        assert_eq!(call.header("traceparent"), Some(PARENT));
        assert_eq!(call.header("tracestate"), Some(&*entries(8)));
        assert_eq!(call.header("baggage"), Some(&*entries(64)));
        let in_body = match format {
            WebhookFormat::Raw => continue,
            WebhookFormat::Envelope => context(&call.json()["messages"][0]),
            _ => context(&call.json()),
        };
        assert_eq!(in_body, json!([PARENT, entries(30), entries(100)]));
    }
}
