use std::time::Duration;

use futures_util::FutureExt;

use super::rig::*;

const PAST_THE_LEASE: Duration = Duration::from_secs(3601);

#[tokio::test]
async fn a_late_nack_is_stale_and_the_next_lease_stands() {
    let rig = Rig::new(topic()).await.with("s", on_t()).await;
    rig.send(number(0)).await;
    let a = rig.one("s").await;
    rig.pass(PAST_THE_LEASE).await;
    let b = rig.one("s").await;
    assert_eq!(b.attempt(), 2);

    let late = rig.settle("s", Settle::default().nack(Nack::new(a.receipt()))).await.unwrap();
    assert_eq!((late.applied, late.stale), (0, vec![a.receipt()]));
    rig.nothing_for("s").await;
    rig.ack("s", &b).await;
}

#[tokio::test]
async fn a_nack_just_after_the_timeout_is_not_a_second_failure() {
    let rig = Rig::new(topic()).await.with("s", on_t().retry(attempts(3))).await;
    rig.send(number(0)).await;
    for attempt in 1..=3 {
        let delivery = rig.one("s").await;
        assert_eq!(delivery.attempt(), attempt);
        rig.pass(HOUR + Duration::from_millis(2)).await;
        let nack = Settle::default().nack(Nack::new(delivery.receipt()));
        assert_eq!(rig.settle("s", nack).await.unwrap().applied, 0);
    }
    let entry = &rig.dead("s", 1).await[0];
    assert_eq!((entry.category, entry.failure_count), (Category::Timeout, 3));
    assert_eq!(rig.stats("s").await.failed, 3);
}

#[tokio::test]
async fn a_window_full_of_expired_messages_comes_free() {
    let rig = Rig::new(topic()).await.with("s", on_t().max_in_flight(3)).await;
    rig.send_all((0..3).map(|n| number(n).ttl(10 * MINUTE)).chain((3..6).map(number))).await;
    let window = rig.lease("s", 3).await;
    rig.pass(11 * MINUTE).await;
    rig.nothing_for("s").await;
    // One in flight may finish its attempt.
    rig.ack("s", &window[0]).await;
    rig.pass(HOUR).await;
    assert_eq!(numbers(&rig.lease("s", 3).await), [3, 4, 5]);
    assert!(rig.dead("s", 2).await.iter().all(|entry| entry.category == Category::Expired));
}

#[tokio::test(start_paused = true)]
async fn a_pull_that_is_dropped_after_it_was_woken_passes_its_turn_on() {
    let rig = Rig::new(topic()).await.with("s", on_t()).await;
    let (mut gone, mut patient) = (rig.one("s").boxed(), rig.one("s").boxed());
    assert!((&mut gone).now_or_never().is_none() && (&mut patient).now_or_never().is_none());
    rig.send(number(0)).await;
    drop(gone);
    let delivery = tokio::time::timeout(MINUTE / 2, patient).await.expect("it was not woken");
    assert_eq!(delivery.attempt(), 1);
}

#[tokio::test]
async fn extending_restarts_the_timeout_for_twelve_hours_at_most() {
    let rig = Rig::new(topic()).await.with("s", on_t()).await;
    rig.send(number(0)).await;
    let receipt = rig.one("s").await.receipt();
    for _ in 0..14 {
        rig.pass(50 * MINUTE).await;
        rig.apply("s", Settle::default().extend(&receipt)).await;
    }
    rig.nothing_for("s").await;
    rig.pass(21 * MINUTE).await;
    assert_eq!(rig.settle("s", Settle::default().extend(&receipt)).await.unwrap().applied, 0);
    assert_eq!(rig.one("s").await.attempt(), 2);
}

#[tokio::test]
async fn releasing_costs_no_attempt() {
    let rig = Rig::new(topic()).await.with("s", on_t().max_per_key(2).retry(attempts(1))).await;
    rig.send_all((0..2).map(|n| keyed("k", n))).await;
    for _ in 0..3 {
        let run = rig.some("s", 2).await;
        assert_eq!((numbers(&run), run[0].attempt()), (vec![0, 1], 1));
        rig.apply("s", Settle::default().release(run[0].receipt()).release(run[1].receipt())).await;
    }
    assert_eq!(rig.stats("s").await.failed, 0);
}

#[tokio::test]
async fn backoff_doubles_up_to_its_cap_and_a_nacks_delay_replaces_it() {
    let retry = attempts(9).initial_backoff(HOUR).max_backoff(3 * HOUR);
    let rig = Rig::new(topic()).await.with("s", on_t().retry(retry)).await;
    rig.send(number(0)).await;
    let mut delivery = rig.one("s").await;
    // In minutes, with jitter.
    for (delay, least, most) in
        [(None, 60, 75), (None, 120, 150), (None, 144, 180), (Some(DAY), 1440, 1440)]
    {
        let mut nack = Nack::new(delivery.receipt());
        nack.delay = delay;
        rig.apply("s", Settle::default().nack(nack)).await;
        rig.pass((least - 5) * MINUTE).await;
        rig.nothing_for("s").await;
        rig.pass((most - least + 5) * MINUTE).await;
        delivery = rig.one("s").await;
    }
}

#[tokio::test]
async fn a_receipt_is_good_once_and_on_its_own_subscription_only() {
    let rig = Rig::new(topic()).await.with("a", on_t()).await.with("b", on_t()).await;
    rig.send(number(0)).await;
    let (receipt, _) = (rig.one("a").await.receipt(), rig.one("b").await);
    assert_eq!(rig.settle("b", Settle::default().ack(&receipt)).await.unwrap().applied, 0);
    let twice = rig.settle("a", Settle::default().ack(&receipt).ack(&receipt)).await.unwrap();
    assert_eq!((twice.applied, twice.stale), (1, vec![receipt]));
}

#[tokio::test]
async fn a_restart_keeps_failed_attempts_and_charges_none_for_a_cut_lease() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    rig.send(number(0)).await;
    rig.nack("s", &rig.one("s").await, "once").await;
    let cut = rig.one("s").await;
    rig.cut_power(1).await;
    assert_eq!(rig.one("s").await.attempt(), 2);
    assert_eq!(rig.settle("s", Settle::default().ack(cut.receipt())).await.unwrap().applied, 0);
}

#[tokio::test]
async fn max_in_flight_counts_every_partition_and_an_ack_in_a_pull_makes_room() {
    let rig = Rig::new(TopicSettings::default()).await.with("s", on_t().max_in_flight(5)).await;
    rig.send_all((0..40).map(number)).await;
    let leased = rig.some("s", 100).await;
    assert_eq!(leased.len(), 5);
    rig.nothing_for("s").await;
    let pulled =
        rig.pull("s", Pull::default().ack([leased[0].receipt(), "junk".into()])).await.unwrap();
    assert_eq!((pulled.messages.len(), pulled.stale), (1, vec!["junk".to_owned()]));
}

#[tokio::test]
async fn a_pull_of_large_messages_is_cut_short_and_loses_none() {
    let rig = Rig::new(topic()).await.with("s", on_t()).await;
    rig.send_all((0..12).map(|_| Message::bytes(vec![7; 1 << 20], "image/png").unwrap())).await;
    let mut leased = rig.some("s", 12).await;
    assert!(leased.len() < 12);
    assert_eq!(rig.stats("s").await.in_flight, leased.len() as u64);
    leased.extend(rig.lease("s", 12 - leased.len()).await);
    assert!(leased.iter().zip(0..).all(|(it, n)| (it.sequence(), it.attempt()) == (n, 1)));
}

#[tokio::test]
async fn a_caller_that_never_waits_does_not_starve_other_tasks() {
    async fn lets_others_run(mut call: impl AsyncFnMut()) -> bool {
        let other = tokio::spawn(async {});
        for _ in 0..1000 {
            call().await;
        }
        other.is_finished()
    }
    let rig = Rig::new(topic().ordered(true)).await.with("s", on_t()).await;
    let at_once = || Pull::default().wait(Duration::ZERO);
    assert!(lets_others_run(async || drop(rig.pull("s", at_once()).await.unwrap())).await);
    assert!(lets_others_run(async || drop(rig.settle("s", Settle::default()).await)).await);
    assert!(lets_others_run(async || drop(rig.publish("t", number(0)).await.unwrap_err())).await);
}
