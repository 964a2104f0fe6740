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
const QUEUEING: f64 = 0.65;
/// The factors that the limit moves by, as it goes on in one direction.
const STEPS: [f64; 5] = [1.2, 1.2, 1.3, 1.5, 2.0];
/// While the limit is not the bottleneck, latency must rise this much to start a search.
const ALARM: f64 = 1.5;
const FEWEST_SAMPLES: u32 = 8;
/// Noise makes a window longer, up to this.
const MOST_SAMPLES: u32 = 400;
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
        let (momentum, window) = (STEPS.len(), Window::default());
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
        if self.has_enough() {
            let concurrency = self.window.peak.clamp(1, self.limit);
            let reading = Reading { concurrency, log_latency: self.window.mean() };
            self.window = Window::default();
            self.judge(reading, most);
        }
    }

    fn step(&self) -> f64 {
        STEPS[self.momentum.min(STEPS.len() - 1)]
    }

    fn has_enough(&self) -> bool {
        let Window { count, peak, .. } = self.window;
        let fewest = peak.max(FEWEST_SAMPLES) * if self.dwelling { DWELL } else { 1 };
        count >= fewest
            && (count >= MOST_SAMPLES || self.window.standard_error() <= self.step().ln() / 5.0)
    }

    fn judge(&mut self, now: Reading, most: u32) {
        let is_bottleneck = now.concurrency == self.limit;
        let before = *self.previous.get_or_insert(now);
        let slowed = now.log_latency - before.log_latency;
        let moved = (f64::from(now.concurrency) / f64::from(before.concurrency)).ln();
        let rise = if is_bottleneck && moved != 0.0 {
            slowed / moved < QUEUEING
        } else if slowed > ALARM.ln() && now.concurrency > 1 {
            false
        } else if is_bottleneck && self.limit < most {
            true
        } else {
            // Keeping the quicker reading lets a slow drift add up to an alarm.
            let log_latency = now.log_latency.min(before.log_latency);
            self.previous = Some(Reading { log_latency, ..now });
            return;
        };
        self.previous = Some(now);
        self.dwelling = rise && !self.rising;
        self.momentum = if rise == self.rising { self.momentum.saturating_add(1) } else { 0 };
        self.rising = rise;
        let from = f64::from(now.concurrency);
        let to = match rise {
            true => (from * self.step()).round().max(from + 1.0),
            false => (from / self.step()).round().min(from - 1.0),
        };
        self.limit = (to as u32).clamp(1, most);
        self.window.stale = now.concurrency;
    }
}
