//! A change of settings says what it drops, cancels, releases or ignores.

use penstock_client::Action::Subscribe;
use penstock_client::{Replay, Rule, Start, Timestamp};
use serde_json::json;

use crate::apply::apply;
use crate::fixtures::quick;
use crate::harness::{Server, TOKEN, eventually};

const RELEASES: &str = "this removes the prerequisite s, and releases 3 waiting messages";
const CANCELS: &str = "this cancels 1 running replay";
const STAYS: &str =
    "start counts at creation only, so it stays earliest and does not become latest";

/// `later` has three messages that wait for `s`, and a replay.
async fn server() -> Server {
    let server = Server::in_memory().with_orders(quick()).await;
    let later = quick().after(["s"]).replay_rate(1).start(Start::Earliest);
    server.client.create_subscription("later", &later).await.unwrap();
    server.publish_numbers(1, None).await;
    server.take(1).await;
    server.cli(&["consume", "later", "--count", "1"]).succeeded();
    let replay = Replay::new("later", Timestamp::UNIX_EPOCH).include_acked(true);
    server.client.start_replay(&replay).await.unwrap();
    server.publish_numbers(3, None).await;
    server
}

#[tokio::test]
async fn put_and_patch_warn_in_their_own_reply_only() {
    let patch = json!({"start": "latest", "after": null, "replay_rate": null});
    for (method, body) in [("PUT", json!({"topics": ["orders"]})), ("PATCH", patch)] {
        let server = server().await;
        let reply = server.ok(&format!("{method} /v1/subscriptions/later?force=true"), body).await;
        assert_eq!(reply["warnings"], json!([STAYS, RELEASES, CANCELS]));
        assert_eq!(server.get("/v1/subscriptions/later").await["warnings"], json!([]));
        let is_cancelled = async || server.items("/v1/replays").await[0]["state"] == "cancelled";
        eventually("the replay is cancelled", is_cancelled).await;
    }
}

#[tokio::test]
async fn apply_warns_once_in_a_dry_run_and_in_earnest() {
    let server = server().await;
    let file = "[subscriptions.later]\ntopics = ['orders']";
    for flags in [&["--force", "--json", "--dry-run"][..], &["--force", "--json"]] {
        let ended = apply(&server, file, flags, &[]).failed(0, &[&format!("later: {RELEASES}")]);
        assert_eq!(ended.json()["subscriptions"][0]["warnings"], json!([STAYS, RELEASES, CANCELS]));
    }
    apply(&server, file, &["--dry-run", "--exit-code"], &[]).failed(0, &[STAYS]);
}

#[tokio::test]
async fn apply_gives_the_warnings_that_each_subscription_will_have() {
    let server = Server::in_memory();
    let manifest = json!({"topics": {"a.b": {}}, "subscriptions": {
        "starred": {"topics": ["a.*"], "event_types": ["order.*"]},
        "apart": {"topics": ["c.*"], "after": ["starred"]},
        "other": {"topics": ["a.b"], "after": ["starred"], "event_types": ["paid"]},
    }});
    let mut dry = manifest.clone();
    dry["dry_run"] = true.into();
    let mut reports = Vec::new();
    for body in [dry, manifest.clone(), manifest] {
        reports.push(server.ok("POST /v1/apply", body).await);
    }
    for change in reports.iter().flat_map(|report| report["subscriptions"].as_array().unwrap()) {
        let path = format!("/v1/subscriptions/{}", change["name"].as_str().unwrap());
        assert_eq!(change["warnings"], server.get(&path).await["warnings"]);
        assert_ne!(change["warnings"], json!([]));
    }
}

#[tokio::test]
async fn the_command_line_says_what_an_update_or_a_deletion_loses() {
    let backlog = "this drops a backlog of 3 messages";
    for (line, phrases) in [
        ("sub update later --clear after,replay-rate --force", &[RELEASES, CANCELS][..]),
        ("sub delete later", &[backlog, CANCELS]),
        ("sub delete s --force", &[backlog, "of 1 subscription (later), and releases 3 waiting"]),
        (
            "topic delete orders --force",
            &["4 stored messages", "backlog of", "ends 1 running replay"],
        ),
    ] {
        server().await.cli(&Vec::from_iter(line.split(' '))).failed(0, phrases);
    }
}

#[tokio::test]
async fn a_deletion_has_a_reply_only_on_request_and_names_only_what_the_token_may_see() {
    let server = server().await;
    let token = server.token([Rule::allow([Subscribe], ["*"])]).await;
    let deleted = server.client_as(&token).delete_subscription_reporting("s", true).await;
    let deleted = deleted.unwrap().unwrap();
    assert_eq!(deleted.backlog, 3);
    assert!(deleted.warnings[1].contains("of 1 subscription, and releases 3"), "{deleted:?}");

    server.ask("DELETE /v1/subscriptions/later").await.is(204);
    let bearer = format!("Bearer {TOKEN}");
    let headers = [("authorization", &*bearer), ("prefer", "wait=5, return=representation")];
    let reply =
        server.request_with("DELETE", "/v1/topics/orders", &headers, "").await.is(200).json();
    assert_eq!(
        (&reply["backlog"], &reply["warnings"][0]),
        (&json!(0), &json!("this drops 4 stored messages"))
    );
}
