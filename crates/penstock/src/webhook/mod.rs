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

use async_trait::async_trait;
use penstock_core::api::RawJson;

pub(crate) use descriptors::REQUESTS;
pub(crate) use guard::TargetGuard;
pub(crate) use sender::Endpoint;
pub(crate) use signer::Signer;
pub(crate) use targets::Targets;

use crate::base::fair_pool::Permit;
use crate::base::message::Delivery;

/// Messages that are not kept in memory while their request waits.
#[async_trait]
pub(crate) trait Unloaded: Sync {
    /// Waits for memory, and reads them into it. `None` if they cannot be read.
    async fn load(&self) -> Option<(Vec<Delivery>, Permit)>;
}

/// What came of a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// A 2xx reply.
    Delivered,
    /// A 2xx reply whose body is kept as a result.
    Answered(RawJson),
    /// No byte of the request was sent: the guard, connecting, TLS or a pin failed.
    Unreachable { reason: String },
    /// The connection failed after sending began.
    Broken { reason: String },
    /// The request was sent, and no reply came in time.
    TimedOut,
    /// It was given up, through no fault of the receiver, since its messages could not be read in time.
    Abandoned,
    /// Any other reply. The reason has the status and the start of the body.
    Refused { status: u16, reason: String, retry_after: Option<Duration> },
}
