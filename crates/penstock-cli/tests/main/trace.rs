//! `penstock trace`.

use penstock_client::{Message, SubscriptionSettings};

use crate::fixtures::quick;
use crate::harness::Server;

#[tokio::test]
async fn one_screen_says_why_each_subscription_lacks_a_message() {
    let server = Server::in_memory().with_orders(quick()).await;
    for (name, settings) in [
        ("dependent", quick().after(["s"])),
        ("picky", quick().event_types(["refund"])),
        ("resting", quick()),
        ("elsewhere", SubscriptionSettings::new(["users.*"])),
    ] {
        server.client.create_subscription(name, &settings).await.unwrap();
    }
    server.client.pause("resting").await.unwrap();
    let message = Message::bytes(r#"{"total": 1.10}"#, "application/json").unwrap().key("\x1b[2J");
    let id = server.client.publish("orders", &message).await.unwrap().id;
    server.client.create_subscription("late", &quick()).await.unwrap();
    let fail = ["consume", "s", "--count", "3", "--", "sh", "-c", "echo declined >&2; false"];
    server.cli(&fail).failed(1, &[]);

    let screen = server.cli(&["trace", &id]).succeeded().stdout;
    for (start, words) in [
        ("s ", "dead_lettered"),
        (" ", "declined"),
        ("dependent", "held"),
        ("picky", "event_type"),
        ("resting", "paused"),
        ("late", "before_start"),
        ("Not subscribed", "elsewhere"),
    ] {
        let found = screen.lines().any(|line| line.starts_with(start) && line.contains(words));
        assert!(found, "no {start:?} with {words:?} in\n{screen}");
    }
    assert!(screen.lines().count() <= 24 && !screen.contains('\x1b'), "{screen}");

    let whole = server.cli(&["trace", &id, "--json"]).succeeded();
    assert!(whole.stdout.contains(r#""payload":{"total": 1.10}"#));
    assert_eq!(whole.json()["trace"].as_array().unwrap().len(), 5);
    server.cli(&["trace", "unknown"]).failed(1, &["unknown", "check the id"]);
}

#[tokio::test]
async fn many_that_did_not_match_take_one_line_and_one_can_be_asked_for() {
    let server = Server::in_memory().with_orders(quick()).await;
    for n in 0..30 {
        let settings = quick().event_types([format!("type-{n}")]);
        server.client.create_subscription(&format!("tenant-{n}"), &settings).await.unwrap();
    }
    let id = server.publish_numbers(1, None).await.remove(0);
    let screen = server.cli(&["trace", &id]).succeeded().stdout;
    assert!(screen.contains("(30 more)") && screen.lines().count() <= 12, "{screen}");
    assert_eq!(
        server.cli(&["trace", &id, "--json"]).succeeded().json()["unmatched"][0]["count"],
        30
    );
    let one = server.cli(&["trace", &id, "--subscription", "tenant-29"]).succeeded().stdout;
    assert!(one.lines().last().unwrap().starts_with("tenant-29"), "{one}");
    server.cli(&["trace", &id, "--subscription", "nobody"]).failed(1, &["nobody"]);
}
