//! The state store on disk.
//!
//! A commit is one frame in a journal, and is then applied to a layer in memory. When the journal
//! fills, its layer is frozen and *folded* into a B-tree in the background, while the other journal
//! and a new layer take over. Reads look through the layers, newest first, and then the tree.

mod commits;
mod layer;
mod pages;
mod read;
mod shrink;
mod snapshot;
mod survey;
mod tree;
mod writer;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::RwLock;
use tokio::sync::oneshot;

use self::layer::Layers;
use self::snapshot::DiskSnapshot;
pub(crate) use self::survey::StateSurvey;
use self::tree::Tree;
use self::writer::{Commit, Request, Writer};
use super::dir::{Dir, io_error};
use super::journal::{self, Journal};
use super::threads::JoinOnDrop;
use super::{Tuning, blocking};
use crate::store::files::LockGuard;
use crate::store::{KeyRange, Snapshot, State, StoreError, StoreResult, WriteBatch};

pub(crate) struct DiskState {
    // Dropped first, which tells the writer to stop.
    requests: mpsc::Sender<Request>,
    _writer: JoinOnDrop,
    shared: Arc<Shared>,
}

struct Shared {
    layers: RwLock<Layers>,
    tree: Tree,
    /// While both of these hold, the journal may fill up before it can turn, and stop every commit.
    is_folding: AtomicBool,
    is_half_full: AtomicBool,
    shrink_bytes: u64,
    _lock: Arc<LockGuard>,
}

impl DiskState {
    pub(super) fn create(dir: &Dir, tuning: Tuning) -> StoreResult<()> {
        Tree::create(dir)?;
        Journal::create(dir, tuning.journal_bytes)?;
        dir.sync()
    }

    pub(super) fn open(dir: Dir, tuning: Tuning, lock: Arc<LockGuard>) -> StoreResult<DiskState> {
        let tree = Tree::open(&dir)?;
        dir.sync()?;
        let (journal, layers) = commits::recover(&dir, tuning.journal_bytes, tree.folded()?)?;
        let shared = Arc::new(Shared {
            layers: RwLock::new(layers),
            tree,
            is_folding: AtomicBool::new(false),
            is_half_full: AtomicBool::new(false),
            shrink_bytes: tuning.shrink_bytes,
            _lock: lock,
        });
        let writer = Writer::new(shared.clone(), journal, tuning);
        let (requests, queue) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("penstock-state".into())
            .spawn(move || writer.run(&queue))
            .map_err(|error| io_error("start a thread to write", &dir.path, error))?;
        Ok(DiskState { requests, _writer: JoinOnDrop(Some(thread)), shared })
    }

    async fn shrink(&self) -> StoreResult<()> {
        loop {
            let shared = self.shared.clone();
            if !blocking(move || shared.tree.shrink_some(shared.shrink_bytes)).await? {
                return Ok(());
            }
        }
    }
}

#[async_trait]
impl State for DiskState {
    async fn commit(&self, batch: WriteBatch) -> StoreResult<()> {
        let (reply, outcome) = oneshot::channel();
        let encoded = commits::encode(&batch.writes);
        self.requests
            .send(Request::Commit(Commit { batch, encoded, reply }))
            .map_err(|_| StoreError::Stopped)?;
        outcome.await.unwrap_or(Err(StoreError::Stopped))
    }

    async fn get(&self, keys: Vec<Vec<u8>>) -> StoreResult<Vec<Option<Bytes>>> {
        let shared = self.shared.clone();
        blocking(move || shared.get(&keys)).await
    }

    async fn scan(&self, keys: KeyRange, limit: usize) -> StoreResult<Vec<(Vec<u8>, Bytes)>> {
        if keys.is_empty() || limit == 0 {
            return Ok(Vec::new());
        }
        let shared = self.shared.clone();
        blocking(move || shared.scan(&keys, limit)).await
    }

    async fn snapshot(&self) -> StoreResult<Box<dyn Snapshot>> {
        let shared = self.shared.clone();
        Ok(Box::new(blocking(move || DiskSnapshot::take(shared)).await?))
    }

    async fn until_calm(&self) {
        while self.shared.is_folding.load(Relaxed) && self.shared.is_half_full.load(Relaxed) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    async fn tidy(&self) -> StoreResult<()> {
        let (reply, outcome) = oneshot::channel();
        self.requests.send(Request::FoldDeletes(reply)).map_err(|_| StoreError::Stopped)?;
        outcome.await.unwrap_or(Err(StoreError::Stopped))?;
        self.shrink().await
    }

    async fn scrub(&self) -> StoreResult<bool> {
        let ask = |step| async move {
            let (reply, outcome) = oneshot::channel();
            self.requests.send(Request::Wipe(step, reply)).map_err(|_| StoreError::Stopped)?;
            outcome.await.unwrap_or(Err(StoreError::Stopped))
        };
        // A journal is reused only once it is folded, so the tree then has every earlier delete.
        if !journal::wipe(ask).await? {
            return Ok(false);
        }
        let shared = self.shared.clone();
        let copies = blocking(move || shared.tree.begin_fresh_copy()).await?;
        self.shrink().await?;
        let shared = self.shared.clone();
        blocking(move || Ok(shared.tree.writing.lock().copies > copies)).await
    }
}
