//! The placement of one node of several. The cluster's tasks keep it up to date.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use penstock_core::api::NodeState;
use penstock_core::delivery::Revision;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::ClusterSetup;
use super::locks::Locks;
use super::transport::Transport;
use super::view::{SILENCE, TERM, View};
use crate::base::error::{Error, Result};
use crate::base::tasks::Tasks;
use crate::placement::{
    HeldLock, NodeRpc, Ownership, Placement, RpcTable, Unanswered, WaitLimit, wire,
};
use crate::store::PartitionId;
use crate::store::roster::{ClusterLock, Lease, NodeId, Roster};

/// How often a call that is waiting checks that it is still worth it.
const WATCH_EVERY: Duration = Duration::from_millis(100);
/// How long a change of settings waits for a node to apply it. One that is slower does so later.
const FOLLOW_TIME: Duration = Duration::from_secs(2);

pub(super) fn joining() -> Error {
    Error::unavailable("this node is joining the cluster")
}

pub(crate) struct ClusterPlacement {
    pub(super) roster: Arc<dyn Roster>,
    pub transport: Arc<Transport>,
    locks: Locks,
    tasks: Arc<Tasks>,
    /// This is replaced at each heartbeat.
    pub(super) view: watch::Sender<Arc<View>>,
    pub(super) leases: RwLock<Arc<BTreeMap<PartitionId, Lease>>>,
    /// Until when this node may act as an owner, or why it may not.
    pub(super) owner_until: Mutex<Result<Instant>>,
    /// Whether it has loaded all that it needs since it last joined.
    pub(super) is_loaded: AtomicBool,
    pub(super) is_leaving: AtomicBool,
    /// Brings the next heartbeat forward.
    pub(super) hurry: Notify,
    /// How many rounds of balancing have been asked for, and how many of those have been served.
    pub(super) rounds_asked: watch::Sender<u64>,
    pub(super) rounds_served: watch::Sender<u64>,
}

impl ClusterPlacement {
    pub fn new(ClusterSetup { roster, network, key }: ClusterSetup, tasks: Arc<Tasks>) -> Self {
        Self {
            locks: Locks::new(Arc::clone(&tasks), Arc::clone(&roster)),
            tasks,
            roster,
            transport: Arc::new(Transport::new(network, key)),
            view: watch::Sender::default(),
            leases: RwLock::default(),
            owner_until: Mutex::new(Err(joining())),
            is_loaded: AtomicBool::new(false),
            is_leaving: AtomicBool::new(false),
            hurry: Notify::new(),
            rounds_asked: watch::Sender::default(),
            rounds_served: watch::Sender::default(),
        }
    }

    pub fn add_rpcs(self: &Arc<Self>, table: &mut RpcTable) {
        table.add_node_rpc::<Follow>(self);
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving.load(Ordering::Acquire)
    }

    pub(super) fn view(&self) -> Arc<View> {
        Arc::clone(&self.view.borrow())
    }

    pub(super) fn leases(&self) -> Arc<BTreeMap<PartitionId, Lease>> {
        Arc::clone(&self.leases.read())
    }

    /// Asks the balancing task for a round, and waits for one that began after that.
    async fn rebalance(&self) {
        let mut ticket = 0;
        self.rounds_asked.send_modify(|asked| {
            *asked += 1;
            ticket = *asked;
        });
        let mut served = self.rounds_served.subscribe();
        let is_served = served.wait_for(|served| *served >= ticket);
        // Between sessions there is no such task.
        self.view().session.run_until_cancelled(is_served).await;
    }
}

#[async_trait]
impl Placement for ClusterPlacement {
    fn ensure_ownership(&self) -> Result<()> {
        self.tasks.ensure_not_failed()?;
        if self.owner_until.lock().clone()? <= Instant::now() {
            return Err(Error::unavailable("this node is out of touch with the database"));
        }
        if self.is_loaded.load(Ordering::Acquire) { Ok(()) } else { Err(joining()) }
    }

    fn give_up_ownership(&self, reason: &Error) {
        tracing::error!("giving up every partition: {reason}");
        self.is_loaded.store(false, Ordering::Release);
        self.view().session.cancel();
    }

    fn node_id(&self) -> NodeId {
        self.view.borrow().me
    }

    fn leader(&self) -> NodeId {
        self.view.borrow().leader()
    }

    fn is_leader(&self) -> bool {
        let view = self.view.borrow();
        view.leader() == view.me
    }

    fn node_count(&self) -> usize {
        self.view.borrow().peers.len() + 1
    }

    fn responsive_peers(&self) -> Vec<NodeId> {
        let view = self.view();
        view.peers.iter().filter(|peer| peer.is_responsive()).map(|peer| peer.id).collect()
    }

    fn remote_owner(&self, partition: PartitionId) -> Result<NodeId> {
        let owner = self.leases.read().get(&partition).and_then(|lease| lease.owner);
        let view = self.view();
        let peer = owner.and_then(|owner| view.peer(owner)).ok_or(Error::Moved)?;
        if peer.is_responsive() {
            return Ok(peer.id);
        }
        let address = peer.describe_address();
        Err(Error::unavailable(format!("the node at {address}, which has a partition, is silent")))
    }

    fn refresh_owners(&self) -> bool {
        self.hurry.notify_one();
        true
    }

    fn keyless_runs(&self, message_count: usize) -> usize {
        // Each run may cost a call and a commit.
        message_count.div_ceil(128)
    }

    async fn send(
        &self,
        to: NodeId,
        request: Vec<u8>,
        limit: WaitLimit,
    ) -> Result<Bytes, Unanswered> {
        let not_run = |cause: &str| Unanswered::NotRun(cause.into());
        let peer = self.view().peer(to).cloned().ok_or_else(|| not_run("a node has left"))?;
        let address = peer.address.lock().clone();
        let address = address.ok_or_else(|| not_run("a node has another master key"))?;
        let limit = match limit {
            WaitLimit::Silence => SILENCE,
            WaitLimit::Term => TERM,
        };
        let began = Instant::now();
        // A node that answers other calls is only slow with this one, and is waited for.
        let hopeless = async {
            while peer.silence().min(began.elapsed()) < limit && self.ensure_ownership().is_ok() {
                tokio::time::sleep(WATCH_EVERY).await;
            }
        };
        let silent =
            || Unanswered::Unknown(format!("the node at {} did not answer", address.address));
        let answer = tokio::select! {
            biased;
            answer = self.transport.call(to, &address, request) => answer?,
            () = peer.gone.cancelled() => return Err(silent()),
            () = hopeless => return Err(silent()),
        };
        peer.note_answer();
        Ok(answer)
    }

    async fn lock(&self, lock: ClusterLock) -> Result<HeldLock> {
        self.locks.take(lock, self).await
    }

    async fn spread_settings(&self, revision: Revision) {
        let mut views = self.view.subscribe();
        let everywhere = async {
            // Only a heartbeat that has seen the change is sure to list a node that joined before it.
            self.hurry.notify_one();
            let _ = views.wait_for(|view| view.revision >= revision).await;
            let request = wire::encode_request(Follow::NAME, revision, &Follow);
            let tell = |node| self.send(node, request.clone(), WaitLimit::Silence);
            tokio::join!(self.rebalance(), join_all(self.responsive_peers().into_iter().map(tell)))
        };
        let _ = tokio::time::timeout(FOLLOW_TIME, everywhere).await;
    }

    async fn describe(&self, partitions: &[PartitionId]) -> Result<Ownership> {
        let leases = self.roster.leases().await?;
        let owners: BTreeMap<_, _> =
            leases.iter().map(|it| (it.partition_id(), it.owner)).collect();
        let view = self.view();
        let state_of = |id| {
            if view.staying.contains(&id) || view.older.contains(&id) {
                NodeState::Up
            } else {
                NodeState::Leaving
            }
        };
        let own_address = self.transport.own_address().address;
        let mut nodes = BTreeMap::from([(view.me, (Some(own_address), state_of(view.me)))]);
        for peer in &view.peers {
            let state =
                if peer.is_responsive() { state_of(peer.id) } else { NodeState::Unreachable };
            nodes.insert(peer.id, (peer.host_and_port(), state));
        }
        let owners = partitions.iter().map(|id| owners.get(id).copied().flatten()).collect();
        Ok(Ownership { nodes, owners })
    }
}

/// Tells a node to act on a change of settings now, and not at its next heartbeat.
#[derive(Serialize, Deserialize)]
struct Follow;

impl NodeRpc for Follow {
    const NAME: &'static str = "follow";
    type Handler = ClusterPlacement;
    type Answer = ();

    async fn run(self, placement: &Arc<ClusterPlacement>) -> Result<()> {
        placement.rebalance().await;
        Ok(())
    }
}
