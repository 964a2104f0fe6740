//! A driver for each subscription that has a webhook.

use std::sync::Arc;

use penstock_core::api::{Category, Error, ErrorKind, Result};
use penstock_core::flow::Failure;
use penstock_core::units::format_duration;

use super::push::{Receiver, Refusal, Reply, Target};
use crate::engine::Engine;
use crate::engine::matching::SubscriptionConfig;
use crate::engine::subscription::Subscription;
use crate::message::Delivery;
use crate::webhook::Outcome;

impl Engine {
    /// Starts a subscription's driver if it has gained a webhook, or stops it if it has lost one.
    pub(in crate::engine) fn follow_webhook(self: &Arc<Self>, subscription: &Arc<Subscription>) {
        let mut running = subscription.pushing.webhook.lock();
        if subscription.config().endpoint().is_none() {
            running.take().inspect(|stop| stop.cancel());
        } else if running.is_none() {
            let stop = running.insert(self.services.draining.child_token()).clone();
            let log = |error: &Error| {
                if error.kind() != ErrorKind::NotFound {
                    tracing::error!("a webhook has stopped: {error}");
                }
            };
            drop(self.push(Ok(Arc::clone(subscription)), Webhook, stop, log));
        }
    }
}

struct Webhook;

fn removed(config: &SubscriptionConfig) -> Error {
    Error::not_found("webhook of subscription", &config.record.name)
}

impl Receiver for Webhook {
    fn target(&self, config: &SubscriptionConfig) -> Result<Target> {
        let webhook = config.record.settings.webhook.as_ref().zip(config.endpoint());
        let (settings, endpoint) = webhook.ok_or_else(|| removed(config))?;
        let (address, breaker) = (settings.url.clone(), settings.breaker);
        Ok(Target { address, batch: endpoint.batch_size(), breaker })
    }

    async fn send(&self, config: &SubscriptionConfig, deliveries: &[Delivery]) -> Reply {
        let timeout = config.record.settings.ack_timeout;
        let outcome = match config.endpoint() {
            Some(endpoint) => endpoint.deliver(deliveries, config.signer(), timeout).await,
            None => Outcome::Unreachable { reason: removed(config).to_string() },
        };
        let (failure, category, reason, retry_after) = match outcome {
            Outcome::Delivered => return Reply::Acked,
            Outcome::Refused { status: 410, reason, .. } => return Reply::Gone(reason),
            Outcome::Refused { status, reason, retry_after } => {
                (failure_of(status), category_of(status), reason, retry_after)
            }
            Outcome::Unreachable { reason } => {
                (Failure::Unreachable, Category::Connection, reason, None)
            }
            Outcome::Broken { reason } => (Failure::Other, Category::Connection, reason, None),
            Outcome::TimedOut => {
                let reason = format!("no reply within {}", format_duration(timeout));
                (Failure::TimedOut, Category::Timeout, reason, None)
            }
        };
        Reply::Failed(Box::new(Refusal { failure, category, reason, retry_after }))
    }
}

fn failure_of(status: u16) -> Failure {
    match status {
        429 => Failure::Throttled,
        503 => Failure::Unavailable,
        _ => Failure::Other,
    }
}

fn category_of(status: u16) -> Category {
    match status {
        300..400 => Category::Http3xx,
        400..500 => Category::Http4xx,
        _ => Category::Http5xx,
    }
}
