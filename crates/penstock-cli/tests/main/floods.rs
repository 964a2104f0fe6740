//! Floods of dead letters and of large messages, under a small budget.

use futures_util::future::join_all;
use serde_json::{Map, Value, json};

use crate::harness::{Server, eventually};
use crate::memory_cap::Capped;

impl Server {
    async fn dead_letters_in_all(&self) -> u64 {
        let subscriptions = self.items("/v1/subscriptions?limit=1000").await;
        subscriptions.iter().map(|it| it["stats"]["dead_letters"].as_u64().unwrap()).sum()
    }

    /// Publishes a message to the topic `other`, pulls it and acks it.
    async fn round_trip_elsewhere(&self) {
        self.ok("POST /v1/topics/other/messages", json!(0)).await;
        let pulled = self.ok("POST /v1/subscriptions/other/pull", json!({"wait": "20s"})).await;
        let ack = json!({"ack": [pulled["messages"][0]["receipt"]]});
        assert_eq!(self.ok("POST /v1/subscriptions/other/ack", ack).await["stale"], json!([]));
    }
}

#[tokio::test]
async fn messages_that_expire_for_many_subscriptions_keep_to_the_budget_and_let_acks_pass() {
    const SUBSCRIPTIONS: u64 = 130;
    const MESSAGES: u64 = 1024;
    let mut server = Capped::start().await;
    let flooded = (0..SUBSCRIPTIONS).map(|n| (format!("s{n}"), json!({"topics": ["flood"]})));
    let mut subscriptions = Map::from_iter(flooded);
    subscriptions.insert("other".into(), json!({"topics": ["other"]}));
    let topics = json!({"flood": {"partitions": 1}, "other": {}});
    server.ok("POST /v1/apply", json!({"topics": topics, "subscriptions": subscriptions})).await;
    let messages = Value::from_iter((0..MESSAGES).map(|n| json!({"payload": n, "ttl": "1s"})));
    server.ok("POST /v1/topics/flood/batch", json!({"messages": messages})).await;

    for _ in 0..2 {
        let before = server.dead_letters_in_all().await;
        eventually("they begin to expire", async || server.dead_letters_in_all().await > before)
            .await;
        for _ in 0..3 {
            server.round_trip_elsewhere().await;
        }
        // An ack waits for a step of the flood, and not for the whole of it.
        assert!(server.dead_letters_in_all().await < SUBSCRIPTIONS * MESSAGES / 2);
        server.crash_and_restart();
    }
    let mut made = 0;
    while made < SUBSCRIPTIONS * MESSAGES {
        eventually("more expire", async || server.dead_letters_in_all().await > made).await;
        made = server.dead_letters_in_all().await;
    }
    assert_eq!(made, SUBSCRIPTIONS * MESSAGES);
    server.assert_within_budget();
}

#[tokio::test]
async fn a_full_load_of_large_messages_keeps_to_the_budget() {
    const CLIENTS: usize = 24;
    const EACH: usize = 8;
    let server = Capped::start().await;
    let publish = async |_| {
        let mut stored = 0;
        while stored < EACH {
            let headers = [("content-type", "image/png")];
            let reply =
                server.send_bytes("POST /v1/topics/t/messages", &headers, vec![7; 1 << 20]).await;
            assert!([200, 429].contains(&reply.status), "{}", reply.json());
            stored += usize::from(reply.status == 200);
        }
    };
    let work = async |_| {
        let mut done = 0;
        while done < EACH {
            let pull = json!({"max": EACH - done, "wait": "20s"});
            let reply = server.send("POST /v1/subscriptions/s/pull", pull).await;
            if reply.status != 429 {
                let messages = reply.json()["messages"].take();
                let receipts =
                    Vec::from_iter(messages.as_array().unwrap().iter().map(|it| &it["receipt"]));
                done += receipts.len();
                server.ok("POST /v1/subscriptions/s/ack", json!({"ack": receipts})).await;
            }
        }
    };
    tokio::join!(join_all((0..CLIENTS).map(publish)), join_all((0..CLIENTS).map(work)));
    server.assert_within_budget();
}
