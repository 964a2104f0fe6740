use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::try_join3;
use parking_lot::Mutex;

use super::rig::*;
use crate::store::files::simulated::Fault;

/// What a publisher, a worker and an operator were told before the disk stopped.
#[derive(Default, Clone)]
struct Confirmed {
    published: BTreeSet<u64>,
    /// Acks that were sent, answered or not.
    ack_sent: BTreeSet<u64>,
    acked: BTreeSet<u64>,
    setting: u32,
}

async fn work_until_the_disk_fails(bus: &Bus, first: u64, confirmed: &Mutex<Confirmed>) {
    let publish = async {
        for start in (first..).step_by(3) {
            let messages = (start..start + 3).map(|n| keyed(&(n % 7).to_string(), n));
            bus.publish_batch("t", messages).await?;
            confirmed.lock().published.extend(start..start + 3);
        }
        Ok::<_, Error>(())
    };
    let consume = async {
        loop {
            let deliveries = bus.pull("s", Pull::default().max(2)).await?.messages;
            confirmed.lock().ack_sent.extend(numbers(&deliveries));
            bus.settle(
                "s",
                deliveries.iter().fold(Settle::default(), |all, it| all.ack(it.receipt())),
            )
            .await?;
            confirmed.lock().acked.extend(numbers(&deliveries));
        }
    };
    let operate = async {
        loop {
            let next = confirmed.lock().setting + 1;
            bus.put_subscription("s", on_t().max_in_flight(100 + next)).await?;
            confirmed.lock().setting = next;
        }
    };
    let _: Result<((), (), ())> = try_join3(publish, consume, operate).await;
}

#[tokio::test]
async fn a_power_cut_loses_no_confirmed_publish_ack_or_setting() {
    let mut rig = Rig::on_disk(TopicSettings::default()).await.with("s", on_t()).await;
    let confirmed = Mutex::new(Confirmed::default());
    for seed in 0..16 {
        rig.disk().fail_after(20 + 7 * seed as usize, Fault::Crash);
        work_until_the_disk_fails(&rig, seed << 32, &confirmed).await;
        assert!(rig.disk().has_crashed());
        rig.cut_power(seed).await;

        let Confirmed { published, ack_sent, acked, setting } = confirmed.lock().clone();
        assert!(rig.subscription("s").await.unwrap().settings.max_in_flight >= 100 + setting);
        eventually("all are routed", async || {
            let stats = rig.stats("s").await;
            stats.backlog + stats.processed == rig.retained().await
        })
        .await;
        let returned = rig.complete("s", rig.stats("s").await.backlog as usize).await;
        assert!(returned.iter().all(|n| !acked.contains(n)), "seed {seed}: an ack was lost");
        let lost: Vec<_> =
            published.difference(&ack_sent).filter(|n| !returned.contains(n)).collect();
        assert!(lost.is_empty(), "seed {seed}: lost {lost:?}");
        assert!((0..7).all(|key| returned.iter().filter(|n| *n % 7 == key).is_sorted()));
        let mut confirmed = confirmed.lock();
        confirmed.ack_sent.extend(&returned);
        confirmed.acked.extend(returned);
    }
}

#[tokio::test]
async fn a_full_disk_refuses_publishes_through_a_restart_and_service_resumes_unaided() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    let large = || Message::bytes(vec![0; 1 << 20], "image/png").unwrap();
    rig.send_all((0..4).map(number)).await;
    rig.disk().set_full(true);
    refused(rig.publish("t", large()).await, ErrorKind::DiskFull, "the disk has 0 bytes");
    assert_eq!(rig.complete("s", 1).await, [0]);

    rig.restart().await;
    refused(rig.publish("t", large()).await, ErrorKind::DiskFull, "the disk has 0 bytes");
    assert_eq!(rig.complete("s", 1).await, [1]);

    rig.disk().set_full(false);
    eventually("it publishes", async || rig.publish("t", number(4)).await.is_ok()).await;
    rig.cut_power(1).await;
    assert_eq!(rig.complete("s", 3).await, [2, 3, 4]);
    assert_eq!(rig.retained().await, 5);
}

#[tokio::test]
async fn a_publish_that_meets_any_failed_call_can_be_sent_again() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    let mut failures = 0;
    for n in 0..12 {
        let message = || keyed("k", n).idempotency_key(n.to_string());
        rig.disk().fail_after(n as usize % 4, Fault::Io);
        while rig.publish("t", message()).await.is_err() {
            failures += 1;
        }
    }
    assert!(failures > 0);
    rig.cut_power(1).await;
    assert_eq!(rig.retained().await, 12);
    assert_eq!(rig.complete("s", 12).await, Vec::from_iter(0..12));
}

#[tokio::test]
async fn exactly_the_unacked_half_of_50_000_return_after_a_restart() {
    let mut rig =
        Rig::on_disk(TopicSettings::default()).await.with("s", on_t().max_in_flight(50_000)).await;
    rig.send_all((0..50_000).map(number)).await;
    let leased = rig.lease("s", 50_000).await;
    rig.ack_all("s", leased.iter().filter(|it| it.json::<u64>().unwrap() % 2 == 0)).await;
    rig.cut_power(1).await;
    assert!(sorted(rig.complete("s", 25_000).await).into_iter().eq((1..50_000).step_by(2)));
    rig.pass(Duration::from_secs(1)).await;
    rig.nothing_for("s").await;
    assert_eq!(rig.stats("s").await.processed, 50_000);
}
