//! The two clocks: a monotonic one for deadlines, and the wall clock for what people read.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use penstock_core::delivery::Millis;
use tokio::time::Instant;

/// Monotonic time starts from the wall clock's reading, so that stored deadlines still mean
/// something after a restart.
pub(crate) struct Clock {
    started: Instant,
    started_at: Millis,
    /// Lets tests step the wall clock.
    wall_offset_ms: AtomicI64,
}

fn system_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl Clock {
    pub fn new() -> Self {
        Self { started: Instant::now(), started_at: system_ms(), wall_offset_ms: AtomicI64::new(0) }
    }

    pub fn now(&self) -> Millis {
        self.started_at + self.started.elapsed().as_millis() as u64
    }

    pub fn wall_ms(&self) -> u64 {
        system_ms().saturating_add_signed(self.wall_offset_ms.load(Ordering::Relaxed))
    }

    /// The earlier of the two clocks, so that a step forward makes nothing look old.
    pub fn cautious_ms(&self) -> u64 {
        self.now().min(self.wall_ms())
    }

    /// The wall clock's reading at a monotonic time.
    pub fn wall_at(&self, at: Millis) -> u64 {
        (at + self.wall_ms()).saturating_sub(self.now())
    }

    pub fn instant(&self, at: Millis) -> Instant {
        self.started + Duration::from_millis(at.saturating_sub(self.started_at))
    }

    #[cfg(test)]
    pub fn step_wall(&self, by_ms: i64) {
        self.wall_offset_ms.fetch_add(by_ms, Ordering::Relaxed);
    }
}

pub(crate) fn timestamp(unix_ms: u64) -> Timestamp {
    let time = i64::try_from(unix_ms).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
    time.unwrap_or(Timestamp::MAX)
}

/// The first whole millisecond that is not before a time.
pub(crate) fn unix_ms(time: Timestamp) -> u64 {
    u128::try_from(time.as_nanosecond()).map_or(0, |nanos| nanos.div_ceil(1_000_000) as u64)
}
