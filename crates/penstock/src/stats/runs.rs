//! Runs of failed attempts and of filter errors, as one node has seen them.

use penstock_core::delivery::{Effect, EffectKind, Millis, Revision};
use serde::{Deserialize, Serialize};

use super::Stats;
use crate::runtime::selector::SubscriptionConfig;
use crate::runtime::subscription::Subscription;

/// With no message left to try again, a run of failed attempts is over after this long.
const FAILURES_LAPSE_MS: Millis = 60_000;
/// A run of filter errors is over after this long without one.
const FILTER_ERRORS_LAPSE_MS: Millis = 15 * 60_000;
/// How much of a failure's text is kept.
const EXCERPT_BYTES: usize = 200;

/// One subscription's latest runs on this node.
#[derive(Default)]
pub(super) struct Runs {
    pub failures: Option<Failures>,
    pub filter_errors: Option<FilterErrors>,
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

    /// Whether a message may be left to try again, given since when the buffer has not been empty.
    pub fn is_unfinished(&self, buffered_since: Option<Millis>) -> bool {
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
        if let EffectKind::Failed { reason, .. } = &effect.kind
            && let Some(subscription) = self.catalog.subscription_by_id(effect.lane)
        {
            self.meters(&subscription).record_failure(&subscription, effect.at, reason);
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
    pub fn add_failure(
        &mut self,
        subscription: &Subscription,
        at: Millis,
        reason: &str,
        acked_at: Option<Millis>,
    ) {
        let buffered_since = subscription.totals.onsets().buffered;
        let goes_on = |run: &Failures| {
            acked_at < Some(run.last_at) && (run.is_recent(at) || run.is_unfinished(buffered_since))
        };
        let earlier = self.failures.take().filter(goes_on);
        self.failures = Some(Failures {
            first_at: earlier.as_ref().map_or(at, |run| run.first_at),
            last_at: earlier.map_or(at, |run| run.last_at.max(at)),
            last_reason: excerpt(reason),
        });
    }
}
