//! Reading the state store around its damage.

use std::ops::Bound::{Included, Unbounded};

use bytes::Bytes;
use redb::ReadableTable;

use super::journal::{Journal, Opening, decode, name};
use super::layer::{Layer, successor};
use super::tree::{Tree, snapshot};
use crate::store::disk::Tuning;
use crate::store::disk::dir::Dir;
use crate::store::disk::pieces::{Piece, pieces, read_file};
use crate::store::{Row, StoreError};

const READ_BYTES: usize = 1 << 20;
/// Longer than any key that is made of numbers.
const KEY_BYTES: usize = 48;
/// Beyond this, the first frame found in a journal could be left from an older cycle.
const FIRST_FRAME_WITHIN: u64 = 16 << 10;

/// What is left of the state. Where commits are lost, entries may be missing or out of date.
pub(crate) struct StateSurvey {
    tree: Option<Tree>,
    /// Both journals' commits.
    recent: Layer,
    pub problems: Vec<StoreError>,
    pub has_lost_commits: bool,
}

impl StateSurvey {
    pub(in crate::store::disk) fn new(dir: &Dir) -> Self {
        let mut problems = Vec::new();
        let opened = Tree::open(dir).and_then(|tree| Ok((tree.folded()?, tree)));
        let (folded, tree) = opened.map_err(|error| problems.push(error)).ok().unzip();
        let mut survey = Self { tree, recent: Layer::default(), problems, has_lost_commits: false };
        if let Some(folded) = folded
            && let Err(error) = Journal::recover(dir, Tuning::default().journal_bytes, folded)
        {
            survey.lose(error);
        }
        survey.replay(dir, folded.unwrap_or(0));
        survey
    }

    fn lose(&mut self, error: StoreError) {
        self.problems.push(error);
        self.has_lost_commits = true;
    }

    fn replay(&mut self, dir: &Dir, folded: u64) {
        let files = [0, 1].map(|turn| {
            let bytes = dir.open(name(turn)).and_then(|file| read_file(&file));
            bytes.map_err(|error| self.lose(error)).unwrap_or_default()
        });
        let openings = files.each_ref().map(|bytes| {
            let first = pieces(bytes, None, FIRST_FRAME_WITHIN).into_iter().next();
            Opening::decode(&first.filter(Piece::is_opening)?.body)
        });
        let newest = openings.iter().flatten().map(|it| it.cycle).max().unwrap_or(0);
        let newest = newest.max(folded + 1);
        // The journals hold two cycles, and only the tree has those before.
        self.has_lost_commits |= newest > folded + 2;
        for cycle in (folded + 1).max(newest - 1)..=newest {
            let (turn, other) = (cycle as usize % 2, openings[(cycle as usize + 1) % 2]);
            if openings[turn].is_some_and(|it| it.cycle != cycle) {
                self.has_lost_commits = true;
                continue;
            }
            let end = other.filter(|it| it.cycle > cycle).map(|it| it.previous_end);
            for piece in pieces(&files[turn], end, FIRST_FRAME_WITHIN) {
                if !piece.is_intact {
                    self.lose(piece.problem(dir, name(cycle)));
                } else if !piece.is_opening() {
                    let mut body = &piece.body[..];
                    std::iter::from_fn(|| decode(&mut body)).for_each(|it| self.recent.apply(it));
                }
            }
        }
    }

    /// The next rows from a key on, which it moves past them, or sets to `None` at the end.
    pub fn next(&mut self, cursor: &mut Option<Vec<u8>>) -> Vec<Row> {
        let Some(from) = cursor.take() else { return Vec::new() };
        let (mut rows, next) = self.stored(&from);
        rows.retain(|(key, _)| self.recent.get(key).is_none());
        let puts = self.recent.puts.range::<[u8], _>((Included(&from[..]), Unbounded));
        let puts = puts.take_while(|(key, _)| next.as_ref().is_none_or(|next| *key < next));
        rows.extend(puts.map(|(key, value)| (key.clone(), value.clone())));
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        *cursor = next;
        rows
    }

    /// Some rows of the tree, and where to go on.
    fn stored(&mut self, from: &[u8]) -> (Vec<Row>, Option<Vec<u8>>) {
        match self.read(from, READ_BYTES) {
            Ok(rows) => {
                let next = rows.last().map(|(key, _)| successor(key));
                (rows, next)
            }
            Err(error) => {
                self.lose(error);
                (Vec::new(), first_readable(from, |key| self.read(key, 1).is_ok()))
            }
        }
    }

    /// It stops early at a damaged page, and fails only if that comes first.
    fn read(&self, from: &[u8], max_bytes: usize) -> Result<Vec<Row>, StoreError> {
        let Some(tree) = &self.tree else { return Ok(Vec::new()) };
        let rows = std::cell::RefCell::new(Vec::new());
        let outcome = tree.read(|database| {
            let (table, mut rows, mut bytes) = (snapshot(database)?, rows.borrow_mut(), 0);
            rows.clear();
            let mut cursor = table.range(from..)?;
            while bytes < max_bytes
                && let Some((key, value)) = cursor.next().transpose()?
            {
                bytes += key.value().len() + value.value().len() + 1;
                rows.push((key.value().to_vec(), Bytes::copy_from_slice(value.value())));
            }
            Ok(())
        });
        let rows = rows.into_inner();
        if rows.is_empty() { outcome.map(|()| rows) } else { Ok(rows) }
    }
}

/// The first key past a damaged page: it looks ever further ahead, and then back byte by byte.
fn first_readable(bad: &[u8], is_readable: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
    let width = bad.len().max(KEY_BYTES);
    let mut start = bad.to_vec();
    start.resize(width, 0);
    let mut key = start.clone();
    let kept = (0..width).rev().find(|&at| {
        key[at] = u8::MAX;
        is_readable(&key)
    })?;
    for at in kept..width {
        let (mut low, mut high) = (if at == kept { start[at] } else { 0 }, u8::MAX);
        while low < high {
            key[at] = low.midpoint(high);
            if is_readable(&key) { high = key[at] } else { low = key[at] + 1 }
        }
        key[at] = high;
    }
    Some(key).filter(|key| &key[..] > bad)
}
