use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::{HttpNetwork, Network, Node, NodeAddress};
use crate::placement::Unanswered;

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

/// Takes one connection, gives these replies in turn, and hangs up.
async fn peer(replies: &'static [&'static str]) -> NodeAddress {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        drop(listener);
        for reply in replies {
            while stream.read_u8().await.ok()? != b'!' {}
            stream.write_all(reply.as_bytes()).await.unwrap();
        }
        Some(())
    });
    NodeAddress { address, pin: None }
}

#[tokio::test]
async fn a_call_is_said_not_to_have_run_only_when_that_is_certain() {
    let peers = HttpNetwork::new(Node::new("127.0.0.1:1"));
    let call = async |to: &NodeAddress| peers.call(to, "pass", b"!".to_vec()).await;
    let full = peer(&["HTTP/1.1 429 Too Many Requests\r\ncontent-length: 0\r\n\r\n"]).await;
    assert!(matches!(call(&full).await, Err(Unanswered::NotRun(_))));

    let dying = peer(&[OK, OK, ""]).await;
    assert_eq!([call(&dying).await.unwrap(), call(&dying).await.unwrap()], ["ok"; 2]);
    assert!(matches!(call(&dying).await, Err(Unanswered::Unknown(_))));
    assert!(matches!(call(&dying).await, Err(Unanswered::NotRun(_))));

    let cut_short = peer(&["HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nok"]).await;
    assert!(matches!(call(&cut_short).await, Err(Unanswered::Unknown(_))));
}

#[tokio::test]
async fn a_connection_is_not_reused_near_the_servers_time_limit() {
    let peers = HttpNetwork::new(Node::new("127.0.0.1:1"));
    let hasty =
        peer(&["HTTP/1.1 200 OK\r\nkeep-alive: timeout=0\r\ncontent-length: 0\r\n\r\n", OK]);
    let hasty = hasty.await;
    peers.call(&hasty, "pass", b"!".to_vec()).await.unwrap();
    assert!(matches!(peers.call(&hasty, "pass", b"!".to_vec()).await, Err(Unanswered::NotRun(_))));
}

#[tokio::test]
async fn a_connection_is_not_reused_for_another_pin() {
    let peers = HttpNetwork::new(Node::new("127.0.0.1:1"));
    let call = async |to: &NodeAddress| peers.call(to, "pass", b"!".to_vec()).await;
    let plain = peer(&[OK, OK]).await;
    let pinned = NodeAddress { pin: Some(format!("sha256/{}=", "A".repeat(43))), ..plain.clone() };
    call(&plain).await.unwrap();
    assert!(matches!(call(&pinned).await, Err(Unanswered::NotRun(_))));
    call(&plain).await.unwrap();
}
