//! Short forms of the requests that tests of several nodes make. None is ever retried.

use serde_json::{Value, json};

use crate::harness::{Server, eventually};

pub fn numbers(messages: &[Value]) -> Vec<u64> {
    messages.iter().map(|message| message["payload"].as_u64().unwrap()).collect()
}

pub fn sorted(mut numbers: Vec<u64>) -> Vec<u64> {
    numbers.sort_unstable();
    numbers
}

impl Server {
    /// Subscribes to the topic `t`.
    pub async fn subscribe(&self, name: &str, mut settings: Value) {
        settings["topics"] = json!(["t"]);
        self.ok(&format!("PUT /v1/subscriptions/{name}"), settings).await;
    }

    /// Publishes numbers to the topic `t`, each with a key of its own, and returns the results.
    pub async fn publish_keyed(&self, numbers: std::ops::Range<u64>) -> Vec<Value> {
        let message =
            |n: u64| json!({"payload": n, "key": format!("k{n}"), "idempotency_key": "i"});
        let batch = json!({"messages": Vec::from_iter(numbers.map(message))});
        self.ok("POST /v1/topics/t/batch", batch).await["results"].as_array().unwrap().clone()
    }

    pub async fn pull_now(&self, name: &str, most: usize) -> Vec<Value> {
        let pull = json!({"max": most, "wait": "0s"});
        let reply = self.ok(&format!("POST /v1/subscriptions/{name}/pull"), pull).await;
        reply["messages"].as_array().unwrap().clone()
    }

    /// Leases exactly `count` messages.
    pub async fn lease(&self, name: &str, count: usize) -> Vec<Value> {
        let mut leased = Vec::new();
        eventually(&format!("{name} delivers {count} messages"), async || {
            leased.extend(self.pull_now(name, count - leased.len()).await);
            leased.len() == count
        })
        .await;
        leased
    }

    pub async fn ack(&self, name: &str, messages: &[Value]) {
        let acks = Vec::from_iter(messages.iter().map(|message| &message["receipt"]));
        self.settle(name, json!({"ack": acks}), messages.len()).await;
    }

    /// Makes dead letters of them.
    pub async fn reject(&self, name: &str, messages: &[Value]) {
        let nack =
            |it: &Value| json!({"receipt": it["receipt"], "reason": "no", "dead_letter": true});
        let nacks = Vec::from_iter(messages.iter().map(nack));
        self.settle(name, json!({"nack": nacks}), messages.len()).await;
    }

    async fn settle(&self, name: &str, body: Value, count: usize) {
        let settled = self.ok(&format!("POST /v1/subscriptions/{name}/ack"), body).await;
        assert_eq!(settled, json!({"applied": count, "stale": []}));
    }

    pub async fn stats(&self, name: &str) -> Value {
        self.get(&format!("/v1/subscriptions/{name}")).await["stats"].take()
    }

    /// How many partitions each node owns, oldest node first, or `None` while one has no owner.
    pub async fn spread(&self) -> Option<Vec<usize>> {
        let cluster = self.get("/v1/cluster").await;
        let count = |node: &Value| {
            let topics = node["owns"].as_array().unwrap().iter();
            topics.map(|topic| topic["partitions"].as_array().unwrap().len()).sum()
        };
        let counts = cluster["nodes"].as_array().unwrap().iter().map(count);
        (cluster["unowned"] == json!([])).then(|| counts.collect())
    }

    pub async fn wait_for_spread(&self, counts: &[usize]) {
        let what = format!("the partitions are spread as {counts:?}");
        eventually(&what, async || self.spread().await.as_deref() == Some(counts)).await;
    }
}
