//! In-process handlers.

use std::any::Any;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use penstock_core::api::{Category, Error, Result};
use penstock_core::delivery::{Fault, NextTry};
use penstock_core::units::format_duration;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::settle::Verb;
use crate::engine::Engine;
use crate::engine::partition::Partition;
use crate::engine::subscription::Subscription;
use crate::message::Delivery;

const LEASED_AT_ONCE: usize = 256;
const RETRY_AFTER: Duration = Duration::from_secs(1);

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

    /// Waits until the bus closes. It fails if the subscription does not exist, or is deleted.
    pub async fn join(self) -> Result<()> {
        self.task.await.unwrap_or_else(|error| Err(Error::unavailable(error.to_string())))
    }
}

struct Handling<H> {
    subscription: Arc<Subscription>,
    handler: H,
}

impl Engine {
    pub(crate) fn handle<H, F, E>(self: &Arc<Self>, name: &str, handler: H) -> Worker
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display + 'static,
    {
        let (engine, stop) = (Arc::clone(self), self.services.draining.child_token());
        let (subscription, stopping) = (self.subscription(name), stop.clone());
        let work = async move {
            let handling = Arc::new(Handling { subscription: subscription?, handler });
            let stopped =
                engine.services.stopped.run_until_cancelled(engine.work(handling, stopping));
            stopped.await.unwrap_or(Ok(()))
        };
        let log = |error: &Error| tracing::error!("a handler has stopped: {error}");
        Worker {
            stop,
            task: self.workers.spawn(work.map(move |it: Result<()>| it.inspect_err(log))),
        }
    }

    async fn work<H, F, E>(&self, handling: Arc<Handling<H>>, stop: CancellationToken) -> Result<()>
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display + 'static,
    {
        let (subscription, mut runs) = (&handling.subscription, JoinSet::new());
        let ended = loop {
            while runs.try_join_next().is_some() {}
            let leased =
                match stop.run_until_cancelled(self.take(subscription, LEASED_AT_ONCE, None)).await
                {
                    None | Some(Ok(None)) => break Ok(()),
                    Some(Ok(Some(leased))) => leased,
                    Some(Err(error)) if error.is_transient() => {
                        tracing::warn!(subscription = subscription.name, "cannot deliver: {error}");
                        stop.run_until_cancelled(tokio::time::sleep(RETRY_AFTER)).await;
                        continue;
                    }
                    Some(Err(error)) => break Err(error),
                };
            for (partition, deliveries) in leased.into_parts() {
                let same_key = |a: &Delivery, b: &Delivery| {
                    a.meta().key.is_some_and(|it| b.meta().key == Some(it))
                };
                for run in deliveries.chunk_by(same_key) {
                    runs.spawn(Arc::clone(&handling).run(Arc::clone(&partition), run.to_vec()));
                }
            }
        };
        runs.join_all().await;
        ended.and(self.services.flush().await)
    }
}

impl<H, F, E> Handling<H>
where
    H: Fn(Delivery) -> F,
    F: Future<Output = Result<(), E>>,
    E: Display,
{
    /// Handles one key's messages, one after another.
    async fn run(self: Arc<Self>, partition: Arc<Partition>, run: Vec<Delivery>) {
        let (lane, clock) = (self.subscription.id, &partition.log.services.clock);
        let receipts: Vec<_> = run.iter().map(Delivery::lease).collect();
        let mut latencies = Vec::new();
        for (place, delivery) in run.into_iter().enumerate() {
            // The handler's time starts just before its lease's does, so that it is cancelled
            // before its key can go to another.
            let timeout = self.subscription.config().record.settings.ack_timeout;
            let deadline = tokio::time::Instant::now() + timeout;
            let still_leased = partition.with(|machine| {
                receipts[place..]
                    .iter()
                    .all(|it| machine.extend(lane, it.position.sequence, it.token))
            });
            if !still_leased {
                break;
            }
            let verb = self.attempt(delivery, deadline, timeout).await;
            partition.with(|machine| verb.apply(machine, lane, receipts[place], &mut latencies));
        }
        self.subscription.record_latencies(clock.now(), latencies);
    }

    async fn attempt(
        &self,
        delivery: Delivery,
        deadline: tokio::time::Instant,
        timeout: Duration,
    ) -> Verb {
        let handled = async { (self.handler)(delivery).await.map_err(|error| error.to_string()) };
        let handled = AssertUnwindSafe(handled).catch_unwind();
        let (category, reason) = match tokio::time::timeout_at(deadline, handled).await {
            Ok(Ok(Ok(()))) => return Verb::Ack,
            Ok(Ok(Err(reason))) => (Category::Nacked, reason),
            Ok(Err(panic)) => {
                (Category::Nacked, format!("the handler panicked: {}", panic_text(&*panic)))
            }
            Err(_) => (Category::Timeout, format!("not acked within {}", format_duration(timeout))),
        };
        Verb::Fail(Box::new(Fault { category, reason, counted: true, next_try: NextTry::Backoff }))
    }
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("(not text)")
}
