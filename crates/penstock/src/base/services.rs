//! What every part shares: the stores, the root key, the clock, memory and background tasks.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;

use super::budget::Budget;
use super::cache::BatchCache;
use super::clock::Clock;
use super::error::Result;
use super::seal::Sealer;
use super::space::{FreeSpace, Space};
use super::spill::Spill;
use super::tasks::Tasks;
use crate::store::disk::Folder;
use crate::store::{KeyRange, Log, Row, State, StoreError, WriteBatch};

#[derive(Clone)]
pub(crate) struct Stores {
    pub log: Arc<dyn Log>,
    pub state: Arc<dyn State>,
    pub location: Location,
}

/// Where the stores are.
#[derive(Clone)]
pub(crate) enum Location {
    Memory,
    Folder(Arc<Folder>),
    /// Other nodes may write to it too. The keyring is kept for backups.
    Database {
        keyring: Vec<u8>,
    },
}

pub(crate) struct Services {
    /// These are taken on closing, so that the folder is unlocked even if handles to the bus remain.
    pub stores: RwLock<Option<Stores>>,
    /// Whether other nodes use the stores too.
    pub is_shared: bool,
    /// Seals what belongs to no one topic.
    pub root: Sealer,
    pub clock: Clock,
    pub budget: Budget,
    pub cache: BatchCache,
    pub space: Space,
    pub spill: Spill,
    pub tasks: Arc<Tasks>,
}

impl Services {
    pub fn with_stores<T>(&self, look: impl FnOnce(&Stores) -> T) -> Result<T> {
        self.stores.read().as_ref().map(look).ok_or_else(|| self.tasks.stop_error())
    }

    pub fn log(&self) -> Result<Arc<dyn Log>> {
        self.with_stores(|stores| Arc::clone(&stores.log))
    }

    pub fn state(&self) -> Result<Arc<dyn State>> {
        self.with_stores(|stores| Arc::clone(&stores.state))
    }

    /// The data folder, if the stores are in one and are still open.
    pub fn folder(&self) -> Option<Arc<Folder>> {
        match &self.stores.read().as_ref()?.location {
            Location::Folder(folder) => Some(Arc::clone(folder)),
            Location::Memory | Location::Database { .. } => None,
        }
    }

    /// The free space on the disk that holds the stores, if one does.
    pub fn free_bytes(&self) -> Result<Option<u64>> {
        Ok(self.folder().map(|folder| folder.free_bytes()).transpose()?)
    }

    /// `None` if the stores are not on a disk of this machine's.
    pub fn measure_space(&self) -> Result<Option<FreeSpace>> {
        Ok(self.folder().map(|folder| self.space.measure(&folder)).transpose()?)
    }

    /// Fills the reserve as far as there is room. If that fails, the next call tries again.
    pub async fn keep_reserve(&self, log_bytes: u64) {
        if let Some(folder) = self.folder() {
            self.space.keep_reserve(folder, log_bytes).await;
        }
    }

    pub async fn commit(&self, batch: WriteBatch) -> Result<()> {
        match self.state()?.commit(batch).await {
            // The store's own thread has panicked, so no later commit can work either.
            Err(error @ StoreError::Stopped) => {
                Err(self.tasks.fail(format_args!("changes cannot be stored: {error}")))
            }
            outcome => Ok(outcome?),
        }
    }

    pub async fn get(&self, keys: Vec<Vec<u8>>) -> Result<Vec<Option<Bytes>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.state()?.get(keys).await?)
    }

    pub async fn get_one(&self, key: impl Into<Vec<u8>>) -> Result<Option<Bytes>> {
        Ok(self.get(vec![key.into()]).await?.pop().flatten())
    }

    /// Reads the next entries of a range, and moves its start past them.
    pub async fn scan(&self, keys: &mut KeyRange, limit: usize) -> Result<Vec<Row>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let entries = self.state()?.scan(keys.clone(), limit).await?;
        keys.start = match entries.last() {
            Some((last, _)) if entries.len() == limit => [last, &[0][..]].concat(),
            _ => keys.end.clone(),
        };
        Ok(entries)
    }

    /// Visits every entry of a range, holding few in memory at once.
    pub async fn scan_all(
        &self,
        mut keys: KeyRange,
        mut visit: impl FnMut(&[u8], Bytes) -> Result<()>,
    ) -> Result<()> {
        while !keys.is_empty() {
            for (key, value) in self.scan(&mut keys, 256).await? {
                visit(&key, value)?;
            }
        }
        Ok(())
    }
}
