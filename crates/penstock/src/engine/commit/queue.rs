//! What waits to be stored, and whether storing works.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::api::{Error, Result};
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;

use crate::engine::partition::Partition;
use crate::engine::services::{Services, closed, share_thread};

/// How long changes that nobody waits for may go unstored. Stats lag by this much.
const SOON: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    Soon,
    Now,
}

#[derive(Default)]
pub(crate) struct CommitQueue {
    waiting: Mutex<Waiting>,
    wake: Notify,
    failure: watch::Sender<Option<Error>>,
}

#[derive(Default)]
struct Waiting {
    urgent: Work,
    /// Whether something other than a partition has writes to add.
    requested: bool,
    unhurried: Vec<Weak<Partition>>,
    unhurried_due: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Work {
    pub partitions: Vec<Weak<Partition>>,
    /// Partitions that have closed. Nothing else keeps them until their last changes are stored.
    pub closed: Vec<Arc<Partition>>,
    pub flushed: Vec<oneshot::Sender<()>>,
}

impl CommitQueue {
    pub fn enlist(&self, partition: Weak<Partition>, urgency: Urgency) {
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

    /// Asks for a write soon, whether or not a partition has changes.
    pub fn request(&self) {
        self.waiting.lock().requested = true;
        self.wake.notify_one();
    }

    pub fn enlist_last(&self, partition: Arc<Partition>) {
        self.waiting.lock().urgent.closed.push(partition);
        self.request();
    }

    /// Drops all that waits, and fails every flush until `resume`. No commit task is running.
    pub fn abandon(&self, cause: &Error) {
        self.failure.send_replace(Some(cause.clone()));
        let dropped = std::mem::take(&mut *self.waiting.lock());
        dropped.urgent.closed.iter().for_each(|partition| partition.discard());
    }

    pub(super) async fn next(&self) -> Work {
        loop {
            let due = {
                let waiting = &mut *self.waiting.lock();
                let is_due = waiting.unhurried_due.is_some_and(|due| due <= Instant::now());
                if is_due || !waiting.urgent.flushed.is_empty() {
                    waiting.urgent.partitions.append(&mut waiting.unhurried);
                    waiting.unhurried_due = None;
                }
                let Work { partitions, flushed, .. } = &waiting.urgent;
                if std::mem::take(&mut waiting.requested)
                    || !partitions.is_empty()
                    || !flushed.is_empty()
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

    pub fn resume(&self) {
        self.failure.send_replace(None);
    }

    pub(super) fn set_health(&self, failure: Option<&Error>) {
        self.failure.send_if_modified(|current| {
            match (&current, failure) {
                (None, None) => return false,
                (None, Some(error)) => {
                    tracing::error!("cannot store acks, and will keep trying: {error}")
                }
                (Some(_), None) => tracing::info!("acks are being stored again"),
                (Some(_), Some(_)) => {}
            }
            *current = failure.cloned();
            true
        });
    }

    pub fn health(&self) -> Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    /// Returns once storing is failing, with the cause.
    pub async fn failure(&self) -> Error {
        let mut failure = self.failure.subscribe();
        let error = failure.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        error.unwrap_or_else(closed)
    }
}

impl Services {
    /// Waits until every change made so far is on disk.
    pub async fn flush(&self) -> Result<()> {
        share_thread().await;
        self.commits.health()?;
        let (flushed, done) = oneshot::channel();
        self.commits.waiting.lock().urgent.flushed.push(flushed);
        self.commits.wake.notify_one();
        tokio::select! {
            biased;
            done = done => done.map_err(|_| closed()),
            error = self.commits.failure() => Err(error),
            () = self.stopped.cancelled() => Err(closed()),
        }
    }
}
