//! One topic's queue, and the task that sends it. One request at a time keeps the order, and what
//! queues up meanwhile is the next batch.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::limits;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

use super::confirmation::{PublishError, Reply};
use super::unanswered::Ticket;
use crate::backoff::Backoff;
use crate::{Client, Error, Message, Setback};

/// Under the 1 MiB that proxies often allow.
const BATCH_BYTES: u32 = 768 << 10;

/// What goes with a message in the queue.
pub(super) struct Queued {
    pub reply: Reply,
    pub deadline: Instant,
    pub in_doubt: bool,
    pub bytes: u32,
    pub _memory: [Option<OwnedSemaphorePermit>; 2],
    pub _ticket: Ticket,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<(Message, Queued)>,
    has_sender: bool,
}

pub(super) struct Topic {
    pub name: String,
    /// Those who wait for memory keep their order by this.
    pub line: tokio::sync::Mutex<()>,
    pub memory: Arc<Semaphore>,
    queue: Mutex<Queue>,
}

impl Topic {
    pub fn new(name: &str, bytes: usize) -> Self {
        let memory = Arc::new(Semaphore::new(bytes));
        Self { name: name.to_owned(), line: Default::default(), memory, queue: Mutex::default() }
    }

    /// Returns whether a sender must be started.
    pub fn push(&self, message: Message, queued: Queued) -> bool {
        let mut queue = self.queue.lock();
        queue.messages.push_back((message, queued));
        !std::mem::replace(&mut queue.has_sender, true)
    }

    /// Sends until the queue is empty.
    pub async fn send_all(&self, client: &Client) {
        // It shrinks at a refusal, so that many bad messages do not each have the rest sent again.
        let mut window = limits::BATCH_MESSAGES;
        let mut backoff = Backoff::default();
        while let Some((mut messages, mut batch)) = self.next_batch(window) {
            let count = messages.len();
            let (error, retry_after) = match client.offer(&self.name, &messages).await {
                Ok(published) => {
                    messages.drain(..published.len());
                    for (queued, published) in batch.drain(..published.len()).zip(published) {
                        let _ = queued.reply.send(Ok(published));
                    }
                    self.put_back(messages, batch);
                    window = limits::BATCH_MESSAGES.min(2 * window);
                    backoff = Backoff::default();
                    continue;
                }
                Err(Setback::BadRequest(_)) if count > 1 => {
                    self.put_back(messages, batch);
                    window = count / 2;
                    continue;
                }
                Err(Setback::BadMessage(index, error)) => {
                    self.put_back(messages, batch);
                    self.fail(&error, |place, _| place == index);
                    window = index.max(1);
                    continue;
                }
                Err(
                    Setback::BadRequest(error)
                    | Setback::NoTopic(error)
                    | Setback::Failed { error, is_lasting: true, .. },
                ) => {
                    self.put_back(messages, batch);
                    self.fail(&error, |place, _| place < count);
                    continue;
                }
                Err(
                    Setback::NoRoom { error, in_doubt, retry_after }
                    | Setback::Failed { error, in_doubt, retry_after, .. },
                ) => {
                    batch.iter_mut().for_each(|queued| queued.in_doubt |= in_doubt);
                    (error, retry_after)
                }
            };
            self.put_back(messages, batch);
            self.pause(retry_after.min(limits::DURATION) + backoff.next_pause(), &error).await;
        }
    }

    /// Fails all that is queued, for a sender that is gone. The next message starts another.
    pub fn abandon(&self) {
        let Queue { messages, .. } = std::mem::take(&mut *self.queue.lock());
        for (_, queued) in messages {
            let error = Error::unavailable("the runtime shut down while the message was queued");
            let _ = queued.reply.send(Err(PublishError { error, in_doubt: queued.in_doubt }));
        }
    }

    fn next_batch(&self, window: usize) -> Option<(Vec<Message>, Vec<Queued>)> {
        let mut queue = self.queue.lock();
        let mut bytes = 0;
        let fits = |(_, queued): &&(Message, Queued)| {
            bytes += queued.bytes;
            bytes <= BATCH_BYTES
        };
        let count = queue.messages.iter().take(window).take_while(fits).count().max(1);
        queue.has_sender = !queue.messages.is_empty();
        queue.has_sender.then(|| queue.messages.drain(..count).unzip())
    }

    fn put_back(&self, messages: Vec<Message>, batch: Vec<Queued>) {
        let mut queue = self.queue.lock();
        messages.into_iter().zip(batch).rev().for_each(|entry| queue.messages.push_front(entry));
    }

    /// Waits before the next attempt, and fails the messages whose time runs out meanwhile.
    async fn pause(&self, length: Duration, cause: &Error) {
        // Deadlines that are close together are met in one pass over the queue.
        const GRAIN: Duration = Duration::from_millis(50);

        let end = Instant::now() + length;
        loop {
            let now = Instant::now();
            self.fail(cause, |_, queued| queued.deadline <= now);
            let next = self.queue.lock().messages.iter().map(|(_, queued)| queued.deadline).min();
            match next {
                Some(deadline) if now < end => {
                    sleep_until(end.min(deadline.max(now + GRAIN))).await
                }
                _ => return,
            }
        }
    }

    /// Fails the chosen messages. One that is in doubt could yet be stored after its key's later
    /// messages, so those fail with it.
    fn fail(&self, cause: &Error, is_chosen: impl Fn(usize, &Queued) -> bool) {
        let mut queue = self.queue.lock();
        let mut doubted = HashSet::new();
        for place in 0..queue.messages.len() {
            let Some((message, queued)) = queue.messages.pop_front() else { break };
            let error = if is_chosen(place, &queued) {
                cause.clone()
            } else if message.key.as_ref().is_some_and(|key| doubted.contains(key)) {
                let detail = format!("an earlier message of its key is in doubt: {cause}");
                Error::new(cause.kind(), detail)
            } else {
                queue.messages.push_back((message, queued));
                continue;
            };
            doubted.extend(message.key.filter(|_| queued.in_doubt));
            let _ = queued.reply.send(Err(PublishError { error, in_doubt: queued.in_doubt }));
        }
    }
}
