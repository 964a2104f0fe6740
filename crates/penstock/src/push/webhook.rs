//! Webhooks as receivers: what each outcome of a request means.

use std::sync::Arc;

use async_trait::async_trait;
use penstock_core::api::Category;
use penstock_core::flow::Failure;
use penstock_core::units::format_duration;

use super::job::Job;
use super::receiver::{Receiver, Refusal, Reply, Target};
use super::unloaded::UnloadedRequest;
use crate::base::error::{Error, Result};
use crate::base::fair_pool::FairPool;
use crate::runtime::catalog::Catalog;
use crate::runtime::selector::SubscriptionConfig;
use crate::webhook::{Outcome, REQUESTS};

pub(super) struct Webhook {
    pub catalog: Arc<Catalog>,
    /// The memory of the unloaded requests that are being written.
    pub memory: Arc<FairPool>,
}

fn removed(config: &SubscriptionConfig) -> Error {
    Error::not_found("webhook of subscription", &config.record.name)
}

#[async_trait]
impl Receiver for Webhook {
    fn target(&self, config: &SubscriptionConfig) -> Result<Target> {
        let webhook = config.record.settings.webhook.as_ref().zip(config.endpoint());
        let (settings, endpoint) = webhook.ok_or_else(|| removed(config))?;
        Ok(Target {
            address: settings.url.clone(),
            batch: endpoint.batch_size(),
            breaker: settings.breaker,
        })
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn sockets(&self) -> Option<Arc<FairPool>> {
        Some(Arc::clone(&REQUESTS))
    }

    fn can_reload(&self) -> bool {
        true
    }

    async fn send(&self, config: &SubscriptionConfig, job: &Job) -> Reply {
        let timeout = config.record.settings.ack_timeout;
        let deliveries = job.next_request();
        let outcome = match (config.endpoint(), job.unloaded_bytes) {
            (Some(endpoint), None) => endpoint.deliver(deliveries, config.signer(), timeout).await,
            (Some(endpoint), Some(bytes)) => {
                let Self { catalog, memory } = self;
                let subscription = config.record.id;
                let request = UnloadedRequest { catalog, memory, subscription, deliveries, bytes };
                Box::pin(endpoint.deliver_unloaded(&request, config.signer(), timeout)).await
            }
            (None, _) => Outcome::Unreachable { reason: removed(config).to_string() },
        };
        let (failure, category, reason, retry_after) = match outcome {
            Outcome::Delivered => return Reply::Acked(None),
            Outcome::Answered(result) => return Reply::Acked(Some(result)),
            Outcome::Abandoned => return Reply::Abandoned,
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
