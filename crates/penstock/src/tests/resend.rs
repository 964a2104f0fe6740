//! Resending messages by their ids.

use std::time::Duration;

use penstock_core::delivery::PAGE_LEN;

use super::rig::*;
use crate::base::keyspace::{self, LaneRecord};

async fn resend(rig: &Rig, name: &str, ids: &[&String]) -> Counted {
    let resend = Resend::new(ids.iter().copied());
    let foretold = rig.resend(name, &resend.clone().dry_run(true)).await.unwrap();
    assert_eq!(rig.acting_as("ann").resend(name, &resend).await.unwrap(), foretold);
    foretold
}

async fn resend_events(rig: &Rig) -> Vec<Event> {
    let filter = EventFilter::default().kind(EventType::MessagesResent);
    rig.events(&filter, &Paging::default()).await.unwrap().items
}

fn passed_over(counted: &Counted) -> Vec<(&str, u64)> {
    counted.passed_over.iter().map(|(reason, count)| (reason.as_str(), *count)).collect()
}

async fn until_no_resend_is_left(rig: &Rig) {
    let is_gone = async || rig.parts().catalog.all_replays().is_empty();
    rig.while_time_passes("the resends are removed", is_gone).await;
}

#[tokio::test]
async fn a_resend_delivers_exactly_its_messages_through_a_crash_and_an_opt_out() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t().replay_rate(1)).await;
    let first = rig.send(keyed("k", 0)).await;
    rig.send_all((1..3 * PAGE_LEN).map(number)).await;
    let last = rig.send(keyed("k", 3 * PAGE_LEN)).await;
    rig.complete("s", 3 * PAGE_LEN as usize + 1).await;

    assert_eq!(resend(&rig, "s", &[&last, &first, &last]).await.count, 2);
    rig.cut_power(1).await;
    assert_eq!(rig.put_subscription("s", on_t()).await.unwrap().warnings, [""; 0]);
    assert!(rig.replays(&Paging::default()).await.unwrap().items.is_empty());
    rig.pass(MINUTE).await;
    for id in [&first, &last] {
        let again = rig.one("s").await;
        assert_eq!((&again.id(), again.replay()), (id, true));
        rig.nothing_for("s").await;
        rig.ack("s", &again).await;
    }
    rig.nothing_for("s").await;
    let [event] = &resend_events(&rig).await[..] else { panic!() };
    assert_eq!((&*event.actor, event.subscription.as_deref()), ("ann", Some("s")));
    assert_eq!((&event.detail["count"], &event.detail["ids"][1]), (&2.into(), &last.into()));
}

#[tokio::test]
async fn a_message_that_never_matched_is_not_found_whatever_the_filter_is_now() {
    let rig = Rig::new(topic()).await;
    let before_start = rig.send(number(0).event_type("mine")).await;
    let rig = rig.with("s", on_t().event_types(["mine"])).await;
    let mine = rig.send(number(1).event_type("mine")).await;
    let theirs = rig.send(number(2).event_type("theirs")).await;
    rig.put_topic("u", topic()).await.unwrap();
    let elsewhere = rig.publish("u", number(3)).await.unwrap().id;
    rig.complete("s", 1).await;
    let others = SubscriptionSettings::new(["t", "u"]).event_types(["theirs"]);
    rig.put_subscription("s", others).await.unwrap();

    let missing = rig.resend("s", &Resend::new(["m1"])).await.unwrap_err().to_string();
    for id in [&before_start, &theirs, &elsewhere] {
        let error = rig.resend("s", &Resend::new([&mine, id])).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert_eq!(error.to_string(), missing.replace("m1", id));
    }
    refused(rig.resend("s", &Resend::new([&mine; 101])).await, ErrorKind::InvalidArgument, "100");
    rig.nothing_for("s").await;
    assert!(resend_events(&rig).await.is_empty());
    assert_eq!(resend(&rig, "s", &[&mine]).await.count, 1);
    assert_eq!(rig.complete("s", 1).await, [1]);
}

#[tokio::test]
async fn a_resend_passes_over_what_it_must() {
    let rig = Rig::new(topic()).await.with("charge", on_t()).await;
    let rig = rig.with("ship", on_t().after(["charge"])).await;
    let dead = rig.send(keyed("a", 0)).await;
    rig.reject_next("charge").await;
    let leased = rig.send(keyed("b", 1)).await;
    rig.one("charge").await;
    let behind = rig.send(keyed("b", 2)).await;
    let delayed = rig.send(number(3).delay(DAY)).await;
    let skipped = rig.send(number(4)).await;
    rig.skip("charge", &Skip::default().ids([&skipped])).await.unwrap();
    let all = [&dead, &leased, &behind, &delayed, &skipped];

    assert_eq!(passed_over(&resend(&rig, "ship", &all).await), [("prerequisite", 5)]);
    let counted = resend(&rig, "charge", &all).await;
    assert_eq!(counted.count, 1);
    assert_eq!(passed_over(&counted), [("discarded", 1), ("in_flight", 1), ("waiting", 2)]);
    assert_eq!(passed_over(&resend(&rig, "charge", &[&dead]).await), [("waiting", 1)]);
    let again = rig.one("charge").await;
    assert_eq!(passed_over(&resend(&rig, "charge", &[&dead]).await), [("in_flight", 1)]);
    rig.ack("charge", &again).await;
    rig.dead("charge", 0).await;
    assert_eq!(rig.complete("ship", 1).await, [0]);
}

#[tokio::test]
async fn a_backoff_ends_at_once_and_stays_ended() {
    let slow = attempts(5).initial_backoff(HOUR).max_backoff(HOUR);
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t().retry(slow)).await;
    let id = rig.send(keyed("k", 0)).await;
    for is_replay in [false, true] {
        rig.nack("s", &rig.one("s").await, "down").await;
        rig.nothing_for("s").await;
        assert_eq!(resend(&rig, "s", &[&id]).await.count, 1);
        rig.cut_power(1).await;
        let again = rig.one("s").await;
        assert_eq!((again.attempt(), again.replay()), (2, is_replay));
        rig.ack("s", &again).await;
        rig.nothing_for("s").await;
        assert_eq!(resend(&rig, "s", &[&id]).await.count, 1);
    }
}

#[tokio::test]
async fn a_resent_message_waits_for_the_worker_that_has_its_key() {
    let rig = Rig::new(topic()).await.with("s", on_t()).await;
    let id = rig.send(keyed("k", 0)).await;
    rig.complete("s", 1).await;
    rig.send(keyed("k", 1)).await;
    let live = rig.one("s").await;
    resend(&rig, "s", &[&id]).await;
    let pulled = rig.pull("s", Pull::default().wait(Duration::from_millis(100))).await.unwrap();
    assert!(pulled.messages.is_empty());
    rig.ack("s", &live).await;
    assert_eq!(rig.complete("s", 1).await, [0]);
}

#[tokio::test]
async fn retention_keeps_a_resent_message_until_it_is_acked() {
    let mut rig =
        Rig::on_disk(topic().retention(HOUR).dedup_window(MINUTE)).await.with("s", on_t()).await;
    let id = rig.send(number(0)).await;
    let freed = rig.send(number(1)).await;
    rig.complete("s", 2).await;
    resend(&rig, "s", &[&id]).await;
    rig.restart().await;
    rig.pass(DAY).await;
    rig.until_retained(1).await;
    refused(rig.resend("s", &Resend::new([&freed])).await, ErrorKind::NotFound, &freed);
    assert_eq!(rig.complete("s", 1).await, [0]);
    rig.until_retained(0).await;
}

#[tokio::test]
async fn unfinished_resends_are_bounded_and_finished_ones_leave_nothing() {
    let rig = Rig::new(topic()).await.with("s", on_t().replay_rate(1000)).await;
    let mut ids = Vec::new();
    for n in 0..33 {
        ids.push(rig.send(number(n)).await);
    }
    rig.complete("s", 33).await;
    for id in &ids[..32] {
        resend(&rig, "s", &[id]).await;
    }
    let runs = rig.parts().catalog.all_replays();
    for dry_run in [true, false] {
        let one_more = rig.resend("s", &Resend::new([&ids[32]]).dry_run(dry_run)).await;
        refused(one_more, ErrorKind::Conflict, "32 unfinished resends");
    }
    rig.complete("s", 1).await;
    assert_eq!(resend(&rig, "s", &[&ids[32]]).await.count, 1);
    rig.complete("s", 32).await;

    until_no_resend_is_left(&rig).await;
    let mut prefixes = vec![keyspace::replays()];
    for run in runs {
        prefixes.push(keyspace::subscription_counts().and(run.id));
        prefixes.extend(LaneRecord::ALL.map(|kind| kind.of_lane(run.topics()[0], 0, run.id)));
    }
    for prefix in prefixes {
        let scan = async || rig.parts().services.scan(&mut prefix.clone().all(), 1).await.unwrap();
        eventually("their records are gone", async || scan().await.is_empty()).await;
    }
}

#[tokio::test]
async fn a_resend_ends_with_its_subscription() {
    let rig = Rig::new(topic()).await.with("s", on_t()).await;
    let id = rig.send(number(0)).await;
    rig.complete("s", 1).await;
    resend(&rig, "s", &[&id]).await;
    rig.delete_subscription("s", true).await.unwrap();
    let rig = rig.with("s", on_t()).await;
    rig.nothing_for("s").await;
    refused(rig.resend("s", &Resend::new([&id])).await, ErrorKind::NotFound, &id);
    until_no_resend_is_left(&rig).await;
}

#[tokio::test]
async fn a_resend_is_called_off_by_a_skip_or_by_settling_its_dead_letter() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    let acked = rig.send(number(0)).await;
    rig.complete("s", 1).await;
    let dead = rig.send(number(1)).await;
    rig.reject_next("s").await;
    rig.send(number(2)).await;
    rig.complete("s", 1).await;
    assert_eq!(resend(&rig, "s", &[&acked, &dead]).await.count, 2);

    let skipped = rig.skip("s", &Skip::default().ids([&acked])).await.unwrap();
    assert_eq!((skipped.count, passed_over(&skipped)), (1, vec![]));
    rig.cut_power(1).await;
    rig.resolve_dead_letters(&every_dead_letter_of("s")).await.unwrap();
    rig.nothing_for("s").await;
    until_no_resend_is_left(&rig).await;
}

#[tokio::test]
async fn the_error_for_a_mix_of_ids_does_not_say_which_exist() {
    let rig = Rig::new(topic()).await.with("s", on_t().event_types(["mine"])).await;
    let theirs = rig.send(number(0).event_type("theirs")).await;
    refused(rig.resend("s", &Resend::new([&theirs, "junk"])).await, ErrorKind::NotFound, &theirs);
}
