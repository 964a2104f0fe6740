//! What the other nodes say of their partitions. Each is asked five times a second.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use penstock_core::api::Result;
use penstock_core::delivery::{LaneId, LaneStatus, Revision};
use serde::{Deserialize, Serialize};

use super::{Call, Cluster, Peer, SILENCE, TERM};
use crate::engine::Engine;
use crate::engine::consume::ReceiverNews;
use crate::engine::subscription::Subscription;
use crate::store::TopicId;
use crate::store::roster::NodeId;

const ASK_EVERY: Duration = Duration::from_millis(200);

/// A subscription at one node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LaneReport {
    pub status: LaneStatus,
    /// Whether it has messages ready, and its share of `max_in_flight` is used up.
    pub is_starved: bool,
    pub receiver: ReceiverNews,
}

/// A subscription at the other nodes. Those with nothing to report are left out.
#[derive(Default)]
pub(crate) struct Elsewhere(BTreeMap<NodeId, LaneReport>);

impl Elsewhere {
    pub fn of(&self, node: NodeId) -> LaneReport {
        self.0.get(&node).copied().unwrap_or_default()
    }

    pub fn statuses(&self) -> impl Iterator<Item = LaneStatus> {
        self.0.values().map(|report| report.status)
    }

    /// Returns the report that this replaces.
    pub fn set(&mut self, node: NodeId, report: LaneReport) -> LaneReport {
        let is_empty = report == LaneReport::default();
        if is_empty { self.0.remove(&node) } else { self.0.insert(node, report) }
            .unwrap_or_default()
    }
}

impl Subscription {
    pub fn report(&self) -> LaneReport {
        let status = self.status();
        let is_starved = status.has_ready && !self.config().record.paused && self.room() == 0;
        LaneReport { status, is_starved, receiver: self.pushing.news() }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct GiveReport;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Report {
    revision: Revision,
    lanes: HashMap<LaneId, LaneReport>,
    byte_rates: BTreeMap<TopicId, f64>,
}

impl Call for GiveReport {
    const NAME: &'static str = "report";
    type Answer = Report;

    async fn run(self, engine: &Arc<Engine>) -> Result<Report> {
        let (revision, now) = (engine.revision(), engine.services.clock.now());
        let lanes = engine.all_subscriptions().into_iter().map(|it| (it.id, it.report()));
        let topics = engine.all_topics().into_iter();
        let byte_rates = topics.map(|it| (it.log.id, it.byte_rate.lock().per_second(now)));
        Ok(Report {
            revision,
            lanes: lanes.filter(|(_, report)| *report != LaneReport::default()).collect(),
            byte_rates: byte_rates.filter(|(_, rate)| *rate > 0.0).collect(),
        })
    }
}

/// Keeps up with a node while it is a member. One that is silent keeps its last report.
pub(super) async fn follow(engine: Arc<Engine>, peer: Arc<Peer>) {
    let asking = async {
        let mut is_reported = false;
        loop {
            tokio::time::sleep(ASK_EVERY).await;
            match engine.exchange(&peer, GiveReport::NAME, &GiveReport, SILENCE).await {
                Ok(report) => {
                    report.into_iter().for_each(|report| engine.take_in_report(&peer, report));
                    is_reported = false;
                }
                // Sooner than this, it may just have died, and will be expelled.
                Err(cause) if !is_reported && peer.silence() > 2 * TERM => {
                    let (address, cause) = (peer.address(), penstock_core::api::Error::from(cause));
                    tracing::error!(address, "cannot reach another node: {cause}");
                    is_reported = true;
                }
                Err(_) => {}
            }
        }
    };
    peer.gone.run_until_cancelled(asking).await;
    engine.take_in_report(&peer, Report::default());
}

impl Engine {
    /// Asks the other nodes now, for totals that must take in the latest publishes.
    pub(in crate::engine) async fn refresh_reports(&self) {
        let Some(view) = self.cluster.as_ref().map(Cluster::view) else { return };
        for (node, report) in self.call_all(&GiveReport).await {
            if let Some(peer) = view.peer(node).filter(|peer| !peer.gone.is_cancelled()) {
                self.take_in_report(peer, report);
            }
        }
    }

    fn take_in_report(&self, peer: &Peer, report: Report) {
        *peer.byte_rates.lock() = report.byte_rates;
        // Under other settings it may speak of another receiver.
        let is_current = report.revision == self.revision();
        for subscription in self.all_subscriptions() {
            let new = report.lanes.get(&subscription.id).copied().unwrap_or_default();
            if is_current {
                subscription.hear_of_receiver(new.receiver);
            }
            self.take_in_lane(&subscription, peer.id, new);
        }
    }

    pub(in crate::engine) fn take_in_lane(
        &self,
        subscription: &Arc<Subscription>,
        node: NodeId,
        new: LaneReport,
    ) {
        let old = subscription.elsewhere.lock().set(node, new).status;
        if new.status.has_ready && !new.is_starved && !subscription.config().record.paused {
            // In case its own call to say so was lost.
            subscription.ready_elsewhere.notify_one();
        }
        if old.buffered != new.status.buffered && subscription.has_buffer() {
            self.services.pressure.note(subscription);
        }
        if old.dead_letters != new.status.dead_letters {
            self.check_alert_depth(subscription, new.status.dead_letters > old.dead_letters);
        }
    }

    pub(in crate::engine) fn byte_rate_elsewhere(&self, topic: TopicId) -> f64 {
        let Some(cluster) = &self.cluster else { return 0.0 };
        let rate = |peer: &Arc<Peer>| peer.byte_rates.lock().get(&topic).copied().unwrap_or(0.0);
        cluster.view().peers.iter().map(rate).fold(0.0, |sum, rate| sum + rate)
    }
}
