use std::cell::Cell;
use std::time::Duration;

use super::rig::*;

#[tokio::test]
async fn a_dead_letter_holds_its_key_and_a_failed_retry_is_the_same_entry() {
    let rig = Rig::new(topic()).await.with("s", on_t().retry(attempts(1))).await;
    rig.send(keyed("k", 0)).await;
    let behind = rig.send(keyed("k", 1)).await;
    rig.nack("s", &rig.one("s").await, "first").await;
    let id = rig.dead("s", 1).await.remove(0).id;
    rig.traced(&behind, "s", TraceState::Held, "a dead letter holds its key").await;
    assert_eq!(rig.stats("s").await.held, 1);

    let by_id = DeadLetterFilter::default().ids([&id]);
    assert_eq!(rig.retry_dead_letters(&by_id).await, Ok(1));
    assert_eq!(rig.dead_letter(&id).await.unwrap().status, DeadLetterStatus::Retrying);
    let retried = rig.one("s").await;
    assert_eq!(retried.attempt(), 1);
    rig.nack("s", &retried, "second").await;
    let entry = rig.dead_letter(&id).await.unwrap();
    assert_eq!(
        (entry.status, entry.failure_count, &*entry.reason),
        (DeadLetterStatus::Dead, 2, "second")
    );

    assert_eq!(rig.discard_dead_letters(&by_id).await, Ok(1));
    refused(rig.dead_letter(&id).await, ErrorKind::NotFound, &id);
    assert_eq!(rig.complete("s", 1).await, [1]);
}

#[tokio::test]
async fn without_hold_key_a_key_moves_on_and_its_retries_keep_their_order() {
    let rig = Rig::new(topic()).await.with("s", on_t().hold_key(false)).await;
    rig.send_all((0..4).map(|n| keyed("k", n))).await;
    for _ in 0..3 {
        rig.reject_next("s").await;
    }
    assert_eq!(rig.complete("s", 1).await, [3]);
    assert_eq!(rig.retry_dead_letters(&every_dead_letter_of("s")).await, Ok(3));
    assert_eq!(rig.complete("s", 3).await, [0, 1, 2]);
}

#[tokio::test]
async fn a_dead_letter_that_the_stats_count_can_be_listed_and_retried_at_once() {
    let rig = Rig::on_disk(topic()).await.with("s", on_t().retry(attempts(1))).await;
    let all = every_dead_letter_of("s");
    for lists in [true, false] {
        rig.send(number(0)).await;
        rig.one("s").await;
        rig.pass(HOUR + Duration::from_secs(1)).await;
        while rig.stats("s").await.dead_letters == 0 {
            tokio::task::yield_now().await;
        }
        if lists {
            assert_eq!(rig.dead_letters(&all, &Paging::default()).await.unwrap().items.len(), 1);
        }
        assert_eq!(rig.retry_dead_letters(&all).await, Ok(1));
        rig.complete("s", 1).await;
    }
}

#[tokio::test]
async fn pages_of_dead_letters_are_oldest_first_across_causes() {
    let rig = Rig::new(topic()).await.with("s", on_t().retry(attempts(1))).await;
    rig.send_all((0..40).map(number)).await;
    for reason in ["declined", "offline", "unknown"].iter().cycle().take(40) {
        rig.nack("s", &rig.one("s").await, reason).await;
    }
    let (mut paging, mut listed) = (Paging::default().limit(7), Vec::new());
    for _ in 0..6 {
        let page = rig.dead_letters(&DeadLetterFilter::default(), &paging).await.unwrap();
        listed.extend(page.items.iter().map(|entry| entry.message.sequence()));
        paging.cursor = page.next;
    }
    assert_eq!((listed, paging.cursor), (Vec::from_iter(0..40), None));
}

#[tokio::test]
async fn a_dead_letter_is_found_while_it_changes_cause() {
    let rig = Rig::on_disk(topic()).await.with("s", on_t().retry(attempts(1))).await;
    rig.send(number(0)).await;
    rig.reject_next("s").await;
    let (id, all) = (rig.dead("s", 1).await.remove(0).id, every_dead_letter_of("s"));
    let by_id = DeadLetterFilter::default().ids([&id]).dry_run(true);
    for reason in ["declined", "offline"].iter().cycle().take(100) {
        assert_eq!(rig.retry_dead_letters(&all).await, Ok(1));
        let (retried, has_moved) = (rig.one("s").await, Cell::new(false));
        let fail = async {
            tokio::task::yield_now().await;
            rig.nack("s", &retried, reason).await;
            has_moved.set(true);
        };
        let get = async {
            while !has_moved.get() {
                rig.dead_letter(&id).await.unwrap();
            }
        };
        let list = async {
            while !has_moved.get() {
                let page = rig.dead_letters(&all, &Paging::default()).await.unwrap();
                assert_eq!(page.items.len(), 1);
            }
        };
        let act = async {
            while !has_moved.get() {
                assert_eq!(rig.discard_dead_letters(&by_id).await, Ok(1));
            }
        };
        tokio::join!(list, act, get, fail);
    }
}

#[tokio::test]
async fn a_deleted_topics_dead_letters_can_be_retried_after_a_restart() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    rig.send_all([keyed("k", 0), keyed("k", 1), keyed("j", 2)]).await;
    rig.reject_next("s").await;
    let cut = rig.one("s").await;
    refused(rig.delete_topic("t", false).await, ErrorKind::Conflict, "2 unsettled");
    rig.delete_topic("t", true).await.unwrap();
    refused(rig.publish("t", number(0)).await, ErrorKind::NotFound, "topic");
    assert_eq!(rig.settle("s", Settle::default().ack(cut.receipt())).await.unwrap().applied, 0);

    rig.cut_power(1).await;
    rig.put_topic("t", topic()).await.unwrap();
    rig.send(keyed("k", 3)).await;
    assert_eq!(rig.complete("s", 1).await, [3]);
    assert_eq!(rig.dead("s", 1).await[0].message.topic(), "t");
    assert_eq!(rig.retry_dead_letters(&every_dead_letter_of("s")).await, Ok(1));
    assert_eq!(rig.complete("s", 1).await, [0]);
    rig.nothing_for("s").await;

    rig.pass(2 * MINUTE).await;
    let log = rig.parts().services.log().unwrap();
    eventually("the old log is removed", async || log.topics().await.unwrap().len() == 1).await;
    let stats = rig.stats("s").await;
    assert_eq!((stats.backlog, stats.dead_letters, stats.in_flight), (0, 0, 0));
}

#[tokio::test]
async fn a_deleted_subscriptions_dead_letters_stay_and_hold_no_key_of_a_namesake() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    rig.send(keyed("k", 0)).await;
    rig.reject_next("s").await;
    rig.delete_subscription("s", false).await.unwrap();
    rig.cut_power(1).await;

    let by_id = DeadLetterFilter::default().ids([rig.dead("s", 1).await.remove(0).id]);
    for filter in [&by_id, &every_dead_letter_of("s")] {
        refused(rig.retry_dead_letters(filter).await, ErrorKind::Conflict, "was deleted");
    }
    rig.put_subscription("s", on_t()).await.unwrap();
    rig.send(keyed("k", 1)).await;
    assert_eq!(rig.complete("s", 1).await, [1]);
    assert_eq!(rig.discard_dead_letters(&by_id).await, Ok(1));
    rig.dead("s", 0).await;
}

#[tokio::test]
async fn the_totals_of_a_name_have_its_own_groups_only_and_follow_them_through_a_restart() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await.with("s2", on_t()).await;
    let counts = async |rig: &Rig, name: &str| {
        let totals = rig.parts().operator.store.totals_of(Some(name)).await.unwrap();
        Vec::from_iter(totals.groups().map(|group| group.count))
    };
    rig.send_all((0..2).map(number)).await;
    for name in ["s", "s2", "s2"] {
        rig.reject_next(name).await;
    }
    rig.dead("s2", 2).await;
    assert_eq!((counts(&rig, "s").await, counts(&rig, "s2").await), (vec![1], vec![2]));
    rig.restart().await;
    assert_eq!(rig.discard_dead_letters(&every_dead_letter_of("s")).await, Ok(1));
    assert_eq!((counts(&rig, "s").await, counts(&rig, "s2").await), (vec![], vec![2]));
}
