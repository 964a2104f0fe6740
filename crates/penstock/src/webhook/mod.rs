//! Sending signed requests to a subscription's `webhook` and `notify_url`.
//!
//! This sends one request and says what came of it. When to send, and what a failure costs, is the
//! push driver's to decide.

// Without the sender, settings and secrets are still stored, but nothing signs or connects.
#![cfg_attr(not(feature = "webhooks"), allow(dead_code))]

mod descriptors;
mod guard;
#[cfg_attr(not(feature = "webhooks"), path = "no_sender.rs")]
mod sender;
mod signer;
mod targets;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use descriptors::REQUESTS;
pub(crate) use guard::TargetGuard;
pub(crate) use sender::Endpoint;
pub(crate) use signer::Signer;
pub(crate) use targets::Targets;

/// What came of a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// A 2xx reply.
    Delivered,
    /// No byte of the request was sent: the guard, connecting, TLS or a pin failed.
    Unreachable { reason: String },
    /// The connection failed after sending began.
    Broken { reason: String },
    /// The request was sent, and no reply came in time.
    TimedOut,
    /// Any other reply. The reason has the status and the start of the body.
    Refused { status: u16, reason: String, retry_after: Option<Duration> },
}
