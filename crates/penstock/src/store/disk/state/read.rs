//! Reads that merge the layers with the tree.
//!
//! Each takes its snapshot of the tree while it holds the layers' lock. The snapshot may or may
//! not include the frozen layer, and the result is the same either way.

use bytes::Bytes;
use redb::ReadableTable;

use super::Shared;
use super::layer::{Layer, successor};
use super::tree::{Snapshot, TreeResult, snapshot};
use crate::store::{KeyRange, Row, StoreResult};

/// A scan that passes this many deleted rows in a run notes the run, so that no other has to.
const LONG_RUN: usize = 8;

impl Shared {
    pub fn get(&self, keys: &[Vec<u8>]) -> StoreResult<Vec<Option<Bytes>>> {
        self.tree.read(|database| {
            let layers = self.layers.read();
            let known: Vec<_> = keys.iter().map(|key| layers.active.get(key)).collect();
            let (frozen, table) = (layers.frozen.clone(), snapshot(database)?);
            drop(layers);
            let values = keys.iter().zip(known).map(|(key, known)| {
                match known.or_else(|| frozen.as_ref()?.get(key)) {
                    Some(value) => Ok(value),
                    None => Ok(table.get(&key[..])?.map(|row| Bytes::copy_from_slice(row.value()))),
                }
            });
            values.collect()
        })
    }

    pub fn scan(&self, keys: &KeyRange, limit: usize) -> StoreResult<Vec<Row>> {
        let (rows, cycle, empty_runs) = self.tree.read(|database| {
            let layers = self.layers.read();
            let (frozen, table) = (layers.frozen.clone(), snapshot(database)?);
            let scan = |active: &Layer| {
                let mut below = Below::new(active, frozen.as_deref(), &table, keys)?;
                let rows = merge(active, &mut below, keys, limit, usize::MAX)?;
                Ok((rows, active.cycle, below.empty_runs))
            };
            // With a copy, commits need not wait while the scan reads the disk.
            match layers.active.excerpt(keys, limit) {
                Some(excerpt) => {
                    drop(layers);
                    scan(&excerpt)
                }
                None => scan(&layers.active),
            }
        })?;
        if !empty_runs.is_empty() {
            let active = &mut self.layers.write().active;
            // What lies below a layer never changes, so hiding a run with no rows changes nothing.
            if active.cycle == cycle {
                empty_runs.into_iter().for_each(|run| active.hide(run));
            }
        }
        Ok(rows)
    }
}

/// The rows from a key on, until there are `max_bytes` of them.
pub(super) fn rows_from(
    active: &Layer,
    frozen: Option<&Layer>,
    table: &Snapshot,
    from: Vec<u8>,
    max_bytes: usize,
) -> TreeResult<Vec<Row>> {
    let lasts = [Some(active), frozen].map(|layer| Some(&layer?.puts.last_key_value()?.0[..]));
    let stored = table.last()?;
    let last = lasts.into_iter().flatten().chain(stored.as_ref().map(|(key, _)| key.value())).max();
    let keys = from..last.map(successor).unwrap_or_default();
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    merge(active, &mut Below::new(active, frozen, table, &keys)?, &keys, usize::MAX, max_bytes)
}

fn merge(
    active: &Layer,
    below: &mut Below,
    keys: &KeyRange,
    limit: usize,
    max_bytes: usize,
) -> TreeResult<Vec<Row>> {
    let mut puts = active.puts.range::<Vec<u8>, _>(&keys.start..&keys.end).peekable();
    let (mut rows, mut bytes) = (Vec::<Row>::new(), 0);
    while rows.len() < limit && bytes < max_bytes {
        let older = below.next()?;
        let comes_first = |key: &Vec<u8>| older.as_ref().is_none_or(|(older, _)| key <= older);
        while let Some((key, value)) =
            puts.next_if(|(key, _)| rows.len() < limit && bytes < max_bytes && comes_first(key))
        {
            bytes += key.len() + value.len();
            rows.push((key.clone(), value.clone()));
        }
        let Some(older) = older else { break };
        let has_room = rows.len() < limit && bytes < max_bytes;
        if has_room && rows.last().is_none_or(|(key, _)| *key != older.0) {
            bytes += older.0.len() + older.1.len();
            rows.push(older);
        }
    }
    Ok(rows)
}

type Guard<'a> = redb::AccessGuard<'a, &'static [u8]>;

/// The rows of the frozen layer and the tree that the active layer does not hide, in order.
struct Below<'a> {
    active: &'a Layer,
    frozen: Option<&'a Layer>,
    table: &'a Snapshot,
    /// The keys not yet passed.
    rest: KeyRange,
    cursor: redb::Range<'a, &'static [u8], &'static [u8]>,
    /// The row last taken from the cursor.
    row: Option<(Guard<'a>, Guard<'a>)>,
    skipped: usize,
    empty_runs: Vec<KeyRange>,
}

impl<'a> Below<'a> {
    fn new(
        active: &'a Layer,
        frozen: Option<&'a Layer>,
        table: &'a Snapshot,
        keys: &KeyRange,
    ) -> TreeResult<Self> {
        let mut cursor = table.range(&keys.start[..]..&keys.end[..])?;
        let (row, rest) = (cursor.next().transpose()?, keys.clone());
        Ok(Below { active, frozen, table, rest, cursor, row, skipped: 0, empty_runs: Vec::new() })
    }

    fn next(&mut self) -> TreeResult<Option<Row>> {
        let start = self.rest.start.clone();
        self.skipped = 0;
        let row = self.find()?;
        if self.skipped >= LONG_RUN {
            let end = row.as_ref().map_or(&self.rest.end, |(key, _)| key);
            self.empty_runs.push(start..end.clone());
        }
        Ok(row)
    }

    fn find(&mut self) -> TreeResult<Option<Row>> {
        loop {
            self.settle_cursor()?;
            let put =
                self.frozen.and_then(|layer| layer.first_put(&self.rest.start, &self.rest.end));
            let stored = self.row.as_ref().map(|(key, value)| (key.value(), value));
            let key = match (put, stored) {
                (Some((put, _)), Some((stored, _))) => stored.min(put),
                (Some((put, _)), None) => put,
                (None, Some((stored, _))) => stored,
                (None, None) => return Ok(None),
            };
            if let Some(end) = self.active.hidden_until(key) {
                self.rest.start = end.to_vec();
                self.skipped += 1;
                continue;
            }
            let value = match put {
                Some((put, value)) if put == key => Some(value.clone()),
                _ => stored.map(|(_, value)| Bytes::copy_from_slice(value.value())),
            };
            self.rest.start = successor(key);
            return Ok(value.map(|value| (key.to_vec(), value)));
        }
    }

    /// Moves to the first row that is not yet passed and that the frozen layer does not hide.
    fn settle_cursor(&mut self) -> TreeResult<()> {
        while let Some((key, _)) = &self.row {
            let target = if key.value() < &self.rest.start[..] {
                &self.rest.start[..]
            } else if let Some(end) = self.frozen.and_then(|layer| layer.hidden_until(key.value()))
            {
                self.skipped += 1;
                end
            } else {
                break;
            };
            if target >= &self.rest.end[..] {
                self.row = None;
                break;
            }
            // One step is usually enough, and is much cheaper than a search from the root.
            self.row = self.cursor.next().transpose()?;
            if self.row.as_ref().is_some_and(|(key, _)| key.value() < target) {
                self.cursor = self.table.range(target..&self.rest.end[..])?;
                self.row = self.cursor.next().transpose()?;
            }
        }
        Ok(())
    }
}
