use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::delivery::PAGE_LEN;

use super::rig::*;

#[tokio::test]
async fn a_key_completes_in_order_when_its_first_message_is_nacked() {
    let rig = Rig::new(topic()).await.with("s", on_t()).await;
    rig.send_all((0..5).map(|n| keyed("k", n))).await;
    let first = rig.some("s", 10).await;
    assert_eq!(numbers(&first), [0]);
    rig.nack("s", &first[0], "not yet").await;
    assert_eq!(rig.complete("s", 5).await, [0, 1, 2, 3, 4]);
}

#[tokio::test]
async fn unacked_messages_come_before_those_published_just_after_a_restart() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    rig.send_all((0..3).map(|n| keyed("k", n))).await;
    rig.one("s").await;
    rig.cut_power(1).await;
    rig.send(keyed("k", 3)).await;
    assert_eq!(rig.complete("s", 4).await, [0, 1, 2, 3]);
}

/// A million is too slow for a debug build. This many still outnumber the pages kept in memory.
#[tokio::test]
async fn other_keys_pass_a_stuck_key_with_twenty_pages_behind_it() {
    const STUCK: u64 = 20 * PAGE_LEN;
    let settings = on_t().max_per_key(10_000).max_in_flight(10_000);
    let rig = Rig::new(topic()).await.with("s", settings).await;
    rig.send(keyed("stuck", 0)).await;
    let first = rig.one("s").await;
    let others: Vec<_> = (1..STUCK).filter(|n| n % 1000 == 0).collect();
    let key = |n| if n % 1000 == 0 { format!("other-{n}") } else { "stuck".to_owned() };
    rig.send_all((1..STUCK).map(|n| keyed(&key(n), n))).await;

    assert_eq!(sorted(rig.complete("s", others.len()).await), others);
    rig.nothing_for("s").await;
    rig.ack("s", &first).await;
    let rest: Vec<_> = (1..STUCK).filter(|n| n % 1000 != 0).collect();
    assert!(rig.complete("s", rest.len()).await == rest);
}

#[tokio::test]
async fn a_run_is_acked_in_order_and_returns_behind_a_failure_at_no_cost() {
    let rig = Rig::new(topic()).await.with("s", on_t().max_per_key(4)).await;
    rig.send_all((0..6).map(|n| keyed("k", n))).await;
    let run = rig.some("s", 10).await;
    assert_eq!(numbers(&run), [0, 1, 2, 3]);
    rig.nothing_for("s").await;

    let early = rig.settle("s", Settle::default().ack(run[1].receipt())).await.unwrap();
    assert_eq!((early.applied, early.stale), (0, vec![run[1].receipt()]));
    rig.ack_all("s", [&run[1], &run[0]]).await;
    rig.nack("s", &run[2], "no").await;
    assert_eq!(rig.settle("s", Settle::default().ack(run[3].receipt())).await.unwrap().applied, 0);

    let again = rig.some("s", 10).await;
    assert_eq!(numbers(&again), [2, 3, 4, 5]);
    assert_eq!(again.iter().map(Delivery::attempt).collect::<Vec<_>>(), [2, 1, 1, 1]);
}

/// The in-flight limit is far below the number of workers, so a lost wake-up stalls them all.
#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn racing_workers_keep_each_key_in_order_along_a_chain() {
    const COUNT: u64 = 600;
    let limited = || on_t().max_in_flight(3).retry(attempts(100));
    let rig = Rig::new(TopicSettings::default()).await.with("first", limited()).await;
    let rig = Arc::new(rig.with("second", limited().after(["first"])).await);
    let done = Arc::new(Mutex::new(HashMap::<(&str, u64), u64>::new()));
    let mut workers = tokio::task::JoinSet::new();
    for seed in 0..12 {
        let (rig, done) = (Arc::clone(&rig), Arc::clone(&done));
        let (name, mut random) =
            (["first", "second"][seed as usize % 2], fastrand::Rng::with_seed(seed));
        workers.spawn(async move {
            while let Ok(pulled) = rig.pull(name, Pull::default().max(2).wait(MINUTE)).await {
                for delivery in pulled.messages {
                    if random.u8(..10) == 0 {
                        rig.nack(name, &delivery, "unlucky").await;
                        continue;
                    }
                    let n: u64 = delivery.json().unwrap();
                    {
                        let mut done = done.lock();
                        assert!(name == "first" || done[&("first", n % 10)] > n / 10);
                        let next = done.entry((name, n % 10)).or_default();
                        assert_eq!(std::mem::replace(next, n / 10 + 1), n / 10);
                    }
                    rig.ack(name, &delivery).await;
                }
            }
        });
    }
    for start in (0..COUNT).step_by(30) {
        rig.send_all((start..start + 30).map(|n| keyed(&(n % 10).to_string(), n))).await;
    }
    let finished =
        eventually("all are acked", async || rig.stats("second").await.processed == COUNT);
    tokio::time::timeout(MINUTE - Duration::from_secs(5), finished)
        .await
        .expect("a worker slept on");
    rig.drain();
    workers.join_all().await;
}
