//! The shared log: one file and one sync for the small appends of many topics.
//!
//! A record that is here counts as stored, and is read from here. It is *flushed* to its topic's
//! segment with that topic's next large append, or before its cycle of the journal is reused. So a
//! segment still gets one frame for each sync. A lone topic does not use the shared log at all.

mod entry;
mod survey;
mod writer;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::entry::Entry;
pub(crate) use self::survey::SharedSurvey;
use self::writer::{Request, Task, Writer};
use super::Shared;
use super::topic::Topic;
use crate::store::disk::dir::{Dir, io_error};
use crate::store::disk::journal;
use crate::store::disk::threads::JoinOnDrop;
use crate::store::{Record, StoreError, StoreResult, TopicId};

/// Its directory, among those of the topics. It is made when two topics are first written at once.
const DIR: &str = "shared";
/// An empty file beside that directory, so that its loss is noticed.
const MARK: &str = "has-shared";
/// Appends go on sharing for this long after two have last met.
const CROWDED_MS: u64 = 200;

/// Whether the shared log has been made.
fn exists(logs: &Dir) -> StoreResult<bool> {
    let is_there = logs.child(DIR).list()?.is_some();
    if !is_there && logs.read(MARK)?.is_some() {
        return Err(logs.missing(DIR));
    }
    Ok(is_there)
}

pub(super) struct SharedLog {
    // Dropped first, which tells the writer to stop.
    requests: mpsc::Sender<Request>,
    /// The writer, until its thread is started.
    unstarted: Mutex<Option<(Writer, mpsc::Receiver<Request>)>>,
    thread: Mutex<JoinOnDrop>,
    small_appends: AtomicUsize,
    opened: Instant,
    crowded_until_ms: AtomicU64,
}

/// Counts a small append for as long as it lasts.
pub(super) struct SmallAppend<'a> {
    log: &'a SharedLog,
    /// Whether other topics are being written too.
    pub is_crowded: bool,
}

impl Drop for SmallAppend<'_> {
    fn drop(&mut self) {
        self.log.small_appends.fetch_sub(1, Relaxed);
    }
}

impl SharedLog {
    /// Gives the topics the records that their segments do not have yet.
    pub fn open(
        logs: &Dir,
        topics: &BTreeMap<TopicId, Arc<Topic>>,
        shared: &Arc<Shared>,
    ) -> StoreResult<Self> {
        let writer = Writer::recover(logs.without_reserve(), topics, Arc::clone(shared))?;
        let (requests, queue) = mpsc::channel();
        Ok(Self {
            requests,
            unstarted: Mutex::new(Some((writer, queue))),
            thread: Mutex::default(),
            small_appends: AtomicUsize::new(0),
            opened: Instant::now(),
            crowded_until_ms: AtomicU64::new(0),
        })
    }

    pub fn begin_small_append(&self) -> SmallAppend<'_> {
        let now_ms = self.opened.elapsed().as_millis() as u64;
        if self.small_appends.fetch_add(1, Relaxed) > 0 {
            self.crowded_until_ms.store(now_ms + CROWDED_MS, Relaxed);
        }
        SmallAppend { log: self, is_crowded: now_ms < self.crowded_until_ms.load(Relaxed) }
    }

    /// Returns false, having stored nothing, if it has no room just now.
    pub async fn append(&self, topic: &Arc<Topic>, records: &[Record]) -> StoreResult<bool> {
        let (entry, bytes) = Entry::of(topic.id, records);
        self.ask(Task::Append { topic: Arc::clone(topic), entry, bytes }).await
    }

    /// Makes sure that no append which has failed here can come back in a recovery.
    pub async fn disown_failures(&self) -> StoreResult<()> {
        self.ask(Task::DisownFailures).await.map(drop)
    }

    /// Makes sure that a new topic is not given the records of an earlier one with the same id.
    pub async fn forget(&self, topic: TopicId) -> StoreResult<()> {
        if self.unstarted.lock().as_ref().is_some_and(|(writer, _)| !writer.mentions(topic)) {
            return Ok(());
        }
        self.ask(Task::Forget(topic)).await.map(drop)
    }

    /// Flushes all that it holds, and wipes its files. Returns false if a flush takes too long.
    pub async fn wipe(&self) -> StoreResult<bool> {
        if self.unstarted.lock().as_ref().is_some_and(|(writer, _)| !writer.has_files()) {
            return Ok(true);
        }
        journal::wipe(|step| self.ask(Task::Wipe(step))).await
    }

    fn start(&self) -> StoreResult<()> {
        let mut unstarted = self.unstarted.lock();
        if unstarted.is_some() {
            // The writer is handed over last, so that it outlives a failure to start the thread.
            let (hand_over, handed) = mpsc::channel::<(Writer, mpsc::Receiver<Request>)>();
            let run = move || handed.recv().map_or((), |(writer, queue)| writer.run(&queue));
            let started = std::thread::Builder::new().name("penstock-log".into()).spawn(run);
            let started =
                started.map_err(|it| io_error("start a thread to write", DIR.as_ref(), it));
            self.thread.lock().0 = Some(started?);
            unstarted.take().into_iter().for_each(|it| _ = hand_over.send(it));
        }
        Ok(())
    }

    async fn ask(&self, task: Task) -> StoreResult<bool> {
        self.start()?;
        let (reply, outcome) = oneshot::channel();
        self.requests.send(Request { task, reply }).map_err(|_| StoreError::Stopped)?;
        outcome.await.unwrap_or(Err(StoreError::Stopped))
    }
}
