//! Full buffers: what counts as buffered, what overflows, and how it comes back.

use std::ops::RangeInclusive;

use super::driver::Driver;
use super::model::{Cause, Model, Outcome};
use super::workload::Workload;
use crate::api::Category;
use crate::delivery::routing::BUFFER_FULL;
use crate::delivery::{Action, LaneId, LaneStatus, Sequence, State, Verdict};

impl Model {
    pub fn is_overflow(&self, lane: LaneId, at: Sequence) -> bool {
        self.outcome(lane, at) == Some(Outcome::Dead(Cause::Overflow))
    }

    fn overflowed(&self, lane: LaneId) -> Vec<Sequence> {
        self.having(lane, |outcome| outcome == Outcome::Dead(Cause::Overflow))
    }

    /// How many messages wait only for the subscriber, without and with those whose delay has only
    /// just ended.
    fn buffered(&self, lane: LaneId) -> RangeInclusive<u64> {
        let is_open = |at| matches!(self.state(lane, at), Some(State::Open | State::Retrying));
        let (fronts, mut messages) = (self.fronts(lane), self.live(lane));
        messages.retain(|&at| {
            is_open(at)
                && (self.key(at).is_none_or(|key| is_open(fronts[&key]))
                    || self.leases_of_key(lane, at).next().is_some())
        });
        let surely = messages.iter().filter(|at| !self.may_still_be_delayed(**at)).count();
        surely as u64..=messages.len() as u64
    }
}

impl Driver {
    pub fn buffer_limit(&self, lane: LaneId) -> Option<u64> {
        let spec = &self.model.subscription(lane).spec;
        let is_limited = spec.policy.exact_buffer && spec.replay.is_none();
        is_limited.then(|| self.settings.interests[&lane].buffer_limit)
    }

    /// Routes in the model a message that the machine has just routed, and checks its choice.
    pub fn route_or_overflow(&mut self, lane: LaneId, at: Sequence, verdict: Verdict) {
        let limit = self.buffer_limit(lane);
        let is_exact = limit.is_some() && self.published_at_rest == Some(at);
        let before = is_exact.then(|| self.model.buffered(lane));
        self.model.route(lane, at, verdict);

        let state = self.machine.lane(lane).and_then(|lane| lane.ledger.state(at));
        let overflowed = state == Some(State::Overflowed);
        let needs_room = self.model.outcome(lane, at) == Some(Outcome::Unsettled)
            && self.model.messages[at as usize].meta.not_before <= self.now;
        let Some(limit) = limit.filter(|_| needs_room) else {
            return assert!(!overflowed, "{lane}/{at} overflowed, and needs no room");
        };
        if let Some(before) = before {
            let is_right =
                if overflowed { *before.end() >= limit } else { *before.start() < limit };
            assert!(
                is_right,
                "{lane}/{at} met {before:?} of {limit}, and overflow is {overflowed}"
            );
        }
        if overflowed {
            let waiting =
                self.model.having(lane, |it| matches!(it, Outcome::Unsettled | Outcome::Retrying));
            assert!(waiting.len() as u64 > limit, "{lane}/{at} overflowed a buffer with room");
            self.model.subscription_mut(lane).tally.diverted += 1;
            self.model.dead_letter(lane, at, Category::Backpressure, BUFFER_FULL.to_owned());
        }
    }

    /// Retries the oldest overflowed entries that there is room for, and returns how many.
    pub fn return_overflow(&mut self, lane: LaneId) -> usize {
        let buffered = self.machine.lane(lane).map_or(0, |lane| lane.buffered());
        let room = self.buffer_limit(lane).unwrap_or(u64::MAX).saturating_sub(buffered);
        let mut oldest = self.model.overflowed(lane);
        oldest.truncate(room as usize);
        oldest.iter().for_each(|at| self.act(lane, *at, Action::Retry));
        oldest.len()
    }

    /// A count that stays too high would keep overflow from ever returning.
    pub fn check_buffer(&self, lane: LaneId, status: LaneStatus) {
        assert_eq!(status.overflowed, self.model.overflowed(lane).len() as u64);
        if self.buffer_limit(lane).is_some() {
            let (counted, allowed) = (status.buffered, self.model.buffered(lane));
            assert!(allowed.contains(&counted), "{lane} has {counted} buffered, not {allowed:?}");
        }
    }
}

impl Workload {
    pub fn publish_at_rest(&mut self) {
        let was_armed = std::mem::take(&mut self.driver.is_trap_armed);
        self.driver.rest();
        self.driver.published_at_rest = Some(self.driver.log.head());
        self.publish();
        self.driver.published_at_rest = None;
        self.driver.is_trap_armed = was_armed;
    }

    pub fn return_overflow(&mut self) {
        if let Some(lane) = self.any_lane() {
            self.driver.return_overflow(lane);
        }
    }
}
