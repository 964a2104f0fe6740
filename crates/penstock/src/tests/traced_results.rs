//! Results and cancellings in traces.

use super::rig::*;

async fn ack_with(rig: &Rig, name: &str, result: &str) {
    let (receipt, result) = (rig.one(name).await.receipt(), RawJson::from_text(result).unwrap());
    rig.apply(name, Settle::default().ack_with(receipt, result)).await;
}

fn results(trace: &Trace<StoredMessage>) -> Vec<Option<&str>> {
    trace.steps.iter().map(|step| step.result.as_ref().map(RawJson::text)).collect()
}

#[tokio::test]
async fn a_step_has_its_own_result_for_whoever_may_read_its_subscription() {
    let rig = Rig::new(topic()).await.with("charge", on_t()).await;
    let rig = rig.with("ship", on_t().after(["charge"])).await;
    let id = rig.send(number(0)).await;
    ack_with(&rig, "charge", r#"{"total": 1.10}"#).await;
    assert_eq!(results(&rig.trace(&id).await.unwrap()), [Some(r#"{"total": 1.10}"#), None]);
    ack_with(&rig, "ship", "7").await;

    let rules = [
        Rule::allow([Action::Inspect], ["*"]),
        Rule::allow([Action::Read], ["topic:t", "subscription:ship"]),
    ];
    let token = rig.create_token(TokenSettings::new("shipper", rules)).await.unwrap().token;
    let caller = Gate::new(&rig, |_| false).caller(token.as_bytes(), "route", "request").unwrap();
    assert_eq!(results(&caller.trace(&id, None).await.unwrap()), [None, Some("7")]);
    assert_eq!(results(&caller.trace(&id, Some("charge")).await.unwrap()), [None]);
    assert_eq!(results(&caller.trace(&id, Some("ship")).await.unwrap()), [Some("7")]);
}

#[tokio::test]
async fn a_trace_says_which_results_it_had_no_room_for() {
    let rig = Rig::new(topic()).await;
    let names = Vec::from_iter((0..66).map(|n| format!("s{n}")));
    for name in &names {
        rig.put_subscription(name, on_t()).await.unwrap();
    }
    let id = rig.send(number(0)).await;
    let largest = format!("\"{}\"", "x".repeat((16 << 10) - 2));
    for name in &names {
        ack_with(&rig, name, &largest).await;
    }
    let steps = rig.trace(&id).await.unwrap().steps;
    let (omitted, shown): (Vec<_>, Vec<_>) = steps.iter().partition(|step| step.result.is_none());
    assert_eq!((omitted.len(), shown.len()), (2, 64));
    assert!(steps.iter().all(|step| step.result_omitted == step.result.is_none()));
    assert_eq!(rig.step(&id, &omitted[0].subscription).await.result.unwrap().text(), largest);
}

#[tokio::test]
async fn a_trace_tells_a_cancelled_message_from_a_skipped_one() {
    let rig = Rig::new(topic()).await;
    let cancelled = rig.send(number(0).delay(HOUR)).await;
    let skipped = rig.send(number(1).delay(HOUR)).await;
    rig.cancel(&cancelled).await.unwrap();
    assert!(rig.trace(&cancelled).await.unwrap().cancelled);

    let rig = rig.with("s", on_t().start(Start::Earliest)).await;
    rig.skip("s", &Skip::default().ids([&skipped])).await.unwrap();
    rig.traced(&cancelled, "s", TraceState::Discarded, "it was cancelled").await;
    rig.traced(&skipped, "s", TraceState::Discarded, "it was skipped,").await;
    assert!(!rig.trace(&skipped).await.unwrap().cancelled);
}
