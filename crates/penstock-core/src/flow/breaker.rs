//! Tells an outage from a run of bad messages.

use super::{Micros, Rules};

/// How many first tries fail, with no success between them, before it opens.
pub(super) const STRIKES: u32 = 10;

#[derive(Debug, Clone, Copy)]
pub(super) enum Breaker {
    Closed { strikes: u32 },
    Open { probe_at: Micros, failures: u32 },
}

impl Breaker {
    pub const CLOSED: Self = Self::Closed { strikes: 0 };

    /// Notes that a message failed its first try.
    pub fn strike(&mut self, now: Micros, rules: &Rules) {
        if let Self::Closed { strikes } = self {
            *strikes += 1;
            if *strikes >= STRIKES {
                self.open(now, rules);
            }
        }
    }

    pub fn open(&mut self, now: Micros, rules: &Rules) {
        if let Self::Closed { .. } = self {
            *self =
                Self::Open { probe_at: now + rules.wait(rules.initial_backoff, 1), failures: 1 };
        }
    }

    pub fn probe_failed(&mut self, now: Micros, rules: &Rules) {
        if let Self::Open { probe_at, failures } = self {
            *failures = failures.saturating_add(1);
            *probe_at = now + rules.wait(rules.initial_backoff, *failures);
        }
    }
}
