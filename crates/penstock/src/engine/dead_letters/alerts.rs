//! The events that new dead letters raise.

use std::collections::HashMap;

use penstock_core::api::{Event, EventType};
use serde_json::json;

use super::groups::{Groups, cause_text};
use crate::engine::events::Events;
use crate::engine::matching::SubscriptionConfig;

/// Reports on a subscription whose dead letters have changed, `created` of them by failing.
pub(super) fn report(
    events: &Events,
    groups: &mut Groups,
    config: &SubscriptionConfig,
    created: u64,
) {
    let (lane, name, settings) =
        (config.record.id, &config.record.name, &config.record.settings.dead_letter);
    if created > 0 {
        let event = Event::new(EventType::DeadLettersCreated, json!({"count": created}));
        events.coalesce(name, event.about(name));
    }
    // The depth and the alert depth of the subscription, and of each cause whose retries fail.
    let mut depths = HashMap::from([(None, (0, settings.alert_depth))]);
    for (_, group) in groups.iter().filter(|(_, group)| group.cause.lane == lane) {
        let early = groups.history(group).early_alert_depth(settings);
        let whole = (None, settings.alert_depth);
        for (cause, alert_depth) in
            early.map(|depth| (Some(group.cause_id), depth)).into_iter().chain([whole])
        {
            depths.entry(cause).or_insert((0, alert_depth)).0 += group.count;
        }
    }
    depths.retain(|_, (depth, alert_depth)| depth >= alert_depth);
    groups.alerted.retain(|(owner, cause)| *owner != lane || depths.contains_key(cause));
    for (cause, (depth, alert_depth)) in depths {
        if created > 0 && groups.alerted.insert((lane, cause)) {
            let detail =
                json!({"depth": depth, "alert_depth": alert_depth, "cause": cause.map(cause_text)});
            events.unless_flapping(Event::new(EventType::DeadLetterAlert, detail).about(name));
        }
    }
}
