//! Replays. Each is a lane of its own, so it has its own order, retries and stored progress.
//!
//! It is tied to its subscription's lane, its *owner*, in three ways: it selects messages by their
//! state there, the two never lease one key at once, and how a message ends is recorded there.

use foldhash::HashSet;

use super::lane::{Context, Lane};
use super::page::Detail;
use super::state::Signal;
use super::{EffectKind, Grant, KeyHash, LaneId, Meta, Partition, Revision, Sequence, State};
use crate::api::Category;

/// What a replay makes of a message that is in its range and matches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Selection {
    /// It is acked, discarded or still in live delivery.
    PassOver,
    /// It lacks a prerequisite's ack.
    Skip,
    /// It is to be delivered.
    Deliver,
}

/// How far one partition's share of a replay has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ReplayProgress {
    /// Whether it has yet to look at part of its range.
    pub selecting: bool,
    /// Selected messages that are not done with.
    pub remaining: u64,
    /// How many of them could be leased now, given permits.
    pub ready: usize,
}

/// What only a replay's lane has.
#[derive(Debug, Clone, Copy)]
pub(super) struct Replaying {
    pub owner: LaneId,
    pub include_acked: bool,
    /// Where its range ends. Nothing is routed until it is told.
    pub end: Option<Sequence>,
    /// How many more leases its rate allows.
    pub permits: usize,
}

/// How a replayed message ended, for its owner to record.
pub(super) struct Ending {
    pub lane: usize,
    pub sequence: Sequence,
    pub key: Option<KeyHash>,
    /// The last failure and the count of failures, unless it was acked.
    pub spent: Option<(Category, String, u32)>,
}

fn is_replayable(at_owner: State, include_acked: bool) -> bool {
    match at_owner {
        State::Acked | State::Resolved => include_acked,
        State::Discarded | State::Redirected | State::Overflowed => false,
        _ => at_owner.is_dead() || !at_owner.is_live(),
    }
}

impl Partition {
    /// What a replay to `owner` would make of a message on a resident page, published under
    /// `revision`.
    pub fn select(
        &self,
        owner: LaneId,
        at: Sequence,
        revision: Revision,
        include_acked: bool,
    ) -> Selection {
        let Some(owner) = self.lane(owner).filter(|owner| at < owner.summary.routed) else {
            return Selection::PassOver;
        };
        if !owner.ledger.state(at).is_some_and(|state| is_replayable(state, include_acked)) {
            return Selection::PassOver;
        }
        // An edge's first sequence is no guide here, since the message may predate the lane.
        let mut edges = owner.summary.edges.iter().zip(&owner.prerequisites);
        let cleared = edges.all(|(edge, index)| {
            let state = index.and_then(|index| self.lanes[index].ledger.state(at));
            revision < edge.prerequisite.since || state.is_some_and(|it| it.signal() == Signal::Go)
        });
        if cleared { Selection::Deliver } else { Selection::Skip }
    }

    /// Tells a replay's lane where its range ends. A restored one must be told again.
    pub fn end_replay_at(&mut self, lane: LaneId, end: Sequence) {
        if let Some(replay) = self.replaying(lane) {
            replay.end = Some(end);
        }
    }

    /// Sets how many leases a replay may grant, and returns how many it had left.
    pub fn permit(&mut self, lane: LaneId, permits: usize) -> usize {
        self.replaying(lane).map_or(0, |replay| std::mem::replace(&mut replay.permits, permits))
    }

    fn replaying(&mut self, lane: LaneId) -> Option<&mut Replaying> {
        let index = self.index_of(lane)?;
        self.lanes[index].replay.as_mut()
    }

    /// How far a replay has come. A lane that is not here has nothing to do.
    pub fn replay_progress(&self, lane: LaneId) -> ReplayProgress {
        let Some(lane) = self.lane(lane) else { return ReplayProgress::default() };
        let end = lane.replay.and_then(|replay| replay.end);
        ReplayProgress {
            selecting: end.is_none_or(|end| lane.summary.routed < end),
            remaining: lane.ledger.count(State::is_unsettled),
            ready: lane.ready.len(),
        }
    }

    /// Leases from a subscription's replays, which their permits keep small, and then from its lane.
    pub(super) fn lease_with_replays(&mut self, owner: usize, most: usize) -> Vec<Grant> {
        let mut grants = Vec::new();
        for index in self.lanes[owner].twins.clone().into_iter().chain([owner]) {
            let twins = self.lanes[index].twins.iter();
            let busy: HashSet<_> = twins.flat_map(|twin| self.lanes[*twin].leases.keys()).collect();
            let permits = self.lanes[index].replay.map_or(usize::MAX, |replay| replay.permits);
            let wanted = permits.min(most - grants.len());
            let mut leased = self.lanes[index].lease(&mut self.cx, wanted, &busy);
            if self.lanes[index].replay.is_some() {
                self.vet_replayed(index, owner, &mut leased);
            }
            grants.append(&mut leased);
        }
        grants
    }

    /// Takes back what its owner has dealt with since it was selected, and marks the rest.
    fn vet_replayed(&mut self, index: usize, owner: usize, grants: &mut Vec<Grant>) {
        let Ok([lane, owner]) = self.lanes.get_disjoint_mut([index, owner]) else { return };
        let Some(replay) = lane.replay else { return };
        for grant in grants.iter_mut() {
            let at_owner = owner.ledger.state(grant.sequence).unwrap_or_default();
            grant.replay =
                Some(super::Replayed { lane: lane.id, was_acked: at_owner.signal() == Signal::Go });
            if !is_replayable(at_owner, replay.include_acked)
                && let Some(key) = lane.end_run_at(&mut self.cx, grant.sequence, grant.token)
            {
                lane.transition(&mut self.cx, grant.sequence, key, State::Skipped);
            }
        }
        grants.retain(|grant| lane.leases.is_current(grant.sequence, grant.token));
        lane.replay = Some(Replaying { permits: replay.permits - grants.len(), ..replay });
    }

    /// Passes on to each lane's twins the keys that it has freed and the messages that it has ended.
    pub(super) fn tell_twins(&mut self) {
        while let Some(ending) = self.cx.endings.pop() {
            let owner = self.lanes[ending.lane].replay.and_then(|it| self.index_of(it.owner));
            if let Some(owner) = owner {
                self.lanes[owner].record_replayed(&mut self.cx, ending);
            }
        }
        while let Some((index, key)) = self.cx.freed_keys.pop() {
            for twin in self.lanes[index].twins.clone() {
                if self.lanes[twin].deferred.remove(&key) {
                    self.lanes[twin].advance(&mut self.cx, key);
                }
            }
        }
    }
}

impl Lane {
    pub(super) fn route_replayed(
        &mut self,
        cx: &Context,
        at: Sequence,
        meta: &Meta,
        selection: Selection,
    ) {
        let state = match selection {
            Selection::PassOver => return,
            Selection::Skip => State::Skipped,
            Selection::Deliver => State::Open,
        };
        self.ledger.set(at, state, cx.generation);
        self.note_entered(at, state);
        // Its `ttl` is no bar, as for a retry, but its delay still is.
        if state == State::Open && meta.not_before > cx.now {
            let detail =
                Detail { retry_at: Some(meta.not_before), ..self.detail_or_new(cx, at, None) };
            self.ledger.set_detail(at, detail, cx.generation);
        }
    }

    /// Tries again the keys that waited for a twin, when that may have gone.
    pub(super) fn resume_deferred(&mut self, cx: &mut Context) {
        for key in std::mem::take(&mut self.deferred) {
            self.advance(cx, key);
        }
    }

    fn record_replayed(&mut self, cx: &mut Context, ending: Ending) {
        let Ending { sequence, key, spent, .. } = ending;
        let Some(old) = self.ledger.state(sequence) else { return };
        let is_dropped = matches!(old, State::Discarded | State::Redirected);
        if is_dropped || self.leases.contains(sequence) {
            return;
        }
        let Some((category, reason, failures)) = spent else {
            if old.signal() != Signal::Go {
                self.ready.remove(&sequence);
                self.transition(cx, sequence, key, State::Acked);
            }
            return;
        };
        // An operator has retried it meanwhile, and that decides.
        if old.is_live() && !old.is_dead() {
            return;
        }
        let before = self.detail_or_new(cx, sequence, key);
        let detail = Detail { failures: before.failures.saturating_add(failures), ..before };
        self.ledger.set_detail(sequence, detail, cx.generation);
        let Detail { failures, first_failed_at, .. } = detail;
        self.emit(
            cx,
            sequence,
            EffectKind::DeadLettered { category, reason, failures, first_failed_at },
        );
        // A dead letter that was there already holds what it held.
        if !old.is_dead() {
            self.transition(cx, sequence, key, State::DeadReplayed);
        }
    }
}
