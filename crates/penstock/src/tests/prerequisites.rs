use TraceState::*;

use super::rig::*;

/// `audit`, then `charge`, then `ship`.
async fn chain() -> Rig {
    let rig = Rig::on_disk(topic()).await.with("audit", on_t()).await;
    rig.with("charge", on_t().after(["audit"])).await.with("ship", on_t().after(["charge"])).await
}

#[tokio::test]
async fn a_dependent_waits_for_every_prerequisite_through_a_power_cut() {
    let mut rig = chain().await.with("fraud", on_t().after(["audit"])).await;
    rig.put_subscription("ship", on_t().after(["charge", "fraud"])).await.unwrap();
    let id = rig.send(keyed("k", 0)).await;
    rig.nothing_for("charge").await;
    rig.complete("audit", 1).await;
    rig.complete("charge", 1).await;
    rig.cut_power(1).await;
    rig.traced(&id, "ship", Waiting, "prerequisite fraud has not acked it").await;
    for name in ["audit", "charge", "ship"] {
        rig.nothing_for(name).await;
    }
    rig.complete("fraud", 1).await;
    assert_eq!(rig.complete("ship", 1).await, [0]);
}

#[tokio::test]
async fn dependents_hold_for_a_dead_letter_and_resume_in_order_when_it_is_dealt_with() {
    let mut rig = chain().await;
    for resolves in [false, true] {
        let id = rig.send(keyed("k", 0)).await;
        rig.send(keyed("k", 1)).await;
        rig.reject_next("audit").await;
        rig.cut_power(1).await;
        rig.traced(&id, "charge", Held, "prerequisite audit has it as a dead letter").await;
        rig.traced(&id, "ship", Held, "prerequisite charge holds it").await;
        let all = every_dead_letter_of("audit");
        if resolves {
            assert_eq!(rig.resolve_dead_letters(&all).await, Ok(1));
            assert_eq!(rig.complete("audit", 1).await, [1]);
        } else {
            assert_eq!(rig.retry_dead_letters(&all).await, Ok(1));
            rig.nothing_for("charge").await;
            assert_eq!(rig.complete("audit", 2).await, [0, 1]);
        }
        assert_eq!(rig.complete("charge", 2).await, [0, 1]);
        assert_eq!(rig.complete("ship", 2).await, [0, 1]);
    }
}

#[tokio::test]
async fn what_a_prerequisite_will_never_ack_is_skipped_down_the_graph() {
    let rig = Rig::new(topic()).await;
    let before = rig.send(number(0)).await;
    let from_start = || on_t().start(Start::Earliest);
    let rig =
        rig.with("audit", on_t().filter("payload != 1")).await.with("mail", from_start()).await;
    let rig = rig.with("charge", from_start().after(["audit"])).await;
    let rig = rig.with("ship", from_start().after(["charge"])).await;
    let (unmatched, discarded) = (rig.send(number(1)).await, rig.send(number(2)).await);
    rig.reject_next("audit").await;
    rig.discard_dead_letters(&every_dead_letter_of("audit")).await.unwrap();
    for (id, reason) in
        [(before, "started after it"), (unmatched, "did not match"), (discarded, "discarded")]
    {
        rig.traced(&id, "charge", Skipped, reason).await;
        rig.traced(&id, "ship", Skipped, "prerequisite charge skipped it").await;
    }
    assert_eq!(rig.complete("mail", 3).await, [0, 1, 2]);

    let expired = rig.send(number(3).ttl(MINUTE)).await;
    rig.pass(2 * MINUTE).await;
    rig.traced(&expired, "charge", Skipped, "let it expire").await;
    eventually("skips are counted", async || rig.stats("ship").await.skipped == 4).await;
}

#[tokio::test]
async fn a_new_edge_applies_to_later_publishes_only() {
    let mut rig = Rig::on_disk(topic()).await.with("a", on_t()).await.with("b", on_t()).await;
    rig.send(number(0)).await;
    rig.put_subscription("a", on_t().after(["b"])).await.unwrap();
    rig.send(number(1)).await;
    rig.cut_power(1).await;
    assert_eq!(rig.complete("a", 1).await, [0]);
    rig.nothing_for("a").await;
    rig.complete("b", 2).await;
    assert_eq!(rig.complete("a", 1).await, [1]);
}

#[tokio::test]
async fn removing_an_edge_that_messages_wait_on_needs_force_and_releases_them() {
    for deletes in [false, true] {
        let mut rig = chain().await;
        let remove = async |rig: &Rig, force| match deletes {
            true => rig.delete_subscription("audit", force).await,
            false => rig.edit_subscription("charge", force, |_| Ok(on_t())).await.map(drop),
        };
        rig.send_all((0..3).map(|n| keyed("k", n))).await;
        rig.complete("audit", 1).await;
        refused(remove(&rig, false).await, ErrorKind::Conflict, "2 messages at charge");
        assert_eq!(rig.subscription("charge").await.unwrap().settings.after, ["audit"]);

        remove(&rig, true).await.unwrap();
        rig.put_subscription("audit", on_t()).await.unwrap();
        rig.cut_power(1).await;
        assert!(rig.subscription("charge").await.unwrap().settings.after.is_empty());
        assert_eq!(rig.complete("charge", 3).await, [0, 1, 2]);
        assert_eq!(rig.complete("ship", 3).await, [0, 1, 2]);
        rig.delete_subscription("charge", false).await.unwrap();
    }
}

#[tokio::test]
async fn a_bad_edge_is_refused_and_changes_nothing() {
    let rig = chain().await;
    for (after, kind, phrase) in [
        (&["ship"][..], ErrorKind::Conflict, "cycle"),
        (&["audit"], ErrorKind::InvalidArgument, "its own prerequisite"),
        (&["nobody"], ErrorKind::NotFound, "nobody"),
    ] {
        refused(
            rig.put_subscription("audit", on_t().after(after.iter().copied())).await,
            kind,
            phrase,
        );
    }
    let twice = rig.put_subscription("new", on_t().after(["ship", "ship"])).await;
    refused(twice, ErrorKind::InvalidArgument, "ship");
    refused(rig.subscription("new").await, ErrorKind::NotFound, "new");
    rig.send(number(0)).await;
    assert_eq!(rig.complete("audit", 1).await, [0]);
}
