//! Several nodes as one bus.
//!
//! Every node holds all the settings, and runs the partitions that it has a lease on. The store is
//! the only judge of who owns what: nodes call each other to get work done, never to agree.
//!
//! | File | Job |
//! |---|---|
//! | `session` | Joining, leaving, and starting afresh after being expelled |
//! | `heartbeat` | Renewing this node's term, and learning who else is there |
//! | `plan`, `balance` | Who should own what, and making it so |
//! | `shares` | Sharing out `max_in_flight` |
//! | `placement` | What the rest of the bus is told of all that |
//! | `view`, `locks` | The members as of one heartbeat, and what one node at a time may do |
//! | `transport` | Calling a node, and answering one |

mod balance;
mod failure_log;
mod heartbeat;
mod locks;
mod placement;
mod plan;
mod session;
mod shares;
pub(crate) mod transport;
mod view;

use std::sync::Arc;

pub(crate) use placement::ClusterPlacement;

use crate::base::seal::Key;
use crate::base::services::Services;
use crate::commit::Committer;
use crate::layout::Layout;
use crate::ops::leader::LeaderDuties;
use crate::runtime::catalog::Catalog;
use crate::runtime::partition::CommitQueue;
use crate::settings::Settings;
use crate::stats::Stats;
use crate::store::roster::Roster;

/// What makes a bus one node of several.
pub(crate) struct ClusterSetup {
    pub roster: Arc<dyn Roster>,
    pub network: Arc<dyn transport::Network>,
    /// Nodes know each other by this, which is derived from the master key.
    pub key: Key,
}

/// Keeps this node in the cluster, and its partitions in line with its leases.
pub(crate) struct Cluster {
    pub services: Arc<Services>,
    pub catalog: Arc<Catalog>,
    pub commits: Arc<CommitQueue>,
    pub placement: Arc<ClusterPlacement>,
    pub stats: Arc<Stats>,
    pub committer: Arc<Committer>,
    pub layout: Arc<Layout>,
    pub settings: Arc<Settings>,
    pub duties: Arc<LeaderDuties>,
}

impl Cluster {
    /// Has every worker look again at whether this node may serve.
    fn wake_workers(&self) {
        self.catalog.all_subscriptions().iter().for_each(|subscription| subscription.wake_all());
    }
}
