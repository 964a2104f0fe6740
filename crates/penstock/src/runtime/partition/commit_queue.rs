//! The partitions that wait for the commit task, and whether storing works.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;

use super::Partition;
use super::expiry::ExpiryQueue;
use crate::base::error::{Error, Result};
use crate::base::tasks::{Tasks, share_thread};

/// How long changes that nobody waits for may go unstored. Stats lag by this much.
const SOON: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    Soon,
    Now,
}

pub(crate) struct CommitQueue {
    tasks: Arc<Tasks>,
    /// Dead letters that can wait join the commits from here, a few at a time.
    pub expiry: ExpiryQueue,
    waiting: Mutex<Waiting>,
    wake: Notify,
    /// Why storing fails just now, if it does.
    failure: watch::Sender<Option<Error>>,
}

#[derive(Default)]
struct Waiting {
    urgent: CommitWork,
    /// Whether something other than a partition has writes to add.
    requested: bool,
    unhurried: Vec<Weak<Partition>>,
    unhurried_due: Option<Instant>,
}

/// What one commit is for.
#[derive(Default)]
pub(crate) struct CommitWork {
    pub partitions: Vec<Weak<Partition>>,
    /// Partitions that have closed. Nothing else keeps them until their last changes are stored.
    pub closed: Vec<Arc<Partition>>,
    pub flushes: Vec<oneshot::Sender<()>>,
}

impl CommitQueue {
    pub fn new(tasks: Arc<Tasks>) -> Self {
        Self {
            tasks,
            expiry: ExpiryQueue::default(),
            waiting: Mutex::default(),
            wake: Notify::new(),
            failure: watch::Sender::default(),
        }
    }

    pub(super) fn add(&self, partition: Weak<Partition>, urgency: Urgency) {
        let mut waiting = self.waiting.lock();
        if urgency == Urgency::Now {
            waiting.urgent.partitions.push(partition);
            return self.wake.notify_one();
        }
        waiting.unhurried.push(partition);
        if waiting.unhurried_due.is_none() {
            waiting.unhurried_due = Some(Instant::now() + SOON);
            self.wake.notify_one();
        }
    }

    pub(super) fn add_closed(&self, partition: Arc<Partition>) {
        self.waiting.lock().urgent.closed.push(partition);
        self.request();
    }

    /// Asks for a commit, whether or not a partition has changes.
    pub fn request(&self) {
        self.waiting.lock().requested = true;
        self.wake.notify_one();
    }

    /// Waits until every change that this node has made so far is on disk.
    pub async fn flush(&self) -> Result<()> {
        share_thread().await;
        self.health()?;
        let (flush, flushed) = oneshot::channel();
        self.waiting.lock().urgent.flushes.push(flush);
        self.wake.notify_one();
        tokio::select! {
            biased;
            flushed = flushed => flushed.map_err(|_| self.health().err().unwrap_or(Error::Closed)),
            error = self.until_failing() => Err(error),
        }
    }

    /// Waits until there is something to commit. Only the commit task calls this.
    pub async fn next(&self) -> CommitWork {
        loop {
            let due = {
                let waiting = &mut *self.waiting.lock();
                let is_due = waiting.unhurried_due.is_some_and(|due| due <= Instant::now());
                if is_due || !waiting.urgent.flushes.is_empty() {
                    waiting.urgent.partitions.append(&mut waiting.unhurried);
                    waiting.unhurried_due = None;
                }
                let CommitWork { partitions, flushes, .. } = &waiting.urgent;
                if std::mem::take(&mut waiting.requested)
                    || !partitions.is_empty()
                    || !flushes.is_empty()
                {
                    return std::mem::take(&mut waiting.urgent);
                }
                waiting.unhurried_due
            };
            match due {
                Some(due) => drop(tokio::time::timeout_at(due, self.wake.notified()).await),
                None => self.wake.notified().await,
            }
        }
    }

    /// Drops all that waits, and fails every flush until `resume`. No commit task is running.
    pub fn abandon(&self, cause: Error) {
        self.failure.send_replace(Some(cause));
        let dropped = std::mem::take(&mut *self.waiting.lock());
        dropped.urgent.closed.iter().for_each(|partition| partition.discard());
    }

    pub fn resume(&self) {
        self.failure.send_replace(None);
    }

    /// Takes in the outcome of the commit task's latest try.
    pub fn set_health(&self, failure: Option<Error>) {
        self.failure.send_if_modified(|current| {
            match (&current, &failure) {
                (None, None) => return false,
                (None, Some(error)) => {
                    tracing::error!("cannot store acks, and will keep trying: {error}")
                }
                (Some(_), None) => tracing::info!("acks are being stored again"),
                (Some(_), Some(_)) => {}
            }
            *current = failure;
            true
        });
    }

    pub fn health(&self) -> Result<()> {
        self.tasks.ensure_not_failed()?;
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    /// Waits until storing fails or the bus stops, and returns the cause.
    pub async fn until_failing(&self) -> Error {
        let mut failures = self.failure.subscribe();
        let failing = async { failures.wait_for(Option::is_some).await.ok()?.clone() };
        tokio::select! {
            biased;
            Some(error) = failing => error,
            error = self.tasks.until_stopped() => error,
        }
    }
}
