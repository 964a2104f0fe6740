//! How often a customer's token may ask for what costs everyone, such as a change of settings.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::api::ErrorKind;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use super::error::{Error, Result};
use super::intake::WAIT_LIMIT;

const BURST: u32 = 100;
const PER_SECOND: u32 = 2;

/// The right to make a change, until this is dropped.
pub(crate) type Turn = OwnedSemaphorePermit;

pub(crate) struct Allowance {
    /// When the whole burst is there again.
    full_at: Mutex<Instant>,
    turn: Arc<Semaphore>,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { full_at: Mutex::new(Instant::now()), turn: Arc::new(Semaphore::new(1)) }
    }
}

impl Allowance {
    /// Counts one request against the rate. One that is refused does not count.
    pub fn spend(&self) -> Result<()> {
        let (now, cost) = (Instant::now(), Duration::from_secs(1) / PER_SECOND);
        let mut full_at = self.full_at.lock();
        let later = now.max(*full_at) + cost;
        if later > now + cost * BURST {
            let detail = format!(
                "a token with endpoint may make {BURST} changes and tests in a burst, and then {PER_SECOND} a second"
            );
            return Err(Error::new(ErrorKind::Overloaded, detail));
        }
        *full_at = later;
        Ok(())
    }

    /// Counts a change, and waits for the one before it to end.
    pub async fn take_turn(&self) -> Result<Turn> {
        self.spend()?;
        let turn = timeout(WAIT_LIMIT, Arc::clone(&self.turn).acquire_owned()).await;
        turn.ok().and_then(Result::ok).ok_or_else(|| {
            Error::new(ErrorKind::Overloaded, "another change by this token is under way")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_followed_by_the_rate_and_idle_time_saves_up_no_more() {
        let allowance = Allowance::default();
        for (idle_seconds, allowed) in [(0, 100), (0, 0), (3, 6), (3600, 100)] {
            tokio::time::advance(Duration::from_secs(idle_seconds)).await;
            assert_eq!((0..1000).filter(|_| allowance.spend().is_ok()).count(), allowed);
        }
    }
}
