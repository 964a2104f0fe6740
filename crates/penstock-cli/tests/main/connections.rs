//! Slow, idle and numerous clients.

use std::time::Duration;

use penstock_client::Action::{Admin, Publish};
use penstock_client::{Message, Rule};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::fixtures::quick;
use crate::harness::{BINARY, Process, Server, TOKEN, eventually, listening};

const HEALTH: &str = "GET /healthz HTTP/1.1\r\nhost: bus\r\n\r\n";

pub struct Peer(TcpStream);

impl Peer {
    /// Everything until the server closes the connection.
    pub async fn rest(mut self) -> String {
        let mut bytes = Vec::new();
        // Closing with bytes unread is a reset, which is an end too.
        let read = tokio::time::timeout(Duration::from_secs(60), self.0.read_to_end(&mut bytes));
        let _ = read.await.expect("the server kept the connection");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The status of the next reply, once it begins.
    pub async fn status(&mut self) -> String {
        let mut start = [0; "HTTP/1.1 200".len()];
        self.0.read_exact(&mut start).await.unwrap();
        String::from_utf8_lossy(&start[9..]).into_owned()
    }
}

impl Server {
    pub async fn send_raw(&self, text: &str) -> Peer {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(16 << 10).unwrap();
        let mut stream = socket.connect(self.address.parse().unwrap()).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        Peer(stream)
    }
}

fn post(path: &str, token: &str, length: usize) -> String {
    format!("POST {path} HTTP/1.1\r\nauthorization: Bearer {token}\r\ncontent-length: {length}\r\n")
}

#[tokio::test]
async fn slow_and_idle_clients_are_closed_and_a_long_poll_is_not() {
    let server = Server::start_with(&["--memory", "--client-timeout", "2s"]);
    let server = server.with_orders(quick()).await;
    let publish = post("/v1/topics/orders/messages", TOKEN, 100_000) + "\r\n[";
    let poll = post("/v1/subscriptions/s/pull", TOKEN, 14) + "\r\n{\"wait\":\"60s\"}";
    let mut polling = server.send_raw(&poll).await;
    let ending = async |text| server.send_raw(text).await.rest().await;
    let trickling = async |text| {
        let mut peer = server.send_raw(text).await;
        eventually("a trickle is cut", async || peer.0.write_all(b" ").await.is_err()).await;
    };
    for _ in 0..2 {
        let (silent, idle, stalled, (), ()) = tokio::join!(
            ending(""),
            ending(HEALTH),
            ending(&publish),
            trickling("GET /healthz HTTP/1.1\r\nslow: "),
            trickling(&publish),
        );
        assert_eq!(silent, "");
        assert!(idle.starts_with("HTTP/1.1 200"), "{idle}");
        assert!(stalled.starts_with("HTTP/1.1 400") && stalled.contains("stalled"), "{stalled}");
    }
    server.cli(&["publish", "orders", "1234567"]).succeeded();
    assert_eq!(polling.status().await, "200");
    assert!(polling.rest().await.contains(r#""payload":1234567"#));
}

#[tokio::test]
async fn a_peer_that_never_reads_is_closed() {
    let server = Server::start_with(&["--memory", "--client-timeout", "2s"]);
    let server = server.with_orders(quick()).await;
    let message = Message::json(&"x".repeat(1_000_000)).unwrap();
    server.client.publish("orders", &message).await.unwrap();
    // The replies are more than the kernel's buffers hold.
    let browse =
        format!("GET /v1/topics/orders/messages HTTP/1.1\r\nauthorization: Bearer {TOKEN}\r\n\r\n");
    let mut peer = server.send_raw(&browse.repeat(100)).await;
    eventually("it is closed", async || peer.0.write_all(b"\r\n").await.is_err()).await;
    assert!(peer.rest().await.len() < 50_000_000);
}

#[tokio::test]
async fn a_token_revoked_while_its_body_arrives_publishes_nothing() {
    let server = Server::in_memory().with_orders(quick()).await;
    let token = server.token([Rule::allow([Publish], ["*"])]).await;
    let head = post("/v1/topics/orders/messages", &token.token, 1);
    let mut peer =
        server.send_raw(&(head + "expect: 100-continue\r\nconnection: close\r\n\r\n")).await;
    assert_eq!(peer.status().await, "100");
    server.client.revoke_token(&token.info.id).await.unwrap();
    peer.0.write_all(b"1").await.unwrap();
    assert!(peer.rest().await.contains("HTTP/1.1 401"));
    assert_eq!(server.stored().await, 0);
}

#[tokio::test]
async fn a_denial_before_or_after_the_body_is_one_event_whatever_the_body_is() {
    let mut server = Server::start().with_orders(quick()).await;
    let mut expected = Vec::new();
    for path in [
        "/v1/topics/orders/messages",
        "/v1/topics/orders/batch",
        "/v1/subscriptions/s/pull",
        "/v1/subscriptions/s/ack",
        "/v1/subscriptions/s/secret/rotate",
    ] {
        let head = |token: &str| {
            post(path, token, 2) + "expect: 100-continue\r\nconnection: close\r\n\r\n"
        };
        let mut expect_event = |token: &str| {
            expected.push(json!([token, format!("POST {path}"), 1]));
        };
        let stranger = server.token([Rule::allow([Publish], ["topic:other"])]).await;
        let mut peer = server.send_raw(&head(&stranger.token)).await;
        assert_eq!(peer.status().await, "403", "{path} asked for the body");
        expect_event(&stranger.info.id);

        for body in [b"{}", b"{x"] {
            let token = server.token([Rule::allow([Admin], ["*"])]).await;
            let mut peer = server.send_raw(&head(&token.token)).await;
            assert_eq!(peer.status().await, "100");
            server.client.revoke_token(&token.info.id).await.unwrap();
            peer.0.write_all(body).await.unwrap();
            let reply = peer.rest().await;
            assert!(reply.contains("HTTP/1.1 401") && reply.contains("revoked"), "{path}: {reply}");
            expect_event(&token.info.id);
        }
    }
    // Stopping stores any repeats that are held back.
    server.terminate().succeeded();
    server.restart();
    let events = server.request("GET", "/v1/events?type=access_denied", "").await.json();
    let details = events["items"].as_array().unwrap().iter().map(|event| &event["detail"]);
    let found = details.map(|detail| json!([detail["token"], detail["request"], detail["count"]]));
    assert_eq!(Vec::from_iter(found), expected);
}

#[tokio::test]
async fn a_connection_over_the_cap_is_told_so_until_one_closes() {
    let server =
        Server::start_with(&["--memory", "--max-connections", "2", "--client-timeout", "5m"]);
    let mut held = [server.send_raw(HEALTH).await, server.send_raw(HEALTH).await];
    assert_eq!([held[0].status().await, held[1].status().await], ["200", "200"]);
    let refused = server.request("GET", "/v1/topics", "").await;
    assert_eq!((refused.status, refused.header("retry-after")), (429, Some("1")));
    assert_eq!(refused.json()["detail"], "the server is at its limit of 2 connections");
    drop(held);
    let served = async || server.request("GET", "/v1/topics", "").await.status == 200;
    eventually("there is room again", served).await;
}

#[cfg(target_os = "linux")]
#[test]
fn the_soft_limit_on_open_files_is_raised_and_the_cap_fits_under_it() {
    let folder = tempfile::TempDir::new().unwrap();
    let script = r#"ulimit -Sn 100; ulimit -Hn 600; exec "$0" serve --memory --listen 127.0.0.1:0"#;
    let mut shell = std::process::Command::new("/bin/sh");
    shell.args(["-c", script, BINARY]).env_clear().current_dir(&folder);
    let (process, _) = listening(Process::spawn(&mut shell)).unwrap();
    assert!(
        process.stderr().contains("600 open files leaves room for 300"),
        "{}",
        process.stderr()
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_connection_for_each_publish_leaves_memory_and_descriptors_flat() {
    let server = Server::in_memory().with_orders(quick()).await;
    let publish = post("/v1/topics/orders/messages", TOKEN, 1) + "\r\n1";
    let publish_many = async |count| {
        for _ in 0..count {
            assert_eq!(server.send_raw(&publish).await.status().await, "200");
        }
    };
    let proc = format!("/proc/{}", server.pid());
    let descriptors = || std::fs::read_dir(format!("{proc}/fd")).unwrap().count();
    let resident_kib = || server.memory_kib("RssAnon");
    let open_before = descriptors();
    publish_many(500).await;
    let resident_before = resident_kib();
    publish_many(2500).await;
    eventually("its descriptors are closed", async || descriptors() <= open_before).await;
    // Keeping even one 8 KiB buffer of each connection would take 20 MiB.
    assert!(resident_kib() < resident_before + (12 << 10), "{resident_before} {}", resident_kib());
    assert_eq!(server.stored().await, 3000);
}
