//! What a partition wants from its driver: reads, and a wake-up.

use super::lane::Lane;
use super::ledger::Ledger;
use super::review::earlier;
use super::{Meta, Millis, Need, PageNumber, Partition, Sequence, State, page_of, page_range};

/// Routing that may overflow waits while this many effects are unstored, since every ack waits for
/// the write that has them. Tests allow few, to exercise the wait.
const MAX_UNSTORED_EFFECTS: usize = if cfg!(test) { 16 } else { 1024 };
/// How many kinds of need each lane can have.
const KINDS: usize = 5;

impl Partition {
    /// The next read that it is waiting for. Lanes, and their kinds of need, take turns.
    pub fn poll_need(&mut self) -> Option<Need> {
        let (turn, need) = self.find_need()?;
        self.turn = turn + 1;
        Some(need)
    }

    /// Whether [`Self::poll_need`] has anything to return.
    pub fn has_need(&mut self) -> bool {
        self.find_need().is_some()
    }

    fn find_need(&mut self) -> Option<(usize, Need)> {
        let (turns, first) = (self.lanes.len() * KINDS, self.turn);
        let mut order = (first..first + turns).map(|turn| turn % turns);
        order.find_map(|turn| Some((turn, self.need_of(turn / KINDS, turn % KINDS)?)))
    }

    fn need_of(&mut self, index: usize, kind: usize) -> Option<Need> {
        let (now, is_congested) = (self.cx.now, self.is_congested());
        let routable_end = self.routable_end(&self.lanes[index]);
        let lane = &mut self.lanes[index];
        match kind {
            0 => {
                let stalled = lane.stalled.first().map(|(sequence, _)| page_of(*sequence));
                stalled
                    .or_else(|| lane.ledger.retries.due(now))
                    .map(|page| Need::Page(lane.id, page))
            }
            1 => lane.keys.outbox.is_due().then_some(Need::Exchange(lane.id)),
            2 => lane.wanted_index().map(|sequences| Need::Admit(lane.id, sequences)),
            3 if is_congested && lane.buffer_limit.is_some() => None,
            3 => {
                let from = lane.summary.routed;
                let end = routable_end.min(page_range(page_of(from)).end);
                (from < end).then_some(Need::Route(from..end))
            }
            _ => {
                let page = lane.page_to_review_for_settings().or(lane.ledger.reviews.due(now))?;
                Some(Need::Review(
                    lane.id,
                    page_range(page).start..page_range(page).end.min(self.head),
                ))
            }
        }
    }

    pub(super) fn is_congested(&self) -> bool {
        self.cx.effects.len() >= MAX_UNSTORED_EFFECTS
    }

    /// Serves [`Need::Admit`], for every lane that has the page. What the log no longer has is `Meta::default()`.
    pub fn admit(&mut self, first: Sequence, metas: &[Meta]) {
        self.lanes.iter_mut().for_each(|lane| lane.admit(&mut self.cx, first, metas));
    }

    /// When to call [`Self::advance_to`] and poll for needs, if nothing happens before.
    pub fn next_deadline(&self) -> Option<Millis> {
        self.lanes.iter().fold(None, |next, lane| {
            let Ledger { retries, reviews, .. } = &lane.ledger;
            let timers = [lane.leases.check_at(), retries.earliest(), reviews.earliest()];
            timers.into_iter().fold(next, earlier)
        })
    }
}

impl Lane {
    pub(super) fn page_to_review_for_settings(&mut self) -> Option<PageNumber> {
        let is_affected = |state: State| state.awaits_prerequisites() || state.is_dead();
        let from = self.summary.review_from?;
        self.summary.review_from = self.ledger.pages_with(from, is_affected).next();
        self.summary.review_from
    }
}
