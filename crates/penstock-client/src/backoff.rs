//! The pauses between attempts.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(2);

/// Pauses that double, with jitter so that many clients do not return at once.
pub(crate) struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(FIRST)
    }
}

impl Backoff {
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.0.mul_f64(fastrand::f64() / 2.0 + 0.5);
        self.0 = LONGEST.min(self.0 * 2);
        pause
    }
}
