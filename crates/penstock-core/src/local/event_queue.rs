//! One FIFO, filtered by event type.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::QueueError;
use crate::limits::quote;
use crate::routing::EventTypes;

/// One queue of messages, from which each subscriber processes those of its event types that are
/// sent while it is subscribed.
///
/// ```
/// # use penstock_core::local::EventQueue;
/// let mut queue = EventQueue::new();
/// queue.add_subscriber("ledger", &["ORDER", "PAYMENT"])?;
/// queue.add_paced_subscriber("mailer", &["ORDER"])?;
///
/// queue.send_message("ORDER", "order 7");
/// assert_eq!(queue.count_processed_messages("ledger"), 1);
/// assert_eq!(queue.count_processed_messages("mailer"), 0);
/// assert_eq!(queue.poll("mailer").unwrap().message(), "order 7");
/// # Ok::<(), penstock_core::local::QueueError>(())
/// ```
#[derive(Default)]
pub struct EventQueue {
    /// Every id ever added, with its index in `counts`.
    ids: HashMap<String, SubscriberIndex>,
    counts: Vec<u64>,
    subscriptions: BTreeMap<SubscriberIndex, Subscription>,
    /// The messages that a paced subscriber has yet to read, by position.
    unread: BTreeMap<u64, Unread>,
    next_position: u64,
}

type SubscriberIndex = usize;
type Callback = Box<dyn FnMut(&str, &str) + Send>;

struct Subscription {
    types: EventTypes,
    mode: Mode,
}

enum Mode {
    AtOnce(Callback),
    /// It has nothing to read before this position.
    Paced {
        position: u64,
    },
}

struct Unread {
    event: Event,
    /// Fixed when it is sent, so that a later change of types neither adds nor loses a message.
    readers: BTreeSet<SubscriberIndex>,
}

/// A message that a paced subscriber has read. Clones share the text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    event_type: Arc<str>,
    message: Arc<str>,
}

impl Event {
    /// The event type that it was sent with.
    pub fn event_type(&self) -> &str {
        &self.event_type
    }

    /// Its text.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl EventQueue {
    /// A queue with no subscribers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a subscriber that processes each message of these types as it is sent. An empty list
    /// matches nothing. Adding an id again replaces its types and keeps its count.
    ///
    /// # Errors
    /// [`QueueError::InvalidArgument`] for a blank id.
    pub fn add_subscriber(&mut self, id: &str, event_types: &[&str]) -> Result<(), QueueError> {
        self.add_callback_subscriber(id, event_types, |_, _| {})
    }

    /// Like [`add_subscriber`](Self::add_subscriber), and calls `callback` with each event type and
    /// message. A call that panics is not counted or repeated, and the other subscribers go on.
    ///
    /// If the id was a paced subscriber until now, it first processes what it had not read.
    ///
    /// # Errors
    /// [`QueueError::InvalidArgument`] for a blank id.
    pub fn add_callback_subscriber(
        &mut self,
        id: &str,
        event_types: &[&str],
        callback: impl FnMut(&str, &str) + Send + 'static,
    ) -> Result<(), QueueError> {
        let index = self.index_for(id)?;
        let mut callback: Callback = Box::new(callback);
        while let Some(event) = self.read(index) {
            self.counts[index] += process(&mut callback, &event.event_type, &event.message);
        }
        self.subscribe(index, event_types, Mode::AtOnce(callback));
        Ok(())
    }

    /// Adds a subscriber whose messages wait until it [polls](Self::poll). They wait in memory, with
    /// no limit. Adding it again changes its types for later messages only.
    ///
    /// # Errors
    /// [`QueueError::InvalidArgument`] for a blank id.
    pub fn add_paced_subscriber(
        &mut self,
        id: &str,
        event_types: &[&str],
    ) -> Result<(), QueueError> {
        let index = self.index_for(id)?;
        let position = match self.subscriptions.get(&index) {
            Some(Subscription { mode: Mode::Paced { position }, .. }) => *position,
            _ => self.next_position,
        };
        self.subscribe(index, event_types, Mode::Paced { position });
        Ok(())
    }

    /// Removes a subscriber, and drops what it had not read. Its count stays. An unknown id is ignored.
    pub fn remove_subscriber(&mut self, id: &str) {
        if let Some(&index) = self.ids.get(id) {
            while self.read(index).is_some() {}
            self.subscriptions.remove(&index);
        }
    }

    /// Gives a message to the present subscribers of its type, in the order they were first added.
    pub fn send_message(&mut self, event_type: &str, message: &str) {
        let mut readers = BTreeSet::new();
        for (&index, subscription) in &mut self.subscriptions {
            if !subscription.types.matches(Some(event_type)) {
                continue;
            }
            match &mut subscription.mode {
                Mode::AtOnce(callback) => {
                    self.counts[index] += process(callback, event_type, message)
                }
                Mode::Paced { .. } => drop(readers.insert(index)),
            }
        }
        if !readers.is_empty() {
            let event = Event { event_type: event_type.into(), message: message.into() };
            self.unread.insert(self.next_position, Unread { event, readers });
            self.next_position += 1;
        }
    }

    /// Takes a paced subscriber's oldest unread message, and counts it as processed. `None` if it
    /// has none, or if the id is not a paced subscriber.
    pub fn poll(&mut self, id: &str) -> Option<Event> {
        let index = *self.ids.get(id)?;
        self.read(index).inspect(|_| self.counts[index] += 1)
    }

    /// How many messages an id has processed over all its subscriptions. 0 for an unknown id.
    pub fn count_processed_messages(&self, id: &str) -> u64 {
        self.ids.get(id).map_or(0, |&index| self.counts[index])
    }

    /// How many messages the queue holds: those that a paced subscriber has yet to read.
    pub fn count_stored_messages(&self) -> usize {
        self.unread.len()
    }

    fn index_for(&mut self, id: &str) -> Result<SubscriberIndex, QueueError> {
        if id.trim().is_empty() {
            return Err(QueueError::InvalidArgument(format!("the id {} is blank", quote(id))));
        }
        Ok(*self.ids.entry(id.into()).or_insert_with(|| {
            self.counts.push(0);
            self.counts.len() - 1
        }))
    }

    fn subscribe(&mut self, index: SubscriberIndex, event_types: &[&str], mode: Mode) {
        let types = EventTypes::new(event_types.iter().copied());
        self.subscriptions.insert(index, Subscription { types, mode });
    }

    /// Moves a paced subscriber past its next message, which is freed if no other needs it.
    fn read(&mut self, index: SubscriberIndex) -> Option<Event> {
        let Mode::Paced { position } = &mut self.subscriptions.get_mut(&index)?.mode else {
            return None;
        };
        let mut later = self.unread.range_mut(*position..);
        let Some((&found, unread)) = later.find(|(_, unread)| unread.readers.contains(&index))
        else {
            *position = self.next_position;
            return None;
        };
        *position = found + 1;
        unread.readers.remove(&index);
        if unread.readers.is_empty() {
            return self.unread.remove(&found).map(|unread| unread.event);
        }
        Some(unread.event.clone())
    }
}

/// Calls a subscriber, and gives what to add to its count.
fn process(callback: &mut Callback, event_type: &str, message: &str) -> u64 {
    catch_unwind(AssertUnwindSafe(|| callback(event_type, message))).is_ok().into()
}

impl fmt::Debug for EventQueue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("EventQueue")
            .field("subscribers", &self.subscriptions.len())
            .field("stored_messages", &self.unread.len())
            .finish()
    }
}
