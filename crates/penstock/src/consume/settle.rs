//! Acks, nacks, releases and extensions.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_core::api::{Category, ErrorKind, Nack, Settle, Settled};
use penstock_core::delivery::{Fault, LaneId, Millis, NextTry};
use penstock_core::units::millis;
use serde::{Deserialize, Serialize};

use super::Consumer;
use crate::base::error::{Error, Result};
use crate::base::ids::Receipt;
use crate::base::tasks::share_thread;
use crate::placement::wire::AsJson;
use crate::placement::{PartitionRpc, Work};
use crate::runtime::partition::{Machine, Partition};
use crate::runtime::subscription::Subscription;
use crate::store::PartitionId;

/// What a worker says of a lease.
pub(crate) enum Verb {
    Ack,
    Fail(Box<Fault>),
    Release,
    Extend,
}

impl Verb {
    fn of_nack(nack: Nack) -> Self {
        let (category, next_try) = match nack.delay {
            _ if nack.dead_letter => (Category::Rejected, NextTry::Never),
            Some(delay) => (Category::Nacked, NextTry::After(millis(delay))),
            None => (Category::Nacked, NextTry::Backoff),
        };
        let reason = nack.reason.unwrap_or_else(|| "nacked with no reason".to_owned());
        Self::Fail(Box::new(Fault { category, reason, counted: true, next_try }))
    }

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
        let Receipt { position, token } = receipt;
        match self {
            Self::Ack => {
                let latency = machine.ack(lane, position.sequence, token);
                latencies.extend(latency);
                latency.is_some()
            }
            Self::Fail(fault) => machine.fail(lane, position.sequence, token, *fault),
            Self::Release => machine.release(lane, position.sequence, token),
            Self::Extend => machine.extend(lane, position.sequence, token),
        }
    }
}

/// Changes that have been made, and may not be on disk yet: a generation of each partition.
#[derive(Default)]
pub(super) struct PendingCommit(Vec<(Arc<Partition>, u64)>);

impl PendingCommit {
    pub async fn until_stored(self) -> Result<()> {
        for (partition, generation) in self.0 {
            partition.until_stored(generation).await?;
        }
        Ok(())
    }
}

/// What came of applying some steps.
#[derive(Default)]
pub(crate) struct AppliedSteps {
    /// The receipts whose leases had ended.
    pub stale: Vec<Receipt>,
    pending: PendingCommit,
}

/// A request, split by where each of its leases is.
#[derive(Default)]
struct Split {
    here: Vec<(Receipt, Verb)>,
    elsewhere: BTreeMap<PartitionId, Settle>,
    malformed: Vec<String>,
}

impl Split {
    fn new(settle: Settle, mut is_elsewhere: impl FnMut(PartitionId) -> bool) -> Self {
        let mut split = Self { here: Vec::with_capacity(settle.ack.len()), ..Self::default() };
        let mut locate = |text: &str| {
            let receipt = Receipt::parse(text)?;
            Some((receipt, is_elsewhere(receipt.position.partition_id())))
        };
        for text in settle.ack {
            match locate(&text) {
                Some((receipt, false)) => split.here.push((receipt, Verb::Ack)),
                Some((receipt, true)) => split.part_for(receipt).ack.push(text),
                None => split.malformed.push(text),
            }
        }
        for nack in settle.nack {
            match locate(&nack.receipt) {
                Some((receipt, false)) => split.here.push((receipt, Verb::of_nack(nack))),
                Some((receipt, true)) => split.part_for(receipt).nack.push(nack),
                None => split.malformed.push(nack.receipt),
            }
        }
        for text in settle.release {
            match locate(&text) {
                Some((receipt, false)) => split.here.push((receipt, Verb::Release)),
                Some((receipt, true)) => split.part_for(receipt).release.push(text),
                None => split.malformed.push(text),
            }
        }
        for text in settle.extend {
            match locate(&text) {
                Some((receipt, false)) => split.here.push((receipt, Verb::Extend)),
                Some((receipt, true)) => split.part_for(receipt).extend.push(text),
                None => split.malformed.push(text),
            }
        }
        split
    }

    fn part_for(&mut self, receipt: Receipt) -> &mut Settle {
        self.elsewhere.entry(receipt.position.partition_id()).or_default()
    }
}

impl Consumer {
    /// Returns once what the request changes is on disk.
    pub async fn settle(self: &Arc<Self>, name: &str, mut settle: Settle) -> Result<Settled> {
        share_thread().await;
        settle.validate()?;
        let subscription = self.catalog.subscription(name)?;
        let is_short = self.services.space.is_short();
        let refused = settle.nack.extract_if(.., |nack| is_short && nack.dead_letter).count();
        let (settled, pending) = self.settle_at_owners(&subscription, settle).await?;
        pending.until_stored().await?;
        if refused > 0 {
            let detail =
                "the disk has no room for dead letters; the rest of the request took effect";
            return Err(Error::new(ErrorKind::DiskFull, detail));
        }
        Ok(settled)
    }

    /// Settles each lease where its partition runs. Other nodes have stored their parts by the time
    /// that this returns, and the caller waits for this node's.
    pub(super) async fn settle_at_owners(
        self: &Arc<Self>,
        subscription: &Subscription,
        settle: Settle,
    ) -> Result<(Settled, PendingCommit)> {
        self.services.tasks.ensure_not_failed()?;
        // A worker's receipts come partition by partition, so one look-up serves many.
        let mut last_seen = None;
        let is_elsewhere = |id| match last_seen {
            Some((last, answer)) if last == id => answer,
            _ => last_seen.insert((id, self.runs_elsewhere(id))).1,
        };
        let mut split = Split::new(settle, is_elsewhere);
        let elsewhere = std::mem::take(&mut split.elsewhere);
        let (mut settled, pending) = self.settle_here(subscription, split);
        if !elsewhere.is_empty() {
            let parts = elsewhere.into_iter().map(|(id, part)| (id, AsJson(part))).collect();
            let rpc = SettleLeases(subscription.id);
            for outcome in Box::pin(self.router.run_at_owners(self, &rpc, parts)).await {
                let AsJson(part) = outcome?;
                settled.applied += part.applied;
                settled.stale.extend(part.stale);
            }
        }
        Ok((settled, pending))
    }

    /// Whether a partition exists, and this node does not run it.
    fn runs_elsewhere(&self, id: PartitionId) -> bool {
        let topic = self.catalog.topic_by_id(id.topic);
        topic.is_some_and(|topic| id.partition < topic.log.partitions && !topic.runs(id.partition))
    }

    fn settle_here(&self, subscription: &Subscription, split: Split) -> (Settled, PendingCommit) {
        let count = split.here.len();
        let AppliedSteps { stale, pending } = self.apply_steps(subscription, split.here);
        let mut settled = Settled::default();
        settled.applied = (count - stale.len()) as _;
        settled.stale = split.malformed;
        settled.stale.extend(stale.into_iter().map(Receipt::text));
        (settled, pending)
    }

    /// Changes this node's state machines, and queues their partitions for the commit task.
    pub fn apply_steps(
        &self,
        subscription: &Subscription,
        mut steps: Vec<(Receipt, Verb)>,
    ) -> AppliedSteps {
        // A run is acked first to last. It is released last to first, since giving one message
        // back ends the leases behind it.
        steps.sort_by_key(|(Receipt { position: at, .. }, verb)| {
            let order = if matches!(verb, Verb::Release) { !at.sequence } else { at.sequence };
            (at.topic, at.partition, verb.rank(), order)
        });
        let mut applied = AppliedSteps::default();
        let mut latencies = Vec::with_capacity(steps.len());
        let mut steps = steps.into_iter().peekable();
        while let Some(id) = steps.peek().map(|(receipt, _)| receipt.position.partition_id()) {
            let is_here = |(receipt, _): &(Receipt, Verb)| receipt.position.partition_id() == id;
            let mut own_steps = std::iter::from_fn(|| steps.next_if(is_here));
            let apply_all = |machine: &mut Machine| {
                for (receipt, verb) in &mut own_steps {
                    if !verb.apply(machine, subscription.id, receipt, &mut latencies) {
                        applied.stale.push(receipt);
                    }
                }
                machine.barrier()
            };
            if let Some(partition) = self.catalog.partition(id)
                && let Some(generation) = partition.update_if_open(apply_all)
            {
                applied.pending.0.push((partition, generation));
            }
            // Steps are left over only if the partition has gone, and its leases with it.
            applied.stale.extend(own_steps.map(|(receipt, _)| receipt));
        }
        self.stats.record_acks(subscription, &latencies);
        applied
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct SettleLeases(LaneId);

impl PartitionRpc for SettleLeases {
    const NAME: &'static str = "settle";
    /// A repeat would call the first try's receipts stale, though they took effect.
    const IS_REPEATABLE: bool = false;
    type Handler = Consumer;
    type Item = AsJson<Settle>;
    type Done = AsJson<Settled>;

    async fn run(
        &self,
        consumer: &Arc<Consumer>,
        work: Work<'_, Self::Item>,
    ) -> Result<Self::Done> {
        let mut all = Settle::default();
        for (_, AsJson(part)) in work {
            all.ack.extend_from_slice(&part.ack);
            all.nack.extend_from_slice(&part.nack);
            all.extend.extend_from_slice(&part.extend);
            all.release.extend_from_slice(&part.release);
        }
        let Some(subscription) = consumer.catalog.subscription_by_id(self.0) else {
            let nacked = all.nack.into_iter().map(|nack| nack.receipt).collect();
            let mut settled = Settled::default();
            settled.stale = [all.ack, nacked, all.release, all.extend].concat();
            return Ok(AsJson(settled));
        };
        let (settled, pending) = consumer.settle_here(&subscription, Split::new(all, |_| false));
        pending.until_stored().await?;
        Ok(AsJson(settled))
    }
}
