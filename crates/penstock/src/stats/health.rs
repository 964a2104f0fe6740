//! The verdict on each subscription. It is worked out when somebody asks, from times that other parts
//! note as they go, so a subscription costs no task or timer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use penstock_core::api::Health;

use super::Stats;
use super::signs::has_waits;
use super::verdict::{Case, Verdict};
use crate::base::tasks::share_thread;
use crate::runtime::subscription::Subscription;

/// What the nodes' signs say of one subscription.
pub(super) struct Assessment {
    pub health: Health,
    pub delayed: u64,
}

impl Stats {
    /// Assesses some subscriptions, whose totals the caller has brought up to date.
    pub(super) async fn assess(&self, subscriptions: &[Arc<Subscription>]) -> Vec<Assessment> {
        self.find_pauses(subscriptions).await;
        let involved = self.with_awaited_prerequisites(subscriptions);
        let all_signs = self.gather_signs(&involved).await;
        let mut verdicts = HashMap::<_, Verdict>::with_capacity(involved.len());
        let mut delayed = HashMap::with_capacity(involved.len());
        for (subscription, signs) in involved.iter().zip(&all_signs) {
            let case = Case {
                subscription,
                config: subscription.config(),
                status: subscription.totals.everywhere(),
                signs,
                has_topic: self.has_matching_topic(subscription),
                clock: &self.services.clock,
            };
            verdicts.insert(subscription.id, case.judge(&verdicts));
            delayed.insert(subscription.id, signs.delayed);
            share_thread().await;
        }
        let assessment = |subscription: &Arc<Subscription>| Assessment {
            health: verdicts[&subscription.id].health.clone(),
            delayed: delayed[&subscription.id],
        };
        subscriptions.iter().map(assessment).collect()
    }

    /// Some subscriptions, and each that their messages may be waiting for, prerequisites first.
    fn with_awaited_prerequisites(&self, asked: &[Arc<Subscription>]) -> Vec<Arc<Subscription>> {
        let mut seen: HashSet<_> = asked.iter().map(|it| it.id).collect();
        let mut unvisited = asked.to_vec();
        let mut involved = Vec::with_capacity(asked.len());
        while let Some(subscription) = unvisited.pop() {
            if has_waits(subscription.totals.everywhere()) {
                let config = subscription.config();
                let new = config.record.edges.iter().filter(|edge| seen.insert(edge.lane));
                unvisited.extend(new.filter_map(|edge| self.catalog.subscription_by_id(edge.lane)));
            }
            involved.push(subscription);
        }
        let graph = &self.catalog.read().graph;
        involved.sort_by_cached_key(|subscription| graph.position(&subscription.name));
        involved
    }

    fn has_matching_topic(&self, subscription: &Subscription) -> bool {
        let config = subscription.config();
        let ids = subscription.totals.topics();
        let mut topics = ids.into_iter().filter_map(|id| self.catalog.topic_by_id(id));
        topics.any(|topic| !topic.is_deleted() && config.selector().covers(topic.name()))
    }
}
