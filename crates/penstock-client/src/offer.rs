//! One attempt at a batch, for senders that decide for themselves what to do about a failure.

use std::time::Duration;

use crate::publish::{fill_request, without_index};
use crate::transport::{Failed, Source};
use crate::{Client, Error, ErrorKind, Message, Published};

/// Why a batch was not confirmed, by what its sender can do about it.
#[derive(Debug)]
pub enum Setback {
    /// The bus will not take the message at this index, and stored none.
    BadMessage(usize, Error),
    /// The bus has no such topic.
    NoTopic(Error),
    /// The request was refused for its size or its form, so a part of it may pass.
    BadRequest(Error),
    /// The bus has no room for new messages.
    NoRoom {
        /// The cause.
        error: Error,
        /// Whether some may be stored all the same.
        in_doubt: bool,
        /// How long the bus asks to be left alone.
        retry_after: Duration,
    },
    /// Nothing is known to be wrong with the messages.
    Failed {
        /// The cause.
        error: Error,
        /// Whether they may be stored all the same.
        in_doubt: bool,
        /// Whether waiting will not help.
        is_lasting: bool,
        /// How long to wait before the next attempt.
        retry_after: Duration,
    },
}

impl Setback {
    /// Judges the error that a bus in this process gave for a batch of `count` messages.
    pub fn of_bus(error: Error, count: usize) -> Self {
        let in_doubt = error.kind() == ErrorKind::Unavailable;
        Self::of(Failed { in_doubt, source: Source::Bus, ..Failed::certainly(error) }, count)
    }

    fn of(failed: Failed, count: usize) -> Self {
        let is_lasting = failed.is_lasting();
        let Failed { error, in_doubt, retry_after, source } = failed;
        // In a cluster, other nodes may have stored their part of the batch.
        let in_doubt = in_doubt || error.kind() == ErrorKind::DiskFull;
        let is_from_bus = source == Source::Bus;
        match error.kind() {
            ErrorKind::InvalidArgument | ErrorKind::SchemaViolation | ErrorKind::TooLarge
                if is_from_bus =>
            {
                match without_index(error) {
                    (Some(index), error) if index < count => Self::BadMessage(index, error),
                    (_, error) => Self::BadRequest(error),
                }
            }
            ErrorKind::TooLarge => Self::BadRequest(error),
            // A URL with a wrong path gets the same kind, for its route.
            ErrorKind::NotFound if error.detail().starts_with("there is no topic") => {
                Self::NoTopic(error)
            }
            ErrorKind::Overloaded | ErrorKind::DiskFull if is_from_bus => {
                Self::NoRoom { error, in_doubt, retry_after }
            }
            _ => Self::Failed { error, in_doubt, is_lasting, retry_after },
        }
    }
}

impl Client {
    /// Sends, once, as many of the first messages as fit a request, and confirms that many.
    #[doc(hidden)]
    pub async fn offer(
        &self,
        topic: &str,
        messages: &[Message],
    ) -> Result<Vec<Published>, Setback> {
        let (request, count) = fill_request(topic, messages)
            .map_err(|error| Setback::BadMessage(0, without_index(error).1))?;
        let sent = self.retry_for(Duration::ZERO).send_batch(&request, count).await;
        sent.map_err(|failed| Setback::of(failed, count))
    }
}
