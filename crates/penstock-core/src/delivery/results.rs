//! Results, which travel from a prerequisite's ack to its dependents. The driver stores and reads them.

use super::{EffectKind, LaneId, Partition, Sequence, State, page_of};

impl Partition {
    /// Has a result stored together with the ack that has just been made.
    pub fn keep_result(&mut self, lane: LaneId, sequence: Sequence, result: String) {
        let Some(index) = self.index_of(lane) else { return };
        let lane = &mut self.lanes[index];
        // An operator may have discarded it while a replay delivered it.
        if matches!(lane.ledger.state(sequence), Some(State::Acked | State::Resolved)) {
            lane.ledger.change(page_of(sequence), self.cx.generation).has_results = true;
            lane.emit(&mut self.cx, sequence, EffectKind::Result(result));
        }
    }

    /// Whether a message that a lane has leased may have results from its prerequisites.
    pub fn may_have_results(&self, lane: LaneId, sequence: Sequence) -> bool {
        let Some(lane) = self.lane(lane) else { return false };
        let earlier = self.families[&lane.family].iter().map(|index| &self.lanes[*index]);
        earlier
            .take_while(|other| other.rank < lane.rank)
            .any(|other| other.ledger.page(page_of(sequence)).is_some_and(|page| page.has_results))
    }
}
