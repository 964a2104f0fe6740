//! The leases that a worker holds, and keeping them alive.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::limits;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::crew::Crew;
use super::notice::Notice;
use crate::received::Loss;
use crate::{Delivery, ErrorKind, Settle, Timestamp};

/// Frequent enough for a term that a proxy's wrong clock makes look longer, or that is lowered later.
const LONGEST_PERIOD: Duration = Duration::from_secs(1);
const SHORTEST_PERIOD: Duration = Duration::from_millis(50);
/// For a term that is unknown, because the reply has no expiry or no date.
const BLIND_PERIOD: Duration = Duration::from_millis(200);
/// How much later than its date a reply may have been made.
const DATE_GRAIN: Duration = Duration::from_secs(1);
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(200);

struct Lease {
    message_id: String,
    extended_at: Instant,
    loss: Loss,
    /// An extension that crosses its ack finds it stale, and that is no loss.
    is_settling: bool,
}

#[derive(Default)]
pub(super) struct Leases {
    by_receipt: RefCell<HashMap<String, Lease>>,
    /// How often each is extended: at least four times in its term.
    period: Cell<Duration>,
    added: Notify,
}

impl Leases {
    /// The term is measured from the reply's date, since this machine's clock may be far from the bus's.
    pub fn add(&self, deliveries: &mut [Delivery], date: Option<Timestamp>) {
        let Some(first) = deliveries.first() else { return };
        let term = first.lease_expires_at.zip(date).map(|(end, date)| end.duration_since(date));
        let term = term.map(|term| Duration::try_from(term).unwrap_or_default());
        let period = term.map_or(BLIND_PERIOD, |term| term.saturating_sub(DATE_GRAIN) / 4);
        self.period.set(period.clamp(SHORTEST_PERIOD, LONGEST_PERIOD));
        let extended_at = Instant::now();
        for delivery in deliveries {
            let loss = Arc::new(AssertUnwindSafe(watch::Sender::new(false)));
            delivery.loss = Some(Arc::clone(&loss));
            let message_id = delivery.message.id.clone();
            let lease = Lease { message_id, extended_at, loss, is_settling: false };
            self.by_receipt.borrow_mut().insert(delivery.receipt.clone(), lease);
        }
        self.added.notify_one();
    }

    /// It is extended still, until it is removed.
    pub fn begin_settling(&self, receipt: &str) {
        if let Some(lease) = self.by_receipt.borrow_mut().get_mut(receipt) {
            lease.is_settling = true;
        }
    }

    pub fn remove(&self, receipt: &str) {
        self.by_receipt.borrow_mut().remove(receipt);
    }

    /// Tells the handlers that are left running that nobody keeps their leases.
    pub fn abandon(&self) {
        for lease in self.by_receipt.take().into_values() {
            lease.loss.send_replace(true);
        }
    }

    /// Extends every lease, for as long as it is polled. It has requests of its own, so that an ack
    /// which stalls costs no lease.
    pub async fn keep_alive(&self, crew: &Crew) -> Infallible {
        let mut most_at_once = limits::BATCH_MESSAGES;
        let mut failures = 0;
        loop {
            while self.by_receipt.borrow().is_empty() {
                self.added.notified().await;
            }
            let period = self.period.get();
            sleep(period / 2).await;
            // A stalled request is given up in time to try again. The limit grows, for a slow link.
            let limit = period.max(SHORTEST_TIMEOUT) * (1 << failures);
            let mut due = self.due(period);
            while !due.is_empty() {
                let mut settle = Settle::default();
                settle.extend = due.split_off(due.len().saturating_sub(most_at_once));
                let sent_at = Instant::now();
                match crew.settle(&settle, limit).await {
                    Ok(settled) => {
                        self.note_extended(&settle.extend, sent_at);
                        self.lose(&settled.stale, crew);
                        failures = 0;
                    }
                    Err(failed)
                        if failed.error.kind() == ErrorKind::TooLarge
                            && settle.extend.len() > 1 =>
                    {
                        most_at_once = settle.extend.len() / 2;
                        due.append(&mut settle.extend);
                    }
                    // The next pull or ack reports the failure.
                    Err(_) => {
                        failures = 4.min(failures + 1);
                        break;
                    }
                }
            }
            // One refusal must not mean a request for each lease from then on.
            most_at_once = limits::BATCH_MESSAGES.min(2 * most_at_once);
        }
    }

    fn due(&self, period: Duration) -> Vec<String> {
        let now = Instant::now();
        let leases = self.by_receipt.borrow();
        let due = leases.iter().filter(|(_, lease)| lease.extended_at + period <= now);
        due.map(|(receipt, _)| receipt.clone()).collect()
    }

    fn note_extended(&self, receipts: &[String], at: Instant) {
        let mut leases = self.by_receipt.borrow_mut();
        for receipt in receipts {
            if let Some(lease) = leases.get_mut(receipt) {
                lease.extended_at = at;
            }
        }
    }

    fn lose(&self, receipts: &[String], crew: &Crew) {
        for receipt in receipts {
            let lease = self.by_receipt.borrow_mut().remove(receipt);
            if let Some(lease) = lease.filter(|lease| !lease.is_settling) {
                lease.loss.send_replace(true);
                crew.tell(Notice::LeaseLost(lease.message_id));
            }
            crew.room.notify_one();
        }
    }
}
