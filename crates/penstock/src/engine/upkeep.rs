//! The one timer behind all the engine's housekeeping.

use std::sync::Arc;
use std::time::Duration;

use super::retention::Retention;
use super::{Engine, timeline};

const TICK: Duration = Duration::from_millis(500);
const TICKS_PER_HOUR: u64 = 7200;

pub(super) async fn run(engine: Arc<Engine>) {
    let mut retention = Retention::default();
    for tick in 0_u64.. {
        tokio::time::sleep(TICK).await;
        engine.services.events.release_repeats(false);
        timeline::note_step(&engine.services).await;
        retention.pass(&engine).await;
        let log_bytes = engine.all_topics().iter().map(|topic| topic.extent.lock().bytes).sum();
        engine.intake.log_bytes.store(log_bytes, std::sync::atomic::Ordering::Relaxed);
        if tick.is_multiple_of(TICKS_PER_HOUR)
            && let Err(error) = engine.forget_old_events().await
        {
            tracing::warn!("cannot delete old events: {error}");
        }
    }
}
