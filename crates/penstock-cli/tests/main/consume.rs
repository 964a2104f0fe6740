//! `penstock consume`.

use std::fs;
use std::io::Read;
use std::time::Duration;

use penstock_client::{Message, SubscriptionSettings, TraceState, TraceStep};
use serde_json::json;

use crate::fixtures::{payloads, quick};
use crate::harness::{Process, Server, eventually};
use crate::proxy::{Proxy, Treat};

/// A command that logs its payload, then waits for the file `go` or for the test's folder to go.
const GATED: &str = r#"n=$(cat); echo "$n" >>started
    while [ ! -e go ] && [ -e started ]; do sleep 0.02; done; echo "$n""#;

async fn server(settings: SubscriptionSettings) -> Server {
    Server::in_memory().with_orders(settings).await
}

fn consume(server: &Server, flags: &[&str], script: &str) -> Process {
    server.spawn(&[&["consume", "s"], flags, &["--", "sh", "-c", script]].concat())
}

async fn started(server: &Server, count: usize) {
    let log = || fs::read_to_string(server.path("started")).unwrap_or_default();
    eventually("the commands start", async || log().lines().count() == count).await;
}

fn open_gate(server: &Server) {
    fs::write(server.path("go"), "").unwrap();
}

async fn step(server: &Server, id: &str) -> TraceStep {
    server.client.trace(id).await.unwrap().steps.remove(0)
}

/// Checks that the messages left are these, and that none has lost an attempt.
async fn assert_untouched(server: &Server, expected: &[&str]) {
    let left = server.take(expected.len()).await;
    assert_eq!(payloads(&left), expected);
    assert!(left.iter().all(|delivery| delivery.attempt == 1), "{left:?}");
}

#[tokio::test]
async fn payloads_are_printed_with_only_their_line_breaks_dropped() {
    let server = server(quick()).await;
    let payload = "{\r\n  \"z\": 1.10,\n  \"a\": [9007199254740993, \"\\n\u{2028}🦀\"]\n}";
    let message = Message::bytes(payload, "application/json").unwrap().key("k");
    server.client.publish_batch("orders", &[message.clone(), message]).await.unwrap();
    let line = payload.replace(['\r', '\n'], "");
    assert_eq!(
        server.cli(&["consume", "s", "--count", "1"]).succeeded().stdout,
        format!("{line}\n")
    );
    let whole = server.cli(&["consume", "s", "--count", "1", "--json"]).succeeded();
    assert!(whole.stdout.contains(&line) && whole.stdout.lines().count() == 1);
    assert_eq!((&whole.json()["key"], &whole.json()["sequence"]), (&json!("k"), &json!(1)));
}

#[tokio::test]
async fn count_leaves_the_other_messages_untouched() {
    let server = server(quick().max_per_key(10)).await;
    server.publish_numbers(5, Some("k")).await;
    assert_eq!(server.cli(&["consume", "s", "--count", "2"]).succeeded().stdout, "0\n1\n");
    let mut process = consume(&server, &["--count", "1", "--concurrency", "8"], "cat");
    assert_eq!(process.finish().succeeded().stdout, "2");
    assert_untouched(&server, &["3", "4"]).await;
}

#[tokio::test]
async fn what_could_not_be_written_is_not_acked() {
    let server = server(quick().max_per_key(10)).await;
    let long = Message::json(&"x".repeat(500_000)).unwrap();
    let messages = [Message::json(&0).unwrap(), long].map(|message| message.key("k"));
    let published = server.client.publish_batch("orders", &messages).await.unwrap();
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut process =
        Process::spawn_with(&mut server.command(&["consume", "s"]), |it| it.stdout(writer));
    reader.read_exact(&mut [0; 2]).unwrap();
    drop(reader);
    assert_eq!(process.finish().succeeded().stderr, "");
    let left = server.take(1).await.remove(0);
    assert_eq!((&left.message.id, left.attempt), (&published[1].id, 1));
}

#[tokio::test]
async fn a_command_gets_metadata_as_text_and_no_token() {
    let server = server(quick()).await;
    let message = Message::json(&1).unwrap().key("a\0b $(x)").header("X-Shop.id", "é\0");
    let id = server.client.publish("orders", &message).await.unwrap().id;
    let variables = server.cli(&["consume", "s", "--count", "1", "--", "env"]).succeeded().stdout;
    for line in [
        &format!("PENSTOCK_MESSAGE_ID={id}"),
        "PENSTOCK_KEY=a\u{fffd}b $(x)",
        "PENSTOCK_ATTEMPT=1",
        "PENSTOCK_HEADER_X_SHOP_ID=é\u{fffd}",
        r#"PENSTOCK_HEADERS={"X-Shop.id":"é\u0000"}"#,
    ] {
        assert!(variables.lines().any(|found| found == line), "no {line}");
    }
    assert!(!variables.contains(crate::harness::TOKEN));
}

#[tokio::test]
async fn the_end_of_stderr_is_the_reason() {
    let server = server(quick()).await;
    let ids = server.publish_numbers(1, None).await;
    let script = "yes noise | head -n 50000 >&2; echo card declined >&2; exit 3";
    consume(&server, &["--count", "1"], script).finish().failed(1, &["card declined", "1 of 1"]);
    consume(&server, &["--count", "1"], "exit 4").finish().failed(1, &["attempt 2"]);
    let failures = step(&server, &ids[0]).await.failures;
    assert!(failures[0].reason.ends_with("noise\ncard declined"), "{failures:?}");
    assert!(failures[1].reason.ends_with("exit status: 4"), "{failures:?}");
}

#[tokio::test]
async fn a_command_need_not_read_a_large_payload() {
    let server = server(quick()).await;
    let message = Message::json(&"x".repeat(1_000_000)).unwrap();
    let id = server.client.publish("orders", &message).await.unwrap().id;
    server.cli(&["consume", "s", "--count", "1", "--", "true"]).succeeded();
    assert_eq!(step(&server, &id).await.state, TraceState::Acked);
}

#[tokio::test]
async fn a_command_that_cannot_start_costs_no_attempt() {
    let server = server(quick().max_per_key(10)).await;
    server.publish_numbers(2, Some("k")).await;
    let args = ["consume", "s", "--concurrency", "4", "--", "./missing"];
    server.cli(&args).failed(1, &["cannot run ./missing"]);
    assert_untouched(&server, &["0", "1"]).await;
}

#[tokio::test]
async fn a_run_of_one_key_goes_in_order_and_stops_at_a_failure() {
    let server = server(quick().max_per_key(10)).await;
    server.publish_numbers(4, Some("k")).await;
    let script = r#"run="$(cat)/$PENSTOCK_ATTEMPT"; echo "$run"; [ "$run" != 1/1 ]"#;
    let ended = consume(&server, &["--count", "5", "--concurrency", "8"], script).finish();
    assert_eq!(ended.failed(1, &["1 of 5"]).stdout, "0/1\n1/1\n1/2\n2/1\n3/1\n");
}

#[tokio::test]
async fn concurrency_runs_that_many_commands_and_leases_no_more() {
    let server = server(quick()).await;
    server.publish_numbers(4, None).await;
    let mut process = consume(&server, &["--concurrency", "3", "--count", "4"], GATED);
    started(&server, 3).await;
    server.take(1).await;
    server.publish_numbers(1, None).await;
    open_gate(&server);
    assert_eq!(process.finish().succeeded().stdout.lines().count(), 4);
}

#[tokio::test]
async fn leases_are_extended_while_a_command_runs_or_waits() {
    let settings = quick().max_per_key(2).ack_timeout(Duration::from_secs(1));
    let server = server(settings).await;
    server.publish_numbers(2, Some("k")).await;
    let script = r#"[ "$(cat)" = 1 ] || sleep 2.5; echo "$PENSTOCK_ATTEMPT""#;
    let ended = consume(&server, &["--count", "2", "--concurrency", "2"], script).finish();
    assert_eq!(ended.succeeded().stdout, "1\n1\n");
}

#[tokio::test]
async fn a_signal_lets_the_command_finish_and_gives_the_rest_back() {
    for signal in ["TERM", "INT"] {
        let server = server(quick().max_per_key(10)).await;
        server.publish_numbers(3, Some("k")).await;
        let mut process = consume(&server, &["--concurrency", "3"], GATED);
        started(&server, 1).await;
        process.signal(signal);
        eventually("it is draining", async || process.stderr().contains("Finishing")).await;
        open_gate(&server);
        assert_eq!(process.finish().succeeded().stdout, "0\n");
        assert_untouched(&server, &["1", "2"]).await;
    }
}

#[tokio::test]
async fn a_second_signal_stops_at_once_and_costs_no_attempt() {
    let server = server(quick()).await;
    server.publish_numbers(1, None).await;
    let mut process = consume(&server, &[], GATED);
    started(&server, 1).await;
    process.signal("TERM");
    eventually("it is draining", async || process.stderr().contains("Finishing")).await;
    process.signal("TERM");
    assert_eq!(process.finish().failed(1, &["stopped before"]).stdout, "");
    assert_untouched(&server, &["0"]).await;
}

#[tokio::test]
async fn it_reconnects_after_a_crash_and_never_runs_one_key_twice_at_once() {
    let mut server = Server::start().with_orders(quick()).await;
    let ids = server.publish_numbers(2, Some("k")).await;
    let script = format!("mkdir lock || echo overlap; {GATED}; rmdir lock");
    let mut process = consume(&server, &["--concurrency", "2", "--count", "3"], &script);
    started(&server, 1).await;
    server.kill();
    eventually("it notices", async || process.stderr().contains("trying again")).await;
    server.restart();
    let is_leased = async || step(&server, &ids[0]).await.state == TraceState::InFlight;
    eventually("it leases the first again", is_leased).await;
    open_gate(&server);
    assert_eq!(process.finish().failed(1, &["delivered again"]).stdout, "0\n0\n1\n");
}

#[tokio::test]
async fn deleting_the_subscription_ends_it() {
    let server = server(quick()).await;
    server.publish_numbers(1, None).await;
    let mut process = server.spawn(&["consume", "s"]);
    eventually("it is consuming", async || process.stdout() == "0\n").await;
    server.client.delete_subscription("s", false).await.unwrap();
    process.finish().failed(1, &["there is no subscription"]);
}

#[tokio::test]
async fn a_stop_says_which_acks_it_gave_up() {
    let server = server(quick()).await;
    server.publish_numbers(1, None).await;
    let proxy = Proxy::start(&server).await;
    proxy.treat(|_, body| {
        let request: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        if request["ack"][0].is_string() { Treat::Refuse(502) } else { Treat::Pass }
    });
    let mut process = server.spawn(&["consume", "s", "--url", &proxy.url]);
    eventually("the ack fails", async || process.stderr().contains("cannot ack yet")).await;
    process.signal("TERM");
    let warning = "1 message may be delivered again";
    eventually("it gives up", async || process.stderr().contains(warning)).await;
    assert_eq!(process.finish().succeeded().stdout, "0\n");
}
