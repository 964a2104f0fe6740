//! Callbacks with prerequisites.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Outcome, QueueError, Report, Subscriber};
use crate::limits::{self, quote};
use crate::routing::{BodyPattern, Graph, GraphError};

const MOST_RETRIES: u64 = 20;
const MOST_ID_CHARACTERS: u64 = 100;

/// Passes each text to the subscribers that match it, once their prerequisites have succeeded.
///
/// Everything happens inside [`publish`](Self::publish), on the caller's thread. The queue keeps no
/// message and no history.
///
/// ```
/// # use penstock_core::local::{DeliveryQueue, FnSubscriber, Outcome};
/// let mut queue = DeliveryQueue::new(2)?;
/// queue.add_subscriber(FnSubscriber::new("audit", ".*", |_| Ok(())), &[])?;
/// queue.add_subscriber(FnSubscriber::new("charge", ".*order.*", |_| Ok(())), &["audit"])?;
///
/// let report = queue.publish(r#"{"type":"order"}"#)?;
/// assert_eq!(report.outcome("charge"), Some(&Outcome::Succeeded { attempts: 1 }));
/// # Ok::<(), penstock_core::local::QueueError>(())
/// ```
pub struct DeliveryQueue {
    max_retries: u32,
    graph: Graph,
    /// In the graph's order.
    members: Vec<Member>,
}

struct Member {
    pattern: BodyPattern,
    subscriber: Box<dyn Subscriber>,
}

impl DeliveryQueue {
    /// A queue that tries a failing subscriber again up to `max_retries` times, at once.
    ///
    /// # Errors
    /// [`QueueError::InvalidArgument`] unless `max_retries` is from 1 to 20.
    pub fn new(max_retries: u32) -> Result<Self, QueueError> {
        limits::check_count("max_retries", max_retries.into(), MOST_RETRIES).map_err(invalid)?;
        Ok(Self { max_retries, graph: Graph::default(), members: Vec::new() })
    }

    /// Adds a subscriber that gets a text only after all its `prerequisites` succeeded on it.
    ///
    /// # Errors
    /// The first of these that applies:
    /// 1. [`QueueError::InvalidArgument`] for an id that is empty or over 100 characters, a
    ///    malformed pattern, a repeated prerequisite, or a subscriber that is its own.
    /// 2. [`QueueError::SubscriberExists`] if the id is in use.
    /// 3. [`QueueError::SubscriberNotFound`] for a prerequisite that is not in the queue.
    pub fn add_subscriber(
        &mut self,
        subscriber: impl Subscriber + 'static,
        prerequisites: &[&str],
    ) -> Result<(), QueueError> {
        let id = subscriber.id();
        let length = id.chars().count() as u64;
        limits::check_count("the length in characters of an id", length, MOST_ID_CHARACTERS)
            .map_err(invalid)?;
        let malformed =
            |error: &dyn fmt::Display| invalid(format_args!("subscriber {}: {error}", quote(id)));
        let pattern =
            BodyPattern::parse(subscriber.pattern()).map_err(|error| malformed(&error))?;
        Graph::check_list(id, prerequisites).map_err(|error| malformed(&error))?;
        if self.graph.position(id).is_some() {
            return Err(QueueError::SubscriberExists(id.into()));
        }
        self.graph.set(id, prerequisites).map_err(|error| match error {
            GraphError::Unknown(id) => QueueError::SubscriberNotFound(id),
            other => malformed(&other),
        })?;
        self.members.push(Member { pattern, subscriber: Box::new(subscriber) });
        Ok(())
    }

    /// Removes a subscriber and every edge to or from it, and says whether it was there. Its
    /// dependents do not inherit its prerequisites.
    ///
    /// # Errors
    /// [`QueueError::InvalidArgument`] for an empty id.
    pub fn remove_subscriber(&mut self, id: &str) -> Result<bool, QueueError> {
        if id.is_empty() {
            return Err(invalid("the id is empty"));
        }
        let Some(position) = self.graph.position(id) else { return Ok(false) };
        self.graph.remove(id);
        self.members.remove(position);
        Ok(true)
    }

    /// Passes a text, unchanged and unparsed, to each subscriber that matches it and whose
    /// prerequisites all matched and succeeded. A subscriber's failure is in the report, and stops
    /// only those that depend on it.
    ///
    /// # Errors
    /// [`QueueError::InvalidArgument`] for an empty text.
    pub fn publish(&mut self, json: &str) -> Result<Report, QueueError> {
        if json.is_empty() {
            return Err(invalid("the message is empty"));
        }
        // Prerequisites stand earlier in the order, so one pass does it and nothing is pending.
        let mut outcomes: Vec<(String, Outcome)> = Vec::with_capacity(self.members.len());
        for ((id, prerequisites), member) in self.graph.nodes().zip(&mut self.members) {
            let mut earlier = prerequisites.iter().map(|&position| &outcomes[position]);
            let outcome = if !member.pattern.matches(json) {
                Outcome::NotMatched
            } else if let Some((id, _)) = earlier.find(|(_, outcome)| !outcome.is_success()) {
                Outcome::Skipped { prerequisite: id.clone() }
            } else {
                member.deliver(json, 1 + self.max_retries)
            };
            outcomes.push((id.into(), outcome));
        }
        Ok(Report(outcomes))
    }
}

impl Member {
    fn deliver(&mut self, json: &str, most_attempts: u32) -> Outcome {
        let mut reason = String::new();
        for attempts in 1..=most_attempts {
            match self.attempt(json) {
                Ok(()) => return Outcome::Succeeded { attempts },
                Err(latest) => reason = latest,
            }
        }
        Outcome::Failed { attempts: most_attempts, reason }
    }

    fn attempt(&mut self, json: &str) -> Result<(), String> {
        let call = || self.subscriber.on_message(json).map_err(|error| error.to_string());
        catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            let message = message.or_else(|| panic.downcast_ref::<&str>().copied());
            Err(format!("panicked: {}", message.unwrap_or("no message")))
        })
    }
}

impl fmt::Debug for DeliveryQueue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("DeliveryQueue")
            .field("max_retries", &self.max_retries)
            .field("subscribers", &self.graph.order().collect::<Vec<_>>())
            .finish()
    }
}

fn invalid(problem: impl fmt::Display) -> QueueError {
    QueueError::InvalidArgument(problem.to_string())
}
