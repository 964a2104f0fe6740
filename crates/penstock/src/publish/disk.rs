//! Keeps publishes off a disk that is nearly full.

use std::sync::Arc;

use penstock_core::api::{ErrorKind, Event, EventType};

use crate::base::error::{Error, Result};
use crate::base::services::Services;
use crate::runtime::events::Events;

pub(crate) struct DiskGuard {
    services: Arc<Services>,
    events: Arc<Events>,
}

impl DiskGuard {
    pub fn new(services: Arc<Services>, events: Arc<Events>) -> Self {
        Self { services, events }
    }

    pub(super) fn ensure_room(&self, wanted_bytes: u64) -> Result<()> {
        let Some(space) = self.services.measure_space()? else { return Ok(()) };
        let (free, floor) = (space.bytes, space.kept_bytes());
        if free >= floor + wanted_bytes {
            return Ok(());
        }
        let detail = serde_json::json!({"free_bytes": free, "floor_bytes": floor, "count": 1});
        self.events.coalesce("", Event::new(EventType::DiskLow, detail));
        let detail = format!("the disk has {free} bytes free, and {floor} are kept for acks");
        Err(Error::new(ErrorKind::DiskFull, detail))
    }
}
