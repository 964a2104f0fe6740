//! Short ways to call the HTTP API and to check its refusals.

use bytes::Bytes;
use serde_json::{Value, json};

use crate::harness::{Reply, Server, TOKEN};

impl Server {
    /// A server in memory, with the topic `t` of one partition and its subscription `s`.
    pub async fn with_t() -> Self {
        let server = Self::in_memory();
        server.create_t().await;
        server
    }

    pub async fn create_t(&self) {
        self.send("PUT /v1/topics/t", json!({"partitions": 1})).await.is(201);
        let settings = json!({"topics": ["t"], "ack_timeout": "1h"});
        self.send("PUT /v1/subscriptions/s", settings).await.is(201);
    }

    /// Sends a request such as `GET /v1/topics`, with no body.
    pub async fn ask(&self, line: &str) -> Reply {
        self.send_bytes(line, &[], "").await
    }

    pub async fn send(&self, line: &str, body: Value) -> Reply {
        self.send_bytes(line, &[], body.to_string()).await
    }

    /// Sends JSON, expects success, and returns the reply's JSON.
    pub async fn ok(&self, line: &str, body: Value) -> Value {
        let reply = self.send(line, body).await;
        assert!(reply.status < 300, "{line}: {reply:?}");
        reply.json()
    }

    /// The JSON at a path such as `/v1/topics/t`.
    pub async fn get(&self, path: &str) -> Value {
        self.ask(&format!("GET {path}")).await.is(200).json()
    }

    /// The items of a list's first page.
    pub async fn items(&self, path: &str) -> Vec<Value> {
        self.get(path).await["items"].as_array().unwrap().clone()
    }

    pub async fn send_bytes(
        &self,
        line: &str,
        headers: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> Reply {
        let (method, path) = line.split_once(' ').unwrap();
        let token = format!("Bearer {TOKEN}");
        let headers = [headers, &[("authorization", &token)]].concat();
        self.request_with(method, path, &headers, body).await
    }

    /// The next message of `s`.
    pub async fn pull_one(&self) -> Value {
        let pulled = self.send("POST /v1/subscriptions/s/pull", json!({"max": 1})).await.is(200);
        pulled.json()["messages"].get(0).expect("a message").clone()
    }
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", String::from_utf8_lossy(&self.body));
        self
    }

    /// Checks that it is an error in the API's format, with a phrase in its detail.
    #[track_caller]
    pub fn refused(self, status: u16, phrase: &str) -> Self {
        let reply = self.is(status);
        let code = match status {
            400 | 405 => "invalid_argument",
            401 => "unauthenticated",
            403 => "forbidden",
            404 => "not_found",
            409 => "conflict",
            412 => "precondition_failed",
            413 => "too_large",
            422 => "schema_violation",
            507 => "disk_full",
            _ => unreachable!("no test expects {status}"),
        };
        assert_eq!(reply.header("content-type"), Some("application/problem+json"));
        let problem = reply.json();
        assert_eq!((&problem["status"], &problem["code"]), (&json!(status), &json!(code)));
        let detail = problem["detail"].as_str().unwrap();
        assert!(detail.contains(phrase) && detail.len() < 1500, "no {phrase:?} in: {detail}");
        reply
    }
}
