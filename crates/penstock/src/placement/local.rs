//! The placement of a bus that has one node, which owns every partition.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use penstock_core::api::NodeState;
use penstock_core::delivery::Revision;

use super::{HeldLock, Ownership, Placement, Unanswered, WaitLimit};
use crate::base::error::{Error, Result};
use crate::base::tasks::Tasks;
use crate::store::PartitionId;
use crate::store::roster::{ClusterLock, NodeId};

const ONLY_NODE: NodeId = 1;

pub(crate) struct Local {
    pub tasks: Arc<Tasks>,
}

#[async_trait]
impl Placement for Local {
    fn ensure_ownership(&self) -> Result<()> {
        Ok(())
    }

    fn give_up_ownership(&self, reason: &Error) {
        // There is no other node to carry on.
        self.tasks.fail(reason);
    }

    fn node_id(&self) -> NodeId {
        ONLY_NODE
    }

    fn leader(&self) -> NodeId {
        ONLY_NODE
    }

    fn node_count(&self) -> usize {
        1
    }

    fn responsive_peers(&self) -> Vec<NodeId> {
        Vec::new()
    }

    fn remote_owner(&self, _: PartitionId) -> Result<NodeId> {
        Err(Error::Moved)
    }

    fn refresh_owners(&self) -> bool {
        false
    }

    fn keyless_runs(&self, message_count: usize) -> usize {
        // A record costs the same however few messages it holds.
        message_count.min((message_count / 32).max(8))
    }

    async fn send(&self, _: NodeId, _: Vec<u8>, _: WaitLimit) -> Result<Bytes, Unanswered> {
        Err(Unanswered::NotRun("this bus has one node".into()))
    }

    async fn lock(&self, _: ClusterLock) -> Result<HeldLock> {
        Ok(Box::new(()))
    }

    async fn spread_settings(&self, _: Revision) {}

    async fn describe(&self, partitions: &[PartitionId]) -> Result<Ownership> {
        Ok(Ownership {
            nodes: [(ONLY_NODE, (None, NodeState::Up))].into(),
            owners: vec![Some(ONLY_NODE); partitions.len()],
        })
    }
}
