//! Keeps publishes off a disk that is nearly full.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use penstock_core::api::{ErrorKind, Event, EventType};

use crate::base::error::{Error, Result};
use crate::base::services::Services;
use crate::runtime::events::Events;

pub(crate) struct DiskGuard {
    services: Arc<Services>,
    events: Arc<Events>,
    /// What all logs hold, roughly.
    log_bytes: AtomicU64,
}

impl DiskGuard {
    pub fn new(services: Arc<Services>, events: Arc<Events>) -> Self {
        Self { services, events, log_bytes: AtomicU64::new(0) }
    }

    pub fn set_log_bytes(&self, bytes: u64) {
        self.log_bytes.store(bytes, Ordering::Relaxed);
    }

    pub(super) fn ensure_room(&self, wanted_bytes: u64) -> Result<()> {
        let Some(free) = self.services.free_bytes()? else { return Ok(()) };
        let floor = floor(free, self.log_bytes.load(Ordering::Relaxed));
        if free >= floor + wanted_bytes {
            return Ok(());
        }
        let detail = serde_json::json!({"free_bytes": free, "floor_bytes": floor, "count": 1});
        self.events.coalesce("", Event::new(EventType::DiskLow, detail));
        let detail = format!("the disk has {free} bytes free, and {floor} are kept for acks");
        Err(Error::new(ErrorKind::DiskFull, detail))
    }
}

/// The free space that publishes must leave, so that acks, dead letters and retention can go on: a
/// twentieth of the space that the bus can use.
fn floor(free_bytes: u64, log_bytes: u64) -> u64 {
    (free_bytes.saturating_add(log_bytes) / 20).clamp(8 << 20, 1 << 30)
}
