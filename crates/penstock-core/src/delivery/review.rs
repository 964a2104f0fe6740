//! Reviews, which apply delays, expiry and changed settings a page at a time.

use std::ops::Range;

use super::{LaneId, Meta, Millis, Partition, Sequence, State, page_of, page_range};
use crate::api::Category;

/// The least time between two reviews of a page, each of which reads its whole index.
const REVIEW_GAP: Millis = 20;
/// How often to look at a message that expired while a worker had it.
const IN_FLIGHT_REVIEW_GAP: Millis = 250;

impl Partition {
    /// Serves [`Need::Review`](super::Need::Review): applies delays, expiry and changed settings to
    /// a page of a lane and its family, given the page's index from its start. What the log no longer
    /// has is `Meta::default()`.
    ///
    /// A page can hold thousands of dead letters for each lane, so it makes no more than `allowed`,
    /// and returns how many it made. A page with more is [overdue](Self::next_overdue).
    pub fn review(
        &mut self,
        lane: LaneId,
        first: Sequence,
        metas: &[Meta],
        allowed: usize,
    ) -> usize {
        let Some(family) = self.lane(lane).map(|lane| lane.family) else { return 0 };
        let mut left = allowed;
        if self.has_page(lane, page_of(first)) {
            for index in self.families[&family].clone() {
                self.review_lane(index, first, metas, &mut left);
            }
        }
        allowed - left
    }

    fn review_lane(&mut self, index: usize, first: Sequence, metas: &[Meta], left: &mut usize) {
        let (number, now) = (page_of(first), self.cx.now);
        let (mut next, mut is_overdue, mut delays) = (None, false, Vec::new());
        for (sequence, meta) in (first..).zip(metas) {
            let lane = &self.lanes[index];
            let state =
                lane.ledger.state(sequence).filter(|it| it.is_live() && lane.replay.is_none());
            let Some(state) = state else { continue };
            let lane = &mut self.lanes[index];
            let (published, meta) = (meta, &meta.within(lane.policy.max_age));
            let (key, is_expired) =
                (lane.key_of(sequence, meta), state.is_unsettled() && meta.is_expired(now));
            if is_expired && lane.leases.contains(sequence) {
                next = earlier(next, Some(now + IN_FLIGHT_REVIEW_GAP));
                continue;
            }
            if is_expired && *left > 0 {
                *left -= 1;
                lane.dead_letter(
                    &mut self.cx,
                    sequence,
                    key,
                    Category::Expired,
                    expiry_reason(published, now).to_owned(),
                );
            } else {
                self.reconsider(index, sequence, key, meta.not_before);
            }
            self.propagate();
            let state = self.lanes[index].ledger.state(sequence).unwrap_or_default();
            if is_expired {
                is_overdue |= state.is_unsettled();
            } else {
                next = earlier(next, expiry(state, meta));
                delays.extend((state == State::Delayed).then_some((meta.not_before, sequence)));
            }
        }
        next = earlier(next, self.note_delays(index, number, delays));
        let lane = &mut self.lanes[index];
        let routed_since =
            lane.summary.routed.min(page_range(number).end) > first + metas.len() as u64;
        if routed_since {
            next = earlier(next, lane.ledger.page(number).and_then(|page| page.review_at));
        }
        let next = next.map(|at| at.max(now + REVIEW_GAP));
        if is_overdue {
            lane.ledger.set_overdue(number, now, next, self.cx.generation);
        } else {
            lane.ledger.set_review(number, next, self.cx.generation);
        }
        if !routed_since && lane.page_to_review_for_settings() == Some(number) {
            lane.summary.review_from = Some(number + 1);
        }
    }

    /// Whether [`Self::next_overdue`] may have anything to return.
    pub fn has_overdue(&mut self) -> bool {
        self.refresh();
        !self.agenda.overdue.is_empty()
    }

    /// A page whose expired messages wait for a review that may make dead letters. Lanes take turns.
    pub fn next_overdue(&mut self) -> Option<(LaneId, Range<Sequence>)> {
        self.refresh();
        loop {
            let index = self.agenda.overdue.pop_front()?;
            let lane = self.lanes.unmarked(index);
            let Some(&page) = lane.ledger.overdue.first() else {
                lane.marks.is_overdue = false;
                continue;
            };
            self.agenda.overdue.push_back(index);
            return Some((lane.id, page_range(page).start..page_range(page).end.min(self.head)));
        }
    }
}

/// The reason of the dead letter of a message that has expired, given the message as it was published.
pub fn expiry_reason(meta: &Meta, now: Millis) -> &'static str {
    if meta.is_expired(now) {
        "its ttl ran out before it was acked"
    } else {
        "it was not acked within the subscription's max_age"
    }
}

pub(super) fn next_review(state: State, meta: &Meta) -> Option<Millis> {
    earlier(expiry(state, meta), (state == State::Delayed).then_some(meta.not_before))
}

fn expiry(state: State, meta: &Meta) -> Option<Millis> {
    meta.expires_at.filter(|_| state.is_unsettled()).map(u64::from)
}

fn earlier(a: Option<Millis>, b: Option<Millis>) -> Option<Millis> {
    a.into_iter().chain(b).min()
}
