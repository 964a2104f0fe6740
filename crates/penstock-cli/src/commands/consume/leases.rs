//! The leases that this process holds: taking them, keeping them alive and settling them.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_client::{Client, Delivery, Pull, Settle};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::output;
use crate::units::messages;

/// Short, because stopping waits for it: a pull that is cut off may have leased messages, which
/// would each lose an attempt.
const PULL_WAIT: Duration = Duration::from_secs(1);
/// How long a stop or an extension waits for a server that does not answer.
const PATIENCE: Duration = Duration::from_secs(3);
const SETTLE_RETRY_FOR: Duration = Duration::from_secs(5);
/// Frequent enough for an ack timeout that is unknown, or is lowered later.
const LONGEST_BETWEEN_EXTENSIONS: Duration = Duration::from_secs(1);

pub struct Leases {
    /// It does not retry: pulls and extensions come round again anyway.
    client: Client,
    subscription: String,
    receipts: Mutex<HashSet<String>>,
    stopping: watch::Sender<bool>,
}

impl Leases {
    pub fn new(client: &Client, subscription: &str) -> Self {
        Self {
            client: client.retry_for(Duration::ZERO),
            subscription: subscription.to_owned(),
            receipts: Mutex::default(),
            stopping: watch::Sender::new(false),
        }
    }

    /// Asks that no more work begin.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    pub fn is_empty(&self) -> bool {
        self.receipts.lock().is_empty()
    }

    /// Whether the lease is still good, as far as is known.
    pub fn holds(&self, delivery: &Delivery) -> bool {
        self.receipts.lock().contains(&delivery.receipt)
    }

    pub async fn pull(&self, max: usize) -> penstock_client::Result<Vec<Delivery>> {
        let pull = Pull::default().max(max).wait(PULL_WAIT);
        let given_up = async {
            let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
            sleep(PATIENCE).await;
        };
        let deliveries = tokio::select! {
            pulled = self.client.pull(&self.subscription, &pull) => pulled?.messages,
            () = given_up => Vec::new(),
        };
        self.receipts.lock().extend(deliveries.iter().map(|delivery| delivery.receipt.clone()));
        Ok(deliveries)
    }

    /// Ends leases, and returns how many of the acks were not confirmed.
    pub async fn settle(&self, settle: Settle) -> u64 {
        let client = self.client.retry_for(SETTLE_RETRY_FOR);
        let settled = client.settle(&self.subscription, &settle).await;
        let nacked = settle.nack.iter().map(|nack| &nack.receipt);
        self.forget(settle.ack.iter().chain(nacked).chain(&settle.release));
        let (lost, cause) = match settled {
            Ok(settled) => {
                let stale: HashSet<_> = settled.stale.iter().collect();
                let lost = settle.ack.iter().filter(|receipt| stale.contains(receipt)).count();
                (lost as u64, "the lease had ended".to_owned())
            }
            Err(error) => (settle.ack.len() as u64, error.to_string()),
        };
        if lost > 0 {
            output::warn(format_args!("{} may be delivered again: {cause}", messages(lost)));
        }
        lost
    }

    /// Gives back whatever is still held, at no cost in attempts.
    pub async fn release_all(&self) {
        let mut settle = Settle::default();
        settle.release = self.receipts.lock().drain().collect();
        if !settle.release.is_empty() {
            // If this fails, the leases run out instead.
            let _ = timeout(PATIENCE, self.client.settle(&self.subscription, &settle)).await;
        }
    }

    /// Extends every lease, for as long as it is polled.
    pub async fn keep_alive(&self, ack_timeout: Option<Duration>) -> Infallible {
        let period = ack_timeout.map_or(Duration::MAX, |timeout| timeout / 4);
        loop {
            sleep(period.clamp(Duration::from_millis(5), LONGEST_BETWEEN_EXTENSIONS)).await;
            let mut settle = Settle::default();
            settle.extend = self.receipts.lock().iter().cloned().collect();
            if settle.extend.is_empty() {
                continue;
            }
            // The next pull or ack reports a failure.
            let extended = self.client.settle(&self.subscription, &settle);
            if let Ok(Ok(settled)) = timeout(PATIENCE, extended).await {
                self.forget(&settled.stale);
            }
        }
    }

    fn forget<'a>(&self, ended: impl IntoIterator<Item = &'a String>) {
        let mut receipts = self.receipts.lock();
        for receipt in ended {
            receipts.remove(receipt);
        }
    }
}
