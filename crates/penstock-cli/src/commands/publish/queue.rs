//! The batch that the reading thread fills while the one before it is being sent.

use parking_lot::{Condvar, Mutex};
use penstock_client::Message;
use penstock_core::limits;
use tokio::sync::Notify;

use crate::failure::Outcome;

/// A little under the 1 MiB that many proxies allow a request by default.
const BATCH_BYTES: usize = 1_000_000;

/// Messages, and the line on which each began.
#[derive(Default)]
pub struct Batch {
    pub messages: Vec<Message>,
    pub lines: Vec<u64>,
    /// How long they are in a request.
    bytes: usize,
    /// Whether the next message did not fit.
    has_overflowed: bool,
    /// How the input ended, if these are its last messages.
    pub end: Option<Outcome>,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.messages.len() >= limits::BATCH_MESSAGES || self.has_overflowed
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
        let bytes = size_in_request(&message);
        let mut batch = self.batch.lock();
        if !batch.messages.is_empty() && batch.bytes + bytes > BATCH_BYTES {
            batch.has_overflowed = true;
            self.is_ready.notify_one();
        }
        self.has_room.wait_while(&mut batch, |batch| batch.is_full());
        batch.bytes += bytes;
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

fn size_in_request(message: &Message) -> usize {
    let mut json = Vec::with_capacity(message.payload().len() + 256);
    message.write_json(&mut json);
    json.len() + ",".len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_batch_ends_before_the_message_that_would_take_it_over_1_mib() {
        let queue = std::sync::Arc::new(Queue::new(false));
        let filled = queue.clone();
        std::thread::spawn(move || {
            // As base64, these are a third longer.
            for kb in [300, 300, 300, 900, 1] {
                filled.push(1, Message::bytes(vec![0; kb * 1000], "image/png").unwrap());
            }
            filled.close(Ok(()));
        });
        for count in [2, 1, 1, 1] {
            assert_eq!(queue.take().await.messages.len(), count);
        }
    }
}
