//! `penstock apply`, and `serve --apply`.

use std::fs;

use penstock_client::{Action, EventFilter, Manifest, Paging, Rule, SubscriptionSettings};
use serde_json::json;
use tempfile::TempDir;

use crate::fixtures::quick;
use crate::harness::{Ended, Process, Server, penstock};
use crate::receiver::Receiver;

pub const SECRET: &str = "whsec_YSBzZWNyZXQgdGhhdCBhIHRlc3QgY2hvc2U=";
/// Each table names what comes only later, in the file and in the alphabet.
const FLOW: &str = r#"
[subscriptions.audit]
topics = ["orders.eu"]
after = ["charge"]

[subscriptions.charge]
topics = ["orders.*"]
after = ["verify"]
start = 2026-01-02T03:04:05Z
retry.max_attempts = 3

[subscriptions.verify]
topics = ["orders.eu"]
filter = """
true
  || false"""

[topics."orders.eu"]
ordered = true
max_bytes = "1GiB"
"#;

pub fn apply(
    server: &Server,
    text: impl AsRef<[u8]>,
    flags: &[&str],
    env: &[(&str, &str)],
) -> Ended {
    fs::write(server.path("bus.toml"), text).unwrap();
    let mut command = server.command(&["apply", "bus.toml"]);
    Process::spawn(command.args(flags).envs(env.iter().copied())).finish()
}

async fn events(server: &Server) -> usize {
    server.client.events(&EventFilter::default(), &Paging::default()).await.unwrap().items.len()
}

#[tokio::test]
async fn a_file_in_any_order_is_shown_then_applied_and_changes_nothing_the_second_time() {
    let server = Server::in_memory();
    let difference = r#"+ topic orders.eu
    max_bytes = 1073741824
    ordered = true
+ subscription verify
    filter = "true\n  || false"
    topics = ["orders.eu"]
+ subscription charge
    after = ["verify"]
    retry.max_attempts = 3
    start = "2026-01-02T03:04:05Z"
    topics = ["orders.*"]
+ subscription audit
    after = ["charge"]
    topics = ["orders.eu"]
"#;
    let shown = apply(&server, FLOW, &["--dry-run"], &[]).succeeded().stdout;
    assert_eq!(shown, format!("{difference}Dry run: 4 to create, 0 to update, 0 up to date.\n"));
    assert_eq!(events(&server).await, 0);

    let done = apply(&server, FLOW, &[], &[]).succeeded().stdout;
    assert_eq!(done, format!("{difference}4 created, 0 updated, 0 up to date.\n"));
    let charge = server.client.subscription("charge").await.unwrap().settings;
    assert_eq!((charge.after, charge.retry.max_attempts), (vec!["verify".to_owned()], 3));

    let windows = format!("\u{feff}{}", FLOW.replace('\n', "\r\n"));
    let utf_16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for same in [FLOW.as_bytes(), windows.as_bytes(), &utf_16] {
        assert_eq!(
            apply(&server, same, &[], &[]).succeeded().stdout,
            "No changes: 4 up to date.\n"
        );
    }
    assert_eq!(events(&server).await, 4);
}

#[tokio::test]
async fn edges_can_be_reversed_and_what_a_file_leaves_out_stays() {
    let server = Server::in_memory();
    apply(&server, FLOW, &[], &[]).succeeded();
    server.client.pause("charge").await.unwrap();
    let reversed = "[subscriptions.verify]\ntopics = ['orders.eu']\nafter = ['audit']\n\
                    [subscriptions.charge]\ntopics = ['orders.*']";
    let expected = r#"~ subscription charge
    after: ["verify"] -> []
    retry.max_attempts: 3 -> 8
~ subscription verify
    after: [] -> ["audit"]
    filter: "true\n  || false" -> (none)
0 created, 2 updated, 0 up to date.
"#;
    assert_eq!(apply(&server, reversed, &[], &[]).succeeded().stdout, expected);
    assert_eq!(server.client.subscription("audit").await.unwrap().settings.after, ["charge"]);
    assert!(server.client.subscription("charge").await.unwrap().paused);
}

#[tokio::test]
async fn secrets_come_from_the_environment_and_are_never_shown() {
    let (server, hook) = (Server::in_memory(), Receiver::start());
    let file = r#"[topics.orders]
        schema = "order.json"
        [subscriptions.s]
        topics = ["orders"]
        secret = "${SIGNING}"
        body_pattern = ".*$${.*"
        webhook.url = "${HOOK}/${WORD}"
        webhook.headers = {Authorization = "Bearer ${WORD}", Written = "hunter0"}"#;
    fs::write(server.path("order.json"), r#"{"type": "string"}"#).unwrap();
    let run = |file: &str, word, flags: &[&str]| {
        let env = [("SIGNING", SECRET), ("HOOK", &hook.url), ("WORD", word)];
        let ended = apply(&server, file, flags, &env);
        let all = format!("{ended:?}");
        assert!(!all.contains("hunter") && !all.contains(SECRET), "{all}");
        ended
    };
    let created = run(file, "hunter1\n", &[]).succeeded().stdout;
    assert!(created.contains(r#"webhook.url = "${HOOK}/${WORD}""#), "{created}");
    assert!(run(file, "hunter1", &[]).succeeded().stdout.starts_with("No changes"));
    let changed = run(file, "hunter2", &["--dry-run"]).succeeded().stdout;
    assert!(
        changed.contains(r#"headers.Authorization: "[redacted]" -> "[redacted]""#),
        "{changed}"
    );
    assert!(!changed.contains("Written"), "{changed}");
    assert_eq!(run(file, "hunter2", &["--json"]).json()["subscriptions"][0]["action"], "update");
    run(&file[..file.find("webhook.url").unwrap()], "", &["--dry-run"]).succeeded();
    run(&format!("{file}\nack_timeout = '${{WORD}}'"), "hunter3", &[]).failed(1, &["${WORD}"]);
    run(&format!("{file}\nsubscriber = '${{WORD}}'"), "hunter\"3", &[]).failed(1, &["line 9"]);
    run(&file.replace("\"hunter0\"", "hunter0"), "hunter3", &[]).failed(1, &["line 8"]);
    run(file, "", &[]).failed(1, &["line 8", "WORD is empty"]);

    server.cli(&["publish", "orders", "7"]).failed(1, &["string"]);
    server.cli(&["publish", "orders", r#""${x}""#]).succeeded();
    let call = hook.wait(1).await.remove(0);
    assert_eq!(call.line, "POST /hook/hunter2 HTTP/1.1");
    assert_eq!(call.header("authorization"), Some("Bearer hunter2"));
    assert!(call.is_signed_by(&SECRET.into()));
}

#[tokio::test]
async fn any_fault_is_given_with_its_line_before_anything_changes() {
    let server = Server::in_memory().with_orders(quick()).await;
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let unreachable = format!("webhook.url = 'http://{}'", closed.local_addr().unwrap());
    let before = events(&server).await;
    let good = "[topics.fine]\n[subscriptions.fine]\ntopics = ['fine']\n[subscriptions.z]\ntopics = ['fine']\n";
    for (bad, line, phrase) in [
        ("after = [\n'fine',\n'missing']", 8, r#"no subscription "missing""#),
        ("after = ['y']\n[subscriptions.y]\ntopics = ['fine']\nafter = ['z']", 6, "cycle"),
        ("[subscriptions.y]\ntopics = [\n'fine',\n'missing']", 9, r#"no topic "missing""#),
        ("[subscriptions.y]\nafter = []", 6, "topics"),
        ("[subscriptions.9]\ntopics = ['fine']", 6, "start with a letter"),
        ("adaptive = true\nfilter = 'key =='", 7, "filter"),
        ("[subscriptions.z.retry]\nmax_backoff = '1s'\nmax_attempts = 0", 8, "retry.max_attempts"),
        ("max_attempts = 3", 6, "did you mean retry.max_attempts?"),
        ("ack_timeout = 30", 6, r#"as in "30s""#),
        ("after = 'fine'", 6, "expected an array"),
        ("retry = []", 6, "must be a table"),
        ("adaptive\u{a0}= true", 6, "U+00A0"),
        ("topics = []", 6, "duplicate key"),
        ("secret = '${NOT_SET_ANYWHERE}'", 6, "NOT_SET_ANYWHERE is not set"),
        ("secret = 'short'", 6, "whsec_"),
        (&unreachable, 6, "webhook"),
        ("[topics.orders]\nordered = true\npartitions = 2", 8, "fixed at creation"),
        ("[topics.t]\nschema = {type = 7}", 7, "schema"),
        ("[topics.t]\nschema = 'missing.json'", 7, "missing.json"),
        ("[topics.orders.eu]", 6, r#"[topics."orders.eu"]"#),
        ("[topic.t]", 6, "[topics.orders]"),
    ] {
        let place = format!("bus.toml: line {line}: ");
        apply(&server, format!("{good}{bad}"), &[], &[]).failed(1, &[&place, phrase]);
    }
    apply(&server, "# nothing", &[], &[]).failed(1, &["no topic or subscription"]);
    assert_eq!(events(&server).await, before);
}

#[tokio::test]
async fn dropping_an_edge_that_messages_wait_on_needs_force() {
    let server = Server::in_memory().with_orders(quick()).await;
    server.client.create_subscription("later", &quick().after(["s"])).await.unwrap();
    server.publish_numbers(2, None).await;
    let file = "[topics.new]\n[subscriptions.later]\ntopics = ['orders']";
    apply(&server, file, &[], &[]).failed(1, &["line 2", "2 messages", "force"]);
    assert!(server.client.topic("new").await.is_err());
    apply(&server, file, &["--force"], &[]).succeeded();
    server.cli(&["consume", "later", "--count", "2"]).succeeded();
}

#[tokio::test]
async fn a_token_can_apply_only_what_it_could_save_alone() {
    let server = Server::in_memory().with_orders(quick()).await;
    let rule = Rule::allow([Action::Subscribe], ["subscription:team.*", "topic:orders"]);
    let client = server.client_as(&server.token([rule]).await);
    let own = Manifest::default().subscription("team.a", quick());
    for beyond in [
        own.clone().topic("orders", Default::default()),
        own.clone().subscription("s", quick()),
        own.clone().subscription("team.b", SubscriptionSettings::new(["*"])),
        own.clone().subscription("team.b", quick().after(["s"])),
    ] {
        let error = client.apply(&beyond.dry_run(true)).await.unwrap_err();
        assert_eq!(json!(error.kind()), "forbidden", "{error}");
    }
    client.apply(&own).await.unwrap();
}

#[tokio::test]
async fn many_callers_applying_one_file_at_once_make_each_change_once() {
    let server = Server::start();
    fs::write(server.path("bus.toml"), FLOW).unwrap();
    let callers: Vec<_> = (0..6).map(|_| server.spawn(&["apply", "bus.toml"])).collect();
    callers.into_iter().for_each(|mut caller| drop(caller.finish().succeeded()));
    assert_eq!(events(&server).await, 4);
}

#[tokio::test]
async fn serve_applies_a_file_at_each_start_and_does_not_start_on_a_bad_one() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("bus.toml");
    fs::write(&file, FLOW).unwrap();
    let mut server = Server::start_with(&["--data", "data", "--apply", file.to_str().unwrap()]);
    assert_eq!(events(&server).await, 4);
    server.restart();
    assert_eq!(events(&server).await, 4);
    fs::write(&file, FLOW.replace("= 3", "= 4")).unwrap();
    server.restart();
    assert_eq!(server.client.subscription("charge").await.unwrap().settings.retry.max_attempts, 4);

    fs::write(&file, FLOW.replace("= 3", "= 0")).unwrap();
    let args = ["serve", "--memory", "--listen", "127.0.0.1:0", "--apply", "bus.toml"];
    let ended = Process::spawn(&mut penstock(folder.path(), &args)).finish();
    assert_eq!(ended.failed(1, &["bus.toml: line 10: "]).stdout, "");
}
