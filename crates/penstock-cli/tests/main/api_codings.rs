//! Compressed bodies, and codings that are not taken.

use std::io::{Read, Write};
use std::net::TcpStream;

use futures_util::future::join_all;
use serde_json::json;

use crate::fixtures::gzip;
use crate::harness::{Server, TOKEN};

const PUBLISH: &str = "POST /v1/topics/t/messages";
const BATCH: &str = "POST /v1/topics/t/batch";
const GZIP: (&str, &str) = ("content-encoding", "gzip");
const BYTES: (&str, &str) = ("content-type", "application/octet-stream");
const MIB: usize = 1 << 20;

/// Publishes a body as one chunk, with these header lines, and returns the whole reply.
fn chunked(server: &Server, headers: &str, body: &[u8]) -> String {
    let head = format!(
        "{PUBLISH} HTTP/1.1\r\nhost: a\r\nconnection: close\r\nauthorization: Bearer {TOKEN}\r\n\
         content-type: text/plain\r\n{headers}\r\n\r\n{:x}\r\n",
        body.len()
    );
    let mut stream = TcpStream::connect(&server.address).unwrap();
    stream.write_all(&[head.as_bytes(), body, b"\r\n0\r\n\r\n"].concat()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[tokio::test]
async fn a_gzip_body_is_inflated_on_every_kind_of_route() {
    let server = Server::with_t().await;
    let members = [gzip("{\"n\":"), gzip(" 1}")].concat();
    server.send_bytes(PUBLISH, &[("content-encoding", "X-GZip")], members).await.is(200);
    server.send_bytes(BATCH, &[GZIP], gzip(r#"{"messages": [{"payload": 2}]}"#)).await.is(200);
    let reply =
        chunked(&server, "content-encoding: gzip\r\ntransfer-encoding: chunked", &gzip("3"));
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    let pulled = server.send_bytes("POST /v1/subscriptions/s/pull", &[GZIP], gzip("{}")).await;
    let messages = &pulled.json()["messages"];
    assert_eq!(
        [&messages[0]["payload"], &messages[1]["payload"], &messages[2]["payload_base64"]],
        [&json!({"n": 1}), &json!(2), &json!("Mw==")]
    );
    let topic = server.send_bytes("PUT /v1/topics/u", &[GZIP], gzip(r#"{"partitions": 7}"#)).await;
    assert_eq!(topic.json()["partitions"], 7);
}

#[tokio::test]
async fn the_limit_is_on_the_inflated_size() {
    let server = Server::with_t().await;
    let mut random = fastrand::Rng::with_seed(1);
    let noise = Vec::from_iter((0..MIB).map(|_| random.u8(..)));
    server.send_bytes(PUBLISH, &[GZIP, BYTES], gzip(noise)).await.is(200);
    let over = gzip(vec![0; MIB + 1]);
    server.send_bytes(PUBLISH, &[GZIP, BYTES], over.clone()).await.refused(413, "once inflated");
    // A gigabyte, whose broken end is never reached.
    let bomb = [over.repeat(1000), b"broken".to_vec()].concat();
    server.send_bytes(BATCH, &[GZIP], bomb).await.refused(413, "once inflated");
}

#[tokio::test]
async fn bodies_that_outgrow_the_memory_together_take_turns() {
    let server = Server::start_with(&["--memory", "--memory-budget", "100MiB"]);
    server.create_t().await;
    let mut random = fastrand::Rng::with_seed(1);
    let body = gzip(Vec::from_iter((0..MIB / 4).map(|_| random.u8(..16))));
    let sends = (0..12).map(|_| server.send_bytes(PUBLISH, &[GZIP, BYTES], body.clone()));
    for reply in join_all(sends).await {
        reply.is(200);
    }
}

#[tokio::test]
async fn a_coding_that_is_broken_or_unknown_is_named_and_stores_nothing() {
    let server = Server::with_t().await;
    let whole = gzip("[1, 2, 3]");
    let mut altered = whole.clone();
    altered[whole.len() - 5] ^= 1;
    for broken in [whole[..whole.len() - 1].to_vec(), altered, [&whole[..], b"more"].concat()] {
        server.send_bytes(PUBLISH, &[GZIP, BYTES], broken).await.refused(400, "not valid gzip");
    }
    for coding in ["br", "deflate", "gzip, gzip"] {
        let headers = [("content-encoding", coding), BYTES];
        server.send_bytes(PUBLISH, &headers, whole.clone()).await.refused(400, coding);
    }
    for codings in ["gzip, chunked", "odd\r\ntransfer-encoding: chunked", "chunked, chunked"] {
        let reply = chunked(&server, &format!("transfer-encoding: {codings}"), &whole);
        assert!(reply.starts_with("HTTP/1.1 400") && reply.contains("is not taken"), "{reply}");
    }
    assert_eq!(server.get("/v1/topics/t").await["stats"]["message_count"], 0);
}
