//! Reviews, which apply delays, expiry and changed settings a page at a time.

use super::lane::Lane;
use super::{LaneId, Meta, Millis, Partition, Sequence, State, page_of, page_range};
use crate::api::Category;

/// The least time between two reviews of a page, each of which reads its whole index.
const REVIEW_GAP: Millis = 20;
/// How often to look at a message that expired while a worker had it.
const IN_FLIGHT_REVIEW_GAP: Millis = 250;

impl Partition {
    /// Serves [`Need::Review`](super::Need::Review): applies delays, expiry and changed settings
    /// to a page, given its index from its start. What the log no longer has is `Meta::default()`.
    ///
    /// One page can hold a dead letter for each message in each lane, so this stops once enough wait
    /// to be stored. It then returns the lane and the message that it stopped at, and the
    /// page's next review begins at that lane.
    pub fn review(&mut self, first: Sequence, metas: &[Meta]) -> Option<(LaneId, Sequence)> {
        let number = page_of(first);
        if !self.has_page(number) {
            return None;
        }
        // The lanes before it keep their timers, so any that is due again gets a review after this.
        let resumed = self.unfinished_reviews.remove(&number).and_then(|lane| self.index_of(lane));
        for index in resumed.unwrap_or(0)..self.lanes.len() {
            let mut next = None;
            for (sequence, meta) in (first..).zip(metas) {
                if self.is_congested() && self.lanes[index].expires(sequence, meta, self.cx.now) {
                    let lane = &mut self.lanes[index];
                    lane.ledger.review_by(number, self.cx.now, self.cx.generation);
                    self.unfinished_reviews.insert(number, lane.id);
                    return Some((lane.id, sequence));
                }
                next = earlier(next, self.review_one(index, sequence, meta));
            }
            let (lane, now) = (&mut self.lanes[index], self.cx.now);
            let routed_since =
                lane.summary.routed.min(page_range(number).end) > first + metas.len() as u64;
            if routed_since {
                next = earlier(next, lane.ledger.page(number).and_then(|page| page.review_at));
            }
            let next = next.map(|at| at.max(now + REVIEW_GAP));
            lane.ledger.set_review(number, next, self.cx.generation);
            if !routed_since && lane.page_to_review_for_settings() == Some(number) {
                lane.summary.review_from = Some(number + 1);
            }
        }
        None
    }

    /// Returns when the message next needs a review.
    fn review_one(&mut self, index: usize, sequence: Sequence, meta: &Meta) -> Option<Millis> {
        let lane = &mut self.lanes[index];
        let state = lane.ledger.state(sequence).filter(|state| state.is_live())?;
        if lane.replay.is_some() {
            return None;
        }
        let key = lane.key_of(sequence, meta);
        if !(state.is_unsettled() && meta.is_expired(self.cx.now)) {
            self.reconsider(index, sequence, key, meta.not_before);
        } else if lane.leases.contains(sequence) {
            return Some(self.cx.now + IN_FLIGHT_REVIEW_GAP);
        } else {
            lane.dead_letter(&mut self.cx, sequence, key, Category::Expired, EXPIRED.to_owned());
        }
        self.propagate();
        next_review(self.lanes[index].ledger.state(sequence)?, meta)
    }
}

impl Lane {
    fn expires(&self, sequence: Sequence, meta: &Meta, now: Millis) -> bool {
        meta.is_expired(now)
            && self.replay.is_none()
            && self.ledger.state(sequence).is_some_and(State::is_unsettled)
            && !self.leases.contains(sequence)
    }
}

/// The reason of a dead letter whose `ttl` ran out.
pub const EXPIRED: &str = "its ttl ran out before it was acked";

pub(super) fn next_review(state: State, meta: &Meta) -> Option<Millis> {
    let expiry = meta.expires_at.filter(|_| state.is_unsettled()).map(u64::from);
    earlier(expiry, (state == State::Delayed).then_some(meta.not_before))
}

pub(super) fn earlier(a: Option<Millis>, b: Option<Millis>) -> Option<Millis> {
    a.into_iter().chain(b).min()
}
