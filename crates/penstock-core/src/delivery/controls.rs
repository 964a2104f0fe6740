//! What an operator can do to messages, beyond the plain actions on dead letters.

use std::ops::Range;

use super::page::{Detail, Source};
use super::state::Signal;
use super::{
    Action, Effect, EffectKind, LaneId, Meta, PageNumber, Partition, Sequence, Sequences, State,
    page_of,
};
use crate::api::Category;

/// What skipping does to a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Skipping {
    /// It is discarded.
    Discards,
    /// A worker has it.
    InFlight,
    /// It is a dead letter, which has actions of its own.
    DeadLetter,
    /// It is settled, or never matched.
    Settled,
}

impl Partition {
    /// No message of a lane's from `from` up to the answer is unsettled or a dead letter.
    pub fn next_live(&self, lane: LaneId, from: Sequence) -> Option<Sequence> {
        self.lane(lane)?.ledger.skip_to(from, State::is_live)
    }

    /// What [`Self::skip`] would do to a message whose page the lane has.
    pub fn skipping(&self, lane: LaneId, sequence: Sequence) -> Skipping {
        let Some(lane) = self.lane(lane) else { return Skipping::Settled };
        match lane.ledger.state(sequence).unwrap_or_default() {
            state if state.has_dead_letter() => Skipping::DeadLetter,
            state if !state.is_unsettled() => Skipping::Settled,
            _ if lane.leases.contains(sequence) => Skipping::InFlight,
            _ => Skipping::Discards,
        }
    }

    /// Discards an unsettled message whose page the lane has, so that its dependents skip it.
    pub fn skip(&mut self, lane: LaneId, sequence: Sequence, meta: &Meta) -> Skipping {
        let skipping = self.skipping(lane, sequence);
        if let Some(index) = self.index_of(lane).filter(|_| skipping == Skipping::Discards) {
            let lane = &mut self.lanes[index];
            // A replay's counts must add up to what it selected.
            let end = if lane.replay.is_some() { State::Skipped } else { State::Discarded };
            lane.transition(&mut self.cx, sequence, meta.key, end);
            self.propagate();
        }
        skipping
    }

    /// The lanes that have anything unsettled on a page.
    pub fn lanes_unsettled_on(&self, page: PageNumber) -> Vec<LaneId> {
        let lanes = self.lanes.iter().filter(|lane| {
            lane.ledger.censuses(page..page + 1).any(|(_, it)| it.count(State::is_unsettled) > 0)
        });
        lanes.map(|lane| lane.id).collect()
    }

    /// Whether a message's delay has yet to end.
    pub fn is_delayed(&self, meta: &Meta) -> bool {
        meta.not_before > self.cx.now
    }

    /// Whether a message has been cancelled.
    pub fn is_cancelled(&self, sequence: Sequence) -> bool {
        self.cancelled.contains(sequence)
    }

    /// Discards a message that [is delayed](Self::is_delayed), in every lane and in any that routes it
    /// later. The [lanes that have it](Self::lanes_unsettled_on) must have its page.
    pub fn cancel(&mut self, sequence: Sequence) {
        for index in self.lanes.indexes() {
            if self.lanes[index].ledger.state(sequence).is_some_and(State::is_unsettled) {
                self.lanes[index].transition(&mut self.cx, sequence, None, State::Discarded);
            }
        }
        self.propagate();
        self.cancelled.insert(sequence);
        self.cursor.has_cancelled = true;
        self.cx.barrier = self.cx.generation;
        self.cx.effects.push(Effect {
            lane: 0,
            sequence,
            at: self.cx.now,
            kind: EffectKind::Cancelled,
        });
    }

    /// Takes in what an earlier run cancelled, before any lane is added.
    pub fn restore_cancelled(&mut self, sequences: Sequences) {
        self.cancelled = sequences;
    }

    /// Forgets the cancelling of messages that are no longer retained.
    pub fn forget_cancelled(&mut self, sequences: Range<Sequence>) {
        self.cancelled.remove_range(sequences);
    }

    /// Retries a dead letter, and has a corrected copy of its message stored with that.
    pub fn retry_corrected(
        &mut self,
        lane: LaneId,
        sequence: Sequence,
        meta: &Meta,
        copy: Vec<u8>,
    ) -> bool {
        let is_done = self.act(lane, sequence, meta, Action::Retry);
        let is_live = is_done && self.resident_state(lane, sequence).is_some_and(State::is_live);
        if let Some(index) = self.index_of(lane).filter(|_| is_live) {
            let lane = &mut self.lanes[index];
            lane.ledger.change(page_of(sequence), self.cx.generation).has_corrections = true;
            lane.emit(&mut self.cx, sequence, EffectKind::Corrected(copy));
        }
        is_done
    }

    /// Whether a message that a lane has leased may have a corrected copy.
    pub fn may_be_corrected(&self, lane: LaneId, sequence: Sequence) -> bool {
        let page = self.lane(lane).and_then(|lane| lane.ledger.page(page_of(sequence)));
        page.is_some_and(|page| page.has_corrections)
    }

    /// Whether a lane that has its page can take over a deleted subscription's dead letter. It must not
    /// have had the message, and all its prerequisites must have acked it.
    pub fn can_inherit(&self, lane: LaneId, sequence: Sequence) -> bool {
        let Some(heir) = self.lane(lane).filter(|_| sequence < self.routed(lane)) else {
            return false;
        };
        let has_acked = |index: &Option<usize>| {
            let state = index.and_then(|index| self.lanes[index].ledger.outward_state(sequence));
            state.is_some_and(|state| state.signal() == Signal::Go)
        };
        heir.ledger.state(sequence) == Some(State::Outside)
            && heir.prerequisites.iter().all(has_acked)
    }

    /// Moves such a dead letter to the lane, with any copy of its message, and retries it there.
    pub fn inherit(
        &mut self,
        lane: LaneId,
        sequence: Sequence,
        meta: &Meta,
        from: LaneId,
        cause: (Category, String),
        copy: Option<Vec<u8>>,
    ) -> bool {
        let Some(index) = self.index_of(lane).filter(|_| self.can_inherit(lane, sequence)) else {
            return false;
        };
        let ((category, reason), at) = (cause, self.cx.now);
        let heir = &mut self.lanes[index];
        let kind = EffectKind::DeadLettered {
            category,
            reason,
            failures: 0,
            first_failed_at: at,
            is_new: true,
        };
        heir.emit(&mut self.cx, sequence, kind);
        heir.emit(&mut self.cx, sequence, EffectKind::Retrying);
        // Dispatch may have taken this lane past the message, and a retry is admitted only below this.
        heir.summary.routed = heir.summary.routed.max(sequence + 1);
        if let Some(copy) = copy {
            // The log may no longer have the message, and so its key.
            let detail =
                Detail { key: meta.key, source: Source::LiveUnlogged, ..Detail::default() };
            heir.ledger.set_detail(sequence, detail, self.cx.generation);
            heir.ledger.change(page_of(sequence), self.cx.generation).has_corrections = true;
            heir.emit(&mut self.cx, sequence, EffectKind::Corrected(copy));
        }
        heir.transition(&mut self.cx, sequence, meta.key, State::Retrying);
        self.cx.effects.push(Effect {
            lane: from,
            sequence,
            at,
            kind: EffectKind::Removed { acked: false },
        });
        self.propagate();
        true
    }
}
