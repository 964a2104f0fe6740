//! The way out to an endpoint: an egress proxy, and handshakes that fail.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_client::{BreakerState, ErrorKind, TopicSettings, WebhookSettings};
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, date_time_ymd};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::Server;
use crate::outages::pushing;
use crate::receiver::{Identity, Receiver};

/// The credentials `me` and `p@ss`.
const AUTHORIZATION: &str = "Basic bWU6cEBzcw==";

/// Joins `hooks.test:443` to a receiver and refuses all else. Returns its address and the heads that it gets.
async fn tunnelling(to: &Receiver) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, to) = (listener.local_addr().unwrap().to_string(), to.address);
    let heads = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&heads);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            noted.lock().push(head.clone());
            if !head.starts_with("CONNECT hooks.test:443 ") {
                stream
                    .write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")
                    .await
                    .unwrap();
                continue;
            }
            stream.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await.unwrap();
            let mut other = TcpStream::connect(to).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut stream, &mut other).await },
            );
        }
    });
    (address, heads)
}

#[tokio::test]
async fn https_goes_through_a_tunnel_and_its_certificate_is_still_checked() {
    let identity = Identity::new("hooks.test");
    let receiver = Receiver::with_tls(&identity, &rustls::version::TLS13);
    let (proxy, heads) = tunnelling(&receiver).await;
    let proxy_url = format!("http://me:p%40ss@{proxy}");
    let server = Server::start_with(&["--memory", "--webhook-proxy", &proxy_url]);
    let webhook = WebhookSettings::new("https://hooks.test/in");
    let server = server.with_orders(pushing(webhook.clone().ca_pem(&identity.ca_pem))).await;
    server.publish_numbers(1, None).await;
    let call = receiver.wait(1).await.remove(0);
    assert_eq!((&*call.line, call.header("proxy-authorization")), ("POST /in HTTP/1.1", None));
    assert!(heads.lock()[0].contains(AUTHORIZATION));

    let other = WebhookSettings::new("https://other.test/");
    for (webhook, cause) in [(webhook, "ca_pem"), (other, "the proxy answered 403")] {
        let error = server.client.create_subscription("t", &pushing(webhook)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::EndpointUnreachable);
        assert!(error.detail().contains(cause) && !error.detail().contains(&proxy), "{error}");
    }
    assert!(!server.log().contains("p%40ss"));
}

#[tokio::test]
async fn http_is_forwarded_and_a_proxy_that_wants_a_password_is_an_outage() {
    let proxy = Receiver::answering(|call| {
        if call.header("proxy-authorization") == Some(AUTHORIZATION) { 200 } else { 407 }.into()
    });
    let settings = pushing(WebhookSettings::new("http://hooks.test:81/in?a=b"));
    let start = async |user: &str| {
        let server = Server::start_with(&[
            "--memory",
            "--webhook-proxy",
            &format!("http://{user}{}", proxy.address),
        ]);
        server.client.create_topic("orders", &TopicSettings::default()).await.unwrap();
        server.client.create_subscription("s", &settings).await.unwrap();
        server.publish_numbers(1, None).await;
        server
    };
    start("me:p%40ss@").await.stats_when("s", |it| it.processed == 1).await;
    assert_eq!(proxy.calls()[0].line, "POST http://hooks.test:81/in?a=b HTTP/1.1");
    let refused = start("").await;
    proxy.wait(10).await;
    assert_eq!(refused.stats_when("s", |it| it.breaker == BreakerState::Open).await.failed, 0);
}

#[tokio::test]
async fn a_certificate_that_cannot_be_used_and_an_endpoint_with_only_http_2_are_named() {
    let server = Server::in_memory();
    server.client.create_topic("orders", &TopicSettings::default()).await.unwrap();
    let identity = |change: fn(&mut CertificateParams)| {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        change(&mut params);
        Identity::with(params)
    };
    let for_clients = |it: &mut CertificateParams| {
        it.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth)
    };
    for (identity, protocol, cause) in [
        (identity(|_| ()), "h2", "only HTTP/2"),
        (identity(|it| it.not_after = date_time_ymd(2001, 1, 1)), "http/1.1", "must be renewed"),
        (identity(|it| it.subject_alt_names.clear()), "http/1.1", "a common name does not count"),
        (identity(for_clients), "http/1.1", "must allow server authentication"),
    ] {
        let receiver = Receiver::offering(&identity, &rustls::version::TLS13, &[protocol]);
        let settings = pushing(receiver.settings().ca_pem(&identity.ca_pem));
        let error = server.client.create_subscription("s", &settings).await.unwrap_err();
        assert!(error.detail().contains(cause), "{error}");
    }
}
