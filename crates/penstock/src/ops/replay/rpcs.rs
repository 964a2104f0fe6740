//! What a replay asks of the owners of its partitions.

use std::sync::Arc;

use penstock_core::api::Replay;
use penstock_core::delivery::{LaneId, ReplayProgress, Revision};
use serde::{Deserialize, Serialize};

use super::selection;
use crate::base::error::Result;
use crate::placement::wire::AsJson;
use crate::placement::{PartitionQuery, PartitionRpc, Work, caught_up};
use crate::runtime::catalog::Catalog;
use crate::runtime::partition::Partition;
use crate::runtime::replay::ReplayRange;

/// Gives each partition some permits, one for each lease that it may grant.
#[derive(Serialize, Deserialize)]
pub(super) struct Permit(pub LaneId);

impl PartitionRpc for Permit {
    const NAME: &'static str = "permit";
    const IS_REPEATABLE: bool = false;
    type Handler = Catalog;
    type Item = usize;
    type Done = ();

    async fn run(&self, _: &Arc<Catalog>, work: Work<'_, usize>) -> Result<()> {
        for (partition, permits) in work {
            partition.update(|machine| machine.permit(self.0, *permits));
        }
        Ok(())
    }
}

/// Asks how far a replay has come, and may take its unused permits back.
#[derive(Serialize, Deserialize)]
pub(super) struct Gather {
    pub replay: LaneId,
    pub takes_permits: bool,
}

impl PartitionQuery for Gather {
    const NAME: &'static str = "gather";
    type Handler = Catalog;
    type Answer = (usize, ReplayProgress);

    async fn answer(&self, catalog: &Catalog, partition: &Partition) -> Result<Self::Answer> {
        let id = self.replay;
        if partition.peek(|machine| machine.replay_lacks_end(id))
            && let Some(run) = catalog.replay(id)
        {
            let end = selection::sequences(&run.range, partition).await?.end;
            partition.update(|machine| machine.end_replay_at(id, end));
        }
        Ok(partition.update(|machine| {
            let unused = if self.takes_permits { machine.permit(id, 0) } else { 0 };
            (unused, machine.replay_progress(id))
        }))
    }
}

/// Counts the messages that a replay would select, and how many of those it would skip.
#[derive(Serialize, Deserialize)]
pub(super) struct CountSelected {
    pub owner: LaneId,
    pub request: AsJson<Replay>,
    pub before: Revision,
}

impl PartitionRpc for CountSelected {
    const NAME: &'static str = "count replay";
    const IS_REPEATABLE: bool = true;
    type Handler = Catalog;
    type Item = ();
    type Done = (u64, u64);

    async fn run(&self, catalog: &Arc<Catalog>, work: Work<'_, ()>) -> Result<(u64, u64)> {
        let config = catalog.subscription(&self.request.0.subscription)?.config();
        let range = ReplayRange::new(self.owner, &self.request.0, self.before);
        selection::count(&range, config.selector(), &caught_up(work).await).await
    }
}
