//! In-process handlers.

use std::fmt::Display;
use std::sync::Arc;

use penstock_core::api::{Category, Error, Result};
use penstock_core::flow::Failure;
use penstock_core::units::format_duration;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::push::{Receiver, Refusal, Reply, Target};
use crate::engine::Engine;
use crate::engine::matching::SubscriptionConfig;
use crate::message::Delivery;

/// A running handler. Dropping this leaves it running until the bus closes.
#[derive(Debug)]
pub struct Worker {
    stop: CancellationToken,
    task: JoinHandle<Result<()>>,
}

impl Worker {
    /// Takes no more messages, and returns once those in hand are done and their acks are on disk.
    pub async fn stop(self) -> Result<()> {
        self.stop.cancel();
        self.join().await
    }

    /// Waits until the bus closes. It fails if the subscription does not exist, is deleted, or has
    /// a webhook.
    pub async fn join(self) -> Result<()> {
        self.task.await.unwrap_or_else(|error| Err(Error::unavailable(error.to_string())))
    }
}

impl Engine {
    pub(crate) fn handle<H, F, E>(self: &Arc<Self>, name: &str, handler: H) -> Worker
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display + 'static,
    {
        let stop = self.services.draining.child_token();
        let log = |error: &Error| tracing::error!("a handler has stopped: {error}");
        let task = self.push(self.subscription(name), Handler(handler), stop.clone(), log);
        Worker { stop, task }
    }
}

struct Handler<H>(H);

impl<H, F, E> Receiver for Handler<H>
where
    H: Fn(Delivery) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), E>> + Send,
    E: Display,
{
    fn target(&self, config: &SubscriptionConfig) -> Result<Target> {
        super::refuse_if_pushed(config)?;
        Ok(Target { address: String::new(), batch: 1, breaker: false })
    }

    async fn send(&self, config: &SubscriptionConfig, deliveries: &[Delivery]) -> Reply {
        let timeout = config.record.settings.ack_timeout;
        let handled = async {
            for delivery in deliveries {
                self.0(delivery.clone()).await.map_err(|error| error.to_string())?;
            }
            Ok(())
        };
        let (failure, category, reason) = match tokio::time::timeout(timeout, handled).await {
            Ok(Ok(())) => return Reply::Acked,
            Ok(Err(reason)) => (Failure::Other, Category::Nacked, reason),
            Err(_) => {
                let reason = format!("not acked within {}", format_duration(timeout));
                (Failure::TimedOut, Category::Timeout, reason)
            }
        };
        Reply::Failed(Box::new(Refusal { failure, category, reason, retry_after: None }))
    }
}
