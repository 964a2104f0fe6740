//! The workload: rounds of steps. The steps of a round run at once.

use super::model::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Open,
    Close,
    RotateMasterKey,
    PutTopic(Name),
    DeleteTopic(Name),
    PutSubscription(Name),
    Pause(Name),
    RotateSecret(Name),
    DeleteSubscription(Name),
    CreateToken(Name),
    RevokeToken(Name),
    /// A batch of a few messages.
    Publish(Name),
    /// One message to `ORDERS`, with a key that no other has.
    PublishAlone,
    /// Acks or nacks what is ready, if anything is.
    Work(Name),
    /// Acks until nothing is left.
    Drain(Name),
    /// Waits for a message, and acks it.
    AckOne(Name),
    /// Waits for a message, and makes a dead letter of it.
    Reject(Name),
    Operate(Name, Operation),
    StartReplay,
    /// Lets the retention of `ORDERS` pass, and waits until only unsettled messages are retained.
    Age,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Retry,
    Resolve,
    Discard,
    Redirect,
}

/// Whatever the seed, a step that waits for something is sure to get it.
pub fn script(seed: u64) -> Vec<Vec<Step>> {
    use Step::*;
    let alone = |steps: &[Step]| Vec::from_iter(steps.iter().map(|step| vec![*step]));
    let traffic = |beside: Step| vec![Publish(ORDERS), Work(FIRST), Work(SECOND), beside];
    let mut operations =
        [Operation::Retry, Operation::Resolve, Operation::Discard, Operation::Redirect];
    fastrand::Rng::with_seed(seed).shuffle(&mut operations);
    let changes = [PutSubscription(SPARE), Pause(SPARE), RotateSecret(SPARE), PutTopic(SPARE)];
    let mut rounds = [
        alone(&[Open, PutTopic(ORDERS), PutSubscription(FIRST), PutSubscription(SECOND)]),
        vec![vec![PutTopic(ARCHIVE), PutTopic(ASIDE), PutTopic(SPARE), CreateToken("kept")]],
        [Publish(ARCHIVE), PutSubscription(SPARE), Publish(SPARE), CreateToken(SPARE)]
            .map(traffic)
            .into(),
        // This dead letter outlives its message's retention.
        alone(&[Drain(FIRST), Drain(SECOND), PublishAlone, Drain(FIRST), Reject(SECOND)]),
        alone(&[PutSubscription(HISTORY), StartReplay, AckOne(HISTORY)]),
        alone(&[Close, RotateMasterKey, Open]),
    ]
    .concat();
    for (operation, change) in operations.into_iter().zip(changes) {
        rounds.extend(alone(&[Publish(ORDERS), Reject(FIRST)]));
        rounds.extend([traffic(change), vec![Operate(FIRST, operation), Work(SECOND)]]);
    }
    rounds.extend([
        vec![Publish(ORDERS)],
        vec![Age],
        vec![Operate(SECOND, Operation::Retry), Publish(ORDERS), Work(FIRST)],
        traffic(DeleteSubscription(SPARE)),
        // What was carried forward goes, and a new dead letter takes its place.
        vec![Drain(FIRST)],
        vec![Drain(SECOND)],
        vec![PublishAlone],
        vec![Drain(FIRST)],
        vec![Reject(SECOND)],
        vec![Age],
        vec![DeleteTopic(SPARE), RevokeToken(SPARE), Work(HISTORY), PutSubscription(FIRST)],
        vec![Close],
    ]);
    rounds
}
