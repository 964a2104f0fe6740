//! Spreads pushes out at the rate that they are acked, plus headroom.

use super::{MILLISECOND, Micros, SECOND};

const HEADROOM: f64 = 1.25;
/// In messages a second.
const SLOWEST: f64 = 10.0;
/// A window ends with enough acks and time, or with this much time alone.
const WINDOW_ACKS: u64 = 8;
const SHORTEST_WINDOW: Micros = 200 * MILLISECOND;
const LONGEST_WINDOW: Micros = 2 * SECOND;
/// How much unused time can be made up for.
const BURST: Micros = 50 * MILLISECOND;

/// Measures the ack rate, over the time in which there was work, and schedules pushes by it.
#[derive(Debug, Default)]
pub struct Pacer {
    busy_since: Option<Micros>,
    busy_time: Micros,
    acks: u64,
    /// The last two windows' rates. Acks come in waves, so one alone may be far too low.
    rates: Option<[f64; 2]>,
    next_at: Micros,
}

impl Pacer {
    /// Says whether there is work from now on: in flight, or waiting for its turn.
    pub fn set_busy(&mut self, now: Micros, busy: bool) {
        self.busy_time += self.busy_since.map_or(0, |since| now.saturating_sub(since));
        self.busy_since = busy.then_some(now);
        let needed = if self.acks >= WINDOW_ACKS { SHORTEST_WINDOW } else { LONGEST_WINDOW };
        if self.busy_time >= needed {
            let rate = self.acks as f64 * SECOND as f64 / self.busy_time as f64;
            self.rates = Some([self.rates.map_or(rate, |[_, last]| last), rate]);
            (self.acks, self.busy_time) = (0, 0);
        }
    }

    /// Notes acked messages.
    pub fn acked(&mut self, count: usize) {
        self.acks += count as u64;
    }

    /// The pace in messages a second, once there is a measurement.
    pub fn rate(&self) -> Option<f64> {
        self.rates.map(|[older, newer]| (older.max(newer) * HEADROOM).max(SLOWEST))
    }

    /// How many messages may be sent now, or else when the next may.
    pub fn allowance(&self, now: Micros) -> Result<usize, Micros> {
        let Some(rate) = self.rate() else { return Ok(usize::MAX) };
        let unused = now.checked_sub(self.next_at).ok_or(self.next_at)?.min(BURST);
        Ok(1 + (unused as f64 * rate / SECOND as f64) as usize)
    }

    /// Notes messages sent. A batch may overdraw the allowance, and delays the next by up to a second.
    pub fn sent(&mut self, now: Micros, count: usize) {
        if let Some(rate) = self.rate() {
            let cost = (count as f64 * SECOND as f64 / rate) as Micros;
            self.next_at = (self.next_at.max(now.saturating_sub(BURST)) + cost).min(now + SECOND);
        }
    }
}
