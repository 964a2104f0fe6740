//! Workers and webhooks that hang, by the hundred. They must not use up what others need.

use serde_json::{Map, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::harness::{BINARY, PATIENCE, Server, TOKEN, eventually, isolated};
use crate::memory_cap::Capped;
use crate::receiver::Receiver;

/// A port whose connections the kernel accepts, and nobody ever reads.
fn silent_endpoint() -> (tokio::net::TcpListener, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(16 << 10).unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    (socket.listen(4096).unwrap(), url)
}

impl Server {
    /// Subscribes webhooks to `t`, and gives them the formats in turn.
    async fn add_webhooks(&self, count: usize, url: &str) {
        let formats = ["raw", "envelope", "cloudevents"].into_iter().cycle();
        let mut subscriptions = Map::new();
        for (n, format) in formats.take(count).enumerate() {
            let webhook = json!({"url": url, "format": format, "check_reachable": false});
            let settings = json!({"topics": ["t"], "ack_timeout": "1h", "webhook": webhook});
            subscriptions.insert(format!("hook-{n}"), settings);
        }
        self.send("POST /v1/apply", json!({"subscriptions": subscriptions})).await.is(200);
    }

    async fn publish_mib(&self) {
        let payload = format!("\"{}\"", "x".repeat((1 << 20) - 2));
        assert_eq!(self.request("POST", "/v1/topics/t/messages", payload).await.status, 200);
    }
}

#[tokio::test]
async fn workers_that_read_nothing_stay_within_the_budget_and_hold_up_no_other_subscription() {
    let server = Capped::start().await;
    server.send("PUT /v1/subscriptions/other", json!({"topics": ["t"]})).await.is(201);
    for _ in 0..80 {
        server.publish_mib().await;
    }
    let body = r#"{"max":10}"#;
    let head = format!("authorization: Bearer {TOKEN}\r\ncontent-length: {}", body.len());
    let pull = format!("POST /v1/subscriptions/s/pull HTTP/1.1\r\n{head}\r\n\r\n{body}");
    let mut workers = Vec::new();
    for _ in 0..300 {
        workers.push(server.send_raw(&pull).await);
    }
    let pulled = server.send("POST /v1/subscriptions/other/pull", json!({"max": 1})).await;
    assert_eq!(pulled.json()["messages"][0]["sequence"], 0);
    for worker in &mut workers {
        assert!(["200", "429"].contains(&worker.status().await.as_str()));
    }
    server.assert_within_budget();
}

/// Waits for a connection on which a request has begun.
async fn next_request(endpoint: &tokio::net::TcpListener) -> tokio::net::TcpStream {
    let next = async {
        let (request, _) = endpoint.accept().await.unwrap();
        request.readable().await.unwrap();
        request
    };
    tokio::time::timeout(PATIENCE, next).await.expect("no request came")
}

/// Reads a request, and returns its body.
async fn body_of(request: tokio::net::TcpStream) -> Vec<u8> {
    let (mut request, mut length) = (BufReader::new(request), 0);
    let mut line = String::new();
    while request.read_line(&mut line).await.unwrap() > 2 {
        length =
            line.strip_prefix("content-length: ").map_or(length, |it| it.trim().parse().unwrap());
        line.clear();
    }
    let mut body = vec![0; length];
    request.read_exact(&mut body).await.unwrap();
    body
}

#[tokio::test]
async fn webhooks_that_read_nothing_hold_no_memory_and_delay_no_other() {
    // More than the kernel takes on behalf of a receiver, and in all several times the budget.
    const PAYLOAD_BYTES: usize = 6 << 20;
    let server = Capped::start_with(&["--max-message", "6MiB"]).await;
    let ((endpoint, url), working) = (silent_endpoint(), Receiver::start());
    server.add_webhooks(45, &url).await;
    let settings = json!({"topics": ["t"], "webhook": {"url": working.url}});
    server.send("PUT /v1/subscriptions/works", settings).await.is(201);
    let payload = String::from_iter((0..PAYLOAD_BYTES / 8 - 1).map(|n| format!("{n:08}")));
    let json = format!("\"{payload}\"");
    assert_eq!(server.request("POST", "/v1/topics/t/messages", json.clone()).await.status, 200);
    let mut requests = Vec::new();
    for _ in 0..45 {
        requests.push(next_request(&endpoint).await);
    }
    assert!(working.wait(1).await[0].text() == json);
    server.assert_within_budget();

    for request in requests.into_iter().take(6) {
        let body: serde_json::Value = serde_json::from_slice(&body_of(request).await).unwrap();
        let places = [&body, &body["messages"][0]["payload"], &body["data"]];
        assert!(places.iter().any(|it| **it == *payload));
    }
}

#[tokio::test]
async fn slow_webhooks_with_a_large_message_each_stay_within_the_budget() {
    let server = Capped::start().await;
    let (endpoint, url) = silent_endpoint();
    for n in 0..150 {
        let webhook = json!({"url": url, "check_reachable": false});
        let types = [format!("type{n}")];
        let settings =
            json!({"topics": ["t"], "event_types": types, "ack_timeout": "1h", "webhook": webhook});
        server.send(&format!("PUT /v1/subscriptions/hook-{n}"), settings).await.is(201);
    }
    let mut requests = Vec::new();
    for n in 0..150 {
        let line = format!("POST /v1/topics/t/messages?event_type=type{n}");
        server.send_bytes(&line, &[("content-type", "image/png")], vec![7; 1 << 20]).await.is(200);
        requests.push(next_request(&endpoint).await);
    }
    server.assert_within_budget();
}

fn with_open_files(limit: u32, folder: &std::path::Path) -> std::process::Command {
    let mut shell = isolated("/bin/sh", folder);
    shell.args(["-c", &format!(r#"ulimit -n {limit} && exec "$0" "$@""#), BINARY]);
    shell
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn webhooks_that_hang_leave_descriptors_for_clients_and_for_a_webhook_that_works() {
    let server = Server::start_by(&["--data", "data"], |folder| with_open_files(1024, folder));
    server.create_t().await;
    let (endpoint, url) = silent_endpoint();
    server.add_webhooks(100, &url).await;
    server.send("POST /v1/topics/t/messages", json!(0)).await.is(200);
    let mut requests = Vec::new();
    for _ in 0..100 {
        requests.push(endpoint.accept().await.unwrap());
    }

    let receiver = Receiver::start();
    let working = json!({"topics": ["t"], "webhook": {"url": receiver.url}});
    server.send("PUT /v1/subscriptions/works", working).await.is(201);
    for n in 1..=30 {
        server.send("POST /v1/topics/t/messages", json!(n)).await.is(200);
    }
    eventually("the working webhook has all", async || receiver.calls().len() == 30).await;
    assert_eq!(server.request("GET", "/readyz", "").await.status, 200);
    let open = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count();
    assert!(open < 300, "{open} files are open");
}

#[tokio::test]
async fn more_webhooks_than_descriptors_take_turns_and_spend_no_attempt_on_the_wait() {
    let server = Server::start_by(&["--memory"], |folder| with_open_files(256, folder));
    server.create_t().await;
    let receiver = Receiver::start();
    server.add_webhooks(300, &receiver.url).await;
    server.send("POST /v1/topics/t/messages", json!(0)).await.is(200);
    eventually("each has been called", async || receiver.calls().len() >= 300).await;
    assert!(receiver.calls().iter().all(|call| call.header("penstock-attempt") == Some("1")));
    eventually("few stay connected", async || receiver.open_connections() <= 256 / 12).await;
}
