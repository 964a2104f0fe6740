use super::rig::*;

const DAY_MS: i64 = 86_400_000;

#[tokio::test]
async fn a_step_of_the_wall_clock_misses_nothing_and_ends_nothing_early() {
    for step_ms in [-1_800_000, DAY_MS] {
        let rig = Rig::new(topic().retention(HOUR)).await.with("s", on_t()).await;
        rig.send(number(0).idempotency_key("once")).await;
        rig.complete("s", 1).await;
        rig.send_all([number(1), number(2).ttl(HOUR), number(3).delay(10 * MINUTE)]).await;
        let leased = rig.one("s").await;

        rig.step_wall(step_ms);
        rig.pass(2 * MINUTE).await;
        rig.send(number(4)).await;
        assert!(rig.publish("t", number(0).idempotency_key("once")).await.unwrap().duplicate);
        assert_eq!(rig.complete("s", 2).await, [2, 4]);
        rig.nothing_for("s").await;
        rig.ack("s", &leased).await;
        rig.pass(8 * MINUTE).await;
        assert_eq!(rig.complete("s", 1).await, [3]);

        let stored = rig.browse("t", &Browse::default(), &Paging::default()).await.unwrap().items;
        assert_eq!(stored.len(), 5);
        assert!(stored.is_sorted_by_key(StoredMessage::published_at));
    }
}

/// A machine that wakes from sleep, or first hears from a time server, makes such a step.
#[tokio::test]
async fn a_restart_after_a_step_of_the_wall_clock_keeps_deadlines_and_idempotency_keys() {
    for (step_ms, cleanly) in [(DAY_MS, true), (-DAY_MS, true), (DAY_MS, false)] {
        let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
        rig.step_wall(step_ms);
        rig.send_all([number(0).ttl(HOUR).idempotency_key("once"), number(1).delay(HOUR)]).await;
        if cleanly {
            rig.restart().await;
        } else {
            eventually("the step is stored", async || !rig.parts().services.clock.has_stepped())
                .await;
            rig.cut_power(1).await;
        }
        assert!(rig.publish("t", number(0).idempotency_key("once")).await.unwrap().duplicate);
        assert_eq!(rig.complete("s", 1).await, [0]);
        rig.nothing_for("s").await;
        rig.pass(HOUR).await;
        assert_eq!(rig.complete("s", 1).await, [1]);
    }
}

#[tokio::test]
async fn a_delay_and_a_ttl_count_on_while_the_bus_is_down() {
    let mut rig = Rig::on_disk(topic()).await.with("s", on_t()).await;
    let delayed = rig.send(number(0).delay(HOUR)).await;
    rig.send_all([number(1).delay(3 * HOUR), number(2).ttl(HOUR)]).await;
    rig.traced(&delayed, "s", TraceState::Waiting, "its delay ends at").await;
    rig.close().await.unwrap();
    rig.pass(2 * HOUR).await;
    rig.restart().await;
    assert_eq!(rig.complete("s", 1).await, [0]);
    assert_eq!(rig.dead("s", 1).await[0].message.payload(), b"2");
    rig.nothing_for("s").await;
}

#[tokio::test]
async fn an_expired_message_holds_no_key_and_a_retry_delivers_it_late() {
    let rig = Rig::new(topic()).await.with("s", on_t()).await;
    rig.pause("s").await.unwrap();
    rig.send_all([keyed("k", 0).ttl(MINUTE), keyed("k", 1)]).await;
    rig.pass(2 * MINUTE).await;
    let entry = &rig.dead("s", 1).await[0];
    assert_eq!(entry.category, Category::Expired);
    assert_eq!(entry.message.expires_at(), Some(entry.message.published_at() + MINUTE));

    rig.resume("s").await.unwrap();
    assert_eq!(rig.complete("s", 1).await, [1]);
    assert_eq!(rig.retry_dead_letters(&every_dead_letter_of("s")).await, Ok(1));
    assert_eq!(rig.complete("s", 1).await, [0]);
    rig.dead("s", 0).await;
}

#[tokio::test]
async fn a_clock_that_was_far_ahead_stamps_no_later_message_and_stops_no_retention() {
    for is_restarted_while_ahead in [false, true] {
        let rig = Rig::on_disk(topic().retention(HOUR)).await;
        let mut rig = rig.with("s", on_t().replay_rate(1000)).await;
        let steps = async |rig: &Rig| {
            let filter = EventFilter::default().kind(EventType::ClockStepped);
            rig.events(&filter, &Paging::default()).await.unwrap().items
        };
        rig.send(number(0)).await;
        rig.step_wall(365 * DAY_MS);
        rig.while_time_passes("the step is an event", async || steps(&rig).await.len() == 1).await;
        if is_restarted_while_ahead {
            rig.restart().await;
        }
        rig.send(number(1)).await;
        rig.put_topic("ahead", topic()).await.unwrap();
        rig.step_wall(-365 * DAY_MS);
        rig.send(number(2)).await;
        rig.while_time_passes("so is the step back", async || steps(&rig).await.len() == 2).await;

        let soon = Timestamp::now() + HOUR;
        let delivered = rig.lease("s", 3).await;
        assert_eq!(
            Vec::from_iter(delivered.iter().map(|it| it.published_at() < soon)),
            [true, false, true]
        );
        let events = steps(&rig).await;
        assert!(events.iter().all(|event| event.at < soon), "{events:?}");
        assert!((events[1].detail["by_ms"].as_i64().unwrap() + 365 * DAY_MS).abs() < 60_000);
        rig.ack_all("s", &delivered).await;

        let replay = Replay::new("s", Timestamp::UNIX_EPOCH).to(soon).include_acked(true);
        rig.start_replay(replay).await.unwrap();
        assert_eq!(rig.complete("s", 2).await, [0, 2]);
        rig.pass(2 * HOUR).await;
        rig.until_retained(0).await;
    }
}
