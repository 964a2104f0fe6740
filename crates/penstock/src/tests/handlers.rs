use std::future::pending;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};

use super::rig::*;

/// Starts a handler that says which message it has, and then waits for a permit to finish.
fn gated(bus: &Bus) -> (Worker, mpsc::UnboundedReceiver<u64>, Arc<Semaphore>) {
    let ((started, starts), gate) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(0)));
    let permits = Arc::clone(&gate);
    let worker = bus.handle("s", move |delivery| {
        started.send(delivery.json().unwrap()).unwrap();
        let permits = Arc::clone(&permits);
        async move { permits.acquire().await.map(|permit| permit.forget()) }
    });
    (worker, starts, gate)
}

#[tokio::test]
async fn an_error_or_a_panic_is_a_failed_attempt_with_its_reason() {
    let rig = Rig::new(topic()).await.with("s", on_t().retry(attempts(2))).await;
    rig.handle("s", |delivery| async move {
        match delivery.json().unwrap() {
            0 => Err("declined"),
            1 => panic!("out of range"),
            _ => Ok(()),
        }
    });
    rig.send_all((0..3).map(number)).await;
    let mut dead = rig.dead("s", 2).await;
    dead.sort_by_key(|entry| entry.message.sequence());
    let reasons: Vec<_> = dead.iter().map(|it| (&*it.reason, it.failure_count)).collect();
    assert_eq!(reasons, [("declined", 2), ("the handler panicked: out of range", 2)]);
    eventually("the third is acked", async || rig.stats("s").await.processed == 1).await;
}

#[tokio::test]
async fn a_handler_that_outlasts_the_timeout_is_dropped_and_has_failed() {
    let rig = Rig::new(topic()).await.with("s", on_t().retry(attempts(1))).await;
    let (started, mut starts) = mpsc::unbounded_channel();
    rig.handle("s", move |_| {
        let (alive, dropped) = tokio::sync::oneshot::channel::<()>();
        started.send(dropped).unwrap();
        async move {
            let _alive = alive;
            pending::<Result<()>>().await
        }
    });
    rig.send(number(0)).await;
    let dropped = starts.recv().await.unwrap();
    rig.pass(HOUR + MINUTE).await;
    assert!(dropped.await.is_err());
    let entry = &rig.dead("s", 1).await[0];
    assert_eq!((entry.category, entry.failure_count), (Category::Timeout, 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn handlers_keep_each_key_in_order_through_failures() {
    for max_per_key in [1, 8] {
        let rig = Rig::new(TopicSettings::default())
            .await
            .with("s", on_t().max_per_key(max_per_key))
            .await;
        let done = Arc::new(Mutex::new(Vec::new()));
        for _ in 0..2 {
            let done = Arc::clone(&done);
            rig.handle("s", move |delivery| {
                let done = Arc::clone(&done);
                async move {
                    let n: u64 = delivery.json().unwrap();
                    tokio::task::yield_now().await;
                    if n.is_multiple_of(7) && delivery.attempt() == 1 {
                        return Err("not yet");
                    }
                    done.lock().push(n);
                    Ok(())
                }
            });
        }
        rig.send_all((0..500).map(|n| keyed(&(n % 10).to_string(), n))).await;
        eventually("all are acked", async || rig.stats("s").await.processed == 500).await;
        let mut done = done.lock().clone();
        done.sort_by_key(|n| n % 10);
        assert!(done.into_iter().eq((0..10).flat_map(|key| (key..500).step_by(10))));
    }
}

#[tokio::test]
async fn stopping_or_closing_finishes_the_message_in_hand_and_takes_no_more() {
    for closes in [false, true] {
        let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
        let (worker, mut starts, gate) = gated(&rig);
        rig.send_all([keyed("k", 0), keyed("k", 1)]).await;
        assert_eq!(starts.recv().await, Some(0));
        let end = async {
            if closes { rig.close().await.and(worker.join().await) } else { worker.stop().await }
        };
        tokio::join!(biased; end, async { gate.add_permits(2) }).0.unwrap();
        assert_eq!(starts.recv().await, None);

        rig.cut_power(1).await;
        let next = rig.one("s").await;
        assert_eq!((next.payload(), next.attempt()), (&b"1"[..], 1));
    }
}

#[tokio::test]
async fn closing_gives_up_on_a_hung_handler_at_no_cost_in_attempts() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    let (_worker, mut starts, _gate) = gated(&rig);
    rig.send(number(0)).await;
    starts.recv().await;
    tokio::join!(biased; rig.close(), rig.pass(MINUTE)).0.unwrap();
    rig.restart().await;
    assert_eq!(rig.one("s").await.attempt(), 1);
}

#[tokio::test]
async fn a_worker_says_when_its_subscription_is_missing_or_deleted() {
    let rig = Rig::new(topic()).await;
    refused(gated(&rig).0.join().await, ErrorKind::NotFound, "subscription");
    let rig = rig.with("s", on_t()).await;
    let (worker, ..) = gated(&rig);
    rig.delete_subscription("s", false).await.unwrap();
    refused(worker.join().await, ErrorKind::NotFound, "subscription");
}
