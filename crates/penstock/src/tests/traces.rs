//! What a trace says of a wait, and of many subscriptions that a message was not for.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::rig::*;

#[tokio::test]
async fn a_ready_message_says_what_it_waits_for() {
    let rig = Rig::new(topic()).await.with("s", on_t().max_in_flight(2)).await;
    rig.send_all([keyed("a", 0), keyed("b", 1)]).await;
    let (id, behind) = (rig.send(keyed("c", 2)).await, rig.send(keyed("c", 3)).await);
    let waits = async |phrase| rig.traced(&id, "s", TraceState::Ready, phrase).await;
    waits("no worker has pulled since the bus started").await;
    let first = rig.one("s").await;
    waits("its turn").await;
    let second = rig.one("s").await;
    waits("max_in_flight, which is 2, is used up").await;
    rig.ack_all("s", [&first, &second]).await;
    rig.pass(2 * HOUR).await;
    waits("no worker has pulled, acked or extended since 2").await;
    rig.pause("s").await.unwrap();
    waits("the subscription is paused").await;
    let both = "its key waits for sequence 2; and the subscription is paused";
    rig.traced(&behind, "s", TraceState::Waiting, both).await;
}

#[tokio::test]
async fn a_message_that_waits_for_a_handler_names_the_limit_or_the_pace() {
    let rig = Rig::new(topic()).await.with("s", on_t().max_buffer(1000_u64)).await;
    let permits = Arc::new(Semaphore::new(0));
    let gate = Arc::clone(&permits);
    let _worker = rig.handle("s", move |_| {
        let gate = Arc::clone(&gate);
        async move { gate.acquire().await.map(|permit| permit.forget()) }
    });
    rig.send_all((0..600).map(number)).await;
    let id = rig.send(number(600)).await;
    rig.traced(&id, "s", TraceState::Ready, "the adaptive limit on messages in flight").await;

    rig.send_all((0..280).map(number)).await;
    eventually("pushes are paced", async || {
        permits.add_permits(1);
        rig.pass(std::time::Duration::from_millis(200)).await;
        rig.step(&id, "s").await.reason.unwrap_or_default().contains("paced to")
    })
    .await;
}

#[tokio::test]
async fn many_misses_are_summed_up_among_what_a_token_may_see_and_one_can_be_asked_for() {
    let rig = Rig::new(topic()).await;
    let add = async |n: u32| {
        let settings = on_t().filter(format!("payload == {n}"));
        rig.put_subscription(&format!("tenant.t{n}"), settings).await.unwrap();
    };
    for n in 0..21 {
        add(n).await;
    }
    let id = rig.send(number(7)).await;
    let few = rig.trace(&id).await.unwrap();
    assert_eq!((few.steps.len(), few.unmatched.len()), (21, 0));

    add(21).await;
    let many = rig.trace(&id).await.unwrap();
    assert_eq!(Vec::from_iter(many.steps.iter().map(|it| &it.subscription)), ["tenant.t7"]);
    let groups = many.unmatched.iter().map(|it| (it.state, it.count, it.examples.len()));
    let expected = [(TraceState::NotMatched, 20, 3), (TraceState::BeforeStart, 1, 1)];
    assert_eq!(Vec::from_iter(groups), expected);
    let one = rig.trace_at(&id, "tenant.t3").await.unwrap();
    assert_eq!((one.steps.len(), one.steps[0].reason.as_deref()), (1, Some("the filter is false")));
    refused(rig.trace_at(&id, "nobody").await, ErrorKind::NotFound, "subscription");

    let rules = [
        Rule::allow([Action::Read], ["topic:t"]),
        Rule::allow([Action::Inspect], ["subscription:tenant.t3"]),
    ];
    let token = rig.create_token(TokenSettings::new("tenant", rules)).await.unwrap();
    let gate = Gate::new(&rig, |_| false);
    let caller = gate.caller(token.token.as_bytes(), "route", "request").unwrap();
    let own = caller.trace(&id, None).await.unwrap();
    assert_eq!((own.steps, own.unmatched), (one.steps, Vec::new()));
    for name in ["tenant.t7", "nobody"] {
        refused(caller.trace(&id, Some(name)).await, ErrorKind::Forbidden, "inspect");
    }
}
