//! A place to put working data that may outgrow memory.

use std::collections::HashMap;

/// Names an item on a [`SpillMap`].
pub type SpillKey = u128;

/// A map of small values that need not survive a restart.
///
/// The bus supplies one that moves to a temporary file past its share of memory. Its methods do
/// not fail: a spill map that loses data says so through [`SpillMap::is_broken`], and its owner then
/// discards what it derived from it.
pub trait SpillMap: Send {
    /// The value stored under a key.
    fn get(&mut self, key: SpillKey) -> Option<Vec<u8>>;

    /// Stores a value, replacing any other under its key.
    fn put(&mut self, key: SpillKey, value: &[u8]);

    /// Removes a value and returns it.
    fn take(&mut self, key: SpillKey) -> Option<Vec<u8>>;

    /// Whether any answer so far may have been wrong.
    fn is_broken(&self) -> bool;
}

impl SpillMap for HashMap<SpillKey, Vec<u8>> {
    fn get(&mut self, key: SpillKey) -> Option<Vec<u8>> {
        HashMap::get(self, &key).cloned()
    }

    fn put(&mut self, key: SpillKey, value: &[u8]) {
        self.insert(key, value.to_vec());
    }

    fn take(&mut self, key: SpillKey) -> Option<Vec<u8>> {
        self.remove(&key)
    }

    fn is_broken(&self) -> bool {
        false
    }
}
