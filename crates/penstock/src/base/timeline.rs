//! Carries monotonic time over a restart, whatever the wall clock did while the bus ran.

use super::clock::{Clock, Reading};
use super::error::Result;
use super::keyspace;
use super::records::{pack, unpack};
use super::services::Services;
use crate::store::{State, WriteBatch};

pub(crate) async fn resume(
    clock: Clock,
    state: &dyn State,
    shared_ms: Option<u64>,
) -> Result<Clock> {
    let stored = state.get(vec![keyspace::clock().bytes()]).await?.pop().flatten();
    let last = stored.map_or(Ok(Reading::default()), |it| unpack("clock reading", &it))?;
    Ok(clock.resumed(last, shared_ms))
}

/// Stores both clocks if they have drifted apart. If that fails, the next call tries again.
pub(crate) async fn note_step(services: &Services) {
    if services.is_shared || !services.clock.has_stepped() {
        return;
    }
    let reading = services.clock.reading();
    let mut batch = WriteBatch::default();
    batch.put(keyspace::clock().bytes(), pack(&reading));
    if services.commit(batch).await.is_ok() {
        services.clock.note_stored(reading);
    }
}
