//! Why subscriptions are paused. Their settings say only that they are, and the event log says why.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use penstock_core::api::{Event, EventType};
use tokio::time::Instant;

use super::Stats;
use super::runs::excerpt;
use crate::base::clock::unix_ms;
use crate::runtime::subscription::Subscription;
use crate::runtime::vitals::Pause;

fn is_unexplained(subscription: &Subscription) -> bool {
    subscription.is_paused() && subscription.vitals.spell().pause.is_none()
}

impl Stats {
    /// Looks up the pauses that have not been looked up yet. It keeps every other pause that it
    /// passes too, so that the pages of a long list do not each search the log.
    pub(super) async fn find_pauses(&self, subscriptions: &[Arc<Subscription>]) {
        if !subscriptions.iter().any(|it| is_unexplained(it)) {
            return;
        }
        let mut searched_at = self.pauses_searched_at.lock().await;
        let is_wanted = |it: &&Arc<Subscription>| {
            is_unexplained(it) && searched_at.is_none_or(|at| at <= it.vitals.spell().began)
        };
        let mut wanted: HashSet<_> =
            subscriptions.iter().filter(is_wanted).map(|it| it.id).collect();
        if wanted.is_empty() {
            return;
        }
        let began = Instant::now();
        let visit = |event: Event| {
            let name = event.subscription.as_deref().unwrap_or_default();
            if let Ok(subscription) = self.catalog.subscription(name) {
                let refusal = event.detail["reason"].as_str().map(excerpt);
                let disabled_after = event.detail["disable_after"].as_str().map(str::to_owned);
                let pause = Pause { at_ms: unix_ms(event.at), refusal, disabled_after };
                subscription.vitals.offer_pause(pause, began);
                wanted.remove(&subscription.id);
            }
            if wanted.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        match self.events.look_back(EventType::SubscriptionPaused, visit).await {
            Ok(ControlFlow::Break(())) => {}
            Ok(ControlFlow::Continue(())) => *searched_at = Some(began),
            // The verdict stands without its cause, and the next request looks again.
            Err(error) => tracing::debug!("cannot read why a subscription is paused: {error}"),
        }
    }
}
