//! What workers, later subscriptions and retention see of an erase.

use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::traces::Traces;
use super::*;

#[tokio::test]
async fn ids_are_checked_first_and_a_dry_run_changes_nothing() {
    let rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    rig.put_topic("u", topic()).await.unwrap();
    let of_u = rig.publish("u", number(0)).await.unwrap().id;
    let (first, second) = (rig.send(secret(1)).await, rig.send(secret(2)).await);
    for id in [&of_u, "m1"] {
        refused(rig.erase("t", &Erase::default().ids([&first, id])).await, ErrorKind::NotFound, id);
    }
    refused(rig.erase("t", &by_key().ids([&first])).await, ErrorKind::InvalidArgument, "one of");
    refused(rig.erase("v", &by_key()).await, ErrorKind::NotFound, "v");
    assert_eq!(erase(&rig, by_key().dry_run(true)).await, 2);
    assert_eq!((rig.stats("s").await.backlog, erase_events(&rig).await.len()), (2, 0));

    assert_eq!(erase(&rig, Erase::default().ids([&second, &second])).await, 1);
    let both = Erase::default().ids([&first, &second]);
    let counted = rig.acting_as("dpo").erase("t", &both).await.unwrap();
    assert_eq!((counted.count, counted.passed_over), (1, [("gone".into(), 1)].into()));
    let event = erase_events(&rig).await.pop().unwrap();
    assert_eq!((&*event.actor, &event.detail["count"]), ("dpo", &1.into()));
    refused(rig.trace(&first).await, ErrorKind::NotFound, &first);
    assert_eq!(rig.publish("t", secret(3)).await.unwrap().sequence, 2);
    assert_eq!(rig.complete("s", 1).await, [3]);
}

#[tokio::test]
async fn a_stuck_worker_loses_its_leases_and_can_store_nothing() {
    let settings = on_t().durable_leases(true).max_per_key(2).max_in_flight(2);
    let mut rig = Rig::on_disk(topic()).await.with("s", settings).await;
    rig.put_subscription("next", on_t().after(["s"])).await.unwrap();
    rig.send_all([secret(1), secret(2), secret(3)]).await;
    let stuck = rig.lease("s", 2).await;
    rig.send(number(4)).await;
    assert_eq!(erase(&rig, by_key()).await, 3);

    for _ in 0..2 {
        let ack = Settle::default().ack_with(stuck[0].receipt(), RawJson::of(SECRET).unwrap());
        for settle in [ack, rejection(&stuck[1], SECRET)] {
            assert_eq!(rig.settle("s", settle).await.unwrap().stale.len(), 1);
        }
        assert!(Traces::of(&rig).await.kinds.is_empty());
        let stats = rig.stats("s").await;
        assert_eq!((stats.in_flight, stats.backlog), (0, 1));
        rig.cut_power(1).await;
    }
    rig.send(keyed(KEY, 5)).await;
    for name in ["s", "next"] {
        assert_eq!(sorted(rig.complete(name, 2).await), [4, 5]);
    }
}

#[tokio::test]
async fn a_handler_is_not_given_an_erased_message_that_was_leased_behind_another() {
    let rig = Rig::new(topic()).await.with("s", on_t().max_per_key(3)).await;
    let ids = rig.publish_batch("t", [1, 2, 3].map(secret)).await.unwrap();
    let (seen, gate) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Semaphore::new(0)));
    let shared = (Arc::clone(&seen), Arc::clone(&gate));
    let _worker = rig.handle("s", move |delivery: Delivery| {
        let (seen, gate) = shared.clone();
        async move {
            seen.lock().push(delivery.json::<u64>().unwrap());
            drop(gate.acquire().await);
            Ok::<_, Infallible>(())
        }
    });
    eventually("the first is being handled", async || seen.lock().len() == 1).await;
    assert_eq!(rig.stats("s").await.in_flight, 3);
    assert_eq!(erase(&rig, Erase::default().ids([&ids[1].id])).await, 1);
    gate.add_permits(1);
    eventually("the rest is done", async || rig.stats("s").await.backlog == 0).await;
    assert_eq!(*seen.lock(), [1, 3]);
}

#[tokio::test]
async fn replays_and_new_subscriptions_never_get_them() {
    let rig = Rig::on_disk(topic()).await.with("s", on_t().replay_rate(1000)).await;
    rig.send_all([secret(1), number(2), secret(3)]).await;
    rig.send(secret(4)).await;
    rig.complete("s", 4).await;
    let everything = Replay::new("s", Timestamp::UNIX_EPOCH).include_acked(true);
    let running = rig.start_replay(everything.clone()).await.unwrap().id;
    assert_eq!(erase(&rig, by_key()).await, 3);

    assert_eq!(rig.complete("s", 1).await, [2]);
    let is_over = async || rig.replay(&running).await.unwrap().state == ReplayState::Completed;
    eventually("the replay ends", is_over).await;
    let ended = rig.replay(&running).await.unwrap();
    assert_eq!((ended.message_count, ended.acked, ended.skipped), (4, 1, 3));
    assert_eq!(rig.start_replay(everything).await.unwrap().message_count, 1);
    rig.put_subscription("late", on_t().start(Start::Earliest)).await.unwrap();
    rig.send(number(5)).await;
    assert_eq!(sorted(rig.complete("late", 2).await), [2, 5]);
    assert_eq!(rig.stats("late").await.backlog, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn among_many_keys_in_use_only_the_chosen_go_and_the_rest_keep_their_order() {
    const COUNT: u64 = 36_000;
    let key = |n: u64| if n.is_multiple_of(3) { KEY.to_owned() } else { format!("k{}", n % 4000) };
    let tuning = crate::store::disk::Tuning { segment_bytes: 128 << 10, ..Default::default() };
    let mut rig = Rig::on_tuned_disk(tuning, topic().partitions(2)).await.with("s", on_t()).await;
    let mut ids = Vec::new();
    for first in (0..COUNT).step_by(1000) {
        let messages = (first..first + 1000).map(|n| keyed(&key(n), n));
        ids.push(rig.publish_batch("t", messages).await.unwrap().remove(1).id);
    }
    // This one is still routing when the erase begins.
    rig.put_subscription("late", on_t().start(Start::Earliest)).await.unwrap();
    let by_id = Erase::default().ids(&ids);
    let (of_key, of_ids) = tokio::join!(erase(&rig, by_key()), erase(&rig, by_id));
    // A third of the ids have the key, and both erases may count those.
    assert!((COUNT / 3 + 24..=COUNT / 3 + 36).contains(&(of_key + of_ids)), "{of_key} {of_ids}");

    let left = Vec::from_iter((0..COUNT).filter(|n| n % 3 > 0 && n % 1000 != 1));
    assert_eq!(rig.retained().await, left.len() as u64);
    for name in ["late", "s"] {
        let mut done = rig.complete(name, left.len()).await;
        let mut expected = left.clone();
        [&mut done, &mut expected].into_iter().for_each(|it| it.sort_by_key(|n| n % 4000));
        assert!(done == expected, "{name} got other messages, or a key's out of order");
        assert_eq!(rig.stats(name).await.backlog, 0);
        rig.cut_power(1).await;
    }
}

#[tokio::test]
async fn a_gap_at_the_end_of_the_log_does_not_age_the_messages_before_it() {
    let rig = Rig::new(topic().retention(DAY).dedup_window(MINUTE)).await;
    rig.send(number(0)).await;
    rig.pass(20 * HOUR).await;
    rig.send(number(1)).await;
    rig.send_all((2..9).map(secret)).await;
    assert_eq!(erase(&rig, by_key()).await, 7);
    rig.pass(5 * HOUR).await;

    // A search looks first where the wall clock last went back, which here is at the gap.
    let topic = rig.parts().catalog.topic("t").unwrap();
    let extent = topic.extent.lock().partitions[0].clone();
    let since = rig.parts().services.clock.now() - DAY.as_millis() as u64;
    let ordered_from_the_gap = crate::store::PartitionExtent { ordered_from: 2, ..extent };
    assert_eq!(topic.log.first_since(0, &ordered_from_the_gap, 0, since).await.unwrap(), 1);
    rig.until_retained(1).await;
    assert_eq!(stored_numbers(&rig).await, [1]);

    rig.pass(DAY).await;
    let is_empty = async || topic.extent.lock().partitions[0].sequences == (9..9);
    rig.while_time_passes("the gap is freed too", is_empty).await;
}

#[tokio::test]
async fn messages_behind_an_erased_dead_letter_are_never_released() {
    let rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    rig.send(secret(0)).await;
    rig.settle("s", rejection(&rig.one("s").await, "declined")).await.unwrap();
    rig.send_all((1..6000).map(secret)).await;
    let worker = async {
        loop {
            rig.nothing_for("s").await;
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        count = erase(&rig, by_key()) => assert_eq!(count, 6000),
        _ = worker => {}
    }
}
