//! Parsing, and how a connection's failures are told apart.

use std::net::SocketAddr;

use http::header::{DATE, RETRY_AFTER};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::base::budget::Budget;
use crate::base::records::Secrets;
use crate::webhook::TargetGuard;

const PATIENCE: Duration = Duration::from_secs(60);
const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

#[test]
fn a_url_is_split_into_where_to_connect_and_what_to_ask_for() {
    for (text, host, port, target) in [
        ("https://localhost", "localhost", 443, "/"),
        ("HTTP://localhost?a=b#c", "localhost", 80, "/?a=b"),
        ("http://[::1]:8080//a/%20?b=@", "::1", 8080, "//a/%20?b=@"),
    ] {
        let url = Url::parse("url", text).unwrap();
        assert_eq!((&*url.host, url.port, &*url.target.to_string()), (host, port, target));
    }
    for text in [
        "localhost",
        "localhost:80",
        "http://",
        "http://:80/",
        "http://localhost:0/",
        "http://localhost:65536/",
        "http://localhost:port/",
        "http://[localhost]/",
        "http://[::1]x/",
        "http://user@localhost/",
        "http://localhost\\@localhost/",
        "http://localhost/a b",
        "http://localhost/é",
    ] {
        assert!(Url::parse("url", text).is_err(), "{text}");
    }
}

#[test]
fn retry_after_is_never_early_is_capped_and_is_ignored_if_junk() {
    let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:00:00 GMT").unwrap();
    let seconds = |value: &str, date: Option<&str>| {
        let mut headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]);
        headers.extend(date.map(|date| (DATE, date.parse().unwrap())));
        reply::retry_after(&headers, now).map(|wait| wait.as_secs())
    };
    let soon = "Sun, 06 Nov 1994 08:00:30 GMT";
    for (value, expected) in [
        ("0", Some(0)),
        (" 120 ", Some(120)),
        ("3601", Some(3600)),
        ("99999999999999999999999999", Some(3600)),
        (soon, Some(30)),
        ("Sunday, 06-Nov-94 08:00:30 GMT", Some(30)),
        ("Sun, 06 Nov 1994 07:00:00 GMT", Some(0)),
        ("Fri, 31 Dec 9999 23:59:59 GMT", Some(3600)),
        ("", None),
        ("-5", None),
        ("soon", None),
    ] {
        assert_eq!(seconds(value, None), expected, "{value}");
    }
    assert_eq!(seconds(soon, Some("Sun, 06 Nov 1994 07:59:00 GMT")), Some(90));
    assert_eq!(seconds(soon, Some("Sun, 06 Nov 1994 08:00:20 GMT")), Some(30));
}

async fn listen() -> (TcpListener, Endpoint) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = endpoint("http", listener.local_addr().unwrap());
    (listener, endpoint)
}

fn endpoint(scheme: &str, address: SocketAddr) -> Endpoint {
    let guard = TargetGuard::new(true, &[]).unwrap();
    let egress = Egress::new(guard, None, Budget { total_bytes: 256 << 20 }).unwrap();
    Endpoint::for_notices(&format!("{scheme}://{address}/"), &egress).unwrap()
}

async fn notify(endpoint: &Endpoint, timeout: Duration) -> Outcome {
    let signer = Signer::new(&Secrets::new(None)).unwrap();
    endpoint.notify("e1", Bytes::from_static(b"{}"), &signer, timeout).await
}

/// Accepts a connection, reads a request, and writes some bytes.
async fn answer(listener: &TcpListener, reply: &[u8]) -> TcpStream {
    let (mut stream, _) = listener.accept().await.unwrap();
    while stream.read_u8().await.unwrap() != b'}' {}
    stream.write_all(reply).await.unwrap();
    stream
}

#[tokio::test]
async fn a_pooled_connection_that_the_peer_closed_is_replaced_unnoticed() {
    let (listener, endpoint) = listen().await;
    endpoint.warm().await.unwrap();
    drop(listener.accept().await.unwrap());
    let (outcome, _) = tokio::join!(notify(&endpoint, PATIENCE), answer(&listener, OK));
    assert_eq!(outcome, Outcome::Delivered);
}

#[tokio::test]
async fn a_check_that_an_endpoint_is_reachable_takes_a_socket_of_its_subscriptions_share() {
    let (_listener, mut endpoint) = listen().await;
    endpoint.vetting = super::Vetting::Connect;
    tokio::time::pause();
    let mut held = Vec::new();
    while let Ok(socket) = endpoint.socket_for_check("greedy").await {
        held.push(socket);
    }
    let refusal = endpoint.vet("greedy").await.unwrap_err();
    assert!(refusal.detail().contains("no socket is free"), "{refusal}");
    tokio::time::resume();
    endpoint.vet("other").await.unwrap();
    drop(held);
    endpoint.vet("greedy").await.unwrap();
}

#[tokio::test]
async fn a_hang_up_or_nonsense_after_the_request_is_a_break() {
    let (listener, endpoint) = listen().await;
    for reply in [&b""[..], b"HTTP/1.1 200", b"220 mail\r\n\r\n"] {
        let peer = async { drop(answer(&listener, reply).await) };
        let (outcome, ()) = tokio::join!(notify(&endpoint, PATIENCE), peer);
        assert!(matches!(outcome, Outcome::Broken { .. }), "{outcome:?}");
    }
}

#[tokio::test]
async fn silence_is_a_timeout_once_sent_and_closes_the_connection() {
    let (listener, plain) = listen().await;
    let brief = Duration::from_millis(50);
    plain.warm().await.unwrap();
    assert_eq!(notify(&plain, brief).await, Outcome::TimedOut);
    let (mut stream, _) = listener.accept().await.unwrap();
    tokio::time::timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await.unwrap().unwrap();

    let outcome = notify(&endpoint("https", listener.local_addr().unwrap()), brief).await;
    assert!(matches!(outcome, Outcome::Unreachable { .. }), "{outcome:?}");
}

#[tokio::test]
async fn a_reply_whose_body_stalls_is_judged_by_its_head() {
    let (listener, endpoint) = listen().await;
    let reason = "HTTP 500: so far".to_owned();
    let refused = Outcome::Refused { status: 500, reason, retry_after: None };
    for (status, expected) in [(200, Outcome::Delivered), (500, refused)] {
        let reply = format!("HTTP/1.1 {status} \r\ncontent-length: 99\r\n\r\nso far");
        let both = async {
            tokio::join!(notify(&endpoint, 2 * PATIENCE), answer(&listener, reply.as_bytes()))
        };
        assert_eq!(tokio::time::timeout(PATIENCE, both).await.unwrap().0, expected);
    }
}

#[tokio::test]
async fn a_reply_in_another_protocol_is_named() {
    let (listener, endpoint) = listen().await;
    let http2_settings = b"\0\0\0\x04\0\0\0\0\0";
    let (outcome, _) = tokio::join!(notify(&endpoint, PATIENCE), answer(&listener, http2_settings));
    assert!(
        matches!(&outcome, Outcome::Broken { reason } if reason.contains("HTTP/2")),
        "{outcome:?}"
    );
}

#[tokio::test]
async fn a_2xx_with_an_untidy_head_is_an_ack() {
    let (listener, endpoint) = listen().await;
    let many = "set-cookie: a=b\r\n".repeat(900);
    for head in ["a: b;\r\n c\r\n", "a : b\r\n", " a: b\r\n", "no colon\r\n", "a b: c\r\n", &many] {
        let reply = format!("HTTP/1.1 200 OK\r\n{head}connection: close\r\n\r\n");
        let (outcome, _) =
            tokio::join!(notify(&endpoint, PATIENCE), answer(&listener, reply.as_bytes()));
        assert_eq!(outcome, Outcome::Delivered, "{head}");
    }
}

#[tokio::test]
async fn a_connection_is_not_used_after_five_minutes_however_busy_it_is() {
    let (_listener, endpoint) = listen().await;
    endpoint.warm().await.unwrap();
    tokio::time::pause();
    let mut seconds = 0;
    while let Some(connection) = endpoint.pool.take() {
        endpoint.pool.put(connection);
        tokio::time::advance(Duration::from_secs(20)).await;
        seconds += 20;
    }
    assert!((280..=300).contains(&seconds), "{seconds}");
}
