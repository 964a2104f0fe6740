//! Finds the concurrency at which a receiver starts to queue.
//!
//! The ack rate is concurrency divided by latency. So below capacity a higher limit raises the rate
//! and leaves latency alone, and above it the reverse. The search moves the limit a step, compares
//! a window of latencies with the one before, and goes on or turns. It keeps no "best latency ever",
//! which noise would drag down and a receiver that becomes slower for good would never meet again.

use super::{MILLISECOND, Micros};

/// Queueing for less than this does no harm, and is mostly the sender's own.
const NEGLIGIBLE: Micros = 2 * MILLISECOND;
/// The share of a change in concurrency that must show in latency for it to be queueing.
const QUEUEING: f64 = 0.7;
/// When the share is in this range, the step crossed capacity, and the next should be short.
const NEAR_CAPACITY: std::ops::Range<f64> = 0.4..0.85;
/// The factors that the limit moves by, as it goes on in one direction.
const STEPS: [f64; 5] = [1.3, 1.3, 1.3, 1.5, 2.0];
/// Latency that rises this much more than concurrency did means that capacity may have fallen.
const ALARM: f64 = 1.5;
const FEWEST_SAMPLES: u32 = 16;
/// Noise makes a window longer, up to this.
const MOST_SAMPLES: u32 = 160;
/// How many times longer a window is at the limit that looks best.
const DWELL: u32 = 4;

#[derive(Debug)]
pub(super) struct Search {
    limit: u32,
    rising: bool,
    /// How many steps it has taken in this direction.
    momentum: usize,
    dwelling: bool,
    previous: Option<Reading>,
    window: Window,
}

#[derive(Debug, Clone, Copy)]
struct Reading {
    concurrency: u32,
    log_latency: f64,
    /// The standard error of that.
    error: f64,
}

impl Reading {
    fn slowed_since(self, before: Self) -> f64 {
        self.log_latency - before.log_latency
    }

    /// How much of a difference in latency may be noise.
    fn doubt(self, before: Self) -> f64 {
        2.5 * self.error.hypot(before.error)
    }

    fn moved_since(self, before: Self) -> f64 {
        (f64::from(self.concurrency) / f64::from(before.concurrency)).ln()
    }
}

/// Latencies as logarithms, so that a few very slow replies do not outweigh the rest.
#[derive(Debug, Default)]
struct Window {
    /// Acks to pass over, as their requests met the limit before this one.
    stale: u32,
    peak: u32,
    count: u32,
    sum: f64,
    squares: f64,
}

impl Window {
    fn mean(&self) -> f64 {
        self.sum / f64::from(self.count)
    }

    fn standard_error(&self) -> f64 {
        let count = f64::from(self.count);
        ((self.squares / count - self.mean().powi(2)).max(0.0) / count).sqrt()
    }
}

impl Search {
    pub fn new(limit: u32) -> Self {
        // It starts at full speed.
        let (momentum, window) = (STEPS.len(), Window { stale: limit, ..Window::default() });
        Self { limit, rising: true, momentum, dwelling: false, previous: None, window }
    }

    pub fn limit(&self) -> u32 {
        self.limit
    }

    pub fn sent(&mut self, in_flight: u32) {
        self.window.peak = self.window.peak.max(in_flight);
    }

    pub fn acked(&mut self, latency: Micros, most: u32) {
        let window = &mut self.window;
        if window.stale > 0 {
            window.stale -= 1;
            return;
        }
        let sample = (latency.max(NEGLIGIBLE) as f64).ln();
        window.count += 1;
        window.sum += sample;
        window.squares += sample * sample;
        let concurrency = window.peak.clamp(1, self.limit);
        let reading =
            Reading { concurrency, log_latency: window.mean(), error: window.standard_error() };
        if self.is_conclusive(reading) {
            self.window = Window::default();
            self.judge(reading, most);
        }
    }

    fn step(&self) -> f64 {
        STEPS[self.momentum.min(STEPS.len() - 1)]
    }

    /// Whether the window can tell queueing from noise, or has had long enough to.
    fn is_conclusive(&self, now: Reading) -> bool {
        let count = self.window.count;
        if count < now.concurrency.max(FEWEST_SAMPLES) * if self.dwelling { DWELL } else { 1 } {
            return false;
        }
        let is_clear = self.previous.is_some_and(|before| {
            let excess = now.slowed_since(before) - QUEUEING * now.moved_since(before);
            excess.abs() > now.doubt(before)
        });
        is_clear || count >= MOST_SAMPLES || now.error <= self.step().ln() / 5.0
    }

    fn judge(&mut self, now: Reading, most: u32) {
        let is_bottleneck = now.concurrency == self.limit;
        let before = *self.previous.get_or_insert(now);
        let (slowed, moved) = (now.slowed_since(before), now.moved_since(before));
        let unexplained = slowed - moved.max(0.0) - now.doubt(before);
        let queueing = if unexplained > ALARM.ln() && now.concurrency > 1 {
            1.0
        } else if is_bottleneck && moved != 0.0 {
            slowed / moved
        } else if is_bottleneck && self.limit < most {
            0.0
        } else {
            // Keeping the quicker reading lets a slow drift add up to an alarm.
            let log_latency = now.log_latency.min(before.log_latency);
            self.previous = Some(Reading { log_latency, ..now });
            return;
        };
        self.previous = Some(now);
        self.turn(queueing);
        self.limit = (self.next_limit(before, now).round() as u32).clamp(1, most);
        self.window.stale = now.concurrency.max(self.limit);
    }

    /// A step, or further if the two readings say where capacity is: the busier one's ack rate
    /// times the other's latency. So a guess that proves wrong is undone in one move.
    fn next_limit(&self, before: Reading, now: Reading) -> f64 {
        let (from, slowed) = (f64::from(now.concurrency), now.slowed_since(before));
        if self.rising {
            let capacity = f64::from(before.concurrency) * slowed.min(0.0).exp();
            (from * self.step()).max(from + 1.0).max(capacity)
        } else {
            let capacity = from / (slowed - now.doubt(before)).exp();
            (from / self.step()).min(from - 1.0).min(capacity * STEPS[0])
        }
    }

    /// Chooses a direction and a speed.
    fn turn(&mut self, queueing: f64) {
        let rise = queueing < QUEUEING;
        let is_far = !NEAR_CAPACITY.contains(&queueing);
        self.dwelling = rise && !self.rising;
        self.momentum =
            if rise == self.rising && is_far { self.momentum.saturating_add(1) } else { 0 };
        self.rising = rise;
    }
}
