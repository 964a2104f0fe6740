//! How far a subscription has come in each partition.

use std::sync::Arc;

use penstock_core::api::Checkpoint;
use penstock_core::delivery::{LaneId, Sequence};
use serde::{Deserialize, Serialize};

use super::Stats;
use crate::base::error::Result;
use crate::placement::PartitionQuery;
use crate::runtime::partition::Partition;
use crate::runtime::topic::Topic;
use crate::store::PartitionId;

#[derive(Serialize, Deserialize)]
pub(crate) struct LaneProgress {
    pub checkpoint: Sequence,
    pub routed: Sequence,
    pub head: Sequence,
    pub has_unsettled: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct AskProgress(LaneId);

impl PartitionQuery for AskProgress {
    const NAME: &'static str = "progress";
    type Handler = Stats;
    type Answer = Option<LaneProgress>;

    async fn answer(&self, _: &Stats, partition: &Partition) -> Result<Self::Answer> {
        let progress = partition.peek(|machine| LaneProgress {
            checkpoint: machine.checkpoint(self.0),
            routed: machine.routed(self.0),
            head: machine.head(),
            has_unsettled: machine.first_unsettled(self.0).is_some(),
        });
        Ok(partition.lanes.contains(self.0).then_some(progress))
    }
}

impl Stats {
    /// A lane's progress in each partition of some topics, in no order.
    pub async fn progress(
        self: &Arc<Self>,
        lane: LaneId,
        topics: &[Arc<Topic>],
    ) -> Result<Vec<(PartitionId, LaneProgress)>> {
        let answers = self.router.query(self, &AskProgress(lane), topics).await?;
        Ok(answers.into_iter().filter_map(|(id, progress)| Some((id, progress?))).collect())
    }

    pub async fn checkpoints(self: &Arc<Self>, subscription: &str) -> Result<Vec<Checkpoint>> {
        let lane = self.catalog.subscription(subscription)?.id;
        let mut checkpoints = Vec::new();
        for (id, progress) in self.progress(lane, &self.catalog.topics_of(lane)).await? {
            let Some(topic) = self.catalog.topic_by_id(id.topic) else { continue };
            let mut checkpoint = Checkpoint::default();
            checkpoint.topic = topic.name().to_owned();
            checkpoint.partition = id.partition;
            checkpoint.sequence = progress.checkpoint;
            checkpoint.head = progress.head;
            checkpoints.push(checkpoint);
        }
        checkpoints.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        Ok(checkpoints)
    }
}
