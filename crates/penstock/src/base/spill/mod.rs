//! Spill maps that share a memory budget, and move to temporary files beyond it.
//!
//! Each spill map is a small log-structured merge tree (`table`): recent changes in a hash map, and
//! older ones in sorted files (`run`) that are merged a step at a time (`merge`) by the calls that
//! write. A hash table in a file would be simpler, but would dirty a page for every entry.
//!
//! Half of the budget is for recent changes, and half for the runs' directories. A directory that
//! does not fit is read from its file, so memory does not grow with the number of entries.

mod disk;
mod merge;
mod run;
mod table;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use penstock_core::spill_map::{SpillKey, SpillMap};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::disk::Disk;
use self::table::Table;

/// The most recent changes that one spill map keeps, so that writing them out is a short pause.
const MOST_RECENT_BYTES: usize = 4 << 20;

/// A source of spill maps. Clones share one budget.
#[derive(Clone)]
pub(crate) struct Spill(Arc<Shared>);

struct Shared {
    disk: Arc<Disk>,
    seed: u64,
    /// The memory that all spill maps' recent changes take, and may take.
    recent_bytes: AtomicUsize,
    recent_budget: usize,
    /// Every spill map, by its address. The lock is held while making room, so that writers wait.
    members: Mutex<HashMap<usize, Arc<Member>>>,
}

#[derive(Default)]
struct Member {
    table: Mutex<Table>,
    /// Its part of `Shared::recent_bytes`, readable without its lock.
    recent_bytes: AtomicUsize,
    /// The table's own word, which every use of a partition asks for, readable without its lock.
    is_broken: AtomicBool,
}

impl Spill {
    /// Nothing is made in `folder` until it is needed, and what is made has no name there.
    pub(crate) fn new(folder: PathBuf, memory_bytes: usize) -> Self {
        Self(Arc::new(Shared {
            disk: Arc::new(Disk::new(folder, memory_bytes / 2)),
            seed: RandomState::new().hash_one(0),
            recent_bytes: AtomicUsize::new(0),
            recent_budget: memory_bytes / 2,
            members: Mutex::default(),
        }))
    }

    /// An empty spill map. Dropping it frees all that it holds.
    pub(crate) fn new_map(&self) -> Box<dyn SpillMap> {
        let member = Arc::<Member>::default();
        self.0.members.lock().insert(Arc::as_ptr(&member).addr(), Arc::clone(&member));
        Box::new(SpilledMap { shared: Arc::clone(&self.0), member })
    }
}

impl Shared {
    /// Changes a spill map, and keeps the account of memory.
    fn change<T>(&self, member: &Member, work: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = member.table.lock();
        let result = work(&mut table);
        if table.recent_bytes() > MOST_RECENT_BYTES {
            table.flush(&self.disk);
        }
        member.is_broken.store(table.is_broken(), Relaxed);
        let now = table.recent_bytes();
        let before = member.recent_bytes.swap(now, Relaxed);
        self.recent_bytes.fetch_add(now.wrapping_sub(before), Relaxed);
        result
    }

    /// Writes out the largest spill maps if the budget is spent. The caller must hold no spill map's lock.
    fn make_room(&self) {
        let is_over = |limit| self.recent_bytes.load(Relaxed) > limit && self.disk.is_writable();
        if !is_over(self.recent_budget) {
            return;
        }
        let members = self.members.lock();
        let mut largest: Vec<_> =
            members.values().map(|m| (m.recent_bytes.load(Relaxed), m)).collect();
        largest.sort_unstable_by_key(|(bytes, _)| Reverse(*bytes));
        // Going a little under the budget spreads the cost of the search over many writes.
        let goal = self.recent_budget - self.recent_budget / 32;
        for (_, member) in largest.into_iter().take_while(|_| is_over(goal)) {
            self.change(member, |table| table.flush(&self.disk));
        }
    }

    /// Spreads keys evenly. A Feistel network is one-to-one, so the result can stand for the key.
    fn scatter(&self, key: SpillKey) -> u128 {
        let mix = |half: u64| xxh3_64_with_seed(&half.to_le_bytes(), self.seed);
        let (mut high, mut low) = ((key >> 64) as u64, key as u64);
        low ^= mix(high);
        high ^= mix(low);
        low ^= mix(high);
        u128::from(high) << 64 | u128::from(low)
    }
}

struct SpilledMap {
    shared: Arc<Shared>,
    member: Arc<Member>,
}

impl SpillMap for SpilledMap {
    fn get(&mut self, key: SpillKey) -> Option<Vec<u8>> {
        let mut table = self.member.table.lock();
        let value = table.get(self.shared.scatter(key));
        self.member.is_broken.store(table.is_broken(), Relaxed);
        value
    }

    fn put(&mut self, key: SpillKey, value: &[u8]) {
        let Self { shared, member } = self;
        shared.change(member, |table| table.put(shared.scatter(key), value, &shared.disk));
        shared.make_room();
    }

    fn take(&mut self, key: SpillKey) -> Option<Vec<u8>> {
        let Self { shared, member } = self;
        let value = shared.change(member, |table| table.take(shared.scatter(key), &shared.disk));
        shared.make_room();
        value
    }

    fn is_broken(&self) -> bool {
        self.member.is_broken.load(Relaxed)
    }
}

impl Drop for SpilledMap {
    fn drop(&mut self) {
        self.shared.members.lock().remove(&Arc::as_ptr(&self.member).addr());
        self.shared.change(&self.member, std::mem::take);
    }
}
