//! What a driver shows of itself in stats and events, and takes back when it ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use penstock_core::api::{Event, EventType};
use serde_json::json;

use crate::base::services::Services;
use crate::runtime::breaker::SharedBreakerState;
use crate::runtime::events::Events;
use crate::runtime::subscription::Subscription;
use crate::stats::{Stats, SubscriptionMeters};

pub(super) struct Indicators {
    services: Arc<Services>,
    events: Arc<Events>,
    subscription: Arc<Subscription>,
    meters: Arc<SubscriptionMeters>,
    limit: u64,
    is_breaker_open: bool,
    throttle_rate: Option<f64>,
}

impl Indicators {
    pub fn new(
        services: &Arc<Services>,
        events: &Arc<Events>,
        stats: &Stats,
        subscription: &Arc<Subscription>,
    ) -> Self {
        Self {
            services: Arc::clone(services),
            events: Arc::clone(events),
            subscription: Arc::clone(subscription),
            meters: stats.meters(subscription),
            limit: 0,
            is_breaker_open: false,
            throttle_rate: None,
        }
    }

    pub fn set_limit(&mut self, limit: u64) {
        if limit != self.limit {
            self.meters.push_limit.fetch_add(limit.wrapping_sub(self.limit), Relaxed);
            self.limit = limit;
        }
    }

    pub fn set_throttle_rate(&mut self, rate: Option<f64>) {
        if rate != self.throttle_rate {
            *self.meters.throttle_rate.lock() = rate.map(|rate| (rate * 10.0).round() / 10.0);
            self.throttle_rate = rate;
        }
    }

    /// Notes that requests have ended, which shows that the driver is at work.
    pub fn note_activity(&self) {
        self.subscription.vitals.note_worker(self.services.clock.now());
    }

    /// Notes a failed request. One that costs no attempt leaves no other record.
    pub fn note_failure(&self, reason: &str) {
        self.meters.record_failure(&self.subscription, self.services.clock.now(), reason);
    }

    /// Returns whether this is a change.
    pub fn show_breaker(&mut self, is_open: bool) -> bool {
        if is_open == self.is_breaker_open {
            return false;
        }
        self.is_breaker_open = is_open;
        if is_open {
            self.meters.open_breakers.fetch_add(1, Relaxed);
        } else {
            self.meters.open_breakers.fetch_sub(1, Relaxed);
        }
        true
    }

    /// If this is a change, it also records an event and tells other nodes.
    pub fn set_breaker(&mut self, is_open: bool, reason: &str) {
        if !self.show_breaker(is_open) {
            return;
        }
        self.subscription.breaker.lock().note_breaker(self.services.clock.now(), is_open);
        let kind = if is_open { EventType::BreakerOpened } else { EventType::BreakerClosed };
        let name = &self.subscription.name;
        self.events.coalesce(name, Event::new(kind, json!({"reason": reason})).about(name));
    }
}

impl Drop for Indicators {
    fn drop(&mut self) {
        *self.subscription.breaker.lock() = SharedBreakerState::default();
        self.set_limit(0);
        self.set_throttle_rate(None);
        self.show_breaker(false);
    }
}
