//! What every part of the engine shares: the stores, the clock, memory and background tasks.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;
use penstock_core::api::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::budget::Budget;
use super::cache::BatchCache;
use super::commit::CommitQueue;
use super::events::Events;

use super::pressure::PressureWatch;
use crate::clock::Clock;
use crate::scratch::Scratch;
use crate::seal::Sealer;
use crate::store::disk::Folder;
use crate::store::{KeyRange, Log, State, StoreError, WriteBatch};

#[derive(Clone)]
pub(crate) struct Stores {
    pub log: Arc<dyn Log>,
    pub state: Arc<dyn State>,
    /// The data folder, if the stores are in one.
    pub folder: Option<Arc<Folder>>,
}

pub(crate) struct Services {
    /// Taken on closing, so that the folder is unlocked even if handles to the bus remain.
    pub stores: RwLock<Option<Stores>>,
    /// Whether other nodes use the stores too.
    pub is_shared: bool,
    /// Seals what belongs to no one topic.
    pub root: Sealer,
    pub clock: Arc<Clock>,
    pub events: Events,
    pub budget: Budget,
    pub cache: BatchCache,
    pub scratch: Scratch,
    pub commits: Arc<CommitQueue>,
    pub pressure: PressureWatch,
    pub tasks: TaskTracker,
    /// Long polls return, and nothing more is leased.
    pub draining: CancellationToken,
    /// Background tasks end.
    pub stopped: CancellationToken,
}

pub(crate) fn closed() -> Error {
    Error::unavailable("the bus is shutting down")
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let full = matches!(error, StoreError::Full { .. });
        Self::new(
            if full { ErrorKind::DiskFull } else { ErrorKind::Unavailable },
            error.to_string(),
        )
    }
}

impl Services {
    pub fn log(&self) -> Result<Arc<dyn Log>> {
        self.stores.read().as_ref().map(|stores| Arc::clone(&stores.log)).ok_or_else(closed)
    }

    pub fn state(&self) -> Result<Arc<dyn State>> {
        self.stores.read().as_ref().map(|stores| Arc::clone(&stores.state)).ok_or_else(closed)
    }

    /// The free space on the disk that holds the stores, if one does.
    pub fn free_bytes(&self) -> Result<Option<u64>> {
        let folder = self.stores.read().as_ref().and_then(|stores| stores.folder.clone());
        Ok(folder.map(|folder| folder.free_bytes()).transpose()?)
    }

    pub async fn commit(&self, batch: WriteBatch) -> Result<()> {
        Ok(self.state()?.commit(batch).await?)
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
    pub async fn scan(&self, keys: &mut KeyRange, limit: usize) -> Result<Vec<(Vec<u8>, Bytes)>> {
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

    /// Runs a task until the bus stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_until(&self.stopped, task);
    }

    /// The same, with a token that is cancelled by then.
    pub fn spawn_until(
        &self,
        stop: &CancellationToken,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> JoinHandle<Option<()>> {
        self.tasks.spawn(stop.clone().run_until_cancelled_owned(task))
    }
}

pub(crate) fn malformed(what: &str) -> Error {
    Error::unavailable(format!("a stored {what} is malformed"))
}

/// Compact records, for those that are many. Their fields are stored by position.
pub(crate) fn pack(record: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(record).expect("plain data always encodes")
}

pub(crate) fn unpack<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| malformed(what))
}

impl Sealer {
    /// Stores a record as JSON, which lets later versions add fields.
    pub fn put_json(&self, batch: &mut WriteBatch, key: Vec<u8>, record: &impl Serialize) {
        let json = serde_json::to_vec(record).expect("plain data always encodes");
        let sealed = self.seal(&key, &json);
        batch.put(key, sealed);
    }

    pub fn open_json<T: DeserializeOwned>(
        &self,
        what: &str,
        key: &[u8],
        value: Bytes,
    ) -> Result<T> {
        let json = self.open(key, value).map_err(|error| error.at(what))?;
        serde_json::from_slice(&json).map_err(|_| malformed(what))
    }
}

/// Begins a call that may return without ever waiting. A caller that repeats it in a loop would
/// otherwise keep its thread from the very tasks that it is waiting for.
pub(crate) async fn share_thread() {
    tokio::task::consume_budget().await;
}
