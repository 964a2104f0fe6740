//! Tells an outage from a run of bad messages.

use super::{Micros, Rules};

/// How many first tries fail, with no success between them, before it opens.
pub(super) const STRIKES: u32 = 10;
/// The most that its patience grows to.
const MOST_STRIKES: u32 = 512 * STRIKES;
/// After this many retries in a row, a patient breaker has no first tries left to learn from.
const MOST_REPEATS: u32 = 100;

#[derive(Debug)]
pub(super) struct Breaker {
    state: State,
    /// How many strikes open it. Each time that bad messages have opened it this grows, so that a
    /// burst of them does not stop delivery after every ten.
    patience: u32,
}

#[derive(Debug, Clone, Copy)]
enum State {
    Closed { strikes: u32, repeats: u32 },
    Open { failed_at: Micros, failures: u32 },
}

impl Breaker {
    pub fn new() -> Self {
        Self { state: State::Closed { strikes: 0, repeats: 0 }, patience: STRIKES }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open { .. })
    }

    /// Whether it is closed, though the receiver may well be down.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self.state, State::Closed { strikes, .. } if strikes >= STRIKES)
    }

    /// When the next probe is due, if it is open.
    pub fn probe_at(&self, rules: &Rules) -> Option<Micros> {
        let State::Open { failed_at, failures } = self.state else { return None };
        Some(failed_at + rules.wait(rules.initial_backoff, failures))
    }

    /// Notes that a message failed its first try.
    pub fn strike(&mut self, now: Micros) {
        if let State::Closed { strikes, repeats } = &mut self.state {
            (*strikes, *repeats) = (*strikes + 1, 0);
            if *strikes >= self.patience {
                self.open(now);
            }
        }
    }

    /// Notes that a message failed again.
    pub fn repeat(&mut self, now: Micros) {
        if let State::Closed { strikes: STRIKES.., repeats } = &mut self.state {
            *repeats += 1;
            if *repeats >= MOST_REPEATS {
                self.open(now);
            }
        }
    }

    pub fn open(&mut self, now: Micros) {
        if !self.is_open() {
            self.state = State::Open { failed_at: now, failures: 1 };
        }
    }

    pub fn close(&mut self) {
        self.state = State::Closed { strikes: 0, repeats: 0 };
    }

    /// Closes it on a reply that may be from a gateway, in front of a receiver that is still down.
    pub fn close_in_doubt(&mut self) {
        self.state = State::Closed { strikes: STRIKES, repeats: 0 };
    }

    pub fn probe_failed(&mut self, now: Micros) {
        if let State::Open { failures, .. } = self.state {
            self.state = State::Open { failed_at: now, failures: failures.saturating_add(1) };
        }
    }

    /// Notes that the receiver took one message while it seemed to fail all.
    pub fn blame_messages(&mut self) {
        self.patience = (8 * self.patience).min(MOST_STRIKES);
    }

    /// Notes that the receiver took a message that it had failed.
    pub fn blame_receiver(&mut self) {
        self.patience = STRIKES;
    }
}
