//! A batch that is refused because of one entry says which.

use penstock_client::{Error, Message};
use serde_json::{Value, json};

use crate::harness::Server;

const BATCH: &str = "POST /v1/topics/t/batch";

#[tokio::test]
async fn every_fault_of_one_message_has_its_index() {
    let server = Server::with_t().await;
    server.ok("PATCH /v1/topics/t", json!({"schema": {"type": "number"}})).await;
    for (bad, status) in [
        (json!({"payload": "text"}), 422),
        (json!({"payload": "x".repeat(1 << 20)}), 413),
        (json!({"payload": 1, "key": ""}), 400),
        (json!({"payload": 1, "key": 7}), 400),
        (json!({"payload": 1, "kye": "k"}), 400),
        (json!({"payload": 1, "ttl": "soon"}), 400),
        (json!({"payload": 1, "deliver_at": "9000-01-01T00:00:00Z"}), 400),
        (json!({"payload_base64": "!"}), 400),
        (Value::Null, 400),
    ] {
        let batch = json!({"messages": [{"payload": 0}, {"payload": 1}, bad, {"payload": 3}]});
        let problem = server.send(BATCH, batch).await.is(status).json();
        assert_eq!(problem["index"], 2, "{problem}");
    }
    let events = [("content-type", "application/cloudevents-batch+json")];
    let good = json!({"specversion": "1.0", "id": "1", "source": "/", "type": "t", "data": 1});
    let body = json!([good, {}]).to_string();
    let reply = server.send_bytes("POST /v1/topics/t/messages", &events, body).await;
    assert_eq!(reply.is(400).json()["index"], 1);

    for (line, body) in [
        (BATCH, r#"{"messages": [{"payload": 1}, {"pay"#),
        (BATCH, r#"{"messages": [], "more": 1}"#),
        ("POST /v1/topics/t/messages", r#""text""#),
    ] {
        let problem = server.send_bytes(line, &[], body).await.json();
        assert!(problem["detail"].is_string() && problem.get("index").is_none(), "{problem}");
    }
}

#[tokio::test]
async fn every_fault_of_one_ack_or_nack_has_its_list_and_index() {
    let server = Server::with_t().await;
    let nack = |bad: Value| json!({"nack": [{"receipt": "a"}, bad]});
    let deep = (0..101).fold(json!(1), |inner, _| json!([inner]));
    for (body, place) in [
        (json!({"ack": ["a", null]}), "ack[1]"),
        (json!({"ack": ["a", "b"], "results": {"b": deep}}), "ack[1]"),
        (json!({"ack": ["a", 7]}), "ack[1]"),
        (json!({"ack": ["b", "a"], "results": {"a": "x".repeat(20_000)}}), "ack[1]"),
        (json!({"release": ["a", {}]}), "release[1]"),
        (nack(json!({"receipt": "b", "delay": "200years"})), "nack[1]"),
        (nack(json!({"reason": "no receipt"})), "nack[1]"),
    ] {
        let problem = server.send("POST /v1/subscriptions/s/ack", body).await.is(400).json();
        assert_eq!(problem["index"], 1, "{problem}");
        assert!(problem["detail"].as_str().unwrap().starts_with(place), "{problem}");
    }
}

#[tokio::test]
async fn the_client_counts_from_the_start_of_the_callers_list() {
    let server = Server::with_t().await;
    let mut messages = vec![Message::json(&1).unwrap(); 10_003];
    messages[10_002].key = Some(String::new());
    let partly = server.client.publish_all("t", &messages).await.unwrap_err();
    assert_eq!(partly.error.index(), Some(10_002));
    assert_eq!(Error::from(partly).index(), Some(10_002));
    let error = server.client.publish_batch("t", &messages[10_000..]).await.unwrap_err();
    assert_eq!(error.index(), Some(2));
    assert_eq!(server.client.publish("t", &messages[10_002]).await.unwrap_err().index(), None);
}
