use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::{Bus, Message, RetrySettings, SubscriptionSettings, SubscriptionStats, TopicSettings};

fn settings() -> SubscriptionSettings {
    let retry = RetrySettings::default().max_attempts(3).initial_backoff(Duration::from_millis(1));
    SubscriptionSettings::new(["orders"]).retry(retry)
}

async fn bus_with(settings: SubscriptionSettings, count: u32, key: Option<&str>) -> Bus {
    let bus = Bus::in_memory().await.unwrap();
    bus.put_topic("orders", TopicSettings::default()).await.unwrap();
    bus.put_subscription("s", settings).await.unwrap();
    for number in 0..count {
        let mut message = Message::json(&number).unwrap();
        message.key = key.map(str::to_owned);
        bus.publish("orders", message).await.unwrap();
    }
    bus
}

async fn stats_when(bus: &Bus, test: impl Fn(&SubscriptionStats) -> bool) -> SubscriptionStats {
    for _ in 0..6000 {
        let stats = bus.subscription("s").await.unwrap().stats;
        if test(&stats) {
            return stats;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("not in time: {:?}", bus.subscription("s").await);
}

#[tokio::test]
async fn a_handler_is_given_only_what_its_limit_allows() {
    for (adaptive, limit) in [(true, 10), (false, 40)] {
        let bus = bus_with(settings().max_in_flight(40).adaptive(adaptive), 100, None).await;
        let gate = Arc::new(Semaphore::new(0));
        let passing = Arc::clone(&gate);
        let worker = bus.handle("s", move |_| {
            let gate = Arc::clone(&passing);
            async move { gate.acquire().await.map(drop) }
        });
        let stats = stats_when(&bus, |it| it.in_flight >= limit).await;
        assert_eq!((stats.in_flight, stats.in_flight_limit.into()), (limit, limit));
        gate.add_permits(1);
        stats_when(&bus, |it| it.processed == 100).await;
        worker.stop().await.unwrap();
        assert_eq!(stats_when(&bus, |_| true).await.in_flight_limit, 40);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_a_panic_and_a_timeout_each_cost_one_attempt_and_keep_a_run_in_order() {
    let settings = settings().max_per_key(8).ack_timeout(Duration::from_millis(50));
    let bus = bus_with(settings, 30, Some("k")).await;
    let done = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&done);
    bus.handle("s", move |delivery| {
        let done = Arc::clone(&noted);
        async move {
            match (delivery.json::<u32>().unwrap(), delivery.attempt()) {
                (3, 1) => return Err("declined"),
                (11, 1) => panic!("on purpose"),
                (20, 1) => std::future::pending().await,
                (number, _) => done.lock().push(number),
            }
            Ok(())
        }
    });
    let stats = stats_when(&bus, |it| it.processed == 30).await;
    assert_eq!((stats.failed, stats.in_flight), (3, 0));
    assert_eq!(*done.lock(), Vec::from_iter(0..30));
    bus.close().await.unwrap();
}

#[cfg(feature = "webhooks")]
#[tokio::test]
async fn a_handler_ends_with_a_conflict_once_its_subscription_has_a_webhook() {
    let bus = bus_with(settings(), 1, None).await;
    let handle = || bus.handle("s", |_| async { Ok::<_, String>(()) });
    let running = handle();
    stats_when(&bus, |it| it.processed == 1).await;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let webhook = crate::WebhookSettings::new(format!("http://{}", listener.local_addr().unwrap()));
    bus.put_subscription("s", settings().webhook(webhook)).await.unwrap();
    for worker in [running, handle()] {
        assert_eq!(worker.join().await.unwrap_err().kind(), crate::ErrorKind::Conflict);
    }
}
