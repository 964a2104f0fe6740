use super::rig::*;
use crate::store::files::simulated::Fault;

/// One failure makes a dead letter, which is retried after an hour.
fn fragile() -> SubscriptionSettings {
    on_t().retry(attempts(1)).dead_letter(DeadLetterSettings::default().retry_after(HOUR))
}

impl Rig {
    async fn fail_next(&self, count: usize, reason: impl Fn(u64) -> String) {
        let nack = |it: &Delivery| Nack::new(it.receipt()).reason(reason(it.json().unwrap()));
        let leased = self.lease("s", count).await;
        self.apply("s", leased.iter().map(nack).fold(Settle::default(), Settle::nack)).await;
    }

    async fn causes_of_s(&self) -> Vec<Cause> {
        self.causes(Some("s"), &Paging::default()).await.unwrap().items
    }

    /// How many minutes after its last failure the one dead letter is to be retried.
    async fn minutes_to_retry(&self) -> Option<i64> {
        let entry = self.dead("s", 1).await.remove(0);
        Some(entry.next_retry_at?.duration_since(entry.last_failed_at).as_mins())
    }
}

#[tokio::test]
async fn the_reprocessor_doubles_its_wait_across_restarts_until_its_retries_are_spent() {
    let mut settings = fragile();
    settings.dead_letter.max_retries = 2;
    let mut rig = Rig::on_disk(topic()).await.with("s", settings).await;
    rig.send(number(0)).await;
    for hours in [1, 2] {
        rig.fail_next(1, |_| "down".into()).await;
        rig.restart().await;
        let minutes = rig.minutes_to_retry().await.unwrap();
        assert!((60 * hours..=75 * hours).contains(&minutes), "{minutes}");
        rig.pass(MINUTE * (minutes as u32 - 2)).await;
        rig.nothing_for("s").await;
        rig.pass(3 * MINUTE).await;
    }
    rig.fail_next(1, |_| "down".into()).await;
    assert_eq!(rig.minutes_to_retry().await, None);
    assert_eq!(rig.dead("s", 1).await[0].failure_count, 3);
}

#[tokio::test]
async fn the_reprocessor_leaves_rejected_and_expired_entries_to_an_operator() {
    let rig = Rig::new(topic()).await.with("s", fragile()).await;
    rig.send_all([number(0), number(1), number(2).ttl(10 * MINUTE)]).await;
    rig.reject_next("s").await;
    rig.fail_next(1, |_| "down".into()).await;
    rig.pass(DAY).await;
    assert_eq!(rig.complete("s", 1).await, [1]);
    rig.nothing_for("s").await;
    assert!(rig.dead("s", 2).await.iter().all(|entry| entry.next_retry_at.is_none()));
}

#[tokio::test]
async fn retries_that_are_due_do_not_starve_live_messages() {
    let rig = Rig::new(topic()).await.with("s", fragile()).await;
    rig.send_all((0..400).map(number)).await;
    rig.fail_next(400, |_| "down".into()).await;
    rig.send_all((400..500).map(number)).await;
    rig.pass(2 * HOUR).await;
    let mut done = Vec::new();
    for _ in 0..100 {
        done.extend(rig.complete("s", 1).await);
        rig.pass(MINUTE).await;
    }
    assert!(done.iter().filter(|n| **n >= 400).count() >= 40, "{done:?}");
    done.extend(rig.complete("s", 400).await);
    assert!(sorted(done).into_iter().eq(0..500));
}

#[tokio::test]
async fn a_cause_that_keeps_failing_waits_longer_alerts_sooner_and_is_remembered() {
    let mut settings = fragile();
    settings.dead_letter.alert_depth = 40;
    let mut rig = Rig::on_disk(topic()).await.with("s", settings).await;
    rig.send_all((0..10).map(number)).await;
    rig.fail_next(10, |n| format!("account {n} is locked")).await;
    assert_eq!(rig.causes_of_s().await[0].retry_success_rate, None);
    rig.retry_dead_letters(&every_dead_letter_of("s")).await.unwrap();
    rig.fail_next(10, |n| format!("account {n} is locked")).await;
    rig.cut_power(1).await;

    let cause = rig.causes_of_s().await.remove(0);
    assert_eq!(
        (&*cause.reason, cause.count, cause.retry_success_rate),
        ("account # is locked", 10, Some(0.0))
    );
    assert_eq!(rig.events_of(EventType::DeadLetterAlert, 1).await[0].detail["cause"], *cause.id);
    let wait = async |rig: &Rig, count| {
        let entry = rig.dead("s", count).await.pop().unwrap();
        entry.next_retry_at.unwrap().duration_since(entry.last_failed_at).as_hours()
    };
    // Jitter adds up to a quarter to a wait.
    let hours = wait(&rig, 10).await;
    assert!((8..=10).contains(&hours), "{hours}");
    rig.retry_dead_letters(&DeadLetterFilter::default().ids(cause.example)).await.unwrap();
    rig.complete("s", 1).await;
    assert_eq!(wait(&rig, 9).await, 2);
}

#[tokio::test]
async fn causes_are_bounded_and_each_can_be_acted_on() {
    let rig = Rig::new(topic()).await.with("s", fragile()).await;
    rig.send_all((0..200).map(number)).await;
    rig.fail_next(200, |n| "x".repeat(1 + n as usize / 2)).await;
    let causes = rig.causes_of_s().await;
    assert_eq!((causes.len(), &*causes[0].reason, causes[0].count), (51, "(other reasons)", 100));

    let one = DeadLetterFilter::default().cause(&causes[1].id);
    assert_eq!(rig.discard_dead_letters(&one.clone().dry_run(true)).await, Ok(2));
    assert_eq!(rig.stats("s").await.dead_letters, 200);
    assert_eq!(rig.discard_dead_letters(&one).await, Ok(2));
    let events = rig.events_of(EventType::DeadLettersDiscarded, 1).await;
    assert_eq!((events.len(), &events[0].detail["count"]), (1, &2.into()));
    assert_eq!(rig.causes_of_s().await.len(), 50);
    assert_eq!(rig.events_of(EventType::DeadLetterAlert, 1).await.len(), 1);
}

#[tokio::test]
async fn a_redirect_that_a_power_cut_interrupts_can_be_repeated_and_moves_each_message_once() {
    for calls in 0.. {
        let mut rig = Rig::on_disk(topic()).await.with("s", fragile().hold_key(false)).await;
        rig.put_topic("aside", topic()).await.unwrap();
        rig.send_all((0..3).map(|n| keyed("k", n).header("Region", "eu"))).await;
        for _ in 0..3 {
            rig.reject_next("s").await;
        }
        rig.disk().fail_after(calls, Fault::Crash);
        let finished = rig.redirect_dead_letters(&every_dead_letter_of("s"), "aside").await.is_ok();
        rig.cut_power(calls as u64).await;
        rig.redirect_dead_letters(&every_dead_letter_of("s"), "aside").await.unwrap();

        let moved =
            rig.browse("aside", &Browse::default(), &Paging::default()).await.unwrap().items;
        assert!(moved.iter().map(|it| it.json::<u64>().unwrap()).eq(0..3), "after {calls} calls");
        assert_eq!((moved[0].key(), moved[0].header("region")), (Some("k"), Some("eu")));
        rig.dead("s", 0).await;
        rig.events_of(EventType::DeadLettersRedirected, 1).await;
        if finished {
            break;
        }
    }
}

#[tokio::test]
async fn a_redirect_that_its_topic_refuses_keeps_the_dead_letter() {
    let rig = Rig::new(topic()).await.with("s", fragile()).await;
    rig.put_topic("keyed", topic().ordered(true)).await.unwrap();
    rig.send(number(0)).await;
    rig.reject_next("s").await;
    let (all, id) = (every_dead_letter_of("s"), rig.dead("s", 1).await.remove(0).id);
    refused(rig.redirect_dead_letters(&all, "nowhere").await, ErrorKind::NotFound, "nowhere");
    refused(rig.redirect_dead_letters(&all, "keyed").await, ErrorKind::InvalidArgument, &id);
    rig.dead("s", 1).await;
}
