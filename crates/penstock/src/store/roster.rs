//! What several nodes must agree on: who is alive, and who has each partition and each lock.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::{Epoch, Fence, PartitionId, StoreResult, TopicId};

/// One session of a node in the cluster. Ids rise, and none is used twice.
pub(crate) type NodeId = u64;

/// A small number that no two members have at once. What a node counts is stored under it.
pub(crate) type NodeSlot = u8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Member {
    pub id: NodeId,
    pub slot: NodeSlot,
    /// How to reach it, sealed.
    pub address: Bytes,
    /// Whether it is handing its partitions over.
    pub is_leaving: bool,
    /// Whether its term has run out, by the store's clock.
    pub is_overdue: bool,
}

/// What a node learns each time that it renews its term.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Membership {
    /// Oldest first.
    pub members: Vec<Member>,
    /// The members that know only an older schema. They cannot take over a partition from this node.
    pub older: Vec<NodeId>,
    /// The last revision of the settings that a commit announced, or 0.
    pub revision: u64,
    /// Changes whenever [`Roster::leases`] would give another answer.
    pub leases_version: u64,
}

/// Each partition of each log has one. It lasts as long as its owner is a member.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lease {
    pub topic: TopicId,
    pub partition: u16,
    pub owner: Option<NodeId>,
    /// Rises whenever the owner changes. A write with a lower one is refused.
    pub epoch: Epoch,
}

impl Lease {
    pub fn partition_id(&self) -> PartitionId {
        self.fence().partition_id()
    }

    pub fn fence(&self) -> Fence {
        Fence { topic: self.topic, partition: self.partition, epoch: self.epoch }
    }
}

/// What one member at a time may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClusterLock {
    Settings,
    /// While a member has this, [`Log::trim`](super::Log::trim) frees nothing.
    Backup,
}

/// A request for part of a limit that the members share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Bid {
    pub limit_id: u64,
    /// What all members' shares may add up to.
    pub limit: u32,
    pub wanted: u32,
}

/// Every call may be repeated. One that names a node that is no member changes nothing.
#[async_trait]
pub(crate) trait Roster: Send + Sync + 'static {
    /// The store's clock, as Unix time.
    async fn now_ms(&self) -> StoreResult<u64>;

    /// Adds a member, in the lowest free slot.
    async fn join(&self, address: Bytes, term: Duration) -> StoreResult<Member>;

    /// Starts a member's term again, even if it is overdue. `None` means that it was expelled.
    /// It waits for no other call, however busy the store is.
    async fn renew(&self, member: &Member, term: Duration) -> StoreResult<Option<Membership>>;

    /// Removes a member, and frees its leases, locks and shares. No write under those leases takes
    /// effect afterwards.
    async fn leave(&self, node: NodeId) -> StoreResult<()>;

    /// The same, for every member that is overdue.
    async fn expel_overdue(&self) -> StoreResult<()>;

    /// Every lease, by topic and partition.
    async fn leases(&self) -> StoreResult<Vec<Lease>>;

    /// Takes those of these partitions that have no owner.
    async fn claim(&self, node: NodeId, partitions: Vec<(TopicId, u16)>) -> StoreResult<()>;

    /// Gives up the leases that still have these epochs.
    async fn release(&self, leases: Vec<Fence>) -> StoreResult<()>;

    /// Returns whether the node has the lock now, which it has not if another member does.
    async fn try_lock(&self, node: NodeId, lock: ClusterLock) -> StoreResult<bool>;

    /// Ends a lock, if the node has it.
    async fn unlock(&self, node: NodeId, lock: ClusterLock) -> StoreResult<()>;

    /// Sets the node's shares, and returns them in order. A share is lowered as asked, and raised
    /// only as far as the other members' shares leave room. A share of 0 takes no space.
    async fn share(&self, node: NodeId, bids: Vec<Bid>) -> StoreResult<Vec<u32>>;
}
