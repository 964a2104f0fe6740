//! Runs of failed attempts and of filter errors, as one node has seen them.

use penstock_core::delivery::{Effect, EffectKind, Millis, Revision, Sequence};
use serde::{Deserialize, Serialize};

use super::Stats;
use crate::runtime::selector::SubscriptionConfig;
use crate::runtime::subscription::Subscription;

/// With no message left to try again, a run of failed attempts is over after this long.
const FAILURES_LAPSE_MS: Millis = 60_000;
/// A run of filter errors is over after this long without one.
const FILTER_ERRORS_LAPSE_MS: Millis = 15 * 60_000;
/// How many of a run's messages are followed. Any others are taken up when they next fail.
const MOST_FOLLOWED: usize = 64;
/// How much of a failure's text is kept.
const EXCERPT_BYTES: usize = 200;

/// One subscription's latest runs on this node.
#[derive(Default)]
pub(super) struct Runs {
    pub failures: Option<Failures>,
    fates: Fates,
    pub filter_errors: Option<FilterErrors>,
}

/// What has become of the messages that failed in a run.
#[derive(Default)]
struct Fates {
    /// Those that are not dead letters, each with its count of failures. Partitions share sequences,
    /// so an entry can be here twice.
    to_retry: Vec<(Sequence, u32)>,
    /// When a request last failed that no dead letter has followed. It may have cost no attempt.
    request_failed_at: Option<Millis>,
    /// When a failure last made a dead letter, and the longest time between two that did.
    died_at: Option<Millis>,
    longest_gap: Millis,
}

impl Fates {
    /// Returns whether the message was followed.
    fn forget(&mut self, sequence: Sequence, failures: u32) -> bool {
        let place = self.to_retry.iter().position(|it| *it == (sequence, failures));
        place.map(|place| self.to_retry.swap_remove(place)).is_some()
    }

    fn add_attempt(&mut self, sequence: Sequence, number: u32) {
        self.forget(sequence, number.saturating_sub(1));
        if self.to_retry.len() < MOST_FOLLOWED {
            self.to_retry.push((sequence, number));
        }
    }

    fn add_dead_letter(&mut self, sequence: Sequence, failures: u32, at: Millis) {
        self.request_failed_at.take_if(|failed_at| *failed_at <= at);
        if self.forget(sequence, failures) {
            let gap = self.died_at.map_or(0, |before| at.saturating_sub(before));
            self.longest_gap = self.longest_gap.max(gap);
            self.died_at = self.died_at.max(Some(at));
        }
    }

    /// Slow jobs that all end as dead letters leave nothing to retry, so their run is given twice
    /// its longest gap to go on.
    fn expects_more(&self, now: Millis) -> bool {
        let allowed = self.longest_gap.saturating_mul(2);
        let keeps_its_pace = allowed > FAILURES_LAPSE_MS
            && self.died_at.is_some_and(|at| now.saturating_sub(at) <= allowed);
        !self.to_retry.is_empty() || self.request_failed_at.is_some() || keeps_its_pace
    }
}

/// Failed attempts, with no ack on their node between them.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Failures {
    pub first_at: Millis,
    pub last_at: Millis,
    pub last_reason: String,
}

impl Failures {
    pub fn is_recent(&self, now: Millis) -> bool {
        now <= self.last_at + FAILURES_LAPSE_MS
    }

    /// Whether there has been work ever since, given since when the buffer has not been empty.
    fn has_had_work(&self, buffered_since: Option<Millis>) -> bool {
        buffered_since.is_some_and(|since| since <= self.last_at)
    }
}

/// Messages on which one version of a filter could not be evaluated.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct FilterErrors {
    version: Revision,
    pub first_at: Millis,
    last_at: Millis,
    pub count: u64,
}

impl FilterErrors {
    pub fn is_current(&self, config: &SubscriptionConfig, now: Millis) -> bool {
        self.version == config.selector().since && now <= self.last_at + FILTER_ERRORS_LAPSE_MS
    }
}

/// The last line of a reason, which in a stack trace or a log is the one that matters.
pub(super) fn excerpt(reason: &str) -> String {
    let line = reason.trim().lines().next_back().unwrap_or_default().trim();
    let kept = &line[..line.floor_char_boundary(EXCERPT_BYTES)];
    format!("{kept}{}", if kept.len() < line.len() { "..." } else { "" })
}

impl Stats {
    /// Takes in something that a partition has recorded of a failing message.
    pub fn record_effect(&self, effect: &Effect) {
        match &effect.kind {
            EffectKind::Failed { number, reason, .. } => {
                let Some(subscription) = self.catalog.subscription_by_id(effect.lane) else {
                    return;
                };
                let meters = self.meters(&subscription);
                let acked_at = meters.latency.lock().last_at();
                let mut runs = meters.runs.lock();
                runs.add_failure(&subscription, effect.at, reason, acked_at);
                runs.fates.add_attempt(effect.sequence, *number);
            }
            EffectKind::DeadLettered { failures, .. } => {
                let Some(meters) = self.existing_meters(effect.lane) else { return };
                meters.runs.lock().fates.add_dead_letter(effect.sequence, *failures, effect.at);
            }
            _ => {}
        }
    }

    pub(super) fn record_filter_errors(&self, config: &SubscriptionConfig, count: u64) {
        let Some(subscription) = self.catalog.subscription_by_id(config.record.id) else { return };
        let now = self.services.clock.now();
        let meters = self.meters(&subscription);
        let run = &mut meters.runs.lock().filter_errors;
        let earlier = run.filter(|run| run.is_current(config, now));
        *run = Some(FilterErrors {
            version: config.selector().since,
            first_at: earlier.map_or(now, |run| run.first_at),
            last_at: now,
            count: earlier.map_or(0, |run| run.count) + count,
        });
    }
}

impl Runs {
    /// Whether the run is expected to go on. Other messages in the buffer do not show that it will.
    pub fn is_unfinished(&self, buffered_since: Option<Millis>, now: Millis) -> bool {
        self.failures.as_ref().is_some_and(|run| run.has_had_work(buffered_since))
            && self.fates.expects_more(now)
    }

    pub fn add_failed_request(
        &mut self,
        subscription: &Subscription,
        at: Millis,
        reason: &str,
        acked_at: Option<Millis>,
    ) {
        self.add_failure(subscription, at, reason, acked_at);
        self.fates.request_failed_at = Some(at);
    }

    fn add_failure(
        &mut self,
        subscription: &Subscription,
        at: Millis,
        reason: &str,
        acked_at: Option<Millis>,
    ) {
        let buffered_since = subscription.totals.onsets().buffered;
        let goes_on = |run: &Failures| {
            acked_at < Some(run.last_at) && (run.is_recent(at) || run.has_had_work(buffered_since))
        };
        let earlier = self.failures.take().filter(goes_on);
        if earlier.is_none() {
            self.fates = Fates::default();
        }
        self.failures = Some(Failures {
            first_at: earlier.as_ref().map_or(at, |run| run.first_at),
            last_at: earlier.map_or(at, |run| run.last_at.max(at)),
            last_reason: excerpt(reason),
        });
    }
}
