//! Which subscriptions have notices that are stored and not yet posted.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Outboxes {
    /// This has each subscription that has new notices or a task, by name.
    by_name: Mutex<HashMap<String, Outbox>>,
    wake: Notify,
}

#[derive(Default)]
struct Outbox {
    has_new: bool,
    has_task: bool,
}

impl Outboxes {
    /// Says that these subscriptions' notices are now stored.
    pub fn announce(&self, subscriptions: impl IntoIterator<Item = String>) {
        for name in subscriptions {
            self.by_name.lock().entry(name).or_default().has_new = true;
            self.wake.notify_one();
        }
    }

    pub async fn until_announced(&self) {
        self.wake.notified().await;
    }

    /// Returns the subscriptions that have no task yet. The caller must give each one.
    pub fn claim_unserved(&self) -> Vec<String> {
        let mut unserved = Vec::new();
        for (name, outbox) in self.by_name.lock().iter_mut() {
            if !std::mem::replace(&mut outbox.has_task, true) {
                unserved.push(name.clone());
            }
        }
        unserved
    }

    /// Whether a subscription's task has more to do. If not, the task must end.
    pub fn take_new(&self, name: &str) -> bool {
        let mut by_name = self.by_name.lock();
        let has_new = by_name.get_mut(name).is_some_and(|it| std::mem::take(&mut it.has_new));
        if !has_new {
            by_name.remove(name);
        }
        has_new
    }

    /// Forgets every subscription, and returns their names.
    pub fn take_all(&self) -> Vec<String> {
        self.by_name.lock().drain().map(|(name, _)| name).collect()
    }
}
