//! Ending every lane's need of a message that is about to be taken out of the log.

use super::{KeyHash, LaneId, Meta, PageNumber, Partition, Sequence, State};

impl Partition {
    /// The lanes that have anything unsettled, or a dead letter, on a page.
    pub fn lanes_live_on(&self, page: PageNumber) -> Vec<LaneId> {
        let lanes = self.lanes.iter().filter(|lane| {
            lane.ledger.censuses(page..page + 1).any(|(_, it)| it.count(State::is_live) > 0)
        });
        lanes.map(|lane| lane.id).collect()
    }

    /// Discards a message in every lane, even if a worker has it or it is a dead letter, and in any
    /// that routes it later. The [lanes that have it](Self::lanes_live_on) must have its page.
    pub fn erase(&mut self, sequence: Sequence, key: Option<KeyHash>) {
        let meta = Meta { key, ..Meta::default() };
        for index in self.lanes.indexes() {
            if !self.lanes[index].ledger.state(sequence).is_some_and(State::is_live) {
                continue;
            }
            let lane = &mut self.lanes[index];
            // A replay's counts must add up to what it selected.
            let end = if lane.replay.is_some() { State::Skipped } else { State::Discarded };
            let key = lane.key_of(sequence, &meta);
            lane.revoke(&mut self.cx, sequence);
            lane.transition(&mut self.cx, sequence, key, end);
        }
        // A lane can be routing a batch that it read before the log lost the message.
        self.cancel(sequence);
    }
}
