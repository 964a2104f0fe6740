use TraceState::*;

use super::rig::*;

fn on(pattern: &str) -> SubscriptionSettings {
    let mut settings = on_t();
    settings.topics = vec![pattern.to_owned()];
    settings
}

#[tokio::test]
async fn a_pattern_covers_topics_that_are_created_later() {
    let mut rig =
        Rig::on_disk(topic()).await.with("one", on("t.*")).await.with("any", on("t.**")).await;
    assert!(rig.subscription("one").await.unwrap().warnings[0].contains("no topic matches"));
    for (n, name) in (0..).zip(["t", "t.eu", "t.eu.big"]) {
        rig.put_topic(name, topic()).await.unwrap();
        rig.publish(name, number(n)).await.unwrap();
    }
    rig.cut_power(1).await;
    assert_eq!(rig.subscription("any").await.unwrap().matching_topics, ["t.eu", "t.eu.big"]);
    assert_eq!(sorted(rig.complete("any", 2).await), [1, 2]);
    assert_eq!(rig.complete("one", 1).await, [1]);
    rig.nothing_for("one").await;
}

#[tokio::test]
async fn a_changed_test_applies_to_later_publishes_only_and_through_a_power_cut() {
    let mut rig = Rig::on_disk(topic()).await;
    // More changes than the versions that a subscription keeps.
    for round in 0..8 {
        rig.put_subscription("s", on_t().filter(format!("payload % 8 == {round}"))).await.unwrap();
        rig.send_all((8 * round..8 * round + 8).map(number)).await;
        if round % 3 == 1 {
            rig.cut_power(round).await;
        }
    }
    assert_eq!(rig.complete("s", 8).await, Vec::from_iter((0..8).map(|round| 9 * round)));
    rig.nothing_for("s").await;
}

#[tokio::test]
async fn fewer_versions_are_kept_of_a_large_test_than_of_a_small_one() {
    for (types, kept) in [(1, 31..=31), (300, 5..=9)] {
        let rig = Rig::new(topic()).await.with("s", on_t()).await;
        rig.send(number(0)).await;
        assert_eq!(rig.complete("s", 1).await, [0]);
        for round in 0..30 {
            let names = (round..round + types).map(|n| format!("{n:0100}"));
            rig.put_subscription("s", on_t().event_types(names)).await.unwrap();
        }
        let count = rig.parts().catalog.subscription("s").unwrap().config().record.versions.len();
        assert!(kept.contains(&count), "{types}: {count}");
    }
}

#[tokio::test]
async fn changing_topics_keeps_the_old_backlog_and_takes_no_earlier_message_of_the_new() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t().start(Start::Earliest)).await;
    rig.put_topic("u", topic()).await.unwrap();
    rig.send(number(0)).await;
    rig.publish("u", number(1)).await.unwrap();
    rig.put_subscription("s", on("u")).await.unwrap();
    rig.send(number(2)).await;
    rig.publish("u", number(3)).await.unwrap();
    rig.cut_power(1).await;
    assert_eq!(sorted(rig.complete("s", 2).await), [0, 3]);
    rig.nothing_for("s").await;
}

#[tokio::test]
async fn a_trace_names_the_test_that_decided_even_after_the_test_has_changed() {
    let mut rig = Rig::on_disk(topic()).await.with("elsewhere", on("u.*")).await;
    let cases = [
        ("type", on_t().event_types(["refunded"]), "event_types does not list \"paid\""),
        ("false", on_t().filter("headers.region == 'us'"), "the filter is false"),
        ("error", on_t().filter("headers.absent == 'x'"), "could not be evaluated"),
        ("body", on_t().body_pattern("9.*"), "body_pattern"),
    ];
    for (name, settings, _) in &cases {
        rig.put_subscription(name, settings.clone()).await.unwrap();
    }
    let id = rig.send(number(10).event_type("paid").header("region", "eu")).await;
    for (name, ..) in &cases {
        rig.put_subscription(name, on_t()).await.unwrap();
    }
    rig.cut_power(1).await;
    for (name, _, reason) in cases {
        rig.traced(&id, name, NotMatched, reason).await;
    }
    assert_eq!(rig.trace(&id).await.unwrap().steps.len(), 4);
    eventually("the error is counted", async || rig.stats("error").await.filter_errors == 1).await;
}

#[tokio::test]
async fn a_trace_follows_a_message_through_delivery_and_keeps_its_last_ten_failures() {
    let rig = Rig::new(topic()).await.with("s", on_t().retry(attempts(13))).await;
    let (id, behind) = (rig.send(keyed("k", 0)).await, rig.send(keyed("k", 1)).await);
    rig.traced(&id, "s", Ready, "").await;
    rig.traced(&behind, "s", Waiting, "its key waits for sequence 0").await;
    let first = rig.one("s").await;
    rig.traced(&id, "s", InFlight, "").await;
    rig.apply("s", Settle::default().nack(Nack::new(first.receipt()).delay(HOUR))).await;
    rig.traced(&id, "s", Waiting, "its backoff ends at").await;
    rig.pass(HOUR).await;
    for attempt in 2..=13 {
        rig.nack("s", &rig.one("s").await, &attempt.to_string()).await;
    }
    rig.traced(&id, "s", DeadLettered, "nacked: 13").await;
    let failures = rig.step(&id, "s").await.failures;
    assert!(failures.iter().map(|it| it.reason.parse::<u32>().unwrap()).eq(4..=13));

    rig.discard_dead_letters(&every_dead_letter_of("s")).await.unwrap();
    rig.traced(&id, "s", Discarded, "discarded").await;
    rig.complete("s", 1).await;
    rig.traced(&behind, "s", Acked, "").await;
}
