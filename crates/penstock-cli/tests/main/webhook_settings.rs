//! Saving webhooks, and their secrets.

use std::net::TcpListener;

use penstock_client::{ErrorKind, Pull, Rotation, TopicSettings, WebhookSettings};
use serde_json::{Value, json};

use crate::fixtures::quick;
use crate::harness::{Reply, Server, eventually, penstock};
use crate::receiver::{Identity, Receiver};

const PATH: &str = "/v1/subscriptions/s";
const CHOSEN: &str = "whsec_YSBzZWNyZXQgdGhhdCBhIHRlc3QgY2hvc2U=";

async fn with_topic() -> Server {
    let server = Server::in_memory();
    server.client.create_topic("orders", &TopicSettings::default()).await.unwrap();
    server
}

async fn put(server: &Server, mut settings: Value) -> Reply {
    settings["topics"] = json!(["orders"]);
    server.request("PUT", PATH, settings.to_string()).await
}

#[track_caller]
fn assert_refused(reply: &Reply, status: u16, phrase: &str) {
    let detail = reply.json()["detail"].to_string();
    assert!(reply.status == status && detail.contains(phrase), "no {phrase:?} in {reply:?}");
    assert!(!detail.contains("hunter2"), "{detail}");
}

#[tokio::test]
async fn a_bad_webhook_is_refused_by_name_and_no_credential_is_repeated() {
    let (server, hook) = (with_topic().await, Receiver::start());
    let (plain, secure) = (&hook.url, hook.url.replace("http", "https"));
    let identity = Identity::new("localhost");
    let with_key = identity.ca_pem + &identity.key.serialize_pem();
    for (webhook, phrase) in [
        (json!({}), "webhook.url is required"),
        (json!({"url": plain.replace("http", "ftp")}), "must begin with https://"),
        (json!({"url": plain.replace("//", "//me:hunter2@")}), "user name or password"),
        (json!({"url": plain, "batch": 2}), "needs the envelope format"),
        (json!({"url": plain, "batch": 0, "format": "envelope"}), "webhook.batch"),
        (json!({"url": plain, "format": "xml"}), "webhook.format"),
        (json!({"url": plain, "min_tls": "1.1"}), "webhook.min_tls"),
        (json!({"url": plain, "retries": 3}), "webhook.retries"),
        (json!({"url": plain, "headers": {"Content-Length": "1"}}), "is reserved"),
        (json!({"url": plain, "headers": {"Webhook-Id": "1"}}), "is reserved"),
        (json!({"url": plain, "headers": {"a b": "1"}}), "letters, digits"),
        (json!({"url": plain, "headers": {"a": "1", "A": "2"}}), "given twice"),
        (json!({"url": plain, "headers": {"a": "hunter2\r\nb: c"}}), "on one line"),
        (json!({"url": plain, "headers": {"a": "[redacted]"}}), "no stored value"),
        (json!({"url": plain, "pins": [identity.pin]}), "need an https URL"),
        (json!({"url": secure, "pins": ["sha256/AAAA"]}), "webhook.pins"),
        (json!({"url": secure, "ca_pem": "ca.pem"}), "BEGIN CERTIFICATE"),
        (json!({"url": secure, "ca_pem": with_key}), "private key"),
    ] {
        assert_refused(&put(&server, json!({"webhook": webhook})).await, 400, phrase);
    }
    assert_refused(&put(&server, json!({"notify_url": "/hook"})).await, 400, "notify_url");
    assert_refused(&put(&server, json!({"secret": "hunter2"})).await, 400, "whsec_");
    assert_refused(&put(&server, json!({"secret": "whsec_AAAA"})).await, 400, "has 3 bytes");
    assert_eq!((server.request("GET", PATH, "").await.status, hook.connections()), (404, 0));
}

#[tokio::test]
async fn an_endpoint_that_is_down_is_saved_only_if_the_check_is_off() {
    // Bound and not listening, so that it refuses and no other test can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (server, url) = (with_topic().await, format!("http://{}/", socket.local_addr().unwrap()));
    assert_refused(&put(&server, json!({"webhook": {"url": url}})).await, 422, "check_reachable");
    let unchecked = json!({"webhook": {"url": url, "check_reachable": false}, "notify_url": url});
    assert_eq!(put(&server, unchecked).await.status, 201);
}

#[tokio::test]
async fn an_endpoint_that_hangs_holds_up_no_other_change() {
    let (server, silent) = (with_topic().await, TcpListener::bind("127.0.0.1:0").unwrap());
    silent.set_nonblocking(true).unwrap();
    let url = format!("https://{}/", silent.local_addr().unwrap());
    let meanwhile = async {
        let mut connection = None;
        eventually("the check connects", async || {
            connection = silent.accept().ok();
            connection.is_some()
        })
        .await;
        server.client.create_subscription("other", &quick()).await.unwrap();
    };
    let (reply, ()) = tokio::join!(put(&server, json!({"webhook": {"url": url}})), meanwhile);
    // It ended because the connection was dropped after the other change, and not by timing out.
    assert_refused(&reply, 422, "TLS failed");
}

#[tokio::test]
async fn a_webhook_subscription_cannot_be_pulled() {
    let hook = Receiver::start();
    let server = Server::in_memory().with_orders(quick().webhook(hook.settings())).await;
    let refusal = server.client.pull("s", &Pull::default()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Conflict);
    server.cli(&["sub", "update", "s", "--clear", "webhook-pins,webhook"]).succeeded();
    server.publish_numbers(1, None).await;
    server.take(1).await;
    eventually("its connection is closed", async || hook.open_connections() == 0).await;
    assert!(hook.calls().is_empty());
}

#[tokio::test]
async fn the_secret_is_shown_at_creation_and_changes_only_by_rotation() {
    let server = with_topic().await;
    let created = put(&server, json!({"secret": CHOSEN})).await;
    assert_eq!(created.json()["secret"], CHOSEN);
    for reply in [
        server.request("PUT", PATH, created.body.clone()).await,
        put(&server, json!({"max_in_flight": 5})).await,
        server.request("GET", PATH, "").await,
        server.request("GET", "/v1/subscriptions", "").await,
    ] {
        assert!(reply.status == 200 && !format!("{reply:?}").contains("whsec_"), "{reply:?}");
    }
    assert_eq!(server.client.secret("s").await.unwrap().expose(), CHOSEN);

    let new = server.client.rotate_secret("s", &Rotation::default()).await.unwrap();
    assert_refused(&server.request("PUT", PATH, created.body).await, 409, "rotate");
    let rotate = format!("{PATH}/secret/rotate");
    assert_refused(
        &server.request("POST", &rotate, r#"{"secret":"hunter2"}"#).await,
        400,
        "whsec_",
    );
    assert_refused(&server.request("POST", &rotate, r#"{"grace":"1h"}"#).await, 400, "grace");
    assert_eq!(server.client.secret("s").await.unwrap(), new);
}

#[test]
fn debug_output_shows_no_secret_or_header_value() {
    let webhook = WebhookSettings::new("http://localhost/").header("Authorization", "hunter2");
    let settings = quick().webhook(webhook).secret(CHOSEN);
    let shown = format!("{settings:?} {:?}", Rotation::default().secret(CHOSEN));
    assert!(shown.contains("Authorization"));
    assert!(!shown.contains("hunter2") && !shown.contains(&CHOSEN[6..]), "{shown}");
}

#[tokio::test]
async fn flags_reach_every_webhook_setting() {
    let (server, identity) = (with_topic().await, Identity::new("127.0.0.1"));
    let (hook, pin) = (Receiver::with_tls(&identity, &rustls::version::TLS12), &identity.pin);
    // As Windows PowerShell saves them.
    for (name, text) in [("ca.pem", identity.ca_pem.as_str()), ("secret", &format!("{CHOSEN}\n"))] {
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let bytes: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        std::fs::write(server.path(name), bytes).unwrap();
    }
    let run = |line: &str| server.cli(&line.split_whitespace().collect::<Vec<_>>());
    let create = format!(
        "sub create s --topics orders --webhook {0} --notify-url {0} --webhook-format envelope
         --webhook-batch 7 --webhook-header Authorization=hunter2 --webhook-breaker=false
         --webhook-ca-pem ca.pem --webhook-pins {pin} --webhook-min-tls 1.2 --secret-file secret
         --webhook-rate 0.5 --webhook-disable-after 5d --webhook-log 36h --webhook-forward-headers a,tenant",
        hook.url
    );
    assert!(run(&create).succeeded().stdout.contains(CHOSEN));
    run(&create).succeeded();
    run(&create.replace("hunter2", "hunter3")).failed(1, &["exists already"]);
    let shown = run("sub show s").succeeded().stdout;
    for phrase in [
        &hook.url,
        "Notify URL",
        "envelope",
        "Authorization",
        pin,
        "1.2",
        "0.5/s",
        "5d",
        "36h",
        "tenant",
    ] {
        assert!(shown.contains(phrase) && !shown.contains("hunter2"), "no {phrase} in {shown}");
    }

    let update = "sub update s --json --webhook-check-reachable=false
        --clear notify-url,webhook-header,webhook-ca-pem,webhook-pins
        --clear webhook-rate,webhook-disable-after,webhook-log --webhook-forward-headers=";
    let updated = run(update).succeeded().json();
    let expected = json!({"url": hook.url, "format": "envelope", "batch": 7, "headers": {},
        "check_reachable": false, "breaker": false, "ca_pem": null, "pins": [], "min_tls": "1.2",
        "keep_result": false, "rate": null, "disable_after": null, "log": null, "forward_headers": []});
    assert_eq!((&updated["webhook"], &updated["notify_url"]), (&expected, &Value::Null));

    assert_eq!(run("sub secret s").succeeded().stdout.trim(), CHOSEN);
    run("sub secret s --secret-file secret").failed(2, &["--rotate"]);
    let rotated = run("sub secret s --rotate --overlap 1h --json").succeeded().json();
    assert_ne!(rotated["secret"], CHOSEN);
    assert_eq!(rotated["secret"], run("sub secret s").stdout.trim());
}

#[test]
fn a_bad_range_stops_the_server_from_starting() {
    let folder = tempfile::TempDir::new().unwrap();
    let mut serve = penstock(folder.path(), &["serve", "--memory", "--listen", "127.0.0.1:0"]);
    serve.env("PENSTOCK_WEBHOOK_ALLOW", "127.0.0.0/8,127.0.0.1/33");
    crate::harness::Process::spawn(&mut serve).finish().failed(1, &["--webhook-allow", "/33"]);
}

#[tokio::test]
async fn stored_header_values_follow_a_new_path_but_not_a_new_host() {
    let (first, second) = (Receiver::start(), Receiver::start());
    let settings = quick().webhook(first.settings().header("Authorization", "hunter2"));
    let server = Server::in_memory().with_orders(settings).await;
    let patch = async |webhook| {
        server.request("PATCH", PATH, json!({"webhook": webhook}).to_string()).await
    };
    let kept = json!({"url": second.url, "headers": {"Authorization": "[redacted]"}});
    assert_refused(&put(&server, json!({"webhook": kept})).await, 400, "give its value again");
    assert_refused(&patch(json!({"url": second.url})).await, 400, "Authorization");
    assert_eq!(second.connections(), 0);

    assert_eq!(patch(json!({"url": format!("{}/v2", first.url)})).await.status, 200);
    server.publish_numbers(1, Some("k")).await;
    assert_eq!(first.wait(1).await[0].header("authorization"), Some("hunter2"));
    let given = json!({"url": second.url, "headers": {"Authorization": "hunter2"}});
    assert_eq!(patch(given).await.status, 200);
    let removed = json!({"url": first.url, "headers": {"Authorization": null}});
    assert_eq!(patch(removed).await.json()["webhook"]["headers"], json!({}));
}
