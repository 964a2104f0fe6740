//! Ending delays one at a time. A review reads a page's whole index, so it notes the next ones.

use super::page::offset_of;
use super::{Millis, PageNumber, Partition, Sequence, State};

/// The most that are noted of a page.
const MOST_NOTED: usize = if cfg!(test) { 3 } else { 256 };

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
