//! What a handler says of a message.

use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::limits;

use crate::{Delivery, RawJson};

pub(super) type Handler =
    Arc<dyn Fn(Vec<Delivery>) -> Pin<Box<dyn Future<Output = Vec<Verdict>> + Send>> + Send + Sync>;

/// A handler's failure. Anything that implements `Display` converts to one, so `?` works: that is a
/// failed attempt, which is retried after the subscription's backoff.
#[derive(Debug, Clone)]
pub struct HandlerError {
    pub(super) reason: String,
    pub(super) delay: Option<Duration>,
    pub(super) is_final: bool,
}

impl HandlerError {
    /// Makes the message a dead letter at once.
    pub fn reject(reason: impl Display) -> Self {
        Self { is_final: true, ..reason.into() }
    }

    /// A failed attempt that is retried after this long, in place of the backoff.
    pub fn retry_after(delay: Duration, reason: impl Display) -> Self {
        Self { delay: Some(delay.min(limits::DURATION)), ..reason.into() }
    }
}

impl<E: Display> From<E> for HandlerError {
    fn from(error: E) -> Self {
        let mut reason = error.to_string();
        // The bus would keep no more.
        reason.truncate(reason.floor_char_boundary(limits::REASON_BYTES));
        Self { reason, delay: None, is_final: false }
    }
}

/// How a lease is to end.
#[derive(Debug, Clone)]
pub enum Verdict {
    /// The message was handled, and this is its result.
    Ack(Option<RawJson>),
    /// The attempt failed.
    Nack(HandlerError),
    /// The message was not handled, and loses no attempt.
    Release,
}

impl Verdict {
    pub(super) fn of(handled: Result<Option<RawJson>, HandlerError>) -> Self {
        match handled {
            Ok(result) => match result.as_ref().map(RawJson::check_as_result) {
                Some(Err(error)) => Self::bad_result(error),
                _ => Self::Ack(result),
            },
            Err(error) => Self::Nack(error),
        }
    }

    pub(super) fn bad_result(cause: impl Display) -> Self {
        let reason = format!("the handler succeeded, but its result is refused: {cause}");
        Self::Nack(HandlerError::reject(reason))
    }

    pub(super) fn is_ack(&self) -> bool {
        matches!(self, Self::Ack(_))
    }

    pub(super) fn is_release(&self) -> bool {
        matches!(self, Self::Release)
    }
}
