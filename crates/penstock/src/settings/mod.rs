//! Changes of topics, subscriptions, sources and tokens.
//!
//! Every change takes one path: [`change`] stores it under the [`SettingsLock`], and [`apply`] takes
//! what was stored into the catalog and the layout. The other files work out what to change.

mod apply;
mod change;
mod differences;
mod edges;
mod export;
mod manifest;
mod removal;
mod secrets;
mod sources;
mod subscriptions;
mod tokens;
mod topics;
mod warnings;

use std::sync::Arc;

pub(crate) use change::SettingsLock;
pub(crate) use manifest::apply_manifest;

use crate::base::services::Services;
use crate::commit::Flusher;
use crate::layout::Layout;
use crate::placement::{Router, RpcTable};
use crate::push::Pusher;
use crate::runtime::backup_gate::BackupGate;
use crate::runtime::catalog::Catalog;
use crate::runtime::events::Events;
use crate::runtime::pressure_watch::PressureWatch;
use crate::runtime::tokens::Tokens;
use crate::stats::Stats;
use crate::store::Epoch;
use crate::webhook::Egress;

pub(crate) struct Settings {
    pub services: Arc<Services>,
    pub catalog: Arc<Catalog>,
    pub tokens: Arc<Tokens>,
    pub events: Arc<Events>,
    pub pressure: Arc<PressureWatch>,
    pub backups: BackupGate,
    pub router: Router,
    pub stats: Arc<Stats>,
    pub flusher: Flusher,
    pub layout: Arc<Layout>,
    pub pusher: Arc<Pusher>,
    pub egress: Arc<Egress>,
    /// The epoch of every partition of a bus that has one node.
    pub epoch: Epoch,
    /// This node's half of the [`SettingsLock`].
    pub changing: tokio::sync::Mutex<()>,
}

impl Settings {
    pub fn add_rpcs(&self, table: &mut RpcTable) {
        table.add_partition_rpc::<edges::CountWaiting>(&self.catalog);
        table.add_partition_rpc::<removal::CountUnsettled>(&self.catalog);
    }
}
