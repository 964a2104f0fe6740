//! `penstock::local`, as released in commit ef67a4f.
//!
//! This file is never edited. If it stops compiling, so do users' programs: undo that change.

use std::fmt::{Debug, Display};
use std::panic::{RefUnwindSafe, UnwindSafe};

use penstock::local::{
    DeliveryQueue, Event, EventQueue, FnSubscriber, Outcome, QueueError, Report, Subscriber,
};

use super::AutoTraits;

fn delivery_queue() {
    fn traits(it: DeliveryQueue) -> impl Unpin + Debug {
        it
    }

    let _: fn(u32) -> Result<DeliveryQueue, QueueError> = DeliveryQueue::new;
    let _: fn(&mut DeliveryQueue, &str) -> Result<bool, QueueError> =
        DeliveryQueue::remove_subscriber;
    let _: fn(&mut DeliveryQueue, &str) -> Result<Report, QueueError> = DeliveryQueue::publish;

    fn add_subscriber(
        it: &mut DeliveryQueue,
        subscriber: impl Subscriber + 'static,
        prerequisites: &[&str],
    ) -> Result<(), QueueError> {
        DeliveryQueue::add_subscriber(it, subscriber, prerequisites)
    }
}

fn event() {
    fn traits(it: Event) -> impl AutoTraits + Clone + Debug + Eq + PartialEq {
        it
    }

    let _: fn(&Event) -> &str = Event::event_type;
    let _: fn(&Event) -> &str = Event::message;
}

fn event_queue() {
    fn traits(it: EventQueue) -> impl Send + Unpin + Debug + Default {
        it
    }

    let _: fn() -> EventQueue = EventQueue::new;
    let _: fn(&mut EventQueue, &str, &[&str]) -> Result<(), QueueError> =
        EventQueue::add_subscriber;
    let _: fn(&mut EventQueue, &str, &[&str]) -> Result<(), QueueError> =
        EventQueue::add_paced_subscriber;
    let _: fn(&mut EventQueue, &str) = EventQueue::remove_subscriber;
    let _: fn(&mut EventQueue, &str, &str) = EventQueue::send_message;
    let _: fn(&mut EventQueue, &str) -> Option<Event> = EventQueue::poll;
    let _: fn(&EventQueue, &str) -> u64 = EventQueue::count_processed_messages;
    let _: fn(&EventQueue) -> usize = EventQueue::count_stored_messages;

    fn add_callback_subscriber(
        it: &mut EventQueue,
        id: &str,
        event_types: &[&str],
        callback: impl FnMut(&str, &str) + Send + 'static,
    ) -> Result<(), QueueError> {
        EventQueue::add_callback_subscriber(it, id, event_types, callback)
    }
}

fn fn_subscriber<F>() {
    fn is_send<F: Send>(it: FnSubscriber<F>) -> impl Send {
        it
    }

    fn is_sync<F: Sync>(it: FnSubscriber<F>) -> impl Sync {
        it
    }

    fn is_unpin<F: Unpin>(it: FnSubscriber<F>) -> impl Unpin {
        it
    }

    fn is_unwind_safe<F: UnwindSafe>(it: FnSubscriber<F>) -> impl UnwindSafe {
        it
    }

    fn is_ref_unwind_safe<F: RefUnwindSafe>(it: FnSubscriber<F>) -> impl RefUnwindSafe {
        it
    }

    fn is_subscriber<F: FnMut(&str) -> Result<(), Box<dyn std::error::Error + Send + Sync>>>(
        it: FnSubscriber<F>,
    ) -> impl Subscriber {
        it
    }

    fn is_debug<F>(it: FnSubscriber<F>) -> impl Debug {
        it
    }

    fn new<F: FnMut(&str) -> Result<(), Box<dyn std::error::Error + Send + Sync>>>(
        id: impl Into<String>,
        pattern: impl Into<String>,
        callback: F,
    ) -> FnSubscriber<F> {
        FnSubscriber::new(id, pattern, callback)
    }
}

fn outcome() {
    fn traits(it: Outcome) -> impl AutoTraits + Clone + Debug + Display + Eq + PartialEq {
        it
    }

    let _: fn(u32) -> Outcome = |attempts| Outcome::Succeeded { attempts };
    let _: fn(u32, String) -> Outcome = |attempts, reason| Outcome::Failed { attempts, reason };
    let _: Outcome = Outcome::NotMatched;
    let _: fn(String) -> Outcome = |prerequisite| Outcome::Skipped { prerequisite };

    let _: fn(&Outcome) -> bool = Outcome::is_success;
}

fn queue_error() {
    fn traits(
        it: QueueError,
    ) -> impl AutoTraits + Clone + Debug + Display + Eq + PartialEq + std::error::Error {
        it
    }

    let _: fn(String) -> QueueError = QueueError::InvalidArgument;
    let _: fn(String) -> QueueError = QueueError::SubscriberExists;
    let _: fn(String) -> QueueError = QueueError::SubscriberNotFound;
}

fn report() {
    fn traits(it: Report) -> impl AutoTraits + Clone + Debug + Eq + PartialEq {
        it
    }

    let _: for<'a> fn(&'a Report, &str) -> Option<&'a Outcome> = Report::outcome;

    fn iter(it: &Report) -> impl ExactSizeIterator<Item = (&str, &Outcome)> + AutoTraits {
        Report::iter(it)
    }
}

/// A new required method, or a new supertrait, would break an implementation such as this.
struct Forwarder(Box<dyn Subscriber>);

impl Subscriber for Forwarder {
    fn id(&self) -> &str {
        self.0.id()
    }

    fn pattern(&self) -> &str {
        self.0.pattern()
    }

    fn on_message(&mut self, json: &str) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        self.0.on_message(json)
    }
}

fn boxed_subscriber<S: Subscriber + ?Sized>(it: Box<S>) -> impl Subscriber {
    it
}
