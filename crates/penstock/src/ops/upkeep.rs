//! The one timer behind all the housekeeping.

use std::sync::Arc;
use std::time::Duration;

use super::retention::Retention;
use crate::base::services::Services;
use crate::base::timeline;
use crate::layout::Layout;
use crate::publish::DiskGuard;
use crate::runtime::catalog::Catalog;
use crate::runtime::events::Events;

const TICK: Duration = Duration::from_millis(500);
const HOUR_MS: u64 = 3_600_000;

pub(crate) struct Upkeep {
    pub services: Arc<Services>,
    pub catalog: Arc<Catalog>,
    pub events: Arc<Events>,
    pub disk: Arc<DiskGuard>,
    pub layout: Arc<Layout>,
    pub retention: Retention,
}

impl Upkeep {
    pub async fn run(mut self) {
        let mut events_due = 0;
        loop {
            tokio::time::sleep(TICK).await;
            self.events.release_due_repeats();
            if let Some(mut layout) = self.layout.try_lock() {
                layout.favour_busy_topics();
            }
            timeline::note_step(&self.services).await;
            self.retention.pass().await;
            let topics = self.catalog.all_topics();
            self.disk.set_log_bytes(topics.iter().map(|topic| topic.extent.lock().bytes).sum());
            drop(topics);
            let now = self.services.clock.now();
            if now >= events_due {
                events_due = now + HOUR_MS;
                if let Err(error) = self.events.forget_old().await {
                    tracing::warn!("cannot delete old events: {error}");
                }
            }
        }
    }
}
