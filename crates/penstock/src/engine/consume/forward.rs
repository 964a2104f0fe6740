//! Taking what a worker says of its leases to the owners of their partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_core::api::{Result, Settle, Settled};
use penstock_core::delivery::LaneId;
use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::engine::cluster::{AsJson, Errand, Work};
use crate::engine::subscription::Subscription;
use crate::ids::{Place, Receipt};

#[derive(Serialize, Deserialize)]
pub(in crate::engine) struct SettleLeases(LaneId);

impl Errand for SettleLeases {
    const NAME: &'static str = "settle";
    /// A repeat would call the first try's receipts stale, though they took effect.
    const IS_REPEATABLE: bool = false;
    type Item = AsJson<Settle>;
    type Done = AsJson<Settled>;

    async fn run(&self, engine: &Arc<Engine>, work: Work<'_, Self::Item>) -> Result<Self::Done> {
        let mut all = Settle::default();
        for (_, AsJson(part)) in work {
            all.ack.extend_from_slice(&part.ack);
            all.nack.extend_from_slice(&part.nack);
            all.extend.extend_from_slice(&part.extend);
            all.release.extend_from_slice(&part.release);
        }
        let Some(subscription) = engine.subscription_by_id(self.0) else {
            return Ok(AsJson(all_stale(all)));
        };
        let (settled, unconfirmed) = engine.apply_settle(&subscription, all);
        unconfirmed.confirm().await.map(|()| AsJson(settled))
    }
}

fn all_stale(settle: Settle) -> Settled {
    let (mut settled, nacked) = (Settled::default(), settle.nack.into_iter().map(|it| it.receipt));
    settled.stale = [settle.ack, nacked.collect(), settle.release, settle.extend].concat();
    settled
}

impl Engine {
    pub(in crate::engine) async fn settle_at_owners(
        &self,
        subscription: &Subscription,
        settle: Settle,
    ) -> Result<Settled> {
        let mut parts = BTreeMap::<Option<Place>, Settle>::new();
        let place = |receipt: &str| {
            let place = Receipt::parse(receipt)?.position.place();
            (place.partition < self.topic_by_id(place.topic)?.log.partitions).then_some(place)
        };
        for receipt in settle.ack {
            parts.entry(place(&receipt)).or_default().ack.push(receipt);
        }
        for nack in settle.nack {
            parts.entry(place(&nack.receipt)).or_default().nack.push(nack);
        }
        for receipt in settle.extend {
            parts.entry(place(&receipt)).or_default().extend.push(receipt);
        }
        for receipt in settle.release {
            parts.entry(place(&receipt)).or_default().release.push(receipt);
        }
        let mut settled = all_stale(parts.remove(&None).unwrap_or_default());
        let items =
            Vec::from_iter(parts.into_iter().filter_map(|(at, it)| Some((at?, AsJson(it)))));
        for outcome in self.run_at_owners(&SettleLeases(subscription.id), items).await {
            let AsJson(part) = outcome?;
            settled.applied += part.applied;
            settled.stale.extend(part.stale);
        }
        Ok(settled)
    }
}
