//! What a partition wants from its driver: reads, and a wake-up.

use std::mem::{replace, take};
use std::ops::Range;

use super::lane::Lane;
use super::{LaneId, Meta, Need, PageNumber, Partition, Sequence, State, page_of, page_range};

/// Routing that may overflow waits while this many effects are unstored, since every ack waits for
/// the write that has them. Tests allow few, to exercise the wait.
const MAX_UNSTORED_EFFECTS: usize = if cfg!(test) { 16 } else { 1024 };
/// How many kinds of need each lane can have.
const KINDS: usize = 5;

impl Partition {
    /// The next read that it is waiting for. Dispatch, the lanes, and their kinds of need take turns.
    pub fn poll_need(&mut self) -> Option<Need> {
        let undispatched = self.cursor.dispatched..self.head;
        let found = self.find_need();
        let is_its_turn = !replace(&mut self.has_just_dispatched, false) || found.is_none();
        if !undispatched.is_empty() && is_its_turn {
            self.has_just_dispatched = true;
            return Some(Need::Dispatch(undispatched));
        }
        let (kind, need) = found?;
        self.lanes.unmarked(self.agenda.needy[0]).turn = kind + 1;
        self.agenda.needy.rotate_left(1);
        Some(need)
    }

    /// Whether [`Self::poll_need`] has anything to return.
    pub fn has_need(&mut self) -> bool {
        self.find_need().is_some() || self.cursor.dispatched < self.head
    }

    /// Leaves the lane that has the need at the front of the list.
    fn find_need(&mut self) -> Option<(usize, Need)> {
        self.refresh();
        if take(&mut self.agenda.has_moved) {
            for index in self.agenda.blocked.drain(..) {
                let marks = &mut self.lanes.unmarked(index).marks;
                marks.is_blocked = false;
                self.agenda.needy.extend((!replace(&mut marks.is_needy, true)).then_some(index));
            }
        }
        while let Some(&index) = self.agenda.needy.front() {
            let first = self.lanes[index].turn;
            let mut kinds = (first..first + KINDS).map(|kind| kind % KINDS);
            if let Some(found) = kinds.find_map(|kind| Some((kind, self.need_of(index, kind)?))) {
                return Some(found);
            }
            self.agenda.needy.pop_front();
            let lane = self.lanes.unmarked(index);
            lane.marks.is_needy = false;
            if lane.is_behind() && !replace(&mut lane.marks.is_blocked, true) {
                self.agenda.blocked.push(index);
            }
        }
        None
    }

    fn need_of(&mut self, index: usize, kind: usize) -> Option<Need> {
        let (now, lane) = (self.cx.now, &self.lanes[index]);
        let id = lane.id;
        match kind {
            0 => {
                let stalled = lane.stalled.first().map(|(sequence, _)| page_of(*sequence));
                let due = lane.ledger.retries.due(now).or(lane.page_due_for_delays(now));
                let page = lane.leases.unloaded.first().copied().or(stalled).or(due);
                page.map(|page| Need::Page(id, page))
            }
            1 => lane.keys.outbox.is_due().then_some(Need::Exchange(id)),
            2 => self.lanes.unmarked(index).admission_need(),
            3 if lane.follows || (self.is_congested() && lane.buffer_limit.is_some()) => None,
            3 => {
                let from = lane.summary.routed;
                let end = self.routable_end(lane).min(page_range(page_of(from)).end);
                (from < end).then_some(Need::Route(from..end))
            }
            _ => {
                let (due, from) = (lane.ledger.reviews.due(now), lane.summary.review_from);
                let page = self.lanes.unmarked(index).page_to_review_for_settings();
                if page != from {
                    self.lanes.touch(index);
                }
                let sequences = page_range(page.or(due)?);
                Some(Need::Review(id, sequences.start..sequences.end.min(self.head)))
            }
        }
    }

    /// The lanes that have to route the first of some sequences, or a later one, prerequisites first.
    pub fn lanes_to_route(&mut self, sequences: &Range<Sequence>) -> Vec<LaneId> {
        self.refresh();
        let listed =
            self.agenda.needy.iter().chain(&self.agenda.blocked).map(|it| &self.lanes[*it]);
        let due = listed.filter(|lane| !lane.follows && sequences.contains(&lane.summary.routed));
        let mut due = Vec::from_iter(due.map(|lane| (lane.rank, lane.id)));
        due.sort_unstable();
        due.dedup();
        due.into_iter().map(|(_, id)| id).collect()
    }

    pub(super) fn is_congested(&self) -> bool {
        self.cx.effects.len() >= MAX_UNSTORED_EFFECTS
    }

    /// Serves [`Need::Admit`]. What the log no longer has is `Meta::default()`.
    pub fn admit(&mut self, lane: LaneId, first: Sequence, metas: &[Meta]) {
        if let Some(index) = self.index_of(lane) {
            self.lanes[index].admit(&mut self.cx, first, metas);
        }
    }
}

impl Lane {
    pub(super) fn page_to_review_for_settings(&mut self) -> Option<PageNumber> {
        let has_max_age = self.policy.max_age.is_some();
        let is_affected = |state: State| {
            state.awaits_prerequisites() || state.is_dead() || (has_max_age && state.is_unsettled())
        };
        let from = self.summary.review_from?;
        self.summary.review_from = self.ledger.pages_with(from, is_affected).next();
        self.summary.review_from
    }
}
