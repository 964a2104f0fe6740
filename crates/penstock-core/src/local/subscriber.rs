//! What a [`DeliveryQueue`](super::DeliveryQueue) calls.

use std::error::Error;
use std::fmt;

/// A receiver of the texts that match its pattern.
pub trait Subscriber {
    /// Its name in the queue: 1 to 100 characters. Read once, when it is added.
    fn id(&self) -> &str;

    /// The pattern that a whole text must match: literal characters, `.` for any one character, and
    /// `*` for zero or more of the one before. 1 to 500 characters. Read once, when it is added.
    fn pattern(&self) -> &str;

    /// Handles a text. An error or a panic is a failed attempt.
    fn on_message(&mut self, json: &str) -> Result<(), Box<dyn Error + Send + Sync>>;
}

impl<S: Subscriber + ?Sized> Subscriber for Box<S> {
    fn id(&self) -> &str {
        (**self).id()
    }

    fn pattern(&self) -> &str {
        (**self).pattern()
    }

    fn on_message(&mut self, json: &str) -> Result<(), Box<dyn Error + Send + Sync>> {
        (**self).on_message(json)
    }
}

/// A [`Subscriber`] made from a closure.
pub struct FnSubscriber<F> {
    id: String,
    pattern: String,
    callback: F,
}

impl<F: FnMut(&str) -> Result<(), Box<dyn Error + Send + Sync>>> FnSubscriber<F> {
    /// The id and the pattern are checked when the subscriber is added to a queue.
    pub fn new(id: impl Into<String>, pattern: impl Into<String>, callback: F) -> Self {
        Self { id: id.into(), pattern: pattern.into(), callback }
    }
}

impl<F: FnMut(&str) -> Result<(), Box<dyn Error + Send + Sync>>> Subscriber for FnSubscriber<F> {
    fn id(&self) -> &str {
        &self.id
    }

    fn pattern(&self) -> &str {
        &self.pattern
    }

    fn on_message(&mut self, json: &str) -> Result<(), Box<dyn Error + Send + Sync>> {
        (self.callback)(json)
    }
}

impl<F> fmt::Debug for FnSubscriber<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("FnSubscriber");
        fields.field("id", &self.id).field("pattern", &self.pattern).finish_non_exhaustive()
    }
}
