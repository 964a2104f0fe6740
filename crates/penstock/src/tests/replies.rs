//! The memory of replies to pulls, when workers do not read them.

use std::time::Duration;

use futures_util::FutureExt;

use super::rig::*;

const MIB: usize = 1 << 20;

type Unread = (Pulled<Delivery>, Reservation);

/// A bus whose subscriptions `s` and `other` each have forty large messages.
async fn with_large_messages() -> (Rig, Caller<&'static str>) {
    let rig = Rig::new(topic()).await.with("s", on_t()).await.with("other", on_t()).await;
    for _ in 0..40 {
        rig.send(Message::json(&"x".repeat(MIB - 2)).unwrap()).await;
    }
    let caller = Gate::new(&rig, |_| true).caller(b"admin", "pull", "pull").unwrap();
    (rig, caller)
}

/// Pulls and keeps the replies, until the subscription has no more memory.
async fn stall(caller: &Caller<&str>, name: &str) -> Vec<Unread> {
    let mut unread = Vec::new();
    loop {
        match caller.pull(name, Pull::default().max(10)).await {
            Ok(reply) => {
                assert!(!reply.0.messages.is_empty(), "{name} was given all its messages");
                unread.push(reply);
            }
            Err(error) => {
                refused(Err::<(), _>(error), ErrorKind::Overloaded, "memory budget");
                return unread;
            }
        }
    }
}

fn count(unread: &[Unread]) -> usize {
    unread.iter().map(|(pulled, _)| pulled.messages.len()).sum()
}

#[tokio::test(start_paused = true)]
async fn unread_replies_take_half_of_the_memory_at_most_and_delay_no_other_subscription() {
    let (rig, caller) = with_large_messages().await;
    let unread = stall(&caller, "s").await;
    assert!(count(&unread) * MIB <= rig.parts().services.budget.replies_bytes() / 2);
    assert_eq!(rig.stats("s").await.in_flight, count(&unread) as u64);

    let began = tokio::time::Instant::now();
    let (pulled, _memory) = caller.pull("other", Pull::default()).await.unwrap();
    assert!(!pulled.messages.is_empty());
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_pull_that_waits_for_memory_holds_no_lease_and_goes_on_when_a_reply_is_sent() {
    let (rig, caller) = with_large_messages().await;
    let unread = stall(&caller, "s").await;
    let leased = count(&unread) as u64;
    let send_later = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(rig.stats("s").await.in_flight, leased);
        drop(unread);
    };
    let (reply, ()) = tokio::join!(caller.pull("s", Pull::default().max(1)), send_later);
    let next = &reply.unwrap().0.messages[0];
    assert_eq!((next.sequence(), next.attempt()), (leased, 1));
}

#[tokio::test(start_paused = true)]
async fn a_small_reply_goes_out_though_many_subscriptions_have_taken_all_the_memory() {
    let (mut rig, caller) = with_large_messages().await;
    let mut unread = Vec::new();
    for name in (0..20).map(|n| format!("stuck-{n}")) {
        rig = rig.with(&name, on_t().start(Start::Earliest)).await;
        unread.push(stall(&caller, &name).await);
    }
    assert_eq!(count(unread.last().unwrap()), 0);

    let rig = rig.with("small", on_t()).await;
    rig.send(number(7)).await;
    let (pulled, _memory) = caller.pull("small", Pull::default()).await.unwrap();
    assert_eq!(numbers(&pulled.messages), [7]);
}

#[tokio::test]
async fn pulls_that_are_never_polled_again_keep_no_other_from_reading_the_log() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    rig.send(number(7)).await;
    rig.restart().await;
    let log = &rig.parts().catalog.topic("t").unwrap().log;
    let mut parked = Vec::from_iter((0..100).map(|_| Box::pin(log.batches(0, 0..1))));
    for read in &mut parked {
        assert!(read.now_or_never().is_none());
    }
    log.forget_cached(0, 0..1);
    let pulled = tokio::time::timeout(PATIENCE, rig.complete("s", 1)).await;
    assert_eq!(pulled.unwrap(), [7]);
}
