//! What a webhook and an in-process handler have in common.

use std::time::Duration;

use penstock_core::api::{Category, Result};
use penstock_core::flow::Failure;

use crate::engine::matching::SubscriptionConfig;
use crate::message::Delivery;

/// What messages are pushed to.
pub(in crate::engine::consume) trait Receiver:
    Send + Sync + 'static
{
    /// How to push under these settings. An error ends the driver.
    fn target(&self, config: &SubscriptionConfig) -> Result<Target>;

    /// Sends one request. It must end within `ack_timeout`.
    fn send(
        &self,
        config: &SubscriptionConfig,
        deliveries: &[Delivery],
    ) -> impl Future<Output = Reply> + Send;
}

pub(in crate::engine::consume) struct Target {
    /// When this changes, what was learnt of the receiver is forgotten.
    pub address: String,
    /// The most messages in a request.
    pub batch: usize,
    pub breaker: bool,
}

pub(in crate::engine::consume) enum Reply {
    Acked,
    Failed(Box<Refusal>),
    /// The receiver wants no more, for this reason.
    Gone(String),
}

pub(in crate::engine::consume) struct Refusal {
    pub failure: Failure,
    pub category: Category,
    pub reason: String,
    pub retry_after: Option<Duration>,
}
