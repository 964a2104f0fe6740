//! Settling the requests that have ended.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use penstock_core::api::Category;
use penstock_core::delivery::{Fault, NextTry};
use penstock_core::flow::{Charge, Failure, Micros, Setback};
use tokio::task::JoinError;

use super::{Driver, STORE_RETRY, micros};
use crate::base::ids::Receipt;
use crate::base::message::Delivery;
use crate::base::tasks::panic_text;
use crate::consume::Verb;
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
            self.pause(&reason).await;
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
                    self.indicators.set_breaker(false, "a delivery succeeded");
                }
                if let Some(last) = sent.last().filter(|_| job.request_count() > 0) {
                    settlement.sequels.push((last.lease(), job));
                }
                return;
            }
            Reply::Failed(refusal) if is_current => {
                steps.extend(receipts.zip(self.charge(&sent, &refusal, is_probe)));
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

    async fn pause(&mut self, reason: &str) {
        // Its name may belong to another subscription by now.
        if self.subscription.is_deleted() {
            return;
        }
        // Nothing looks after its place in the queue for a socket while it waits here.
        self.sockets.give_up();
        let name = &self.subscription.name;
        if let Some(pauser) = self.pauser.upgrade()
            && let Err(error) = pauser.pause(name, reason).await
        {
            tracing::warn!(subscription = name, "cannot pause: {error}");
            self.flow.shut_until(self.now() + STORE_RETRY);
        }
    }
}
