//! Which partitions run on this node, and which lanes each of them has.

mod lane_memory;
mod lanes;
mod partitions;

use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard};

pub(crate) use lanes::LaneDiff;

use lane_memory::LaneMemory;

use crate::base::services::Services;
use crate::dead_letters::DeadLetters;
use crate::runtime::catalog::Catalog;
use crate::runtime::partition::CommitQueue;
use crate::runtime::pressure_watch::PressureWatch;
use crate::stats::Stats;

pub(crate) struct Layout {
    services: Arc<Services>,
    catalog: Arc<Catalog>,
    commits: Arc<CommitQueue>,
    pressure: Arc<PressureWatch>,
    dead_letters: Arc<DeadLetters>,
    stats: Arc<Stats>,
    /// Its mutex is the layout lock.
    memory: Mutex<LaneMemory>,
}

/// This is held while lanes change, partitions come or go, or retention runs. Its holder waits on
/// no other node, since that node may be waiting for this one to apply a change.
pub(crate) struct LayoutLock<'a> {
    layout: &'a Layout,
    memory: MutexGuard<'a, LaneMemory>,
}

impl Layout {
    pub fn new(
        services: Arc<Services>,
        catalog: Arc<Catalog>,
        commits: Arc<CommitQueue>,
        pressure: Arc<PressureWatch>,
        dead_letters: Arc<DeadLetters>,
        stats: Arc<Stats>,
    ) -> Self {
        Self { services, catalog, commits, pressure, dead_letters, stats, memory: Mutex::default() }
    }

    pub async fn lock(&self) -> LayoutLock<'_> {
        LayoutLock { layout: self, memory: self.memory.lock().await }
    }

    pub fn try_lock(&self) -> Option<LayoutLock<'_>> {
        Some(LayoutLock { layout: self, memory: self.memory.try_lock().ok()? })
    }
}
