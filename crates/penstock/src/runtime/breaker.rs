//! What one node learns of a webhook's endpoint, for the other nodes' drivers to act on.

use penstock_core::delivery::Millis;
use penstock_core::flow::{LONGEST_RETRY_AFTER, Micros};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BreakerReport {
    /// When the breaker last opened or closed. The latest change on any node stands.
    changed_at: Millis,
    is_open: bool,
    /// The end of the longest `Retry-After`.
    shut_until: Millis,
}

#[derive(Default)]
pub(crate) struct SharedBreakerState {
    /// What this node has seen for itself.
    pub own: BreakerReport,
    heard: BreakerReport,
    is_unread: bool,
}

/// What a driver must do because of what other nodes have seen.
pub(crate) struct BreakerUpdate {
    pub shut_until: Millis,
    /// This is set if another node has opened or closed the breaker since this one last did.
    pub is_open: Option<bool>,
}

impl SharedBreakerState {
    /// When the breaker last opened or closed, on any node.
    pub fn changed_at(&self) -> Millis {
        self.own.changed_at.max(self.heard.changed_at)
    }

    /// When the longest `Retry-After` that any node has had ends.
    pub fn shut_until(&self) -> Millis {
        self.own.shut_until.max(self.heard.shut_until)
    }

    pub fn note_breaker(&mut self, now: Millis, is_open: bool) {
        self.own.changed_at = now.max(self.changed_at() + 1);
        self.own.is_open = is_open;
    }

    pub fn note_retry_after(&mut self, now: Millis, wait: Micros) {
        let until = now + wait.min(LONGEST_RETRY_AFTER).div_ceil(1000) + 1;
        self.own.shut_until = self.own.shut_until.max(until);
    }

    /// Takes in another node's report, and returns whether it told of anything new.
    pub fn hear(&mut self, report: BreakerReport) -> bool {
        let before = self.heard;
        if report.changed_at > before.changed_at {
            self.heard = report;
        }
        self.heard.shut_until = before.shut_until.max(report.shut_until);
        let is_new = self.heard != before;
        self.is_unread |= is_new;
        is_new
    }

    pub fn take_update(&mut self) -> Option<BreakerUpdate> {
        if !std::mem::take(&mut self.is_unread) {
            return None;
        }
        let is_newer = self.heard.changed_at > self.own.changed_at;
        Some(BreakerUpdate {
            shut_until: self.heard.shut_until,
            is_open: is_newer.then_some(self.heard.is_open),
        })
    }
}
