//! The batch that the reading thread fills while the one before it is being sent.

use parking_lot::{Condvar, Mutex};
use penstock_client::Message;
use penstock_core::limits;
use tokio::sync::Notify;

use crate::failure::Outcome;

const BATCH_BYTES: usize = 4 << 20;

/// Messages, and the line on which each began.
#[derive(Default)]
pub struct Batch {
    pub messages: Vec<Message>,
    pub lines: Vec<u64>,
    bytes: usize,
    /// How the input ended, if these are its last messages.
    pub end: Option<Outcome>,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.messages.len() >= limits::BATCH_MESSAGES || self.bytes >= BATCH_BYTES
    }
}

pub struct Queue {
    batch: Mutex<Batch>,
    /// Whether a batch goes as soon as it has one message, as it must for a pipe.
    eager: bool,
    has_room: Condvar,
    is_ready: Notify,
}

impl Queue {
    pub fn new(eager: bool) -> Self {
        Self { batch: Mutex::default(), eager, has_room: Condvar::new(), is_ready: Notify::new() }
    }

    /// Adds a message, blocking while the batch is full.
    pub fn push(&self, line: u64, message: Message) {
        let mut batch = self.batch.lock();
        self.has_room.wait_while(&mut batch, |batch| batch.is_full());
        batch.bytes += size_of_message(&message);
        batch.messages.push(message);
        batch.lines.push(line);
        if batch.is_full() || (self.eager && batch.messages.len() == 1) {
            self.is_ready.notify_one();
        }
    }

    pub fn close(&self, end: Outcome) {
        self.batch.lock().end = Some(end);
        self.is_ready.notify_one();
    }

    /// Waits for the next batch to send.
    pub async fn take(&self) -> Batch {
        loop {
            if let Some(batch) = self.take_if_ready() {
                return batch;
            }
            self.is_ready.notified().await;
        }
    }

    fn take_if_ready(&self) -> Option<Batch> {
        let mut batch = self.batch.lock();
        let ready =
            batch.is_full() || batch.end.is_some() || (self.eager && !batch.lines.is_empty());
        ready.then(|| {
            self.has_room.notify_one();
            std::mem::take(&mut *batch)
        })
    }
}

fn size_of_message(message: &Message) -> usize {
    let labels = [&message.key, &message.event_type, &message.idempotency_key];
    let context = [&message.traceparent, &message.tracestate, &message.baggage];
    let labels = labels.into_iter().chain(context).flatten().map(String::len);
    let headers = message.headers.iter().map(|(name, value)| name.len() + value.len());
    message.payload().len() + labels.chain(headers).sum::<usize>()
}
