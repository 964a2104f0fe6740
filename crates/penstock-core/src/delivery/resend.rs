//! Resends. Each is a [replay](super::replay) that has no range and no rate: its lane routes nothing,
//! and is given its messages one by one.

use super::lane::Lane;
use super::page::{Detail, Source};
use super::{LaneId, Meta, Partition, Revision, Selection, Sequence, State};

/// What resending does to a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resending {
    /// It is delivered again, as a replay.
    Replays,
    /// Its backoff ends, and the delivery that waited for that goes on.
    EndsBackoff,
    /// A worker has it.
    InFlight,
    /// It is to be delivered anyway.
    Waiting,
    /// It was discarded, cancelled or redirected.
    Discarded,
    /// A prerequisite has not acked it.
    LacksAck,
    /// The subscription never had it.
    Unmatched,
}

impl Partition {
    /// What [`Self::resend`] would do to a message that was published under `revision`. The
    /// subscription's lane must have routed it, and have its page.
    pub fn resending(
        &self,
        owner: LaneId,
        at: Sequence,
        meta: &Meta,
        revision: Revision,
    ) -> Resending {
        let Some(lane) = self.lane(owner) else { return Resending::Unmatched };
        let state = lane.ledger.state(at).unwrap_or_default();
        // Only the ledger may decide this, since today's filter can match another tenant's message.
        if is_miss(state) {
            return Resending::Unmatched;
        }
        if matches!(state, State::Discarded | State::Redirected) || self.is_cancelled(at) {
            return Resending::Discarded;
        }
        if self.with_siblings(lane).any(|it| it.leases.contains(at)) {
            return Resending::InFlight;
        }
        if state.awaits_prerequisites() {
            return Resending::LacksAck;
        }
        if let Some(next) = self.next_to_deliver(lane, at) {
            let rests = next.ledger.detail(at).is_some_and(|detail| detail.retry_at.is_some());
            // A replay's lane keeps a delay as it keeps a backoff, and a delay must run its course.
            let is_backoff = rests && !self.is_delayed(meta);
            return if is_backoff { Resending::EndsBackoff } else { Resending::Waiting };
        }
        match self.select(owner, at, revision, true) {
            Selection::Deliver => Resending::Replays,
            Selection::Skip => Resending::LacksAck,
            Selection::PassOver => Resending::Waiting,
        }
    }

    /// Resends such a message. `lane` is the resend's, which must not have had the message before.
    /// Returns `None`, and does nothing, if that lane is needed and is not here.
    pub fn resend(
        &mut self,
        owner: LaneId,
        lane: Option<LaneId>,
        at: Sequence,
        meta: &Meta,
        revision: Revision,
    ) -> Option<Resending> {
        let resending = self.resending(owner, at, meta, revision);
        match resending {
            Resending::Replays => {
                let index = self.index_of(lane?)?;
                let is_acked =
                    matches!(self.resident_state(owner, at)?, State::Acked | State::Resolved);
                self.add_resent(index, at, meta, is_acked);
            }
            Resending::EndsBackoff => {
                let index = self.next_to_deliver(self.lane(owner)?, at)?.index;
                self.end_backoff(index, at, meta);
            }
            _ => {}
        }
        Some(resending)
    }

    fn with_siblings<'a>(&'a self, owner: &'a Lane) -> impl Iterator<Item = &'a Lane> {
        [owner].into_iter().chain(owner.sibling_lanes.iter().map(|index| &self.lanes[*index]))
    }

    /// The lane that is going to deliver a message to a subscription: its own, or a replay's.
    fn next_to_deliver<'a>(&'a self, owner: &'a Lane, at: Sequence) -> Option<&'a Lane> {
        let at_owner = owner.ledger.state(at)?;
        self.with_siblings(owner).find(|lane| {
            lane.ledger.state(at).is_some_and(State::is_deliverable)
                && lane.still_wants(at, at_owner)
        })
    }

    fn add_resent(&mut self, index: usize, at: Sequence, meta: &Meta, is_acked: bool) {
        let is_delayed = self.is_delayed(meta);
        let lane = &mut self.lanes[index];
        // Admission looks only at what a lane has routed.
        lane.summary.routed = lane.summary.routed.max(at + 1);
        if is_delayed || !is_acked {
            let detail = Detail {
                retry_at: is_delayed.then_some(meta.not_before),
                source: if is_acked { Source::Live } else { Source::ResentUnacked },
                ..lane.detail_or_new(&self.cx, at, meta.key)
            };
            lane.ledger.set_detail(at, detail, self.cx.generation);
        }
        lane.transition(&mut self.cx, at, meta.key, State::Open);
    }

    fn end_backoff(&mut self, index: usize, at: Sequence, meta: &Meta) {
        let lane = &mut self.lanes[index];
        let key = lane.key_of(at, meta);
        let detail = Detail { retry_at: None, ..lane.detail_or_new(&self.cx, at, key) };
        lane.ledger.set_detail(at, detail, self.cx.generation);
        self.cx.barrier = self.cx.generation;
        lane.wake(&mut self.cx, at, key);
    }
}

/// Format 1 stored which test a message had failed.
fn is_miss(state: State) -> bool {
    use State::{BodyMismatch, FilterFailed, FilteredOut, Outside, WrongType};
    matches!(state, Outside | WrongType | FilteredOut | FilterFailed | BodyMismatch)
}
