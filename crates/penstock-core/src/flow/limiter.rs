//! The adaptive limit on requests in flight.

use super::Micros;
use super::breaker::STRIKES;
use super::search::Search;

/// As many as it takes to open the breaker, so that a receiver that hangs does so in one timeout,
/// and one that takes a single request at a time does not.
const INITIAL: u32 = STRIKES;
/// The fewest acks between two tests of a ceiling, each of which may draw a refusal.
const PATIENCE: u32 = 24;

/// Finds a receiver's capacity. The limit is the lower of two: where latency says that queueing
/// begins, and where the receiver refuses.
#[derive(Debug)]
pub(super) struct Limiter {
    most: u32,
    search: Search,
    ceiling: Option<Ceiling>,
}

#[derive(Debug, Clone, Copy)]
struct Ceiling {
    limit: u32,
    /// How far it is raised next. This doubles until a refusal comes.
    stride: u32,
    acks: u32,
}

impl Limiter {
    /// A limiter that never allows more than `most`.
    pub fn new(most: u32) -> Self {
        Self { most: most.max(1), search: Search::new(INITIAL.min(most).max(1)), ceiling: None }
    }

    /// How many requests may be in flight.
    pub fn limit(&self) -> u32 {
        self.search.limit().min(self.ceiling.map_or(u32::MAX, |it| it.limit))
    }

    /// Starts afresh.
    pub fn restart(&mut self) {
        *self = Self::new(self.most);
    }

    /// Notes a request, and how many are in flight with it.
    pub fn sent(&mut self, in_flight: u32) {
        self.search.sent(in_flight);
    }

    /// Notes a success, and how long it kept its place in flight.
    pub fn acked(&mut self, latency: Micros) {
        self.search.acked(latency, self.most);
        let Some(ceiling) = &mut self.ceiling else { return };
        ceiling.acks += 1;
        if ceiling.acks >= ceiling.limit.max(PATIENCE) {
            let limit = ceiling.limit.saturating_add(ceiling.stride);
            *ceiling = Ceiling { limit, stride: (ceiling.stride * 2).min(limit), acks: 0 };
            if limit >= self.most {
                self.ceiling = None;
            }
        }
    }

    /// Notes a refusal or a timeout, and how many other requests are in flight. Each takes away
    /// its own place, so what remains is what the receiver accepts.
    pub fn overloaded(&mut self, in_flight: u32) {
        let limit = self.limit();
        let limit = in_flight.max(limit / 2).min(limit - 1).max(1);
        let acks = self.ceiling.map_or(0, |it| it.acks);
        self.ceiling = Some(Ceiling { limit, stride: 1, acks });
    }
}
