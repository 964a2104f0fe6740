//! Checking changes to the prerequisite graph.

use std::sync::Arc;

use penstock_core::delivery::{LaneId, Prerequisite, Revision};
use penstock_core::routing::{Graph, GraphError};
use serde::{Deserialize, Serialize};

use super::{Settings, warnings};
use crate::base::error::{Error, Result};
use crate::base::records::SubscriptionRecord;
use crate::placement::{PartitionRpc, Work, caught_up};
use crate::runtime::catalog::Catalog;
use crate::runtime::subscription::Subscription;

pub(super) fn set(graph: &mut Graph, name: &str, after: &[String]) -> Result<()> {
    graph.set(name, after).map_err(|error| match error {
        GraphError::Unknown(other) => Error::not_found("subscription", &other).at("after"),
        GraphError::Cycle(_) => {
            Error::conflict(error.to_string()).or_redacted("this would make a cycle").at("after")
        }
        _ => Error::invalid(error.to_string()).at(format!("after, of {name}")),
    })
}

impl Settings {
    /// Checks that a subscription could have these prerequisites.
    pub(super) fn check_prerequisites(&self, name: &str, after: &[String]) -> Result<()> {
        let graph = &self.catalog.read().graph;
        if graph.keeps_its_order_with(name, after) {
            Ok(())
        } else {
            set(&mut graph.clone(), name, after)
        }
    }

    /// An edge for each name. One that exists keeps its age; a new one applies from `since`.
    pub(super) fn edges_for(
        &self,
        after: &[String],
        existing: &[Prerequisite],
        since: Revision,
    ) -> Result<Vec<Prerequisite>> {
        let edge = |name: &String| {
            let lane = self.catalog.subscription(name)?.id;
            let kept = existing.iter().find(|edge| edge.lane == lane);
            Ok(kept.copied().unwrap_or(Prerequisite { lane, since }))
        };
        after.iter().map(edge).collect()
    }

    /// The record of each subscription that comes after one, without that edge.
    pub(super) fn dependents_without(
        &self,
        prerequisite: &Subscription,
    ) -> Vec<SubscriptionRecord> {
        let mut dependents = Vec::new();
        let catalog = self.catalog.read();
        for name in catalog.graph.dependents(&prerequisite.name) {
            if let Some(config) = catalog.subscriptions.get(name).map(|it| it.config()) {
                let mut record = config.record.clone();
                record.settings.after.retain(|name| *name != prerequisite.name);
                record.edges.retain(|edge| edge.lane != prerequisite.id);
                dependents.push(record);
            }
        }
        dependents
    }

    /// Checks the edges that a subscription would lose, and says what losing them does.
    pub(super) async fn check_lost_edges(
        &self,
        record: &SubscriptionRecord,
        after: &[String],
        force: bool,
    ) -> Result<Option<String>> {
        let edges = record.settings.after.iter().zip(&record.edges);
        let lost = edges.filter(|(name, _)| !after.contains(name));
        let (names, lanes): (Vec<_>, Vec<_>) =
            lost.map(|(name, edge)| (&**name, edge.lane)).unzip();
        if names.is_empty() {
            return Ok(None);
        }
        let released = self.count_released(std::slice::from_ref(record), &lanes, force).await?;
        Ok(Some(warnings::lost_prerequisites(&names, released)))
    }

    /// Counts the messages that removing some edges would release, and without `force` refuses if
    /// there are any. With it, a partition that cannot be asked only leaves the count unknown.
    pub(super) async fn count_released(
        &self,
        dependents: &[SubscriptionRecord],
        prerequisites: &[LaneId],
        force: bool,
    ) -> Result<Option<u64>> {
        let mut total = 0;
        let mut names = Vec::new();
        for dependent in dependents {
            let count = match self.count_waiting(dependent.id, prerequisites).await {
                Err(_) if force => return Ok(None),
                count => count?,
            };
            total += count;
            names.extend((count > 0).then_some(dependent.name.as_str()));
        }
        if total == 0 || force {
            return Ok(Some(total));
        }
        let detail = |place: &str| {
            format!(
                "{total} messages{place} wait for a prerequisite that this removes, and would be \
                 delivered without its ack; use force to release them"
            )
        };
        Err(Error::conflict(detail(&format!(" at {}", names.join(", ")))).or_redacted(detail("")))
    }

    async fn count_waiting(&self, lane: LaneId, prerequisites: &[LaneId]) -> Result<u64> {
        let count = CountWaiting { lane, prerequisites: prerequisites.to_vec() };
        let topics = self.catalog.topics_of(lane);
        Ok(self.router.run_on_topics(&self.catalog, &count, &topics).await?.into_iter().sum())
    }
}

/// Counts the messages of a lane that wait for any of some prerequisites.
#[derive(Serialize, Deserialize)]
pub(super) struct CountWaiting {
    lane: LaneId,
    prerequisites: Vec<LaneId>,
}

impl PartitionRpc for CountWaiting {
    const NAME: &'static str = "count waiting";
    const IS_REPEATABLE: bool = true;
    type Handler = Catalog;
    type Item = ();
    type Done = u64;

    async fn run(&self, _: &Arc<Catalog>, work: Work<'_, ()>) -> Result<u64> {
        let lane = self.lane;
        let mut count = 0;
        for partition in caught_up(work).await {
            for page in partition.peek(|machine| machine.pages_awaiting_prerequisites(lane)) {
                count += partition
                    .update_with_page(lane, page, |it| {
                        it.count_waiting(lane, &self.prerequisites, page)
                    })
                    .await?;
            }
            // What is not routed yet may turn out to wait too.
            count += partition.peek(|machine| machine.head() - machine.routed(lane));
        }
        Ok(count)
    }
}
