//! The thread that commits. Batches that arrive during one sync share the next.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::thread;

use tokio::sync::oneshot;

use super::Shared;
use super::layer::Layer;
use crate::store::disk::Tuning;
use crate::store::disk::journal::{Journal, Wipe};
use crate::store::disk::threads::JoinOnDrop;
use crate::store::rules::Fences;
use crate::store::{StoreError, StoreResult, WriteBatch};

/// A group takes no more batches once it has this many bytes.
const GROUP_BYTES: usize = 512 << 10;

type Reply = oneshot::Sender<StoreResult<()>>;

pub(super) enum Request {
    Commit(Commit),
    /// Ends the cycle early if it has deleted anything, since only a fold frees that space.
    FoldDeletes(Reply),
    /// The reply says whether the wipe is over.
    Wipe(Wipe, oneshot::Sender<StoreResult<bool>>),
}

pub(super) struct Commit {
    pub batch: WriteBatch,
    pub encoded: Vec<u8>,
    pub reply: Reply,
}

pub(super) struct Writer {
    shared: Arc<Shared>,
    journal: Journal,
    tuning: Tuning,
    fences: Fences,
    folding: Option<JoinOnDrop>,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, journal: Journal, tuning: Tuning) -> Writer {
        Writer { shared, journal, tuning, fences: Fences::default(), folding: None }
    }

    pub fn run(mut self, queue: &Receiver<Request>) {
        self.start_fold();
        while let Ok(first) = queue.recv() {
            let (mut group, mut bytes) = (Vec::new(), 0);
            for request in [first].into_iter().chain(queue.try_iter()) {
                let commit = match request {
                    Request::Commit(commit) => commit,
                    Request::FoldDeletes(reply) => {
                        let _ = reply.send(self.fold_deletes());
                        continue;
                    }
                    Request::Wipe(step, reply) => {
                        let _ = reply.send(self.wipe(step));
                        continue;
                    }
                };
                if let Err(error) = self.fences.check(&commit.batch.fences) {
                    let _ = commit.reply.send(Err(error));
                    continue;
                }
                self.fences.raise(&commit.batch.fences);
                bytes += commit.encoded.len();
                group.push(commit);
                if bytes >= GROUP_BYTES {
                    break;
                }
            }
            self.commit(group);
        }
    }

    fn fold_deletes(&mut self) -> StoreResult<()> {
        if self.shared.is_folding.load(Relaxed) {
            return Ok(());
        }
        let (has_deletes, is_behind) = {
            let layers = self.shared.layers.read();
            (!layers.active.hidden.is_empty(), layers.frozen.is_some())
        };
        // A turn would first make a fold that has failed, and commits would wait for that.
        if has_deletes && !is_behind {
            self.turn()?;
        } else {
            self.start_fold();
        }
        if self.tuning.fold_in_background { Ok(()) } else { self.shared.fold() }
    }

    fn wipe(&mut self, step: Wipe) -> StoreResult<bool> {
        if step == Wipe::Begin {
            self.journal.begin_wiping();
        }
        if self.journal.is_wiping() && !self.shared.is_folding.load(Relaxed) {
            self.turn()?;
        }
        Ok(!self.journal.is_wiping())
    }

    fn commit(&mut self, mut group: Vec<Commit>) {
        let outcome = self.write(&group);
        match outcome {
            Ok(()) => {
                let active = &mut self.shared.layers.write().active;
                let writes = group.iter_mut().flat_map(|commit| commit.batch.writes.drain(..));
                writes.for_each(|write| active.apply(write));
            }
            // A large batch must not take down the small ones that still fit.
            Err(StoreError::Full { .. } | StoreError::TooLarge { .. }) if group.len() > 1 => {
                return group.into_iter().for_each(|commit| self.commit(vec![commit]));
            }
            Err(_) => {}
        }
        for commit in group {
            let _ = commit.reply.send(outcome.clone());
        }
    }

    fn write(&mut self, group: &[Commit]) -> StoreResult<()> {
        let body: Vec<&[u8]> = group.iter().map(|commit| &commit.encoded[..]).collect();
        let body_len = body.iter().map(|part| part.len() as u64).sum();
        if body_len == 0 {
            return Ok(());
        }
        if !self.journal.has_room(body_len) {
            self.turn()?;
        }
        self.journal.append(&body)?;
        self.shared.is_half_full.store(self.journal.is_half_full(), Relaxed);
        Ok(())
    }

    fn turn(&mut self) -> StoreResult<()> {
        // Waits for the fold in progress, and tries again if it failed.
        self.folding = None;
        self.shared.fold()?;
        let next = Layer::new(self.journal.turn()?);
        {
            let mut layers = self.shared.layers.write();
            layers.frozen = Some(Arc::new(std::mem::replace(&mut layers.active, next)));
        }
        self.start_fold();
        Ok(())
    }

    /// Whatever goes wrong here, the next turn makes the fold itself and reports the error.
    fn start_fold(&mut self) {
        if !self.tuning.fold_in_background || self.shared.layers.read().frozen.is_none() {
            return;
        }
        let shared = self.shared.clone();
        shared.is_folding.store(true, Relaxed);
        let thread = thread::Builder::new().name("penstock-fold".into()).spawn(move || {
            if let Err(error) = shared.fold() {
                tracing::warn!(%error, "cannot fold the state journal yet; it will be tried again");
            }
            shared.is_folding.store(false, Relaxed);
        });
        if thread.is_err() {
            self.shared.is_folding.store(false, Relaxed);
        }
        self.folding = Some(JoinOnDrop(thread.ok()));
    }
}

impl Shared {
    /// Moves the frozen layer, if there is one, into the tree.
    fn fold(&self) -> StoreResult<()> {
        let Some(frozen) = self.layers.read().frozen.clone() else { return Ok(()) };
        self.tree.fold(&frozen)?;
        self.layers.write().frozen = None;
        Ok(())
    }
}
