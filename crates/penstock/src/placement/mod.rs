//! Who owns each partition, and how to get work to that node.
//!
//! The parts above this ask a [`Placement`], and never whether there is a cluster. Each defines its
//! own [RPCs](rpc) and sends them through the [`Router`], which runs them in place where it can.

mod local;
mod router;
mod rpc;
pub(crate) mod wire;

use std::collections::BTreeMap;

use async_trait::async_trait;
use bytes::Bytes;
use penstock_core::api::NodeState;
use penstock_core::delivery::Revision;

pub(crate) use local::Local;
pub(crate) use router::Router;
pub(crate) use rpc::{NodeRpc, PartitionQuery, PartitionRpc, RpcTable, Work, caught_up};

use crate::base::error::{Error, Result};
use crate::store::PartitionId;
use crate::store::roster::{ClusterLock, NodeId};

#[async_trait]
pub(crate) trait Placement: Send + Sync + 'static {
    /// Fails while other nodes may have taken this one's partitions, or changed the settings,
    /// without its knowing.
    fn ensure_ownership(&self) -> Result<()>;

    /// Gives up every partition, because what this node holds in memory cannot be trusted.
    fn give_up_ownership(&self, reason: &Error);

    fn node_id(&self) -> NodeId;

    /// The node that does what only one may, such as running replays and posting notices.
    fn leader(&self) -> NodeId;

    fn is_leader(&self) -> bool {
        self.leader() == self.node_id()
    }

    fn node_count(&self) -> usize;

    /// The other nodes that have answered lately.
    fn responsive_peers(&self) -> Vec<NodeId>;

    /// The node that owns a partition which this one does not run. It fails if there is no such node
    /// just now, or that node is silent.
    fn remote_owner(&self, partition: PartitionId) -> Result<NodeId>;

    /// Starts to find out afresh who owns what. Returns whether that can change at all.
    fn refresh_owners(&self) -> bool;

    /// Into how many runs to split a request's keyless messages. Each run goes to one partition.
    fn keyless_runs(&self, message_count: usize) -> usize;

    /// Sends an encoded request to another node, and returns its encoded answer.
    async fn send(
        &self,
        to: NodeId,
        request: Vec<u8>,
        limit: WaitLimit,
    ) -> Result<Bytes, Unanswered>;

    /// Takes a lock that one node at a time may hold.
    async fn lock(&self, lock: ClusterLock) -> Result<HeldLock>;

    /// Gives every node a moment to act on the settings of a revision.
    async fn spread_settings(&self, revision: Revision);

    /// The nodes, and the owner of each of some partitions, in the order given.
    async fn describe(&self, partitions: &[PartitionId]) -> Result<Ownership>;
}

/// Dropping this releases the lock.
pub(crate) type HeldLock = Box<dyn Send + Sync>;

/// How long a call waits for a node that answers nothing at all.
#[derive(Debug, Clone, Copy)]
pub(crate) enum WaitLimit {
    /// Until the node counts as silent.
    Silence,
    /// For as long as the node could still own its partitions.
    Term,
}

/// Why a call has no answer, in words.
#[derive(Debug, Clone)]
pub(crate) enum Unanswered {
    /// The other node certainly did not act on it.
    NotRun(String),
    /// It may have.
    Unknown(String),
}

impl From<Unanswered> for Error {
    fn from((Unanswered::NotRun(cause) | Unanswered::Unknown(cause)): Unanswered) -> Self {
        Self::unavailable(cause)
    }
}

pub(crate) struct Ownership {
    /// Each node's address, if that is known, and its state.
    pub nodes: BTreeMap<NodeId, (Option<String>, NodeState)>,
    pub owners: Vec<Option<NodeId>>,
}
