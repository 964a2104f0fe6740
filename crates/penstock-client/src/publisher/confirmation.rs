//! What comes of a queued message.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use crate::{Error, Published};

pub(super) type Reply = oneshot::Sender<Result<Published, PublishError>>;

/// Why a [`Publisher`](crate::Publisher) could not confirm a message.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PublishError {
    /// The cause.
    pub error: Error,
    /// Whether it was sent with no sure answer, and may be stored. If so, the messages of its key
    /// that were queued behind it have failed too.
    pub in_doubt: bool,
}

impl fmt::Display for PublishError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let doubt = if self.in_doubt { " (the message may be stored)" } else { "" };
        write!(f, "{}{doubt}", self.error)
    }
}

impl std::error::Error for PublishError {}

impl From<PublishError> for Error {
    fn from(failed: PublishError) -> Self {
        Self::new(failed.error.kind(), failed.to_string())
    }
}

/// A future that is ready when a queued message is on disk, or has failed.
#[derive(Debug)]
pub struct Confirmation(oneshot::Receiver<Result<Published, PublishError>>);

impl Confirmation {
    pub(super) fn channel() -> (Reply, Self) {
        let (reply, answer) = oneshot::channel();
        (reply, Self(answer))
    }
}

impl Future for Confirmation {
    type Output = Result<Published, PublishError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|answer| {
            answer.unwrap_or_else(|_| {
                let error = Error::unavailable("the runtime shut down before the bus answered");
                Err(PublishError { error, in_doubt: true })
            })
        })
    }
}
