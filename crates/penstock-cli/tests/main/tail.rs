//! `penstock tail`

use penstock_client::Message;

use crate::fixtures::quick;
use crate::harness::{Server, eventually};

fn numbers(text: &str) -> Vec<u32> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
async fn it_prints_each_new_message_once_through_a_restart_and_consumes_nothing() {
    let mut server = Server::start().with_orders(quick()).await;
    server.client.publish("orders", &Message::json("earlier").unwrap()).await.unwrap();
    let mut tail = server.spawn(&["tail", "orders", "--count", "1503"]);
    eventually("it has found the end", async || tail.stderr().contains("Waiting")).await;
    server.publish_numbers(1500, None).await;
    eventually("it prints", async || tail.stdout().lines().count() == 1500).await;
    server.restart();
    server.publish_numbers(5, Some("k")).await;

    let mut printed = numbers(&tail.finish().succeeded().stdout);
    assert_eq!(printed.split_off(1500), [0, 1, 2]);
    printed.sort_unstable();
    assert_eq!(printed, Vec::from_iter(0..1500));
    let checkpoints = server.client.checkpoints("s").await.unwrap();
    assert!(checkpoints.iter().all(|partition| partition.sequence == 0));
}

#[tokio::test]
async fn it_can_begin_earlier_keep_to_a_key_and_stop_at_the_end() {
    let server = Server::in_memory().with_orders(quick()).await;
    server.publish_numbers(2, Some("a")).await;
    let ids = server.publish_numbers(3, Some("b")).await;
    let run = |flags: &[&str]| server.cli(&[&["tail", "orders"], flags].concat()).succeeded();
    assert_eq!(run(&["--no-follow"]).stdout.lines().count(), 5);
    assert_eq!(numbers(&run(&["--no-follow", "--key", "b"]).stdout), [0, 1, 2]);
    assert_eq!(
        run(&["--since", "1h", "--key", "b", "--count", "1", "--json"]).json()["id"],
        ids[0]
    );
    assert_eq!(run(&["--no-follow", "--since", "2999-01-01"]).stdout, "");
    server.cli(&["tail", "missing"]).failed(1, &[r#"no topic "missing""#]);
}

#[tokio::test]
async fn it_tries_a_filter_and_says_where_that_could_not_be_evaluated() {
    let server = Server::in_memory().with_orders(quick()).await;
    let mut following =
        server.spawn(&["tail", "orders", "--filter", "payload > 7", "--count", "1"]);
    eventually("it has found the end", async || following.stderr().contains("Waiting")).await;
    let odd = Message::json("text").unwrap().key("k");
    let odd = server.client.publish("orders", &odd).await.unwrap().id;
    server.publish_numbers(10, Some("k")).await;
    assert_eq!(numbers(&following.finish().succeeded().stdout), [8]);

    let ended =
        server.cli(&["tail", "orders", "--no-follow", "--filter", "payload > 7"]).succeeded();
    assert_eq!(numbers(&ended.stdout), [8, 9]);
    for words in [&odd, "matched 2 of 11, and could not be evaluated on 1."] {
        assert!(ended.stderr.contains(words), "{}", ended.stderr);
    }
    server.cli(&["tail", "orders", "--filter", "payload >"]).failed(1, &["filter"]);
}
