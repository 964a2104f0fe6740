//! Settling the requests that have ended.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use penstock_core::api::Category;
use penstock_core::delivery::{Fault, NextTry};
use penstock_core::flow::{Charge, Failure, LONGEST_RETRY_AFTER, Micros, Setback};
use penstock_core::units::millis;
use tokio::task::JoinError;

use super::{Driver, STORE_RETRY, micros};
use crate::base::ids::Receipt;
use crate::base::message::Delivery;
use crate::base::tasks::panic_text;
use crate::consume::Verb;
use crate::push::PauseCause;
use crate::push::job::Job;
use crate::push::receiver::{Refusal, Reply};

/// A job whose next request has ended.
pub(super) struct Completion {
    pub job: Job,
    pub reply: Reply,
    pub era: u32,
    pub began_at: Micros,
    pub is_probe: bool,
}

/// What a number of replies come to.
#[derive(Default)]
struct Settlement {
    steps: Vec<(Receipt, Verb)>,
    /// Jobs that go on, each after the ack that it follows.
    sequels: Vec<(Receipt, Job)>,
    gone: Option<String>,
    /// The last failure, if it is time to see whether `disable_after` has run out.
    overdue: Option<String>,
}

/// Turns a panic into a failure, so that every lease comes back.
pub(super) async fn guarded(request: impl Future<Output = Reply>) -> Reply {
    AssertUnwindSafe(request).catch_unwind().await.unwrap_or_else(|panic| {
        let reason = format!("the handler panicked: {}", panic_text(&*panic));
        Reply::Failed(Box::new(Refusal {
            failure: Failure::Other,
            category: Category::Nacked,
            reason,
            retry_after: None,
        }))
    })
}

impl Driver {
    /// Settles this request and every other that has ended.
    pub(super) async fn complete(&mut self, first: Result<Completion, JoinError>) {
        let mut settlement = Settlement::default();
        let mut next = Some(first);
        // A reply from an old URL must not make a wait that the new one has to sit out. If this fails,
        // the driver's next step fails too.
        let _ = self.follow_settings();
        let now = self.now();
        self.indicators.note_activity();
        while let Some(joined) = next {
            // A request is cancelled only when the runtime shuts down.
            if let Ok(completion) = joined {
                self.judge(completion, now, &mut settlement);
            }
            next = self.requests.try_join_next();
        }
        let stale = self.settle(settlement.steps);
        for (after, job) in settlement.sequels {
            if stale.contains(&after) { self.release([job]) } else { self.queue.push_front(job) }
        }
        if let Some(reason) = settlement.gone {
            self.pause(PauseCause { reason, disable_after: None }).await;
        } else if let Some(reason) = settlement.overdue {
            Box::pin(self.disable_if_due(reason)).await;
        }
    }

    fn disable_after(&self) -> Option<Duration> {
        self.config.record.settings.webhook.as_ref()?.disable_after
    }

    async fn disable_if_due(&mut self, reason: String) {
        let Some(limit) = self.disable_after() else { return };
        let record = &self.config.record;
        match self.streak.review(&self.services, &self.stats, record, millis(limit)).await {
            Ok(true) => self.pause(PauseCause { reason, disable_after: Some(limit) }).await,
            Ok(false) => {}
            Err(error) => {
                tracing::warn!(
                    subscription = record.name,
                    "cannot tell how long it has failed: {error}"
                );
            }
        }
    }

    fn judge(&mut self, completion: Completion, now: Micros, settlement: &mut Settlement) {
        let Completion { mut job, reply, era, began_at, is_probe } = completion;
        self.in_flight -= job.request_count();
        let sent = job.take_request();
        let is_current = era == self.era;
        self.memory.free(&sent);
        self.is_probing &= !(is_probe && is_current);
        let steps = &mut settlement.steps;
        let receipts = sent.iter().map(Delivery::lease);
        match reply {
            Reply::Acked(mut result) => {
                steps.extend(receipts.map(|it| (it, Verb::Ack(result.take()))));
                if is_current {
                    let positions = sent.iter().map(|it| it.position());
                    self.flow.succeeded(positions, now.saturating_sub(began_at), is_probe);
                    self.pacer.acked(sent.len());
                    if self.disable_after().is_some() {
                        self.streak.note_success(self.services.clock.now());
                    }
                    self.indicators.set_breaker(false, "a delivery succeeded");
                }
                if let Some(last) = sent.last().filter(|_| job.request_count() > 0) {
                    settlement.sequels.push((last.lease(), job));
                }
                return;
            }
            Reply::Failed(refusal) if is_current => {
                let is_retry = is_probe || sent.iter().any(|it| self.has_failed(it));
                let longest_backoff = millis(self.config.record.settings.retry.max_backoff);
                let wait =
                    if is_retry { longest_backoff.max(LONGEST_RETRY_AFTER / 1000) } else { 0 };
                steps.extend(receipts.zip(self.charge(&sent, &refusal, is_probe)));
                if let Some(limit) = self.disable_after()
                    && self.streak.note_failure(self.services.clock.now(), wait, millis(limit))
                {
                    settlement.overdue = Some(refusal.reason);
                }
            }
            Reply::Gone(reason) if is_current => {
                steps.extend(receipts.map(|it| (it, Verb::Release)));
                settlement.gone = Some(reason);
            }
            Reply::Abandoned => {
                steps.extend(receipts.map(|it| (it, Verb::Release)));
                self.flow.shut_until(now + STORE_RETRY);
            }
            _ => steps.extend(receipts.map(|it| (it, Verb::Release))),
        }
        // The rest of its run returns behind the message that failed.
        self.memory.free(&job.into_deliveries().collect::<Vec<_>>());
    }

    pub(super) fn has_failed(&self, delivery: &Delivery) -> bool {
        delivery.attempt > 1 || self.flow.last_tried(&delivery.position()).is_some()
    }

    fn charge(&mut self, sent: &[Delivery], refusal: &Refusal, is_probe: bool) -> Vec<Verb> {
        let retry_after = refusal.retry_after.map(micros);
        if let Some(wait) = retry_after {
            let now = self.services.clock.now();
            self.subscription.breaker.lock().note_retry_after(now, wait);
        }
        let setback =
            Setback { failure: refusal.failure, retry_after, is_probe, in_flight: self.in_flight };
        let messages = sent.iter().map(|it| (it.position(), it.attempt));
        // The clock is read again, so that no `Retry-After` counts from before its reply came.
        let charges = self.flow.failed(self.now(), setback, messages);
        self.indicators.note_failure(&refusal.reason);
        self.indicators.set_breaker(self.flow.is_breaker_open(), &refusal.reason);
        let fail = |counted, next_try| {
            let reason = refusal.reason.clone();
            Verb::Fail(Box::new(Fault { category: refusal.category, reason, counted, next_try }))
        };
        let verb = |charge| match charge {
            Charge::Attempt => fail(true, NextTry::Backoff),
            Charge::Free(0) => Verb::Release,
            // The machine's clock is rounded down.
            Charge::Free(wait) => fail(false, NextTry::After(wait.div_ceil(1000) + 1)),
        };
        charges.into_iter().map(verb).collect()
    }

    /// Returns the receipts that were stale. It does not wait for the disk: a crash before then
    /// only repeats deliveries, and whatever depends on an ack waits for it when it is leased.
    fn settle(&self, steps: Vec<(Receipt, Verb)>) -> Vec<Receipt> {
        self.consumer.settle_pushed(&self.subscription, steps)
    }

    pub(super) fn release(&mut self, jobs: impl IntoIterator<Item = Job>) {
        let deliveries: Vec<_> = jobs.into_iter().flat_map(Job::into_deliveries).collect();
        self.memory.free(&deliveries);
        self.settle(deliveries.iter().map(|it| (it.lease(), Verb::Release)).collect());
    }

    pub(super) fn release_queue(&mut self) {
        if !self.queue.is_empty() {
            let jobs = std::mem::take(&mut self.queue);
            self.release(jobs);
        }
    }

    async fn pause(&mut self, cause: PauseCause) {
        // Nothing looks after its place in the queue for a socket while it waits here.
        self.sockets.give_up();
        let name = &self.subscription.name;
        if let Some(pauser) = self.pauser.upgrade()
            && let Err(error) = pauser.pause(&self.config.record, cause).await
        {
            tracing::warn!(subscription = name, "cannot pause: {error}");
            self.flow.shut_until(self.now() + STORE_RETRY);
        }
    }
}
