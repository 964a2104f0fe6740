//! The driver that pushes a subscription's messages to a webhook or an in-process handler.
//!
//! One task leases what can be sent now, runs each request as a task of its own, and settles those
//! that have ended together. It times requests itself, so its leases do not run out.

mod fetch;
mod gauges;
mod job;
mod landing;
mod news;
mod receiver;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use penstock_core::api::{Error, Result};
use penstock_core::flow::{Flow, Gate, Micros, Pacer, Rules};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) use gauges::Pushing;
pub(crate) use news::ReceiverNews;
pub(super) use receiver::{Receiver, Refusal, Reply, Target};

use crate::engine::Engine;
use crate::engine::matching::SubscriptionConfig;
use crate::engine::subscription::Subscription;
use crate::ids::Position;
use crate::message::Delivery;
use fetch::Fetched;
use gauges::Gauges;
use job::Job;
use landing::Landed;

/// How long to wait after the store has failed.
const STORE_RETRY: Micros = 1_000_000;

struct Driver<R> {
    engine: Arc<Engine>,
    subscription: Arc<Subscription>,
    receiver: Arc<R>,
    config: Arc<SubscriptionConfig>,
    target: Target,
    /// Counts changes of address, so that a late reply is not blamed on the new one.
    era: u32,
    began: Instant,
    flow: Flow<Position>,
    pacer: Pacer,
    gauges: Gauges,
    /// Leases whose messages are being read.
    loading: Option<BoxFuture<'static, Result<Fetched>>>,
    /// Leased, and not yet sent.
    queue: VecDeque<Job>,
    flights: JoinSet<Landed>,
    /// The requests of the jobs in `flights`. This is what the limit counts.
    in_flight: u32,
    is_probing: bool,
}

/// What the driver needs before it can lease more, besides the end of a request or a load.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaiting {
    Nothing,
    Messages,
    Time(Micros),
}

impl Engine {
    /// Pushes until `stop` is cancelled, and then finishes the requests in flight.
    pub(super) fn push(
        self: &Arc<Self>,
        subscription: Result<Arc<Subscription>>,
        receiver: impl Receiver,
        stop: CancellationToken,
        on_error: fn(&Error),
    ) -> JoinHandle<Result<()>> {
        let engine = Arc::clone(self);
        let work = async move { Driver::new(engine, subscription?, receiver)?.run(stop).await };
        let work = self.services.stopped.clone().run_until_cancelled_owned(work);
        self.workers.spawn(async move { work.await.unwrap_or(Ok(())).inspect_err(on_error) })
    }
}

fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

fn rules(config: &SubscriptionConfig, target: &Target) -> Rules {
    let settings = &config.record.settings;
    Rules {
        most: settings.max_in_flight,
        adaptive: settings.adaptive,
        breaker: target.breaker,
        max_attempts: settings.retry.max_attempts,
        initial_backoff: micros(settings.retry.initial_backoff),
        max_backoff: micros(settings.retry.max_backoff),
    }
}

impl<R: Receiver> Driver<R> {
    fn new(engine: Arc<Engine>, subscription: Arc<Subscription>, receiver: R) -> Result<Self> {
        let config = subscription.config();
        let target = receiver.target(&config)?;
        Ok(Self {
            flow: Flow::new(rules(&config, &target)),
            gauges: Gauges::new(&engine, &subscription),
            receiver: Arc::new(receiver),
            engine,
            subscription,
            config,
            target,
            era: 0,
            began: Instant::now(),
            pacer: Pacer::default(),
            loading: None,
            queue: VecDeque::new(),
            flights: JoinSet::new(),
            in_flight: 0,
            is_probing: false,
        })
    }

    fn now(&self) -> Micros {
        micros(self.began.elapsed())
    }

    async fn run(mut self, stop: CancellationToken) -> Result<()> {
        let ended = self.drive(&stop).await;
        self.stop_loading();
        self.release_queue();
        while let Some(landed) = self.flights.join_next().await {
            self.land(landed).await;
            self.release_queue();
        }
        ended.and(self.engine.services.flush().await)
    }

    async fn drive(&mut self, stop: &CancellationToken) -> Result<()> {
        let subscription = Arc::clone(&self.subscription);
        let (mut stopped, mut changes) = (std::pin::pin!(stop.cancelled()), subscription.changes());
        while !stop.is_cancelled() {
            self.follow_settings()?;
            self.read_news();
            let awaiting = self.advance().await;
            let timer = match awaiting {
                Awaiting::Time(at) => Some(self.began + Duration::from_micros(at)),
                _ => None,
            };
            tokio::select! {
                biased;
                Some(loaded) = OptionFuture::from(self.loading.as_mut()) => self.take_in(loaded),
                Some(landed) = self.flights.join_next() => self.land(landed).await,
                () = subscription.wake.notified(), if awaiting == Awaiting::Messages => {}
                Some(()) = OptionFuture::from(timer.map(tokio::time::sleep_until)) => {}
                _ = changes.changed() => {}
                () = &mut stopped => break,
            }
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    fn follow_settings(&mut self) -> Result<()> {
        if self.subscription.is_deleted() {
            return Err(Error::not_found("subscription", &self.subscription.name));
        }
        let config = self.subscription.config();
        if Arc::ptr_eq(&config, &self.config) {
            return Ok(());
        }
        let target = self.receiver.target(&config)?;
        let rules = rules(&config, &target);
        if target.address == self.target.address {
            self.flow.set_rules(rules);
        } else {
            (self.flow, self.pacer) = (Flow::new(rules), Pacer::default());
            (self.era, self.is_probing) = (self.era.wrapping_add(1), false);
            *self.subscription.pushing.bulletin.lock() = news::Bulletin::default();
        }
        (self.config, self.target) = (config, target);
        self.stop_loading();
        self.release_queue();
        self.gauges.set_breaker(self.flow.is_breaker_open(), "its settings changed");
        Ok(())
    }

    /// Sends what may be sent, and starts to fetch more if there is room for it.
    async fn advance(&mut self) -> Awaiting {
        let now = self.now();
        let gate = self.flow.gate(now);
        if self.engine.check_touch().is_err() {
            // Its partitions may be another node's by now.
            self.release_queue();
            return Awaiting::Time(now + STORE_RETRY);
        }
        self.dispatch(gate, now);
        let is_paced = self.subscription.is_under_pressure();
        let allowance = if is_paced { self.pacer.allowance(now) } else { Ok(usize::MAX) };
        let room = self.flow.limit().saturating_sub(self.in_flight) as usize;
        let awaiting = match (gate, allowance) {
            (Gate::ShutUntil(at), _) => Awaiting::Time(at),
            _ if self.loading.is_some() => Awaiting::Nothing,
            (Gate::Probe, _) if self.is_probing => Awaiting::Nothing,
            (Gate::Probe, _) => self.fetch_least_tried().await,
            _ if room == 0 => Awaiting::Nothing,
            (_, Err(at)) => Awaiting::Time(at),
            (Gate::Wary, _) => self.fetch_least_tried().await,
            (Gate::Open, Ok(allowed)) => {
                let batch = self.target.batch;
                self.fetch(room.saturating_mul(batch).min(allowed.max(batch)))
            }
        };
        let is_idle = self.in_flight == 0 && awaiting == Awaiting::Messages;
        self.pacer.set_busy(now, matches!(gate, Gate::Open | Gate::Wary) && !is_idle);
        self.gauges.set_throttle_rate(self.pacer.rate().filter(|_| is_paced));
        self.gauges.set_limit(match self.flow.is_breaker_open() {
            true => 1,
            false => u64::from(self.flow.limit()) * self.target.batch as u64,
        });
        awaiting
    }

    fn dispatch(&mut self, gate: Gate, now: Micros) {
        match gate {
            Gate::Open | Gate::Wary => {
                while self.in_flight < self.flow.limit()
                    && let Some(job) = self.queue.pop_front()
                {
                    self.send(job, false, now);
                }
                return;
            }
            Gate::Probe if !self.is_probing => {
                if let Some(job) = self.queue.pop_back_if(|job| job.is_least_tried) {
                    self.is_probing = true;
                    self.send(job, true, now);
                }
            }
            Gate::Probe | Gate::ShutUntil(_) => {}
        }
        self.release_queue();
    }

    /// Whether a partition has gone to another node while the job waited its turn.
    fn has_moved(&self, job: &Job) -> bool {
        let is_held = |delivery: &Delivery| {
            let (at, lane) = (delivery.position(), self.subscription.id);
            let partition = self.engine.partition_at(at.place());
            partition
                .is_some_and(|it| it.peek(|it| it.is_leased(lane, at.sequence, delivery.token)))
        };
        self.engine.services.is_shared && !job.next_request().iter().all(is_held)
    }

    fn send(&mut self, mut job: Job, is_probe: bool, now: Micros) {
        if self.has_moved(&job) {
            self.is_probing &= !is_probe;
            return self.release([job]);
        }
        self.in_flight += job.request_count();
        self.flow.sent(self.in_flight);
        if self.subscription.is_under_pressure() {
            self.pacer.sent(now, job.next_request().len());
        }
        let (receiver, config) = (Arc::clone(&self.receiver), Arc::clone(&self.config));
        let (era, began_at) = (self.era, now.saturating_sub(std::mem::take(&mut job.load_time)));
        self.flights.spawn(async move {
            let reply = landing::guarded(receiver.send(&config, job.next_request())).await;
            Landed { job, reply, era, began_at, is_probe }
        });
    }
}
