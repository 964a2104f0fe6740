//! The timers behind the small jobs of housekeeping.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::api::{Event, EventType};
use serde_json::json;

use super::erase::Scrubber;
use crate::base::services::Services;
use crate::base::timeline;
use crate::runtime::attempts::Attempts;
use crate::runtime::catalog::Catalog;
use crate::runtime::events::Events;
use crate::runtime::partition::CommitQueue;
use crate::stats::Stats;

const TICK: Duration = Duration::from_millis(500);
const TIDY_EVERY: Duration = Duration::from_secs(3);
/// How many subscriptions' filter errors are stored at a tick.
const FILTER_ERROR_COUNTS: usize = 500;
const HOUR_MS: u64 = 3_600_000;

pub(crate) struct Upkeep {
    pub services: Arc<Services>,
    pub catalog: Arc<Catalog>,
    pub events: Arc<Events>,
    pub commits: Arc<CommitQueue>,
    pub stats: Arc<Stats>,
    pub attempts: Arc<Attempts>,
    pub scrubber: Scrubber,
}

impl Upkeep {
    pub async fn run(self) {
        // Tidying can take long, and the other jobs must not wait for it.
        let sweep = self.attempts.keep_swept(|| self.scrubber.placement.is_leader());
        tokio::join!(self.keep_up(), self.keep_tidy(), sweep);
    }

    async fn keep_up(&self) {
        let mut events_due = 0;
        loop {
            tokio::time::sleep(TICK).await;
            self.events.release_due_repeats();
            self.catalog.activity.share_memory();
            if self.stats.count_filter_errors(FILTER_ERROR_COUNTS) {
                self.commits.request();
            }
            if let Some(by_ms) = self.services.clock.take_step() {
                self.events
                    .coalesce("", Event::new(EventType::ClockStepped, json!({"by_ms": by_ms})));
            }
            timeline::note_step(&self.services).await;
            self.services.keep_reserve(self.catalog.log_bytes()).await;
            let now = self.services.clock.now();
            if now >= events_due {
                events_due = now + HOUR_MS;
                if let Err(error) = self.events.forget_old().await {
                    tracing::warn!("cannot delete old events: {error}");
                }
            }
        }
    }

    async fn keep_tidy(&self) {
        let (mut wait, mut scrub_due) = (TIDY_EVERY, 0);
        loop {
            tokio::time::sleep(wait).await;
            let Ok(state) = self.services.state() else { return };
            if self.services.clock.now() >= scrub_due {
                scrub_due = self.scrubber.scrub_if_asked().await;
            }
            wait = match state.tidy().await {
                Ok(()) => TIDY_EVERY,
                Err(error) => {
                    tracing::warn!(
                        "cannot give back the space of deleted records just now: {error}"
                    );
                    (2 * wait).min(20 * TIDY_EVERY)
                }
            };
        }
    }
}
