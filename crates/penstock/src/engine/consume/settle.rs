//! Acks, nacks, releases and extensions.

use std::sync::Arc;

use penstock_core::api::{Category, Nack, Result, Settle, Settled};
use penstock_core::delivery::{Fault, LaneId, Millis, NextTry};
use penstock_core::units::millis;

use crate::engine::Engine;
use crate::engine::partition::{Machine, Partition};
use crate::engine::services::share_thread;
use crate::engine::subscription::Subscription;
use crate::ids::Receipt;

/// What a worker says of a lease.
pub(super) enum Verb {
    Ack,
    Fail(Box<Fault>),
    Release,
    Extend,
}

impl Verb {
    fn rank(&self) -> u8 {
        match self {
            Self::Ack => 0,
            Self::Fail(_) => 1,
            Self::Release => 2,
            Self::Extend => 3,
        }
    }

    /// Returns whether it took effect, and adds an ack's latency to a list.
    fn apply(
        self,
        machine: &mut Machine,
        lane: LaneId,
        receipt: Receipt,
        latencies: &mut Vec<Millis>,
    ) -> bool {
        let (sequence, token) = (receipt.position.sequence, receipt.token);
        match self {
            Self::Ack => machine.ack(lane, sequence, token).map(|it| latencies.push(it)).is_some(),
            Self::Fail(fault) => machine.fail(lane, sequence, token, *fault),
            Self::Release => machine.release(lane, sequence, token),
            Self::Extend => machine.extend(lane, sequence, token),
        }
    }
}

fn nack_verb(nack: Nack) -> (String, Verb) {
    let (category, next_try) = match nack.delay {
        _ if nack.dead_letter => (Category::Rejected, NextTry::Never),
        Some(delay) => (Category::Nacked, NextTry::After(millis(delay))),
        None => (Category::Nacked, NextTry::Backoff),
    };
    let reason = nack.reason.unwrap_or_else(|| "nacked with no reason".to_owned());
    (nack.receipt, Verb::Fail(Box::new(Fault { category, reason, counted: true, next_try })))
}

/// Changes that have been made, and may not be on disk yet.
#[must_use]
pub(super) struct Unconfirmed(Vec<(Arc<Partition>, u64)>);

impl Unconfirmed {
    pub async fn confirm(self) -> Result<()> {
        for (partition, generation) in self.0 {
            partition.durable(generation).await?;
        }
        Ok(())
    }
}

impl Engine {
    pub(crate) async fn settle(&self, name: &str, settle: Settle) -> Result<Settled> {
        share_thread().await;
        settle.validate()?;
        let subscription = self.subscription(name)?;
        if self.services.is_shared {
            return Box::pin(self.settle_at_owners(&subscription, settle)).await;
        }
        let (settled, unconfirmed) = self.apply_settle(&subscription, settle);
        unconfirmed.confirm().await?;
        Ok(settled)
    }

    /// Settles leases in memory. The caller then waits for the disk.
    pub(super) fn apply_settle(
        &self,
        subscription: &Subscription,
        settle: Settle,
    ) -> (Settled, Unconfirmed) {
        let mut settled = Settled::default();
        let mut steps = Vec::with_capacity(settle.ack.len());
        let verbs = (settle.ack.into_iter().map(|text| (text, Verb::Ack)))
            .chain(settle.nack.into_iter().map(nack_verb))
            .chain(settle.release.into_iter().map(|text| (text, Verb::Release)))
            .chain(settle.extend.into_iter().map(|text| (text, Verb::Extend)));
        for (text, verb) in verbs {
            match Receipt::parse(&text) {
                Some(receipt) => steps.push((receipt, verb)),
                None => settled.stale.push(text),
            }
        }
        let count = steps.len();
        let (stale, unconfirmed) = self.apply_steps(subscription, steps);
        settled.applied = (count - stale.len()) as _;
        settled.stale.extend(stale.into_iter().map(|receipt| receipt.text()));
        (settled, unconfirmed)
    }

    /// Returns the receipts that were stale.
    pub(super) fn apply_steps(
        &self,
        subscription: &Subscription,
        mut steps: Vec<(Receipt, Verb)>,
    ) -> (Vec<Receipt>, Unconfirmed) {
        let (mut stale, mut unconfirmed, count) = (Vec::new(), Vec::new(), steps.len());
        // A run is acked first to last. It is released last to first, since giving one message
        // back ends the leases behind it.
        steps.sort_by_key(|(Receipt { position: at, .. }, verb)| {
            let order = if matches!(verb, Verb::Release) { !at.sequence } else { at.sequence };
            (at.topic, at.partition, verb.rank(), order)
        });

        let (mut steps, mut latencies) = (steps.into_iter().peekable(), Vec::with_capacity(count));
        while let Some(at) = steps.peek().map(|(receipt, _)| receipt.position) {
            let is_here = |(Receipt { position: it, .. }, _): &(Receipt, Verb)| {
                (it.topic, it.partition) == (at.topic, at.partition)
            };
            let mut here = std::iter::from_fn(|| steps.next_if(is_here));
            let apply = |machine: &mut Machine| {
                for (receipt, verb) in &mut here {
                    if !verb.apply(machine, subscription.id, receipt, &mut latencies) {
                        stale.push(receipt);
                    }
                }
                machine.barrier()
            };
            let partition = self.partition_at(at.place());
            let barrier = partition.as_ref().and_then(|partition| partition.with_open(apply));
            unconfirmed.extend(partition.zip(barrier));
            stale.extend(here.map(|(receipt, _)| receipt));
        }
        subscription.record_latencies(self.services.clock.now(), latencies);
        (stale, Unconfirmed(unconfirmed))
    }
}
