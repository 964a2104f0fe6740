//! What only a partition's owner knows of a subscription, and gathering it from every node.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use penstock_core::delivery::{LaneId, Millis};
use serde::{Deserialize, Serialize};

use super::Stats;
use super::backlog_age::Delays;
use super::reports::LaneReport;
use crate::base::error::Result;
use crate::placement::NodeRpc;
use crate::runtime::subscription::Subscription;

/// A subscription at one node.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Gauges {
    report: LaneReport,
    /// How many leases its drivers allow, if it has any.
    pub push_limit: Option<u32>,
    pub throttle_rate: Option<f64>,
    pub latencies: Vec<(Millis, u64)>,
    pub oldest_unsettled_ms: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ReadGauges(Vec<LaneId>);

impl NodeRpc for ReadGauges {
    const NAME: &'static str = "read gauges";
    type Handler = Stats;
    type Answer = Vec<Gauges>;

    async fn run(self, stats: &Arc<Stats>) -> Result<Vec<Gauges>> {
        let mut all = Vec::with_capacity(self.0.len());
        let mut delays = Delays::default();
        for lane in self.0 {
            all.push(match stats.catalog.subscription_by_id(lane) {
                Some(subscription) => stats.own_gauges(&subscription, &mut delays).await?,
                None => Gauges::default(),
            });
        }
        Ok(all)
    }
}

impl Stats {
    /// For each subscription, its gauges at each node that answers. It brings their totals up to date.
    pub(super) async fn gather_gauges(
        &self,
        subscriptions: &[Arc<Subscription>],
    ) -> Result<Vec<Vec<Gauges>>> {
        let mut all = Vec::with_capacity(subscriptions.len());
        let mut delays = Delays::default();
        for subscription in subscriptions {
            all.push(vec![self.own_gauges(subscription, &mut delays).await?]);
        }
        let rpc = ReadGauges(subscriptions.iter().map(|it| it.id).collect());
        for (node, answer) in self.router.call_peers(&rpc).await {
            for ((subscription, all), gauges) in subscriptions.iter().zip(&mut all).zip(answer) {
                self.take_in_lane(subscription, node, gauges.report);
                all.push(gauges);
            }
        }
        Ok(all)
    }

    async fn own_gauges(&self, subscription: &Subscription, delays: &mut Delays) -> Result<Gauges> {
        let mut gauges = Gauges { report: LaneReport::of(subscription), ..Gauges::default() };
        if gauges.report.status.backlog > 0 {
            gauges.oldest_unsettled_ms = self.oldest_due_ms(subscription.id, delays).await?;
        }
        if let Some(meters) = self.existing_meters(subscription.id) {
            let limit = meters.push_limit.load(Ordering::Relaxed);
            gauges.push_limit = (limit > 0).then(|| limit.try_into().unwrap_or(u32::MAX));
            gauges.throttle_rate = *meters.throttle_rate.lock();
            gauges.latencies = meters.latency.lock().counts();
        }
        Ok(gauges)
    }
}
