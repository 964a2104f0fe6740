//! Waiting until what has been decided is stored, on this node or on others.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::placement::{NodeRpc, PartitionRpc, Router, RpcTable, Work};
use crate::runtime::partition::CommitQueue;
use crate::runtime::topic::Topic;

#[derive(Clone)]
pub(crate) struct Flusher {
    pub queue: Arc<CommitQueue>,
    pub router: Router,
}

impl Flusher {
    pub fn add_rpcs(&self, table: &mut RpcTable) {
        table.add_node_rpc::<FlushNode>(&self.queue);
        table.add_partition_rpc::<FlushOwners>(&self.queue);
    }

    /// Waits until every change that this node has made so far is stored.
    pub async fn flush(&self) -> Result<()> {
        self.queue.flush().await
    }

    /// Waits until every change made so far to some topics is stored, whoever owns them.
    pub async fn flush_topics(&self, topics: &[Arc<Topic>]) -> Result<()> {
        self.router.run_on_topics(&self.queue, &FlushOwners, topics).await.map(drop)
    }

    /// Brings the store up to date as far as it can be, for reads, which go on while storing fails.
    pub async fn flush_for_reading(&self) {
        let _ = tokio::join!(self.flush(), self.router.call_peers(&FlushNode));
    }
}

#[derive(Serialize, Deserialize)]
struct FlushNode;

impl NodeRpc for FlushNode {
    const NAME: &'static str = "flush";
    type Handler = CommitQueue;
    type Answer = ();

    async fn run(self, queue: &Arc<CommitQueue>) -> Result<()> {
        queue.flush().await
    }
}

#[derive(Serialize, Deserialize)]
struct FlushOwners;

impl PartitionRpc for FlushOwners {
    const NAME: &'static str = "store";
    const IS_REPEATABLE: bool = true;
    type Handler = CommitQueue;
    type Item = ();
    type Done = ();

    async fn run(&self, queue: &Arc<CommitQueue>, _: Work<'_, ()>) -> Result<()> {
        queue.flush().await
    }
}
