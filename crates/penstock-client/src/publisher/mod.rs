//! A publisher that gathers concurrent publishes into batches.

mod confirmation;
mod sender;
mod unanswered;

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::limits;
use tokio::sync::Semaphore;
use tokio::time::Instant;

pub use confirmation::{Confirmation, PublishError};
use sender::{Queued, Topic};
use unanswered::Unanswered;

use crate::{Client, Message, Published};

const ALL_BYTES: u32 = 64 << 20;
/// A topic that is full or hangs takes no more, and so leaves room for others.
const TOPIC_BYTES: u32 = 8 << 20;
/// About what a message costs in memory beyond its text.
const OVERHEAD_BYTES: usize = 512;

type TraceContext = dyn Fn() -> HashMap<String, String> + Send + Sync;

/// Publishes from many tasks at once, in batches. Clones are cheap, and share its queues.
///
/// ```no_run
/// # use penstock_client::{Client, Message};
/// # async fn example(client: Client) -> Result<(), Box<dyn std::error::Error>> {
/// let publisher = client.publisher();
/// publisher.publish("orders", Message::json(&7)?.key("order-7")).await?;
/// # Ok(()) }
/// ```
///
/// Each message gets an idempotency key unless it has one, so it is retried safely through a
/// restart, a 429 or a lost reply. A topic's messages are stored in the order in which they were
/// queued. One that the bus refuses fails alone.
#[derive(Clone)]
pub struct Publisher {
    shared: Arc<Shared>,
    retry_for: Duration,
    trace_context: Option<Arc<TraceContext>>,
}

struct Shared {
    client: Client,
    /// Those that have messages on their way.
    topics: Mutex<HashMap<String, Arc<Topic>>>,
    memory: Arc<Semaphore>,
    unanswered: Unanswered,
    key_prefix: String,
    key_count: AtomicU64,
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").field("url", &self.shared.client.url()).finish()
    }
}

impl Client {
    /// Makes a publisher, with queues of its own.
    pub fn publisher(&self) -> Publisher {
        // The system seeds this, so that no two processes make the same keys.
        let random = RandomState::new();
        let shared = Shared {
            client: self.clone(),
            topics: Mutex::default(),
            memory: Arc::new(Semaphore::new(ALL_BYTES as usize)),
            unanswered: Unanswered::default(),
            key_prefix: format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1)),
            key_count: AtomicU64::new(0),
        };
        Publisher {
            shared: Arc::new(shared),
            retry_for: Duration::from_secs(60),
            trace_context: None,
        }
    }
}

impl Publisher {
    /// Sets how long after a message is queued it may still be retried: a minute by default. Keep
    /// it well inside the topic's `dedup_window`.
    #[must_use]
    pub fn retry_for(self, limit: Duration) -> Self {
        Self { retry_for: limit.min(limits::DURATION), ..self }
    }

    /// Calls this in the publishing task, for each message with no `traceparent`, and takes the
    /// `traceparent`, `tracestate` and `baggage` that it returns. OpenTelemetry's propagators can
    /// inject into such a map.
    #[must_use]
    pub fn trace_context(
        self,
        current: impl Fn() -> HashMap<String, String> + Send + Sync + 'static,
    ) -> Self {
        Self { trace_context: Some(Arc::new(current)), ..self }
    }

    /// Publishes a message, and returns once it is on disk.
    pub async fn publish(&self, topic: &str, message: Message) -> Result<Published, PublishError> {
        self.enqueue(topic, message).await.await
    }

    /// Queues a message, and returns before it is sent. It waits while 8 MiB are queued for the
    /// topic, or 64 MiB in all. The message is published even if its confirmation is dropped.
    pub async fn enqueue(&self, topic: &str, mut message: Message) -> Confirmation {
        let (reply, confirmation) = Confirmation::channel();
        let checked = limits::check_name("topic", topic);
        if let Err(error) = checked.and_then(|()| message.validate(limits::REQUEST_BYTES)) {
            let _ = reply.send(Err(PublishError { error, in_doubt: false }));
            return confirmation;
        }
        self.complete(&mut message);
        let bytes = weight(&message);
        let queue = self.shared.topic(topic);
        // Tokio would otherwise make a busy task yield before it has its place in the line.
        let line = tokio::task::unconstrained(queue.line.lock()).await;
        let own = Arc::clone(&queue.memory).acquire_many_owned(bytes).await.ok();
        let shared = Arc::clone(&self.shared.memory).acquire_many_owned(bytes).await.ok();
        let deadline = Instant::now() + self.retry_for;
        let (_memory, _ticket) = ([own, shared], self.shared.unanswered.add());
        let queued = Queued { reply, deadline, in_doubt: false, bytes, _memory, _ticket };
        if queue.push(message, queued) {
            let (shared, topic) = (Arc::clone(&self.shared), Arc::clone(&queue));
            tokio::spawn(Sending { shared, topic, has_finished: false }.run());
        }
        drop(line);
        confirmation
    }

    /// Waits until every message that is queued now is stored or has failed. Other publishes go on
    /// meanwhile. Call it before the program ends.
    pub async fn flush(&self) {
        self.shared.unanswered.flush().await;
    }

    fn complete(&self, message: &mut Message) {
        let Shared { key_prefix, key_count, .. } = &*self.shared;
        let new_key = || format!("{key_prefix}-{:x}", key_count.fetch_add(1, Relaxed));
        message.idempotency_key.get_or_insert_with(new_key);
        if let (None, Some(current)) = (&message.traceparent, &self.trace_context) {
            let mut context = current();
            message.traceparent = context.remove("traceparent");
            message.tracestate = context.remove("tracestate");
            message.baggage = message.baggage.take().or_else(|| context.remove("baggage"));
        }
    }
}

impl Shared {
    fn topic(&self, name: &str) -> Arc<Topic> {
        let mut topics = self.topics.lock();
        if let Some(topic) = topics.get(name) {
            return Arc::clone(topic);
        }
        let topic = Arc::new(Topic::new(name, TOPIC_BYTES as usize));
        topics.insert(name.to_owned(), Arc::clone(&topic));
        topic
    }
}

/// The task that sends a topic's queue. Its runtime may drop it at any time, even before it starts.
struct Sending {
    shared: Arc<Shared>,
    topic: Arc<Topic>,
    has_finished: bool,
}

impl Sending {
    async fn run(mut self) {
        self.topic.send_all(&self.shared.client).await;
        self.has_finished = true;
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        if !self.has_finished {
            self.topic.abandon();
        }
        let mut topics = self.shared.topics.lock();
        // Anyone else who holds it is queueing a message, or sending it.
        if Arc::strong_count(&self.topic) == 2 {
            topics.remove(&self.topic.name);
        }
    }
}

/// A message above the topic's limit counts as that much, and so goes alone.
fn weight(message: &Message) -> u32 {
    let Message { key, event_type, idempotency_key, traceparent, tracestate, baggage, .. } =
        message;
    let labels = [key, event_type, idempotency_key, traceparent, tracestate, baggage];
    let labels = labels.into_iter().flatten().map(String::len);
    let headers = message.headers.iter().map(|(name, value)| name.len() + value.len());
    let bytes = OVERHEAD_BYTES + message.payload().len() + labels.chain(headers).sum::<usize>();
    bytes.min(TOPIC_BYTES as usize) as u32
}
