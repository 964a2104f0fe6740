use std::time::Duration;

use super::rig::*;

fn opted_in() -> SubscriptionSettings {
    on_t().replay_rate(1_000_000)
}

fn everything() -> Replay {
    Replay::new("s", Timestamp::UNIX_EPOCH)
}

impl Rig {
    /// Waits for a replay to end, and returns its counts: selected, acked, skipped and failed.
    async fn ended(&self, replay: &ReplayInfo, state: ReplayState) -> [u64; 4] {
        eventually(&format!("it is {state}"), async || {
            self.replay(&replay.id).await.unwrap().state == state
        })
        .await;
        let info = self.replay(&replay.id).await.unwrap();
        [info.message_count, info.acked, info.skipped, info.failed]
    }
}

#[tokio::test]
async fn a_replay_selects_what_was_not_acked_and_leaves_live_and_discarded_messages() {
    let rig = Rig::new(topic()).await;
    rig.send(number(0)).await;
    let rig = rig.with("s", opted_in()).await;
    rig.send_all([number(1), number(2), keyed("k", 3), keyed("k", 4)]).await;
    rig.complete("s", 1).await;
    rig.reject_next("s").await;
    rig.discard_dead_letters(&every_dead_letter_of("s")).await.unwrap();
    rig.reject_next("s").await;

    let counted =
        async |replay: Replay| rig.start_replay(replay.dry_run(true)).await.unwrap().message_count;
    assert_eq!(counted(everything()).await, 2);
    assert_eq!(counted(everything().include_acked(true)).await, 3);
    assert_eq!(counted(everything().key("k")).await, 1);
    rig.nothing_for("s").await;

    let replay = rig.start_replay(everything()).await.unwrap();
    let replayed = rig.lease("s", 2).await;
    assert_eq!((numbers(&replayed), replayed[0].replay()), (vec![0, 3], true));
    rig.ack_all("s", &replayed).await;
    assert_eq!(rig.ended(&replay, ReplayState::Completed).await, [2, 2, 0, 0]);
    // The ack removed the dead letter, and released what it held.
    let live = rig.one("s").await;
    assert_eq!((live.json(), live.replay()), (Ok(4), false));
    rig.dead("s", 0).await;
    assert_eq!(counted(everything()).await, 0);
    assert_eq!(rig.events_of(EventType::ReplayCompleted, 1).await[0].detail["acked"], 2);
}

#[tokio::test]
async fn from_is_inclusive_and_to_is_exclusive() {
    let rig = Rig::new(topic()).await;
    let mut times = Vec::new();
    for n in 0..4 {
        times.push(rig.trace(&rig.send(number(n)).await).await.unwrap().message.published_at());
        rig.pass(HOUR).await;
    }
    let rig = rig.with("s", opted_in()).await;
    let replay = rig.start_replay(Replay::new("s", times[1]).to(times[3])).await.unwrap();
    assert_eq!(rig.complete("s", 2).await, [1, 2]);
    assert_eq!(rig.ended(&replay, ReplayState::Completed).await, [2, 2, 0, 0]);
}

#[tokio::test]
async fn a_replay_skips_what_lacks_a_prerequisite_and_triggers_no_dependent() {
    let rig = Rig::new(topic()).await;
    rig.send(number(0)).await;
    let rig = rig.with("first", on_t()).await;
    rig.send(number(1)).await;
    rig.complete("first", 1).await;
    let rig = rig.with("s", opted_in().after(["first"])).await;
    let rig = rig.with("last", on_t().after(["s"]).start(Start::Earliest)).await;
    eventually("last skips both", async || rig.stats("last").await.skipped == 2).await;

    let replay = rig.start_replay(everything()).await.unwrap();
    assert_eq!(rig.complete("s", 1).await, [1]);
    assert_eq!(rig.ended(&replay, ReplayState::Completed).await, [2, 1, 1, 0]);
    rig.nothing_for("last").await;
}

#[tokio::test]
async fn a_replayed_key_keeps_its_order_across_a_power_cut_and_never_overlaps_live_delivery() {
    let mut rig = Rig::on_disk(topic()).await;
    rig.send_all((0..6).map(|n| keyed("k", n))).await;
    rig.put_subscription("s", opted_in()).await.unwrap();
    rig.send(keyed("k", 6)).await;
    let live = rig.one("s").await;
    let replay = rig.start_replay(everything()).await.unwrap();
    rig.pass(MINUTE).await;
    rig.nothing_for("s").await;
    rig.ack("s", &live).await;

    let mut done = rig.complete("s", 3).await;
    rig.cut_power(1).await;
    done.extend(rig.complete("s", 3).await);
    assert!(done.into_iter().eq(0..6));
    assert_eq!(rig.ended(&replay, ReplayState::Completed).await, [6, 6, 0, 0]);
    assert_eq!(rig.stats("s").await.processed, 7);
}

#[tokio::test]
async fn spent_attempts_leave_a_dead_letter_that_holds_no_key() {
    let rig = Rig::new(topic()).await;
    rig.send_all([keyed("k", 0), keyed("k", 1)]).await;
    let rig = rig.with("s", opted_in()).await;
    let replay = rig.start_replay(everything()).await.unwrap();
    rig.reject_next("s").await;
    assert_eq!(rig.complete("s", 1).await, [1]);
    assert_eq!(rig.ended(&replay, ReplayState::Completed).await, [2, 1, 0, 1]);
    rig.send(keyed("k", 2)).await;
    assert_eq!(rig.complete("s", 1).await, [2]);
    assert_eq!(rig.dead("s", 1).await[0].message.json(), Ok(0));
}

#[tokio::test]
async fn a_replay_keeps_to_its_rate_however_long_it_has_been_idle() {
    let rig = Rig::new(TopicSettings::default()).await;
    rig.send_all((0..500).map(number)).await;
    let rig = rig.with("s", on_t().replay_rate(50)).await;
    assert_eq!(rig.start_replay(everything().rate(9000)).await.unwrap().request.rate, Some(50));
    rig.pass(HOUR).await;
    tokio::time::pause();
    let began = tokio::time::Instant::now();
    rig.complete("s", 35).await;
    // A fifth of a second's worth may be saved up.
    let took = began.elapsed();
    assert!((Duration::from_millis(450)..Duration::from_secs(1)).contains(&took), "{took:?}");
}

#[tokio::test]
async fn a_replay_ends_when_it_is_cancelled_or_its_subscription_goes() {
    let mut rig = Rig::on_disk(topic()).await;
    rig.send_all((0..5).map(|n| keyed("k", n))).await;
    rig.put_subscription("s", opted_in()).await.unwrap();
    let replay = rig.start_replay(everything()).await.unwrap();
    rig.complete("s", 2).await;
    rig.cancel_replay(&replay.id).await.unwrap();
    rig.cut_power(1).await;
    assert_eq!(rig.ended(&replay, ReplayState::Cancelled).await, [5, 2, 0, 0]);
    rig.nothing_for("s").await;

    let second = rig.start_replay(everything()).await.unwrap();
    rig.delete_subscription("s", false).await.unwrap();
    assert_eq!(rig.ended(&second, ReplayState::Cancelled).await, [3, 0, 0, 0]);
    assert_eq!(rig.replays(&Paging::default()).await.unwrap().items.len(), 2);
}
