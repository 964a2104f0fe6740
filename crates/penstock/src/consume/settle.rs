//! Acks, nacks, releases and extensions.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use penstock_core::api::{ErrorKind, Settle, Settled};
use penstock_core::delivery::LaneId;
use serde::{Deserialize, Serialize};

use super::Consumer;
use super::acked::already_acked;
use super::steps::{self, Step, Verb};
use crate::base::error::{Error, Result};
use crate::base::ids::Receipt;
use crate::base::tasks::share_thread;
use crate::placement::wire::AsJson;
use crate::placement::{PartitionRpc, Work};
use crate::runtime::partition::{Machine, Partition};
use crate::runtime::subscription::Subscription;
use crate::store::PartitionId;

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
struct AppliedSteps {
    count: usize,
    /// The receipts whose leases had ended.
    stale: Vec<Receipt>,
    /// Those of them that were acks, by partition.
    stale_acks: Vec<(Arc<Partition>, Vec<Receipt>)>,
    /// The steps of partitions that this node does not run.
    elsewhere: BTreeMap<PartitionId, Settle>,
    pending: PendingCommit,
}

impl Consumer {
    /// Returns once what the request changes is on disk.
    pub async fn settle(self: &Arc<Self>, name: &str, mut settle: Settle) -> Result<Settled> {
        share_thread().await;
        settle.validate()?;
        let subscription = self.catalog.subscription(name)?;
        subscription.vitals.note_worker(self.services.clock.now());
        let mut refused = 0;
        if self.services.space.is_short() {
            let results = std::mem::take(&mut settle.results);
            refused += settle.ack.extract_if(.., |receipt| results.contains_key(receipt)).count();
            refused += settle.nack.extract_if(.., |nack| nack.dead_letter).count();
        }
        let (settled, pending) = self.settle_at_owners(&subscription, settle).await?;
        pending.until_stored().await?;
        if refused > 0 {
            let detail = "the disk has no room for dead letters or results; the rest of the request took effect";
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
        let (steps, malformed) = steps::parse(settle);
        let AppliedSteps { count, stale, stale_acks, elsewhere, pending } =
            self.apply_here(subscription, steps);
        let mut settled = Settled::default();
        settled.applied = count;
        settled.stale = malformed;
        settled.stale.extend(stale.into_iter().map(Receipt::text));
        for (partition, receipts) in stale_acks {
            let acked = Box::pin(already_acked(&partition, subscription.id, &receipts)).await?;
            settled.already_acked.extend(acked.into_iter().map(Receipt::text));
        }
        if !elsewhere.is_empty() {
            for part in self.send_to_owners(subscription.id, elsewhere).await? {
                settled.applied += part.applied;
                settled.stale.extend(part.stale);
                settled.already_acked.extend(part.already_acked);
            }
        }
        Ok((settled, pending))
    }

    fn send_to_owners<'a>(
        self: &'a Arc<Self>,
        lane: LaneId,
        parts: BTreeMap<PartitionId, Settle>,
    ) -> BoxFuture<'a, Result<Vec<Settled>>> {
        Box::pin(async move {
            let parts = parts.into_iter().map(|(id, part)| (id, AsJson(part))).collect();
            let outcomes = self.router.run_at_owners(self, &SettleLeases(lane), parts).await;
            outcomes.into_iter().map(|outcome| Ok(outcome?.0)).collect()
        })
    }

    /// Settles a push driver's leases, and waits neither for the disk nor for other nodes. Returns
    /// the receipts that were stale here.
    pub fn settle_pushed(
        self: &Arc<Self>,
        subscription: &Subscription,
        steps: Vec<Step>,
    ) -> Vec<Receipt> {
        let AppliedSteps { stale, elsewhere, .. } = self.apply_here(subscription, steps);
        if !elsewhere.is_empty() {
            let (consumer, lane) = (Arc::clone(self), subscription.id);
            let send = self.forwarding.track_future(async move {
                // If this fails, they run out at no cost.
                let _ = consumer.send_to_owners(lane, elsewhere).await;
            });
            self.services.tasks.spawn("the settling of leases that have moved", send);
        }
        stale
    }

    /// Changes this node's state machines, and queues their partitions for the commit task.
    fn apply_here(&self, subscription: &Subscription, mut steps: Vec<Step>) -> AppliedSteps {
        steps::sort(&mut steps);
        let mut applied = AppliedSteps::default();
        let mut latencies = Vec::with_capacity(steps.len());
        let mut steps = steps.into_iter().peekable();
        while let Some(id) = steps.peek().map(|(receipt, _)| receipt.position.partition_id()) {
            let is_here = |(receipt, _): &Step| receipt.position.partition_id() == id;
            let mut own_steps = std::iter::from_fn(|| steps.next_if(is_here));
            let mut stale_acks = Vec::new();
            let apply_all = |machine: &mut Machine| {
                for (receipt, verb) in &mut own_steps {
                    let is_ack = matches!(verb, Verb::Ack(_));
                    if verb.apply(machine, subscription.id, receipt, &mut latencies) {
                        applied.count += 1;
                    } else {
                        applied.stale.push(receipt);
                        stale_acks.extend(is_ack.then_some(receipt));
                    }
                }
                machine.barrier()
            };
            let topic =
                self.catalog.topic_by_id(id.topic).filter(|it| id.partition < it.log.partitions);
            if let Some(partition) = topic.as_ref().and_then(|it| it.partition(id.partition))
                && let Some(generation) = partition.update_if_open(apply_all)
            {
                if !stale_acks.is_empty() {
                    applied.stale_acks.push((Arc::clone(&partition), stale_acks));
                }
                applied.pending.0.push((partition, generation));
            } else if topic.is_some() && self.services.is_shared {
                let part = applied.elsewhere.entry(id).or_default();
                own_steps.for_each(|step| steps::add_to(part, step));
            } else {
                applied.stale.extend(own_steps.map(|(receipt, _)| receipt));
            }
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
            all.results.extend(part.results.clone());
            all.extend_by = all.extend_by.or(part.extend_by);
        }
        let Some(subscription) = consumer.catalog.subscription_by_id(self.0) else {
            let nacked = all.nack.into_iter().map(|nack| nack.receipt).collect();
            let mut settled = Settled::default();
            settled.stale = [all.ack, nacked, all.release, all.extend].concat();
            return Ok(AsJson(settled));
        };
        // A partition may move on meanwhile, and its leases with it.
        let (settled, pending) = consumer.settle_at_owners(&subscription, all).await?;
        pending.until_stored().await?;
        Ok(AsJson(settled))
    }
}
