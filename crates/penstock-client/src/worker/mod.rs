//! A worker: it pulls, runs a handler for each message, keeps the leases and settles them.
//!
//! All but the handlers run on a thread of the worker's own, with connections of its own, so that
//! handlers which block every thread of the program's runtime hold up no lease, ack or signal.

mod crew;
mod handler;
mod leases;
mod notice;
mod puller;
mod runs;
mod settler;
mod supervisor;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::limits;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crew::Settings;
pub use crew::Tuning;
pub use handler::{HandlerError, Verdict};
pub use notice::Notice;
pub use supervisor::WorkerError;
use supervisor::{StopRequests, supervise};

use crate::{Client, Delivery, Error, RawJson};

/// Runs a handler for each of a subscription's messages: many at once, and each key in order.
///
/// ```no_run
/// use penstock_client::{Client, HandlerError};
///
/// # async fn example(client: Client) -> Result<(), penstock_client::WorkerError> {
/// let worker = client.worker("charge", |delivery| async move {
///     let cents: i64 = delivery.json()?;
///     if cents < 0 {
///         return Err(HandlerError::reject("a negative amount"));
///     }
///     Ok(())
/// });
/// worker.concurrency(16).run().await
/// # }
/// ```
///
/// It extends a lease for as long as its handler runs, and outlasts restarts of the server and the
/// errors of proxies. Its warnings go to `tracing`.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    settings: Settings,
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("subscription", &self.settings.subscription).finish()
    }
}

impl Client {
    /// Makes a worker. `Ok` acks, and an error or a panic is a failed attempt. The error is a
    /// [`HandlerError`], or anything that implements `Display`.
    pub fn worker<H, F, E>(&self, subscription: &str, handler: H) -> Worker
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<HandlerError>,
    {
        self.worker_with_results(subscription, move |delivery| {
            let handling = handler(delivery);
            async move { handling.await.map(|()| None) }
        })
    }

    /// As [`Client::worker`], but an ack may have a result, which dependents get with the message.
    /// One above 16 KiB makes a dead letter, since another attempt would repeat the work.
    pub fn worker_with_results<H, F, E>(&self, subscription: &str, handler: H) -> Worker
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Option<RawJson>, E>> + Send + 'static,
        E: Into<HandlerError>,
    {
        let handler = Arc::new(handler);
        self.tuned_worker(subscription, Tuning::default(), move |deliveries| {
            let handler = Arc::clone(&handler);
            async move {
                let mut verdicts = Vec::with_capacity(1);
                for delivery in deliveries {
                    verdicts.push(Verdict::of(handler(delivery).await.map_err(Into::into)));
                }
                verdicts
            }
        })
    }

    /// The handler gives a verdict on each of its deliveries. Those that it gives none are released.
    #[doc(hidden)]
    pub fn tuned_worker<H, F>(&self, subscription: &str, tuning: Tuning, handler: H) -> Worker
    where
        H: Fn(Vec<Delivery>) -> F + Send + Sync + 'static,
        F: Future<Output = Vec<Verdict>> + Send + 'static,
    {
        let settings = Settings {
            client: self.apart(),
            subscription: subscription.to_owned(),
            handler: Arc::new(move |deliveries| Box::pin(handler(deliveries))),
            concurrency: 16,
            stop_timeout: Duration::from_secs(25),
            tuning,
        };
        Worker { settings }
    }
}

impl Worker {
    /// Sets how many handlers may run at once: 16 by default, and from 1 to 10,000. The worker
    /// holds leases for at most twice as many keys, where a message with no key counts as one.
    pub fn concurrency(mut self, count: usize) -> Self {
        self.settings.concurrency = count;
        self
    }

    /// Sets how long a stop waits for running handlers and their acks: 25 seconds by default.
    pub fn stop_timeout(mut self, timeout: Duration) -> Self {
        self.settings.stop_timeout = timeout.min(limits::DURATION);
        self
    }

    /// Works until SIGTERM or SIGINT. It then lets the running handlers finish, delivers their acks,
    /// and releases the other messages. A second signal, a second or more later, ends that wait.
    ///
    /// From here on these signals no longer end the process, even once this has returned. Dropping
    /// the future cancels the handlers, and leaves their leases to run out.
    pub async fn run(self) -> Result<(), WorkerError> {
        self.run_with(StopRequests::Signals).await
    }

    /// As [`Worker::run`], but it stops when `stop` is ready, and leaves signals alone.
    pub async fn run_until(
        self,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> Result<(), WorkerError> {
        self.run_with(StopRequests::When(Box::pin(stop))).await
    }

    async fn run_with(self, requests: StopRequests) -> Result<(), WorkerError> {
        let Self { settings } = self;
        limits::check_count(
            "concurrency",
            settings.concurrency as u64,
            limits::BATCH_MESSAGES as u64,
        )?;
        let handlers = Handle::current();
        let (report, ended) = oneshot::channel();
        let thread = std::thread::Builder::new().name("penstock-worker".into());
        thread
            .spawn(move || supervise(settings, handlers, requests, report))
            .map_err(|error| Error::unavailable(format!("cannot start a thread: {error}")))?;
        ended.await.map_err(|_| Error::unavailable("the worker's thread panicked"))?
    }
}
