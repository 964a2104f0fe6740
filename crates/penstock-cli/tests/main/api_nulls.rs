//! JSON as other languages write it: `null` for what is unset, and text cut inside a character.

use serde_json::{Value, json};

use crate::harness::Server;
use crate::receiver::Receiver;

const ACK: &str = "POST /v1/subscriptions/s/ack";
const APPLY: &str = "POST /v1/apply";

/// An object with these members, and `null` for every other that the document gives its schema.
async fn nulls(server: &Server, schema: &str, mut given: Value) -> Value {
    let document = server.get("/openapi.json").await;
    for field in document["components"]["schemas"][schema]["properties"].as_object().unwrap().keys()
    {
        given.as_object_mut().unwrap().entry(field).or_insert(Value::Null);
    }
    given
}

async fn receipt(server: &Server) -> Value {
    server.ok("POST /v1/topics/t/messages", json!(1)).await;
    server.pull_one().await["receipt"].take()
}

#[tokio::test]
async fn settings_of_nulls_are_the_defaults() {
    let server = Server::in_memory();
    let hook = Receiver::start();
    let webhook = json!({"url": hook.url});
    let brief = json!({"topics": ["t"], "webhook": webhook});
    let mut wordy = nulls(&server, "SubscriptionSettings", brief.clone()).await;
    wordy["webhook"] = nulls(&server, "WebhookSettingsInput", webhook).await;
    wordy["retry"] = nulls(&server, "RetrySettingsInput", json!({})).await;
    wordy["dead_letter"] = nulls(&server, "DeadLetterSettingsInput", json!({})).await;
    let topic = nulls(&server, "TopicSettings", json!({})).await;
    server.ok("PUT /v1/topics/t", topic.clone()).await;
    server.ok("PUT /v1/subscriptions/s", wordy.clone()).await;
    let exported = server.get("/v1/export").await;

    server.ok(APPLY, json!({"topics": {"t": {}}, "subscriptions": {"s": brief}})).await;
    assert_eq!(server.get("/v1/export").await, exported);
    let manifest = json!({"topics": {"t": topic}, "subscriptions": {"s": wordy}});
    server.ok(APPLY, nulls(&server, "Manifest", manifest).await).await;
    assert_eq!(server.get("/v1/export").await, exported);
}

#[tokio::test]
async fn every_optional_field_of_an_action_may_be_null() {
    let server = Server::with_t().await;
    let message = nulls(&server, "BatchMessage", json!({"payload_base64": "AP8="})).await;
    server.ok("POST /v1/topics/t/batch", json!({"messages": [message]})).await;
    let pull = nulls(&server, "Pull", json!({})).await;
    let delivery = server.ok("POST /v1/subscriptions/s/pull", pull).await["messages"][0].take();
    assert_eq!(delivery["payload_base64"], "AP8=");
    let nack = nulls(&server, "Nack", json!({"receipt": delivery["receipt"]})).await;
    let settle = nulls(&server, "Settle", json!({"nack": [nack]})).await;
    assert_eq!(server.ok(ACK, settle).await["applied"], 1);
    assert_eq!(server.ok(ACK, nulls(&server, "Settle", json!({})).await).await["applied"], 0);

    server.ok("PATCH /v1/subscriptions/s", json!({"replay_rate": 1})).await;
    let rules = json!([{"effect": "allow", "actions": ["read"], "resources": ["*"]}]);
    let replay = json!({"subscription": "s", "from": "2020-01-01T00:00:00Z", "rate": 1});
    for (path, schema, given) in [
        ("subscriptions/s/skip", "Skip", json!({"key": "k"})),
        ("subscriptions/s/resend", "Resend", json!({"ids": [delivery["id"]]})),
        ("subscriptions/s/secret/rotate", "Rotation", json!({})),
        ("topics/t/erase", "Erase", json!({"key": "k"})),
        ("dead-letters/retry", "Retry", json!({"subscription": "s"})),
        ("dead-letters/discard", "DeadLetterFilter", json!({"subscription": "s"})),
        ("dead-letters/redirect", "Redirect", json!({"subscription": "s", "to": "t"})),
        ("replays", "Replay", replay),
        ("tokens", "TokenSettings", json!({"name": "n", "rules": rules})),
    ] {
        server.ok(&format!("POST /v1/{path}"), nulls(&server, schema, given).await).await;
    }
}

#[tokio::test]
async fn a_null_never_widens_a_deletion_or_a_right_and_hides_no_mistake() {
    let server = Server::with_t().await;
    let before = server.get("/v1/export").await;
    let pruning = |topics: Value, subscriptions: Value| -> Value {
        json!({"topics": topics, "subscriptions": subscriptions, "prune": true, "force": true})
    };
    let token = |actions: Value, resources: Value| {
        let rule = json!({"effect": "allow", "actions": actions, "resources": resources});
        json!({"name": "n", "rules": [rule]})
    };
    for (line, body, phrase) in [
        (APPLY, pruning(json!({"t": {}}), Value::Null), "subscriptions cannot be null"),
        (APPLY, pruning(Value::Null, json!({})), "topics cannot be null"),
        (APPLY, json!({"sources": null, "prune": true}), "sources cannot be null"),
        (APPLY, pruning(json!({"t": null}), json!({})), "topics.t"),
        (APPLY, pruning(json!({}), json!({"s": null})), "subscriptions.s"),
        ("POST /v1/subscriptions/s/skip", nulls(&server, "Skip", json!({})).await, "exactly one"),
        ("POST /v1/topics/t/erase", nulls(&server, "Erase", json!({})).await, "exactly one"),
        (
            "POST /v1/dead-letters/discard",
            nulls(&server, "DeadLetterFilter", json!({})).await,
            "ids",
        ),
        ("POST /v1/tokens", json!({"name": "n", "rules": null}), "rules"),
        ("POST /v1/tokens", token(Value::Null, json!(["*"])), "actions"),
        ("POST /v1/tokens", token(json!(["read"]), Value::Null), "resources"),
        ("PUT /v1/subscriptions/s", json!({"topics": null}), "topics"),
        ("PUT /v1/subscriptions/s", json!({"topics": ["t"], "after": [null]}), "after[0]"),
        ("PUT /v1/topics/t", json!({"retension": null}), "retension"),
        (ACK, json!({"nak": null}), "nak"),
    ] {
        server.send(line, body).await.refused(400, phrase);
    }
    assert_eq!(server.get("/v1/export").await, before);
}

#[tokio::test]
async fn a_reason_cut_inside_a_character_is_mended_and_the_acks_beside_it_count() {
    let server = Server::with_t().await;
    for (number, (cut, mended)) in [
        (br"no \ud83d".as_slice(), "no \u{fffd}"),
        (br"\ude00 \ud83d\n\ud83d\ude00".as_slice(), "\u{fffd} \u{fffd}\n😀"),
        (b"no \xf0\x9f".as_slice(), "no \u{fffd}"),
    ]
    .into_iter()
    .enumerate()
    {
        let (acked, nacked) = (receipt(&server).await, receipt(&server).await);
        let start = format!(
            r#"{{"ack":[{acked}],"extend":null,"nack":[{{"receipt":{nacked},"dead_letter":true,"reason":""#
        );
        let reply = server.send_bytes(ACK, &[], [start.as_bytes(), cut, b"\"}]}"].concat()).await;
        assert_eq!(reply.is(200).json()["applied"], 2);
        assert_eq!(server.items("/v1/dead-letters").await[number]["reason"], mended);
    }
    let keyed = r#"{"messages": [{"payload": 1, "key": "\ud83d"}]}"#;
    server.send_bytes("POST /v1/topics/t/batch", &[], keyed).await.refused(400, "messages[0].key");
}
