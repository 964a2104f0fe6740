use futures_util::FutureExt;

use super::rig::*;

#[tokio::test]
async fn a_subscription_starts_where_it_says_and_a_power_cut_does_not_move_that() {
    let mut rig = Rig::on_disk(topic()).await;
    let old = rig.send(number(0)).await;
    rig.pass(MINUTE).await;
    let time = rig.trace(&rig.send(number(1)).await).await.unwrap().message.published_at();
    let starts = [
        ("earliest", Start::Earliest, 0),
        ("at", Start::At(time), 1),
        ("latest", Start::Latest, 2),
        ("future", Start::At(time + HOUR), 3),
    ];
    for (name, start, _) in starts {
        rig.put_subscription(name, on_t().start(start)).await.unwrap();
    }
    rig.send(number(2)).await;
    rig.cut_power(1).await;
    rig.pass(HOUR).await;
    rig.send(number(3)).await;
    for (name, _, first) in starts {
        // It counts at creation only.
        rig.put_subscription(name, on_t().start(Start::Earliest)).await.unwrap();
        assert_eq!(
            rig.complete(name, 4 - first as usize).await,
            Vec::from_iter(first..4),
            "{name}"
        );
        rig.nothing_for(name).await;
    }
    rig.traced(&old, "latest", TraceState::BeforeStart, "published before").await;
}

#[tokio::test(start_paused = true)]
async fn pausing_stops_new_leases_through_a_restart_and_resuming_wakes_a_pull() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    rig.send(number(0)).await;
    let (open, id) = (rig.one("s").await, rig.send(number(1)).await);
    assert!(rig.pause("s").await.unwrap().paused);
    rig.ack("s", &open).await;
    assert!(rig.put_subscription("s", on_t().max_in_flight(7)).await.unwrap().paused);
    rig.cut_power(1).await;
    rig.traced(&id, "s", TraceState::Ready, "paused").await;

    let mut waiting = rig.one("s").boxed();
    assert!((&mut waiting).now_or_never().is_none());
    rig.resume("s").await.unwrap();
    let woken = tokio::time::timeout(MINUTE / 2, waiting).await.expect("it was not woken");
    assert_eq!(woken.id(), id);
}

#[tokio::test]
async fn deleting_a_subscription_ends_its_long_polls_and_drops_its_backlog() {
    let rig = Rig::new(topic()).await.with("s", on_t()).await;
    rig.send_all([keyed("k", 0), keyed("k", 1)]).await;
    rig.one("s").await;
    let (pulled, deleted) =
        tokio::join!(rig.pull("s", Pull::default()), rig.delete_subscription("s", false));
    deleted.unwrap();
    refused(pulled, ErrorKind::NotFound, "subscription");
    assert_eq!(rig.put_subscription("s", on_t()).await.unwrap().stats.backlog, 0);
    rig.delete_topic("t", false).await.unwrap();
}

#[tokio::test]
async fn a_checkpoint_stays_below_the_first_unsettled_message() {
    let rig = Rig::new(topic()).await.with("s", on_t()).await;
    let checkpoint = async || rig.checkpoints("s").await.unwrap()[0].sequence;
    rig.send_all((0..4).map(number)).await;
    let leased = rig.lease("s", 3).await;
    rig.ack_all("s", [&leased[0], &leased[2]]).await;
    rig.reject_next("s").await;
    assert_eq!(checkpoint().await, 1);
    let stats = rig.stats("s").await;
    assert_eq!((stats.backlog, stats.in_flight, stats.processed, stats.dead_letters), (1, 1, 2, 1));
    assert_eq!(stats.oldest_unsettled_at, Some(leased[1].published_at()));
    rig.ack("s", &leased[1]).await;
    assert_eq!(checkpoint().await, 4);
}

#[tokio::test]
async fn a_subscribers_counts_survive_restarts_and_its_subscriptions() {
    let billing = || on_t().subscriber("billing");
    let mut rig = Rig::on_disk(topic()).await.with("a", billing()).await.with("b", billing()).await;
    rig.send_all((0..2).map(number)).await;
    rig.complete("a", 2).await;
    rig.complete("b", 1).await;
    rig.reject_next("b").await;
    for name in ["a", "b"] {
        rig.delete_subscription(name, false).await.unwrap();
    }
    rig.put_subscription("a", billing()).await.unwrap();
    rig.send(number(2)).await;
    rig.complete("a", 1).await;
    rig.cut_power(1).await;

    let info = rig.subscriber("billing").await.unwrap();
    assert_eq!(
        (info.processed, info.failed, info.dead_letters, info.active_subscriptions),
        (4, 1, 1, 1)
    );
    assert!(info.last_message_at.is_some());
    assert_eq!(rig.stats("a").await.processed, 1);
    refused(rig.subscriber("a").await, ErrorKind::NotFound, "subscriber");
}

#[tokio::test]
async fn a_change_whose_caller_is_dropped_is_made_whole() {
    let rig = Rig::on_disk(topic()).await;
    assert!(rig.put_subscription("s", on_t()).now_or_never().is_none());
    eventually("it exists", async || rig.subscription("s").await.is_ok()).await;
    assert!(rig.publish("t", number(0)).now_or_never().is_none());
    rig.send(number(1)).await;
    assert_eq!(rig.complete("s", 2).await, [0, 1]);
}

#[tokio::test]
async fn a_prune_counts_messages_that_are_not_routed_yet() {
    let rig = Rig::new(topic()).await.with("old", on_t()).await;
    rig.parts().catalog.topic("t").unwrap().partition(0).unwrap().pause();
    rig.send_all((0..2).map(number)).await;
    let manifest = Manifest::default().topic("t", topic()).prune(true).dry_run(true);
    let report = rig.bus.apply(manifest).await.unwrap();
    assert_eq!(report.orphaned_subscriptions[0].backlog, Some(2));
}

#[tokio::test]
async fn a_partition_with_no_owner_stops_a_prune_but_not_an_apply_or_a_delete() {
    let rig = Rig::new(topic()).await.with("old", on_t()).await;
    let _unowned = rig.parts().catalog.topic("t").unwrap().remove_partition(0).unwrap();
    let manifest = Manifest::default().topic("t", topic());
    for dry_run in [true, false] {
        let outcome = rig.bus.apply(manifest.clone().prune(true).dry_run(dry_run)).await;
        refused(outcome, ErrorKind::Unavailable, "prune: the backlogs cannot be counted");
    }
    let report = rig.bus.apply(manifest).await.unwrap();
    assert_eq!(report.orphaned_subscriptions[0].backlog, None);
    let deleted = rig.delete_subscription_reporting("old", false).await.unwrap();
    assert!(deleted.warnings.iter().any(|it| it.contains("did not answer")), "{deleted:?}");
}

#[tokio::test]
async fn a_dry_run_that_only_inspects_takes_no_settings_lock() {
    let rig = Rig::new(topic()).await.with("s", on_t()).await;
    let rule = Rule::allow([Action::Inspect], ["topic:t", "subscription:s"]);
    let token = rig.create_token(TokenSettings::new("viewer", [rule])).await.unwrap();
    let gate = Gate::new(&rig.bus, |_| false);
    let caller = gate.caller(token.token.as_bytes(), "route", "request").unwrap();
    let manifest = Manifest::default().subscription("s", on_t().filter("payload > 1"));

    let _lock = rig.parts().settings.lock().await.unwrap();
    let dry_run = caller.apply(manifest.prune(true).dry_run(true));
    let report = tokio::time::timeout(PATIENCE, dry_run).await.unwrap().unwrap();
    assert_eq!(report.subscriptions[0].action, ChangeAction::Update);
}
