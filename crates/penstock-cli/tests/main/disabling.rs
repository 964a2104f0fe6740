//! Giving up on a dead endpoint, by `disable_after`.

use std::time::{Duration, Instant};

use penstock_client::{Message, TopicSettings};

use crate::harness::{Server, eventually};
use crate::outages::{number, pushing};
use crate::postgres::Cluster;
use crate::receiver::{Answer, Receiver};

const LIMIT: Duration = Duration::from_secs(2);

impl Server {
    async fn is_paused(&self) -> bool {
        self.client.subscription("s").await.unwrap().paused
    }

    async fn until_paused(&self) {
        eventually("it is paused", async || self.is_paused().await).await;
    }
}

#[tokio::test]
async fn a_dead_endpoint_is_paused_with_a_notice_and_gets_its_whole_time_again_once_resumed() {
    let (dead, owner) =
        (Receiver::answering(|_| Answer::reply(503, &[], "down")), Receiver::start());
    let settings = pushing(dead.settings().disable_after(LIMIT)).notify_url(&owner.url);
    let server = Server::in_memory().with_orders(settings).await;
    server.publish_numbers(1, None).await;
    server.until_paused().await;
    let notice = owner.wait(2).await[1].json();
    assert_eq!(notice["type"], "subscription_paused");
    assert_eq!(
        (&notice["detail"]["disable_after"], &notice["detail"]["reason"]),
        (&"2s".into(), &"HTTP 503: down".into())
    );
    let shown = server.cli(&["sub", "show", "s"]).succeeded().stdout;
    assert!(shown.contains("succeeded for 2s") && !shown.contains(" 410"), "{shown}");

    let resumed_at = Instant::now();
    server.client.resume("s").await.unwrap();
    server.until_paused().await;
    assert!(resumed_at.elapsed() >= LIMIT - Duration::from_millis(2));
    assert_eq!(server.stats_when("s", |_| true).await.backlog, 1);
}

#[tokio::test]
async fn restarts_do_not_start_the_time_again() {
    let dead = Receiver::answering(|_| 503.into());
    let mut server =
        Server::start().with_orders(pushing(dead.settings().disable_after(2 * LIMIT))).await;
    server.publish_numbers(1, None).await;
    eventually("it is paused, though no run is as long as its limit", async || {
        server.restart();
        let run_ends = Instant::now() + LIMIT / 2;
        eventually("the run ends", async || Instant::now() > run_ends).await;
        server.is_paused().await
    })
    .await;
}

#[tokio::test]
async fn time_in_which_nothing_was_tried_does_not_count() {
    let receiver = Receiver::answering(|_| 422.into());
    let mut settings = pushing(receiver.settings().disable_after(LIMIT / 2));
    settings.retry.max_attempts = 1;
    let server = Server::in_memory().with_orders(settings).await;
    for count in 1..=2 {
        server.publish_numbers(1, None).await;
        server.stats_when("s", |it| it.dead_letters == count).await;
        let quiet_ends = Instant::now() + LIMIT * 3 / 5;
        eventually("a quiet has passed", async || Instant::now() > quiet_ends).await;
    }
    assert!(!server.is_paused().await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn one_node_of_a_cluster_does_not_give_up_while_another_has_successes() {
    let cluster = Cluster::start(2).await;
    let (first, client) = (&cluster.nodes[0], &cluster.nodes[0].client);
    client.create_topic("orders", &TopicSettings::default().partitions(2)).await.unwrap();
    cluster.settled().await;
    let receiver = Receiver::answering(|call| if number(call) == 0 { 429 } else { 200 }.into());
    client
        .create_subscription("s", &pushing(receiver.settings().disable_after(LIMIT)))
        .await
        .unwrap();
    let publish = async |payload: u32, key: &str| {
        client
            .publish("orders", &Message::json(&payload).unwrap().key(key))
            .await
            .unwrap()
            .partition
    };
    let stuck = publish(0, "stuck").await;
    let (mut key, end) = (0, Instant::now() + 2 * LIMIT);
    eventually("twice the limit passes", async || {
        // It keeps to the first key that is in the other partition.
        key += u32::from(publish(1, &key.to_string()).await == stuck);
        Instant::now() > end
    })
    .await;
    assert!(!first.is_paused().await);
    first.until_paused().await;
}
