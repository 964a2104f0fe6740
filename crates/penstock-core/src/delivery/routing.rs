//! A message's first state, and the changes that depend on its prerequisites' states: those that
//! they cause, and an operator's actions.

use super::lane::Lane;
use super::review::next_review;
use super::state::Signal;
use super::{
    Action, EffectKind, KeyHash, LaneId, Meta, Millis, Partition, Revision, Sequence, State,
    page_of,
};
use crate::api::Category;

/// The reason of a dead letter that overflowed.
pub(super) const BUFFER_FULL: &str = "the subscription's buffer was full";

impl Partition {
    /// Sets how many messages a lane may have buffered before those that it routes overflow.
    pub fn limit_buffer(&mut self, lane: LaneId, limit: Option<u64>) {
        if let Some(index) = self.index_of(lane) {
            self.lanes[index].buffer_limit = limit;
        }
    }

    /// Gives a lane the messages of one batch, from `first`, with the places of those that it matches,
    /// in order. Lanes should be given a batch prerequisites first. What a lane cannot take yet, or
    /// has had already, is left out. A miss leaves no record.
    pub fn route(
        &mut self,
        lane: LaneId,
        first: Sequence,
        metas: &[Meta],
        revision: Revision,
        matches: impl IntoIterator<Item = usize>,
    ) {
        let Some(index) = self.index_of(lane) else { return };
        let from = self.routed_of(&self.lanes[index]);
        let mut end = (first + metas.len() as u64).min(self.routable_end(&self.lanes[index]));
        if !(first..end).contains(&from) {
            return;
        }
        for edge in &mut self.lanes[index].summary.edges {
            if revision >= edge.prerequisite.since {
                edge.from.get_or_insert(from);
            }
        }
        let may_overflow = self.lanes[index].buffer_limit.is_some();
        let mut page = None;
        for place in matches.into_iter().skip_while(|place| first + (*place as u64) < from) {
            let sequence = first + place as u64;
            if sequence >= end {
                break;
            }
            self.lanes[index].summary.routed = sequence;
            let is_new_page = page.replace(page_of(sequence)) != Some(page_of(sequence));
            if is_new_page && !self.has_page(lane, page_of(sequence))
                || may_overflow && self.must_wait(index)
            {
                end = sequence;
                break;
            }
            if self.cancelled.contains(sequence) {
                self.lanes[index].ledger.set(sequence, State::Discarded, self.cx.generation);
            } else if let Some(replay) = self.lanes[index].replay {
                let selection = self.select(replay.owner, sequence, revision, replay.include_acked);
                self.lanes[index].route_replayed(&self.cx, sequence, &metas[place], selection);
            } else {
                self.route_one(index, sequence, &metas[place]);
            }
            if may_overflow {
                // Whether it counts as buffered depends on what holds its key.
                self.lanes[index].summary.routed = sequence + 1;
                self.lanes[index].admit(&mut self.cx, first, metas);
            }
        }
        self.set_routed(index, end);
        self.lanes[index].admit(&mut self.cx, first, metas);
    }

    /// Whether a lane whose next message may overflow cannot decide that yet.
    fn must_wait(&mut self, index: usize) -> bool {
        let lane = &mut self.lanes[index];
        let is_full = lane.buffer_limit.is_some_and(|limit| lane.buffered() >= limit);
        // Messages whose keys are being looked up may turn out to take no room.
        is_full && lane.keys.has_spilled() && lane.is_behind_in_counting() || self.is_congested()
    }

    fn route_one(&mut self, index: usize, sequence: Sequence, meta: &Meta) {
        let state = self.standing(index, sequence, meta.not_before);
        let lane = &mut self.lanes[index];
        // A delayed message takes no room yet, and has no key whose order could suffer.
        let needs_room = state.is_unsettled() && meta.not_before <= self.cx.now;
        if needs_room && lane.buffer_limit.is_some_and(|limit| lane.buffered() >= limit) {
            let reason = BUFFER_FULL.to_owned();
            lane.dead_letter(&mut self.cx, sequence, meta.key, Category::Backpressure, reason);
            return self.propagate();
        }
        lane.ledger.set(sequence, state, self.cx.generation);
        lane.note_entered(sequence, state);
        lane.unsought_at = Some(meta.stamped_at);
        if let Some(at) = next_review(state, &meta.within(lane.policy.max_age)) {
            lane.ledger.review_by(page_of(sequence), at, self.cx.generation);
        }
    }

    /// A lane is routed no further than its prerequisites or its owner, so that it can read their
    /// states.
    pub(super) fn routable_end(&self, lane: &Lane) -> Sequence {
        if let Some(replay) = lane.replay {
            let owner = self.lane(replay.owner).map_or(0, |owner| self.routed_of(owner));
            return replay.end.unwrap_or(0).min(owner);
        }
        let prerequisites = lane.prerequisites.iter().flatten();
        prerequisites
            .map(|index| self.routed_of(&self.lanes[*index]))
            .fold(self.head, Sequence::min)
    }

    /// Each prerequisite that applies to a message, and the message's state there.
    pub(super) fn prerequisite_states(
        &self,
        lane: &Lane,
        sequence: Sequence,
    ) -> impl Iterator<Item = (LaneId, State)> {
        let edges = lane.summary.edges.iter().zip(&lane.prerequisites);
        edges.filter(move |(edge, _)| edge.from.is_some_and(|from| from <= sequence)).map(
            move |(edge, index)| {
                let state =
                    index.and_then(|index| self.lanes[index].ledger.outward_state(sequence));
                (edge.prerequisite.lane, state.unwrap_or(State::Outside))
            },
        )
    }

    fn signal(&self, index: usize, sequence: Sequence) -> Signal {
        let states = self.prerequisite_states(&self.lanes[index], sequence);
        states.map(|(_, state)| state.signal()).max().unwrap_or(Signal::Go)
    }

    /// The state of a matched message that has not been delivered.
    fn standing(&self, index: usize, sequence: Sequence, not_before: Millis) -> State {
        match self.signal(index, sequence) {
            Signal::Go if not_before > self.cx.now => State::Delayed,
            Signal::Go => State::Open,
            Signal::Wait => State::Waiting,
            Signal::Hold if self.lanes[index].policy.hold_key => State::Held,
            Signal::Hold => State::HeldAside,
            Signal::Skip => State::Skipped,
        }
    }

    /// The state of a dead letter that is retried. It may never have had its prerequisites' acks.
    fn retry_standing(&self, index: usize, sequence: Sequence) -> State {
        match self.signal(index, sequence) {
            Signal::Go => State::Retrying,
            Signal::Wait | Signal::Hold => State::RetryWaiting,
            Signal::Skip => State::Skipped,
        }
    }

    /// Works out again a state that depends on prerequisites, a delay or `hold_key`.
    pub(super) fn reconsider(
        &mut self,
        index: usize,
        at: Sequence,
        key: Option<KeyHash>,
        not_before: Millis,
    ) {
        let Some(old) = self.lanes[index].ledger.state(at) else { return };
        let new = match old {
            State::RetryWaiting => self.retry_standing(index, at),
            State::Dead | State::DeadAside => self.lanes[index].dead_state(),
            State::Delayed => self.standing(index, at, not_before),
            _ if old.awaits_prerequisites() => self.standing(index, at, not_before),
            _ => old,
        };
        if new != old {
            self.lanes[index].transition(&mut self.cx, at, key, new);
        }
    }

    /// Tells dependents of their prerequisites' changes, and so on down the graph.
    pub(super) fn propagate(&mut self) {
        self.tell_siblings();
        while let Some((index, sequence, key)) = self.cx.signals.pop() {
            for place in 0..self.lanes[index].dependents.len() {
                let dependent = self.lanes[index].dependents[place];
                let state = self.lanes[dependent].ledger.state(sequence);
                // A prerequisite's ack shows that any delay is over.
                if state.is_some_and(State::awaits_prerequisites) {
                    self.reconsider(dependent, sequence, key, 0);
                }
            }
        }
    }

    /// Acts on a dead letter whose page the lane has, given what the log's index says of its message.
    /// Returns false if there is none, if it is being retried already, or if a worker has it.
    pub fn act(&mut self, lane: LaneId, sequence: Sequence, meta: &Meta, action: Action) -> bool {
        let Some(index) = self.index_of(lane) else { return false };
        let lane = &self.lanes[index];
        let Some(old) = lane.ledger.state(sequence) else { return false };
        if !old.has_dead_letter() || lane.leases.contains(sequence) {
            return false;
        }
        let key = lane.key_of(sequence, meta);
        let new = match action {
            Action::Retry if !old.is_dead() => return false,
            Action::Retry => self.retry_standing(index, sequence),
            Action::Resolve => State::Resolved,
            Action::Discard => State::Discarded,
            Action::Redirect => State::Redirected,
        };
        let lane = &mut self.lanes[index];
        if new.is_live() {
            lane.emit(&mut self.cx, sequence, EffectKind::Retrying);
        }
        lane.transition(&mut self.cx, sequence, key, new);
        self.propagate();
        true
    }
}
