//! The leases that this process holds: taking them, keeping them alive and settling them.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_client::{Client, Delivery, Pull, Settle, Settled};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::output;
use crate::units::messages;

/// Short, because stopping waits for it: a pull that is cut off may have leased messages, which
/// would each lose an attempt.
const PULL_WAIT: Duration = Duration::from_secs(1);
/// How long a stop or an extension waits for a server that does not answer.
const PATIENCE: Duration = Duration::from_secs(3);
/// A lease outlives a restart of the server, so its ack is worth trying for as long as one takes.
const SETTLE_RETRY_FOR: Duration = Duration::from_secs(60);
const SETTLE_PAUSE: Duration = Duration::from_millis(200);
/// Frequent enough for an ack timeout that is unknown, or is lowered later.
const LONGEST_BETWEEN_EXTENSIONS: Duration = Duration::from_secs(1);

pub struct Leases {
    /// It does not retry: pulls and extensions come round again anyway.
    client: Client,
    subscription: String,
    /// Each has its message's id, until it is being settled.
    receipts: Mutex<HashMap<String, Option<String>>>,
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
        self.receipts.lock().contains_key(&delivery.receipt)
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
        let held = deliveries.iter().map(|it| (it.receipt.clone(), Some(it.message.id.clone())));
        self.receipts.lock().extend(held);
        Ok(deliveries)
    }

    /// Ends leases, and returns how many of the acks were not confirmed.
    pub async fn settle(&self, settle: Settle) -> u64 {
        let nacked = settle.nack.iter().map(|nack| &nack.receipt);
        let ending = settle.ack.iter().chain(nacked).chain(&settle.release);
        self.receipts.lock().extend(ending.clone().map(|receipt| (receipt.clone(), None)));
        let settled = self.send(&settle).await;
        self.forget(ending);
        let (lost, cause) = match settled {
            Ok(settled) => {
                let mut stale: HashSet<_> = settled.stale.iter().collect();
                settled.already_acked.iter().for_each(|receipt| _ = stale.remove(receipt));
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

    async fn send(&self, settle: &Settle) -> penstock_client::Result<Settled> {
        let (began, mut is_first) = (Instant::now(), true);
        loop {
            let mut settled = self.client.settle(&self.subscription, settle).await;
            let patience = if self.is_stopping() { PATIENCE } else { SETTLE_RETRY_FOR };
            match &mut settled {
                // If nothing was sent before, the ack that the server has is another worker's.
                Ok(settled) if is_first => settled.already_acked.clear(),
                Err(error) if error.is_transient() && began.elapsed() < patience => {
                    is_first = false;
                    sleep(SETTLE_PAUSE).await;
                    continue;
                }
                _ => {}
            }
            return settled;
        }
    }

    /// Gives back whatever is still held, at no cost in attempts.
    pub async fn release_all(&self) {
        let mut settle = Settle::default();
        settle.release = self.receipts.lock().drain().map(|(receipt, _)| receipt).collect();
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
            settle.extend = self.receipts.lock().keys().cloned().collect();
            if settle.extend.is_empty() {
                continue;
            }
            // The next pull or ack reports a failure.
            let extended = self.client.settle(&self.subscription, &settle);
            if let Ok(Ok(settled)) = timeout(PATIENCE, extended).await {
                for id in self.forget(&settled.stale) {
                    output::warn(format_args!(
                        "the lease on {id} is lost, so another worker may get it"
                    ));
                }
            }
        }
    }

    /// Returns the ids of the messages that were still in hand.
    fn forget<'a>(&self, ended: impl IntoIterator<Item = &'a String>) -> Vec<String> {
        let mut receipts = self.receipts.lock();
        ended.into_iter().filter_map(|receipt| receipts.remove(receipt)?).collect()
    }
}
