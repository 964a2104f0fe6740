//! Dispatch inside one program, with no storage, threads or runtime.
//!
//! - [`DeliveryQueue`] calls the subscribers whose pattern matches a text, prerequisites first, and
//!   retries those that fail.
//! - [`EventQueue`] is one FIFO whose subscribers choose messages by event type.

mod delivery_queue;
mod event_queue;
mod report;
mod subscriber;
#[cfg(test)]
mod tests;

pub use delivery_queue::DeliveryQueue;
pub use event_queue::{Event, EventQueue};
pub use report::{Outcome, Report};
pub use subscriber::{FnSubscriber, Subscriber};

use crate::limits::quote;

/// Why a queue refused a call. The queue is as it was before the call.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum QueueError {
    /// An argument is malformed. The text says which, and how.
    #[error("{0}")]
    InvalidArgument(String),
    /// A subscriber already has this id.
    #[error("there is already a subscriber {}", quote(.0))]
    SubscriberExists(String),
    /// No subscriber has this id, which was given as a prerequisite.
    #[error("there is no subscriber {}", quote(.0))]
    SubscriberNotFound(String),
}
