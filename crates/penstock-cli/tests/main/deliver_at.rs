//! `deliver_at`, and delays that would outlast a `ttl`.

use std::time::Duration;

use penstock_client::{Message, Timestamp};
use serde_json::json;

use crate::fixtures::{payloads, quick};
use crate::harness::Server;

const PUBLISH: &str = "POST /v1/topics/orders/messages";
const BATCH: &str = "POST /v1/topics/orders/batch";

async fn publish_by_every_way(server: &Server, time: Timestamp) {
    server.ok(&format!("{PUBLISH}?deliver_at={time}"), json!(1)).await;
    server.ok(BATCH, json!({"messages": [{"payload": 2, "deliver_at": time}]})).await;
    server.client.publish("orders", &Message::json(&3).unwrap().deliver_at(time)).await.unwrap();
    server.cli(&["publish", "orders", "4", "--deliver-at", &time.to_string()]).succeeded();
    let event = r#"{"specversion": "1.0", "id": "@", "source": "s", "type": "t", "data": 5}"#;
    let line = format!("{PUBLISH}?deliver_at={time}");
    let headers = [("content-type", "application/cloudevents+json")];
    server.send_bytes(&line, &headers, event.replace('@', &time.to_string())).await.is(200);
}

#[tokio::test]
async fn a_message_waits_for_its_time_and_a_past_time_means_now() {
    let server = Server::in_memory().with_orders(quick()).await;
    publish_by_every_way(&server, Timestamp::now() + Duration::from_secs(3600)).await;
    assert!(server.pull_now("s", 10).await.is_empty());
    publish_by_every_way(&server, Timestamp::UNIX_EPOCH).await;
    server.take(5).await;

    let due = Timestamp::now() + Duration::from_millis(500);
    server.client.publish("orders", &Message::json(&6).unwrap().deliver_at(due)).await.unwrap();
    assert_eq!(payloads(&server.take(1).await), ["6"]);
    assert!(Timestamp::now() >= due);
}

#[tokio::test]
async fn times_that_cannot_be_kept_are_refused_and_nothing_is_stored() {
    let server = Server::in_memory().with_orders(quick()).await;
    let soon = (Timestamp::now() + Duration::from_secs(3600)).to_string();
    for (fields, phrase) in [
        (&[("deliver_at", &*soon), ("delay", "0s")][..], "not both"),
        (&[("deliver_at", &soon), ("key", "k")], "deliver_at cannot go with a key"),
        (&[("deliver_at", &soon), ("ttl", "59m")], "ttl of 59m would run out"),
        (&[("delay", "2h"), ("ttl", "1h")], "ttl of 1h would run out"),
        (&[("delay", "1h"), ("ttl", "1h")], "ttl of 1h would run out"),
        (&[("deliver_at", "9999-01-01T00:00:00Z")], "over 100 years"),
        (&[("deliver_at", "2030-01-01T09:00")], "deliver_at"),
    ] {
        let query = Vec::from_iter(fields.iter().map(|(name, value)| format!("{name}={value}")));
        server.send(&format!("{PUBLISH}?{}", query.join("&")), json!(1)).await.refused(400, phrase);
        let mut bad = json!({"payload": 2});
        fields.iter().for_each(|(name, value)| bad[name] = json!(value));
        let reply = server.send(BATCH, json!({"messages": [{"payload": 1}, bad]})).await;
        reply.refused(400, phrase).refused(400, "messages[1]");
    }
    server.cli(&["publish", "orders", "1", "--deliver-at", "2h"]).failed(2, &["--delay"]);
    server.cli(&["publish", "orders", "1", "--delay", "2h", "--ttl", "1h"]).failed(2, &["ttl"]);
    assert_eq!(server.stored().await, 0);
}
