//! In-process handlers.

use std::fmt::Display;

use async_trait::async_trait;
use penstock_core::api::{self, Category, RawJson};
use penstock_core::flow::Failure;
use penstock_core::units::format_duration;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::job::Job;
use super::receiver::{Receiver, Refusal, Reply, Target};
use crate::base::error::{Error, Result};
use crate::base::message::Delivery;
use crate::consume::refuse_if_pushed;
use crate::runtime::selector::SubscriptionConfig;

/// A running handler. Dropping this leaves it running until the bus closes.
#[derive(Debug)]
pub struct Worker {
    pub(super) stop: CancellationToken,
    pub(super) task: JoinHandle<Result<()>>,
}

impl Worker {
    /// Takes no more messages, and returns once those in hand are done and their acks are on disk.
    pub async fn stop(self) -> api::Result<()> {
        self.stop.cancel();
        self.join().await
    }

    /// Waits until the bus closes. It fails if the subscription does not exist, is deleted, or has
    /// a webhook, and if the bus stops itself.
    pub async fn join(self) -> api::Result<()> {
        Ok(self.task.await.map_err(|error| Error::unavailable(error.to_string()))??)
    }
}

pub(super) struct Handler<H>(pub H);

#[async_trait]
impl<H, F, E> Receiver for Handler<H>
where
    H: Fn(Delivery) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Option<RawJson>, E>> + Send,
    E: Display,
{
    fn target(&self, config: &SubscriptionConfig) -> Result<Target> {
        refuse_if_pushed(config)?;
        Ok(Target { address: String::new(), batch: 1, breaker: false })
    }

    async fn send(&self, config: &SubscriptionConfig, job: &Job, _: bool) -> Reply {
        let timeout = config.record.settings.ack_timeout;
        let handled = async {
            let mut result = None;
            for delivery in job.next_request() {
                result = self.0(delivery.clone()).await.map_err(|error| error.to_string())?;
            }
            let checked = result.as_ref().map(RawJson::check_as_result).transpose();
            checked.map(|_| result).map_err(|error| error.to_string())
        };
        let (failure, category, reason) = match tokio::time::timeout(timeout, handled).await {
            Ok(Ok(result)) => return Reply::Acked(result),
            Ok(Err(reason)) => (Failure::Other, Category::Nacked, reason),
            Err(_) => {
                let reason = format!("not acked within {}", format_duration(timeout));
                (Failure::TimedOut, Category::Timeout, reason)
            }
        };
        Reply::Failed(Box::new(Refusal { failure, category, reason, retry_after: None }))
    }
}
