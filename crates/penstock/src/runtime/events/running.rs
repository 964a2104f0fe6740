//! The events of bulk actions that are under way on this node.
//!
//! Such an event is stored with each step of its action, marked `in_progress`. One that is so marked
//! and that no node is running was cut short.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::api::Event;

#[derive(Clone, Default)]
pub(crate) struct Running(Arc<Mutex<HashSet<String>>>);

/// An action's event, and how many messages the action has changed. Dropping this ends the action.
pub(crate) struct ActionEvent {
    event: Event,
    count: u64,
    running: Running,
}

impl Running {
    /// The event must be stamped.
    pub(super) fn begin(&self, mut event: Event) -> ActionEvent {
        event.detail["in_progress"] = true.into();
        self.0.lock().insert(event.id.clone());
        ActionEvent { event, count: 0, running: self.clone() }
    }

    pub fn ids(&self) -> Vec<String> {
        self.0.lock().iter().cloned().collect()
    }
}

impl ActionEvent {
    pub fn add(&mut self, changed: u64) {
        self.count += changed;
    }

    /// The event for the next step to store, with the changes of that step added to its `count`.
    pub fn so_far(&self) -> Event {
        let mut event = self.event.clone();
        event.detail["count"] = self.count.into();
        event
    }

    /// The event's last form; `None` if nothing was changed.
    pub fn finished(&self) -> Option<Event> {
        let mut event = self.so_far();
        event.detail["in_progress"] = false.into();
        (self.count > 0).then_some(event)
    }
}

impl Drop for ActionEvent {
    fn drop(&mut self) {
        self.running.0.lock().remove(&self.event.id);
    }
}

/// An event [so far](ActionEvent::so_far), with some more changes; `None` if there are none.
pub(crate) fn with_more(event: &Event, changed: u64) -> Option<Event> {
    let mut event = (changed > 0).then(|| event.clone())?;
    event.detail["count"] = (event.detail["count"].as_u64().unwrap_or(0) + changed).into();
    Some(event)
}
