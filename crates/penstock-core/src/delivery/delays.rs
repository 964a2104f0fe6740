//! Ending delays one at a time. A review reads a page's whole index, so it notes the next ones.

use super::lane::Lane;
use super::page::{PAGE_LEN, offset_of};
use super::{Millis, PageNumber, Partition, Sequence, State};

/// The most that are noted of a page.
const MOST_NOTED: usize = if cfg!(test) { 3 } else { 256 };
/// While a lane has messages ready, no worker waits for a delay, so they are ended this far apart,
/// unless their count decides what overflows.
pub(super) const UNHURRIED: Millis = 250;

impl Lane {
    /// When to end delays next. One that is due on a page that is not resident is a need.
    pub(super) fn next_delay(&self, now: Millis) -> Option<Millis> {
        let at =
            self.ledger.delays.earliest().filter(|_| self.page_due_for_delays(now).is_none())?;
        Some(if self.ready.is_empty() || self.policy.exact_buffer {
            at
        } else {
            at.max(now + UNHURRIED)
        })
    }

    pub(super) fn page_due_for_delays(&self, now: Millis) -> Option<PageNumber> {
        self.ledger.delays.due(now).filter(|page| self.ledger.page(*page).is_none())
    }

    /// How many pages to keep in memory because delays are about to end on them.
    pub(super) fn pages_for_delays(&self) -> usize {
        self.ledger.delays.len().min(self.policy.key_memory_bytes / (4 * PAGE_LEN as usize))
    }
}

impl Partition {
    /// Keeps the first of a page's delays, as far as the lane's memory allows. Returns when the first
    /// of the others ends.
    pub(super) fn note_delays(
        &mut self,
        index: usize,
        page: PageNumber,
        mut delays: Vec<(Millis, Sequence)>,
    ) -> Option<Millis> {
        let lane = &mut self.lanes[index];
        let share = lane.policy.key_memory_bytes / size_of::<(Millis, u16)>();
        let most = (share / lane.ledger.page_count().max(1)).min(MOST_NOTED);
        let first_left = (delays.len() > most).then(|| delays.select_nth_unstable(most).1.0);
        delays.truncate(most);
        delays.sort_unstable();
        let noted = delays.into_iter().rev().map(|(at, sequence)| (at, offset_of(sequence)));
        lane.ledger.set_upcoming(page, noted.collect());
        first_left
    }

    /// Ends the noted delays that are due, as far as their pages are resident.
    pub(super) fn end_delays(&mut self, index: usize) {
        while let Some(sequence) =
            self.lanes[index].ledger.next_undelayed(self.cx.now, self.cx.generation)
        {
            if self.lanes[index].ledger.state(sequence) == Some(State::Delayed) {
                self.reconsider(index, sequence, None, 0);
            }
        }
    }
}
