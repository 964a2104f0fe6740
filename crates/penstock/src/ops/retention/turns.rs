//! A log takes one trim or rewrite at a time, so retention and erases take turns at each topic.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::store::TopicId;

/// It has a lock only for the topics whose turns are held or awaited.
#[derive(Default)]
pub(crate) struct LogTurns(parking_lot::Mutex<HashMap<TopicId, Weak<Mutex<()>>>>);

impl LogTurns {
    pub async fn take(&self, topic: TopicId) -> OwnedMutexGuard<()> {
        self.lock_of(topic).lock_owned().await
    }

    pub fn try_take(&self, topic: TopicId) -> Option<OwnedMutexGuard<()>> {
        self.lock_of(topic).try_lock_owned().ok()
    }

    fn lock_of(&self, topic: TopicId) -> Arc<Mutex<()>> {
        let locks = &mut *self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(&topic).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(topic, Arc::downgrade(&lock));
        lock
    }
}
