//! A subscription, or one of its replays, on a topic.

use std::sync::Arc;

use penstock_core::api::{Overflow, PressureLevel};
use penstock_core::delivery::{LaneId, LaneSpec, LaneStatus, Policy, Prerequisite, ReplaySpec};

use super::LaneTotals;
use crate::base::budget::Budget;
use crate::base::records::SubscriptionRecord;
use crate::runtime::matcher::Matcher;
use crate::runtime::replay::ReplayRun;
use crate::runtime::selector::SubscriptionConfig;

/// The topic's partitions share it.
pub(crate) struct Lane {
    /// A replay's lane has an id of its own.
    pub id: LaneId,
    pub replay: Option<ReplaySpec>,
    /// Those of its subscription.
    pub totals: Arc<LaneTotals>,
    pub matcher: Matcher,
}

impl Lane {
    pub fn new(
        config: Arc<SubscriptionConfig>,
        totals: &Arc<LaneTotals>,
        topic: &str,
    ) -> Arc<Self> {
        let (id, totals) = (config.record.id, Arc::clone(totals));
        Arc::new(Self { id, replay: None, totals, matcher: Matcher::new(config, topic, None) })
    }

    /// The lane of one of this subscription's replays.
    pub fn for_replay(&self, run: &ReplayRun, topic: &str) -> Arc<Self> {
        let (config, range) = (Arc::clone(&self.matcher.config), Arc::clone(&run.range));
        Arc::new(Self {
            id: run.id,
            replay: Some(range.spec()),
            totals: Arc::clone(&self.totals),
            matcher: Matcher::new(config, topic, Some(range)),
        })
    }

    /// The subscription that it delivers to.
    pub fn subscription(&self) -> &SubscriptionRecord {
        &self.matcher.config.record
    }

    fn prerequisites(&self) -> &[Prerequisite] {
        if self.replay.is_some() { &[] } else { &self.subscription().edges }
    }

    /// The lanes whose states it reads, and that must therefore be awake while it is.
    pub(super) fn needed_lanes(&self) -> impl Iterator<Item = LaneId> {
        self.prerequisites().iter().map(|it| it.lane).chain(self.replay.map(|it| it.owner))
    }

    /// Its settings, if it gets one part in `divisor` of the lanes' memory.
    pub(super) fn policy(&self, budget: Budget, divisor: usize) -> Policy {
        let policy = budget.policy(&self.subscription().settings, divisor);
        let exact_buffer = policy.exact_buffer && self.replay.is_none();
        Policy { exact_buffer, receiver_since: self.subscription().moved_at, ..policy }
    }

    pub(super) fn spec(&self, budget: Budget, divisor: usize) -> LaneSpec {
        let (policy, prerequisites) = (self.policy(budget, divisor), self.prerequisites().to_vec());
        LaneSpec { id: self.id, policy, prerequisites, replay: self.replay }
    }

    /// How many messages one partition may have buffered, given what the others have.
    pub(super) fn buffer_limit(&self, here: impl FnOnce() -> LaneStatus) -> Option<u64> {
        let settings = &self.subscription().settings;
        let diverts = settings.on_overflow == Overflow::DeadLetter && self.replay.is_none();
        let limit = PressureLevel::Critical.threshold(settings.max_buffer.filter(|_| diverts)?);
        Some(
            limit.saturating_add(here().buffered).saturating_sub(self.totals.everywhere().buffered),
        )
    }
}
