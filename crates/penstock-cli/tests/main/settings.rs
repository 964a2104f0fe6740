//! `penstock topic` and `penstock sub`.

use std::fs;
use std::process::Stdio;

use penstock_client::TopicSettings;
use serde_json::{Value, json};

use crate::fixtures::quick;
use crate::harness::{Ended, Process, Server, listening, penstock};

fn run(server: &Server, line: &str) -> Ended {
    server.cli(&line.split_whitespace().collect::<Vec<_>>())
}

#[track_caller]
fn assert_has(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&actual[name], value, "{name}");
    }
}

#[test]
fn every_topic_flag_sets_its_setting_and_update_keeps_the_others() {
    let server = Server::in_memory();
    fs::write(server.path("schema.json"), "\u{feff}{\r\n\"type\": \"object\"\r\n}\r\n").unwrap();
    let create = "topic create t --partitions 2 --ordered --retention 36h --max-bytes 256MiB
        --dedup-window 1m --schema schema.json --json";
    let mut expected = json!({"partitions": 2, "ordered": true, "retention": "36h",
        "max_bytes": 256 << 20, "dedup_window": "1m", "schema": {"type": "object"}});
    assert_has(&run(&server, create).succeeded().json(), expected.clone());

    run(&server, "topic update t --ordered=false --clear schema,max-bytes").succeeded();
    expected["ordered"] = false.into();
    (expected["schema"], expected["max_bytes"]) = (Value::Null, Value::Null);
    assert_has(&run(&server, "topic show t --json").succeeded().json(), expected);
}

#[tokio::test]
async fn every_subscription_flag_sets_its_setting_and_update_keeps_the_others() {
    let server = Server::in_memory().with_orders(quick()).await;
    let create = "sub create t --topics orders,shop.** --subscriber team --start earliest
        --event-types a,b --filter key=='k' --body-pattern .* --after s --ack-timeout 2m
        --max-attempts 3 --initial-backoff 5ms --max-backoff 1h --max-in-flight 7 --max-per-key 2
        --hold-key=false --json";
    let mut expected = json!({"topics": ["orders", "shop.**"], "subscriber": "team",
        "start": "earliest", "event_types": ["a", "b"], "filter": "key=='k'", "body_pattern": ".*",
        "after": ["s"], "ack_timeout": "2m", "max_in_flight": 7, "max_per_key": 2, "hold_key": false,
        "retry": {"max_attempts": 3, "initial_backoff": "5ms", "max_backoff": "1h"}});
    assert_has(&run(&server, create).succeeded().json(), expected.clone());

    run(&server, "sub update t --max-attempts 9 --clear filter,after,subscriber").succeeded();
    expected["retry"]["max_attempts"] = 9.into();
    (expected["filter"], expected["after"]) = (Value::Null, json!([]));
    expected["subscriber"] = "t".into();
    assert_has(&run(&server, "sub show t --json").succeeded().json(), expected);
}

#[test]
fn create_may_be_repeated_and_never_overwrites() {
    let server = Server::in_memory();
    for (create, other, update) in [
        ("topic create t", "--ordered", "topic update t"),
        ("sub create s --topics t", "--max-attempts 2", "sub update s"),
    ] {
        run(&server, create).succeeded();
        run(&server, &format!("{create} {other}")).failed(1, &[update]);
        run(&server, create).succeeded();
    }
}

#[tokio::test]
async fn deleting_what_is_still_needed_takes_force() {
    let server = Server::in_memory().with_orders(quick()).await;
    run(&server, "sub create later --topics orders --after s").succeeded();
    server.publish_numbers(1, None).await;
    for delete in ["sub delete s", "topic delete orders"] {
        run(&server, delete).failed(1, &["--force"]);
        run(&server, &format!("{delete} --force")).succeeded();
        run(&server, delete).failed(1, &["there is no", "list"]);
    }
}

#[tokio::test]
async fn pause_and_resume_show_in_the_list() {
    let server = Server::in_memory().with_orders(quick()).await;
    for (action, state) in [("pause", "paused"), ("resume", " ok ")] {
        run(&server, &format!("sub {action} s")).succeeded();
        assert!(run(&server, "sub list").succeeded().stdout.contains(state));
    }
}

#[tokio::test]
async fn a_list_has_every_page() {
    let server = Server::in_memory();
    for n in 0..1001 {
        let settings = TopicSettings::default().partitions(1);
        server.client.create_topic(&format!("t{n}"), &settings).await.unwrap();
    }
    assert_eq!(run(&server, "topic list").succeeded().stdout.lines().count(), 1 + 1001);
}

#[test]
fn warnings_are_shown_and_control_characters_are_not() {
    let server = Server::in_memory();
    let created = run(&server, "sub create s --topics none.* --event-types \x1b[2J").succeeded();
    assert!(created.stderr.starts_with("warning: "), "{created:?}");
    let shown = run(&server, "sub show s").succeeded().stdout;
    assert!(shown.contains(r"\u001b[2J") && !shown.contains('\x1b'), "{shown}");
}

#[tokio::test]
async fn a_closed_stdout_is_a_quiet_end() {
    let server = Server::in_memory().with_orders(quick()).await;
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = server.command(&["topic", "list"]);
    let mut process = Process::spawn_with(&mut command, |it| it.stdout(Stdio::from(writer)));
    assert_eq!(process.finish().succeeded().stderr, "");
}

#[test]
fn beside_a_fresh_server_no_token_needs_to_be_given() {
    let [folder, elsewhere] = [(); 2].map(|()| tempfile::TempDir::new().unwrap());
    let serve = Process::spawn(&mut penstock(folder.path(), &["serve", "--listen", "127.0.0.1:0"]));
    let (_server, url) = listening(serve).unwrap();
    let list = ["topic", "list", "--url", &url];
    Process::spawn(&mut penstock(folder.path(), &list)).finish().succeeded();

    let mut command = penstock(elsewhere.path(), &list);
    Process::spawn(&mut command).finish().failed(1, &["PENSTOCK_TOKEN"]);
    command.env("PENSTOCK_DATA", folder.path().join("penstock-data"));
    Process::spawn(&mut command).finish().succeeded();
}
