//! What a worker tells its operator.

use std::fmt;

use crate::Error;

/// Something that a worker outlasts.
#[derive(Debug)]
pub enum Notice {
    /// Pulls have begun to fail.
    Disconnected(Error),
    /// A pull has succeeded after that.
    Reconnected,
    /// Acks have begun to fail.
    AcksDelayed(Error),
    /// The lease on the message with this id ended while the worker had it.
    LeaseLost(String),
    /// Messages were handled, and their acks did not count.
    AcksLost {
        /// How many.
        count: u64,
        /// Why.
        cause: String,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disconnected(error) => write!(f, "{error}; trying again until it is back"),
            Self::Reconnected => f.write_str("connected again"),
            Self::AcksDelayed(error) => write!(f, "cannot ack yet: {error}"),
            Self::LeaseLost(id) => {
                write!(f, "the lease on {id} is lost, so another worker may get it")
            }
            Self::AcksLost { count, cause } => {
                let noun = if *count == 1 { "message" } else { "messages" };
                write!(f, "{count} {noun} may be delivered again: {cause}")
            }
        }
    }
}
