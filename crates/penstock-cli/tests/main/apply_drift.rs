//! `penstock export`, and `apply --dry-run --exit-code`.

use std::fs;

use penstock_client::Action::Inspect;
use penstock_client::{ErrorKind, Manifest, Rule, SubscriptionSettings, WebhookSettings};
use serde_json::{Value, json};

use crate::apply::{SECRET, apply};
use crate::fixtures::quick;
use crate::harness::Server;
use crate::receiver::Receiver;

const CHECK: [&str; 2] = ["--dry-run", "--exit-code"];

#[tokio::test]
async fn drift_is_exit_code_three_and_an_orphan_is_drift_only_with_prune() {
    let server = Server::in_memory();
    let file = "[topics.orders]\n[subscriptions.s]\ntopics = ['orders']";
    apply(&server, file, &CHECK, &[]).failed(3, &[]);
    apply(&server, file, &["--exit-code"], &[]).failed(2, &["--dry-run"]);
    apply(&server, file, &[], &[]).succeeded();
    apply(&server, file, &CHECK, &[]).succeeded();
    apply(&server, format!("{file}\nfilter = '=='"), &CHECK, &[]).failed(1, &["line 4"]);

    server.client.create_subscription("extra", &quick()).await.unwrap();
    apply(&server, file, &CHECK, &[]).failed(0, &["Not in the file: subscription extra"]);
    let flags = ["--dry-run", "--exit-code", "--prune", "--json"];
    let report = apply(&server, file, &flags, &[]).failed(3, &[]).json();
    let orphan = json!({"name": "extra", "deleted": true, "backlog": 0, "warnings": []});
    assert_eq!(report["orphaned_subscriptions"], json!([orphan]));

    // Mending this drift would take force.
    server.cli(&["sub", "update", "s", "--after", "extra"]).succeeded();
    server.publish_numbers(1, None).await;
    apply(&server, file, &CHECK, &[]).failed(3, &["releases 1 waiting message"]);
}

#[tokio::test]
async fn a_token_that_only_inspects_finds_drift_and_learns_no_secret() {
    let hook = Receiver::start();
    let webhook = |value| WebhookSettings::new(&hook.url).header("Authorization", value);
    let server =
        Server::in_memory().with_orders(quick().webhook(webhook("hunter1")).secret(SECRET)).await;
    let token = server.token([Rule::allow([Inspect], ["topic:orders", "subscription:s"])]).await;
    let viewer = server.client_as(&token);
    let check = async |settings| {
        viewer.apply(&Manifest::default().subscription("s", settings).dry_run(true)).await
    };

    let right = check(quick().webhook(webhook("hunter1")).secret(SECRET)).await.unwrap();
    let other_secret = SECRET.replace("YSBz", "YSBa");
    assert_eq!(check(quick().webhook(webhook("guess")).secret(other_secret)).await.unwrap(), right);
    assert!(
        right.subscriptions[0].differences.is_empty() && right.warnings[0].contains("not compared")
    );

    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let mut moved = webhook(WebhookSettings::REDACTED);
    moved.url = format!("http://{}", closed.local_addr().unwrap());
    for settings in [quick().webhook(moved), quick()] {
        let report = json!(check(settings).await.unwrap()).to_string();
        assert!(report.contains("webhook.url") && !report.contains("hunter"), "{report}");
    }

    let beyond = [SubscriptionSettings::new(["private"]), quick().after(["private"])];
    let answers = async || {
        let wildcard = check(SubscriptionSettings::new(["*.private"])).await;
        [check(beyond[0].clone()).await, check(beyond[1].clone()).await, wildcard]
    };
    let before = answers().await;
    assert_eq!(before[0].as_ref().unwrap_err().kind(), ErrorKind::Forbidden);
    let private =
        "[topics.private]\n[topics.'a.private']\n[subscriptions.private]\ntopics = ['private']";
    apply(&server, private, &[], &[]).succeeded();
    assert_eq!(answers().await, before);

    let as_viewer = ["--token", &token.token];
    let file = server.cli(&[&["export"], &as_viewer[..]].concat()).succeeded().stdout;
    assert!(!file.contains("private"), "{file}");
    let file = file.replace(
        "Authorization = \"[redacted]\"",
        "Authorization = '${UNSET}'\nsecret = '${UNSET}'",
    );
    let flags = [&CHECK[..], &as_viewer, &["--prune"]].concat();
    apply(&server, &file, &flags, &[]).failed(0, &["subscriptions.s.secret is not compared"]);
    apply(&server, file.replace("max_attempts = 3", "max_attempts = 4"), &flags, &[])
        .failed(3, &[]);
    let real = viewer.apply(&Manifest::default().subscription("s", quick())).await;
    assert_eq!(real.unwrap_err().kind(), ErrorKind::Forbidden);
}

#[tokio::test]
async fn a_header_whose_variable_is_unset_does_not_turn_drift_into_a_refusal() {
    let (server, hook, other) = (Server::in_memory(), Receiver::start(), Receiver::start());
    let bare = |url: &str| {
        format!("[topics.orders]\n[subscriptions.s]\ntopics = ['orders']\nwebhook.url = '{url}'\n")
    };
    let full = |url: &str| bare(url) + "webhook.headers.Authorization = 'Bearer ${HOOK_TOKEN}'";
    let unset = ["HOOK_TOKEN is not set"];

    apply(&server, full(&hook.url), &CHECK, &[]).failed(3, &unset);
    apply(&server, bare(&hook.url), &[], &[]).succeeded();
    apply(&server, full(&hook.url), &CHECK, &[]).failed(3, &unset);
    apply(&server, full(&hook.url), &[], &[("HOOK_TOKEN", "hunter1")]).succeeded();
    apply(&server, full(&hook.url), &CHECK, &[]).failed(0, &unset);
    apply(&server, full(&other.url), &CHECK, &[]).failed(3, &unset);
}

fn awkward_settings(url: &str) -> Value {
    let text = "$ $$ ${HOME} $${HOME} $$${ ${ 'a' \"b\" \\ \r\n\t\u{1b}\u{7f}\u{202e} Zoë";
    json!({
        "topics": {
            "plain": {},
            "orders.eu": {"partitions": 2, "ordered": true, "retention": "90m", "max_bytes": u64::MAX,
                "schema": {"$id": "urn:a", "title": text, "enum": [null, 0.1, {}]}},
            "anything": {"schema": true},
        },
        "subscriptions": {
            "audit.all": {"topics": ["**"], "subscriber": "team", "start": "2026-01-02T03:04:05.5Z",
                "event_types": [text, "${A}", "\"${A}\""], "filter": "key == \"${k}\"", "body_pattern": ".*$${.*",
                "max_buffer": u64::MAX, "on_overflow": "reject", "dead_letter": {"auto_retry": false}},
            "ship": {"topics": ["orders.eu"], "after": ["audit.all"], "start": "earliest",
                "secret": SECRET, "notify_url": url,
                "webhook": {"url": url, "min_tls": "1.2", "headers": {"X.Token": "hunter1"}}},
        },
    })
}

#[tokio::test]
async fn an_export_shows_no_drift_holds_no_secret_and_rebuilds_the_settings() {
    let (server, hook) = (Server::in_memory(), Receiver::start());
    let empty = server.cli(&["export"]).succeeded().stdout;
    apply(&server, empty, &CHECK, &[]).succeeded();

    server.ok("POST /v1/apply", awkward_settings(&hook.url)).await;
    let file = server.cli(&["export"]).failed(0, &["URLs are written in full"]).stdout;
    assert!(!file.contains("hunter") && !file.contains(SECRET), "{file}");
    assert!(!file.contains(['\r', '\u{1b}', '\u{7f}', '\u{202e}']), "{file}");
    assert!(file.contains("\n[topics.plain]\n\n"), "{file}");
    let same = server.cli_with_input(&["apply", "-", "--prune", "--dry-run", "--exit-code"], &file);
    assert_eq!(same.succeeded().stdout, "No changes: 5 up to date.\n");
    server.cli(&["export", "saved.toml"]).succeeded();
    assert_eq!(fs::read_to_string(server.path("saved.toml")).unwrap(), file);
    let exported = server.get("/v1/export").await;
    let report = server.ok("POST /v1/apply", exported.clone()).await;
    assert!(report["subscriptions"].as_array().unwrap().iter().all(|it| it["action"] == "keep"));

    let other = Server::in_memory();
    apply(&other, &file, &[], &[]).failed(1, &["X.Token", "is redacted"]);
    let file = file.replace("= \"[redacted]\"", "= \"${TOKEN}\"");
    apply(&other, file, &[], &[("TOKEN", "hunter2")]).succeeded();
    assert_eq!(other.get("/v1/export").await, exported);
}
