//! Reading the state store around its damage.

use std::ops::Bound::{Included, Unbounded};

use bytes::Bytes;
use redb::ReadableTable;

use super::commits::{decode, recover};
use super::layer::{Layer, successor};
use super::tree::{Tree, snapshot};
use crate::store::disk::Tuning;
use crate::store::disk::dir::Dir;
use crate::store::disk::journal::Remains;
use crate::store::{Row, StoreError};

const READ_BYTES: usize = 1 << 20;
/// Longer than any key that is made of numbers.
const KEY_BYTES: usize = 48;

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
            && let Err(error) = recover(dir, Tuning::default().journal_bytes, folded)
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
        let Remains { pieces, problems, lacks_a_cycle } = Remains::read(dir, folded);
        self.has_lost_commits |= lacks_a_cycle;
        problems.into_iter().for_each(|problem| self.lose(problem));
        for piece in pieces.iter().filter(|piece| piece.is_intact) {
            let mut body = &piece.body[..];
            std::iter::from_fn(|| decode(&mut body)).for_each(|it| self.recent.apply(it));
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
