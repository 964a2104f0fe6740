//! What a lane's backlog waits for: delays, and prerequisites. These questions change nothing.
//!
//! Only a lane whose prerequisites have all acked a message marks it as delayed. At its dependents the
//! message is merely waiting, so they learn of the delay from the other lanes of their family.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::lane::Lane;
use super::page::Page;
use super::state::Signal;
use super::{Corrupt, LaneId, PageNumber, Partition, Sequence, State, page_range};

/// Where one partition's families have delayed messages. Keep it for one round of questions, so that
/// a long chain of prerequisites is searched once, and not once for each of its lanes.
#[derive(Default)]
pub struct KnownDelays(HashMap<u64, BTreeMap<PageNumber, DelayedPage>>);

/// A page on which a family has delayed messages.
#[derive(Default)]
struct DelayedPage {
    /// The lanes that mark them as delayed.
    lanes: Vec<LaneId>,
    /// The most that any one of those lanes has.
    most: u64,
    /// Without an open message on the page, whatever waits there is waiting for a delay.
    has_open: bool,
    /// Which they are, once that has been asked while the page was resident.
    sequences: Option<HashSet<Sequence>>,
}

fn is_delayed(state: State) -> bool {
    state == State::Delayed
}

fn is_waiting(state: State) -> bool {
    state == State::Waiting
}

fn may_be_due(state: State) -> bool {
    state.is_unsettled() && !is_delayed(state)
}

fn find_all(
    page: &Page,
    number: PageNumber,
    wanted: fn(State) -> bool,
) -> impl Iterator<Item = Sequence> {
    let offsets =
        std::iter::successors(page.find(0, wanted), move |last| page.find(last + 1, wanted));
    offsets.map(move |offset| page_range(number).start + u64::from(offset))
}

/// The unsettled messages on a stored page that may be due, in order.
pub fn stored_due(page: &[u8], number: PageNumber) -> Result<Vec<Sequence>, Corrupt> {
    Ok(find_all(&Page::decode(page)?, number, may_be_due).collect())
}

impl Lane {
    fn count_on(&self, page: PageNumber, wanted: fn(State) -> bool) -> u64 {
        self.ledger.censuses(page..page + 1).map(|(_, census)| census.count(wanted)).sum()
    }

    /// The messages in the wanted states on a page; none unless it is resident.
    fn find_on(
        &self,
        number: PageNumber,
        wanted: fn(State) -> bool,
    ) -> impl Iterator<Item = Sequence> {
        self.ledger.page(number).into_iter().flat_map(move |page| find_all(page, number, wanted))
    }
}

impl Partition {
    /// How many of a lane's unsettled messages are not due yet.
    ///
    /// At a dependent, a page that is not resident and has both due and delayed messages is judged by
    /// its counts. That is exact if the dependent matches what its prerequisites do.
    pub fn count_delayed(&self, lane: LaneId, known: &mut KnownDelays) -> u64 {
        let Some(lane) = self.lane(lane) else { return 0 };
        let pages = lane.ledger.pages_with(0, is_waiting);
        let waiting: u64 = pages.map(|page| self.count_waiting_for_delay(lane, page, known)).sum();
        lane.ledger.count(is_delayed) + waiting
    }

    /// The first page from one on that may have an unsettled message of a lane's that is due.
    pub fn next_page_with_due(
        &self,
        lane: LaneId,
        from: PageNumber,
        known: &mut KnownDelays,
    ) -> Option<PageNumber> {
        let lane = self.lane(lane)?;
        lane.ledger.pages_with(from, may_be_due).find(|page| {
            lane.count_on(*page, may_be_due) > lane.count_on(*page, is_waiting)
                || self.delayed_page(lane, *page, known).is_none_or(|it| it.has_open)
        })
    }

    /// A lane's unsettled messages on a page that are due, in order; `None` if it is not resident.
    pub fn due_on(
        &self,
        lane: LaneId,
        page: PageNumber,
        known: &mut KnownDelays,
    ) -> Option<Vec<Sequence>> {
        let lane = self.lane(lane)?;
        let unsettled = find_all(lane.ledger.page(page)?, page, may_be_due);
        let delayed = self.delayed_sequences(lane, page, known);
        Some(unsettled.filter(|at| delayed.is_none_or(|delayed| !delayed.contains(at))).collect())
    }

    /// The prerequisites for which a lane has messages waiting that are due.
    pub fn awaited_prerequisites(&self, lane: LaneId, known: &mut KnownDelays) -> Vec<LaneId> {
        let Some(lane) = self.lane(lane) else { return Vec::new() };
        let mut others =
            Vec::from_iter(lane.prerequisites.iter().flatten().map(|it| &self.lanes[*it]));
        let mut awaited = Vec::new();
        for page in lane.ledger.pages_with(0, State::awaits_prerequisites) {
            if others.is_empty() {
                break;
            }
            let waiting = lane.count_on(page, State::awaits_prerequisites);
            if waiting > self.count_waiting_for_delay(lane, page, known) {
                let delayed = self.delayed_sequences(lane, page, known);
                let found = others.extract_if(.., |other| waits_for(lane, other, page, delayed));
                awaited.extend(found.map(|other| other.id));
            }
        }
        awaited
    }

    fn count_waiting_for_delay(
        &self,
        lane: &Lane,
        page: PageNumber,
        known: &mut KnownDelays,
    ) -> u64 {
        let waiting = lane.count_on(page, is_waiting);
        let most = match self.delayed_page(lane, page, known) {
            None => return 0,
            Some(delayed) if !delayed.has_open => return waiting,
            Some(delayed) => delayed.most,
        };
        match self.delayed_sequences(lane, page, known) {
            Some(delayed) => {
                lane.find_on(page, is_waiting).filter(|at| delayed.contains(at)).count() as u64
            }
            None => waiting.min(most),
        }
    }

    /// `None` if the family has no delayed message on the page, or the page is not resident.
    fn delayed_sequences<'a>(
        &self,
        lane: &Lane,
        page: PageNumber,
        known: &'a mut KnownDelays,
    ) -> Option<&'a HashSet<Sequence>> {
        lane.ledger.page(page)?;
        let DelayedPage { lanes, sequences, .. } = self.delayed_page(lane, page, known)?;
        let lanes = lanes.iter().filter_map(|id| self.lane(*id));
        Some(
            sequences
                .get_or_insert_with(|| lanes.flat_map(|it| it.find_on(page, is_delayed)).collect()),
        )
    }

    fn delayed_page<'a>(
        &self,
        lane: &Lane,
        page: PageNumber,
        known: &'a mut KnownDelays,
    ) -> Option<&'a mut DelayedPage> {
        let pages = known.0.entry(lane.family).or_insert_with(|| self.delayed_pages(lane.family));
        pages.get_mut(&page)
    }

    fn delayed_pages(&self, family: u64) -> BTreeMap<PageNumber, DelayedPage> {
        let members = || self.families[&family].iter().map(|index| &self.lanes[*index]);
        let mut pages = BTreeMap::<_, DelayedPage>::new();
        for lane in members().filter(|lane| lane.ledger.count(is_delayed) > 0) {
            for number in lane.ledger.pages_with(0, is_delayed) {
                let page = pages.entry(number).or_default();
                page.lanes.push(lane.id);
                page.most = page.most.max(lane.count_on(number, is_delayed));
            }
        }
        if !pages.is_empty() {
            let is_open = |state| state == State::Open;
            for number in members().flat_map(|lane| lane.ledger.pages_with(0, is_open)) {
                pages.entry(number).and_modify(|page| page.has_open = true);
            }
        }
        pages
    }
}

/// Whether a lane waits for a prerequisite on a page. One that is not resident is judged by its counts.
fn waits_for(
    lane: &Lane,
    prerequisite: &Lane,
    page: PageNumber,
    delayed: Option<&HashSet<Sequence>>,
) -> bool {
    if prerequisite.count_on(page, |state| state.is_live() && !is_delayed(state)) == 0 {
        return false;
    }
    let is_unacked = |state: State| matches!(state.signal(), Signal::Wait | Signal::Hold);
    lane.ledger.page(page).is_none()
        || lane.find_on(page, State::awaits_prerequisites).any(|at| {
            delayed.is_none_or(|delayed| !delayed.contains(&at))
                && prerequisite.ledger.outward_state(at).is_some_and(is_unacked)
        })
}
