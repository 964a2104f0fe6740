//! What each node has seen of a subscription, and adding that up. Nodes agree on monotonic time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use penstock_core::delivery::{LaneId, LaneStatus, Millis};
use penstock_core::units::millis;
use serde::{Deserialize, Serialize};

use super::Stats;
use super::backlog_age::Delays;
use super::runs::Failures;
use crate::base::error::Result;
use crate::base::tasks::share_thread;
use crate::placement::NodeRpc;
use crate::runtime::subscription::Subscription;

/// A subscription at one node, or at several together.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Signs {
    pub delayed: u64,
    /// The prerequisites for which it has messages waiting that are due.
    pub awaited: BTreeSet<LaneId>,
    pub ready_since: Option<Millis>,
    pub held_since: Option<Millis>,
    pub dead_letters_since: Option<Millis>,
    pub pressure_changed_ms: Option<u64>,
    pub heard_at: Option<Millis>,
    pub acked_at: Option<Millis>,
    /// Each node's latest run, and whether that node expects it to go on.
    pub failures: Vec<(Failures, bool)>,
    pub filter_errors: u64,
    pub filter_errors_since: Option<Millis>,
    pub breaker_open_since: Option<Millis>,
    /// When the longest `Retry-After` ends.
    pub shut_until: Millis,
    /// How many leases its push drivers allow, or 0 if it has none.
    pub push_limit: u64,
    pub throttle_rate: Option<f64>,
    /// Set if a node gave no signs. Workers may be busy there, so silence here proves nothing.
    #[serde(skip)]
    pub is_partial: bool,
}

pub(super) fn earlier(a: Option<Millis>, b: Option<Millis>) -> Option<Millis> {
    a.into_iter().chain(b).min()
}

/// Whether any message waits for something other than the subscriber.
pub(super) fn has_waits(status: LaneStatus) -> bool {
    // Dead letters that are being retried count as buffered, and are no part of the backlog.
    status.backlog + status.dead_letters > status.buffered
}

impl Signs {
    fn add(&mut self, more: Self) {
        self.delayed += more.delayed;
        self.awaited.extend(more.awaited);
        self.ready_since = earlier(self.ready_since, more.ready_since);
        self.held_since = earlier(self.held_since, more.held_since);
        self.dead_letters_since = earlier(self.dead_letters_since, more.dead_letters_since);
        self.pressure_changed_ms = self.pressure_changed_ms.max(more.pressure_changed_ms);
        self.heard_at = self.heard_at.max(more.heard_at);
        self.acked_at = self.acked_at.max(more.acked_at);
        self.failures.extend(more.failures);
        self.filter_errors += more.filter_errors;
        self.filter_errors_since = earlier(self.filter_errors_since, more.filter_errors_since);
        self.breaker_open_since = earlier(self.breaker_open_since, more.breaker_open_since);
        self.shut_until = self.shut_until.max(more.shut_until);
        self.push_limit += more.push_limit;
        let rates = self.throttle_rate.into_iter().chain(more.throttle_rate);
        self.throttle_rate = rates.reduce(|a, b| a + b);
    }

    /// When a worker last did anything. A partition's owner remembers an ack even if the node that
    /// it came through has gone.
    pub fn worker_at(&self) -> Option<Millis> {
        self.heard_at.max(self.acked_at)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct ReadSigns(Vec<LaneId>);

impl NodeRpc for ReadSigns {
    const NAME: &'static str = "read signs";
    type Handler = Stats;
    type Answer = Vec<Signs>;

    async fn run(self, stats: &Arc<Stats>) -> Result<Vec<Signs>> {
        Ok(stats.own_signs(&self.0).await)
    }
}

impl Stats {
    /// Each subscription's signs, over the nodes that answer.
    pub(super) async fn gather_signs(&self, subscriptions: &[Arc<Subscription>]) -> Vec<Signs> {
        if subscriptions.is_empty() {
            return Vec::new();
        }
        let rpc = ReadSigns(subscriptions.iter().map(|it| it.id).collect());
        let (answers, mut all) = tokio::join!(self.router.call_peers(&rpc), self.own_signs(&rpc.0));
        let is_partial = answers.len() + 1 < self.router.placement.node_count();
        for (_, answer) in answers {
            all.iter_mut().zip(answer).for_each(|(signs, more)| signs.add(more));
        }
        all.iter_mut().for_each(|signs| signs.is_partial = is_partial);
        all
    }

    async fn own_signs(&self, lanes: &[LaneId]) -> Vec<Signs> {
        let mut delays = Delays::default();
        let mut all = Vec::with_capacity(lanes.len());
        for lane in lanes {
            let mut signs = Signs::default();
            if let Some(subscription) = self.catalog.subscription_by_id(*lane) {
                self.add_waits(&mut signs, &subscription, &mut delays);
                self.add_history(&mut signs, &subscription);
            }
            all.push(signs);
            share_thread().await;
        }
        all
    }

    fn add_waits(&self, signs: &mut Signs, subscription: &Subscription, delays: &mut Delays) {
        if !has_waits(subscription.totals.here()) {
            return;
        }
        for topic in self.catalog.topics_of(subscription.id) {
            for partition in topic.partitions() {
                let known = delays.entry(partition.id()).or_default();
                partition.peek(|machine| {
                    signs.delayed += machine.count_delayed(subscription.id, known);
                    signs.awaited.extend(machine.awaited_prerequisites(subscription.id, known));
                });
            }
        }
    }

    fn add_history(&self, signs: &mut Signs, subscription: &Subscription) {
        let now = self.services.clock.now();
        // Both times are rounded down, so the spell may have begun a millisecond before this says.
        let spell_began = now.saturating_sub(millis(subscription.vitals.spell().began.elapsed()));
        let onsets = subscription.totals.onsets();
        signs.ready_since = onsets.ready.map(|since| since.max(spell_began));
        signs.held_since = onsets.held;
        signs.dead_letters_since = onsets.dead_letters;
        signs.heard_at = subscription.vitals.heard_at();

        let Some(meters) = self.existing_meters(subscription.id) else { return };
        signs.acked_at = meters.latency.lock().last_at();
        signs.pressure_changed_ms = *meters.pressure_changed_ms.lock();
        signs.push_limit = meters.push_limit.load(Ordering::Relaxed);
        signs.throttle_rate = *meters.throttle_rate.lock();
        let (breaker_changed_at, shut_until) = {
            let breaker = subscription.breaker.lock();
            (breaker.changed_at(), breaker.shut_until())
        };
        signs.shut_until = shut_until;
        let is_open = meters.open_breakers.load(Ordering::Relaxed) > 0;
        signs.breaker_open_since = is_open.then_some(breaker_changed_at.max(spell_began));

        let config = subscription.config();
        let runs = meters.runs.lock();
        if let Some(mut run) = runs.failures.clone().filter(|run| run.last_at + 1 >= spell_began) {
            run.first_at = run.first_at.max(spell_began);
            let is_unfinished = runs.is_unfinished(onsets.buffered, now);
            signs.failures.push((run, is_unfinished));
        }
        if let Some(run) = runs.filter_errors.filter(|run| run.is_current(&config, now)) {
            signs.filter_errors = run.count;
            signs.filter_errors_since = Some(run.first_at);
        }
    }
}
