//! The net effect of one journal's commits, kept in memory until it is folded into the tree.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use bytes::Bytes;

use crate::store::{KeyRange, Write};

pub(super) struct Layers {
    pub active: Layer,
    /// The cycle before the active one, until it is folded.
    pub frozen: Option<Arc<Layer>>,
}

#[derive(Clone, Default)]
pub(super) struct Layer {
    pub cycle: u64,
    pub puts: BTreeMap<Vec<u8>, Bytes>,
    /// Start to end of the ranges deleted from everything below this layer; they do not hide its
    /// own puts. No two overlap or touch.
    pub hidden: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// The first key after this one.
pub(super) fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

impl Layer {
    pub fn new(cycle: u64) -> Layer {
        Layer { cycle, ..Layer::default() }
    }

    pub fn apply(&mut self, write: Write) {
        match write {
            Write::Put(key, value) => drop(self.puts.insert(key, value)),
            Write::Delete(key) => {
                self.puts.remove(&key);
                let end = successor(&key);
                self.hide(key..end);
            }
            Write::DeleteRange(keys) if keys.is_empty() => {}
            Write::DeleteRange(keys) => {
                self.puts.extract_if(&keys.start..&keys.end, |_, _| true).for_each(drop);
                self.hide(keys);
            }
        }
    }

    pub fn hide(&mut self, KeyRange { mut start, mut end }: KeyRange) {
        while let Some((last_start, last_end)) = self.last_hidden_from(&end) {
            if *last_end < start {
                break;
            }
            let last_start = last_start.clone();
            end = end.max(self.hidden.remove(&last_start).unwrap_or_default());
            start = start.min(last_start);
        }
        self.hidden.insert(start, end);
    }

    /// The last hidden range that starts at or before a key.
    fn last_hidden_from(&self, key: &[u8]) -> Option<(&Vec<u8>, &Vec<u8>)> {
        self.hidden.range::<[u8], _>((Unbounded, Included(key))).next_back()
    }

    /// The end of the hidden range that holds a key, if one does.
    pub fn hidden_until(&self, key: &[u8]) -> Option<&[u8]> {
        self.last_hidden_from(key).map(|(_, end)| &end[..]).filter(|&end| key < end)
    }

    /// What this layer says of a key: its value, that it has none, or nothing.
    pub fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        match self.puts.get(key) {
            Some(value) => Some(Some(value.clone())),
            None => self.hidden_until(key).map(|_| None),
        }
    }

    pub fn first_put(&self, from: &[u8], end: &[u8]) -> Option<(&Vec<u8>, &Bytes)> {
        let first = self.puts.range::<[u8], _>((Included(from), Unbounded)).next();
        first.filter(|(key, _)| &key[..] < end)
    }

    /// A copy of all that a scan can need, unless that would cost more than the scan itself.
    pub fn excerpt(&self, keys: &KeyRange, limit: usize) -> Option<Layer> {
        let inside =
            self.hidden.range::<[u8], _>((Excluded(&keys.start[..]), Excluded(&keys.end[..])));
        if inside.clone().nth(limit.max(32)).is_some() {
            return None;
        }
        let hidden = self.last_hidden_from(&keys.start).into_iter().chain(inside);
        let puts = self.puts.range::<Vec<u8>, _>(&keys.start..&keys.end).take(limit);
        Some(Layer {
            cycle: self.cycle,
            puts: puts.map(|(key, value)| (key.clone(), value.clone())).collect(),
            hidden: hidden.map(|(start, end)| (start.clone(), end.clone())).collect(),
        })
    }
}
