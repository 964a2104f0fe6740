//! `penstock dlq`, `replay` and `events`, and the settings behind them.

use std::time::Duration;

use penstock_client::{Message, Nack, Pull, Settle, TopicSettings};
use serde_json::{Value, json};

use crate::fixtures::{payloads, quick};
use crate::harness::{Ended, Process, Server, eventually};

const AWKWARD: &str = "{\"z\": 9007199254740993, \"a\":1.10, \"text\":\"\u{2028}🦀\"}";

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[track_caller]
fn ok(server: &Server, line: &str) -> Ended {
    server.cli(&words(line)).succeeded()
}

fn listed(server: &Server, flags: &str) -> Vec<Value> {
    ok(server, format!("dlq list --json {flags}").trim()).json().as_array().unwrap().clone()
}

/// Makes dead letters of the next `count` messages of `s`.
async fn reject(server: &Server, count: usize, reason: &str) {
    let mut left = count;
    while left > 0 {
        let pulled = server.client.pull("s", &Pull::default().max(left)).await.unwrap().messages;
        assert!(!pulled.is_empty());
        left -= pulled.len();
        let nacks =
            pulled.iter().map(|one| Nack::new(&one.receipt).reason(reason).dead_letter(true));
        server.client.settle("s", &nacks.fold(Settle::default(), Settle::nack)).await.unwrap();
    }
}

async fn with_dead_letters(causes: &[(u32, &str)]) -> Server {
    let server = Server::in_memory().with_orders(quick()).await;
    for (count, reason) in causes {
        server.publish_numbers(*count, None).await;
        reject(&server, *count as usize, reason).await;
    }
    server
}

/// A subscription that has acked the numbers below 5, and allows replays.
async fn with_history(server: Server) -> Server {
    let server = server.with_orders(quick().replay_rate(1000)).await;
    server.publish_numbers(5, Some("k")).await;
    server.take(5).await;
    server
}

async fn printed(process: &Process, text: &str) {
    eventually(text, async || process.stdout().contains(text)).await;
}

#[tokio::test]
async fn an_action_takes_the_chosen_dead_letters_and_no_others() {
    let server = with_dead_letters(&[(3, "card 41 declined"), (2, "no stock"), (1, "odd")]).await;
    let causes = ok(&server, "dlq causes --json").json();
    let cause = |place: usize| causes[place]["id"].as_str().unwrap();
    let table = ok(&server, "dlq causes --subscription s").stdout;
    assert!(table.contains(cause(0)) && table.contains("card # declined"), "{table}");
    assert_eq!(listed(&server, &format!("--cause {}", cause(1))).len(), 2);

    let retry = ok(&server, &format!("dlq retry --cause {}", cause(0)));
    assert_eq!(retry.stdout, "Retrying 3 dead letters.\n");
    server.take(3).await;

    server.client.create_topic("aside", &TopicSettings::default()).await.unwrap();
    ok(&server, "sub create later --topics aside");
    let redirect = ok(&server, &format!("dlq redirect --cause {} --to aside --json", cause(1)));
    assert_eq!(redirect.json()["count"], 2);
    let moved = ok(&server, "consume later --count 2").stdout;
    assert!(moved == "0\n1\n" || moved == "1\n0\n", "{moved}");

    let last = causes[2]["example"].as_str().unwrap();
    assert_eq!(ok(&server, &format!("dlq resolve {last}")).stdout, "Resolved 1 dead letter.\n");
    assert!(listed(&server, "").is_empty());
    server.cli(&["dlq", "show", last]).failed(1, &[last, "dlq list"]);
}

#[tokio::test]
async fn a_dry_run_or_an_unclear_choice_discards_nothing() {
    let server = with_dead_letters(&[(2, "bad")]).await;
    let id = listed(&server, "")[0]["id"].as_str().unwrap().to_owned();
    let dry_run = ok(&server, "dlq discard --topic orders --dry-run");
    assert_eq!(dry_run.stdout, "Would discard 2 dead letters.\n");
    server.cli(&["dlq", "discard", "--yes"]).failed(2, &["--subscription"]);
    server.cli(&["dlq", "discard", &id, "--topic", "orders"]).failed(2, &["--topic"]);
    server.cli(&["dlq", "discard", &id, "typo"]).failed(1, &["typo"]);
    server.cli(&["dlq", "discard", "--category", "typo"]).failed(2, &["http_5xx"]);
    server.cli(&["dlq", "redirect", &id, "--to", "typo"]).failed(1, &["typo"]);
    assert!(ok(&server, "dlq discard --subscription typo").stderr.contains("typo"));
    assert_eq!(listed(&server, "").len(), 2);

    // Off a terminal, nobody is there to ask.
    let discard = ok(&server, "dlq discard --subscription s --category rejected");
    assert_eq!((&*discard.stdout, &*discard.stderr), ("Discarded 2 dead letters.\n", ""));
    assert!(listed(&server, "").is_empty());
}

#[tokio::test]
async fn a_long_list_is_whole_as_json_and_says_when_it_is_cut() {
    let server = with_dead_letters(&[(1005, "bad")]).await;
    assert_eq!(listed(&server, "").len(), 1005);
    assert_eq!(listed(&server, "--limit 1001").len(), 1001);
    let table = ok(&server, "dlq list");
    assert_eq!(table.stdout.lines().count(), 101);
    assert!(table.stderr.contains("--limit"), "{table:?}");
}

#[tokio::test]
async fn a_payload_keeps_its_bytes_in_a_dead_letter_and_a_replay() {
    let server = Server::start().with_orders(quick().replay_rate(1000)).await;
    let message = Message::bytes(AWKWARD, "application/json").unwrap();
    server.client.publish("orders", &message).await.unwrap();
    reject(&server, 1, "first line\n\x1b[2J last line").await;
    let id = listed(&server, "")[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(ok(&server, &format!("dlq show {id} --payload")).stdout, AWKWARD);
    assert!(ok(&server, &format!("dlq show {id} --json")).stdout.contains(AWKWARD));
    assert!(ok(&server, "dlq list --json").stdout.contains(AWKWARD));
    let screen = ok(&server, &format!("dlq show {id}")).stdout;
    assert!(screen.contains("  first line\n") && !screen.contains('\x1b'), "{screen}");
    for line in ["dlq list", "dlq causes"] {
        let table = ok(&server, line).stdout;
        assert!(table.contains("last line") && !table.contains('\x1b'), "{table}");
    }

    ok(&server, "replay start s --from 1h");
    let replayed = server.take(1).await;
    assert_eq!((payloads(&replayed), replayed[0].replay), (vec![AWKWARD], true));
    ok(&server, "replay start s --from 1h --include-acked");
    let script = r#"printf %s "$PENSTOCK_REPLAY"; cat"#;
    let consumed = server.cli(&["consume", "s", "--count", "1", "--", "sh", "-c", script]);
    assert_eq!(consumed.succeeded().stdout, format!("true{AWKWARD}"));
}

#[tokio::test]
async fn a_replay_says_which_range_it_understood_in_the_local_zone() {
    let server = with_history(Server::in_memory()).await;
    let in_zone = |zone: &str, from: &str, to: &str| {
        let args = ["replay", "start", "s", "--dry-run", "--json", "--from", from, "--to", to];
        Process::spawn(server.command(&args).env("TZ", zone)).finish()
    };
    let berlin = "CET-1CEST,M3.5.0,M10.5.0/3";
    let ended = in_zone(berlin, "2020-07-01", "2020-12-25 14:00").succeeded();
    let range = "from 2020-07-01 00:00:00 +02:00 to 2020-12-25 14:00:00 +01:00";
    assert!(ended.stderr.contains(range), "{ended:?}");
    assert_eq!(ended.json()["from"], "2020-06-30T22:00:00Z");
    assert_eq!(ended.json()["to"], "2020-12-25T13:00:00Z");
    in_zone(berlin, "2020-10-25 02:30", "now").failed(2, &["twice", "02:30:00+01:00"]);
    in_zone(berlin, "1h", "2h").failed(2, &["backwards"]);
    in_zone("Nowhere/Known", "2020-07-01", "now").failed(2, &["Nowhere/Known"]);
}

#[tokio::test]
async fn a_dry_run_counts_what_a_replay_would_deliver_and_starts_none() {
    let server = with_history(Server::in_memory()).await;
    let dry_run = |flags: &str| ok(&server, &format!("replay start s --from 1h --dry-run {flags}"));
    let none = dry_run("--rate 5000");
    assert_eq!(none.stdout, "Would replay 0 messages.\n");
    assert!(none.stderr.contains("--include-acked") && none.stderr.contains("capped at 1000/s"));
    let all = dry_run("--include-acked --key k --rate 1");
    assert_eq!(all.stdout, "Would replay 5 messages, in 5s or more at 1/s.\n");
    assert_eq!(dry_run("--include-acked --key other --json").json()["message_count"], 0);
    assert_eq!(ok(&server, "replay list --json").json(), json!([]));

    ok(&server, "sub update s --clear replay-rate");
    server.cli(&words("replay start s --from 1h")).failed(1, &["sub update s --replay-rate"]);
}

#[tokio::test]
async fn a_wait_outlasts_a_restart_and_ends_with_the_replay() {
    let mut server = with_history(Server::start()).await;
    let mut waiting = server.spawn(&words("replay start s --from 1h --include-acked --wait"));
    printed(&waiting, "\n").await;
    server.kill();
    eventually("it notices", async || waiting.stderr().contains("waiting for it")).await;
    server.restart();
    assert_eq!(payloads(&server.take(5).await), ["0", "1", "2", "3", "4"]);
    let ended = waiting.finish().succeeded();
    assert!(ended.stderr.contains("completed: 5 messages, 5 acked"), "{ended:?}");
    assert!(ok(&server, "replay list").stdout.contains(ended.stdout.trim()));
}

#[tokio::test]
async fn an_interrupt_leaves_a_replay_running_and_a_cancel_stops_it() {
    let server = with_history(Server::in_memory()).await;
    let mut waiting = server.spawn(&words("replay start s --from 1h --include-acked --wait"));
    printed(&waiting, "\n").await;
    waiting.signal("INT");
    let ended = waiting.finish().failed(1, &["still running", "replay cancel"]);
    let id = ended.stdout.trim();
    assert_eq!(ok(&server, &format!("replay show {id} --json")).json()["state"], "running");

    assert!(ok(&server, &format!("replay cancel {id}")).stdout.contains("is cancelled"));
    server.cli(&["replay", "show", id, "--wait"]).failed(1, &["cancelled"]);
    let pulled = server.client.pull("s", &Pull::default().wait(Duration::ZERO)).await.unwrap();
    assert!(pulled.messages.is_empty());
    server.cli(&["replay", "cancel", "typo"]).failed(1, &["typo", "replay list"]);
}

#[tokio::test]
async fn a_wait_fails_if_a_replayed_message_does() {
    let server = with_history(Server::in_memory()).await;
    let mut waiting = server.spawn(&words("replay start s --from 1h --include-acked --wait"));
    reject(&server, 1, "bad").await;
    server.take(4).await;
    waiting.finish().failed(1, &["4 acked", "1 message failed", "dlq causes"]);
}

#[tokio::test]
async fn a_follower_prints_each_matching_event_once_across_a_restart() {
    let mut server = Server::start().with_orders(quick()).await;
    let follower = server.spawn(&words("events --subscription s --follow --json"));
    printed(&follower, "subscription_created").await;
    ok(&server, "sub create other --topics orders");
    ok(&server, "sub pause s");
    printed(&follower, "subscription_paused").await;
    server.restart();
    ok(&server, "sub resume s");
    printed(&follower, "subscription_resumed").await;
    assert_eq!(follower.stdout().lines().count(), 3);
    assert_eq!(follower.stdout(), ok(&server, "events --subscription s --json").stdout);

    let created = ok(&server, "events --type subscription_created --since 1h").stdout;
    assert!(created.lines().count() == 2 && created.contains("other"), "{created}");
    assert_eq!(ok(&server, "events --since 2999-01-01").stdout, "");
    server.cli(&["events", "--type", "typo"]).failed(2, &["typo"]);
}

#[tokio::test]
async fn buffer_replay_and_dead_letter_settings_are_set_kept_and_shown() {
    let server = Server::in_memory();
    ok(&server, "topic create orders");
    let flags = "--max-buffer 10 --on-overflow reject --replay-rate 50 --dlq-retry-after 1m";
    ok(&server, &format!("sub create s --topics orders {flags} --dlq-max-retries 3"));
    server.publish_numbers(8, None).await;
    let shown = async || ok(&server, "sub show s").stdout.contains("moderate, 8 of 10 buffered");
    eventually("the pressure shows", shown).await;
    let screen = ok(&server, "sub show s").stdout;
    assert!(
        ["reject", "50/s", "after 1m, up to 3"].iter().all(|it| screen.contains(it)),
        "{screen}"
    );
    assert!(ok(&server, "sub list").stdout.contains("moderate"));

    let flags = "--dlq-auto-retry=false --dlq-alert-depth 7 --on-overflow dead-letter";
    let sub = ok(&server, &format!("sub update s --json --clear max-buffer {flags}")).json();
    let dead =
        json!({"auto_retry": false, "retry_after": "1m", "max_retries": 3, "alert_depth": 7});
    assert_eq!((&sub["dead_letter"], &sub["max_buffer"]), (&dead, &Value::Null));
    assert_eq!((&sub["on_overflow"], &sub["replay_rate"]), (&json!("dead_letter"), &json!(50)));
}
