//! Sources, over HTTP and from the command line.

use std::fs;

use penstock_client::ErrorKind;
use ring::hmac;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Process, Reply, Server, TOKEN, eventually};
use crate::postgres::Cluster;

const SECRET: &str = "first-hunter2";
const NEXT_SECRET: &str = "next-hunter2";

fn settings() -> Value {
    json!({"topic": "t", "verify": "github", "secrets": [SECRET]})
}

fn signature(secret: &str, body: &str) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body.as_bytes());
    tag.as_ref().iter().fold("sha256=".to_owned(), |hex, byte| format!("{hex}{byte:02x}"))
}

async fn deliver(server: &Server, secret: &str, id: &str) -> Reply {
    let signature = signature(secret, "{}");
    let headers = [("x-hub-signature-256", signature.as_str()), ("x-github-delivery", id)];
    server.request_with("POST", "/in/hub?from=anywhere", &headers, "{}").await
}

/// Sends a request's line, then more headers and whatever follows them, and returns the reply.
async fn raw(address: &str, line: &str, rest: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = format!("{line} HTTP/1.1\r\nhost: bus\r\nconnection: close\r\n{rest}");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    reply
}

async fn with_hub(flags: &[&str]) -> Server {
    let server = Server::start_with(flags);
    server.create_t().await;
    server.send("PUT /v1/sources/hub", settings()).await.is(201);
    server
}

#[tokio::test]
async fn a_source_is_changed_like_other_settings_and_never_shows_its_secret() {
    let server = with_hub(&["--memory"]).await;
    let shown = server.get("/v1/sources/hub").await;
    assert_eq!(shown["secrets"], json!(["[redacted]"]));
    assert_eq!(server.ok("PUT /v1/sources/hub", shown.clone()).await, shown);
    server.send("PUT /v1/sources/copy", shown).await.refused(400, "no secret to keep");
    server.ok("PATCH /v1/sources/hub", json!({"key_field": "a"})).await;
    server.send("PATCH /v1/sources/hub", json!({"secrets": null})).await.refused(400, "secrets");
    server.send("PATCH /v1/sources/hub", json!({"verify": "x"})).await.refused(400, "`stripe`");
    server.send("PATCH /v1/sources/hub", json!({"secret": "x"})).await.refused(400, "unknown");

    assert_eq!(deliver(&server, SECRET, "1").await.is(200).json()["duplicate"], false);
    assert_eq!(deliver(&server, SECRET, "1").await.is(200).json()["duplicate"], true);
    deliver(&server, NEXT_SECRET, "2").await.refused(401, "does not match");
    server.request_with("POST", "/in/made-up", &[], "").await.refused(404, "no source");
    let mut all = server.log();
    for path in ["/v1/sources", "/v1/export", "/v1/events", "/metrics"] {
        all += str::from_utf8(&server.request("GET", path, "").await.is(200).body).unwrap();
    }
    assert!(!all.contains("hunter2") && !all.contains("made-up"), "{all}");
    for outcome in ["accepted", "duplicate", "bad_signature"] {
        let series = format!(r#"source_requests_total{{source="hub",outcome="{outcome}"}} 1"#);
        assert!(all.contains(&series), "{all}");
    }
    assert!(all.contains("penstock_unknown_source_requests_total 1"), "{all}");
    server.ask("DELETE /v1/sources/hub").await.is(204);
    deliver(&server, SECRET, "3").await.is(404);
}

#[tokio::test]
async fn a_change_under_an_old_etag_is_refused_even_if_only_a_secret_differs() {
    let server = with_hub(&["--memory"]).await;
    let seen = server.client.source("hub").await.unwrap();
    assert_eq!(server.ask("GET /v1/sources/hub").await.header("etag"), Some(&*seen.etag));
    let client = server.client.if_match(&seen.etag);
    let rotated = client.patch_source("hub", &json!({"secrets": [NEXT_SECRET]})).await.unwrap();
    let outcomes = [
        client.put_source("hub", &seen.settings).await.map(drop),
        client.patch_source("hub", &json!({})).await.map(drop),
        client.delete_source("hub").await,
    ];
    for outcome in outcomes {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::PreconditionFailed);
    }
    server.client.if_match(&rotated.etag).delete_source("hub").await.unwrap();
}

#[tokio::test]
async fn a_body_may_be_chunked_but_not_encoded_and_a_refusal_does_not_wait_for_it() {
    let server = with_hub(&["--memory"]).await;
    let signed = format!("x-hub-signature-256: {}\r\n", signature(SECRET, "[1]"));
    let chunks = "\r\n\r\n1\r\n[\r\n2\r\n1]\r\n0\r\n\r\n";
    for (name, rest, status) in [
        ("hub", format!("{signed}transfer-encoding: chunked{chunks}"), 200),
        ("hub", format!("{signed}transfer-encoding: gzip, chunked{chunks}"), 400),
        ("other", format!("{signed}transfer-encoding: gzip, chunked{chunks}"), 404),
        ("hub", format!("{signed}content-encoding: gzip\r\ncontent-length: 3\r\n\r\n[1]"), 400),
        ("hub", format!("{signed}content-length: 9999999\r\n\r\n"), 413),
        ("hub", "content-length: 3\r\nexpect: 100-continue\r\n\r\n".to_owned(), 401),
        ("other", format!("{signed}content-length: 3\r\n\r\n"), 404),
    ] {
        let reply = raw(&server.address, &format!("POST /in/{name}"), &rest).await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{rest}: {reply}");
    }
    assert_eq!(server.get("/v1/sources/hub").await["stats"]["requests"]["invalid"], 3);
    assert_eq!(server.get("/v1/topics/t").await["stats"]["message_count"], 1);
}

#[tokio::test]
async fn the_ingest_address_serves_nothing_else_and_cannot_use_up_the_apis_connections() {
    let flags = ["--memory", "--ingest-listen", "127.0.0.1:0", "--max-connections", "8"];
    let mut server = with_hub(&flags).await;
    let greeting = server.greeting();
    let (_, rest) = greeting.split_once("Sources receive at http://").unwrap();
    let (address, _) = rest.split_once('/').unwrap();
    let signed = format!("x-hub-signature-256: {}\r\n", signature(SECRET, "1"));
    let reply = raw(address, "POST /in/hub", &format!("{signed}content-length: 1\r\n\r\n1")).await;
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    for line in ["GET /v1/topics", "GET /", "GET /metrics", "GET /openapi.json", "POST /nodes/v1"] {
        let reply = raw(address, line, &format!("authorization: Bearer {TOKEN}\r\n\r\n")).await;
        assert!(reply.starts_with("HTTP/1.1 404"), "{line}: {reply}");
    }
    let mut idle = Vec::new();
    eventually("the limit of connections", async || {
        idle.push(TcpStream::connect(address).await.unwrap());
        raw(address, "GET /", "\r\n").await.starts_with("HTTP/1.1 429")
    })
    .await;
    server.get("/v1/topics/t").await;
    drop(idle);
    server.terminate().succeeded();
    let public = ["serve", "--memory", "--listen", "127.0.0.1:0", "--ingest-listen", "0.0.0.0:0"];
    server.cli(&public).failed(2, &["beyond loopback"]);
}

#[tokio::test]
async fn the_command_line_creates_a_source_and_replaces_its_secret_with_no_gap() {
    let server = Server::in_memory();
    server.create_t().await;
    let cli = |line: &str| server.cli(&Vec::from_iter(line.split(' ')));
    fs::write(server.path("secret"), format!("\u{feff}{SECRET}\r\n")).unwrap();
    let create = "source create hub --topic t --verify github";
    cli(create).failed(2, &["--secret-file"]);
    cli("source create hub --secret s").failed(2, &["--topic", "--verify"]);
    for _ in 0..2 {
        let created = cli(&format!("{create} --secret-file secret")).succeeded();
        assert!(created.stdout.contains("/in/hub"));
    }
    cli(&format!("{create} --secret other")).failed(1, &["exists already", "source update hub"]);

    let add = ["source", "update", "hub", "--keep-secrets", "--secret-file", "-"];
    server.cli_with_input(&add, NEXT_SECRET).succeeded();
    cli("source update hub --key-field a.b").succeeded();
    deliver(&server, SECRET, "1").await.is(200);
    deliver(&server, NEXT_SECRET, "2").await.is(200);
    cli(&format!("source update hub --secret {NEXT_SECRET} --clear key-field")).succeeded();
    deliver(&server, SECRET, "3").await.is(401);

    let list = cli("source list").succeeded().stdout;
    assert!(Vec::from_iter(list.split_whitespace()).ends_with(&["hub", "github", "t", "2", "1"]));
    let shown = cli("source show hub").succeeded().stdout;
    assert!(shown.contains("Bad signature") && !shown.contains("a.b"), "{shown}");
    cli("topic delete t").failed(1, &["fed by the source hub"]);
    cli("source delete hub").succeeded();
    cli("source show hub").failed(1, &["no source"]);
}

#[tokio::test]
async fn a_file_applies_drifts_exports_and_prunes_sources_and_shows_no_secret() {
    let server = Server::in_memory();
    let file = "[topics.t]\n[sources.hub]\ntopic = 't'\nverify = 'github'\nsecrets = ['${HUB}']\n";
    fs::write(server.path("bus.toml"), file).unwrap();
    let apply = |secret: &str, flags: &[&str]| {
        let mut command = server.command(&[&["apply", "bus.toml"], flags].concat());
        let ended = Process::spawn(command.env("HUB", secret)).finish();
        assert!(!format!("{ended:?}").contains("hunter2"), "{ended:?}");
        ended
    };
    let drift = ["--dry-run", "--exit-code"];
    apply("", &drift).failed(3, &["not compared"]);
    assert!(apply(SECRET, &[]).succeeded().stdout.contains("+ source hub"));
    assert_eq!(apply("", &drift).succeeded().stdout, "No changes: 2 up to date.\n");
    assert!(apply(NEXT_SECRET, &drift).failed(3, &[]).stdout.contains("~ source hub"));

    let export = server.cli(&["export"]).succeeded().stdout;
    assert!(export.contains("[sources.hub]\nsecrets = [\"[redacted]\"]"), "{export}");
    server
        .cli_with_input(&["apply", "-", "--prune", "--dry-run", "--exit-code"], export)
        .succeeded();
    let misnamed = file.replace("'t'", "'u'").replace("${HUB}", "s");
    server.cli_with_input(&["apply", "-"], misnamed).failed(1, &["line 3", "no topic"]);
    deliver(&server, SECRET, "1").await.is(200);
    let pruned = server.cli_with_input(&["apply", "-", "--prune"], "[topics.t]").succeeded();
    assert!(pruned.stdout.starts_with("- source hub\n"), "{pruned:?}");
    deliver(&server, SECRET, "2").await.is(404);
}

#[tokio::test]
async fn a_source_is_sealed_and_comes_through_a_restore_a_salvage_and_a_new_master_key() {
    let mut server = with_hub(&["--data", "data"]).await;
    deliver(&server, SECRET, "1").await.is(200);
    server.cli(&["backup", "b"]).succeeded();
    server.kill();
    let backup = fs::read(server.path("b")).unwrap();
    assert!(memchr::memmem::find(&backup, SECRET.as_bytes()).is_none());
    let restore = ["restore", "b", "--data", "restored", "--key-file", "data/master.key"];
    server.cli(&restore).succeeded();
    server.cli(&["check", "--data", "data", "--salvage", "salvaged"]).succeeded();
    let key = server.path("data/master.key");
    for folder in ["restored", "salvaged"].map(|name| server.path(name)) {
        let [folder, key] = [&folder, &key].map(|path| path.to_str().unwrap());
        let copy = Server::start_with(&["--data", folder, "--key-file", key]);
        assert_eq!(deliver(&copy, SECRET, "1").await.is(200).json()["duplicate"], true);
    }
    server.cli(&["key", "rotate", "--data", "data"]).succeeded();
    server.restart();
    assert_eq!(deliver(&server, SECRET, "1").await.is(200).json()["duplicate"], true);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_node_of_a_cluster_receives_for_a_source_and_follows_its_changes() {
    let cluster = Cluster::start(2).await;
    let [a, b] = &cluster.nodes[..] else { unreachable!() };
    a.ok("PUT /v1/topics/t", json!({"partitions": 4})).await;
    a.wait_for_spread(&[2, 2]).await;
    a.ok("PUT /v1/sources/hub", settings()).await;
    for id in (0..10).map(|n| n.to_string()) {
        assert_eq!(deliver(b, SECRET, &id).await.is(200).json()["duplicate"], false);
        assert_eq!(deliver(a, SECRET, &id).await.is(200).json()["duplicate"], true);
    }
    b.ok("PATCH /v1/sources/hub", json!({"secrets": [NEXT_SECRET]})).await;
    deliver(a, SECRET, "x").await.is(401);
    for node in [a, b] {
        let counts = node.client.source("hub").await.unwrap().stats.requests;
        assert_eq!([counts.accepted, counts.duplicate, counts.bad_signature], [10, 10, 1]);
    }
    b.client.delete_source("hub").await.unwrap();
    deliver(a, NEXT_SECRET, "y").await.is(404);
}
