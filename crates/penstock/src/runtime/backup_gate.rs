//! Lets one backup run at a time on this node, and tells retention that one is running.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone)]
pub(crate) struct BackupGate(Arc<Semaphore>);

impl BackupGate {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(1)))
    }

    /// The backup runs until the permit is dropped. There is none while another runs.
    pub fn try_begin(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.0).try_acquire_owned().ok()
    }

    /// Whoever frees messages asks this, and holds the layout lock from then on. A store that nodes
    /// share looks out for other nodes' backups itself.
    pub fn is_backing_up(&self) -> bool {
        self.0.available_permits() == 0
    }
}
