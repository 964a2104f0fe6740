//! What a partition still needs of its log.

use std::ops::Range;

use super::page::{Page, page_len};
use super::{Corrupt, LaneId, PageNumber, Partition, Sequence, State, page_of, page_range};

/// How many messages are unsettled or dead letters on some pages, counted once for each lane.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LiveCounts {
    unsettled: u64,
    dead_letters: u64,
}

/// The messages on a stored page that are unsettled (with `true`) or are dead letters.
pub fn live_runs(
    number: PageNumber,
    stored: &[u8],
) -> Result<Vec<(Range<Sequence>, bool)>, Corrupt> {
    let (page, mut runs) = (Page::decode(stored)?, Vec::<(Range<Sequence>, bool)>::new());
    for (sequence, offset) in page_range(number).zip(0..page.len() as u16) {
        let state = page.state(offset);
        match runs.last_mut() {
            _ if !state.is_live() => {}
            Some((run, kind)) if run.end == sequence && *kind == state.is_unsettled() => {
                run.end += 1
            }
            _ => runs.push((sequence..sequence + 1, state.is_unsettled())),
        }
    }
    Ok(runs)
}

fn pages_of(sequences: &Range<Sequence>) -> Range<PageNumber> {
    page_of(sequences.start)..sequences.end.div_ceil(page_len())
}

impl Partition {
    /// The sequence below which everything is settled for every lane.
    pub fn lowest_checkpoint(&self) -> Sequence {
        let unsettled = self.lanes.iter().filter_map(|lane| lane.ledger.first_unsettled());
        unsettled.fold(self.unrouted_from(), Sequence::min)
    }

    /// The first sequence that any lane has yet to route.
    pub fn unrouted_from(&self) -> Sequence {
        let behind = self.lanes.iter().filter(|lane| lane.is_behind());
        behind.map(|lane| lane.summary.routed).fold(self.cursor.dispatched, Sequence::min)
    }

    /// The counts of the pages that overlap some sequences.
    pub fn live_counts(&self, sequences: &Range<Sequence>) -> LiveCounts {
        let mut counts = LiveCounts::default();
        for (_, census) in self.lanes.iter().flat_map(|it| it.ledger.censuses(pages_of(sequences)))
        {
            counts.unsettled += census.count(State::is_unsettled);
            counts.dead_letters += census.count(State::has_dead_letter);
        }
        counts
    }

    /// The pages of each lane on which some routed sequences are live, or may yet be. A replay's
    /// come before its owner's, since a message can pass from it to there.
    pub fn pages_that_may_be_live(&self, sequences: &Range<Sequence>) -> Vec<(LaneId, PageNumber)> {
        let (mut first, mut rest) = (Vec::new(), Vec::new());
        for lane in self.lanes.iter() {
            let censuses = lane.ledger.censuses(pages_of(sequences));
            for (page, _) in censuses.filter(|(_, census)| census.count(State::is_live) > 0) {
                first.extend(lane.replay.map(|_| (lane.id, page)));
                rest.push((lane.replay.map_or(lane.id, |replay| replay.owner), page));
            }
        }
        [first, rest].concat()
    }

    /// Moves dispatch, and each lane that is about to route some sequences, past them, as none is
    /// retained.
    pub fn pass_over(&mut self, sequences: Range<Sequence>) {
        if sequences.contains(&self.cursor.dispatched) {
            self.dispatch(sequences.end, []);
        }
        for lane in self.lanes_to_route(&sequences) {
            self.pass_lane_over(lane, sequences.clone());
        }
    }

    /// The same for one lane.
    pub fn pass_lane_over(&mut self, lane: LaneId, sequences: Range<Sequence>) {
        let Some(index) = self.index_of(lane).filter(|_| !sequences.is_empty()) else { return };
        let end = sequences.end.min(self.routable_end(&self.lanes[index]));
        if (sequences.start..end).contains(&self.routed_of(&self.lanes[index])) {
            self.set_routed(index, end);
        }
    }
}
