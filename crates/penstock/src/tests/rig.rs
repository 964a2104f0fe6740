//! A bus to test, and the steps that most tests take.
//!
//! Timeouts here are hours long and tests jump past them, so a slow machine changes no outcome.

use std::fmt::Debug;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::store::disk::Tuning;
use crate::store::files::simulated::SimulatedFiles;
pub use crate::*;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);
/// Generous, since it only ends a test that has failed.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub struct Rig {
    pub bus: Bus,
    /// `None` if the bus is not on a simulated disk.
    disk: Option<SimulatedFiles>,
    /// Names the simulated folder, and holds the real temporary files.
    folder: TempDir,
    tuning: Tuning,
}

impl Deref for Rig {
    type Target = Bus;

    fn deref(&self) -> &Bus {
        &self.bus
    }
}

/// A topic with one partition.
pub fn topic() -> TopicSettings {
    TopicSettings::default().partitions(1)
}

/// A subscription to `t` whose leases last an hour, and that retries at once.
pub fn on_t() -> SubscriptionSettings {
    let retry = RetrySettings::default().initial_backoff(Duration::ZERO);
    SubscriptionSettings::new(["t"]).ack_timeout(HOUR).retry(retry)
}

pub fn attempts(most: u32) -> RetrySettings {
    on_t().retry.max_attempts(most)
}

pub fn number(n: u64) -> Message {
    Message::json(&n).unwrap()
}

pub fn keyed(key: &str, n: u64) -> Message {
    number(n).key(key)
}

pub fn numbers(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(|delivery| delivery.json().unwrap()).collect()
}

pub fn sorted(mut numbers: Vec<u64>) -> Vec<u64> {
    numbers.sort_unstable();
    numbers
}

pub fn every_dead_letter_of(subscription: &str) -> DeadLetterFilter {
    DeadLetterFilter::default().subscription(subscription)
}

#[track_caller]
pub fn refused<T: Debug>(outcome: Result<T>, kind: ErrorKind, phrase: &str) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.detail().contains(phrase), "no {phrase:?} in: {error}");
}

pub async fn eventually(what: &str, mut probe: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !probe().await {
        assert!(Instant::now() < deadline, "not in time: {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

impl Rig {
    /// A bus in memory, with the topic `t`.
    pub async fn new(settings: TopicSettings) -> Self {
        let bus = Bus::in_memory().await.unwrap();
        bus.put_topic("t", settings).await.unwrap();
        Self::around(bus)
    }

    pub fn around(bus: Bus) -> Self {
        Self { bus, disk: None, folder: TempDir::new().unwrap(), tuning: Tuning::default() }
    }

    /// A bus that can be restarted, with the topic `t`.
    pub async fn on_disk(settings: TopicSettings) -> Self {
        Self::on_tuned_disk(Tuning { reserve_bytes: 64 << 10, ..Tuning::default() }, settings).await
    }

    pub async fn on_tuned_disk(tuning: Tuning, settings: TopicSettings) -> Self {
        let (disk, folder) = (SimulatedFiles::new(1), TempDir::new().unwrap());
        let mut options = Options::default();
        options.tuning = tuning;
        let bus = options.open_on(Arc::new(disk.clone()), folder.path()).await.unwrap();
        bus.put_topic("t", settings).await.unwrap();
        Self { bus, disk: Some(disk), folder, tuning }
    }

    pub async fn with(self, name: &str, settings: SubscriptionSettings) -> Self {
        self.put_subscription(name, settings).await.unwrap();
        self
    }

    pub fn disk(&self) -> &SimulatedFiles {
        self.disk.as_ref().expect("the bus is on disk")
    }

    /// Closes the bus and opens it again.
    pub async fn restart(&mut self) {
        self.close().await.unwrap();
        self.reopen(self.disk().clone()).await;
    }

    /// Opens the bus on what a power cut would leave now. The seed picks what that is.
    pub async fn cut_power(&mut self, seed: u64) {
        let disk = self.disk().fork(seed);
        disk.cut_power();
        self.reopen(disk).await;
    }

    async fn reopen(&mut self, disk: SimulatedFiles) {
        self.try_reopen(disk).await.unwrap();
    }

    pub async fn try_reopen(&mut self, disk: SimulatedFiles) -> Result<()> {
        let mut options = Options::default();
        options.tuning = self.tuning;
        options.wall_offset_ms = self.parts().services.clock.wall_offset_ms();
        self.bus = options.open_on(Arc::new(disk.clone()), self.folder.path()).await?;
        self.disk = Some(disk);
        Ok(())
    }

    /// Moves both clocks on.
    pub async fn pass(&self, time: Duration) {
        tokio::time::pause();
        self.step_wall(time.as_millis() as i64);
        tokio::time::advance(time).await;
        tokio::time::resume();
    }

    pub fn step_wall(&self, by_ms: i64) {
        self.parts().services.clock.step_wall(by_ms);
    }

    /// Publishes to `t`, and returns the message's id.
    pub async fn send(&self, message: Message) -> String {
        self.publish("t", message).await.unwrap().id
    }

    pub async fn send_all(&self, messages: impl IntoIterator<Item = Message>) {
        let mut messages = messages.into_iter().peekable();
        while messages.peek().is_some() {
            self.publish_batch("t", messages.by_ref().take(10_000)).await.unwrap();
        }
    }

    /// One pull, which must get something.
    pub async fn some(&self, name: &str, most: usize) -> Vec<Delivery> {
        let pull = Pull::default().max(most.min(10_000)).wait(MINUTE);
        let messages = self.pull(name, pull).await.unwrap().messages;
        assert!(!messages.is_empty(), "nothing came for {name}");
        messages
    }

    pub async fn one(&self, name: &str) -> Delivery {
        self.some(name, 1).await.remove(0)
    }

    /// Leases exactly so many.
    pub async fn lease(&self, name: &str, count: usize) -> Vec<Delivery> {
        let mut leased = Vec::new();
        while leased.len() < count {
            leased.extend(self.some(name, count - leased.len()).await);
        }
        leased
    }

    /// Leases and acks exactly so many, and returns their numbers.
    pub async fn complete(&self, name: &str, count: usize) -> Vec<u64> {
        let mut done = Vec::new();
        while done.len() < count {
            let deliveries = self.some(name, count - done.len()).await;
            self.ack_all(name, &deliveries).await;
            done.extend(numbers(&deliveries));
        }
        done
    }

    pub async fn nothing_for(&self, name: &str) {
        let pulled = self.pull(name, Pull::default().wait(Duration::ZERO)).await.unwrap();
        assert!(pulled.messages.is_empty(), "{name} got {:?}", pulled.messages);
    }

    pub async fn ack_all(&self, name: &str, deliveries: impl IntoIterator<Item = &Delivery>) {
        let acks = deliveries.into_iter().fold(Settle::default(), |all, it| all.ack(it.receipt()));
        self.apply(name, acks).await;
    }

    pub async fn ack(&self, name: &str, delivery: &Delivery) {
        self.ack_all(name, [delivery]).await;
    }

    pub async fn nack(&self, name: &str, delivery: &Delivery, reason: &str) {
        let nack = Nack::new(delivery.receipt()).reason(reason);
        self.apply(name, Settle::default().nack(nack)).await;
    }

    /// Makes a dead letter of the next message.
    pub async fn reject_next(&self, name: &str) {
        let nack = Nack::new(self.one(name).await.receipt()).reason("no good").dead_letter(true);
        self.apply(name, Settle::default().nack(nack)).await;
    }

    /// Settles leases, none of which may be stale.
    pub async fn apply(&self, name: &str, settle: Settle) {
        assert_eq!(self.settle(name, settle).await.unwrap().stale, [""; 0]);
    }

    pub async fn stats(&self, name: &str) -> SubscriptionStats {
        self.subscription(name).await.unwrap().stats
    }

    pub async fn retained(&self) -> u64 {
        self.topic("t").await.unwrap().stats.message_count
    }

    /// Waits until `t` retains so many messages, while its retention is looked at again and again.
    pub async fn until_retained(&self, count: u64) {
        self.while_time_passes(&format!("{count} are retained"), async || {
            self.retained().await == count
        })
        .await;
    }

    /// Waits for something that housekeeping does, with the clocks fast.
    pub async fn while_time_passes(&self, what: &str, mut probe: impl AsyncFnMut() -> bool) {
        let hurried = async || {
            self.pass(Duration::from_secs(1)).await;
            probe().await
        };
        eventually(what, hurried).await;
    }

    /// Waits until a subscription has so many dead letters, and returns them.
    pub async fn dead(&self, name: &str, count: usize) -> Vec<DeadLetter<StoredMessage>> {
        let (filter, mut items) = (every_dead_letter_of(name), Vec::new());
        eventually(&format!("{name} has {count} dead letters"), async || {
            let mut page = self.dead_letters(&filter, &Paging::default()).await.unwrap();
            items = page.items;
            while let Some(next) = page.next {
                page = self.dead_letters(&filter, &Paging::default().cursor(next)).await.unwrap();
                items.append(&mut page.items);
            }
            items.len() == count
        })
        .await;
        items
    }

    pub async fn step(&self, id: &str, name: &str) -> TraceStep {
        let steps = self.trace_at(id, name).await.unwrap().steps;
        steps.into_iter().find(|step| step.subscription == name).expect("a step for each")
    }

    /// Waits until a message has a state at a subscription, and checks the reason given.
    pub async fn traced(&self, id: &str, name: &str, state: TraceState, phrase: &str) {
        eventually(&format!("it is {state} at {name}, as {phrase:?}"), async || {
            let step = self.step(id, name).await;
            step.state == state && step.reason.unwrap_or_default().contains(phrase)
        })
        .await;
    }
}
