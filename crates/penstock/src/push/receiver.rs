//! What a webhook and an in-process handler have in common.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use penstock_core::api::{Category, RawJson};
use penstock_core::flow::Failure;

use super::job::Job;
use crate::base::error::Result;
use crate::base::fair_pool::FairPool;
use crate::runtime::selector::SubscriptionConfig;

/// What messages are pushed to.
#[async_trait]
pub(super) trait Receiver: Send + Sync + 'static {
    /// How to push under these settings. An error ends the driver.
    fn target(&self, config: &SubscriptionConfig) -> Result<Target>;

    /// Whether it is in another process, and so may still be at work when this one has ended.
    fn is_remote(&self) -> bool {
        false
    }

    /// The pool that each request takes a socket from, if it needs one.
    fn sockets(&self) -> Option<Arc<FairPool>> {
        None
    }

    /// Whether it can send a job that has been [unloaded](Job::unload).
    fn can_reload(&self) -> bool {
        false
    }

    /// Sends a job's next request. It must end within `ack_timeout`.
    async fn send(&self, config: &SubscriptionConfig, job: &Job, is_probe: bool) -> Reply;
}

pub(super) struct Target {
    /// When this changes, what was learnt of the receiver is forgotten.
    pub address: String,
    /// The most messages in a request.
    pub batch: usize,
    pub breaker: bool,
}

pub(super) enum Reply {
    /// With its result, if it has one.
    Acked(Option<RawJson>),
    Failed(Box<Refusal>),
    /// The receiver wants no more, for this reason.
    Gone(String),
    /// The bus could not read the messages in time, which costs them nothing.
    Abandoned,
}

pub(super) struct Refusal {
    pub failure: Failure,
    pub category: Category,
    pub reason: String,
    pub retry_after: Option<Duration>,
}
