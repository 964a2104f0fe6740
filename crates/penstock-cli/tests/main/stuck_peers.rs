//! Workers and webhooks that hang, by the hundred. They must not use up what others need.

use serde_json::{Map, json};

use crate::harness::{BINARY, Server, TOKEN, eventually, isolated};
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

#[tokio::test]
async fn one_large_message_for_many_webhooks_that_hang_is_in_memory_once() {
    let server = Capped::start().await;
    let (endpoint, url) = silent_endpoint();
    server.add_webhooks(120, &url).await;
    server.publish_mib().await;
    let mut requests = Vec::new();
    for _ in 0..120 {
        let (request, _) = endpoint.accept().await.unwrap();
        request.readable().await.unwrap();
        requests.push(request);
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
