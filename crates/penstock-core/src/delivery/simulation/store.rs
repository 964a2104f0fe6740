//! What survives a crash: the log, the settings and the lanes' progress. Also a spill map that breaks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use crate::delivery::page::{Page, offset_of};
use crate::delivery::{
    LaneChanges, LaneId, LaneOrigin, LaneSpec, Meta, PageNumber, Revision, Sequence, Tally, Test,
    Verdict, page_of, page_range,
};
use crate::spill_map::{SpillKey, SpillMap};

#[derive(Debug, Default)]
pub struct Log {
    /// Nothing below this is retained.
    pub start: Sequence,
    /// The messages below `start` that it still has, for dead letters.
    pub carried: BTreeSet<Sequence>,
    metas: Vec<Meta>,
    batches: Vec<Batch>,
}

#[derive(Debug, Clone)]
pub struct Batch {
    pub range: Range<Sequence>,
    pub revision: Revision,
}

impl Log {
    pub fn head(&self) -> Sequence {
        self.metas.len() as u64
    }

    pub fn append(&mut self, metas: &[Meta], revision: Revision) -> Batch {
        let batch = Batch { range: self.head()..self.head() + metas.len() as u64, revision };
        self.metas.extend(metas);
        self.batches.push(batch.clone());
        batch
    }

    pub fn index(&self, range: Range<Sequence>) -> Vec<Meta> {
        let meta = |at| {
            if at < self.start && !self.carried.contains(&at) {
                Meta::default()
            } else {
                self.metas[at as usize]
            }
        };
        range.map(meta).collect()
    }

    /// What is left of the batches that overlap a range.
    pub fn batches(&self, wanted: Range<Sequence>) -> Vec<Batch> {
        let mut batches = self.batches.clone();
        batches.retain_mut(|Batch { range, .. }| {
            range.start = range.start.max(self.start);
            range.start.max(wanted.start) < range.end.min(wanted.end)
        });
        batches
    }
}

/// Which messages a lane takes.
#[derive(Debug, Clone, Copy)]
pub struct Interest {
    pub from: Sequence,
    /// Where a replay's range ends.
    pub until: Sequence,
    pub percent: u8,
    pub salt: u64,
    /// Applies while its policy has `exact_buffer`.
    pub buffer_limit: u64,
    /// The revision that made it, if it begins in the past.
    pub history_revision: Option<Revision>,
}

impl Interest {
    pub fn verdict(&self, at: Sequence, revision: Revision) -> Verdict {
        let mut random = fastrand::Rng::with_seed(self.salt ^ (at << 20) ^ revision);
        let tests = [Test::EventType, Test::Filter, Test::FilterError, Test::BodyPattern];
        if !(self.from..self.until).contains(&at) {
            Verdict::Outside
        } else if random.u8(..100) < self.percent {
            Verdict::Match
        } else {
            tests
                .get(random.usize(..=tests.len()))
                .copied()
                .map_or(Verdict::Outside, Verdict::Failed)
        }
    }
}

#[derive(Debug, Default)]
pub struct Settings {
    pub revision: Revision,
    /// Prerequisites first, and replays last.
    pub specs: Vec<LaneSpec>,
    /// Of every lane that there has ever been.
    pub interests: BTreeMap<LaneId, Interest>,
    pub topic_deleted: bool,
}

/// One lane's stored progress.
#[derive(Debug, Default)]
pub struct Progress {
    summary: Option<Vec<u8>>,
    live: BTreeMap<PageNumber, Vec<u8>>,
    closed: BTreeMap<PageNumber, Vec<u8>>,
    pub tally: Tally,
}

impl Progress {
    pub fn apply(&mut self, changes: LaneChanges) {
        self.summary = changes.summary.unwrap_or(self.summary.take());
        self.tally += changes.tally;
        for page in changes.pages {
            let (to, from) = match page.live {
                true => (&mut self.live, &mut self.closed),
                false => (&mut self.closed, &mut self.live),
            };
            assert_eq!(from.remove(&page.number).is_some(), page.moved, "page {}", page.number);
            to.insert(page.number, page.bytes);
        }
    }

    pub fn page(&self, number: PageNumber) -> Option<&[u8]> {
        self.live.get(&number).or(self.closed.get(&number)).map(Vec::as_slice)
    }

    pub fn has_lease(&self, at: Sequence) -> bool {
        let leases = self.page(page_of(at)).map(|it| Page::decode_with_leases(it).unwrap().1);
        leases.into_iter().flatten().any(|lease| lease.offset == offset_of(at))
    }

    /// `None` if nothing is stored that keeps the lane awake.
    pub fn origin(&self, log_start: Sequence) -> Option<LaneOrigin> {
        let mut origin = match &self.summary {
            Some(summary) => LaneOrigin::stored(summary, log_start).unwrap(),
            None if self.live.is_empty() => return None,
            None => LaneOrigin::following(),
        };
        self.live.iter().for_each(|(number, bytes)| origin.add_page(*number, bytes).unwrap());
        Some(origin)
    }

    pub fn trim(&mut self, log_start: Sequence, needed: &BTreeSet<PageNumber>) {
        self.closed.retain(|page, _| page_range(*page).end > log_start || needed.contains(page));
    }
}

/// A spill map that can be made to lose all that it has.
#[derive(Default)]
pub struct FragileMap {
    items: HashMap<SpillKey, Vec<u8>>,
    is_broken: bool,
}

impl FragileMap {
    pub fn break_down(&mut self) {
        *self = Self { items: HashMap::new(), is_broken: true };
    }
}

impl SpillMap for FragileMap {
    fn get(&mut self, key: SpillKey) -> Option<Vec<u8>> {
        SpillMap::get(&mut self.items, key)
    }

    fn put(&mut self, key: SpillKey, value: &[u8]) {
        self.items.put(key, value);
    }

    fn take(&mut self, key: SpillKey) -> Option<Vec<u8>> {
        self.items.take(key)
    }

    fn is_broken(&self) -> bool {
        self.is_broken
    }
}
